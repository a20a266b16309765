"""The summary and the path table of a penalised fit."""

import numpy as np
import pandas as pd

from glmform.errors import GLMError
from glmform.families import Multinomial
from glmform.models import Estimate
from glmform.models.regularized import RegularizedEstimate
from glmform.models.regularized.estimate import FittedPenalty
from glmform.report.labels import build_index
from glmform.report.summaries.base import FitStatistics, build_coefficient_table, build_summary_sections
from glmform.report.summary import SummarySections


def require_penalty(estimate: Estimate, name: str) -> RegularizedEstimate:
    """Return `estimate` if it is penalised, and otherwise raise a `GLMError` that names the attribute."""
    if not isinstance(estimate, RegularizedEstimate):
        raise GLMError(f"{name} is defined for a fit with penalty=, such as penalty='lasso'.")
    return estimate


def build_path_frame(estimate: RegularizedEstimate) -> pd.DataFrame:
    path, validation = estimate.path, estimate.path.cross_validation
    return pd.DataFrame(
        {
            "strength": path.strengths,
            "nonzero_count": path.nonzero_counts,
            "deviance": path.deviances,
            "cv_deviance": np.nan if validation is None else validation.deviances,
            "cv_se": np.nan if validation is None else validation.standard_errors,
        }
    )


def describe_penalty(penalty: FittedPenalty) -> str:
    """Return the name of the method."""
    if penalty.l1_ratio == 0:
        return "Ridge"
    name = "lasso" if penalty.l1_ratio == 1 else f"elastic net (l1_ratio = {penalty.l1_ratio:g})"
    return f"Group {name}" if penalty.grouped else name.capitalize()


@build_coefficient_table.register
def _build_estimate_table(estimate: RegularizedEstimate) -> pd.DataFrame:
    return pd.DataFrame({"Estimate": estimate.get_estimates()}, build_index(estimate.parameter_names))


@build_summary_sections.register
def _build_regularized_sections(estimate: RegularizedEstimate, statistics: FitStatistics) -> SummarySections:
    penalty, path, values = estimate.penalty, estimate.path, estimate.get_estimates()
    index, validation = path.strengths.tolist().index(penalty.strength), path.cross_validation
    footer, notes = [f"{describe_penalty(penalty)} with strength {penalty.strength:.4g}, as given"], []
    if validation is not None and len(path.strengths) > 1:
        footer = [
            f"{describe_penalty(penalty)} with strength {penalty.strength:.4g}, chosen from "
            f"{len(path.strengths)} by {validation.fold_count}-fold cross-validation (rule '{penalty.rule}')"
        ]
        if index == len(path.strengths) - 1 and penalty.strength > 0:
            notes.append("The chosen strength is the smallest one tried. A smaller one may predict better.")
    if validation is not None:
        mean, error = validation.deviances[index], validation.standard_errors[index]
        footer.append(f"Mean held-out deviance: {mean:.5g} (standard error {error:.3g})")
    footer.append(
        f"Deviance: {estimate.deviance:.6g}, null deviance: {statistics.null_deviance:.6g}, "
        f"{estimate.nobs:,} observations, {estimate.effective_df:.4g} effective degrees of freedom"
    )
    if isinstance(estimate.family, Multinomial):
        notes.append(f"The penalised log odds are against {(estimate.encoding.response_levels or '?')[0]!r}.")
    notes.append("Penalised estimates are shrunk towards zero, and have no standard errors or p-values.")
    caption = f"Nonzero coefficients ({np.count_nonzero(values):,} of {len(values):,})"
    return SummarySections(coefficient_blocks=[(caption, np.flatnonzero(values))], footer=footer, notes=notes)
