"""Checksums that detect a change in the rows, and separately a change in their order.

A query may return its rows in a different order each time, and floats that it computes on several threads,
such as group means, may differ by rounding. No estimate depends on either, but per-row results need a stable
order. Exact columns are hashed. Float columns are compared by weighted sums, within a tolerance.
"""

import zlib
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from glmform.arrays import Array
from glmform.data.frames import CategoricalColumn, Column, DateColumn, Frame
from glmform.errors import DataError

FLOAT64_TOLERANCE = 1e-12
FLOAT32_TOLERANCE = 1e-4
"""Relative rounding error allowed in one value. A float32 sum over a large group loses three digits."""

CHUNK_ROW_COUNT = 32_768
# Fibonacci hashing (Knuth, TAOCP vol. 3, section 6.4). The multiplier is odd, so it is a bijection.
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class Checksum(NamedTuple):
    """Sums over some rows. The hash of a row's exact columns gives it a weight in [1, 2)."""

    row_count: int
    hash_sum: int
    ordered_hash_sum: int
    """The sum of each row's hash times the hash of its position."""
    moments: Array
    """A column for each float column x, with five sums: x^2, x times the weight, x times the next float
    column, the weights of non-finite values, and x times a pseudo-random function of the position."""

    @np.errstate(all="ignore")
    def merge(self, other: Checksum) -> Checksum:
        return Checksum(
            self.row_count + other.row_count,
            (self.hash_sum + other.hash_sum) % 2**64,
            (self.ordered_hash_sum + other.ordered_hash_sum) % 2**64,
            self.moments + other.moments,
        )

    def has_same_rows(self, other: Checksum, tolerances: Array) -> bool:
        return self[:2] == other[:2] and not self._find_differences(other, tolerances)[:4].any()

    def has_same_order(self, other: Checksum, tolerances: Array) -> bool:
        return self[:3] == other[:3] and not self._find_differences(other, tolerances)[4].any()

    @np.errstate(all="ignore")
    def _find_differences(self, other: Checksum, tolerances: Array) -> Array:
        """Flag the moments that differ by more than independent rounding errors and summation allow."""
        norm = np.sqrt(self.moments[0])
        error = tolerances * norm
        linear_bound = 2 * error + FLOAT64_TOLERANCE * norm * np.sqrt(self.row_count)
        cross_bound = np.maximum(error * np.roll(norm, -1), norm * np.roll(error, -1))
        bounds = [error * norm, linear_bound, cross_bound, FLOAT64_TOLERANCE * self.moments[3], linear_bound]
        return abs(self.moments - other.moments) > np.array(bounds)


type Checksums = dict[str, Checksum]
"""A checksum for each location: a file, a partition or a query."""


def compute_checksum(frame: Frame, float_columns: Collection[str], first_row: int | None = 0) -> Checksum:
    """Return the checksum of `frame`, whose `float_columns` may differ by rounding between passes.

    `first_row` is the position of its first row, or None if the order cannot change and need not be checked.
    """
    exact = [_get_bits(frame.get_column(name)) for name in frame.names if name not in float_columns]
    floats = [_get_bits(frame.get_column(name)).view(float) for name in frame.names if name in float_columns]
    total = Checksum(0, 0, 0, np.zeros((5, len(floats))))
    for start in range(0, len(frame), CHUNK_ROW_COUNT):
        rows = slice(start, min(start + CHUNK_ROW_COUNT, len(frame)))
        hashes = _hash_rows([bits[rows] for bits in exact], rows.stop - start)
        position_hashes, ordered_sum = None, 0
        if first_row is not None:
            positions = np.arange(first_row + start, first_row + rows.stop, dtype=np.uint64)
            position_hashes = _hash_rows([positions * _HASH_MULTIPLIER], len(hashes))
            ordered_sum = int(hashes @ position_hashes)
        moments = _compute_moments([x[rows] for x in floats], hashes, position_hashes)
        total = total.merge(Checksum(len(hashes), int(hashes.sum()), ordered_sum, moments))
    return total


def merge_checksums(total: Checksums, other: Mapping[str, Checksum]) -> Checksums:
    """Add `other` to `total`, in place."""
    for location, checksum in other.items():
        total[location] = total[location].merge(checksum) if location in total else checksum
    return total


def build_changed_error(change: str) -> DataError:
    """Return the error for data that was modified. `change` is a clause that describes how."""
    return DataError(
        f"{change} since the data was first read, so a result would mix two versions. Call glm() again on "
        "data that does not change. If a query is random or its input is live, write it to Parquet first."
    )


def _get_bits(column: Column) -> Array:
    if isinstance(column, CategoricalColumn):
        level_hashes = [zlib.crc32(ascii(level).encode()) + 1 for level in column.levels]
        return np.array([*level_hashes, 0], np.uint64).take(column.codes)
    # Cast integers too: whether they are stored as floats depends on the partition's missing values.
    values = column.days if isinstance(column, DateColumn) else column
    return values.astype(float, copy=False).view(np.uint64)


def _hash_rows(columns: list[Array], row_count: int) -> Array:
    """Hash each row by one xorshift-multiply round for each column, and a final round."""
    hashes, shifted = np.zeros((2, row_count), np.uint64)
    for bits in [*columns, np.zeros(1, np.uint64)]:
        hashes += bits
        hashes ^= np.right_shift(hashes, 31, out=shifted)
        hashes *= _HASH_MULTIPLIER
    return hashes


@np.errstate(all="ignore")
def _compute_moments(columns: list[Array], hashes: Array, position_hashes: Array | None) -> Array:
    moments = np.zeros((5, len(columns)))
    if not columns:
        return moments
    weights = 1.5 + hashes.view(np.int64) / 2**64
    for index, x in enumerate(columns):
        if not np.isfinite(square := x @ x):
            is_finite = np.isfinite(x)
            x = columns[index] = np.where(is_finite, x, 0)
            square, moments[3, index] = x @ x, weights @ ~is_finite
        moments[:2, index] = square, x @ weights
        if index:
            moments[2, index - 1] = columns[index - 1] @ x
    moments[2, -1] = columns[-1] @ columns[0]
    if position_hashes is not None:
        position_weights = position_hashes.view(np.int64) / 2**63
        moments[4] = [x @ position_weights for x in columns]
    return moments
