# The peers of smooths.py. bam rounds each covariate to 1,000 values, so its deviance differs.
library(mgcv)

measure <- function(job, data) {
  model <- y ~ s(x1, bs = "cr") + s(x2, bs = "cr") + s(x3, bs = "cr") + s(x4, bs = "cr") + g
  fit <- switch(job$peer,
    gam = function() gam(model, poisson, data, method = "REML"),
    bam = function() bam(model, poisson, data, discrete = TRUE, nthreads = 2))
  measure_best_time(function() deviance(fit()) / nrow(data), job$repeats)
}
