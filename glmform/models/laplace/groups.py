"""Grouping factors, and their columns Z on a block of rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np
from scipy import sparse

from glmform.arrays import Array
from glmform.data.sources import Source
from glmform.design import build_indicator_matrix
from glmform.linalg.block_matrix import BlockPattern, FactorPair
from glmform.optimize import Block

# Up to this many combinations of levels, a lookup table is faster than binary search.
MAX_LOOKUP_SIZE = 2**22


@dataclass(frozen=True)
class GroupingFactor:
    """All the random-effect terms that share a grouping factor."""

    label: str
    level_count: int
    term_widths: tuple[int, ...]
    """The number of columns of each independent term."""

    @property
    def width(self) -> int:
        return sum(self.term_widths)


class GroupColumns(NamedTuple):
    """A grouping factor on some rows."""

    codes: Array
    columns: tuple[Array | None, ...]
    """The columns of all its terms. None is the intercept."""


class GroupedBlock(NamedTuple):
    """Rows of positive weight with their grouping factors."""

    block: Block
    groups: tuple[GroupColumns, ...] = ()
    cells: tuple[Array, ...] = ()
    """For each pair of factors, the index of each row's combination of levels. Set by `index_groups`."""


@dataclass(frozen=True, eq=False)
class GroupStructure:
    """The sparsity of Z'WZ, and the centring that keeps it accurate for slopes far from 0."""

    factors: tuple[GroupingFactor, ...]
    cell_counts: dict[FactorPair, int]
    centres: tuple[Array, ...]
    """What is subtracted from each column: its mean if the factor has an intercept, and otherwise 0."""
    centrings: tuple[Array, ...]
    """The matrices that take the effects of the given columns to those of the centred columns."""


class GroupDesign:
    """Z on one block, with centred columns."""

    def __init__(self, structure: GroupStructure, grouped: GroupedBlock) -> None:
        self.cell_counts = structure.cell_counts
        indices = [group.codes for group in grouped.groups] + list(grouped.cells)
        self.indices = {
            pair: codes.astype(np.intp, copy=False)
            for pair, codes in zip(self.cell_counts, indices, strict=True)
        }
        self.columns = [
            [
                None if column is None else np.subtract(column, centre, dtype=float)
                for column, centre in zip(group.columns, centres, strict=True)
            ]
            for group, centres in zip(grouped.groups, structure.centres, strict=True)
        ]
        self.indicators: dict[FactorPair, sparse.csc_array] = {
            pair: build_indicator_matrix(codes, self.cell_counts[pair])
            for pair, codes in self.indices.items()
        }

    def add_product(self, effects: Sequence[Array], eta: Array) -> None:
        """Add Z b to `eta` in place, given each factor's k by L effects."""
        for factor, columns in enumerate(self.columns):
            for by_level, column in zip(effects[factor], columns, strict=True):
                eta += _multiply(by_level.take(self.indices[factor, factor], mode="wrap"), column)

    def multiply_transposed(self, values: Array) -> Array:
        """Return Z'v."""
        sums = [
            self.indicators[factor, factor] @ _multiply(values, column)
            for factor, columns in enumerate(self.columns)
            for column in columns
        ]
        return np.concatenate([np.empty(0), *sums])

    def compute_border(self, weights: Array, rows: Array | sparse.csr_array) -> Array:
        """Return Z'W X for the n by p matrix X in `rows`."""
        sums = [np.empty((0, rows.shape[1]))]
        for factor, columns in enumerate(self.columns):
            codes, level_count = self.indices[factor, factor], self.cell_counts[factor, factor]
            for column in columns:
                product = build_indicator_matrix(codes, level_count, _multiply(weights, column)) @ rows
                sums.append(product.toarray() if sparse.issparse(product) else product)
        return np.concatenate(sums)

    def compute_gram(self, weights: Array, within_factors: bool = False) -> list[Array]:
        """Return the blocks of Z'WZ for each pair of factors, or only for each factor with itself."""
        weighted = [[_multiply(weights, column) for column in columns] for columns in self.columns]
        blocks = []
        for (a, b), indicator in islice(self.indicators.items(), len(weighted) if within_factors else None):
            block = np.empty((len(weighted[a]), len(weighted[b]), self.cell_counts[a, b]))
            for i, j in np.ndindex(block.shape[:2]):
                is_known = a == b and j < i
                block[i, j] = (
                    block[j, i] if is_known else indicator @ _multiply(weighted[a][i], self.columns[b][j])
                )
            blocks.append(block)
        return blocks

    def add_quadratic_forms(self, blocks: dict[FactorPair, Array], totals: Array) -> None:
        """Add z'Cz for each row z of Z to `totals` in place, given the `blocks` of C."""
        for (a, b), block in blocks.items():
            for i, j in np.ndindex(block.shape[:2]):
                if a != b or j >= i:
                    entries = block[i, j] if (a, i) == (b, j) else 2 * block[i, j]
                    by_row = entries.take(self.indices[a, b], mode="wrap")
                    totals += _multiply(_multiply(by_row, self.columns[a][i]), self.columns[b][j])

    def add_bilinear_forms(self, border: Array, rows: Array, totals: Array) -> None:
        """Add z'Cx to `totals` in place, for the rows z of Z and the columns x of the p by n `rows`."""
        start = 0
        for factor, columns in enumerate(self.columns):
            for column in columns:
                by_row = border[start:].take(self.indices[factor, factor], axis=0)
                totals += _multiply(np.einsum("np,pn->n", by_row, rows), column)
                start += self.cell_counts[factor, factor]


