# The R fitters, each with its best settings. Run through harness.R.
# A fitter does what is not timed and returns the timed function, which gives the deviance and the
# standard errors; or it returns NULL if the package has no such model.

library(splines)

estimates_theta <- function(job) job$family == "negative_binomial" && is.null(job$shape)

r_family <- function(job) {
  switch(job$family,
    gamma = Gamma(job$link),
    inverse_gaussian = inverse.gaussian(job$link),
    negative_binomial = MASS::negative.binomial(job$shape, job$link),
    tweedie = statmod::tweedie(var.power = job$shape, link.power = c(log = 0)[[job$link]]),
    do.call(job$family, list(link = job$link))
  )
}

r_glm <- function(job, data) {
  formula <- as.formula(job$formula)
  prior <- if (!is.null(job$weights)) data[[job$weights]]
  family <- if (!estimates_theta(job)) r_family(job)
  function() {
    fit <- if (is.null(family)) MASS::glm.nb(formula, data, prior) else glm(formula, family, data, prior)
    list(deviance = fit$deviance, se = sqrt(diag(vcov(fit))))
  }
}

# Every core, no rows dropped, and the model-based covariance. Least squares has a faster function.
fixest_fitter <- function(job, data, formula) {
  if (job$link == "1/mu^2") {
    return(NULL) # feglm stops with an error on this link
  }
  fixest::setFixest_nthreads(job$threads)
  fixest::setFixest_estimation(fixef.rm = "none")
  formula <- as.formula(formula)
  prior <- if (!is.null(job$weights)) data[[job$weights]]
  family <- if (!estimates_theta(job)) r_family(job)
  function() {
    if (is.null(family)) {
      fit <- fixest::fenegbin(formula, data, vcov = "iid")
      deviance <- sum(MASS::negative.binomial(fit$theta)$dev.resids(data$y, fitted(fit), 1))
    } else if (job$family == "gaussian" && job$link == "identity") {
      fit <- fixest::feols(formula, data, vcov = "iid", weights = prior)
      deviance <- fit$ssr
    } else {
      fit <- fixest::feglm(formula, data, family, vcov = "iid", weights = prior)
      deviance <- fit$deviance
    }
    list(deviance = deviance, se = fit$se)
  }
}

# Its low-level function with the Cholesky solver. A sparse model matrix is slower, even with factors.
fastglm_fitter <- function(job, data) {
  loadNamespace("fastglm")
  formula <- as.formula(job$formula)
  family <- if (!estimates_theta(job)) r_family(job)
  na_action <- if (anyNA(data)) na.omit else na.pass
  function() {
    frame <- model.frame(formula, data, na.action = na_action)
    x <- model.matrix(terms(frame), frame)
    prior <- if (is.null(job$weights)) rep(1, nrow(x)) else data[[job$weights]]
    offset <- model.offset(frame)
    if (is.null(offset)) offset <- numeric(nrow(x))
    fit <- if (is.null(family)) {
      fastglm::fastglm_nb(x, frame$y, weights = prior, offset = offset)
    } else {
      fastglm::fastglmPure(x, frame$y, family, prior, offset, method = 2L)
    }
    list(deviance = fit$deviance, se = fit$se)
  }
}

fitters <- list(
  "glm" = r_glm,
  "fixest" = function(job, data) fixest_fitter(job, data, job$formula),
  "fixest-absorbed" = function(job, data) {
    if (!is.null(job$absorbed)) fixest_fitter(job, data, job$absorbed)
  },
  "fastglm" = fastglm_fitter
)

measure <- function(job, data) {
  run <- fitters[[job$peer]](job, data)
  if (is.null(run)) {
    return(list(status = "n/a", reason = "no such model"))
  }
  best <- measure_best_time(run, job$repeats)
  list(seconds = best$seconds, deviance = best$value$deviance)
}
