# Model matrices for the functions of the formula language. Run from this folder: Rscript functions.R
library(splines)
library(jsonlite)
icuSetCollate(locale = "en_US")
set.seed(11)
n <- 14
data <- data.frame(
  x = round(rgamma(n, 4), 2), z = round(rnorm(n), 2), k = sample(rep_len(c(1L, 2L, 5L, 100000L), n)),
  tied = c(rep(0, 6), 1:8), gap = replace(round(runif(n, 1, 9), 1), c(3, 8), NA),
  g = sample(rep_len(c("b", "Ab", "c"), n)), h = rep_len(c("u", "v"), n), b = rep_len(c(TRUE, TRUE, FALSE, NA, FALSE), n)
)
new <- transform(data[c(2, 5, 9), ], x = c(-1, 3, 12))
typed <- function(d) transform(d, f = factor(g, c("c", "none", "b", "Ab")), r = factor(g, c("c", "b", "Ab"), ordered = TRUE))

sides <- c(
  "log(x) + log(x, 2) + log(base = 10, x) + log2(x) + log10(x) + log1p(x) + expm1(z)",
  "exp(z) + sqrt(x) + abs(z) + sin(z) + cos(z) + tan(z) + floor(z) + ceiling(z) + sign(z) + trunc(z)",
  "round(z) + round(x, 1) + round(tied / 2) + round(x * 100, -1) + round(tied / 10 + 0.05, digits = 1)",
  "I(-z^2) + I(2^-z) + I(z %% 0.3) + I(z %/% 0.3) + I(k^2) + I(x / 2 * pi)",
  "pmin(x, 4) + pmax(x, z, 3) + pmin(gap, x, na.rm = TRUE)", "pmax(gap, x)",
  "I(x > 3 & b)", "I(x > 3 | b)", "I(!b)", "I(b + (z > 0))", "b:x - 1", "is.na(gap) + is.na(b)",
  "I(gap > 4)", "I(gap %in% c(NA, 2.5)) + I(k %in% 1:2) + I(g %in% c('b', 'c')) + I(k %in% c('5'))",
  "I(g == 'b') + I(f != 'c') + I(g < 'b') + I(r >= 'b') + I(f == g) + I(k == '2')",
  "ifelse(z > 0, x, 0) + ifelse(z > 0, 'up', 'down') + ifelse(z > 0, g, 'rest') + ifelse(z > 0, TRUE, x > 4)",
  "ifelse(b, 1, 2)", "ifelse(z > 0, log(z), NA)", "ifelse(is.na(gap), mean(gap, na.rm = TRUE), gap)",
  "I(x - mean(x)) + I(x / sd(x)) + I(x - median(x)) + I(x - min(x)) + I(x / max(x, 20)) + I(x > quantile(x, 0.3))",
  "scale(x) + scale(x, FALSE) + scale(x, scale = FALSE) + scale(x, 2, 3) + scale(x, center = 1) + I(scale(z)^2)",
  "scale(gap)", "scale(cbind(x, z))", "cbind(x, z^2) + cbind(x + 1, z + 1) + cbind(a = log(x), 1)",
  "factor(k) + factor(k / 3) + as.factor(z > 0)", "f + factor(f) + as.factor(g)",
  "factor(g, levels = c('c', 'b', 'Ab')) + factor(k, labels = c('p', 'q', 'p', 'r')) + factor(h, labels = 'L')",
  "factor(k, levels = c(5, 2, 1))", "factor(g, exclude = 'c')",
  "as.numeric(f) + as.numeric(factor(f)) + as.numeric(factor(g)) + as.numeric(z > 0) + as.integer(x)",
  "as.numeric(as.character(factor(k)))", "ordered(k) + factor(g, ordered = TRUE)", "ordered(tied)",
  "ordered(g, levels = c('c', 'Ab', 'b')) * h", "relevel(f, 'b') + relevel(factor(k), ref = 2) + relevel(factor(k), '5')",
  "interaction(g, h)", "interaction(h, f, sep = '_', lex.order = TRUE)", "interaction(k, b)",
  "cut(x, 3) + cut(z, 2, dig.lab = 1) + cut(x, 3, labels = FALSE) + cut(x, 2, labels = c('low', 'high'))",
  "cut(z, c(-Inf, 0, Inf)) + cut(k, c(0, 2, 1234, Inf), right = FALSE) + cut(x, seq(0, 12, by = 4))",
  "cut(tied, c(0, 3, 8))", "cut(tied, c(0, 3, 8), right = FALSE, include.lowest = TRUE)",
  "cut(x, quantile(x, 0:3 / 3), include.lowest = TRUE) + cut(x, 3, ordered_result = TRUE)",
  "poly(x, 1) + poly(x, 4) + poly(z, degree = 2, raw = T)", "poly(x, z, degree = 2)", "poly(x + 2000, 3):h",
  "ns(x) + ns(x, 2) + ns(x, df = 5)", "ns(x, knots = c(3, 4), Boundary.knots = c(2, 5))",
  "ns(x, 3, intercept = TRUE) - 1", "ns(x, 3, Boundary = c(2, 6))", "ns(gap, 3)", "ns(tied, 4)", "ns(x, 8)",
  "bs(x) + bs(x, 5)", "bs(x, degree = 1, knots = 4) + bs(x, df = 4, degree = 2, intercept = TRUE)",
  "bs(x, knots = c(4, 4), Boundary.knots = c(0, 12))", "bs(tied, 6)", "ns(-tied, 4)",
  "I(ordered(g) > 'b') + I(ordered(k) <= 2)", "splines::ns(log(x + 2), 2)",
  "C(factor(g), sum) + C(factor(k), helmert) + C(factor(h), contr.poly)", "g:h + x:f - 1", "x + gap - gap",
  "C(factor(g), contr.treatment(3, base = 2)) + C(factor(g), contr.SAS(3)) + C(factor(g), contr.treatment(3)) + C(factor(g), contr.sum(3))",
  "C(factor(g), base = 2) + C(factor(g), treatment, base = 3) + C(factor(g), poly, 1) + C(factor(k), helmert, how.many = 2)",
  "C(factor(g), c(-1, 0, 1)) + C(factor(g), c(-1, 0, 1), 1) + C(factor(k), c(3, 1, 0, 2)) + C(factor(g), cbind(up = c(0, 1, 1), top = c(0, 0, 1)))",
  "factor(b, exclude = NULL) + addNA(cut(gap, 2)) + factor(b, c(NA, TRUE, FALSE), c('p', 'q', 'r'), exclude = NULL)",
  "factor(b, exclude = FALSE)", "factor(g, exclude = NULL) + droplevels(f) + factor(g, rev(levels(factor(g))))",
  "factor(ordered(g), ordered = FALSE) + factor(ordered(g)) + factor(C(factor(g), sum)) + as.factor(C(factor(g), sum))",
  "factor(factor(g):factor(h))", "poly(cbind(x, z), 2) + polym(x, z, degree = 1) + poly(x, 2, simple = TRUE)",
  "asin(x / 20) + acos(x / 20) + atan(z) + sinh(z) + cosh(z) + tanh(z) + asinh(z) + lgamma(x)",
  "qlogis(x / 20) + plogis(z) + qnorm(x / 20) + pnorm(z) + I(x / var(x)) + as.double(f)",
  "bs(z, 4, Boundary.knots = range(z) + c(-1, 1))"
)
coded <- list(list(g = "contr.sum", f = "contr.helmert"), list(g = "contr.SAS", f = "contr.poly"))

