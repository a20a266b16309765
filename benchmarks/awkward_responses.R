# R's log-likelihood of each sample of awkward_responses.py, or NA where the fit fails.
fit_sample <- function(model, data) {
  second <- as.formula(model$second)
  two_part <- as.formula(paste("y ~ x + g |", sub("~", "", model$second)))
  distribution <- sub(".*_", "", model$kind)
  switch(sub("_(poisson|negbin)", "", model$kind),
    ordinal = ordinal::clm(factor(y) ~ x + g, data = data, link = model$link),
    multinomial = nnet::multinom(factor(y) ~ x + g, data, maxit = 1000, reltol = 1e-12, trace = FALSE),
    inflated = pscl::zeroinfl(two_part, data, dist = distribution),
    hurdle = pscl::hurdle(two_part, data, dist = distribution),
    beta = betareg::betareg(two_part, data),
    beta_binomial = glmmTMB::glmmTMB(cbind(y, n - y) ~ x + g, data, glmmTMB::betabinomial, dispformula = second, se = FALSE),
    dispersion = glmmTMB::glmmTMB(y ~ x + g, data, dispformula = second, se = FALSE))
}

# glmmTMB's beta-binomial density loses every digit at a large precision, and then can even be positive.
# So it is evaluated again at glmmTMB's estimates, as a product of ratios.
sum_beta_binomial_densities <- function(fit, data) {
  log_rising <- function(a, count) sum(log(a + (seq_len(count) - 1)))
  mu <- predict(fit, type = "response")
  phi <- predict(fit, type = "disp")
  sum(lchoose(data$n, data$y) + mapply(log_rising, mu * phi, data$y) +
        mapply(log_rising, (1 - mu) * phi, data$n - data$y) - mapply(log_rising, phi, data$n))
}

# pscl's 1 - f(0) cancels likewise at a tiny mean, so its hurdle likelihood is evaluated again too.
sum_hurdle_densities <- function(fit, data) {
  mu <- predict(fit, type = "count")
  theta <- if (is.null(fit$theta)) Inf else fit$theta
  log_zero <- if (is.finite(theta)) -theta * log1p(mu / theta) else -mu
  logit <- drop(model.matrix(fit, model = "zero") %*% coef(fit, model = "zero"))
  positive <- plogis(logit, log.p = TRUE) + dnbinom(data$y, theta, mu = mu, log = TRUE) - log(-expm1(log_zero))
  sum(ifelse(data$y > 0, positive, plogis(-logit, log.p = TRUE)))
}

compute_log_likelihood <- function(model, data) {
  fit <- fit_sample(model, data)
  if (model$kind == "beta_binomial") return(sum_beta_binomial_densities(fit, data))
  if (inherits(fit, "hurdle")) return(sum_hurdle_densities(fit, data))
  if (inherits(fit, "glmmTMB")) -fit$fit$objective else as.numeric(logLik(fit))
}

measure <- function(job, data) {
  samples <- split(data, data$sample)
  values <- vapply(seq_along(samples), function(k) {
    tryCatch(suppressWarnings(compute_log_likelihood(job$models[[k]], samples[[k]])), error = function(e) NA_real_)
  }, 0)
  list(values = values)
}
