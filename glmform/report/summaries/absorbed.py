"""The summary of a model with absorbed fixed effects: a line for each factor, and the removed rows."""

import numpy as np
import pandas as pd

from glmform.errors import format_truncated_list
from glmform.models.absorbed import AbsorbedEstimate
from glmform.report.summaries.base import FitStatistics, build_summary_sections
from glmform.report.summary import SummarySections
from glmform.tables import Table

# A logit coefficient's relative bias is about 1 / T for T trials in a level (Hahn and Newey 2004).
MIN_UNBIASED_ROWS_PER_LEVEL = 20


@build_summary_sections.register
def build_absorbed_sections(estimate: AbsorbedEstimate, statistics: FitStatistics) -> SummarySections:
    labels = [grouping.label for grouping in estimate.encoding.structure.absorbed]
    levels = pd.DataFrame({"Levels": estimate.level_counts}, pd.Index(labels, name="Factor"))
    notes = [f"Number of observations: {estimate.nobs:,}"]
    return SummarySections(
        tables_before=[Table(levels, heading=["Absorbed fixed effects:"], notes=notes)],
        notes=[*_format_removal_notes(estimate), *_format_bias_notes(estimate, labels)],
    )


def _format_removal_notes(estimate: AbsorbedEstimate) -> list[str]:
    reasons = ("alone in a level (singletons)", "in levels with an infinite effect", "otherwise separated")
    counts = [f"{count:,} {reason}" for count, reason in zip(estimate.removed, reasons, strict=True) if count]
    notes = [f"Observations removed: {'; '.join(counts)}."] if counts else []
    if names := [estimate.parameter_names[index] for index in np.flatnonzero(estimate.aliased)]:
        notes.append(
            f"No estimate of {format_truncated_list(names)}: collinear with the absorbed effects or with "
            "earlier columns."
        )
    return notes


def _format_bias_notes(estimate: AbsorbedEstimate, labels: list[str]) -> list[str]:
    index = int(np.argmax(estimate.level_counts))
    rows_per_level = estimate.nobs / estimate.level_counts[index]
    is_binary = estimate.family.has_trials and estimate.has_binary_response
    if not is_binary or rows_per_level >= MIN_UNBIASED_ROWS_PER_LEVEL:
        return []
    variables = labels[index].replace("^", ", ").replace(":", ", ")
    return [
        f"With {rows_per_level:.1f} binary observations for each level of {labels[index]}, the estimates are "
        "biased away from zero (the incidental parameter problem). Conditional logit, with "
        f"strata({variables}) in place of this factor, is consistent."
    ]
