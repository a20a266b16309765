"""Split encoded rows into the blocks that a pass processes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from glmform.arrays import Array
from glmform.data.sources import Source
from glmform.design import DesignLayout, Values, store_matrix, take_values
from glmform.formula import Rows
from glmform.optimize import Block

NOT_A_PROPORTION = -1.0


class RowRange(NamedTuple):
    """The rows that make one block."""

    rows: Rows
    start: int
    stop: int

    def slice_column(self, column: Array | None) -> Array | None:
        """Return this range of a column that has a value for each of `rows`."""
        return None if column is None else column[self.start : self.stop]

    def build_block(self, layout: DesignLayout) -> Block:
        rows, size, values = self.rows, self.stop - self.start, self.rows.values
        if size < rows.size:
            values = [take_values(variable, slice(self.start, self.stop)) for variable in values]
        response = None if rows.response is None else take_values(rows.response, slice(self.start, self.stop))
        y, weights, trials = _read_response(response, self.slice_column(rows.weights), size)
        matrix = store_matrix(layout, values, size)
        return Block(
            matrix, y, weights, self.slice_column(rows.frequencies), self.slice_column(rows.offset), trials
        )


def split_row_ranges(rows: Source[Rows], layout: DesignLayout, min_rows: int = 0) -> Source[RowRange]:
    """Split the rows into ranges of about the block size or `min_rows`, whatever the thread count."""
    block_rows = max(layout.block_rows, min_rows)
    return rows.flat_map(lambda partition: list(split_partition(partition, block_rows)))


def build_blocks(rows: Source[Rows], layout: DesignLayout) -> Source[Block]:
    """Return the blocks of all rows, including those of zero weight."""
    return split_row_ranges(rows, layout).map(lambda row_range: row_range.build_block(layout))


def split_partition(rows: Rows, block_rows: int) -> Iterator[RowRange]:
    """Yield the ranges of one partition, each of at most `block_rows` rows."""
    # An even number of equal ranges leaves no thread idle at the end of a short pass.
    count = 1 if rows.size <= block_rows else 2 * -(-rows.size // (2 * block_rows))
    for k in range(count):
        yield RowRange(rows, rows.size * k // count, rows.size * (k + 1) // count)


def _read_response(
    response: Values | None, weights: Array | None, size: int
) -> tuple[Array, Array | None, Array | None]:
    """Return the numeric response, the prior weights, and the trials where those differ from the weights."""
    if response is None:
        return np.zeros(size, dtype=bool), weights, None
    if isinstance(response, np.ndarray):
        return response, weights, None  # A factor's codes: with two levels, 0 is failure and 1 is success.
    if len(response) == 1:
        return response[0], weights, None
    successes, failures = response
    trials = np.add(successes, failures, dtype=float)
    y = np.divide(successes, trials, out=np.zeros(size), where=trials > 0)
    negative = np.minimum(successes, failures) < 0
    y[negative], trials[negative] = NOT_A_PROPORTION, 1  # The response validation then reports these rows.
    return (y, trials, None) if weights is None else (y, trials * weights, trials)
