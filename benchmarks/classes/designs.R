# The peers of designs.py. The rows are already sorted by cluster, as geeglm needs.
library(survival)

measure <- function(job, data) {
  model <- y ~ x1 + x2 + x3 + x4 + g
  fit <- switch(job$peer,
    geepack = function() geepack::geeglm(model, binomial, data, id = id, corstr = "exchangeable"),
    clogit = function() clogit(y ~ x1 + x2 + x3 + x4 + g + strata(id), data),
    svyglm = function() {
      design <- survey::svydesign(~psu, strata = ~stratum, weights = ~w, data = data)
      survey::svyglm(model, design, family = quasibinomial)
    })
  measure_best_time(function() sqrt(vcov(fit())["x1", "x1"]), job$repeats)
}
