# Reference values for tests/validation/: Rscript tests/reference/validation.R
suppressMessages({library(pROC); library(pscl); library(splines)})
set.seed(14)
directory <- dirname(sub("--file=", "", grep("--file=", commandArgs(), value = TRUE)))
n <- 400
d <- data.frame(x = round(rnorm(n), 3), g = sample(c("a", "b", "c"), n, TRUE), h = sample(c("u", "v"), n, TRUE),
                t = round(runif(n, 0.5, 3), 2), fold = rep(1:4, length.out = n))
d$b <- rbinom(n, 1, plogis(d$x + 0.7 * (d$g == "b") - 0.5))
d$k <- rpois(n, d$t * exp(0.4 * d$x + 0.3 * (d$g == "c"))) * rbinom(n, 1, 0.75)
train <- d[d$fold <= 2, ]
test <- d[d$fold > 2, ]
control <- glm.control(1e-14, 100)

score_binary <- function(formula, rows, level = 0.95) {
  p <- predict(glm(formula, binomial, train, control = control), rows, type = "response")
  interval <- ci.auc(roc(rows$b, p, direction = "<", quiet = TRUE), level, method = "delong")
  slope <- coef(glm(rows$b ~ qlogis(p), binomial, control = control))[[2]]
  list(auc = interval[2], auc_lower = interval[1], auc_upper = interval[3], brier = mean((rows$b - p)^2),
       calibration_slope = slope, observed = sum(rows$b), expected = sum(p))
}
score_fold <- function(k) {
  fit <- glm(k ~ ns(x, 3) + g + offset(log(t)), poisson, d[d$fold != k, ], control = control)
  rows <- d[d$fold == k, ]
  sum(poisson()$dev.resids(rows$k, predict(fit, rows, type = "response"), 1))
}
curve <- roc(test$b, predict(glm(b ~ g + h, binomial, train), test), direction = "<", quiet = TRUE)
inflated <- zeroinfl(k ~ x + offset(log(t)) | 1, d, control = zeroinfl.control(reltol = 1e-14))
results <- list(
  data = d,
  continuous = score_binary(b ~ x + g, test),
  tied = score_binary(b ~ g + h, test, 0.9),
  by_h = lapply(split(test, test$h), score_binary, formula = b ~ x + g),
  roc = list(x = rev(1 - curve$specificities), y = rev(curve$sensitivities)),
  fold_deviances = sapply(1:4, score_fold),
  inflated_frequencies = colSums(predict(inflated, type = "prob", at = 0:8))
)
jsonlite::write_json(results, file.path(directory, "validation.json"), digits = I(10), auto_unbox = TRUE, dataframe = "columns")
