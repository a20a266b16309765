"""The lift chart, ROC curve, calibration plot and rootogram."""

import numpy as np
lazy from matplotlib.artist import Artist
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from glmform.arrays import Array
from glmform.errors import DataError, GLMError
from glmform.inference.validation.count_frequencies import compute_count_frequencies
from glmform.inference.validation.rank_statistics import (
    compute_auc,
    compute_roc_curve,
    sum_bins,
    validate_bin_count,
)
from glmform.inference.validation.ranking import Ranking
from glmform.inference.validation.rows import EvaluationSample
from glmform.inference.validation.scores import compute_ranking, has_exposure_offset, is_binomial
from glmform.models import Estimate, compute_critical_values
from glmform.models.response import get_response_label
from glmform.report.plots.canvas import (
    BLUE,
    GRAY,
    GUIDE_STYLE,
    RED,
    add_bar_axes,
    add_caption,
    add_legend,
    choose_colors,
    label_axes,
    label_levels,
    open_canvas,
    truncate_label,
)
from glmform.report.plots.effect_labels import format_exposure_label, format_mean_label
from glmform.report.plots.effect_options import MAX_CURVE_COUNT
from glmform.report.validation import build_lift_table, format_sample_notes

_MAX_ROC_POINT_COUNT = 2000


