"""The four panels that check a fit against its rows."""

from typing import Any

import numpy as np
from scipy import special
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from glmform.arrays import Array
from glmform.inference.diagnostics.randomised import Seed
from glmform.models import GLM, Estimate
from glmform.report.plots.canvas import (
    BLUE,
    GRAY,
    GUIDE_STYLE,
    PLAIN_TEXT,
    RED,
    AxesArgument,
    add_caption,
    add_legend,
    draw_message,
    is_right_skewed,
    label_axes,
    open_canvas,
    set_log_scale,
    truncate_label,
)
from glmform.report.plots.downsampling import SAMPLE_SIZE
from glmform.report.plots.residuals import (
    BinMeans,
    Diagnostics,
    Histogram,
    NormalScores,
    Points,
    compute_diagnostics,
)

_LABELED_ROW_COUNT = 3
_RESIDUAL_LABEL = "Standardised Pearson residual"
_TREND_STYLE: dict[str, Any] = {"color": RED, "linewidth": 1.5, "zorder": 3}


def draw_diagnostics(model: GLM, estimate: Estimate, axes: AxesArgument, seed: Seed) -> Figure:
    """Draw the four panels, and return their figure."""
    data = compute_diagnostics(model, estimate, seed)
    canvas = open_canvas(axes, 4, (3.9, 3.2))
    first, second, third, fourth = canvas.panels
    if not len(data.extremes.residual):
        for ax in canvas.panels:
            draw_message(ax, "No residuals:\nthe rows are fitted exactly")
        return canvas.figure
    points = data.sample.append_rows(data.extremes) if estimate.nobs > SAMPLE_SIZE else data.sample
    if data.is_mostly_extreme:
        _draw_binned_residuals(first, data.bins)
    else:
        _draw_residuals(first, points, data)
    _draw_normal_quantiles(second, data.scores)
    if data.histogram is None:
        _draw_scale_location(third, points, data)
    else:
        _draw_histogram(third, data.histogram)
    if estimate.has_capability("plain_glm"):
        _draw_leverages(fourth, points, data.extremes, max(estimate.rank, 1))
    else:
        _draw_observed(fourth, points, data)
    add_caption(canvas, _format_notes(data, estimate))
    return canvas.figure


def _format_notes(data: Diagnostics, estimate: Estimate) -> list[str]:
    notes = []
    if estimate.nobs > SAMPLE_SIZE:
        notes.append(
            f"Points: a random {len(data.sample.residual):,} of {estimate.nobs:,} rows and, "
            "outside the Q-Q plot, the most extreme. Bin means use every row."
        )
    if count := data.omitted_count:
        notes.append(
            f"Not shown: {count:,} row{'s' * (count > 1)} fitted exactly (leverage 1, or separated)."
        )
    if outcomes := estimate.distribution.outcomes:
        notes.append(f"The categories are scored 1 to {len(outcomes)}.")
    return notes + ["Fitted values include the group effects."] * bool(estimate.group_columns)


def _draw_residuals(ax: Axes, points: Points, data: Diagnostics) -> None:
    ax.axhline(0, **GUIDE_STYLE)
    _draw_points(ax, points.fitted, points.residual)
    ax.plot(data.bins.fitted, data.bins.residual, **_TREND_STYLE)
    _scale_fitted_axis(ax, points.fitted)
    extremes = data.extremes
    _label_rows(ax, extremes.fitted, extremes.residual, extremes.label, abs(extremes.residual))
    label_axes(ax, "Fitted value", _RESIDUAL_LABEL, "Residuals against fitted values")


def _draw_binned_residuals(ax: Axes, bins: BinMeans) -> None:
    """The residuals of 0/1 data lie on two curves under any fit, so draw their means in bins."""
    ax.axhline(0, **GUIDE_STYLE)
    margin = special.ndtri(0.975) / np.sqrt(bins.size)
    ax.vlines(bins.fitted, bins.residual - margin, bins.residual + margin, color=BLUE, linewidth=1)
    ax.plot(bins.fitted, bins.residual, "o", color=BLUE, markersize=4)
    _scale_fitted_axis(ax, bins.fitted)
    label_axes(
        ax, "Fitted value", "Mean Pearson residual (95% interval)", "Binned residuals against fitted values"
    )


def _draw_normal_quantiles(ax: Axes, scores: NormalScores) -> None:
    usable = np.flatnonzero(np.isfinite(scores.values))
    order = usable[np.argsort(scores.values[usable])]
    size, values = len(order), scores.values[order]
    expected = special.ndtri((np.arange(size) + 0.5) / size)
    if scores.is_normal_under_model and size:
        # The k-th of n ordered uniforms is Beta(k, n + 1 - k). The ranks are densest in the tails.
        ranks = np.unique(np.ceil(size * special.ndtr(np.linspace(-4.5, 4.5, 120))))
        lower, upper = special.ndtri(special.betaincinv(ranks, size + 1 - ranks, [[0.025], [0.975]]))
        ax.fill_between(expected[ranks.astype(int) - 1], lower, upper, color=GRAY, alpha=0.18, linewidth=0)
    ax.axline((0, 0), slope=1, **GUIDE_STYLE)
    _draw_points(ax, expected, values)
    if scores.labels is not None:
        _label_rows(ax, expected, values, scores.labels[order], abs(values))
    label_axes(ax, "Normal quantile", scores.name, "Normal Q-Q")


