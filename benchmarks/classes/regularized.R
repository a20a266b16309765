# The peer of regularized.py. Building the matrix is not timed; it is sparse where there are factors.
suppressMessages(library(glmnet))

measure <- function(job, data) {
  predictors <- data[setdiff(names(data), c("y", "fold"))]
  is_tall <- job$workload == "lasso_tall"
  if (is_tall) {
    indicators <- lapply(Filter(is.factor, predictors), contrasts, contrasts = FALSE)
    x <- Matrix::sparse.model.matrix(~., predictors, contrasts.arg = indicators)[, -1]
  } else {
    x <- as.matrix(predictors)
  }
  family <- if (is_tall) "poisson" else "binomial"
  first <- glmnet(x, data$y, family, nlambda = 3, lambda.min.ratio = 0.8)$lambda[1]
  lambda <- first * (if (is_tall) 1e-4 else 1e-2)^seq(0, 1, length.out = 50)
  run <- function() min(cv.glmnet(x, data$y, family = family, lambda = lambda, foldid = data$fold + 1)$cvm)
  measure_best_time(run, job$repeats)
}
