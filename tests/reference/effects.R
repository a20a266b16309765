# Reference values for tests/effects: Rscript tests/reference/effects.R
suppressMessages({library(emmeans); library(marginaleffects); library(splines); library(sandwich)})
set.seed(11)
n <- 90
d <- data.frame(
  g = sample(c("a", "b", "c", "d"), n, TRUE), h = sample(c("u", "v"), n, TRUE), k = sample(c(1, 2, 5), n, TRUE),
  x = round(runif(n, 1, 9), 2), z = round(rnorm(n), 2), b = rbinom(n, 1, 0.3), pop = round(runif(n, 5, 60)),
  w = sample(0:4, n, TRUE), trials = sample(5:20, n, TRUE)
)
eta <- 0.15 * d$x + 0.3 * (d$g == "b") - 0.4 * (d$h == "v") + 0.2 * d$z + 0.3 * d$b
d$y <- rpois(n, d$pop * exp(eta - 2))
d$s <- rbinom(n, d$trials, plogis(2 * eta - 1.5))
d$cost <- round(rgamma(n, 5, 5 / exp(eta)), 3)
d$cell <- ifelse(d$g == "d", "u", d$h)  # g by cell has an empty cell
d$town <- paste0(d$g, ifelse(d$g == "a", d$k, d$cell))  # one to three in each g

