"""The forest plot of a table of ratios."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from glmform.errors import GLMError
from glmform.report.plots.canvas import (
    BLUE,
    GUIDE_STYLE,
    PLAIN_TEXT,
    choose_decimal_count,
    label_axes,
    open_canvas,
    set_log_scale,
    truncate_label,
)

MAX_LINE_COUNT = 200
_MAX_LEVEL_COUNT = 25
_EXTREME_LEVEL_COUNT = 6
_MAX_AXIS_RATIO = 1e6


class _Line(NamedTuple):
    label: str
    is_term: bool
    text: str = ""
    ratio: float = math.nan
    lower: float = math.nan
    upper: float = math.nan


def draw_forest(frame: pd.DataFrame, kind: str, level: float, ax: Axes | None) -> Figure:
    """Draw the ratios on a logarithmic axis, with their values beside them, and return the figure."""
    lines = [
        line
        for term, rows in frame.groupby("term", sort=False)
        for line in _build_term_lines(str(term), rows)
    ]
    if len(lines) > MAX_LINE_COUNT:
        raise GLMError(
            f"This forest plot would have {len(lines):,} lines, and the limit is {MAX_LINE_COUNT}. "
            "Draw some variables with plot_effects()."
        )
    width = 5 + 0.07 * max(len(line.label) for line in lines)
    figure, (ax,), owns_figure = open_canvas(ax, 1, (width, 0.8 + 0.25 * len(lines)))
    _draw_ratios(ax, lines)
    label_lines(ax, [line.label for line in lines], [line.text for line in lines])
    for text, line in zip(ax.get_yticklabels(), lines, strict=True):
        text.set_fontweight("bold" if line.is_term else "normal")
    label_axes(ax, f"{kind.capitalize()} ratio ({100 * level:g}% interval)", "")
    if owns_figure:
        ax.spines["left"].set_visible(False)
    return figure


def _build_term_lines(term: str, rows: pd.DataFrame) -> Iterator[_Line]:
    """Yield one line for a number, and for a factor a heading and its levels, or only the extreme ones."""
    first: Any = next(rows.itertuples())
    heading = truncate_label(term) + (
        f" (at {truncate_label(given)})" if (given := getattr(first, "given", "")) else ""
    )
    if len(rows) == 1 and not first.level:
        is_basis = math.isnan(first.estimate) and first.term_df > 0
        yield _Line(heading, True, "no single ratio") if is_basis else _build_ratio_line(heading, True, first)
        return
    if len(rows) > _MAX_LEVEL_COUNT:
        ranked = rows.dropna(subset="lower").sort_values("estimate")
        extremes = pd.concat(
            [rows[_is_reference(rows)], ranked[:_EXTREME_LEVEL_COUNT], ranked[-_EXTREME_LEVEL_COUNT:]]
        )
        yield _Line(heading, True, f"the extremes of {len(rows):,} levels")
        rows = extremes[~extremes.index.duplicated()]
    else:
        yield _Line(heading, True)
    yield from (_build_ratio_line(truncate_label(row.level), False, row) for row in rows.itertuples())


def _is_reference(rows: Any) -> Any:
    return (rows.estimate == 1) & np.isnan(rows.se)


def _build_ratio_line(label: str, is_term: bool, row: Any) -> _Line:
    if math.isnan(row.estimate):
        return _Line(label, is_term, "not estimable")
    if _is_reference(row):
        return _Line(label, is_term, "1 (reference)", 1.0)
    decimals = choose_decimal_count(row.lower, row.upper)
    ratio, lower, upper = (_format_ratio(value, decimals) for value in (row.estimate, row.lower, row.upper))
    interval = "separated" if math.isnan(row.lower) and math.isnan(row.upper) else f"{lower} to {upper}"
    return _Line(label, is_term, f"{ratio} ({interval})", row.estimate, row.lower, row.upper)


def _format_ratio(value: float, decimals: int) -> str:
    if math.isinf(value):
        return "∞"
    return f"{value:.{decimals}f}" if 0.01 <= value < 100 else f"{float(f'{value:.3g}'):,g}"


def _draw_ratios(ax: Axes, lines: list[_Line]) -> None:
    """Draw the ratios and intervals. An arrowhead marks a value beyond the axis, such as 0 or infinity."""
    values, y = np.array([line[3:] for line in lines]).T, np.arange(len(lines))
    visible = np.append(values[(values > 1 / _MAX_AXIS_RATIO) & (values < _MAX_AXIS_RATIO)], 1.0)
    margin = (visible.max() / visible.min()) ** 0.06 if np.ptp(visible) else 2.0
    left, right = visible.min() / margin, visible.max() * margin
    ratio, lower, upper = values
    is_reference = (ratio == 1) & np.isnan(lower)
    is_inside = (ratio >= left) & (ratio <= right) & ~is_reference
    set_log_scale(ax, left, right)
    ax.axvline(1, **GUIDE_STYLE)
    ax.hlines(y, lower.clip(left, right), upper.clip(left, right), color=BLUE, linewidth=1.5)
    ax.plot(ratio[is_inside], y[is_inside], "s", color=BLUE, markersize=5)
    ax.plot(ratio[is_reference], y[is_reference], "s", color=BLUE, markersize=5, markerfacecolor="white")
    for limit, arrow, is_beyond in ((left, "<", values < left), (right, ">", values > right)):
        if len(positions := y[is_beyond.any(axis=0)]):
            ax.plot(np.full(len(positions), limit), positions, arrow, color=BLUE, markersize=6, clip_on=False)
    ax.set(xlim=(left, right), ylim=(len(lines) - 0.4, -0.6))


def label_lines(ax: Axes, labels: list[str], values: list[str]) -> None:
    """Write `labels` to the left of the lines at y = 0, 1, ..., and `values` to their right."""
    ax.set_yticks(range(len(labels)), labels, **PLAIN_TEXT)
    right_axis = ax.secondary_yaxis("right")
    right_axis.set_yticks(range(len(values)), values, **PLAIN_TEXT)
    right_axis.spines["right"].set_visible(False)
    for side in (ax, right_axis):
        side.tick_params(axis="y", length=0, pad=8, labelsize="small")
