# Writes designs.json: survival::clogit, geepack::geeglm and survey::svyglm on simulated data.
# Run from this directory: Rscript designs.R
library(survival); library(geepack); library(survey)
set.seed(20)
n <- 360
d <- data.frame(x = round(rnorm(n), 2), g = sample(c("a", "b", "c"), n, TRUE), id = rep(1:72, each = 5), visit = rep(1:5, 72),
                set = sample(50, n, TRUE), exposure = round(runif(n, 1, 3), 1), w = round(runif(n, 5, 60), 1))
d$stratum <- (d$id - 1) %/% 12
d$psu <- (d$id - 1) %% 12 %/% 3
d$population <- 10 + 5 * d$stratum
eta <- 0.6 * d$x + 0.4 * (d$g == "b") + rnorm(72, sd = 0.7)[d$id]
d$case <- rbinom(n, 1, plogis(eta - 0.5))
d$count <- rpois(n, d$exposure * exp(eta))
d$level <- round(eta + rnorm(n), 2)
d$cost <- round(rgamma(n, 4, 4 / exp(eta)), 3)
d <- d[-sample(n, 50), ]
d$lonely <- ifelse(d$id == 72, 9, d$stratum)

describe <- function(fit, call, ...) c(call, list(coef = as.list(coef(fit)), se = I(unname(sqrt(diag(vcov(fit))))), ...))
matched <- lapply(c("case ~ x + g + strata(set)", "case ~ x * g + offset(log(exposure)) + strata(id)", "case ~ x + strata(stratum, psu)"), function(formula) {
  fit <- clogit(as.formula(formula), d, control = coxph.control(eps = 1e-11))
  describe(fit, list(formula = formula), loglik = fit$loglik, bic = BIC(fit))
})

fit_gee <- function(formula, family, link, structure, weighted = FALSE) {
  d$prior <- if (weighted) d$exposure else rep(1, nrow(d))
  model <- as.formula(formula)
  arguments <- list(model, get(family)(link = link), d, weights = d$prior, id = d$id, corstr = structure,
                    control = geese.control(epsilon = 1e-11, maxit = 200))
  if (structure == "ar1") arguments$waves <- d$visit
  fit <- do.call(geeglm, arguments)
  describe(fit, list(formula = formula, family = family, link = link, structure = structure, weighted = weighted),
           alpha = I(unname(fit$geese$alpha)), dispersion = unname(fit$geese$gamma),
           penalty = unname(QIC(fit)["CIC"]))
}
gee <- list(fit_gee("case ~ x + g", "binomial", "logit", "exchangeable"), fit_gee("case ~ x + g", "binomial", "probit", "ar1"),
            fit_gee("count ~ x + offset(log(exposure))", "poisson", "log", "ar1"), fit_gee("cost ~ x + g", "Gamma", "log", "exchangeable"),
            fit_gee("cost ~ g", "Gamma", "inverse", "exchangeable"), fit_gee("level ~ x", "gaussian", "identity", "independence", TRUE))

fit_survey <- function(formula, family, design, subset = NULL, rule = "fail") {
  options(survey.lonely.psu = rule)
  as_formula <- function(name) if (!is.null(name)) reformulate(name)
  sample <- svydesign(if (is.null(design$cluster)) ~1 else as_formula(design$cluster), strata = as_formula(design$strata),
                      weights = ~w, fpc = as_formula(design$fpc), data = d, nest = TRUE)
  if (!is.null(subset)) sample <- sample[eval(str2lang(subset), d), ]
  fit <- svyglm(as.formula(formula), sample, family = get(sub("^(binomial|poisson)", "quasi\\1", family))(), epsilon = 1e-14, maxit = 100)
  describe(fit, list(formula = formula, family = family, design = design, subset = subset, rule = rule), df = fit$df.residual,
           p = unname(coef(summary(fit))[, 4]), term_p = as.numeric(regTermTest(fit, ~g)$p))
}
full <- list(cluster = "psu", strata = "stratum", fpc = "population")
surveys <- c(list(fit_survey("level ~ x + g", "gaussian", setNames(list(), character())), fit_survey("case ~ x + g", "binomial", full),
                  fit_survey("count ~ g + offset(log(exposure))", "poisson", list(strata = "stratum"), "x > 0"),
                  fit_survey("level ~ g", "gaussian", full, "x > 1 & stratum != 2")),
             lapply(c("certainty", "adjust", "average"), function(rule) fit_survey("level ~ x + g", "gaussian", list(cluster = "psu", strata = "lonely"), rule = rule)))
d$grade <- findInterval(d$level, c(-0.5, 0.5, 1.5))
sample <- svydesign(~psu, strata = ~stratum, weights = ~w, fpc = ~population, data = d, nest = TRUE)
fit <- svyolr(factor(grade) ~ x + g, sample, control = list(reltol = 1e-15))
ordinal <- describe(fit, list())
survey_design <- sample  # anova evaluates the call again, where `sample` is the function.
sequential <- list(
  gee = anova(geeglm(case ~ g + x, binomial, d, id = id, corstr = "exchangeable", control = geese.control(epsilon = 1e-11)))[["P(>|Chi|)"]],
  survey = sapply(anova(svyglm(level ~ g + x, survey_design), method = "Wald"), function(test) as.numeric(test$p)))
writeLines(jsonlite::toJSON(list(data = d, matched = matched, gee = gee, surveys = surveys, ordinal = ordinal, sequential = sequential), dataframe = "columns", auto_unbox = TRUE,
                            null = "null", digits = I(12), rownames = FALSE), "designs.json")
