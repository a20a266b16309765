"""Hypothesis tests and confidence intervals, as numbers. `glmform.report` formats them as tables."""
