# R's answers for random formulas and expressions. tests/random_formulas.py runs this:
#   Rscript formulas.R questions.json answers.json
library(jsonlite)
library(splines)
paths <- commandArgs(trailingOnly = TRUE)
questions <- fromJSON(paths[1])
data <- data.frame(questions$data, check.names = FALSE)
probe <- data$probe
data$probe <- NULL

# A column is recorded as its product with a random vector, which any wrong value changes.
describe_formula <- function(text) {
  model <- terms(as.formula(text), data = data)
  frame <- model.frame(model, data, drop.unused.levels = TRUE)
  matrix <- model.matrix(model, frame)
  list(
    formula = text,
    labels = I(attr(model, "term.labels")),
    intercept = attr(model, "intercept") == 1,
    columns = I(as.character(colnames(matrix))),
    products = I(signif(as.vector(probe[as.integer(rownames(frame))] %*% matrix), 11))
  )
}

shape <- function(node) {
  if (!is.call(node)) return("_")
  paste0("[", paste(c(as.character(node[[1]]), vapply(as.list(node)[-1], shape, "")), collapse = " "), "]")
}

describe_expression <- function(text) {
  node <- tryCatch(str2lang(paste0("I(", text, ")")), error = function(e) NULL)
  if (is.null(node)) return(list(text = text))
  label <- attr(terms(as.formula(call("~", node))), "term.labels")
  list(text = text, shape = shape(node), label = label)
}

describe_update <- function(old, new) {
  changed <- update(as.formula(old), as.formula(new))
  list(old = old, new = new, result = deparse1(changed, width.cutoff = 500))
}

answers <- list(
  formulas = lapply(questions$formulas, describe_formula),
  expressions = lapply(questions$expressions, describe_expression),
  updates = unname(Map(describe_update, questions$old, questions$new))
)
write_json(answers, paths[2], auto_unbox = TRUE, digits = NA)
