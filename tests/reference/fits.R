# Writes fits.json: R's glm for each family and link, run to convergence, on simulated data.
# Run from this folder: Rscript fits.R
set.seed(7)
n <- 40
d <- data.frame(x = round(runif(n), 3), g = rep(c("a", "b", "c"), length.out = n), w = sample(1:3, n, TRUE),
                exposure = round(runif(n, 1, 3), 2), trials = sample(8:20, n, TRUE))
d$count <- rpois(n, d$exposure * (4 + 3 * d$x))
d$successes <- rbinom(n, d$trials, 0.25 + 0.3 * d$x)
d$positive <- round(rgamma(n, 8, 8 / (2 + d$x + (d$g == "b"))), 3)
d$gappy <- replace(d$x, c(3, 17), NA)

loglog <- structure(list(linkfun = function(mu) -log(-log(mu)), linkinv = function(eta) exp(-exp(-eta)),
                         mu.eta = function(eta) exp(-eta - exp(-eta)), valideta = function(eta) TRUE,
                         name = "loglog"), class = "link-glm")
r_link <- function(name) switch(name, loglog = loglog, "Power(0.3)" = power(0.3), make.link(name))

one <- function(formula, family, link, weighted = FALSE) {
  d$prior <- if (weighted) d$w else 1
  chosen <- r_link(link)
  run <- function(start) glm(as.formula(formula), get(family)(link = chosen), d, weights = prior, start = start)
  fit <- run(NULL)
  for (k in 1:60) fit <- run(replace(coef(fit), is.na(coef(fit)), 0))
  terms <- predict(fit, type = "terms", se.fit = TRUE)
  list(formula = formula, family = family, link = link, weighted = weighted, names = names(coef(fit)),
       coef = unname(coef(fit)), se = unname(sqrt(diag(vcov(fit)))),
       numbers = c(deviance(fit), fit$null.deviance, summary(fit)$dispersion, fit$df.residual, fit$df.null, AIC(fit), BIC(fit)),
       residuals = unname(sapply(c("deviance", "pearson", "working", "response"), function(type) residuals(fit, type)[1:2])),
       prediction = unname(unlist(predict(fit, type = "response", se.fit = TRUE)[1:2])[c(1, nobs(fit) + 1)]),
       terms = unname(c(terms$fit[2, ], terms$se.fit[2, ])))
}

each_link <- function(formula, family, links, weighted = FALSE) lapply(links, function(link) one(formula, family, link, weighted))
positive <- c("identity", "log", "inverse", "1/mu^2", "sqrt", "Power(0.3)")
cases <- c(
  each_link("positive ~ x + g", "gaussian", positive, TRUE),
  each_link("positive ~ x + g", "Gamma", positive),
  each_link("positive ~ x + g", "inverse.gaussian", positive),
  each_link("count ~ x + g", "poisson", positive),
  each_link("cbind(successes, trials - successes) ~ x + g", "binomial",
            c("logit", "probit", "cloglog", "loglog", "cauchit", "log", "identity")),
  list(one("cbind(successes, trials - successes) ~ x * g", "binomial", "logit", TRUE),
       one("cbind(successes, trials - successes) ~ poly(x, 2)", "quasibinomial", "logit"),
       one("count ~ offset(log(exposure)) + gappy + g", "poisson", "log"),
       one("count ~ 0 + g + x + offset(log(exposure))", "quasipoisson", "log", TRUE),
       one("log(positive) ~ x + I(2 * x) + g", "gaussian", "identity")))
writeLines(jsonlite::toJSON(list(data = d, cases = cases), dataframe = "columns", auto_unbox = TRUE, digits = I(13), na = "null"), "fits.json")
