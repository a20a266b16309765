"""Integers beyond 2**53, such as identifiers, which float64 cannot tell apart."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from glmform.arrays import Array

MAX_FLOAT_INTEGER = 2**53
"""float64 represents every integer up to this magnitude."""


@dataclass(slots=True, eq=False)
class LargeIntegerColumn:
    """Large integers that no numpy integer array can hold, because some are missing or exceed 64 bits.

    `values` has an integer or object dtype, with 0 in the `missing` rows.
    """

    values: Array
    missing: Array

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Array | slice) -> LargeIntegerColumn:
        return LargeIntegerColumn(self.values[rows], self.missing[rows])

    def astype(self, dtype: DTypeLike, copy: bool = True) -> Array:
        """Return a new array of a float or object `dtype`, with NaN in the missing rows."""
        return np.where(self.missing, np.nan, self.values.astype(dtype))


def has_large_integers(column: object) -> bool:
    """Return whether conversion to float64 could change a value of `column`."""
    if isinstance(column, np.ndarray) and column.dtype.kind in "iuO" and column.itemsize == 8:
        return bool(column.max(initial=0) > MAX_FLOAT_INTEGER or column.min(initial=0) < -MAX_FLOAT_INTEGER)
    return isinstance(column, LargeIntegerColumn)


def may_be_rounded(floats: Array) -> bool:
    """Return whether any of `floats` could be a large integer that lost digits."""
    return bool((np.abs(floats) >= MAX_FLOAT_INTEGER).any())


def build_integer_column(values: Array, missing: Array) -> Array | LargeIntegerColumn:
    """Return the simplest exact column for integer `values`, which are 0 in the `missing` rows."""
    if values.dtype == object:
        with suppress(OverflowError):
            values = values.astype(np.int64)
    if values.dtype != object and not missing.any():
        return values
    column = LargeIntegerColumn(values, missing)
    return column if has_large_integers(values) else column.astype(float)


def build_numeric_column(numbers: Sequence[float | None]) -> Array | LargeIntegerColumn:
    """Convert Python numbers to float64, unless they are all integers and some are large.

    Raises:
        OverflowError: If an integer exceeds the range of float64.
    """
    floats = np.array(numbers, float)
    missing = np.isnan(floats)
    present = floats[~missing]
    is_large = MAX_FLOAT_INTEGER <= np.abs(present).max(initial=0) < np.inf
    if not is_large or (present % 1).any() or all(isinstance(n, float | None) for n in numbers):
        return floats
    integers = [0 if number is None or number != number else int(number) for number in numbers]
    return build_integer_column(np.array(integers, object), missing)
