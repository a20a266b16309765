# Reference values for tests/effects/test_standardization.py: Rscript tests/reference/standardization.R
suppressMessages({library(emmeans); library(marginaleffects); library(sandwich)})
options(marginaleffects_safe = FALSE)
set.seed(5)
directory <- dirname(sub("--file=", "", grep("--file=", commandArgs(), value = TRUE)))
d <- as.data.frame(jsonlite::read_json(file.path(directory, "effects.json"), simplifyVector = TRUE)$data)
control <- glm.control(1e-14, 100)
logit <- glm(b ~ g * z + h + log(x), binomial, d, control = control)
rate <- glm(y ~ g + h * x + offset(log(pop)), poisson, d, control = control)
linear <- lm(cost ~ g + x + h, d)
standard <- data.frame(z = c(-1, 0, 1), x = c(2, 4, 8), h = c("u", "v", "v"), g = "a", size = c(50, 30, 20))

extract_columns <- function(table) list(estimate = table$estimate, se = table$std.error)
average_predictions <- function(fit, ...) extract_columns(avg_predictions(fit, type = "response", numderiv = "richardson", ...))
average_slopes <- function(fit, ...) extract_columns(avg_slopes(fit, numderiv = "richardson", ...))
average_changes <- function(fit, ...) extract_columns(avg_comparisons(fit, numderiv = "richardson", ...))
average_ratios <- function(fit, comparison, ...) {
  table <- avg_comparisons(fit, variables = "g", comparison = comparison, numderiv = "richardson", ...)
  list(estimate = exp(table$estimate), lower = exp(table$conf.low), upper = exp(table$conf.high), p = table$p.value)
}
compare_means <- function(grid, ...) {
  table <- as.data.frame(summary(contrast(grid, ...), infer = TRUE))
  limits <- grep("LCL|UCL|\\.CL", names(table))
  list(estimate = table[[match("SE", names(table)) - 1]], se = table$SE, lower = table[[limits[1]]],
       upper = table[[limits[2]]], p = table$p.value)
}
apply_delta_method <- function(text) {
  table <- car::deltaMethod(setNames(coef(rate), paste0("b", seq_along(coef(rate)))), text, vcov(rate))
  list(estimate = table$Estimate, se = table$SE)
}
rate_means <- emmeans(rate, "g", type = "response")
logit_means <- suppressMessages(emmeans(logit, "g", type = "response"))
results <- list(
  overall = average_predictions(logit),
  by_level = average_predictions(logit, variables = "g"),
  weighted = average_predictions(rate, variables = "g", wts = d$trials),
  observed_groups = average_predictions(rate, by = "h"),
  within_groups = average_predictions(logit, by = c("cell", "h"), newdata = rbind(transform(d, h = "u"), transform(d, h = "v"))),
  at_values = average_predictions(rate, variables = list(x = c(2, 6), pop = 100), by = "x"),
  standard_population = average_predictions(logit, variables = "g", newdata = standard, wts = "size"),
  robust = average_predictions(rate, variables = "g", vcov = vcovHC(rate, "HC3")),
  differences = average_changes(logit, variables = "g"),
  ratios = average_ratios(logit, "lnratioavg"),
  odds_ratios = average_ratios(logit, "lnoravg"),
  slopes_by = average_slopes(logit, variables = "z", by = "g"),
  slopes_at = average_slopes(rate, variables = "x", by = "h", newdata = datagrid(h = c("u", "v"), grid_type = "counterfactual")),
  slopes_weighted = average_slopes(logit, variables = "x", wts = d$trials),
  between_values = average_changes(logit, variables = list(x = c(2, 7))),
  increase = average_changes(rate, variables = list(x = 1.5)),
  between_levels = average_changes(logit, variables = list(g = c("d", "b"))),
  reversed = compare_means(rate_means, "revpairwise", adjust = "none"),
  benjamini_hochberg = compare_means(rate_means, "pairwise", adjust = "BH"),
  response_differences = compare_means(regrid(logit_means), "trt.vs.ctrl", ref = 2, adjust = "holm"),
  risk_ratios = compare_means(regrid(logit_means, "log"), "trt.vs.ctrl1", adjust = "none", type = "response"),
  dunnett = compare_means(emmeans(linear, "g"), "trt.vs.ctrl", ref = 3, adjust = "mvt"),
  linear_contrast = apply_delta_method("b2 - 2 * b3 + b7"),
  nonlinear_contrast = apply_delta_method("exp(b1 + b6) / (1 + b4^2)")
)
jsonlite::write_json(results, file.path(directory, "standardization.json"), digits = I(10))
