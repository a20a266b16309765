# Rscript harness.R SCRIPT DIRECTORY, as rscript.py calls it.
# SCRIPT defines measure(job, data), which may call measure_best_time(); the list it returns is printed as JSON.

read_frame <- function(directory) {
  layout <- jsonlite::read_json(file.path(directory, "frame.json"))
  input <- file(file.path(directory, "columns.bin"), "rb")
  on.exit(close(input))
  data <- list()
  for (column in layout$columns) {
    values <- readBin(input, "double", layout$rows)
    if (!is.null(column$levels)) {
      values <- structure(as.integer(values), levels = unlist(column$levels), class = "factor")
      if (column$text) values <- as.character(values)
    }
    data[[column$name]] <- values
  }
  list2DF(data)
}

# The shortest of several calls, by the rule in timing.py, and the value of the last.
measure_best_time <- function(run, repeats) {
  value <- NULL
  timed <- function() {
    start <- Sys.time()
    value <<- run()
    as.numeric(Sys.time()) - as.numeric(start)
  }
  needs_more_calls <- function(calls, spent) {
    spent < repeats$most && (calls < repeats$calls || spent < repeats$least)
  }
  first <- timed()
  times <- numeric()
  while (first < repeats$once && needs_more_calls(length(times), sum(times))) times <- c(times, timed())
  list(seconds = min(first, times), value = value)
}

arguments <- commandArgs(trailingOnly = TRUE)
source(arguments[1])
answer <- measure(jsonlite::read_json(file.path(arguments[2], "job.json")), read_frame(arguments[2]))
cat("\n", jsonlite::toJSON(answer, auto_unbox = TRUE, digits = I(17)), "\n", sep = "")
