# Writes absorbed.json: a simulated panel, with the values of fixest and sandwich. Run it in this directory.
library(fixest)
library(sandwich)
setFixest_notes(FALSE)
set.seed(17)

data <- expand.grid(year = 2001:2012, firm = 1:30)
data <- data[runif(nrow(data)) < 0.85 & (data$firm != 30 | data$year == 2004), ]
n <- nrow(data)
data$state <- (data$firm - 1) %/% 3
data$product <- sample(letters[1:11], n, TRUE)
data$x <- round(rnorm(n) + data$firm / 20, 2)
data$z <- round(rnorm(n), 2)
data$w <- sample(1:3, n, TRUE)
data$treated <- data$firm %% 2
eta <- 0.4 * data$x - 0.2 * data$z + rnorm(30)[data$firm] + rnorm(12, sd = 0.3)[data$year - 2000] - 1
data$v <- round(eta + rnorm(n), 2)
data$y <- rpois(n, exp(eta) * rgamma(n, 3, 3)) * (data$firm != 7)
data$b <- rbinom(n, 1, plogis(eta))

define_case <- function(formula, family, weights = NULL) {
  arguments <- list(as.formula(formula), data, weights = if (!is.null(weights)) data[[weights]], fixef.tol = 1e-11)
  fit <- if (family == "gaussian") do.call(feols, arguments) else {
    do.call(feglm, c(arguments, list(family = eval(str2lang(paste0("(", family, ")"))), glm.tol = 3e-13, glm.iter = 200)))
  }
  covariances <- list(
    rows = "hetero", firm = ~firm, state = ~state, product = ~product, two_way = ~ firm + product,
    three_way = ~ firm + year + product, combination = ~ state^year,
    newey_west = NW(2) ~ firm + year, driscoll_kraay = DK(3) ~ year
  )
  errors <- lapply(covariances, function(vcov) I(unname(suppressWarnings(se(fit, vcov = vcov)))))
  list(formula = formula, family = family, weights = weights, names = I(names(coef(fit))),
       coef = I(unname(coef(fit))), nobs = nobs(fit), se = errors)
}

cases <- list(
  define_case("v ~ x + z | firm", "gaussian"),
  define_case("v ~ x + z | firm + year", "gaussian", "w"),
  define_case("v ~ x + i(year, treated, ref = 2006) | firm + year", "gaussian"),
  define_case("y ~ x + z | firm + state^year + product", "poisson"),
  define_case("y ~ x + i(w) | firm + year", "quasipoisson", "w"),
  define_case("b ~ x + z | firm + year", "binomial"),
  define_case("b ~ x + z | firm + year", "binomial(link='probit')")
)

plain <- glm(y ~ x + z, poisson, data, control = list(epsilon = 1e-14, maxit = 100))
plain <- update(plain, start = coef(plain))
get_errors <- function(vcov) unname(sqrt(diag(vcov)))
serial <- list(
  series = get_errors(NeweyWest(plain, lag = 4, prewhite = FALSE)),
  adjusted = get_errors(NeweyWest(plain, lag = 4, prewhite = FALSE, adjust = TRUE)),
  pooled = get_errors(vcovPL(plain, data$firm, data$year, lag = 2, adjust = FALSE))
)
rownames(data) <- NULL
jsonlite::write_json(list(data = as.list(data), cases = cases, serial = serial), "absorbed.json",
                     auto_unbox = TRUE, digits = 10, null = "null")
