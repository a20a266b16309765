# The peer of validation.py. It computes only the predictions and the AUC's interval.
suppressMessages(library(pROC))

measure <- function(job, data) {
  fit <- glm(y ~ treatment * x1 + region + x2 + x3 + x4, binomial, head(data, 10000))
  compute_lower_limit <- function() {
    curve <- roc(data$y, predict(fit, data, type = "response"), direction = "<", quiet = TRUE)
    ci.auc(curve, method = "delong")[1]
  }
  measure_best_time(compute_lower_limit, job$repeats)
}
