"""The cluster-robust sandwich, whose scores are summed within clusters (Liang and Zeger 1986).

HC2 and HC3 are the bias reductions of Bell and McCaffrey (2002).
"""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from scipy import sparse

from glmform.arrays import Array
from glmform.design import Matrix
from glmform.errors import GLMError, format_truncated_list
from glmform.inference.diagnostics.influence import FULL_LEVERAGE, compute_working_quantities
from glmform.inference.robust.clusters import ClusteredBlock, Clustering
from glmform.inference.robust.meat import (
    ABSORBED_ZERO_TOLERANCE,
    Meat,
    SandwichTerm,
    build_sandwich_term,
    compute_zero_threshold,
    spans_several_levels,
)
from glmform.inference.robust.whitening import Whitener, split_block
from glmform.models import Block, Estimate
from glmform.models.groups import KeyIndex, find_distinct

MAX_BATCH_ENTRIES = 2**23
"""Clusters are summed in batches of this many entries, one pass each, so that memory is bounded."""
MAX_ROOT_ENTRIES = 64_000_000
MAX_LEVERAGE_OPERATIONS = 2e10


class ClusterSums(NamedTuple):
    """A dense and a sparse matrix, each with a row for each of the clusters in `codes`."""

    codes: Array
    dense: Array
    absorbed: sparse.csr_array

    def compute_gradient(self) -> Array:
        return np.append(self.dense.sum(axis=0), self.absorbed.sum(axis=0) if self.absorbed.shape[1] else [])


def compute_cluster_sandwich(
    estimate: Estimate, whitener: Whitener, clustering: Clustering, leverage_power: float
) -> SandwichTerm:
    """Return the sandwich of one clustering, with residuals multiplied by (I - H)^-`leverage_power`."""
    cluster_count = len(clustering.labels)
    batches = iterate_cluster_scores(estimate, whitener, clustering, leverage_power)
    if cluster_count < len(whitener.absorbed_indices):
        scores = stack_sums(list(batches))
        if scores.absorbed.power(2).sum() <= ABSORBED_ZERO_TOLERANCE * np.square(scores.dense).sum():
            # Each level lies within one cluster, so its scores sum to zero.
            scores = scores._replace(absorbed=sparse.csr_array(scores.absorbed.shape))
        elif spans_several_levels(scores.absorbed):
            # With fewer clusters than levels, the scores are a narrower root than the meat's Cholesky factor.
            _validate_root_size(whitener, cluster_count)
            root = np.hstack([scores.dense, scores.absorbed.toarray()]).T
            trace = float(np.square(root).sum())
            threshold = compute_zero_threshold(trace, scores.compute_gradient(), estimate)
            return SandwichTerm(whitener.unwhiten_root(root), threshold)
        batches = iter([scores])

    def compute_meat(scores: ClusterSums) -> Meat:
        if spans_several_levels(scores.absorbed):
            _validate_root_size(whitener, cluster_count)
        return Meat.from_scores(scores.dense, scores.absorbed, scores.compute_gradient())

    return build_sandwich_term(reduce(Meat.merge, map(compute_meat, batches)), whitener, estimate)


def _validate_root_size(whitener: Whitener, cluster_count: int) -> None:
    column_count = len(whitener.bread.root)
    if column_count * min(column_count, cluster_count) > MAX_ROOT_ENTRIES:
        raise GLMError(
            f"{cluster_count:,} clusters span several levels of the largest factor, in a model of "
            f"{column_count:,} columns. The sandwich exceeds the limit of {MAX_ROOT_ENTRIES:,} entries. "
            "Cluster by that factor, or by groups of its levels, which has no such limit."
        )


