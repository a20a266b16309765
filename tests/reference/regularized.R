# Reference values for tests/regularized/test_against_glmnet.py: Rscript tests/reference/regularized.R
suppressMessages(library(glmnet))
set.seed(18)
directory <- dirname(sub("--file=", "", grep("--file=", commandArgs(), value = TRUE)))
n <- 150
d <- data.frame(x1 = round(rnorm(n), 3), x2 = round(rnorm(n, 50, 10), 2), g = sample(c("a", "b", "c"), n, TRUE))
d$x3 <- round(d$x1 + rnorm(n, 0, 0.5), 3)
d$w <- sample(1:3, n, TRUE)
d$o <- round(runif(n, 0, 0.5), 2)
d$fold <- rep(1:4, length.out = n)
eta <- 0.6 * d$x1 + 0.02 * (d$x2 - 50) + 0.5 * (d$g == "b")
d$real <- round(eta + rnorm(n), 3)
d$binary <- rbinom(n, 1, plogis(2 * eta))
d$count <- rpois(n, exp(eta + d$o))
d$amount <- round(rgamma(n, 5, 5 / exp(eta)), 3)
x <- cbind(d$x1, d$x2, d$x3, outer(d$g, c("a", "b", "c"), "=="))
strengths <- c(0.3, 0.1, 0.03, 0.01)
glmnet.control(epsnr = 1e-13, mxitnr = 500, fdev = 0)

fit_case <- function(response, family, alpha, standardize = TRUE) {
  fit_rows <- function(rows, ...) {
    glmnet(x[rows, ], d[[response]][rows], family, d$w[rows], d$o[rows], alpha,
      standardize = standardize, control = list(thresh = 1e-20, maxit = 1e7), ...
    )
  }
  fit <- fit_rows(1:n, lambda = strengths)
  folds <- cv.glmnet(x, d[[response]], d$w, d$o, strengths, "deviance",
    foldid = d$fold, family = family, alpha = alpha, standardize = standardize, control = list(thresh = 1e-20, maxit = 1e7)
  )
  list(
    response = response, family = sprintf("%s(%s)", family$family, family$link), l1_ratio = alpha,
    standardize = standardize, eta = drop(predict(fit, x[1:12, ], 0.03, newoffset = d$o[1:12])),
    deviance = deviance(fit), cv_deviance = folds$cvm, cv_se = folds$cvsd, min = folds$lambda.min,
    `1se` = folds$lambda.1se, max_strength = fit_rows(1:n, nlambda = 3)$lambda[1]
  )
}

cases <- list(
  fit_case("real", gaussian(), 1), fit_case("real", gaussian(), 0), fit_case("real", gaussian(), 0.4, FALSE),
  fit_case("binary", binomial(), 1), fit_case("binary", binomial("probit"), 0.5),
  fit_case("count", poisson(), 0.8), fit_case("amount", Gamma("log"), 1)
)
jsonlite::write_json(list(data = as.list(d), strengths = strengths, cases = cases), file.path(directory, "regularized.json"),
  auto_unbox = TRUE, digits = 10
)
