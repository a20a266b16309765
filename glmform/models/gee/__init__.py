"""Generalised estimating equations for clustered and longitudinal data."""

from glmform.models.gee.options import WorkingCorrelation
lazy from glmform.models.gee.model import GEE, GEEEstimate

__all__ = ["GEE", "GEEEstimate", "WorkingCorrelation"]