def index_groups(
    blocks: Source[GroupedBlock], factors: tuple[GroupingFactor, ...]
) -> tuple[Source[GroupedBlock], GroupStructure, BlockPattern]:
    """Find the combinations of levels that occur, and give each row the index of its own."""
    counts = tuple(factor.level_count for factor in factors)
    if not factors:
        return blocks, GroupStructure((), {}, (), ()), BlockPattern((), (), {})
    summary = blocks.map_reduce(partial(_summarize_groups, counts), _GroupSummary.merge)
    pairs = combinations(range(len(factors)), 2)
    keys = {
        pair: _sort_unique(np.concatenate(parts)) for pair, parts in zip(pairs, summary.keys, strict=True)
    }
    cells = {pair: np.divmod(pair_keys, counts[pair[1]]) for pair, pair_keys in keys.items()}
    pattern = BlockPattern(counts, tuple(factor.width for factor in factors), cells)
    centres, centrings = [], []
    for sums, intercepts in zip(summary.column_sums, summary.intercepts, strict=True):
        centres.append(sums / summary.row_count * bool(intercepts))
        centrings.append(np.eye(len(sums)))
        centrings[-1][intercepts[:1]] += centres[-1]
    cell_counts = {(f, f): count for f, count in enumerate(counts)} | {
        pair: len(k) for pair, k in keys.items()
    }
    structure = GroupStructure(factors, cell_counts, tuple(centres), tuple(centrings))
    if keys:
        finders = [_CellFinder(pair, counts, pair_keys) for pair, pair_keys in keys.items()]
        blocks = blocks.map(partial(_add_cells, finders)).persist_partitions()
    return blocks, structure, pattern


@dataclass(slots=True)
class _GroupSummary:
    row_count: int
    column_sums: list[Array]
    intercepts: list[list[int]]
    keys: list[list[Array]]

    def merge(self, other: _GroupSummary) -> _GroupSummary:
        sums = [a + b for a, b in zip(self.column_sums, other.column_sums, strict=True)]
        keys = [_merge_keys(a + b) for a, b in zip(self.keys, other.keys, strict=True)]
        return replace(self, row_count=self.row_count + other.row_count, column_sums=sums, keys=keys)


def _summarize_groups(counts: tuple[int, ...], grouped: GroupedBlock) -> _GroupSummary:
    columns = [group.columns for group in grouped.groups]
    return _GroupSummary(
        grouped.block.size,
        [np.array([0.0 if c is None else c.sum(dtype=float) for c in group]) for group in columns],
        [[index for index, column in enumerate(group) if column is None] for group in columns],
        [
            [_sort_unique(_compute_keys(grouped, pair, counts))]
            for pair in combinations(range(len(counts)), 2)
        ],
    )


def _merge_keys(parts: list[Array]) -> list[Array]:
    """Deduplicate whenever the size has doubled, which keeps the total cost linear."""
    is_doubled = sum(map(len, parts)) > 2 * len(parts[0])
    return [_sort_unique(np.concatenate(parts))] if is_doubled else parts


def _sort_unique(keys: Array) -> Array:
    """Return `np.unique(keys)`, which hashes and is several times slower."""
    keys = np.sort(keys)
    return keys[np.diff(keys, prepend=-1) > 0]


def _compute_keys(grouped: GroupedBlock, pair: FactorPair, counts: tuple[int, ...]) -> Array:
    first, second = (grouped.groups[factor].codes.astype(np.intp) for factor in pair)
    return first * counts[pair[1]] + second


class _CellFinder:
    def __init__(self, pair: FactorPair, counts: tuple[int, ...], keys: Array) -> None:
        self.pair, self.counts, self.keys = pair, counts, keys
        self.dtype = np.min_scalar_type(len(keys))
        self.lookup: Array | None = None
        if keys[-1] < MAX_LOOKUP_SIZE:
            self.lookup = np.empty(keys[-1] + 1, self.dtype)
            self.lookup[keys] = np.arange(len(keys))

    def find_cells(self, grouped: GroupedBlock) -> Array:
        keys = _compute_keys(grouped, self.pair, self.counts)
        return self.keys.searchsorted(keys).astype(self.dtype) if self.lookup is None else self.lookup[keys]


def _add_cells(finders: list[_CellFinder], grouped: GroupedBlock) -> GroupedBlock:
    return grouped._replace(cells=tuple(finder.find_cells(grouped) for finder in finders))


def _multiply(values: Array, column: Array | None) -> Array:
    return values if column is None else values * column
