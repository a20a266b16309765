"""The Wilkinson-Rogers term algebra: expands a syntax tree into a response, variables and terms."""
