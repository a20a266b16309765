# Model matrices for rcs, if_else, paste, as.logical and the date functions, on simulated data.
# Run from this directory: Rscript package_functions.R
suppressMessages({ library(rms); library(dplyr); library(lubridate); library(jsonlite) })
set.seed(12)
n <- 120
draw <- function(count) round(rgamma(count, 2), 3) + 0.01
columns <- list(
  x = draw(n),
  short = sample(c(draw(40), rep(NA, n - 40))),
  floored = sample(c(rep(0, 15), draw(n - 15))),
  heavily_floored = sample(c(rep(0, 45), draw(n - 45))),
  capped = pmin(draw(n), 3.5),
  both = sample(c(rep(0, 10), pmin(draw(n - 10), 4))),
  score = sample(1:10, n, TRUE),
  few = sample(1:6, n, TRUE),
  g = sample(c("b", "a", "c", NA), n, TRUE),
  flag = sample(c("T", "true", "FALSE", "False"), n, TRUE),
  time = format(as.POSIXct("2023-12-01", "UTC") + sample(0:9000, n) * 3600, "%Y-%m-%dT%H:%M:%SZ")
)
data <- as.data.frame(columns)
data$time <- with_tz(ymd_hms(data$time), "Pacific/Auckland")
data$f <- factor(data$g, c("c", "a", "b"))
data$h <- factor(ifelse(data$few > 3, "z", "a"), c("z", "a"))
formulas <- c(
  "rcs(x)", "rcs(x, 3)", "rcs(log(x), 4)", "rcs(x, 7)", "rms::rcs(x, c(4, 1, 2, 3))", "rcs(short, 4)",
  "rcs(floored, 3)", "rcs(floored, 5)", "rcs(heavily_floored, 4)", "rcs(capped, 3)", "rcs(capped, 5)",
  "rcs(both, 3)", "rcs(both, 4)", "rcs(both, 6)", "rcs(score, 4)", "rcs(few, 5)",
  "if_else(x > 2, x, 0)", "if_else(short > 2, 'high', 'low', missing = 'unknown')", "if_else(x > 2, f, h)",
  "paste(g, few > 3)", "paste(few, 'x', sep = '_')", "paste0(g, few %% 2)",
  "as.logical(flag)", "as.logical(few - 1)",
  "year(time) + month(time)", "month(time, label = TRUE)", "weekdays(time)", "weekdays(time, TRUE)",
  "as.Date(score, origin = '1899-12-30')", "as.Date(paste0(score, '/03/2024'), '%d/%m/%Y')"
)
cases <- lapply(formulas, function(text) {
  frame <- suppressWarnings(model.frame(as.formula(paste("~", text)), data, drop.unused.levels = TRUE))
  matrix <- model.matrix(attr(frame, "terms"), frame)
  list(formula = unbox(text), names = colnames(matrix), row_count = unbox(nrow(matrix)),
       rows = as.integer(head(rownames(matrix), 12)) - 1L, matrix = unname(head(matrix, 12)),
       sums = unname(colSums(matrix)))
})
write_json(list(data = columns, cases = cases), "package_functions.json", digits = 12, na = "null")
