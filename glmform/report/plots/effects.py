"""The effect plot: a panel for each variable, with the fitted curves, their bands and the data."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
lazy from matplotlib import dates
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure
lazy from matplotlib.lines import Line2D

from glmform.arrays import Array
from glmform.errors import GLMError
from glmform.inference.effects.grid import ReferenceGrid
from glmform.models import Estimate, Model
from glmform.report.plots.canvas import (
    COLORS,
    GRAY,
    GUIDE_STYLE,
    PLAIN_TEXT,
    AxesArgument,
    Canvas,
    add_bar_axes,
    add_caption,
    add_legend,
    choose_colors,
    draw_message,
    label_axes,
    label_levels,
    open_canvas,
    set_log_scale,
    truncate_label,
)
from glmform.report.plots.curves import Curve, Effect, Markers, get_outcome_labels
from glmform.report.plots.effect_labels import (
    format_caption,
    format_exposure_label,
    format_levels,
    format_y_label,
)
from glmform.report.plots.effect_options import EffectOptions, build_effects
from glmform.report.plots.partial_residuals import Observations, summarize_observations
from glmform.report.plots.positions import is_discrete
from glmform.report.plots.surfaces import build_surfaces, draw_surface

_MAX_LABELED_LEVEL_COUNT = 25
_LINE_STYLES = ("-", "--", ":", "-.")
_LEVEL_MARKERS = ("s", "^", "D", "v")


class _Style(NamedTuple):
    """A curve's appearance. With categories, `color` shows the category and `variant` the value of `by`."""

    label: str
    color: str
    variant: int
    data_color: str


def draw_effects(
    model: Model | None,
    estimate: Estimate,
    grid: ReferenceGrid,
    context: Mapping[str, object] | None,
    options: EffectOptions,
    axes: AxesArgument,
) -> Figure:
    """Draw the panels, and return their figure. `model` is None for a loaded model, which has no rows."""
    effects = build_effects(estimate, grid, options)
    first = effects[0]
    if options.exposure and model is None:
        raise GLMError("exposure=True needs the rows that the model was fitted to; a saved model has none.")
    by_name: dict[str, Observations] = {}
    if model is not None and (options.exposure or (options.observed and first.reference is None)):
        for by in dict.fromkeys(effect.by for effect in effects):
            bar_edges = {effect.variable.name: effect.bar_edges for effect in effects if effect.by == by}
            summaries = summarize_observations(model, estimate, first.grid, bar_edges, by, context)
            by_name |= zip(bar_edges, summaries, strict=True)
    observations = [by_name.get(effect.variable.name) for effect in effects]
    panel_curves = [
        effect.compute_curves(options.level, data if options.observed else None)
        for effect, data in zip(effects, observations, strict=True)
    ]
    surfaces = build_surfaces(effects)
    if axes is not None:  # Surfaces take the axes that the variables leave.
        surfaces = surfaces[: max(np.size(np.array(axes, dtype=object)) - len(effects), 0)]
    count = len(effects) + len(surfaces)
    width, height = (5.6, 4.2) if count == 1 else (3.6, 3.9 if count <= 3 else 3.2)
    canvas = open_canvas(axes, count, (width + 0.5 * (options.exposure or bool(surfaces)), height))
    panels, all_curves = canvas.panels[: len(effects)], [curve for curves in panel_curves for curve in curves]
    for ax in panels[1:] * options.share_y:
        ax.sharey(panels[0])
    panel_styles = [_choose_styles(effect, any(other.by for other in effects)) for effect in effects]
    for ax, effect, curves, styles, data in zip(
        panels, effects, panel_curves, panel_styles, observations, strict=True
    ):
        exposures = data.exposures if data is not None and options.exposure else None
        _draw_panel(ax, effect, list(zip(curves, styles, strict=True)), exposures)
        _scale_y_axis(ax, effect, all_curves if options.share_y else curves)
    for ax, surface in zip(canvas.panels[len(effects) :], surfaces, strict=True):
        draw_surface(
            ax, surface, None if model is None else surface.sample_positions(model, context), options.observed
        )
        _scale_axis(ax, surface.horizontal, "x")
        _scale_axis(ax, surface.vertical, "y")
    _add_legend(canvas, [style for styles in panel_styles for style in styles], all_curves)
    add_caption(canvas, format_caption(effects, all_curves, options.level))
    return canvas.figure


