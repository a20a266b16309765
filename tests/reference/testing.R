# R's tests, selections and intervals on simulated data.
#   Rscript testing.R
suppressMessages({library(MASS); library(car); library(sandwich); library(statmod)})
options(useFancyQuotes = FALSE, width = 80, warn = -1)
set.seed(6)
n <- 60
d <- data.frame(x = round(rnorm(n), 2), z = round(runif(n), 2), v = round(rnorm(n), 2),
                g = sample(c("a", "b", "c"), n, TRUE), h = sample(c("p", "q"), n, TRUE, c(0.65, 0.35)),
                w = sample(1:3, n, TRUE), pop = sample(5:20, n, TRUE), town = rep(1:20, 3))
eta <- 0.5 * d$x + 0.7 * (d$g == "b") + 0.8 * (d$g == "c") * (d$h == "q")
d$y <- rpois(n, d$pop * exp(eta - 1.5))
d$k <- rnbinom(n, 2, mu = exp(eta + 1))
d$s <- rbinom(n, d$pop, plogis(eta - 0.5))
d$t <- round(rgamma(n, 4, 4 / exp(eta)), 3)
d$u <- round(eta + rnorm(n), 2)
d$b <- rbinom(n, 1, plogis(2 * eta - 1))

tight <- glm.control(1e-13, 200)
fit <- function(formula, family, ...) {
  call <- match.call(); call[[1]] <- quote(glm); call$data <- quote(d); call$control <- quote(tight)
  eval(call, globalenv())
}
numbers <- function(x) list(rows = I(rownames(x)), columns = lapply(as.list(x), function(v) I(as.numeric(v))))
entry <- function(x) c(numbers(x), list(printed = I(capture.output(print(x)))))

# Each limit is solved for with refits, since confint() only interpolates a grid.
limits <- function(m, level = 0.95) {
  X <- model.matrix(m); s <- summary(m); offset <- if (is.null(m$offset)) 0 else m$offset
  q <- if (s$dispersion == 1) qnorm((1 + level) / 2) else qt((1 + level) / 2, m$df.residual)
  ends <- t(sapply(seq_len(ncol(X)), function(j) {
    rise <- function(b) (glm.fit(X[, -j, drop = FALSE], m$y, m$prior.weights, etastart = m$linear.predictors,
      offset = offset + b * X[, j], family = m$family, control = tight)$deviance - m$deviance) / s$dispersion - q^2
    sapply(c(-1, 1), function(side)
      uniroot(rise, sort(coef(m)[j] + side * c(0, 1.6 * q) * s$coefficients[j, 2]), tol = 1e-12)$root)
  }))
  numbers(data.frame(lower = ends[, 1], upper = ends[, 2], row.names = colnames(X)))
}

models <- list(
  poisson = fit(y ~ x + g * h + offset(log(pop)), poisson),
  probit = fit(cbind(s, pop - s) ~ x + g * h, binomial("probit")),
  gamma = fit(t ~ x + g * h, Gamma("log")),
  gaussian = fit(u ~ x + g * h, gaussian, weights = w),
  quasi = fit(k ~ x + g * h, quasipoisson, weights = w)
)
tables <- list()
for (name in names(models)) {
  m <- models[[name]]
  small <- update(m, . ~ . - g:h - h)
  summed <- update(m, contrasts = list(g = "contr.sum", h = "contr.sum"))
  keep <- function(key, value) tables[[paste(name, key)]] <<- value
  for (test in c("LRT", "Rao", "F")) {
    keep(paste("sequential", test), entry(anova(m, test = test)))
    keep(paste("pair", test), entry(anova(small, m, test = test)))
    keep(paste("reversed", test), entry(anova(m, small, update(small, . ~ . - x), test = test)))
    keep(paste("drop1", test), entry(drop1(m, test = test)))
    keep(paste("add1", test), entry(add1(small, ~ . + z + h + x:g + g:h, test = test)))
  }
  for (test in c("LRT", "F")) {
    keep(paste("II", test), numbers(Anova(m, test.statistic = sub("T", "", test))))
    keep(paste("III", test), numbers(Anova(summed, type = 3, test.statistic = sub("T", "", test))))
  }
  for (test in c("Chisq", "F"))
    keep(paste("hypothesis", test), numbers(linearHypothesis(m, c("gb = 2*gc", "x + gb:hq = 0.5"), test = test)))
  keep("confint", limits(m, 0.9))
  if (name != "quasi") {
    path <- step(update(m, . ~ . - g:h - x + z + v), ~ (x + g + h)^2 + z + v, trace = 0)$anova
    keep("step", c(numbers(path[-1]), list(moves = I(as.character(path$Step)))))
  }
}

m <- models$poisson
# add1() reports score statistics of zero for this model with an offset, so they are taken from anova().
small <- update(m, . ~ . - g:h - h)
added <- add1(small, ~ . + z + h + x:g + g:h, test = "Rao")
for (term in rownames(added)[-1])
  added[term, 4:5] <- anova(small, update(small, paste(". ~ . +", term)), test = "Rao")[2, 5:6]
tables$"poisson add1 Rao" <- entry(added)

summed <- update(m, contrasts = list(g = "contr.sum", h = "contr.sum"))
tables$"robust II" <- numbers(Anova(m, test.statistic = "Wald", vcov. = vcovHC(m)))
tables$"robust III" <- numbers(Anova(summed, type = 3, test.statistic = "Wald", vcov. = vcovHC(summed))[-1, ])
tables$"clustered hypothesis" <- numbers(linearHypothesis(m, c("gb:hq", "gc:hq"), vcov. = vcovCL(m, ~town)))

nb <- glm.nb(k ~ x + g, d, control = glm.control(1e-12, 200))
nb_small <- update(nb, . ~ x)
tables$"nb sequential" <- numbers(anova(nb))
# AIC(nb) counts theta, but drop1() does not.
tables$"nb drop1" <- numbers(within(drop1(nb, test = "LRT"), AIC <- AIC + 2))
tables$"nb confint" <- limits(nb)
likelihoods <- list(nb = nb$twologlik, nb_small = nb_small$twologlik,
                    poisson = 2 * c(logLik(fit(k ~ x + g, poisson))), poisson_small = 2 * c(logLik(fit(k ~ x, poisson))))

jsonlite::write_json(list(data = d, tables = tables, likelihoods = likelihoods), "testing.json",
                     dataframe = "columns", digits = I(10), auto_unbox = TRUE, na = "null")
