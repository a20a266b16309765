"""The dot plot of a table of means."""

import math
from collections.abc import Sequence

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from glmform.errors import GLMError
from glmform.inference.effects.labels import Labels
from glmform.inference.effects.means import MeanColumns
from glmform.report.notes import format_value
from glmform.report.plots.canvas import (
    BLUE,
    add_caption,
    choose_decimal_count,
    label_axes,
    open_canvas,
    truncate_label,
)
from glmform.report.plots.forest import MAX_LINE_COUNT, label_lines


def draw_means(
    labels: Labels, columns: MeanColumns, title: str, notes: Sequence[str], ax: Axes | None
) -> Figure:
    """Draw the means and their intervals, one on each line, and return the figure."""
    line_count = len(columns.estimate)
    if line_count > MAX_LINE_COUNT:
        raise GLMError(
            f"This plot would have {line_count:,} lines, and the limit is {MAX_LINE_COUNT}. "
            "Choose fewer values with at=, or use plot_effects()."
        )
    cells = zip(*labels.values(), strict=True)
    names = [", ".join(truncate_label(format_value(value)) for value in cell) for cell in cells] or [""]
    canvas = open_canvas(ax, 1, (6 + 0.07 * max(map(len, names)), 1.7 + 0.25 * line_count))
    figure, (ax,), _ = canvas
    positions = np.arange(line_count)
    ax.hlines(positions, columns.lower, columns.upper, color=BLUE, linewidth=1.5)
    ax.plot(columns.estimate, positions, "s", color=BLUE, markersize=5)
    ax.set_ylim(line_count - 0.4, -0.6)
    label_lines(ax, names, _format_intervals(columns))
    label_axes(ax, title, truncate_label(", ".join(labels)))
    add_caption(canvas, notes)
    return figure


def _format_intervals(columns: MeanColumns) -> list[str]:
    decimals = max(map(choose_decimal_count, columns.lower, columns.upper, strict=True))
    texts = []
    for values in zip(columns.estimate, columns.lower, columns.upper, strict=True):
        estimate, lower, upper = (f"{value:z,.{decimals}f}" for value in values)
        interval = "" if math.isnan(values[1]) else f" ({lower} to {upper})"
        texts.append("not estimable" if math.isnan(values[0]) else estimate + interval)
    return texts
