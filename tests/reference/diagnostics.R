# Writes diagnostics.json. Run it from this directory: Rscript diagnostics.R
suppressMessages({library(sandwich); library(car); library(statmod); library(jsonlite)})
set.seed(4)
n <- 72
d <- data.frame(x = round(rnorm(n), 2), g = sample(c("a", "b", "c"), n, TRUE), firm = sample(14, n, TRUE),
                year = sample(letters[1:12], n, TRUE), w = sample(0:4, n, TRUE), m = sample(3:9, n, TRUE))
d$z <- round(d$x / 2 + rnorm(n), 2)
d$twice <- 2 * d$x
shared <- rnorm(14)[d$firm] / 2 + rnorm(12)[match(d$year, letters)] / 2
d$k <- rpois(n, d$m * exp(d$x / 3 + shared))
d$t <- round(rgamma(n, 4) * exp(d$x / 3 + shared), 3)
d$s <- rbinom(n, d$m, plogis(d$x + shared))

fit_to_convergence <- function(formula, family, data, weighted) {
  data$prior <- if (weighted) data$w else 1
  start <- NULL
  for (round in 1:12) {
    fit <- do.call(glm, list(formula, family, data, weights = data$prior, start = start))
    start <- replace(coef(fit), is.na(coef(fit)), 0)
  }
  fit
}

case <- function(formula, family, weighted = FALSE) {
  # sandwich miscounts rows of zero weight, so they are left out.
  data <- if (weighted) d[d$w > 0, ] else d
  fit <- fit_to_convergence(as.formula(formula), family, data, weighted)
  first <- 1:8
  se <- function(v) unname(sqrt(diag(v)))
  types <- setNames(nm = c("HC0", "HC1", "HC2", "HC3"))
  eta <- predict(fit)
  data$up <- pmax(eta - family$linkfun(0.5), 0)^2
  data$down <- pmin(eta - family$linkfun(0.5), 0)^2
  added <- if (family$family == "binomial") cbind(data$up, data$down) else cbind((eta - if (is.null(fit$offset)) 0 else fit$offset)^2)
  root <- sqrt(fit$weights)
  residual <- residuals(fit, "pearson")
  link <- anova(lm(residual ~ 0 + I(model.matrix(fit) * root)),
                lm(residual ~ 0 + I(model.matrix(fit) * root) + I(added * root)))
  list(formula = formula, family = family$family, link = family$link, weighted = weighted,
       influence = unname(cbind(hatvalues(fit), cooks.distance(fit), rstandard(fit), rstudent(fit),
                                dffits(fit), covratio(fit))[first, ]),
       dfbetas = unname(dfbetas(fit)[first, ]),
       vif = if (!anyNA(coef(fit))) unname(as.matrix(vif(fit))[, 1]),
       rows = lapply(types, function(type) se(vcovHC(fit, type))),
       firm = lapply(types, function(type) se(vcovCL(fit, data$firm, type = type))),
       both = lapply(types, function(type) se(vcovCL(fit, data[c("firm", "year")], type = type))),
       definite = lapply(types, function(type) min(eigen(vcovCL(fit, data[c("firm", "year")], type = type))$values) > 0),
       link_test = if (family$family %in% c("binomial", "poisson")) link$`Sum of Sq`[2] else link$F[2],
       quantile = if (family$family == "Gamma") unname(qresiduals(fit)[first]))
}

cases <- list(
  case("k ~ x + z + g + offset(log(m))", poisson()),
  case("k ~ x + twice + z", quasipoisson()),
  case("t ~ x + z", Gamma("log"), weighted = TRUE),
  case("t ~ x * g + z", gaussian()),
  case("cbind(s, m - s) ~ x + z", binomial("probit")),
  case("s > 2 ~ x + z", binomial())
)
write_json(list(data = as.list(d), cases = cases), "diagnostics.json", digits = I(10), auto_unbox = TRUE, null = "null")
