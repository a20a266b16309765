"""Integer codes for the levels of a grouping factor, from any source and for new rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd

from glmform.arrays import Array
from glmform.data.sources import Source
from glmform.design import Values
from glmform.errors import DataError
from glmform.formula import Encoding, Grouping, Rows

# Integers are looked up in a table, rather than hashed, if their range is at most this times their count.
MAX_TABLE_SPARSITY = 8
MIN_TABLE_SIZE = 2**16


@dataclass(frozen=True, eq=False)
class KeyIndex:
    """Sorted distinct numbers, which `find_indices` maps to their positions."""

    keys: Array

    def find_indices(self, values: Array) -> Array:
        """Return each value's index among the keys, or -1."""
        if values.dtype.kind == "i" and self._table is not None:
            offsets = np.subtract(values, int(self.keys[0]) - 1, dtype=np.int64)
            return self._table.take(offsets, mode="clip")
        return self._hashed_keys.get_indexer(pd.Index(values, copy=False))

    @cached_property
    def _table(self) -> Array | None:
        """The index of each integer in the keys' range, with -1 at both ends for values outside it."""
        if not _has_dense_range(self.keys):
            return None
        table = np.full(int(self.keys[-1]) - int(self.keys[0]) + 3, -1, np.int32)
        table[np.subtract(self.keys, int(self.keys[0]) - 1, dtype=np.int64)] = np.arange(len(self.keys))
        return table

    @cached_property
    def _hashed_keys(self) -> pd.Index:
        return pd.Index(self.keys)


@dataclass(frozen=True, eq=False)
class GroupIndex:
    """The observed levels of a grouping, sorted with the first variable varying slowest.

    Attributes:
        variable_keys: each variable's observed values; for a factor, its level codes.
        combination_keys: for each variable after the first, the observed pairs of the preceding variables'
            joint code and its own code, as one integer.
    """

    grouping: Grouping
    variable_keys: tuple[KeyIndex, ...]
    combination_keys: tuple[KeyIndex, ...] = ()

    @classmethod
    def from_rows(cls, grouping: Grouping, rows: Source[Rows]) -> GroupIndex:
        """Find the levels, in one pass for each variable of the grouping."""
        keys = rows.map_reduce(
            lambda partition: [find_distinct(c) for c in _get_columns(grouping, partition.values)],
            lambda earlier, later: list(map(_merge_distinct, earlier, later, strict=True)),
        )
        index = cls(grouping, tuple(map(KeyIndex, keys)))
        for _ in grouping.variables[1:]:
            pairs = rows.map_reduce(partial(_find_distinct_pairs, index), _merge_distinct)
            index = cls(grouping, index.variable_keys, (*index.combination_keys, KeyIndex(pairs)))
        return index

    @property
    def level_count(self) -> int:
        return len((self.combination_keys or self.variable_keys)[-1].keys)

    def compute_codes(self, values: Sequence[Values]) -> Array:
        """Return each row's level from 0, or -1 for a level that the fitted rows did not have.

        While the index is being built, this gives the pairs for the next of `combination_keys` instead.
        """
        columns = _get_columns(self.grouping, values)
        codes = self.variable_keys[0].find_indices(columns[0])
        for position, (index, column) in enumerate(zip(self.variable_keys[1:], columns[1:], strict=True)):
            own_codes = index.find_indices(column)
            pairs = np.multiply(codes, len(index.keys), dtype=np.int64) + own_codes
            pairs[own_codes < 0] = -1
            if position == len(self.combination_keys):
                return pairs
            codes = self.combination_keys[position].find_indices(pairs)
        return codes

    def build_labels(self, encoding: Encoding, separator: str = ":") -> pd.Index:
        """Return the levels: one variable's own values, or the joined labels of a combination."""
        codes, labels = np.arange(self.level_count), []
        for position in reversed(range(len(self.variable_keys))):
            keys, own_codes = self.variable_keys[position].keys, codes
            if position:
                codes, own_codes = np.divmod(self.combination_keys[position - 1].keys[codes], len(keys))
            labels.append(_build_value_labels(encoding, self.grouping.variables[position], keys)[own_codes])
        first, *others = reversed(labels)
        joined = (
            first.astype(str).str.cat([x.astype(str) for x in others], sep=separator) if others else first
        )
        return joined.rename(self.grouping.label)


def find_distinct(values: Array) -> Array:
    """Return the sorted distinct values."""
    if not _has_dense_range(values):
        return np.sort(pd.unique(values))
    minimum = int(values.min())
    return np.flatnonzero(np.bincount(np.subtract(values, minimum, dtype=np.int64))) + minimum


def _has_dense_range(values: Array) -> bool:
    if values.dtype.kind != "i" or not len(values):
        return False
    minimum, maximum = int(values.min()), int(values.max())
    return minimum > -(2**62) and maximum - minimum < MAX_TABLE_SPARSITY * len(values) + MIN_TABLE_SIZE


def _merge_distinct(earlier: Array, later: Array) -> Array:
    if not (len(earlier) and len(later)):  # An empty partition's dtype must not promote the other's.
        return earlier if len(earlier) else later
    return find_distinct(np.concatenate([earlier, later]))


def _find_distinct_pairs(index: GroupIndex, rows: Rows) -> Array:
    return find_distinct(index.compute_codes(rows.values))


def _get_columns(grouping: Grouping, values: Sequence[Values]) -> list[Array]:
    variables = [values[index] for index in grouping.variables]
    if any(not isinstance(variable, np.ndarray) and len(variable) != 1 for variable in variables):
        raise DataError(f"The grouping factor {grouping.label} must be one column, not a matrix.")
    return [variable if isinstance(variable, np.ndarray) else variable[0] for variable in variables]


def _build_value_labels(encoding: Encoding, variable_index: int, keys: Array) -> pd.Index:
    variable = encoding.variables[variable_index]
    if variable.levels is not None:
        return pd.Index(variable.levels)[keys]
    column_type = encoding.column_types.get(variable.label)
    if column_type is not None and column_type.kind == "date":
        return pd.to_datetime(keys, unit="D").round("ms")
    is_integral = keys.dtype.kind == "f" and bool(((keys == np.rint(keys)) & (abs(keys) < 2**53)).all())
    return pd.Index(keys.astype(np.int64) if is_integral else keys)