def draw_lift(sample: EvaluationSample, bin_count: int, ax: Axes | None) -> Figure:
    """Draw the observed and the expected mean in each bin, above bars of the bins' exposure."""
    table, estimate = build_lift_table(sample, bin_count, "plot_lift()"), sample.estimate
    canvas = open_canvas(ax, 1, (6.2, 4.2))
    (ax,), bins = canvas.panels, table["bin"].to_numpy()
    entries = {
        "Observed": ax.plot(bins, table["observed_mean"], "o-", color=RED, markersize=5, linewidth=1.2)[0],
        "Expected": ax.plot(bins, table["expected_mean"], "s-", color=BLUE, markersize=4, linewidth=1.8)[0],
    }
    ax.axhline(table["observed"].sum() / table["exposure"].sum(), **GUIDE_STYLE)
    bar_axes = add_bar_axes(ax, table["exposure"].max(), format_exposure_label(estimate))
    bar_axes.bar(bins, table["exposure"], 0.8, color=GRAY, alpha=0.2)
    ax.set_xticks(bins[:: -(-len(bins) // 20)])
    y_label = format_mean_label(estimate) + " per unit of exposure" * has_exposure_offset(estimate)
    label_axes(ax, "Bin, by increasing prediction", y_label, "Lift")
    add_legend(ax, entries, "upper left")
    add_caption(canvas, table.notes)
    return canvas.figure


def draw_roc(sample: EvaluationSample, level: float, ax: Axes | None) -> Figure:
    """Draw the ROC curve or, for a categorical response, that of each category against the others."""
    critical_value, estimate = compute_critical_values(level, np.inf), sample.estimate
    ranking, omitted_count = _rank_outcomes(sample, "plot_roc()")
    if estimate.distribution.outcomes is None and not is_binomial(sample):
        raise GLMError("plot_roc() needs a 0/1, binomial or categorical response. Use plot_lift().")
    aucs, standard_errors = compute_auc(ranking)
    if np.isnan(aucs).all():
        raise DataError("plot_roc() needs both successes and failures, but the rows have only one of them.")
    canvas = open_canvas(ax, 1, (4.6, 4.6))
    (ax,), entries = canvas.panels, dict[str, "Artist"]()
    ax.plot([0, 1], [0, 1], **GUIDE_STYLE)
    for group in np.flatnonzero(np.isfinite(aucs)).tolist():
        x, y = compute_roc_curve(ranking, group)
        # A vertex and its predecessor are kept at evenly spaced distances along the curve.
        steps = np.searchsorted(x + y, np.linspace(0, 2, _MAX_ROC_POINT_COUNT // 2))
        kept = np.unique(np.clip([steps - 1, steps], 0, len(x) - 1))
        kept = np.arange(len(x)) if len(x) <= _MAX_ROC_POINT_COUNT else kept
        label = (
            "".join(f"{truncate_label(key)}: " for key in ranking.groups.keys[group])
            + f"AUC {aucs[group]:.3f}"
        )
        if (
            np.isfinite(margin := critical_value * standard_errors[group])
            and not estimate.has_sampling_weights
        ):
            label += f" ({max(aucs[group] - margin, 0):.3f} to {min(aucs[group] + margin, 1):.3f})"
        entries[label] = ax.plot(x[kept], y[kept], color=choose_colors(len(aucs))[group], linewidth=1.8)[0]
    ax.set(xlim=(-0.01, 1.01), ylim=(-0.01, 1.01))
    label_axes(ax, "False positive rate (1 - specificity)", "True positive rate (sensitivity)", "ROC curve")
    add_legend(ax, entries, "lower right")
    notes = [f"DeLong's {100 * level:g}% interval."] * (not estimate.has_sampling_weights)
    add_caption(canvas, notes + format_sample_notes(sample, omitted_count))
    return canvas.figure


def draw_calibration(sample: EvaluationSample, bin_count: int, level: float, ax: Axes | None) -> Figure:
    """Draw each bin's observed mean, with its interval, against its expected mean."""
    validate_bin_count(bin_count)
    critical_value, estimate = float(compute_critical_values(level, np.inf)), sample.estimate
    ranking, omitted_count = _rank_outcomes(sample, "plot_calibration()")
    outcomes = estimate.distribution.outcomes
    is_probability = outcomes is not None or is_binomial(sample)
    uses_wilson = is_probability and not estimate.has_sampling_weights
    canvas = open_canvas(ax, 1, (4.8, 4.6))
    (ax,), entries = canvas.panels, dict[str, "Artist"]()
    for group, (key, color) in enumerate(
        zip(ranking.groups.keys, choose_colors(len(outcomes or ())), strict=False)
    ):
        exposure, observed, expected, squares = sum_bins(ranking, bin_count, group)
        x, y = expected / exposure, observed / exposure
        if uses_wilson:
            lower, upper = _compute_wilson_interval(y, exposure, critical_value)
        else:
            margin = critical_value * np.sqrt(squares) / exposure
            lower, upper = _clip_means(estimate, np.array([y - margin, y + margin]))
        ax.vlines(x, lower, upper, color=color, linewidth=1.2)
        entries["".join(map(truncate_label, key))] = ax.plot(x, y, "o-", color=color, ms=4, linewidth=0.8)[0]
    ax.axline((x[0], x[0]), slope=1, **GUIDE_STYLE)
    limits = [*ax.get_xlim(), *ax.get_ylim()]
    ax.set(xlim=(min(limits), max(limits)), ylim=(min(limits), max(limits)))
    noun = "rate" if has_exposure_offset(estimate) else "mean"
    labels = ("probability", "proportion") if is_probability else (noun, noun)
    label_axes(ax, f"Predicted {labels[0]}", f"Observed {labels[1]}", "Calibration")
    if outcomes is not None:
        add_legend(ax, entries, "upper left")
    note = f"{100 * level:g}% {'Wilson' if uses_wilson else 'Wald'} intervals, for independent rows."
    add_caption(canvas, [note, *format_sample_notes(sample, omitted_count)])
    return canvas.figure


def _rank_outcomes(sample: EvaluationSample, caller: str) -> tuple[Ranking, int]:
    sample.estimate.distribution.require_means(caller)
    if (count := len(sample.estimate.distribution.outcomes or ())) > MAX_CURVE_COUNT:
        raise GLMError(
            f"{caller} draws at most {MAX_CURVE_COUNT} categories, and the response has {count:,}."
        )
    return compute_ranking(sample)


def _compute_wilson_interval(proportions: Array, trials: Array, z: float) -> tuple[Array, Array]:
    center = (trials * proportions + z**2 / 2) / (trials + z**2)
    margin = z * np.sqrt(trials * proportions * (1 - proportions) + z**2 / 4) / (trials + z**2)
    return center - margin, center + margin


def _clip_means(estimate: Estimate, means: Array) -> Array:
    domain = estimate.family.mean_domain
    return means.clip(0, 1) if estimate.distribution.is_proportion else means.clip(domain.lower, domain.upper)


def draw_rootogram(sample: EvaluationSample, max_count: int | None, ax: Axes | None) -> Figure:
    """Draw a hanging rootogram: bars of the observed frequencies hang from the curve of the expected ones."""
    observed, expected, omitted_count = compute_count_frequencies(sample, max_count)
    canvas = open_canvas(ax, 1, (6.2, 4.2))
    (ax,), counts = canvas.panels, np.arange(len(observed) - 1)
    heights, tops = np.sqrt(observed[:-1]), np.sqrt(expected[:-1])
    ax.axhline(0, color="black", linewidth=0.8)
    entries = {
        "Observed": ax.bar(counts, heights, 0.85, tops - heights, color=BLUE, alpha=0.45)[0],
        "Expected": ax.plot(counts, tops, "o-", color=RED, markersize=4 if len(counts) < 40 else 2)[0],
    }
    ax.use_sticky_edges = False
    if (outcomes := sample.estimate.distribution.outcomes) is None:
        ax.locator_params(axis="x", integer=True)
    else:
        label_levels(ax, counts, [truncate_label(outcome) for outcome in outcomes])
    has_trials = sample.estimate.family.has_trials and outcomes is None
    x_label = "Successes" if has_trials else truncate_label(get_response_label(sample.estimate.encoding))
    label_axes(ax, x_label, "√Frequency", "Hanging rootogram")
    add_legend(ax, entries)
    notes = ["A bar that ends below 0 is a count that occurs more often than expected."]
    if max(observed[-1], expected[-1]) >= 0.5:
        notes.append(
            f"Counts above {counts[-1]}: {observed[-1]:,.0f} observed, {expected[-1]:,.1f} expected."
        )
    add_caption(canvas, notes + format_sample_notes(sample, omitted_count))
    return canvas.figure
