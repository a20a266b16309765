# The peer of random_models.py: mgcv's REML criterion for each model, made independent of the basis.
library(mgcv)

fit_model <- function(model, data) {
  fit <- gam(as.formula(model$formula), eval(parse(text = model$family)), data, method = "REML")
  penalty <- diag(0, length(coef(fit)))
  for (smooth in fit$smooth) {
    columns <- smooth$first.para:smooth$last.para
    for (S in smooth$S) penalty[columns, columns] <- penalty[columns, columns] + S / norm(S)
  }
  null_count <- fit$nsdf + sum(sapply(fit$smooth, `[[`, "null.space.dim"))
  vectors <- eigen(penalty, symmetric = TRUE)$vectors
  unpenalized <- model.matrix(fit) %*% vectors[, ncol(vectors) + 1 - seq_len(null_count), drop = FALSE]
  criterion <- fit$gcv.ubre - determinant(crossprod(unpenalized))$modulus / 2
  list(criterion = as.numeric(criterion), edf = sum(fit$edf))
}

measure <- function(job, data) {
  frames <- split(transform(data, g = factor(g), site = factor(site)), data$model)
  results <- lapply(seq_along(frames), function(index) {
    tryCatch(suppressWarnings(fit_model(job$models[[index]], droplevels(frames[[index]]))), error = function(e) list(reason = conditionMessage(e)))
  })
  list(results = results)
}
