"""The indicator matrix D of several factors, and the connected components of their levels."""

from collections.abc import Sequence
from copy import copy
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy import sparse
lazy from scipy.sparse import csgraph

from glmform.arrays import Array

# The components of this many sampled rows for each level leave few other rows that join two components.
SAMPLED_ROWS_PER_LEVEL = 2
CHUNK_ROWS = 2**15

type Table = sparse.coo_array | sparse.csr_array | sparse.csc_array


class Indicators:
    """D, with a column for each level of each factor. Every level has a row; the first factor is largest."""

    def __init__(self, codes: Sequence[Array], level_counts: Sequence[int]) -> None:
        self.codes, self.level_counts, self.row_count = codes, level_counts, len(codes[0])
        self.starts = np.cumsum([0, *level_counts])
        self.width = int(self.starts[-1])

    def multiply_effects(self, effects: Array) -> Array:
        """Return D a: the sum of each row's effects."""
        total, by_factor = np.zeros(self.row_count), self.split_by_factor(effects)
        for start in range(0, self.row_count, CHUNK_ROWS):
            rows = slice(start, start + CHUNK_ROWS)
            for codes, factor_effects in zip(self.codes, by_factor, strict=True):
                total[rows] += factor_effects.take(codes[rows], mode="wrap")
        return total

    def sum_by_level(self, values: Array) -> Array:
        """Return D'v."""
        return np.concatenate([matrix @ values for matrix in self._summation_matrices])

    def sum_by_factor(self, factor: int, values: Array) -> Array:
        """Return the part of D'v that belongs to one factor."""
        return self._summation_matrices[factor] @ values

    def split_by_factor(self, values: Array) -> list[Array]:
        """Return views of the entries of each factor's levels."""
        return np.split(values, self.starts[1:-1])

    def build_cross_tables(self, weights: Array) -> dict[tuple[int, int], Table]:
        """Return the off-diagonal blocks of D'WD. They share `codes` and `weights`, with an entry a row."""
        tables = {pair: copy(template) for pair, template in self._table_templates.items()}
        for table in tables.values():
            table.data = weights
        return tables

    @cached_property
    def components(self) -> dict[tuple[int, int], tuple[Array, Array]]:
        """For each pair of factors, the connected component of each of their levels, numbered from 0."""
        return {
            (a, b): _label_components(
                self.codes[a], self.codes[b], self.level_counts[a], self.level_counts[b]
            )
            for a, b in combinations(range(len(self.codes)), 2)
        }

    @cached_property
    def _level_starts(self) -> list[Array | None]:
        """Each level's first row if the rows are sorted by the factor, which makes products much faster."""
        return [
            codes.searchsorted(np.arange(count + 1, dtype=codes.dtype)).astype(codes.dtype)
            if (codes[1:] >= codes[:-1]).all()
            else None
            for codes, count in zip(self.codes, self.level_counts, strict=True)
        ]

    @cached_property
    def _summation_matrices(self) -> list[Table]:
        """The transposed indicators of each factor, which share their entries."""
        ones, rows = np.ones(self.row_count), np.arange(self.row_count + 1, dtype=self.codes[0].dtype)
        return [
            sparse.csc_array((ones, codes, rows), (count, self.row_count))
            if starts is None
            else sparse.csr_array((ones, rows[:-1], starts), (count, self.row_count))
            for codes, count, starts in zip(self.codes, self.level_counts, self._level_starts, strict=True)
        ]

    @cached_property
    def _table_templates(self) -> dict[tuple[int, int], Table]:
        entries, tables = np.empty(self.row_count), dict[tuple[int, int], Table]()
        for (a, first), (b, second) in combinations(enumerate(self.codes), 2):
            shape = (self.level_counts[a], self.level_counts[b])
            if (pointers := self._level_starts[a]) is not None:
                tables[a, b] = sparse.csr_array((entries, second, pointers), shape)
            else:
                tables[a, b] = sparse.coo_array((entries, (first, second)), shape)
            tables[b, a] = tables[a, b].T
        return tables


def find_representatives(codes: Array, level_count: int, values: Array) -> Array:
    """Return for each level the value in one of its rows, or 0 if it has none."""
    representatives = np.zeros(level_count, values.dtype)
    representatives[codes] = values
    return representatives


def compute_agreement(codes: Array, level_count: int, values: Array) -> float:
    """Return the fraction of rows with their level's representative value: 1 if the levels are nested."""
    return np.count_nonzero(find_representatives(codes, level_count, values).take(codes) == values) / len(
        codes
    )


def _label_components(
    first: Array, second: Array, first_count: int, second_count: int
) -> tuple[Array, Array]:
    """Contract each level of the first factor into a neighbour, then merge along sampled and other rows."""
    neighbours = find_representatives(first, first_count, second)
    sample_size = min(SAMPLED_ROWS_PER_LEVEL * second_count, len(first))
    rows = np.random.default_rng(0).integers(len(first), size=sample_size)
    labels = _find_components(neighbours[first[rows]], second[rows], second_count)
    if labels.any():
        sources, targets = labels[neighbours].take(first), labels.take(second)
        rows = np.flatnonzero(sources != targets)
        labels = _find_components(sources[rows], targets[rows], int(labels.max()) + 1)[labels]
    return labels[neighbours], labels


def _find_components(sources: Array, targets: Array, node_count: int) -> Array:
    graph = sparse.coo_array((np.ones(len(sources)), (sources, targets)), (node_count, node_count))
    return csgraph.connected_components(graph, directed=False)[1]
