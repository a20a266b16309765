# Rscript tests/reference/mixed.R writes mixed.json: simulated data with the fits of lmerTest, lme4 and glmmTMB.
suppressMessages({library(lmerTest); library(glmmTMB)})
set.seed(15)
n <- 240
d <- data.frame(g = sample(24, n, TRUE, prob = 1:24 + 6), h = sample(7, n, TRUE), x = round(rnorm(n), 3),
                f = sample(c("a", "b", "c"), n, TRUE), w = sample(4, n, TRUE), exposure = sample(3, n, TRUE))
d$k <- d$g %% 6
eta <- with(d, 0.4 * x + 0.3 * (f == "b") + rnorm(24, 0, 0.7)[g] + rnorm(24, 0, 0.4)[g] * x +
  rnorm(7, 0, 0.5)[h] + rnorm(6, 0, 0.8)[k + 1])
d$y <- round(eta + rnorm(n) / sqrt(d$w), 3)
d$successes <- rbinom(n, d$w, plogis(eta))
d$count <- rnbinom(n, mu = d$exposure * exp(eta), size = 3)
d$cost <- signif(exp(eta) * rgamma(n, 4, 4), 4)
d$amount <- signif(rgamma(n, 2 * rpois(n, exp(eta / 2)), 2 / exp(eta / 2)), 4)
get_deviations <- function(terms) unname(unlist(lapply(terms, attr, "stddev")))

control <- lmerControl(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-10))
describe_linear <- function(formula, method = "reml") {
  fit <- lmer(as.formula(formula), d, weights = w, REML = method == "reml", control = control)
  table <- coef(summary(fit))
  list(formula = formula, family = "gaussian", options = list(method = method, weights = "w"),
       coef = table[, 1], se = table[, 2], df = table[, 3], loglik = c(logLik(fit)), aic = AIC(fit),
       deviations = sort(get_deviations(VarCorr(fit))), dispersion = sigma(fit)^2)
}
describe_general <- function(formula, name, family, method = "ml", get_dispersion = function(fit) 1) {
  fit <- glmmTMB(as.formula(formula), d, family, REML = method == "reml")
  table <- coef(summary(fit))$cond
  list(formula = formula, family = name, options = list(method = method), coef = table[, 1], se = table[, 2],
       loglik = c(logLik(fit)), aic = AIC(fit), deviations = sort(get_deviations(VarCorr(fit)$cond)),
       dispersion = get_dispersion(fit))
}
trials <- "cbind(successes, w - successes) ~ x + f + "
get_variance <- function(fit) sigma(fit)^2
fits <- list(
  describe_linear("y ~ x + f + (x | g) + (1 | h)"),
  describe_linear("y ~ x + f + (x | g) + (1 | h)", "ml"),
  describe_linear("y ~ x + f + (x || g)"),
  describe_linear("y ~ x + (1 | k/g) + (0 + x | g)"),
  describe_general(paste(trials, "(1 | g) + (1 | h)"), "binomial", binomial()),
  describe_general(paste(trials, "(1 | g)"), "binomial(link='probit')", binomial("probit")),
  describe_general("count ~ x + offset(log(exposure)) + (x | g) + (1 | h)", "poisson", poisson()),
  describe_general("count ~ x + f + (1 | g)", "poisson", poisson(), "reml"),
  describe_general("count ~ x + offset(log(exposure)) + (1 | g) + (1 | h)", "negative_binomial", nbinom2()),
  describe_general("cost ~ x + (x | g)", "Gamma(link='log')", Gamma("log"), "ml", get_variance),
  describe_general("amount ~ x + (1 | g)", "tweedie", tweedie(), "ml", sigma)
)

linear <- lmer(y ~ x + f + (x | g) + (1 | h), d, control = control)
modes <- as.data.frame(ranef(linear))
limits <- confint(linear, signames = FALSE, quiet = TRUE)
quadrature <- lme4::glmer(as.formula(paste(trials, "(1 | g)")), d, binomial, nAGQ = 15,
                          control = glmerControl(optimizer = "bobyqa", tolPwrss = 1e-12))
counts <- glmmTMB(count ~ x + (1 | g) + (1 | h), d, poisson)
new_rows <- data.frame(x = c(0.5, -1, 2), g = c(1, 24, 3), h = c(7, 2, 4))
jsonlite::write_json(list(
  data = d, fits = fits, new_rows = new_rows,
  modes = modes$condval, mode_errors = modes$condsd,
  deviation_limits = limits[grepl("^sd_|^sigma", rownames(limits)), ], coefficient_limits = tail(limits, 4),
  factor_test = unlist(anova(linear)["f", c("DenDF", "F value", "Pr(>F)")]),
  quadrature = list(coef = fixef(quadrature), se = coef(summary(quadrature))[, 2],
                    deviation = get_deviations(VarCorr(quadrature))),
  predictions = predict(counts, new_rows, se.fit = TRUE)
), "tests/reference/mixed.json", digits = 10, auto_unbox = TRUE, dataframe = "columns")
