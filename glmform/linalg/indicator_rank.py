"""The rank and the null space of the indicator matrix of several factors.

Each connected component of two factors gives a null vector, which adds a constant to one factor's effects
and subtracts it from the other's. For two factors there are no others (Abowd, Creecy and Kramarz 2002).
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
lazy from scipy.sparse import csgraph

from glmform.arrays import Array
from glmform.linalg.indicator_gram import IndicatorGram, Stage
from glmform.linalg.indicators import Indicators

MAX_DENSE_SIZE = 1_000
PIVOT_TOLERANCE = 1e-10


class IndicatorRank(NamedTuple):
    """The rank of D or an upper bound on it, and a random vector in the null space that was found."""

    rank: int
    null_vector: Array


def compute_indicator_rank(indicators: Indicators) -> IndicatorRank:
    """Return the exact rank for two factors, or for few levels outside the largest factor."""
    factor_count, rng = len(indicators.codes), np.random.default_rng(0)
    if factor_count == 1:
        return IndicatorRank(indicators.width, np.zeros(indicators.width))
    if factor_count > 2 and indicators.width - indicators.level_counts[0] <= MAX_DENSE_SIZE:
        return _factorize_schur_complement(indicators, rng)
    vectors = _build_component_vectors(indicators)
    if factor_count > 2 and vectors.shape[1] <= MAX_DENSE_SIZE:
        gram = (vectors.T @ vectors).toarray()
        nullity = _factorize_with_pivoting(gram, gram.diagonal())[2]
    else:
        nullity = _count_tree_components(indicators)
    return IndicatorRank(indicators.width - nullity, vectors @ rng.uniform(1, 2, vectors.shape[1]))


def _build_component_vectors(indicators: Indicators) -> sparse.csc_array:
    blocks, starts = [], indicators.starts
    for (a, b), (first, second) in indicators.components.items():
        rows = np.concatenate([starts[a] + np.arange(len(first)), starts[b] + np.arange(len(second))])
        entries = np.repeat([1.0, -1.0], [len(first), len(second)])
        shape = (indicators.width, second.max() + 1)
        blocks.append(sparse.csc_array((entries, (rows, np.concatenate([first, second]))), shape))
    return sparse.hstack(blocks, format="csc")


def _count_tree_components(indicators: Indicators) -> int:
    """Count the components along a maximum spanning tree of the factors, whose vectors are independent."""
    counts = np.zeros((len(indicators.codes),) * 2)
    for pair, (_, labels) in indicators.components.items():
        counts[pair] = labels.max() + 1
    return int(-csgraph.minimum_spanning_tree(-counts).sum())


def _factorize_schur_complement(indicators: Indicators, rng: np.random.Generator) -> IndicatorRank:
    gram = IndicatorGram(indicators, np.ones(indicators.row_count), Stage.MERGED)
    row_counts = indicators.sum_by_level(gram.weights)[gram.eliminated_count :]
    triangle, order, rank = _factorize_with_pivoting(gram.schur.toarray(), row_counts)
    scales = np.sqrt(row_counts[order])
    free = rng.uniform(1, 2, len(order) - rank) * scales[rank:]
    dependent = -linalg.solve_triangular(triangle[:rank, :rank], triangle[:rank, rank:] @ free)
    others = (np.concatenate([dependent, free]) / scales)[np.argsort(order)]
    null_vector = gram.restore_first_factor(np.zeros((indicators.width, 1)), others[:, None])
    return IndicatorRank(gram.eliminated_count + rank, null_vector[:, 0])


def _factorize_with_pivoting(matrix: Array, diagonal: Array) -> tuple[Array, Array, int]:
    """Return the Cholesky factor of `matrix` equilibrated by `diagonal`, the pivot order and the rank."""
    scales = np.sqrt(diagonal)
    scaled = matrix / scales / scales[:, None]
    triangle, pivots, rank, _ = linalg.lapack.dpstrf(scaled, tol=PIVOT_TOLERANCE)
    # LAPACK accepts any positive first pivot.
    return triangle, pivots - 1, int(rank) if scaled.diagonal().max() > PIVOT_TOLERANCE else 0
