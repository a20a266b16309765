"""Goodness of fit, residuals, influence and simulation."""
