# Times the R code in calls.py, on the models of study.py. Run through harness.R.

library(splines)
library(mgcv) # its tw() works only when attached

# Draws panels of about glmform's size into a PNG image.
render <- function(drawing, panels) {
  png(tempfile(), width = 480 * panels[2], height = 360 * panels[1])
  on.exit(dev.off())
  par(mfrow = panels)
  drawing
}

# What the calls may name. Each is made when first needed, outside the timing.
study <- function(job, data) {
  model <- function(response) as.formula(paste(response, job$rhs), env = parent.env(environment()))
  row <- data[1, ]
  path <- tempfile()
  delayedAssign("fit", glm(model("y"), binomial("cloglog"), data))
  delayedAssign("smaller", update(fit, . ~ . - g2))
  delayedAssign("counts", glm(model("count"), poisson, data))
  delayedAssign("overdispersed", MASS::glm.nb(model("count"), data))
  delayedAssign("doses", glm(y ~ log(u), binomial, data))
  delayedAssign("sizes", glm(model("size"), Gamma("log"), data))
  delayedAssign("table", car::Anova(fit, test.statistic = "Wald"))
  delayedAssign("saved", {
    file <- tempfile()
    saveRDS(fit, file, compress = FALSE)
    file
  })
  environment()
}

time_call <- function(call, names, repeats) {
  code <- str2lang(call$code)
  mget(intersect(all.vars(code), ls(names)), names)
  for (package in call$packages) loadNamespace(package)
  start <- proc.time()[["elapsed"]]
  on.exit(setTimeLimit())
  run <- function() {
    setTimeLimit(elapsed = call$limit)
    eval(code, names)
  }
  tryCatch(list(seconds = measure_best_time(run, repeats)$seconds), error = function(error) {
    setTimeLimit()
    stopped <- proc.time()[["elapsed"]] - start >= call$limit
    if (stopped) list(seconds = call$limit, stopped = TRUE) else list(reason = conditionMessage(error))
  })
}

measure <- function(job, data) {
  names <- study(job, data)
  lapply(job$calls, function(call) try_call(call, names, job$repeats))
}

# A package that is not installed costs only its own calls.
try_call <- function(call, names, repeats) {
  tryCatch(time_call(call, names, repeats), error = function(error) list(reason = conditionMessage(error)))
}
