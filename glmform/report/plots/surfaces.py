"""The panel of a smooth of two variables: the fitted mean as filled contours, with the rows on top."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
lazy from matplotlib.axes import Axes
lazy from scipy.spatial import KDTree

from glmform.arrays import Array
from glmform.inference.effects.source_rows import get_context_columns
from glmform.models import Model
from glmform.report.plots.canvas import PLAIN_TEXT, draw_message, label_axes, truncate_label
from glmform.report.plots.curves import Effect, get_outcome_labels
from glmform.report.plots.downsampling import split_conditional_rows
from glmform.report.plots.effect_labels import format_levels, format_y_label
from glmform.report.plots.positions import RowLocator, is_discrete

SIDE_POINT_COUNT = 60
# The surface is blank farther than this from any row, where each axis has length 1.
MAX_DISTANCE = 0.1
MAX_DRAWN_ROW_COUNT = 1000


@dataclass(frozen=True)
class Surface:
    """The panels of a smooth's two variables. Under a `by` factor, `by_index` selects a level."""

    horizontal: Effect
    vertical: Effect
    by_index: int

    def compute_values(self) -> tuple[Array, Array, Array]:
        """Return the positions along each axis, and the estimates with a row for each vertical position."""
        horizontal, variable = self.horizontal, self.vertical.variable
        x, y = horizontal.span_range(SIDE_POINT_COUNT), self.vertical.span_range(SIDE_POINT_COUNT)
        others = {variable.name: variable.type.cast_column(y.repeat(len(x)), variable.name)}
        estimates = horizontal.compute_estimates(np.tile(x, len(y)), self.by_index, 0.95, others)[0, 0]
        return x, y, estimates.reshape(len(y), len(x))

    def sample_positions(self, model: Model, context: Mapping[str, object] | None) -> Array:
        """Return the 2 by n positions of a sample of the fitted rows."""
        effect, names = self.horizontal, [self.horizontal.variable.name, self.vertical.variable.name]
        locator = RowLocator(
            effect.grid, model.layout, names, effect.by, get_context_columns(model.encoding, context)
        )
        samples = (
            split_conditional_rows(model, effect.estimate)
            .map(locator)
            .collect_results(lambda block: block.draw_sample(effect.estimate), ordered=False)
        )
        return np.hstack([sample.positions[:, sample.by_indices == self.by_index] for sample in samples])


def build_surfaces(effects: Sequence[Effect]) -> list[Surface]:
    """Return the surfaces of each smooth of two numbers that both have a panel among `effects`."""
    first, encoding = effects[0], effects[0].estimate.encoding
    if first.reference is not None or get_outcome_labels(first.estimate, first.scale) is not None:
        return []
    panels = {effect.variable.name: effect for effect in effects if not is_discrete(effect.variable)}
    pairs = [
        encoding.variables[smooth.term.variable].columns for smooth in encoding.smooths if smooth.margins
    ]
    surfaces = []
    for names in {frozenset(names): names for names in pairs}.values():
        if len(names) == 2 and panels.keys() >= set(names):
            horizontal, vertical = panels[names[0]], panels[names[1]]
            if horizontal.by != vertical.by:
                horizontal = replace(horizontal, by=None)
            count = 1 if horizontal.by is None else len(first.grid.get_values(horizontal.by))
            surfaces += [Surface(horizontal, vertical, index) for index in range(count)]
    return surfaces


def draw_surface(ax: Axes, surface: Surface, positions: Array | None, shows_rows: bool) -> None:
    """Draw `surface`, except far from the `positions` of the rows. A saved model has none."""
    effect, (x, y, estimates) = surface.horizontal, surface.compute_values()
    title = ""
    if effect.by is not None:
        levels = format_levels(effect.grid.variables[effect.by], effect.grid.get_values(effect.by))
        title = f"{truncate_label(effect.by)} = {levels[surface.by_index]}"
    label_axes(
        ax, truncate_label(effect.variable.name), truncate_label(surface.vertical.variable.name), title
    )
    if positions is not None:
        # Distances are in grid steps, so that they follow a logarithmic axis.
        steps = np.linspace(0, 1, SIDE_POINT_COUNT)
        tree = KDTree(np.column_stack([np.interp(positions[0], x, steps), np.interp(positions[1], y, steps)]))
        grid: Array = np.stack(np.meshgrid(steps, steps), axis=-1)
        estimates[tree.query(grid)[0] > MAX_DISTANCE] = np.nan
    if not np.isfinite(estimates).any():
        draw_message(ax, "Not estimable")
        return
    contours = ax.contourf(x, y, np.ma.masked_invalid(estimates), 12, cmap="viridis")
    colorbar = ax.figure.colorbar(contours, ax=ax)
    colorbar.set_label(format_y_label(effect), fontsize="small", **PLAIN_TEXT)
    colorbar.ax.tick_params(labelsize="small")
    if positions is not None and shows_rows:
        shown = positions[:, :: -(-positions.shape[1] // MAX_DRAWN_ROW_COUNT)]
        ax.plot(*shown, ".", color="black", markersize=1.5, alpha=0.5)