def iterate_cluster_scores(
    estimate: Estimate, whitener: Whitener, clustering: Clustering, leverage_power: float = 0.0
) -> Iterator[ClusterSums]:
    """Yield the whitened scores of the clusters in batches, each from one pass over the rows."""
    dense_count, cluster_count = whitener.dense_count, len(clustering.labels)
    width = dense_count + len(whitener.absorbed_indices)
    if leverage_power and cluster_count * width**3 > MAX_LEVERAGE_OPERATIONS:
        raise GLMError(
            f"HC2 and HC3 factorize a matrix for each cluster. With {cluster_count:,} clusters and {width:,} "
            f"columns, clusters times columns cubed exceeds the limit of {MAX_LEVERAGE_OPERATIONS:.0e}. "
            "Use type='HC1'."
        )
    batch_size = max(MAX_BATCH_ENTRIES // max(4 * width**2 if leverage_power else dense_count, 1), 1)
    for start in range(0, cluster_count, batch_size):
        batch = range(cluster_count)[start : start + batch_size]
        if not leverage_power:
            yield _sum_batch(partial(_sum_scores, estimate, whitener), dense_count, clustering, batch)
            continue
        sums = _sum_batch(partial(_sum_cross_products, estimate, whitener), 2 * width, clustering, batch)
        products = sums.dense.reshape(len(batch), 2 * width, width + 1)
        scores = _adjust_for_leverage(products, leverage_power, clustering.labels[batch.start : batch.stop])
        yield ClusterSums(sums.codes, scores[:, :dense_count], sparse.csr_array(scores[:, dense_count:]))


def _sum_batch(
    sum_chunk: Callable[[Block, Array], ClusterSums], width: int, clustering: Clustering, batch: range
) -> ClusterSums:
    """Sum over the rows of the clusters in `batch`. Each block returns only the clusters that it contains."""

    def sum_block(clustered: ClusteredBlock) -> list[ClusterSums]:
        block, codes, _ = clustered
        indices = np.flatnonzero((batch.start <= codes) & (codes < batch.stop))
        block, codes = block if len(indices) == block.size else block.take(indices), codes[indices]
        return [sum_chunk(chunk, codes[rows]) for chunk, rows in split_block(block, width)]

    def merge_sums(first: list[ClusterSums], second: list[ClusterSums]) -> list[ClusterSums]:
        # Consolidating only after the list has doubled keeps the work linear in the rows.
        is_small = sum(len(sums.codes) for sums in first + second) <= 2 * len(batch)
        return first + second if is_small else [_consolidate_sums(first + second)]

    return _consolidate_sums(clustering.blocks.map_reduce(sum_block, merge_sums))


def stack_sums(sums: list[ClusterSums]) -> ClusterSums:
    """Concatenate the rows of several sums."""
    codes, dense, absorbed = zip(*sums, strict=True)
    return ClusterSums(np.concatenate(codes), np.vstack(dense), sparse.vstack(absorbed, "csr"))


def _consolidate_sums(sums: list[ClusterSums]) -> ClusterSums:
    if len(sums) == 1:
        return sums[0]
    codes, dense, absorbed = stack_sums(sums)
    observed, indicators = _build_indicators(codes)
    return ClusterSums(observed, indicators @ dense, _sum_sparse_rows(indicators, absorbed))


def _sum_sparse_rows(indicators: sparse.csc_array, rows: sparse.csr_array) -> sparse.csr_array:
    return sparse.csr_array(indicators @ rows if rows.shape[1] else (indicators.shape[0], 0))


def _build_indicators(codes: Array) -> tuple[Array, sparse.csc_array]:
    """Return the distinct `codes`, and the clusters by rows matrix that sums each cluster's rows."""
    observed = find_distinct(codes)
    inverse = KeyIndex(observed).find_indices(codes)
    entries = (np.ones(len(codes)), inverse, np.arange(len(codes) + 1, dtype=inverse.dtype))
    return observed, sparse.csc_array(entries, (len(observed), len(codes)))


@np.errstate(all="ignore")
def _sum_scores(estimate: Estimate, whitener: Whitener, block: Block, codes: Array) -> ClusterSums:
    """Return Z's for each cluster."""
    matrix = block.matrix.materialize_block()
    scores = estimate.compute_row_scores(block, matrix)
    scores = scores if block.frequencies is None else scores * block.frequencies
    observed, indicators = _build_indicators(codes)
    absorbed = _sum_sparse_rows(indicators, whitener.whiten_absorbed(matrix, scores))
    dense = np.zeros((len(observed), whitener.dense_count))
    for root, row_scores in zip(whitener.roots, scores, strict=True):
        indicators.data = row_scores
        dense += _multiply_cluster_totals(indicators, matrix, root)
    return ClusterSums(observed, dense, absorbed)


def _multiply_cluster_totals(indicators: sparse.csc_array, matrix: Matrix, root: Array) -> Array:
    """Return (C X) R. Summing by cluster first takes fewer operations than whitening each row."""
    layout, cluster_count = matrix.layout, indicators.shape[0]
    totals = np.reshape([indicators @ column for column in matrix.dense], (len(matrix.dense), cluster_count))
    product = totals.T @ (root[layout.dense_columns] if layout.categorical_blocks else root)
    for block, multiplier in zip(layout.categorical_blocks, matrix.multipliers, strict=True):
        entries = indicators.data if multiplier is None else indicators.data * multiplier
        shape = (cluster_count, layout.code_cardinalities[block.code])
        table = sparse.coo_array((entries, (indicators.indices, matrix.codes[block.code])), shape)
        by_cell = block.contrasts @ root[block.columns]
        is_small = shape[0] * shape[1] <= 4 * len(entries)
        product += np.reshape((table.toarray() if is_small else table) @ by_cell, product.shape)
    return product


@np.errstate(all="ignore")
def _sum_cross_products(estimate: Estimate, whitener: Whitener, block: Block, codes: Array) -> ClusterSums:
    """Return Z'[Z s] stacked above Z'W[Z s] for each cluster, flattened."""
    working = compute_working_quantities(estimate, block)
    absorbed = whitener.whiten_absorbed(working.matrix, np.ones((1, block.size)))
    z = np.hstack([whitener.whiten_dense(working.matrix)[0].T, absorbed.toarray()])
    counts = (working.weights > 0) * (1.0 if block.frequencies is None else block.frequencies)
    left = np.hstack([z, z * working.weights[:, None]]) * counts[:, None]
    right = np.column_stack([z, working.scores])
    order = np.argsort(codes, kind="stable")
    observed, starts = np.unique(codes[order], return_index=True)
    products = np.empty((len(observed), left.shape[1] * right.shape[1]))
    for product, rows in zip(products, np.split(order, starts[1:]), strict=False):
        product[:] = (left[rows].T @ right[rows]).ravel()
    return ClusterSums(observed, products, sparse.csr_array((len(observed), 0)))


def _adjust_for_leverage(products: Array, power: float, labels: Array) -> Array:
    """Return Z'(I - H)^-power s for each cluster's H = Z Z'W, from p by p matrices only.

    It equals Z's + Z'Z f(Z'WZ) Z'Ws, where f(h) = ((1 - h)^-power - 1) / h.
    """
    unweighted, weighted = np.split(products, 2, axis=1)
    leverages, eigenvectors = np.linalg.eigh(weighted[:, :, :-1])
    if (is_singular := (leverages > FULL_LEVERAGE).any(axis=1)).any():
        listed = format_truncated_list(labels[is_singular].tolist())
        raise GLMError(
            "HC2 and HC3 are undefined, because the leverage is 1 in the "
            f"cluster{'s' * int(is_singular.sum() > 1)} {listed}: "
            "some coefficient depends on one cluster only. Use type='HC1'."
        )
    leverages = leverages.clip(1e-30)
    multipliers = np.expm1(-power * np.log1p(-leverages)) / leverages
    correction = eigenvectors @ (multipliers[:, :, None] * (eigenvectors.mT @ weighted[:, :, -1:]))
    return (unweighted[:, :, -1:] + unweighted[:, :, :-1] @ correction)[:, :, 0]
