# The peer of effects.py.
suppressMessages(library(marginaleffects))

measure <- function(job, data) {
  fit <- glm(y ~ treatment * x1 + region + x2 + x3 + x4, binomial, data)
  compute_table <- switch(job$workload,
    average_predictions = function() avg_predictions(fit, variables = "treatment", newdata = data, type = "response"),
    marginal_effects = function() avg_slopes(fit, newdata = data)
  )
  measure_best_time(function() sum(compute_table()$std.error), job$repeats)
}
