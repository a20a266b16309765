# Fits the cases that theirs.py wrote to a folder, with glm's default settings.
folder <- commandArgs(trailingOnly = TRUE)[1]

loglog <- structure(list(
  linkfun = function(mu) -log(-log(mu)),
  linkinv = function(eta) 1 - make.link("cloglog")$linkinv(-eta),
  mu.eta = function(eta) make.link("cloglog")$mu.eta(-eta),
  valideta = function(eta) TRUE, name = "loglog"
), class = "link-glm")

family_of <- function(job) {
  link <- if (job$link == "loglog") quote(loglog) else job$link
  switch(job$family,
    negative_binomial = do.call(MASS::negative.binomial, list(job$theta, link)),
    tweedie = do.call(statmod::tweedie, list(job$power, c(log = 0, sqrt = 0.5, identity = 1)[[link]])),
    quasi = do.call(quasi, list(link, c("constant", "mu", "mu^2", "mu^3")[job$power + 1])),
    gamma = do.call(Gamma, list(link)),
    do.call(sub("_", ".", job$family), list(link))
  )
}

exact <- function(values) I(sub("NA", "NaN", sprintf("%.17g", values)))

answer <- function(job, columns) {
  x <- columns[, -(1:3), drop = FALSE]
  fit <- glm(columns[, 1] ~ 0 + x, family_of(job), weights = columns[, 2], offset = columns[, 3], start = job$start)
  covariance <- vcov(summary(fit, dispersion = if (job$fixed_dispersion) 1))
  list(
    coef = exact(coef(fit)), se = exact(sqrt(diag(covariance))), eta = exact(fit$linear.predictors),
    deviance = exact(fit$deviance), rank = fit$rank, converged = fit$converged
  )
}

arrays <- file(file.path(folder, "arrays.bin"), "rb")
answers <- file(file.path(folder, "answers.jsonl"), "w")
for (line in readLines(file.path(folder, "cases.jsonl"))) {
  job <- jsonlite::fromJSON(line)
  columns <- matrix(readBin(arrays, "double", job$shape[1] * (job$shape[2] + 3)), job$shape[1])
  said <- character()
  result <- withCallingHandlers(
    tryCatch(answer(job, columns), error = function(e) list(error = conditionMessage(e))),
    warning = function(w) {
      said <<- union(said, conditionMessage(w))
      invokeRestart("muffleWarning")
    }
  )
  writeLines(jsonlite::toJSON(c(result, list(number = job$number, warnings = I(said))), auto_unbox = TRUE), answers)
}
close(arrays)
close(answers)
