# Writes responses.json: simulated data, and its fits by ordinal, nnet, pscl and glmmTMB.
# Run it in this directory: Rscript responses.R
library(glmmTMB)

set.seed(19)
n <- 240
d <- data.frame(x = round(rnorm(n), 2), z = round(rnorm(n), 2), g = sample(c("a", "b", "c"), n, TRUE),
                site = rep(1:16, n / 16), w = sample(1:4, n, TRUE) / 2, e = round(runif(n, 1, 3), 1),
                trials = sample(3:12, n, TRUE))
eta <- 0.6 * d$x + 0.5 * (d$g == "b") + rnorm(16, sd = 0.7)[d$site]
is_sampled <- runif(n) > plogis(d$z - 1)
d$grade <- findInterval(eta + rlogis(n), c(-1, 0.3, 1.6)) + 1
d$count <- rnbinom(n, size = 2, mu = exp(1 + eta)) * is_sampled
d$amount <- round(rgamma(n, 3, 3 / exp(eta)), 4) * is_sampled
d$proportion <- round(rbeta(n, 12 * plogis(eta), 12 * plogis(-eta)), 4)
d$successes <- rbinom(n, d$trials, d$proportion)
d$level <- round(eta + exp(d$z / 2) * rnorm(n), 3)

cases <- list()
add_case <- function(formula, arguments, estimates, covariance, loglik, means, tolerance = 1e-4, extra = NULL) {
  errors <- sqrt(diag(covariance))[seq_along(estimates)]
  cases[[length(cases) + 1]] <<- c(list(formula = formula, arguments = arguments, coef = I(unname(estimates)),
    se = I(unname(errors)), loglik = as.numeric(loglik), means = unname(means), tolerance = tolerance), extra)
}
rows <- 1:6

for (link in c("logit", "probit", "cloglog", "loglog", "cauchit")) {
  fit <- ordinal::clm(factor(grade) ~ x + g + offset(z / 4), data = d, weights = w, link = link,
                      control = list(gradTol = 1e-10))
  if (link == "cauchit") {
    # clm puts a large number in place of the infinite thresholds, which the Cauchy's tails notice.
    cuts <- c(-Inf, fit$alpha, Inf)
    latent <- drop(model.matrix(~ x + g, d)[, -1] %*% fit$beta) + d$z / 4
    fit$logLik <- sum(d$w * log(pcauchy(cuts[d$grade + 1] - latent) - pcauchy(cuts[d$grade] - latent)))
  }
  add_case("grade ~ x + g + offset(z / 4)", list(family = "ordinal", link = link, weights = "w"), coef(fit),
           vcov(fit), logLik(fit), NULL, if (link == "cauchit") 2e-3 else 1e-5)
}
fit <- ordinal::clmm(factor(grade) ~ x + g + (1 | site), data = d, nAGQ = 9)
add_case("grade ~ x + g + (1 | site)", list(family = "ordinal", quadrature_points = 9), coef(fit), vcov(fit),
         logLik(fit), NULL, 2e-3)
fit <- nnet::multinom(factor(grade) ~ x + g, d, weights = w, reltol = 1e-15, maxit = 1000, Hess = TRUE, trace = FALSE)
add_case("grade ~ x + g", list(family = "multinomial", weights = "w"), c(t(coef(fit))), vcov(fit), logLik(fit),
         fitted(fit)[rows, ])

for (distribution in c("poisson", "negbin", "geometric")) for (kind in c("zero_inflation", "hurdle")) {
  # With these weights pscl stops short of the maximum, so glmmTMB fits this model below.
  if (kind == "zero_inflation" && distribution == "negbin") next
  model <- count ~ x + g + offset(log(e)) | z + offset(e / 5)
  fit <- suppressWarnings(if (kind == "hurdle") pscl::hurdle(model, d, weights = w, dist = distribution, reltol = 1e-15)
                          else pscl::zeroinfl(model, d, weights = w, dist = distribution, reltol = 1e-15))
  family <- c(poisson = "poisson", negbin = "negative_binomial", geometric = "negative_binomial(1)")[[distribution]]
  add_case("count ~ x + g + offset(log(e))", setNames(list(family, "w", "~ z + offset(e / 5)"), c("family", "weights", kind)),
           coef(fit), vcov(fit), logLik(fit), fitted(fit)[rows],
           extra = list(zero = unname(predict(fit, type = "prob")[rows, 1])))
}

# glmmTMB models the log of a Gaussian's standard deviation and of a gamma's shape, and the logit of a zero.
add_tmb_case <- function(formula, arguments, family, zero = ~0, dispersion = ~1, zero_sign = 1, dispersion_scale = 1) {
  d$prior <- if (is.null(arguments$weights)) 1 else d$w
  fit <- glmmTMB(as.formula(formula), d, family, weights = prior,
                 ziformula = zero, dispformula = dispersion)
  estimates <- fixef(fit)
  scales <- rep(c(1, zero_sign, dispersion_scale), lengths(estimates))
  covariance <- vcov(fit, full = TRUE)[seq_along(scales), seq_along(scales)] * outer(scales, scales)
  add_case(formula, arguments, unlist(estimates) * scales, covariance, logLik(fit),
           predict(fit, type = "response")[rows], 2e-3)
}
for (group in c("", " + (1 | site)")) {
  model <- function(response) paste0(response, " ~ x + g", group)
  add_tmb_case(model("level"), list(dispersion_formula = "~ z"), gaussian, dispersion = ~z, dispersion_scale = 2)
  add_tmb_case(model("proportion"), list(family = "beta", link = "probit", dispersion_formula = "~ g"),
               beta_family("probit"), dispersion = ~g)
  add_tmb_case(model("cbind(successes, trials - successes)"), list(family = "beta_binomial"), betabinomial)
  add_tmb_case(model("amount"), list(family = "gamma", link = "log", hurdle = "~ z", dispersion_formula = "~ x"),
               ziGamma("log"), ~z, ~x, -1, -1)
  add_tmb_case(model("count"), list(family = "negative_binomial", zero_inflation = "~ z", dispersion_formula = "~ x"),
               nbinom2, ~z, ~x)
  add_tmb_case(model("count"), list(family = "poisson", hurdle = "~ z"), truncated_poisson, ~z, zero_sign = -1)
}
add_tmb_case("count ~ x + g + offset(log(e))",
             list(family = "negative_binomial", weights = "w", zero_inflation = "~ z + offset(e / 5)"),
             nbinom2, ~ z + offset(e / 5))
add_tmb_case("amount ~ x + g", list(family = "tweedie", dispersion_formula = "~ z"), tweedie, dispersion = ~z)

fit <- ordinal::clm(factor(grade) ~ x + g, data = d)
general <- ordinal::clm(factor(grade) ~ 1, nominal = ~ x + g, data = d)
proportional_odds <- c(2 * as.numeric(logLik(general) - logLik(fit)), ordinal::nominal_test(fit)$LRT[-1])
slope_limits <- unname(confint(profile(fit, step.warn = 8, trace = FALSE, nsteps = 30, max.steps = 200)))
fit <- pscl::zeroinfl(count ~ x + g | z, d, reltol = 1e-15)
sandwich_errors <- unname(sqrt(diag(sandwich::vcovCL(fit, cluster = d$site, type = "HC0"))))

jsonlite::write_json(list(data = d, cases = cases, proportional_odds = proportional_odds, slope_limits = slope_limits,
                          sandwich_errors = sandwich_errors),
                     "responses.json", digits = I(10), auto_unbox = TRUE, dataframe = "columns", null = "null")
