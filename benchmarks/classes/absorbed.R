# Absorbed fixed effects in fixest, with clustered errors.
library(fixest)
setFixest_nthreads(2)
setFixest_notes(FALSE)

measure <- function(job, data) {
  run <- if (grepl("gravity", job$workload)) {
    function() se(fepois(flow ~ treaty + tariff | origin^year + destination^year + pair, data, cluster = ~pair))[[1]]
  } else {
    function() se(feols(wage ~ x1 + x2 | worker + firm + year, data, cluster = ~firm))[[1]]
  }
  measure_best_time(run, job$repeats)
}
