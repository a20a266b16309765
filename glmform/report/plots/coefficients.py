"""The coefficient plot: a line for each coefficient, or for `i()` terms an event-study plot."""

from typing import NamedTuple

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from glmform.arrays import Array
from glmform.design import Term
from glmform.errors import GLMError
from glmform.formula.functions.indicators import get_indicator_levels
from glmform.inference.effects.arguments import Names
from glmform.inference.effects.ratios import get_ratio_kind, select_terms
from glmform.models import Estimate
from glmform.report.plots.canvas import (
    BLUE,
    GRAY,
    GUIDE_STYLE,
    PLAIN_TEXT,
    AxesArgument,
    add_caption,
    label_axes,
    label_levels,
    open_canvas,
    set_log_scale,
    truncate_label,
)
from glmform.report.plots.effect_options import MAX_PANEL_COUNT
from glmform.report.plots.forest import MAX_LINE_COUNT

_MAX_TICK_COUNT = 25


class _EventStudy(NamedTuple):
    """An `i()` term. `indices` has each level's parameter, or -1 for a reference level."""

    label: str
    factor_name: str
    levels: list[str]
    indices: Array


def draw_coefficients(
    estimate: Estimate,
    table: pd.DataFrame,
    terms: Names | None,
    is_ratio: bool,
    level: float,
    axes: AxesArgument,
) -> Figure:
    """Draw the rows of `table`, which `tidy` made, that belong to `terms`."""
    smooth_variables = {smooth.variable for smooth in estimate.encoding.structure.smooths}
    selected = {
        label: term
        for label, term in select_terms(estimate.encoding, terms).items()
        if smooth_variables.isdisjoint(member.variable for member in term)
    }
    if not selected:
        raise GLMError("plot_coefficients() needs a parametric term. For smooths, use plot_effects().")
    studies = [study for item in selected.items() if (study := _find_event_study(estimate, *item))]
    values = table.reindex(columns=["estimate", "lower", "upper"]).to_numpy(float).T
    quantity = f"{get_ratio_kind(estimate).capitalize()} ratio" if is_ratio else "Coefficient"
    quantity += f" ({100 * level:g}% interval)" * ("lower" in table)
    if studies and (terms is None or len(studies) == len(selected)):
        if len(studies) > MAX_PANEL_COUNT:
            raise GLMError(
                f"The plot would have {len(studies)} panels. Choose {MAX_PANEL_COUNT} with terms=."
            )
        canvas = open_canvas(axes, len(studies), (6.0, 3.8))
        for ax, study in zip(canvas.panels, studies, strict=True):
            _draw_event_study(ax, study, values, is_ratio)
            title = truncate_label(study.label) if len(studies) > 1 else ""
            label_axes(ax, truncate_label(study.factor_name), quantity, title)
        indices = np.concatenate([study.indices[study.indices >= 0] for study in studies])
    else:
        indices = np.concatenate([estimate.parameters.term_indices[label] for label in selected])
        if len(indices) > MAX_LINE_COUNT:
            raise GLMError(
                f"The plot would have {len(indices):,} coefficients, and the limit is {MAX_LINE_COUNT}. "
                "Choose some with terms=."
            )
        labels = [truncate_label(estimate.parameters.names[index]) for index in indices]
        canvas = open_canvas(axes, 1, (4.5 + 0.07 * max(map(len, labels)), 1.2 + 0.25 * len(labels)))
        _draw_lines(canvas.panels[0], labels, values[:, indices], is_ratio)
        label_axes(canvas.panels[0], quantity, "")
    has_omitted_markers = not _is_drawable(values[0, indices], is_ratio).all()
    add_caption(canvas, ["A coefficient without a marker is aliased or infinite."] * has_omitted_markers)
    return canvas.figure


def _find_event_study(estimate: Estimate, label: str, term: Term) -> _EventStudy | None:
    encoding, indices = estimate.encoding, estimate.parameters.term_indices[label]
    variable = encoding.variables[term[0].variable]
    if len(term) != 1 or not variable.label.startswith("i("):
        return None
    # Without settings i(f) is a factor, whose first level is the reference unless it has a column.
    factor_levels = list(variable.levels or ())
    levels, coded = get_indicator_levels(encoding.parts[term[0].variable].expression) or (
        factor_levels,
        list(range(len(factor_levels)))[-len(indices) :],
    )
    if len(coded) != len(indices):  # As in a multinomial model, which has several for each column.
        return None
    parameters = np.full(len(levels), -1)
    parameters[coded] = indices
    return _EventStudy(label, variable.columns[0], levels, parameters)


def _draw_event_study(ax: Axes, study: _EventStudy, values: Array, is_ratio: bool) -> None:
    numbers = pd.to_numeric(pd.Series(study.levels), errors="coerce").to_numpy(float)
    has_column, max_range = study.indices >= 0, 10 * len(numbers)
    is_numeric = bool(np.isfinite(numbers).all() and np.ptp(numbers[has_column]) <= max_range)
    x, is_reference = numbers if is_numeric else np.arange(len(numbers)), ~has_column
    # A distant reference, such as -1000 for units that are never treated, is a code and not a period.
    is_reference &= abs(x - np.median(x[has_column])) <= max_range
    own = values[:, study.indices[has_column]]
    estimates, lower, upper = np.where(_is_drawable(own, is_ratio), own, np.nan)
    ax.axhline(float(is_ratio), **GUIDE_STYLE)
    ax.vlines(x[has_column], lower, upper, color=BLUE, linewidth=1.5)
    ax.plot(x[has_column], estimates, "o", color=BLUE, markersize=5)
    references = np.full(is_reference.sum(), float(is_ratio))
    ax.plot(x[is_reference], references, "o", color=BLUE, markersize=5, markerfacecolor="white")
    if is_reference.sum() == 1:
        ax.axvline(x[is_reference][0], color=GRAY, linewidth=0.8, linestyle=":", zorder=1)
    step = -(-len(x) // _MAX_TICK_COUNT)
    if is_numeric:
        ax.locator_params(axis="x", integer=True)
        ax.ticklabel_format(axis="x", useOffset=False)
    else:
        label_levels(ax, x[::step], [truncate_label(level) for level in study.levels[::step]])
    if is_ratio:
        set_log_scale(ax, *_compute_ratio_range(own), "y")


def _draw_lines(ax: Axes, labels: list[str], values: Array, is_ratio: bool) -> None:
    estimates, lower, upper = np.where(_is_drawable(values, is_ratio), values, np.nan)
    y = np.arange(len(labels))
    ax.axvline(float(is_ratio), **GUIDE_STYLE)
    ax.hlines(y, lower, upper, color=BLUE, linewidth=1.5)
    ax.plot(estimates, y, "o", color=BLUE, markersize=5)
    ax.set_yticks(y, labels, **PLAIN_TEXT)
    ax.set_ylim(len(labels) - 0.4, -0.6)
    if is_ratio:
        set_log_scale(ax, *_compute_ratio_range(values))


def _is_drawable(values: Array, is_ratio: bool) -> Array:
    return np.isfinite(values) & ((values > 0) | (not is_ratio))


def _compute_ratio_range(values: Array) -> tuple[float, float]:
    drawable = values[_is_drawable(values, True)]
    return drawable.min(initial=1), drawable.max(initial=1)