def _draw_scale_location(ax: Axes, points: Points, data: Diagnostics) -> None:
    ax.axhline(1, **GUIDE_STYLE)
    _draw_points(ax, points.fitted, np.sqrt(abs(points.residual)))
    # Only the mean square is 1 in every family: the mean of the roots varies with the mean of counts.
    ax.plot(data.bins.fitted, data.bins.squared_residual**0.25, **_TREND_STYLE)
    _scale_fitted_axis(ax, points.fitted)
    ax.set_ylim(bottom=0)
    roots = np.sqrt(abs(data.extremes.residual))
    _label_rows(ax, data.extremes.fitted, roots, data.extremes.label, roots)
    label_axes(ax, "Fitted value", f"√|{_RESIDUAL_LABEL}|", "Scale-location")


def _draw_histogram(ax: Axes, histogram: Histogram) -> None:
    """The mean of a 0/1 response determines its variance, so show discrimination instead of scale."""
    entries = {}
    for response, (weights, color) in enumerate(zip(histogram.weights, (BLUE, RED), strict=True)):
        fractions = weights / (weights.sum() or 1)
        ax.stairs(fractions, histogram.edges, color=color, fill=True, alpha=0.2)
        entries[f"Response {response}"] = ax.stairs(fractions, histogram.edges, color=color, linewidth=1.3)
    add_legend(ax, entries)
    label_axes(ax, "Fitted value", "Fraction of the response's rows", "Fitted values by response")


def _draw_observed(ax: Axes, points: Points, data: Diagnostics) -> None:
    ax.axline((data.bins.fitted[0],) * 2, slope=1, **GUIDE_STYLE)
    if data.is_mostly_extreme:
        ax.plot(data.bins.fitted, data.bins.response, "o", color=BLUE, markersize=4)
    else:
        _draw_points(ax, points.fitted, points.response)
        ax.plot(data.bins.fitted, data.bins.response, **_TREND_STYLE)
    y_label = "Mean response in a bin" if data.is_mostly_extreme else "Response"
    label_axes(ax, "Fitted value", y_label, "Observed against fitted values")


def _draw_leverages(ax: Axes, points: Points, extremes: Points, rank: int) -> None:
    ax.axhline(0, **GUIDE_STYLE)
    _draw_points(ax, points.hat, points.residual)
    right, (bottom, top) = 1.08 * points.hat.max() or 1.0, ax.get_ylim()
    ax.set(xlim=(0, right), ylim=(bottom, top + 0.15 * (top - bottom)))
    ax.locator_params(axis="x", nbins=5)
    ax.ticklabel_format(axis="x", scilimits=(-3, 3))
    if (max_distance := extremes.cooks_distance.max()) > 0:
        # The usual contours lie far outside a large table's plot, which gets a visible one instead.
        levels = (0.5, 1.0) if max_distance > 0.25 else (float(f"{max_distance / 2:.1g}"),)
        hat = np.linspace(0, min(right, 1), 200)[1:]
        contours = {}
        for level, style in zip(levels, (":", "-."), strict=False):
            residual = np.sqrt(level * rank * (1 - hat) / hat)
            lines = ax.plot(hat, residual, hat, -residual, color=RED, linewidth=1, linestyle=style)
            contours[f"Cook's distance {level:g}"] = lines[0]
        add_legend(ax, contours, "upper right")
        _label_rows(ax, extremes.hat, extremes.residual, extremes.label, extremes.cooks_distance)
    label_axes(ax, "Leverage", _RESIDUAL_LABEL, "Residuals against leverage")


def _draw_points(ax: Axes, x: Array, y: Array) -> None:
    """Draw points whose size and opacity decrease with their number."""
    log_count, log_range = np.log10(len(x) + 1), np.log10([50, SAMPLE_SIZE])
    size, alpha = (float(np.interp(log_count, log_range, limits)) for limits in ((5, 2.6), (0.8, 0.35)))
    ax.plot(x, y, "o", color=BLUE, markersize=size, alpha=alpha, markeredgewidth=0)


def _scale_fitted_axis(ax: Axes, fitted: Array) -> None:
    if is_right_skewed(fitted):
        set_log_scale(ax, fitted.min(), fitted.max())


def _label_rows(ax: Axes, x: Array, y: Array, labels: Array, priorities: Array) -> None:
    """Label the rows of highest priority, shifting overlapping labels towards the panel's centre."""
    ranked = np.argsort(-priorities, kind="stable")
    first_copies = np.unique(labels[ranked].astype(str), return_index=True)[1]
    indices = ranked[np.sort(first_copies)[:_LABELED_ROW_COUNT]]
    ax.autoscale_view()
    positions = (ax.transScale + ax.transLimits).transform(np.column_stack([x[indices], y[indices]]))
    occupied: list[tuple[float, float]] = []
    for index, (point_x, point_y) in zip(indices, positions, strict=True):
        label_y, step = point_y, -0.01 if point_y > 0.5 else 0.01
        while any(abs(point_x - a) < 0.2 and abs(label_y - b) < 0.05 for a, b in occupied):
            label_y += step
        occupied.append((point_x, label_y))
        shift, alignment = (-0.025, "right") if point_x > 0.75 else (0.025, "left")
        ax.annotate(
            truncate_label(labels[index]),
            (x[index], y[index]),
            (point_x + shift, label_y),
            textcoords="axes fraction",
            arrowprops=None if label_y == point_y else {"arrowstyle": "-", "color": GRAY, "linewidth": 0.5},
            bbox={"facecolor": "white", "edgecolor": "none", "alpha": 0.7, "pad": 0.5},
            ha=alignment,
            va="center",
            fontsize="x-small",
            **PLAIN_TEXT,
        )
