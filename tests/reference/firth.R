# Writes firth.json: brglm2's fits under Jeffreys' prior, on simulated data that is partly separated.
# Run from this folder: Rscript firth.R
library(brglm2)
set.seed(11)
d <- data.frame(x = round(rnorm(24), 2), g = rep(c("a", "b", "c"), 8), trials = rep(1:4, 6), exposure = rep(c(1, 2.5), 12))
d$split <- as.numeric(d$x > 0.2)
d$successes <- rbinom(24, d$trials, plogis(d$x)) * (d$g != "c")
d$count <- rpois(24, d$exposure * exp(d$x / 2)) * (d$g != "b")

one <- function(formula, family, link) {
  fit <- glm(as.formula(formula), do.call(family, list(link = link)), d, method = "brglmFit", type = "MPL_Jeffreys",
             epsilon = 1e-11, maxit = 20000, slowit = 0.3)
  stopifnot(fit$converged)
  list(formula = formula, family = family, link = link, coef = unname(coef(fit)), se = unname(sqrt(diag(vcov(fit)))),
       deviance = deviance(fit))
}
cases <- c(lapply(c("logit", "probit", "cloglog"), function(link) one("split ~ x", "binomial", link)),
           lapply(c("logit", "probit", "cloglog"), function(link) one("cbind(successes, trials - successes) ~ x + g", "binomial", link)),
           list(one("count ~ x + g + offset(log(exposure))", "poisson", "log")))
writeLines(jsonlite::toJSON(list(data = d, cases = cases), dataframe = "columns", auto_unbox = TRUE, digits = I(12)), "firth.json")
