# Writes families.json: Rscript tests/reference/families.R, from the repository's root.
suppressMessages({library(MASS); library(statmod); library(mgcv); library(jsonlite)})
set.seed(1)

probability <- c(-2.5, -0.4, 0.3, 1.2)
positive <- c(0.05, 0.7, 3, 20)
describe_link <- function(text, link, eta)
  list(text = text, name = link$name, eta = eta, mu = link$linkinv(eta), slope = link$mu.eta(eta))
links <- c(
  lapply(c("identity", "log", "logit", "probit", "cloglog", "cauchit"),
         function(name) describe_link(name, make.link(name), probability)),
  lapply(c("inverse", "1/mu^2", "sqrt"), function(name) describe_link(name, make.link(name), positive)),
  list(describe_link("power(1/3)", power(1/3), positive)))

# Each call is read both by R and by glmform.
n <- 25
x <- round(runif(n), 3)
responses <- list(share = rbinom(n, 8, 0.2 + 0.4 * x) / 8, count = rnbinom(n, size = 4, mu = 3 + 4 * x),
                  amount = round(rgamma(n, 5, 5 / (2 + 3 * x)), 3))
responses$claim <- responses$amount * (runif(n) > 0.25)
calls <- c(
  "gaussian()" = "amount", "gaussian(log)" = "amount", "binomial()" = "share", "binomial(link='probit')" = "share",
  "binomial(cloglog)" = "share", "binomial(cauchit)" = "share", "binomial(log)" = "share", "poisson()" = "count",
  "poisson(sqrt)" = "count", "poisson(identity)" = "count", "Gamma()" = "amount", "Gamma(log)" = "amount",
  "inverse.gaussian()" = "amount", "quasipoisson()" = "count", "quasibinomial()" = "share", "quasi()" = "amount",
  "quasi(link='logit', variance='mu(1-mu)')" = "share", "quasi(link='log', variance='mu')" = "count",
  "quasi(variance='mu^2')" = "amount", "quasi(link='log', variance='mu^3')" = "amount",
  "negative.binomial(2.5)" = "count", "negative.binomial(2, link='sqrt')" = "count",
  "tweedie(var.power=1.4, link.power=0)" = "claim", "tweedie(var.power=2.5, link.power=0)" = "amount")
fits <- lapply(names(calls), function(text) {
  family <- eval(parse(text = text))
  y <- responses[[calls[[text]]]]
  weights <- rep(if (calls[[text]] == "share") 8 else 1, n)
  fit <- list(coefficients = c(family$linkfun(mean(y)), 0))
  for (restart in 1:30) fit <- glm(y ~ x, family, weights = weights, start = fit$coefficients)
  mu <- fitted(fit)
  list(text = text, name = family$family, response = calls[[text]], weight = weights[1], coef = unname(coef(fit)),
       deviance = deviance(fit), pearson = sum(residuals(fit, "pearson")^2), variance = unname(family$variance(mu[1])),
       unscaled = unname(summary(fit)$cov.unscaled), loglik = as.numeric(logLik(fit)))
})

grid <- expand.grid(y = c(0, 0.01, 1.3, 25), power = c(1.05, 1.5, 1.9), phi = c(0.02, 1, 15))
grid$log_density <- mapply(function(y, p, phi) ldTweedie(y, 2, p = p, phi = phi)[1], grid$y, grid$power, grid$phi)

write_json(list(links = links, x = x, responses = responses, fits = fits, tweedie = grid),
           "tests/reference/families.json", digits = 14, auto_unbox = TRUE, na = "null")
