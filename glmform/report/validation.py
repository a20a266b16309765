"""The tables of `evaluate`, `compute_lift` and `cross_validate`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from glmform.errors import GLMError, emit_warning, format_truncated_list
from glmform.inference.validation.cross_validation import FoldResult
from glmform.inference.validation.rank_statistics import sum_bins, validate_bin_count
from glmform.inference.validation.rows import EvaluationSample
from glmform.inference.validation.scores import (
    Baseline,
    compute_ranking,
    compute_scores,
    has_exposure_offset,
)
from glmform.models.estimate import validate_level
from glmform.report.estimates import build_frame
from glmform.tables import Table
from glmform.tables.numbers import format_number

_MAX_NOTE_COUNT = 5


def format_sample_notes(sample: EvaluationSample, omitted_count: int) -> list[str]:
    """Return which rows were used, and how."""
    notes = {
        "These are the fitted rows, so the result is optimistic.": sample.is_fitted,
        f"Rows left out for missing values: {sample.missing_count:,}.": sample.missing_count,
        f"Rows left out for an unseen level or no valid mean: {omitted_count:,}.": omitted_count,
        "Rows have the design's weights, scaled to a mean of 1.": sample.estimate.has_sampling_weights,
        "Predictions include the estimated group effects.": sample.estimate.group_columns,
    }
    return [note for note, applies in notes.items() if applies]


def build_evaluation_table(sample: EvaluationSample, baseline: Baseline, level: float) -> Table:
    """Return the fit's scores, with a row for each group of `sample.by`."""
    estimate = sample.estimate
    validate_level(level)
    estimate.distribution.require_means("evaluate()")
    scores = compute_scores(sample, baseline, level)
    labels = [(name, [key[index] for key in scores.keys]) for index, name in enumerate(sample.by)]
    notes = format_sample_notes(sample, scores.omitted_count)
    if "auc" in scores.columns and estimate.has_sampling_weights:
        notes.append("DeLong's interval does not hold under a survey design.")
    elif "auc" in scores.columns:
        notes.append(f"The AUC has DeLong's {100 * level:g}% interval, which assumes independent rows.")
    if scores.is_binned:
        notes.append("Nearly equal predictions were ranked as ties, to limit memory.")
    if np.isnan(baseline.null_intercepts).any():
        notes.append("The null model has no valid means, or the saved file does not hold it.")
    title = "The fit on its own rows" if sample.is_fitted else "The fit on other rows"
    return Table(build_frame(estimate, labels, scores.columns), title=title, notes=notes, show_index=False)


def build_lift_table(sample: EvaluationSample, bin_count: int, caller: str = "compute_lift()") -> Table:
    """Return observed and expected totals and means, in bins of increasing prediction."""
    validate_bin_count(bin_count)
    sample.estimate.distribution.require_means(caller)
    if sample.estimate.distribution.outcomes is not None:
        raise GLMError(f"{caller} needs a numeric response. For categories, use plot_calibration().")
    ranking, omitted_count = compute_ranking(sample)
    exposure, observed, expected, _ = sum_bins(ranking, bin_count)
    columns = {"bin": np.arange(len(exposure)) + 1, "exposure": exposure}
    columns |= {"observed": observed, "expected": expected}
    with np.errstate(all="ignore"):
        columns |= {"observed_mean": observed / exposure, "expected_mean": expected / exposure}
        columns["lift"] = columns["observed_mean"] / (observed.sum() / exposure.sum())
    notes = format_sample_notes(sample, omitted_count)
    if has_exposure_offset(sample.estimate):
        notes.append("Means are per unit of exposure, which is the weight times exp(offset).")
    if len(exposure) < bin_count:
        notes.append(f"Equal predictions share a bin, which leaves {len(exposure)} of {bin_count}.")
    return Table(pd.DataFrame(columns), title="Lift, by increasing prediction", notes=notes, show_index=False)


def build_cross_validation_table(results: Sequence[FoldResult]) -> Table:
    """Return a row for each fold, and emit the first warning of each class that a training fit gave."""
    frame = pd.DataFrame(
        {"fold": result.label, "nobs": 0}
        | {name: values[0] for name, values in (result.scores.columns if result.scores else {}).items()}
        for result in results
    )
    frame["omitted"] = [result.omitted_count for result in results]
    if not frame["nobs"].any():
        raise GLMError(
            "No held-out row can be predicted, because each has a level that its training set lacks. "
            "Choose folds or groups that are not a factor of the model."
        )
    deviance, null_deviance = frame[["deviance", "null_deviance"]][frame["nobs"] > 0].sum(skipna=False)
    notes = [
        f"Over all folds the deviance is {format_number(deviance / frame['nobs'].sum(), 5)} per observation."
    ]
    if "deviance_explained" in frame and null_deviance > 0:
        notes.append(f"The fraction explained is {format_number(1 - deviance / null_deviance, 4)}.")
    omissions = [_format_omission(result) for result in results if result.omitted_count]
    notes += omissions[:_MAX_NOTE_COUNT] + ["Further folds omit rows too."] * (
        len(omissions) > _MAX_NOTE_COUNT
    )
    for category in dict.fromkeys(type(warning) for result in results for warning in result.warnings):
        messages = {r.label: w for r in results for w in r.warnings if type(w) is category}
        folds = f"fold{'s' * (len(messages) > 1)} {format_truncated_list(messages)}"
        notes.append(f"In the training fit of {folds}: {next(iter(messages.values()))}")
        emit_warning(category(notes[-1]))
    return Table(frame, title=f"{len(results)}-fold cross-validation", notes=notes, show_index=False)


def _format_omission(result: FoldResult) -> str:
    count = result.omitted_count
    levels = [f"{name} = {level}" for name, levels in result.unseen_levels.items() for level in levels]
    reason = (
        f": its training set lacks {format_truncated_list(levels)}" if levels else " without a prediction"
    )
    return f"Fold {result.label} omits {count:,} row{'s' * (count > 1)}{reason}."
