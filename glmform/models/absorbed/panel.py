"""The rows of positive weight, gathered in memory, because an effect couples rows from all partitions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from glmform.arrays import Array
from glmform.design import build_model_matrix, take_values
from glmform.errors import GLMError
from glmform.linalg.indicators import Indicators
from glmform.models.blocks import RowRange, split_row_ranges
from glmform.models.groups import GroupIndex
from glmform.models.model import Model

MAX_REGRESSOR_ENTRIES = 1_000_000_000


@dataclass(frozen=True)
class Panel:
    """Rows with their levels. None means weights of 1, frequencies of 1, or no offset."""

    regressors: Array
    """p by n."""
    y: Array
    weights: Array | None
    """Prior weights times frequencies."""
    frequencies: Array | None
    offset: Array | None
    codes: Sequence[Array]
    """For each factor in the formula's order, each row's level in its `GroupIndex`."""
    level_counts: Sequence[int]
    threads: int

    @property
    def observation_count(self) -> int:
        return len(self.y) if self.frequencies is None else int(self.frequencies.sum())

    def select_rows(self, mask: Array) -> Panel:
        """Return the rows in `mask`."""
        if mask.all():
            return self
        rows = np.flatnonzero(mask)
        columns = {
            name: getattr(self, name) for name in ("regressors", "y", "weights", "frequencies", "offset")
        }
        selected = {
            name: column.take(rows, axis=-1) for name, column in columns.items() if column is not None
        }
        return replace(self, codes=[codes.take(rows) for codes in self.codes], **selected)

    @cached_property
    def observed_levels(self) -> list[Array]:
        """For each factor, a mask of the levels that have rows."""
        return [np.bincount(c, minlength=n) > 0 for c, n in zip(self.codes, self.level_counts, strict=True)]

    @cached_property
    def factor_order(self) -> list[int]:
        """The factors in the order of `indicators`: by decreasing number of observed levels."""
        return sorted(range(len(self.codes)), key=lambda k: -np.count_nonzero(self.observed_levels[k]))

    @cached_property
    def indicators(self) -> Indicators:
        """The indicators of the observed levels."""
        codes, counts = [], []
        for k in self.factor_order:
            mask = self.observed_levels[k]
            codes.append(
                self.codes[k] if mask.all() else (np.cumsum(mask, dtype=np.int32) - 1).take(self.codes[k])
            )
            counts.append(int(np.count_nonzero(mask)))
        return Indicators(codes, counts)

    def expand_levels(self, values: Array) -> list[Array]:
        """Arrange values for the columns of `indicators` by factor and level, with NaN for other levels."""
        expanded = [np.full((count, *values.shape[1:]), np.nan) for count in self.level_counts]
        for k, chunk in zip(self.factor_order, self.indicators.split_by_factor(values), strict=True):
            expanded[k][self.observed_levels[k]] = chunk
        return expanded

    def compress_levels(self, values: Sequence[Array]) -> Array:
        """Invert `expand_levels`."""
        return np.concatenate([values[k][self.observed_levels[k]] for k in self.factor_order])


def gather_panel(model: Model, indices: Sequence[GroupIndex]) -> Panel:
    """Read the model's rows in one pass."""
    terms, layout = model.encoding.terms, model.layout
    _validate_size(model.response_summary.totals.rows, layout.width)

    def read_range(row_range: RowRange) -> list[Array | None]:
        block = row_range.build_block(layout)
        values = [take_values(v, slice(row_range.start, row_range.stop)) for v in row_range.rows.values]
        regressors, weights = build_model_matrix(terms, values, block.size).T, block.total_weight
        codes = [index.compute_codes(values).astype(np.int32, copy=False) for index in indices]
        columns = [regressors, block.y, weights, block.frequencies, block.offset, *codes]
        if weights is None or weights.all():
            return columns
        return [None if column is None else column[..., weights > 0] for column in columns]

    chunks = split_row_ranges(model.rows, layout).collect_results(read_range, ordered=False)
    regressors, y, weights, frequencies, offset, *codes = map(_concatenate_chunks, zip(*chunks, strict=True))
    level_counts = [index.level_count for index in indices]
    return Panel(regressors, y, weights, frequencies, offset, codes, level_counts, model.rows.threads)


def _concatenate_chunks(chunks: Sequence[Array]) -> Array:
    return chunks[0] if chunks[0] is None else np.ascontiguousarray(np.concatenate(chunks, axis=-1))


def _validate_size(row_count: int, column_count: int) -> None:
    if row_count * column_count > MAX_REGRESSOR_ENTRIES:
        raise GLMError(
            f"The {column_count:,} columns before the bar are demeaned in memory. With {row_count:,} rows "
            f"they exceed the limit of {MAX_REGRESSOR_ENTRIES:,} entries. Move large factors after the bar."
        )