def _choose_styles(effect: Effect, has_by_curves: bool) -> list[_Style]:
    """With `has_by_curves` in any panel, a single curve is black, since the colours show levels."""
    by_labels = [""]
    if (by := effect.by) is not None:
        levels = format_levels(effect.grid.variables[by], effect.grid.get_values(by))
        by_labels = [f"{truncate_label(by)} = {level}" for level in levels]
    if (outcomes := get_outcome_labels(effect.estimate, effect.scale)) is None:
        if by is None:
            return [_Style("Fitted", "black" if has_by_curves else COLORS[0], 0, GRAY)]
        return [_Style(label, color, 0, color) for label, color in zip(by_labels, COLORS, strict=False)]
    return [
        _Style(truncate_label(outcome) + f", {label}" * bool(label), color, variant, color)
        for variant, label in enumerate(by_labels)
        for outcome, color in zip(outcomes, choose_colors(len(outcomes)), strict=False)
    ]


def _draw_panel(
    ax: Axes, effect: Effect, curves: list[tuple[Curve, _Style]], exposures: Array | None
) -> None:
    variable, x_label = effect.variable, truncate_label(effect.variable.name)
    if not is_discrete(variable):
        _draw_lines(ax, effect, curves)
    elif len(effect.x) <= _MAX_LABELED_LEVEL_COUNT:
        _draw_levels(ax, effect, curves)
    else:
        order = np.argsort(curves[0][0].estimate)
        _draw_ranked_levels(ax, effect, curves, order)
        exposures = None if exposures is None else exposures[order]
        x_label += f" ({len(effect.x):,} levels, ranked)"
    label_axes(ax, x_label, format_y_label(effect))
    if all(np.isnan(curve.estimate).all() for curve, _ in curves):
        draw_message(ax, "Not estimable")
    if exposures is not None:
        bar_axes = add_bar_axes(ax, exposures.max(), format_exposure_label(effect.estimate))
        if is_discrete(variable) and len(exposures) <= _MAX_LABELED_LEVEL_COUNT:
            bar_axes.bar(effect.x, exposures, 0.8, color=GRAY, alpha=0.2)
        else:
            bar_axes.stairs(exposures, effect.bar_edges, fill=True, color=GRAY, alpha=0.2)


def _scale_y_axis(ax: Axes, effect: Effect, curves: Sequence[Curve]) -> None:
    if effect.reference is not None:
        ax.axhline(1 if effect.scale == "ratio" else 0, **GUIDE_STYLE)
    if effect.scale == "ratio":
        values = np.concatenate([[1.0], *(values for curve in curves for values in curve[:3])])
        values = values[np.isfinite(values) & (values > 0)]
        set_log_scale(ax, values.min(), values.max(), "y")
    elif ax.get_yscale() == "linear":
        ax.ticklabel_format(axis="y", useOffset=False)


def _draw_lines(ax: Axes, effect: Effect, curves: list[tuple[Curve, _Style]]) -> None:
    x = effect.x
    for curve, style in curves:
        ax.fill_between(x, curve.lower, curve.upper, color=style.color, alpha=0.2, linewidth=0)
        ax.plot(x, curve.estimate, color=style.color, linewidth=1.8, linestyle=_LINE_STYLES[style.variant])
        _draw_markers(ax, curve.adjusted, curve.crude, style.data_color)
    _scale_axis(ax, effect, "x")


def _scale_axis(ax: Axes, effect: Effect, name: Literal["x", "y"]) -> None:
    variable, axis = effect.variable, ax.xaxis if name == "x" else ax.yaxis
    if effect.has_log_axis:
        set_log_scale(ax, variable.minimum, variable.maximum, name)
    if variable.type.kind == "date":  # matplotlib also counts days from 1970.
        axis.set_major_locator(locator := dates.AutoDateLocator(minticks=3, maxticks=7))
        axis.set_major_formatter(dates.ConciseDateFormatter(locator))


