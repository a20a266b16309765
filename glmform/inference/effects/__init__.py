"""Effects of the data's columns: ratios, marginal means, averaged predictions, contrasts and doses."""
