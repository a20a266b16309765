"""How well a fit predicts rows: scores, rankings, count frequencies and cross-validation."""
