# Usage: Rscript reference.R designs.jsonl results.jsonl. Fits each design by lmer or glmmTMB, with their defaults.
paths <- commandArgs(trailingOnly = TRUE)
fit_design <- function(design) {
  data <- as.data.frame(design$data)
  data[c("g", "h", "k")] <- lapply(data[c("g", "h", "k")], factor)
  formula <- as.formula(design$formula)
  fit <- if (design$family == "gaussian") {
    lme4::lmer(formula, data, REML = design$method == "reml")
  } else {
    family <- if (design$family == "negative_binomial") glmmTMB::nbinom2() else eval(str2lang(design$family))
    glmmTMB::glmmTMB(formula, data, family, se = FALSE)
  }
  if (design$family == "gaussian") as.numeric(logLik(fit)) else -fit$fit$objective
}
for (line in readLines(paths[1])) {
  design <- jsonlite::fromJSON(line)
  value <- tryCatch(suppressMessages(suppressWarnings(fit_design(design))), error = function(error) NA_real_)
  result <- jsonlite::toJSON(list(seed = design$seed, loglik = value), auto_unbox = TRUE, digits = NA, na = "null")
  cat(result, "\n", file = paths[2], append = TRUE)
}
