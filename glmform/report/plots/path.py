"""The coefficient path of a penalised fit, and its cross-validation curve."""

from typing import cast

import numpy as np
lazy from matplotlib import collections
lazy from matplotlib.artist import Artist
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure
lazy from matplotlib.legend import Legend

from glmform.errors import GLMError
from glmform.models.regularized import RegularizedEstimate
from glmform.models.regularized.path import CrossValidation
from glmform.report.plots.canvas import (
    BLUE,
    COLORS,
    GRAY,
    GUIDE_STYLE,
    PLAIN_TEXT,
    RED,
    AxesArgument,
    add_legend,
    label_axes,
    open_canvas,
    set_log_scale,
    truncate_label,
)

MAX_LABELED_COEFFICIENTS = 7


def draw_path(estimate: RegularizedEstimate, axes: AxesArgument) -> Figure:
    """Draw the standardised coefficients and the held-out deviance against the strength."""
    path, validation = estimate.path, estimate.path.cross_validation
    count = int(np.count_nonzero(path.strengths))  # A strength of 0 is last, and a log scale omits it.
    if validation is None or count < 2:
        raise GLMError(
            "plot_path() needs at least two positive strengths. Fit with a list as strength, or with None."
        )
    figure, (left, right), _ = open_canvas(axes, 2, (5.0, 3.7))
    _draw_coefficients(left, estimate, count)
    _draw_validation_curve(right, estimate, validation, count)
    for ax in (left, right):
        set_log_scale(ax, path.strengths[count - 1], path.strengths[0])
        ax.set_xlim(path.strengths[0], path.strengths[count - 1])
        _add_count_axis(ax, estimate, count)
    return figure


def _draw_coefficients(ax: Axes, estimate: RegularizedEstimate, count: int) -> None:
    """Label the coefficients that are largest at the chosen strength, and draw the others in gray."""
    path, strength = estimate.path, estimate.penalty.strength
    strengths, curves = path.strengths[:count], path.coefficients[:count].T
    chosen = path.coefficients[path.strengths.tolist().index(strength)]
    order = np.lexsort([-abs(curves).sum(axis=1), -abs(chosen)])
    label_count = min(np.count_nonzero(chosen) or len(chosen), MAX_LABELED_COEFFICIENTS)
    others = [np.column_stack([strengths, curve]) for curve in curves[order[label_count:]]]
    ax.add_collection(collections.LineCollection(others, colors="#BBBBBB", linewidths=0.6, zorder=1))
    ax.axhline(0, color=GRAY, linewidth=0.6, zorder=1)
    entries = {}
    for index, color in zip(order[:label_count], COLORS, strict=False):
        label = truncate_label(estimate.parameter_names[path.parameter_indices[index]])
        (entries[label],) = ax.plot(strengths, curves[index], color=color, linewidth=1.5)
    if strength > 0:
        ax.axvline(strength, **GUIDE_STYLE)
    if entries:
        add_legend(ax, entries, "upper left")
        cast("Legend", ax.get_legend()).set_bbox_to_anchor((1, 1))  # Beside the panel, which curves fill.
    label_axes(ax, "Strength", "Standardised coefficient")


def _draw_validation_curve(
    ax: Axes, estimate: RegularizedEstimate, validation: CrossValidation, count: int
) -> None:
    strengths = estimate.path.strengths
    means, errors = validation.deviances[:count], validation.standard_errors[:count]
    band = ax.fill_between(
        strengths[:count], means - errors, means + errors, color=BLUE, alpha=0.18, linewidth=0
    )
    ax.plot(strengths[:count], means, color=BLUE, linewidth=1.5)
    entries: dict[str, Artist] = {"± 1 standard error": band}
    indices = validation.select_index("min"), validation.select_index("1se")
    for index, name, marker in zip(indices, ("Minimum", "One-standard-error rule"), "os", strict=True):
        if index < count:
            label = f"{name}: {strengths[index]:.3g}"
            (entries[label],) = ax.plot(
                strengths[index], means[index], marker, color=RED, markersize=5, clip_on=False
            )
    if estimate.penalty.strength > 0:
        entries["Chosen strength"] = ax.axvline(estimate.penalty.strength, **GUIDE_STYLE)
    add_legend(ax, entries)
    label_axes(ax, "Strength", f"Mean held-out deviance, {validation.fold_count} folds")


def _add_count_axis(ax: Axes, estimate: RegularizedEstimate, count: int) -> None:
    indices, top = np.unique(np.linspace(0, count - 1, 6).round().astype(int)), ax.secondary_xaxis("top")
    top.set_xticks(
        estimate.path.strengths[indices], [f"{n:,}" for n in estimate.path.nonzero_counts[indices]]
    )
    top.set_xticks([], minor=True)
    top.tick_params(labelsize="small", colors=GRAY)
    top.spines["top"].set_color(GRAY)
    top.set_xlabel("Nonzero coefficients", fontsize="small", color=GRAY, **PLAIN_TEXT)