fit_to_convergence <- function(formula, family, extra) {
  fit <- NULL
  for (i in 1:40) {
    start <- if (!is.null(fit)) replace(coef(fit), is.na(coef(fit)), 0)
    fit <- eval(bquote(glm(.(as.formula(formula, globalenv())), .(str2lang(family)), d, start = .(start), ..(extra)),
                       splice = TRUE), globalenv())
  }
  fit
}
extract_columns <- function(table) {
  table <- as.data.frame(table)
  first <- match("SE", names(table))
  ends <- grep("LCL|UCL|\\.CL", names(table))
  list(estimate = table[[first - 1]], se = table$SE, lower = table[[ends[1]]], upper = table[[ends[2]]])
}
check_means <- function(terms, by = NULL, at = list(), type = "response", adjust = "tukey") function(fit, V) {
  grid <- suppressMessages(emmeans(fit, terms, by = by, at = at, type = type, vcov. = V))
  # emmeans takes z for quasi families, whose summary takes t.
  if (startsWith(fit$family$family, "quasi")) grid <- update(grid, df = fit$df.residual)
  tests <- summary(pairs(grid, adjust = adjust), infer = TRUE)
  list(method = "emmeans", terms = terms, by = by, at = if (length(at)) at, type = type, adjust = adjust,
       means = extract_columns(summary(grid)), pairs = c(extract_columns(tests), list(p = tests$p.value)))
}
check_slopes <- function(...) function(fit, V) {
  results <- do.call(rbind, lapply(c(...), function(name) {
    one <- suppressWarnings(avg_slopes(fit, variables = name, vcov = V, newdata = d, numderiv = "richardson"))
    data.frame(estimate = one$estimate, se = one$std.error)
  }))
  list(method = "marginal_effects", variables = c(...), expected = as.list(results))
}
check_doses <- function(...) function(fit, V) {
  results <- lapply(list(...), function(cf) MASS::dose.p(fit, cf, c(0.5, 0.9)))
  list(method = "dose", expected = list(estimate = unname(unlist(results)), se = unlist(lapply(results, attr, "SE"))))
}
build_case <- function(formula, family, ..., extra = list(), robust = NULL) {
  fit <- fit_to_convergence(formula, family, extra)
  V <- if (is.null(robust)) vcov(fit, complete = FALSE) else vcovHC(fit, robust)
  list(formula = formula, family = family, arguments = if (length(extra)) lapply(extra, deparse), robust = robust,
       checks = lapply(list(...), function(method) method(fit, V)))
}
# Bases have their knots written out, since marginaleffects learns them again from the shifted data.
cases <- list(
  build_case("y ~ g * h + log(x) + b + offset(log(pop))", "poisson", check_means("g"), check_means("g", "h", adjust = "holm"),
       check_means(c("g", "h"), type = "link"), check_means("h", at = list(pop = 1000, x = c(2, 5))), check_means("b"),
       check_means("x", "h", list(x = c(2, 4, 8)), adjust = "bonferroni"), check_means("h", at = list(g = c("a", "c"))),
       check_slopes("g", "h", "x", "b")),
  build_case("y ~ g + z", "poisson", check_means("g"), check_slopes("g", "z"), extra = list(offset = quote(log(pop)))),
  build_case("y ~ g + log(pop) + offset(log(pop))", "quasipoisson", check_means("g", adjust = "none"), check_slopes("pop")),
  build_case("cost ~ g * ns(x, knots = c(4, 6), Boundary.knots = c(1, 9)) + factor(k)", "Gamma(log)", check_means("g"), check_means("k"), check_slopes("x", "g", "k")),
  build_case("cost ~ g + poly(x, 2, raw = TRUE) * z", "Gamma", check_means("g"), check_slopes("x", "z")),
  build_case("cost ~ g + x + I(x^2) + h:z", "gaussian", check_means("g"), check_slopes("x", "z", "h"), extra = list(weights = quote(trials))),
  build_case("y ~ g + x", "poisson", check_means("g"), check_slopes("x", "g"), extra = list(weights = quote(w))),
  build_case("cbind(s, trials - s) ~ g + h * x", "binomial", check_means("g"), check_means("h", "g"), check_slopes("x", "h"), robust = "HC3"),
  build_case("cbind(s, trials - s) ~ 0 + g + I(x * z)", "binomial(link='probit')", check_means("g"), check_slopes("x", "g")),
  build_case("y ~ g * cell + x", "poisson", check_means("g"), check_means("g", "cell"), check_means(c("g", "cell")),
       check_means("g", "cell", adjust = "bonferroni"), check_slopes("x")),
  build_case("y ~ g + town + factor(b) + x", "poisson", check_means("g"), check_means("town"), check_means("x", at = list(x = c(2, 3)))),
  build_case("y ~ g / cell + x", "poisson", check_means("g"), check_means("cell", adjust = "holm"), check_means("g", at = list(cell = "u"))),
  build_case("y ~ g / h", "poisson", check_means("h", adjust = "none"), check_means("h", "g")),
  build_case("y ~ g / cell + g:factor(k)", "poisson", check_means("g"), check_means("cell", adjust = "holm"), check_means("k", adjust = "holm")),
  build_case("y ~ cell / g / h", "poisson", check_means("cell"), check_means("g", adjust = "holm")),
  build_case("log(cost) ~ g + x", "gaussian", check_means("g"), check_means("g", type = "link")),
  build_case("log10(cost / pop) ~ g", "gaussian", check_means("g")),
  build_case("log(cost + 1) ~ g", "gaussian", check_means("g")),
  build_case("2 * sqrt(cost) ~ g", "gaussian", check_means("g")),
  build_case("sqrt(cost) ~ g", "Gamma(log)", check_means("g")),
  build_case("scale(cost) ~ g", "gaussian", check_means("g")),
  build_case("asin(sqrt(s / trials)) ~ g", "gaussian", check_means("g")),
  build_case("2 * asinh(sqrt(cost)) ~ g", "gaussian", check_means("g")),
  build_case("I(log(cost)) ~ g", "gaussian", check_means("g")),
  build_case("cbind(s, trials - s) ~ x", "binomial(link='cloglog')", check_doses(1:2)),
  build_case("cbind(s, trials - s) ~ 0 + h + log(x)", "quasibinomial", check_doses(c(1, 3), c(2, 3))),
  build_case("cbind(s, trials - s) ~ 0 + h + h:log2(x)", "binomial", check_doses(c(1, 3), c(2, 4)))
)
directory <- dirname(sub("--file=", "", grep("--file=", commandArgs(), value = TRUE)))
jsonlite::write_json(list(data = as.list(d), cases = cases), file.path(directory, "effects.json"),
                     digits = I(10), auto_unbox = TRUE, null = "null", na = "null")