answer <- function(side, contrasts = NULL) {
  frame <- suppressWarnings(model.frame(as.formula(paste("~", side)), typed(data), drop.unused.levels = TRUE))
  X <- model.matrix(terms(frame), frame, contrasts.arg = contrasts)
  case <- list(side = unbox(side), names = colnames(X), rows = as.integer(rownames(X)) - 1L, matrix = unname(X[, , drop = FALSE]))
  if (!is.null(contrasts)) case$contrasts <- lapply(contrasts, unbox)
  if (grepl("^(ns|bs|poly)\\(x[,)]", side)) {
    case$new <- unname(suppressWarnings(model.matrix(terms(frame), model.frame(terms(frame), new)))[, , drop = FALSE])
  }
  case
}
cases <- c(lapply(sides, answer), lapply(coded, function(given) answer("g * x + f", given)))
words <- c("b", "A", "a", "B", "a b", "ab", "a-b", "a_b", "aB", "Ab", "10", "2", "<5", ">5", "5+", "5-9", "(a", "\u00e9", "e", "f",
           "E", "\u00df", "ss", "st", "\u00f8", "o", "p", "_z", "$")
write_json(list(data = data, new = new, cases = cases, sorted = sort(words)), "functions.json",
           digits = I(12), na = "null", dataframe = "columns")
