"""Gather the rows of each cluster or matched set, from any source, into rectangular chunks.

Clusters of equal size share a chunk, so that arithmetic within clusters is vectorised across them.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from glmform.arrays import Array
from glmform.data.sources import MemorySource
from glmform.design import DesignLayout, take_values
from glmform.errors import validate_result_size
from glmform.models.blocks import RowRange, split_row_ranges
from glmform.models.groups import GroupIndex
from glmform.models.model import Model
from glmform.optimize import Block


@dataclass(eq=False)
class ClusterChunk:
    """Clusters of one size. The block's rows, reshaped to `shape`, have a column for each cluster."""

    block: Block
    clusters: Array
    """Each column's cluster code."""
    times: Array
    """The time codes, of `shape` and ascending within each column; zeros without a time variable."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.times.shape

    @cached_property
    def time_patterns(self) -> tuple[Array, Array]:
        """The distinct columns of `times`, as rows, and each cluster's index among them."""
        if (self.times == self.times[:, :1]).all():
            return self.times[:, :1].T, np.zeros(len(self.clusters), dtype=np.intp)
        return np.unique(self.times.T, axis=0, return_inverse=True)


def gather_clusters(
    model: Model, clusters: GroupIndex, times: GroupIndex | None = None, *, expand_frequencies: bool = False
) -> MemorySource[ClusterChunk]:
    """Return the rows of positive weight by cluster. With `expand_frequencies`, rows are repeated."""
    totals, layout = model.response_summary.totals, model.layout
    row_count = totals.observations if expand_frequencies else totals.rows
    validate_result_size("The rows gathered by cluster", row_count, len(layout.dense_columns) + 4)
    read_range = partial(_read_range, layout, clusters, times, expand_frequencies)
    ranges = split_row_ranges(model.rows, layout).collect_results(read_range, ordered=False)
    blocks, cluster_codes, time_codes = zip(*ranges, strict=True)
    block, codes, visits = Block.stack(blocks), np.concatenate(cluster_codes), np.concatenate(time_codes)
    sizes = np.bincount(codes)
    cluster_ranks = np.argsort(np.argsort(sizes, kind="stable"))
    order = np.argsort(cluster_ranks[codes] * (int(visits.max()) + 1) + visits, kind="stable")
    chunk_indices, start = [], 0
    for size, cluster_count in zip(*np.unique(sizes[sizes > 0], return_counts=True), strict=True):
        indices = order[start : start + size * cluster_count].reshape(cluster_count, size)
        chunk_count = min(-(-indices.size // layout.block_rows), int(cluster_count))
        chunk_indices += [np.ascontiguousarray(part.T) for part in np.array_split(indices, chunk_count)]
        start += indices.size
    source = MemorySource(chunk_indices, model.rows.threads if block.size > layout.block_rows else 1)
    return source.map(lambda rows: ClusterChunk(block.take(rows.ravel()), codes[rows[0]], visits[rows]))


def _read_range(
    layout: DesignLayout,
    clusters: GroupIndex,
    times: GroupIndex | None,
    expand_frequencies: bool,
    row_range: RowRange,
) -> tuple[Block, Array, Array]:
    block, rows = row_range.build_block(layout), slice(row_range.start, row_range.stop)
    values = [take_values(variable, rows) for variable in row_range.rows.values]
    codes = clusters.compute_codes(values)
    visits = np.zeros(block.size, np.int32) if times is None else times.compute_codes(values)
    if block.total_weight is None:
        return block, codes, visits
    indices = np.flatnonzero(block.total_weight)
    if expand_frequencies and block.frequencies is not None:
        indices, block.frequencies = indices.repeat(block.frequencies[indices].astype(np.intp)), None
    return block.take(indices), codes[indices], visits[indices]