def _draw_levels(ax: Axes, effect: Effect, curves: list[tuple[Curve, _Style]]) -> None:
    width = 0.7 / len(curves)
    for index, (curve, style) in enumerate(curves):
        shift, marker = width * (index - (len(curves) - 1) / 2), _LEVEL_MARKERS[style.variant]
        ax.vlines(effect.x + shift, curve.lower, curve.upper, color=style.color, linewidth=1.6, zorder=3)
        ax.plot(effect.x + shift, curve.estimate, marker, color=style.color, markersize=5, zorder=3)
        jitter = np.random.default_rng(0).uniform(0.15, 0.4, len(curve.adjusted.x))
        adjusted = curve.adjusted._replace(x=curve.adjusted.x + shift - width * jitter)
        crude = curve.crude._replace(x=curve.crude.x + shift + 0.27 * width)
        _draw_markers(ax, adjusted, crude, style.data_color)
    label_levels(ax, effect.x, format_levels(effect.variable, effect.variable.reference))
    ax.set_xlim(-0.6, len(effect.x) - 0.4)


def _draw_ranked_levels(ax: Axes, effect: Effect, curves: list[tuple[Curve, _Style]], order: Array) -> None:
    """Draw many levels in the `order` of their estimates, and label nine of them."""
    ranks, size = np.argsort(order), len(order)
    line: dict[str, Any] = {"linewidth": 1.5, "drawstyle": "steps-mid", "zorder": 3}
    cross: dict[str, Any] = {"ms": 3 if size < 300 else 1.2, "mew": 0.6, "rasterized": size > 5000}
    for curve, style in curves:
        x, lower, upper = _compute_envelope(curve.lower[order], curve.upper[order])
        ax.fill_between(x, lower, upper, color=style.color, alpha=0.25, linewidth=0)
        ax.plot(effect.x, curve.estimate[order], _LINE_STYLES[style.variant], color=style.color, **line)
        ax.plot(ranks[curve.crude.x.astype(np.intp)], curve.crude.y, "x", color=style.data_color, **cross)
    ticks = np.linspace(0, size - 1, 9).round().astype(np.intp)
    labels = format_levels(effect.variable, effect.variable.reference[order[ticks]])
    ax.set_xticks(ticks, labels, rotation=40, ha="right", rotation_mode="anchor", **PLAIN_TEXT)


def _compute_envelope(lower: Array, upper: Array) -> tuple[Array, Array, Array]:
    """Return at most 1000 steps that cover the intervals of adjacent levels."""
    starts = np.arange(0, len(lower), -(-len(lower) // 1000))
    edges = np.column_stack([starts, np.append(starts[1:], len(lower))]).ravel() - 0.5
    return edges, np.fmin.reduceat(lower, starts).repeat(2), np.fmax.reduceat(upper, starts).repeat(2)


def _draw_markers(ax: Axes, adjusted: Markers, crude: Markers, color: str) -> None:
    """Draw adjusted means as circles, whose areas are proportional to their weights within limits."""
    if len(adjusted.x):
        mean_area = 24 if len(adjusted.x) <= 60 else 10
        areas = mean_area * (adjusted.total_weight / adjusted.total_weight.mean()).clip(0.15, 5)
        ax.scatter(adjusted.x, adjusted.y, areas, facecolors="none", edgecolors=color, lw=0.8, zorder=2.5)
    if len(crude.x):
        ax.plot(crude.x, crude.y, "x", color=color, markersize=5, markeredgewidth=1)


def _add_legend(canvas: Canvas, styles: Sequence[_Style], curves: Sequence[Curve]) -> None:
    entries = {s.label: Line2D([], [], color=s.color, ls=_LINE_STYLES[s.variant]) for s in styles}
    if any(len(curve.adjusted.x) for curve in curves):
        entries["Observed, adjusted"] = Line2D([], [], color=GRAY, ls="", marker="o", markerfacecolor="none")
    if any(len(curve.crude.x) for curve in curves):
        entries["Observed, crude"] = Line2D([], [], color=GRAY, ls="", marker="x")
    if len(entries) == 1:
        return
    if canvas.owns_figure:
        add_legend(canvas.figure, entries, "outside upper center", len(entries) if len(entries) <= 4 else 3)
    else:
        add_legend(canvas.panels[0], entries)
