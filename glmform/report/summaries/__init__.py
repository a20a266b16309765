"""Summaries. Each model class has a module here, imported below, that registers its sections."""

from glmform.report.summaries import (
    absorbed,  # noqa: F401
    additive,  # noqa: F401
    designs,  # noqa: F401
    mixed,  # noqa: F401
    multi_predictor,  # noqa: F401
    regularized,  # noqa: F401
)
from glmform.report.summaries.base import FitStatistics, build_coefficient_table, build_summary

__all__ = ["FitStatistics", "build_coefficient_table", "build_summary"]
