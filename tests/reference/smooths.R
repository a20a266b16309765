# Reference values for tests/smooth, from mgcv. Run from this directory: Rscript smooths.R
library(mgcv)
set.seed(16)
n <- 300
d <- data.frame(
  x = round(runif(n), 3), z = round(rgamma(n, 3), 2), u = round(rnorm(n), 2), hour = round(runif(n, 1, 23), 1),
  g = sample(c("a", "b", "c"), n, TRUE), site = sprintf("s%02d", sample(15, n, TRUE)), w = sample(4, n, TRUE)
)
d$grade <- d$g
eta <- with(d, sin(5 * x) * (1 + (g == "b")) / 2 + 0.3 * sqrt(z) * x + 0.4 * cos(hour * pi / 12) + 0.3 * u * x)
d$y <- round(eta + rnorm(n, sd = 0.6), 3)
d$clustered <- round(d$y + rnorm(15, sd = 0.4)[factor(d$site)], 3)
d$count <- rpois(n, d$w * exp(eta))
d$successes <- rbinom(n, d$w, plogis(1.5 * eta))
d$cost <- round(rgamma(n, 4, 4 / exp(eta)), 4)
d$burst <- rnbinom(n, mu = 3 * exp(eta), size = 3)
d$claim <- round(rTweedie(exp(eta), p = 1.4, phi = 1.2), 4)
data <- transform(d, g = factor(g), site = factor(site), grade = ordered(grade))
new <- transform(data[1:8, ], x = c(-0.3, 0.05, 0.2, 0.4, 0.6, 0.8, 0.99, 1.4), z = c(1:7, 14), hour = c(-2, 0, 3, 9, 14, 20, 24, 30))

cases <- list()
add_case <- function(name, formula, family = "gaussian", r_family = family, r_formula = formula, method = "REML", weights = NULL, ...) {
  data$prior <- if (is.null(weights)) 1 else data[[weights]]
  fit <- gam(
    as.formula(r_formula), eval(parse(text = r_family)), data, weights = prior, method = method, ...,
    control = gam.control(scale.est = "pearson", epsilon = 1e-10, newton = list(conv.tol = 1e-9))
  )
  table <- summary(fit)$s.table
  predicted <- predict(fit, new, se.fit = TRUE)
  cases[[name]] <<- list(
    formula = formula, family = family, method = tolower(method), weights = weights, labels = I(rownames(table)),
    edf = I(table[, 1]), reference_df = I(table[, 2]), statistic = I(table[, 3]), p = I(table[, 4]),
    eta = c(predicted$fit), se = c(predicted$se.fit), deviance = deviance(fit), dispersion = fit$sig2,
    df_residual = fit$df.residual, loglik = c(logLik(fit)), aic = AIC(fit)
  )
  invisible(fit)
}
add_case("thin_plate", "y ~ s(x) + s(z) + u")
add_case("cubic", "y ~ s(x, bs = 'cr') + s(z, bs = 'cr', k = 6)")
add_case("p_spline", "y ~ s(x, bs = 'ps', k = 15) + s(z, bs = 'ps')")
add_case("cyclic", "y ~ s(x) + s(hour, bs = 'cc')")
add_case("cyclic_period", "y ~ s(hour, bs = 'cc', knots = c(0, 24))", r_formula = "y ~ s(hour, bs = 'cc')", knots = list(hour = c(0, 24)))
add_case("given_knots", "y ~ s(x, bs = 'cr', knots = c(0, 0.2, 0.5, 0.7, 1))", r_formula = "y ~ s(x, bs = 'cr', k = 5)", knots = list(x = c(0, 0.2, 0.5, 0.7, 1)))
add_case("by_factor", "y ~ g + s(x, by = g)")
add_case("by_ordered", "y ~ grade + s(x) + s(x, by = grade)")
add_case("by_number", "y ~ s(x) + s(x, by = u, bs = 'cr')")
add_case("isotropic", "y ~ s(x, u)")
add_case("isotropic_3d", "y ~ s(x, u, log(z), k = 30)")
add_case("tensor", "y ~ te(x, z)")
add_case("tensor_3d", "y ~ te(x, z, u, k = 3)")
add_case("tensor_kinds", "y ~ te(x, hour, bs = c('tp', 'cc'), k = c(6, 5))")
add_case("tensor_p_spline", "y ~ te(x, u, bs = 'ps')")
add_case("tensor_by", "y ~ g + te(x, u, by = g, k = 4)")
add_case("interaction", "y ~ s(x) + s(u) + ti(x, u)")
add_case("interaction_kinds", "y ~ ti(x) + ti(u) + ti(x, u, bs = 'tp')")
add_case("random_effect", "clustered ~ s(x) + s(site, bs = 're') + s(hour, bs = 'cc')")
add_case("random_slope", "clustered ~ s(x) + s(site, bs = 're') + s(u, g, bs = 're')")
add_case("random_intercept", "clustered ~ s(x) + s(z) + (1 | site)", r_formula = "clustered ~ s(x) + s(z) + s(site, bs = 're')")
add_case("no_intercept", "y ~ 0 + g + s(x)")
add_case("weights", "y ~ s(x) + s(z)", weights = "w")
add_case("maximum_likelihood", "y ~ s(hour, bs = 'cc') + s(site, bs = 're')", method = "ML")
large <- add_case("poisson", "count ~ s(x) + s(z) + s(hour, bs = 'cc') + g + offset(log(w))", "poisson")
small <- add_case("poisson_smaller", "count ~ s(x) + s(hour, bs = 'cc') + g + offset(log(w))", "poisson")
add_case("quasipoisson", "burst ~ s(x) + s(hour)", "quasipoisson")
add_case("probit", "cbind(successes, w - successes) ~ s(x) + s(hour)", "binomial(link = 'probit')")
add_case("gamma", "cost ~ s(x) + s(hour)", "Gamma(link = 'log')")
add_case("inverse_gaussian", "cost ~ s(x) + s(hour)", "inverse.gaussian(link = 'log')")
theta <- add_case("negative_binomial", "burst ~ s(x) + s(hour)", "negative_binomial", "nb()")$family$getTheta(TRUE)
power <- add_case("tweedie", "claim ~ s(x) + s(hour)", "tweedie", "tw()")$family$getTheta(TRUE)

comparison <- anova(small, large, test = "Chisq")
reference <- list(
  data = d, new = new, cases = cases, theta = theta, power = power,
  comparison = list(df = comparison$Df[2], statistic = comparison$Deviance[2], p = comparison[2, 5]),
  parametric_p = anova(large)$pTerms.pv[["g"]]
)
writeLines(jsonlite::toJSON(reference, digits = I(8), auto_unbox = TRUE, dataframe = "columns", null = "null", na = "null"), "smooths.json")
