"""Symbolic analysis for the Cholesky factorization of a `BlockMatrix`.

The largest factor's block is block-diagonal, and is eliminated first. A factor in which all eliminated
factors are nested stays block-diagonal, so it is eliminated next. The remainder is dense. See Bates, Alday
and Kokandakar (2025), Mixed-model log-likelihood evaluation via a blocked Cholesky factorization.

In elimination order the indices are: the eliminated factors, the other factors that couple to them sparsely,
and the tail, which holds the densely coupled factors and the dense indices.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from glmform.arrays import Array
from glmform.linalg.block_matrix import BlockPattern, FactorPair

# Above this fraction of nonzero blocks, BLAS on dense columns is faster than sparse products.
MIN_DENSE_FRACTION = 0.1
MAX_CHUNK_PRODUCTS = 2**21
# Index arrays for up to this many products are stored; larger ones are recomputed in each factorization.
MAX_STORED_PRODUCTS = 2**24


class ProductChunk(NamedTuple):
    """The pairs e <= f of sparse entries in the same level, for a range of `entries`, in CSR form."""

    entries: slice
    pointers: Array
    partners: Array
    """Entry f, counted from the start of `entries`."""
    positions: Array
    """The storage position of (the column of e, the column of f)."""


@dataclass(slots=True)
class Stage:
    """An eliminated factor. Its storage holds the k by k by L diagonal, then k by E sparse entries."""

    indices: slice
    width: int
    level_count: int
    levels: Array
    columns: Array
    """The level and the column of each sparse entry, in lexicographic order."""
    pointers: Array
    """The first sparse entry of each level."""
    position: int
    chunks: list[ProductChunk] | None = None

    @property
    def sparse_position(self) -> int:
        return self.position + self.width**2 * self.level_count

    def get_diagonal(self, storage: Array) -> Array:
        return storage[self.position : self.sparse_position].reshape(self.width, self.width, -1)

    def get_sparse(self, storage: Array) -> Array:
        return storage[self.sparse_position :][: self.width * len(self.levels)].reshape(self.width, -1)


class EliminationPlan:
    """The elimination order, and the position of each upper-triangular entry in one flat array.

    The constructor allocates nothing of the size of the remainder, so that callers can check
    `remainder_size`.
    """

    def __init__(self, pattern: BlockPattern, dense_count: int) -> None:
        self.pattern, self.dense_count, self.size = pattern, dense_count, pattern.size + dense_count
        eliminated, sparse_factors, dense_factors = _order_factors(pattern)
        self.remainder_factors = sparse_factors + dense_factors
        sizes = [part.stop - part.start for part in pattern.slices]
        order = eliminated + self.remainder_factors
        self.starts = [sum(sizes[other] for other in order[: order.index(f)]) for f in range(len(order))]
        self.permutation = np.concatenate(
            [
                *(pattern.slices[f].start + np.arange(sizes[f]) for f in order),
                np.arange(pattern.size, self.size),
            ]
        )
        self.remainder_start = sum(sizes[factor] for factor in eliminated)
        self.tail_start = self.remainder_start + sum(sizes[factor] for factor in sparse_factors)
        self.remainder_size, self.tail_size = self.size - self.remainder_start, self.size - self.tail_start
        self.stages: list[Stage] = []
        position = self.size * self.tail_size
        for rank, factor in enumerate(eliminated):
            stage = self._build_stage(factor, eliminated[rank + 1 :] + sparse_factors, position)
            position = stage.sparse_position + stage.width * len(stage.levels)
            self.stages.append(stage)
        self.remainder_position = position
        self.storage_size = position + self.remainder_size**2
        self.positions: dict[FactorPair, Array] = {}
        for pair in pattern.pairs:
            rows, columns = pattern.compute_indices(pair, self.starts)
            self.positions[pair] = self._locate(np.minimum(rows, columns), np.maximum(rows, columns))

    def get_tail(self, storage: Array) -> Array:
        """Return the view of all rows by the tail's columns."""
        return storage[: self.size * self.tail_size].reshape(self.size, self.tail_size)

    def get_remainder(self, storage: Array) -> Array:
        return storage[self.remainder_position :].reshape(self.remainder_size, self.remainder_size)

    def iter_product_chunks(self, stage: Stage) -> Iterator[ProductChunk]:
        """Yield the products of sparse entries that the elimination of `stage` needs."""
        if stage.chunks is None:
            counts = np.diff(stage.pointers)
            # An entry is also multiplied by the tail, and the chunk size bounds that memory too.
            totals = np.cumsum(counts * (counts + 1) // 2 + counts * self.tail_size)
            cuts = totals.searchsorted(np.arange(MAX_CHUNK_PRODUCTS, totals[-1], MAX_CHUNK_PRODUCTS))
            ends = np.unique([0, *stage.pointers[cuts], len(stage.levels)])
            chunks = (self._build_chunk(stage, slice(*pair)) for pair in pairwise(ends))
            if counts @ (counts + 1) // 2 > MAX_STORED_PRODUCTS:
                return chunks
            stage.chunks = list(chunks)
        return iter(stage.chunks)

    def _build_stage(self, factor: int, later_factors: list[int], position: int) -> Stage:
        pattern, start = self.pattern, self.starts[factor]
        width, level_count = pattern.widths[factor], pattern.level_counts[factor]
        keys = [np.empty(0, dtype=np.intp)]
        for other in later_factors:
            levels, other_levels = _get_cells(pattern, factor, other)
            offsets = self.starts[other] + pattern.level_counts[other] * np.arange(pattern.widths[other])
            keys += [levels * self.size + other_levels + offset for offset in offsets]
        levels, columns = np.divmod(np.sort(np.concatenate(keys)), self.size)
        pointers = levels.searchsorted(np.arange(level_count + 1))
        indices = slice(start, start + width * level_count)
        return Stage(indices, width, level_count, levels, columns, pointers, position)

    def _build_chunk(self, stage: Stage, entries: slice) -> ProductChunk:
        columns, ranks = stage.columns[entries], np.arange(entries.stop - entries.start)
        counts = stage.pointers[stage.levels[entries] + 1] - entries.start - ranks
        pointers = np.concatenate([[0], np.cumsum(counts)])
        partners = np.arange(pointers[-1])
        partners -= np.repeat(pointers[:-1] - ranks, counts)
        positions = columns.take(partners)
        if stage is self.stages[-1]:
            positions += np.repeat(self._locate_in_remainder(columns, 0), counts)
        else:
            positions = self._locate(np.repeat(columns, counts), positions)
        return ProductChunk(entries, pointers, partners, positions)

    def _locate_in_remainder(self, rows: Array, columns: Array | int) -> Array:
        start = self.remainder_start
        return (rows - start) * self.remainder_size + (columns + self.remainder_position - start)

    def _locate(self, rows: Array, columns: Array) -> Array:
        """Return the storage positions of entries with `rows <= columns`."""
        in_tail = columns >= self.tail_start
        tail_positions = rows * self.tail_size + (columns - self.tail_start)
        if in_tail.all():
            return tail_positions
        positions = np.where(in_tail, tail_positions, self._locate_in_remainder(rows, columns))
        for stage in self.stages:
            start, stop, count = stage.indices.start, stage.indices.stop, stage.level_count
            in_stage = (rows >= start) & (rows < stop) & ~in_tail
            components, levels = np.divmod(rows[in_stage] - start, count)
            partners = columns[in_stage]
            entries = (stage.levels * self.size + stage.columns).searchsorted(levels * self.size + partners)
            positions[in_stage] = np.where(
                partners < stop,
                stage.position + components * stage.width * count + partners - start,
                stage.sparse_position + components * len(stage.levels) + entries,
            )
        return positions


def _get_cells(pattern: BlockPattern, first: int, second: int) -> tuple[Array, Array]:
    return pattern.cells[first, second] if first < second else pattern.cells[second, first][::-1]


def _order_factors(pattern: BlockPattern) -> tuple[list[int], list[int], list[int]]:
    """Return the eliminated, the sparsely coupled and the densely coupled factors."""
    counts = pattern.level_counts
    order = sorted(range(len(counts)), key=lambda factor: -counts[factor] * pattern.widths[factor])
    eliminated, sparse_factors, dense_factors = order[:1], [], []
    for factor in order[1:]:
        levels = [_get_cells(pattern, earlier, factor)[0] for earlier in eliminated]
        if len(levels[0]) >= MIN_DENSE_FRACTION * counts[order[0]] * counts[factor]:
            dense_factors.append(factor)
        elif all(np.bincount(earlier_levels).max() == 1 for earlier_levels in levels):
            eliminated.append(factor)
        else:
            sparse_factors.append(factor)
    return eliminated, sparse_factors, dense_factors
