"""The caterpillar plot of conditional modes."""

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from glmform.errors import GLMError, validate_choice
from glmform.report.plots.canvas import (
    BLUE,
    GUIDE_STYLE,
    PLAIN_TEXT,
    AxesArgument,
    label_axes,
    open_canvas,
    truncate_label,
)

MAX_LABEL_COUNT = 40
MAX_LEVEL_COUNT = 1000
MAX_PANEL_COUNT = 36


def draw_caterpillar(table: pd.DataFrame, group: str | None, level: float, axes: AxesArgument) -> Figure:
    """Draw a panel for each factor and effect in `table`, with the levels sorted by their modes."""
    if group is not None:
        validate_choice("group", group, list(table["group"].unique()))
        table = table[table["group"] == group]
    panels = table.groupby(["group", "term"], sort=False)
    if len(panels) > MAX_PANEL_COUNT:
        raise GLMError(
            f"The plot would have {len(panels)} panels, and the limit is {MAX_PANEL_COUNT}. Give group."
        )
    label_count = max((count for count in panels.size() if count <= MAX_LABEL_COUNT), default=0)
    figure, panel_axes, _ = open_canvas(axes, len(panels), (3.6, max(3.2, 1 + 0.16 * label_count)))
    for ax, ((name, term), rows) in zip(panel_axes, panels, strict=True):
        _draw_panel(ax, rows.sort_values("estimate"))
        suffix = f" ({len(rows):,} levels)" if len(rows) > MAX_LABEL_COUNT else ""
        label_axes(
            ax,
            f"Conditional mode ({100 * level:g}% interval)",
            truncate_label(name) + suffix,
            truncate_label(term),
        )
    return figure


def _draw_panel(ax: Axes, rows: pd.DataFrame) -> None:
    """Of more levels than a panel can resolve, draw evenly spaced ranks, both extremes included."""
    ranks = np.linspace(0, len(rows) - 1, min(len(rows), MAX_LEVEL_COUNT)).round().astype(int)
    shown, has_labels = rows.iloc[ranks], len(rows) <= MAX_LABEL_COUNT
    ax.axvline(0, **GUIDE_STYLE)
    ax.hlines(
        ranks, shown["lower"], shown["upper"], color=BLUE, linewidth=1 if has_labels else 0.4, alpha=0.6
    )
    ax.plot(shown["estimate"], ranks, "o", color=BLUE, markersize=4 if has_labels else 1.5)
    labels = [truncate_label(label) for label in shown["level"]] if has_labels else []
    ax.set_yticks(ranks[: len(labels)], labels, **PLAIN_TEXT)
