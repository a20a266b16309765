# The R peers of responses.py. Both compute standard errors by default.
measure <- function(job, data) {
  model <- y ~ x1 + x2 + x3 + x4 + x5 + x6 + a + b
  fit <- switch(job$peer,
    ordinal = function() ordinal::clm(model, data = data),
    pscl = function() pscl::zeroinfl(model, data = data, dist = "negbin"))
  measure_best_time(function() as.numeric(logLik(fit())), job$repeats)
}
