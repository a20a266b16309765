"""Locating fitted rows on an effect plot: each row's position on a panel's axis, and its curve."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np

from glmform.arrays import Array
from glmform.data.frames import CategoricalColumn, Column
from glmform.design import DesignLayout
from glmform.formula.evaluation.values import to_float64
from glmform.inference.effects.column_summary import ColumnSummary
from glmform.inference.effects.grid import ReferenceGrid
from glmform.inference.effects.source_rows import evaluate_variable, get_term_variable_indices
from glmform.models import Block, FittedModel
from glmform.models.blocks import RowRange
from glmform.report.plots.downsampling import ConditionalRows, draw_sample_indices, get_frame_indices


class LocatedBlock(NamedTuple):
    """A block whose offset includes any group effects. A position is a number, or a level's index."""

    block: Block
    fixed_offset: Array
    by_indices: Array
    """The index of each row's value of `by`, or -1 if that value has no curve."""
    positions: Array
    """A row for each panel."""

    def draw_sample(self, estimate: FittedModel) -> LocatedBlock:
        indices = draw_sample_indices(self.block, estimate)
        block = replace(self.block.take(indices), frequencies=None)
        return LocatedBlock(block, *(values[..., indices] for values in self[1:]))

    @staticmethod
    def stack_blocks(parts: Sequence[LocatedBlock]) -> LocatedBlock:
        blocks, *arrays = zip(*(part for part in parts if part.block.size), strict=True)
        return LocatedBlock(Block.stack(blocks), *(np.concatenate(values, axis=-1) for values in arrays))


def is_discrete(variable: ColumnSummary) -> bool:
    """Return whether a variable is drawn at its levels, rather than along a curve."""
    return variable.levels is not None or len(variable.reference) == 2


@dataclass(frozen=True)
class RowLocator:
    """Makes the `LocatedBlock` of a range of `ConditionalRows`, for the panels of the columns `names`."""

    grid: ReferenceGrid
    layout: DesignLayout
    names: Sequence[str]
    by: str | None
    context_columns: Mapping[str, object]

    def __call__(self, row_range: RowRange) -> LocatedBlock:
        block = row_range.build_block(self.layout)
        offset = row_range.slice_column(cast(ConditionalRows, row_range.rows).fixed_offset)
        positions = [self._find_positions(row_range, self.grid.variables[name]) for name in self.names]
        offset = np.zeros(block.size) if offset is None else offset
        return LocatedBlock(block, offset, self._find_by_indices(row_range), np.array(positions))

    def _find_positions(self, row_range: RowRange, variable: ColumnSummary) -> Array:
        if row_range.start == row_range.stop:
            return np.empty(0)
        frame = row_range.rows.frame
        frame = frame.with_columns(self.context_columns) if self.context_columns else frame
        column = frame.get_column(variable.name)[get_frame_indices(row_range)]
        if not is_discrete(variable):
            return to_float64(column)
        indices = self._find_level_indices(row_range, variable, column)
        return np.where(indices < 0, np.nan, indices)

    def _find_level_indices(self, row_range: RowRange, variable: ColumnSummary, column: Column) -> Array:
        if isinstance(column, CategoricalColumn):
            used = np.flatnonzero(np.bincount(column.codes.astype(np.intp) + 1)[1:])
            indices = np.full(len(column.levels) + 1, -1)
            indices[used] = variable.find_level_indices(CategoricalColumn(used, column.levels, column.kind))
            return indices[column.codes]
        indices = _find_indices(to_float64(column), to_float64(variable.reference))
        if indices.min() >= 0:
            return indices
        return np.maximum(indices, self._find_interval_indices(row_range, variable))

    def _find_interval_indices(self, row_range: RowRange, variable: ColumnSummary) -> Array:
        """A number that only `cut(x)` reads has one reference value in each interval: match their codes."""
        encoding, size = self.grid.encoding, len(variable.reference)
        row_codes, reference_codes = np.zeros(row_range.stop - row_range.start), np.zeros(size)
        for index in get_term_variable_indices(encoding):
            factor, values = encoding.variables[index], cast(Array, row_range.rows.values[index])
            if factor.levels and factor.columns == (variable.name,):
                columns = {variable.name: variable.reference}
                codes = cast(Array, evaluate_variable(encoding.parts[index], factor, columns, size))
                reference_codes = reference_codes * len(factor.levels) + codes
                row_codes = row_codes * len(factor.levels) + values[row_range.start : row_range.stop]
        if not reference_codes.any():
            return np.full(len(row_codes), -1)
        return _find_indices(row_codes, reference_codes)

    def _find_by_indices(self, row_range: RowRange) -> Array:
        """Under a numeric `by`, each row belongs to the nearest of its values in the grid."""
        if self.by is None:
            return np.zeros(row_range.stop - row_range.start, np.intp)
        variable, values = self.grid.variables[self.by], self.grid.get_values(self.by)
        positions = self._find_positions(row_range, variable)
        if is_discrete(variable):
            return _find_indices(positions, variable.find_level_indices(values))
        return np.where(np.isnan(positions), -1, abs(positions[:, None] - to_float64(values)).argmin(axis=1))


def _find_indices(values: Array, known: Array) -> Array:
    """Return the index of each value in `known`, or -1."""
    order = np.argsort(known)
    indices = order[np.searchsorted(known[order], values).clip(max=len(known) - 1)]
    return np.where(known[indices] == values, indices, -1)
