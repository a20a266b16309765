"""What all figures share: axes, colours, scales, and labels that are never parsed as mathtext."""

import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, cast

import numpy as np
lazy from matplotlib import colormaps, colors, pyplot, ticker
lazy from matplotlib.artist import Artist
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from glmform.arrays import Array
from glmform.errors import GLMError

type AxesArgument = Axes | Sequence[Axes] | Array | None

# Okabe and Ito's palette, which colour-blind readers can distinguish.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
BLUE, RED = COLORS[:2]
GRAY = "#707070"
GUIDE_STYLE: dict[str, Any] = {"color": GRAY, "linewidth": 0.8, "linestyle": "--", "zorder": 1}
PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
"""For any text that may contain a user's names, in which `$` is a dollar sign."""

_MAX_LABEL_LENGTH = 36


class Canvas(NamedTuple):
    """A figure and its panels. Legends and captions go outside the panels only if `owns_figure`."""

    figure: Figure
    panels: list[Axes]
    owns_figure: bool


def open_canvas(axes: AxesArgument, panel_count: int, panel_size: tuple[float, float]) -> Canvas:
    """Return the user's `axes`, or else a new figure whose panels each have `panel_size` in inches."""
    try:
        from matplotlib.axes import Axes
    except ImportError as error:
        hint = "pip install matplotlib, or in glmform's source directory, pip install '.[plot]'"
        raise ImportError(f"Plots need matplotlib: {hint}.") from error
    if axes is None:
        return _create_canvas(panel_count, panel_size)
    panels = list(np.ravel(np.array(axes, dtype=object)))
    if invalid := [panel for panel in panels if not isinstance(panel, Axes)]:
        kind = type(invalid[0]).__name__
        raise GLMError(f"A plot draws on matplotlib axes, as plt.subplots() returns, not on a {kind}.")
    if len(panels) < panel_count:
        plural = "s" * (panel_count > 1)
        raise GLMError(f"This plot has {panel_count} panel{plural}, but got {len(panels)} axes.")
    return Canvas(cast("Figure", panels[0].get_figure(root=True)), panels[:panel_count], False)


def _create_canvas(panel_count: int, panel_size: tuple[float, float]) -> Canvas:
    column_count = panel_count if panel_count <= 3 else math.ceil(math.sqrt(panel_count))
    row_count = math.ceil(panel_count / column_count)
    size = (column_count * panel_size[0], row_count * panel_size[1])
    figure = pyplot.figure(figsize=size, layout="constrained")
    panels = [figure.add_subplot(row_count, column_count, index + 1) for index in range(panel_count)]
    for ax in panels:
        ax.spines[["top", "right"]].set_visible(False)
        ax.tick_params(labelsize="small")
    return Canvas(figure, panels, True)


def label_axes(ax: Axes, x_label: str, y_label: str, title: str = "") -> None:
    """Set a panel's axis labels and title."""
    ax.set_xlabel(x_label, **PLAIN_TEXT)
    ax.set_ylabel(y_label, **PLAIN_TEXT)
    if title:
        ax.set_title(title, loc="left", fontsize="medium", fontweight="bold", **PLAIN_TEXT)


def label_levels(ax: Axes, positions: Array, labels: Sequence[str]) -> None:
    """Label ticks on the x axis, rotating labels that would overlap."""
    rotation: dict[str, Any] = {}
    if len(labels) * (max(map(len, labels)) + 1) > 40:
        slanted = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
        rotation = {"rotation": 90} if len(labels) > 12 else slanted
    ax.set_xticks(positions, labels, **rotation, **PLAIN_TEXT)


def add_legend(
    owner: Axes | Figure, entries: Mapping[str, Artist], location: str = "best", column_count: int = 1
) -> None:
    """Add a legend of `entries`, which maps labels to artists."""
    # The labels are set afterwards, because matplotlib hides those that start with an underscore.
    style: dict[str, Any] = {"loc": location, "ncols": column_count, "frameon": False, "fontsize": "small"}
    legend = owner.legend(list(entries.values()), ["-"] * len(entries), **style)
    for text, label in zip(legend.get_texts(), entries, strict=True):
        text.set(text=label, **PLAIN_TEXT)


def add_caption(canvas: Canvas, sentences: Iterable[str]) -> None:
    """Write `sentences` below the panels, unless the figure is the user's."""
    lines = textwrap.wrap(" ".join(sentences), int(15 * canvas.figure.get_figwidth()), max_lines=5)
    if canvas.owns_figure and lines:
        canvas.figure.supxlabel("\n".join(lines), fontsize="small", color=GRAY, **PLAIN_TEXT)


def add_bar_axes(ax: Axes, max_height: float, label: str) -> Axes:
    """Return twin axes behind `ax`, on which bars up to `max_height` fill the bottom quarter."""
    twin = ax.twinx()
    ax.set_zorder(twin.get_zorder() + 1)
    ax.patch.set_visible(False)
    ticks = np.asarray(ticker.MaxNLocator(2, steps=[1, 2, 5, 10]).tick_values(0, max_height or 1))
    twin.set_yticks(ticks[ticks <= 1.2 * max_height])
    twin.set_ylim(0, 4 * max_height or 1)
    twin.yaxis.set_major_formatter(ticker.StrMethodFormatter("{x:,.10g}"))
    twin.set_ylabel(label, loc="bottom", color=GRAY, fontsize="small", **PLAIN_TEXT)
    twin.tick_params(labelsize="x-small", colors=GRAY)
    twin.spines[:].set_visible(False)
    return twin


def choose_colors(count: int) -> Sequence[str]:
    """Return at least `count` distinct colours."""
    if count <= len(COLORS):
        return COLORS
    return [colors.to_hex(color) for color in colormaps["turbo"](np.linspace(0.05, 0.95, count))]


def draw_message(ax: Axes, message: str) -> None:
    """Write the reason why a panel is empty at its centre."""
    ax.text(0.5, 0.5, message, transform=ax.transAxes, ha="center", va="center", color=GRAY, **PLAIN_TEXT)


def truncate_label(label: object) -> str:
    """Return `label` on one line, with an ellipsis for its middle if it is too long."""
    text, half = " ".join(str(label).split()), _MAX_LABEL_LENGTH // 2
    return text if len(text) <= _MAX_LABEL_LENGTH else f"{text[:half]}…{text[1 - half :]}"


def choose_decimal_count(lower: float, upper: float) -> int:
    """Return 2, or as many decimals as distinguish an interval's limits."""
    width = upper - lower
    return min(max(2, -math.floor(math.log10(width / 3))), 8) if 0 < width < math.inf else 2


def is_right_skewed(values: Array) -> bool:
    """Return whether `values` are positive and so skewed that a linear axis would crowd most of them."""
    minimum, maximum = values.min(), values.max()
    is_wide = minimum > 0 and maximum >= 20 * minimum
    return bool(is_wide and values.mean() - minimum < (maximum - minimum) / 3)


def set_log_scale(ax: Axes, minimum: float, maximum: float, name: Literal["x", "y"] = "x") -> None:
    """Make an axis logarithmic, with about five plain tick labels between `minimum` and `maximum`."""
    decade_count = math.log10(maximum) - math.log10(minimum)
    axis = ax.xaxis if name == "x" else ax.yaxis
    ax.set(**{f"{name}scale": "log"})
    if decade_count < 0.9:
        axis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    else:
        multiples = (1.0, 2.0, 5.0) if decade_count < 2.2 else (1.0,)
        axis.set_major_locator(ticker.LogLocator(subs=multiples, numticks=7))
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:,g}"))
    axis.set_minor_locator(ticker.NullLocator())
