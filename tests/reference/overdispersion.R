# Writes overdispersion.json: simulated data, and R's negative binomial, Tweedie, quasi and Box-Cox fits of it.
# Run it in this folder: Rscript overdispersion.R
library(MASS)

set.seed(20)
n <- 80
d <- data.frame(x = round(runif(n, 0, 2), 2), g = rep(c("a", "b", "c", "d"), n / 4),
                pop = sample(1:9, n, TRUE), w = sample(1:4, n, TRUE) / 2)
mu <- exp(0.3 + 0.7 * d$x + 0.4 * (d$g == "b"))
d$count <- rnbinom(n, size = 2, mu = mu * d$pop)
d$wild <- rnbinom(n, size = 0.15, mu = 20 * mu)
d$mild <- rnbinom(n, size = 15, mu = 3 * mu)
d$amount <- round(mgcv::rTweedie(mu, p = 1.5, phi = 2), 3)
d$size <- round(rgamma(n, 4, 4 / mu), 3)
d$share <- round(rbeta(n, 2 + d$x, 3), 3)

control <- glm.control(epsilon = 1e-13, maxit = 200)
settled <- function(formula, family, weighted = FALSE, start = NULL) {
  d$prior <- if (weighted) d$w else 1
  for (k in 1:8) {
    fit <- glm(as.formula(formula), family, d, weights = prior, start = start, control = control)
    start <- coef(fit)
  }
  fit
}
common <- function(fit) list(coef = unname(coef(fit)), se = unname(sqrt(diag(vcov(fit)))),
                             deviance = deviance(fit), null_deviance = fit$null.deviance)

negative_binomial <- function(formula, link = "log", weighted = FALSE) {
  d$prior <- if (weighted) d$w else 1
  fit <- list(theta = 1)
  start <- NULL
  for (k in 1:3) {
    fit <- do.call(glm.nb, list(as.formula(formula), d, weights = quote(prior), link = link, start = start,
                                init.theta = fit$theta, control = glm.control(1e-11, 200)))
    start <- coef(fit)
  }
  list(formula = formula, link = link, weighted = weighted, shape = fit$theta,
       values = c(common(fit), loglik = fit$twologlik / 2, aic = fit$aic), shape_se = fit$SE.theta)
}

tweedie <- function(formula, power = NULL, weighted = FALSE) {
  at <- function(p) settled(formula, statmod::tweedie(var.power = p, link.power = 0), weighted)
  loglik <- function(p, fit = at(p)) {
    row <- function(y, mu, phi) mgcv::ldTweedie(y, mu, p = p, phi = phi)[1]
    total <- function(s) sum(mapply(row, fit$y, fitted(fit), exp(s) / fit$prior.weights))
    optimize(total, c(-2, 3), maximum = TRUE, tol = 1e-9)$objective
  }
  p <- if (is.null(power)) optimize(loglik, c(1.2, 1.9), maximum = TRUE, tol = 1e-9)$maximum else power
  fit <- at(p)
  # The information at the fitted means, as glm.nb's for theta.
  bend <- (loglik(p + 0.002, fit) - 2 * loglik(p, fit) + loglik(p - 0.002, fit)) / 0.002^2
  list(formula = formula, estimated = is.null(power), weighted = weighted, shape = p, shape_se = (-bend)^-0.5,
       values = c(common(fit), loglik = loglik(p), dispersion = summary(fit)$dispersion,
                  aic = -2 * loglik(p) + 2 * (fit$rank + 1 + is.null(power))))
}

quasi_fit <- function(formula, variance, link, start = NULL) {
  fit <- settled(formula, do.call(quasi, list(link = link, variance = variance)), TRUE, start)
  list(formula = formula, variance = variance, link = link,
       values = c(common(fit), dispersion = summary(fit)$dispersion), fitted_zeros = I(unname(fitted(fit)[fit$y == 0])))
}

# MASS ignores weights in the response, so the likelihood is that of lm with the Jacobian added.
box_cox <- function(formula, weighted = FALSE) {
  d$prior <- if (weighted) d$w else 1
  loglik <- function(k) {
    d$size <- (d$size^k - 1) / k
    as.numeric(logLik(lm(as.formula(formula), d, weights = prior)))
  }
  profile <- function(k) loglik(k) + (k - 1) * sum(log(d$size))
  best <- optimize(profile, c(-2, 2.1), maximum = TRUE, tol = 1e-10)
  end <- function(far) uniroot(function(k) profile(k) - best$objective + qchisq(0.9, 1) / 2,
                               sort(c(best$maximum, far)), tol = 1e-12)$root
  list(formula = formula, weighted = weighted, power = best$maximum, loglik = best$objective,
       interval = c(end(-3), end(3)))
}

jsonlite::write_json(list(
  data = d,
  negative_binomial = list(
    negative_binomial("count ~ x + g + offset(log(pop))"), negative_binomial("count ~ x * g", weighted = TRUE),
    negative_binomial("wild ~ x"), negative_binomial("mild ~ x + g", "sqrt"),
    negative_binomial("mild ~ x", "identity"), negative_binomial("count ~ 0 + g")),
  tweedie = list(
    tweedie("amount ~ x + g"), tweedie("amount ~ x + offset(log(pop))", weighted = TRUE),
    tweedie("amount ~ x", 1.3), tweedie("amount ~ x", 1.8, weighted = TRUE)),
  quasi = list(
    quasi_fit("size ~ x + g", "constant", "identity"), quasi_fit("size ~ x", "constant", "log"),
    quasi_fit("share ~ x + g", "mu(1-mu)", "logit"), quasi_fit("count ~ x + g", "mu", "log"),
    quasi_fit("mild ~ x", "mu", "identity"), quasi_fit("size ~ x + g", "mu^2", "inverse"),
    quasi_fit("size ~ x + g", "mu^3", "log"), quasi_fit("wild ~ x", "mu^2", "log", c(3, 0.5))),
  quasi_with_small_means = quasi_fit("amount ~ x + g", "mu^2", "log", c(0.3, 0.7, 0, 0, 0)),
  box_cox = list(box_cox("size ~ x + g"), box_cox("size ~ x * g", TRUE), box_cox("size ~ 0 + x"),
                 box_cox("size ~ 0 + g + x"), box_cox("size ~ 1")),
  mass_box_cox = boxcox(size ~ x + g, data = d, lambda = c(-1, 0, 0.5, 2), plotit = FALSE)
), "overdispersion.json", auto_unbox = TRUE, digits = 13, dataframe = "columns")
