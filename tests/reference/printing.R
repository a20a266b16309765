# R's numbers and R's printed lines for random fits and tables of widely varied magnitudes.
#   Rscript printing.R [rounds] [output]
# The committed sample has the default number of rounds. For a wider check, write more to another file
# and name it in GLMFORM_PRINTING when running tests/tables/test_against_r.py.
arguments <- commandArgs(trailingOnly = TRUE)
rounds <- if (length(arguments) > 0) as.integer(arguments[1]) else 16
output <- if (length(arguments) > 1) arguments[2] else "printing.json"
options(useFancyQuotes = FALSE, width = 80, warn = -1)
set.seed(20)

# Seventeen digits as text, which also carries NA, NaN and Inf through JSON.
exact <- function(x) I(sub("^NA$", "NaN", sprintf("%.17g", as.numeric(x))))
printed <- function(x, ...) I(capture.output(print(x, ...)))
pick <- function(x) x[[sample(length(x), 1)]]
word <- function(size) paste(sample(letters, size, TRUE), collapse = "")
columns <- function(x) lapply(as.data.frame(x), function(v) if (is.character(v)) I(v) else exact(v))
magnitude <- function() 10^pick(c(0, 0, 0, 0, -2:2, -9:9))

random_fit <- function(round) {
  n <- pick(c(8, 12, 30, 200, 3000))
  d <- data.frame(x = rnorm(n), z = rnorm(n), g = factor(rep_len(1:4, n)))
  levels(d$g) <- paste0(1:4, replicate(4, word(pick(c(0, 1, 3, 8, 20:45)))))
  eta <- pick(c(0, 0.1, 0.7)) * d$x + pick(c(0, 0.3)) * as.integer(d$g)
  family <- pick(c("gaussian", "poisson", "binomial", "quasipoisson", "Gamma"))
  d$y <- switch(family,
    gaussian = (eta + rnorm(n) * pick(c(1, 1, 1e-4))) * magnitude(),
    binomial = rbinom(n, 1, plogis(eta)),
    Gamma = rgamma(n, 5, exp(-eta / 4)) * magnitude(),
    rpois(n, exp(eta) * pick(c(1, 10, 1e4)))
  )
  d$x <- d$x * magnitude()
  d$twice <- 2 * d$x
  if (runif(1) < 0.3) d$x[seq_len(pick(1:2))] <- NA
  sides <- c(
    "x", "x + z", "x + g", "x + twice + z", "g + z + x", "x * g", "0 + x", "0 + g + z",
    "x + z + I(z^2) + I(z^3) + sin(z) + cos(z) + abs(z) + exp(z) + sin(2 * z) + cos(2 * z) + sin(3 * z) + g"
  )
  side <- pick(sides)
  if (round %% 16 == 1) { side <- "0"; family <- "gaussian" }
  if (round %% 16 == 2) { side <- "g"; family <- "gaussian"; d <- d[1:4, ]; d$y <- rnorm(4) }
  eval(str2lang(sprintf("glm(y ~ %s, family = %s, data = d)", side, family)))
}

summary_case <- function(fit) {
  if (is.nan(fit$aic)) fit$aic <- NA_real_ # as for a quasi family: glmform does not tell the two apart
  s <- summary(fit)
  table <- matrix(NA_real_, length(s$aliased), 4, dimnames = list(NULL, colnames(s$coefficients)))
  table[!s$aliased, ] <- s$coefficients
  list(
    call = deparse1(fit$call), index = I(as.character(names(s$aliased))), columns = columns(table),
    aliased = I(as.character(names(which(s$aliased)))), family = fit$family$family,
    figures = exact(c(s$dispersion, s$null.deviance, s$deviance, s$aic)),
    df = c(s$df.null, s$df.residual), missing = length(fit$na.action), iterations = s$iter,
    lines = printed(s), brief = printed(fit)
  )
}

# A table has one kind of missing value, so R is given NA for NaN.
anova_case <- function(table) {
  attr(table, "heading") <- NULL
  for (name in names(table)) table[[name]][is.nan(table[[name]])] <- NA
  list(style = "anova", index = I(rownames(table)), columns = columns(table), lines = printed(table))
}

anova_cases <- function(fit) {
  test <- pick(c("LRT", "F", "Rao"))
  makers <- list(
    function() anova(fit, test = test),
    function() drop1(fit, test = pick(c("none", test))),
    function() add1(fit, ~ . + I(z^4) + I(z^5), test = test),
    function() anova(update(fit, . ~ 1, data = fit$data[names(fit$y), ]), fit, test = test)
  )
  d <- fit$data
  environment(fit$terms) <- environment(fit$formula) <- environment()
  tables <- lapply(sample(makers, 2), function(make) tryCatch(make(), error = function(e) NULL))
  lapply(Filter(Negate(is.null), tables), anova_case)
}

random_numbers <- function(n) {
  x <- rnorm(n) * 10^(pick(c(-120, -8:8, 0, 0, 15, 120)) + pick(c(0, 1, 3)) * rnorm(n))
  x <- signif(if (runif(1) < 0.5) abs(x) else x, pick(c(1, 2, 3, 15, 15)))
  if (runif(1) < 0.3) x[sample(n, 1)] <- pick(c(0, NA, Inf, -Inf, 99999.7, 9.99996, 1e5))
  x
}

plain_case <- function() {
  n <- pick(1:4)
  d <- as.data.frame(replicate(pick(1:9), random_numbers(n), simplify = FALSE))
  names(d) <- paste0(replicate(ncol(d), word(pick(1:12))), seq_along(d))
  d$label <- replicate(n, word(pick(1:15)))
  rownames(d) <- paste0(replicate(n, word(pick(1:20))), 1:n)
  shown <- runif(1) < 0.7
  list(
    style = "plain", index = I(rownames(d)), columns = columns(d), show_index = shown,
    lines = printed(d, digits = 4, row.names = shown)
  )
}

coefficient_case <- function() {
  n <- pick(1:4)
  estimate <- random_numbers(n)
  if (!any(is.finite(estimate))) estimate[1] <- 1 # R would leave a lone infinity blank
  se <- abs(estimate) * 10^rnorm(n, -0.3, pick(c(0.5, 2))) + (estimate == 0)
  table <- cbind(estimate, se, estimate / se, 2 * pnorm(-abs(estimate / se)))
  table[is.nan(table)] <- NA
  dimnames(table) <- list(paste0(word(pick(1:50)), 1:n), c("Estimate", "Std. Error", "z value", "Pr(>|z|)"))
  list(
    style = "coefficients", index = I(rownames(table)), columns = columns(table),
    lines = I(capture.output(printCoefmat(table, digits = 4)))
  )
}

summaries <- tables <- list()
for (round in seq_len(rounds)) {
  fit <- NULL
  while (is.null(fit)) fit <- tryCatch(random_fit(round), error = function(e) NULL)
  summaries <- c(summaries, list(summary_case(fit)))
  tables <- c(tables, anova_cases(fit), list(plain_case(), coefficient_case()))
}
one_a_line <- function(cases) paste(vapply(cases, jsonlite::toJSON, "", auto_unbox = TRUE), collapse = ",\n")
cat('{"summaries": [\n', one_a_line(summaries), '\n], "tables": [\n', one_a_line(tables), "\n]}\n", sep = "", file = output)
