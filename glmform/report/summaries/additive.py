"""The summary of a model with smooths, in mgcv's layout."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd

from glmform.inference.testing.smooths import SmoothTest, compute_smooth_test
from glmform.models import Estimate
from glmform.models.additive import AdditiveEstimate
from glmform.models.additive.multi_predictor import AdditiveMultiPredictorEstimate
from glmform.report.summaries.base import FitStatistics, build_summary_sections
from glmform.report.summaries.mixed import build_variance_table
from glmform.report.summaries.multi_predictor import add_predictor_sections
from glmform.report.summary import SummarySections
from glmform.tables import Table


def build_smooth_frame(estimate: Estimate) -> pd.DataFrame:
    """Return the test of each smooth, by label. A model without smooths has no rows."""
    labels, tests = [smooth.label for smooth in estimate.encoding.smooths], []
    if isinstance(estimate, AdditiveEstimate):
        tests = [compute_smooth_test(estimate, [number]) for number in range(len(labels))]
    return pd.DataFrame(tests, pd.Index(labels, dtype=str), SmoothTest._fields, dtype=float)


@build_summary_sections.register
def build_additive_sections(estimate: AdditiveEstimate, statistics: FitStatistics) -> SummarySections:
    criterion = "REML" if estimate.is_reml else "maximum likelihood"
    statistic_name = "Chi.sq" if math.isinf(estimate.df_test) else "F"
    frame = build_smooth_frame(estimate).set_axis(["edf", "Ref.df", statistic_name, "p-value"], axis=1)
    is_parametric = np.ones(len(estimate.parameter_names), dtype=bool)
    for indices in estimate.smooth_indices:
        is_parametric[indices] = False
    return SummarySections(
        heading=[
            f"Generalised additive {'mixed ' * bool(estimate.factors)}model fit by {criterion}",
            f"Family: {estimate.family.name} ({estimate.link.name})",
        ],
        tables_before=[build_variance_table(estimate)] if estimate.factors else [],
        coefficient_blocks=[("Parametric coefficients", np.flatnonzero(is_parametric))],
        tables_after=[
            Table(
                frame,
                style="coefficients",
                p_column="p-value",
                heading=["Approximate significance of smooth terms:"],
            )
        ],
        footer=_format_footer(estimate, statistics),
    )


@build_summary_sections.register
def build_additive_multi_predictor_sections(
    estimate: AdditiveMultiPredictorEstimate, statistics: FitStatistics
) -> SummarySections:
    sections = add_predictor_sections(build_additive_sections(estimate, statistics), estimate)
    return replace(sections, footer=_format_criteria(estimate, statistics))


def _format_footer(estimate: AdditiveEstimate, statistics: FitStatistics) -> list[str]:
    deviance = f"Residual deviance: {estimate.deviance:.5g} on {estimate.df_residual:.2f} degrees of freedom"
    if statistics.null_deviance > 0:
        deviance += f" ({1 - estimate.deviance / statistics.null_deviance:.1%} explained)"
    return [deviance, f"Dispersion: {estimate.dispersion:.5g}", *_format_criteria(estimate, statistics)]


def _format_criteria(estimate: AdditiveEstimate, statistics: FitStatistics) -> list[str]:
    aic = f"AIC: {statistics.aic:.1f} on {estimate.count_parameters():.2f} effective parameters"
    return [*[aic] * math.isfinite(statistics.aic), f"Number of obs: {estimate.nobs}"]
