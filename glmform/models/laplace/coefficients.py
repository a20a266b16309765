"""Well-conditioned coordinates for the coefficients of K linear predictors on one design matrix.

The coordinates are, in order: the penalties' range spaces, the unpenalized directions of predictor 0, and
each further predictor. Unpenalized directions are orthonormal in X'X, so that nothing depends on units.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate, pairwise

import numpy as np
from scipy import linalg

from glmform.arrays import Array
from glmform.data.sources import Source
from glmform.design import DesignLayout, Matrix, assemble_gram
from glmform.models.laplace.groups import GroupedBlock
from glmform.models.laplace.smoothing import SmoothPenalty
from glmform.optimize import Block, add_arrays

# A direction that keeps less than this fraction of its sum of squares is computed row by row instead.
PIVOT_TOLERANCE = 1e-6
ALIASING_TOLERANCE = 1e-24
# The null space of a penalty is known to fewer digits than a column.
PENALIZED_ALIASING_TOLERANCE = 1e-14
# The length of a unit step in the predictor. It is long, so the optimizer's step limit does not bind.
COORDINATE_SCALE = 300.0


@dataclass(frozen=True, eq=False)
class CoefficientBasis:
    """The affine map from coordinates to the coefficients of X's columns and of the derived columns X V."""

    layout: DesignLayout
    directions: Array
    """V, p by d."""
    origin: Array
    """p + d by K."""
    transforms: tuple[Array, ...]
    """For each predictor, p + d by its number of coordinates."""
    log_jacobian: float
    """The log-determinant of the unpenalized part of predictor 0."""
    aliased: tuple[int, ...]
    """For each aliased unpenalized direction, the index of its penalty; -1 for a plain column."""

    @cached_property
    def slices(self) -> list[slice]:
        ends = accumulate((transform.shape[1] for transform in self.transforms), initial=0)
        return [slice(*pair) for pair in pairwise(ends)]

    @cached_property
    def used_columns(self) -> list[Array]:
        return [np.flatnonzero(transform.any(axis=1)) for transform in self.transforms]

    @property
    def size(self) -> int:
        return self.slices[-1].stop

    def compute_coefficients(self, coordinates: Array) -> Array:
        """Return the p + d by K coefficients."""
        changes = [
            transform @ coordinates[part]
            for transform, part in zip(self.transforms, self.slices, strict=True)
        ]
        return self.origin + np.transpose(changes)

    def remove_derived_columns(self, coefficients: Array) -> Array:
        """Return the equivalent coefficients of X's own columns."""
        return coefficients[: self.layout.width] + self.directions @ coefficients[self.layout.width :]


def load_matrix(block: Block, directions: Array) -> Matrix:
    """Return the block's matrix with its derived columns."""
    return (
        block.matrix.materialize_block().append_columns(directions)
        if directions.size
        else block.matrix.materialize_block()
    )


def assemble_dense_gram(layout: DesignLayout, sums: list[Array]) -> Array:
    gram = assemble_gram(layout, sums)
    return gram.dense_block if gram.is_in_order else gram.multiply_vectors(np.eye(gram.width))


def build_coefficient_basis(
    blocks: Source[GroupedBlock],
    layout: DesignLayout,
    columns: Sequence[Array],
    penalties: Sequence[SmoothPenalty],
    start: Array,
    information_scale: float,
) -> tuple[CoefficientBasis, Array, list[Array], Array]:
    """Build the coordinates for the free `columns` of each predictor.

    Args:
        blocks: The rows.
        layout: The layout of X.
        columns: The free columns of each predictor.
        penalties: The penalties on predictor 0.
        start: The p by K starting coefficients.
        information_scale: The information in predictor 0 of a row of unit weight.

    Returns:
        The basis, the coordinates of `start`, each penalty's range space, and the approximate information
        in the range-space coordinates given the unpenalized ones.
    """
    identity, spaces = np.eye(layout.width), [penalty.split_space() for penalty in penalties]
    penalized = np.concatenate([np.empty(0, np.intp), *(penalty.columns for penalty in penalties)])
    plain = [columns[0][~np.isin(columns[0], penalized)], *columns[1:]]
    candidates = [identity[:, indices] for indices in plain]
    embeddings = [identity[:, penalty.columns] for penalty in penalties]
    range_space = np.hstack(
        [identity[:, :0], *(e @ space[0] for e, space in zip(embeddings, spaces, strict=True))]
    )
    candidates[0] = np.hstack(
        [candidates[0], *(e @ space[1] for e, space in zip(embeddings, spaces, strict=True))]
    )
    owners = np.repeat(np.arange(-1, len(spaces)), [len(plain[0]), *(space[1].shape[1] for space in spaces)])
    tolerance = PENALIZED_ALIASING_TOLERANCE if penalties else ALIASING_TOLERANCE
    directions, gram, total_weight, results = _orthonormalize_columns(blocks, layout, candidates, tolerance)

    range_space = np.pad(range_space, ((0, directions.shape[1]), (0, 0)))
    unpenalized, pivots = results[0]
    cross = unpenalized.T @ gram @ range_space
    # The floor keeps lambda on the data's scale for a smooth that the unpenalized columns determine.
    range_gram = range_space.T @ gram @ range_space * (1 + PIVOT_TOLERANCE) - cross.T @ cross
    range_gram *= information_scale
    scale = COORDINATE_SCALE * np.sqrt(total_weight)
    first_scale = scale / np.sqrt(information_scale)
    transforms = (np.hstack([range_space, unpenalized * first_scale]), *(scale * t for t, _ in results[1:]))
    origin = np.pad(start, ((0, directions.shape[1]), (0, 0)))
    coordinates = np.zeros(sum(transform.shape[1] for transform in transforms))
    coordinates[: range_space.shape[1]] = range_space.T @ origin[:, 0]
    origin[:, 0] -= range_space @ coordinates[: range_space.shape[1]]
    log_jacobian = float(np.log(first_scale / pivots[pivots > 0]).sum())
    aliased = tuple(owners[pivots == 0].tolist())
    basis = CoefficientBasis(layout, directions, origin, transforms, log_jacobian, aliased)
    return basis, coordinates, [space[0] for space in spaces], range_gram


def _orthonormalize_columns(
    blocks: Source[GroupedBlock], layout: DesignLayout, candidates: list[Array], tolerance: float
) -> tuple[Array, Array, float, list[tuple[Array, Array]]]:
    """Run Gram-Schmidt on each set of `candidates`, with a second pass over the rows where digits cancel.

    Returns:
        The directions of the derived columns, the Gram matrix with them, the total weight, and for each set
        its orthonormal vectors and every candidate's residual norm, which is 0 if it is aliased.
    """
    directions = np.empty((layout.width, 0))
    gram, total_weight = _compute_gram(blocks, layout, directions)
    norms = [np.einsum("ij,ij->j", vectors, gram @ vectors) for vectors in candidates]
    results = [
        _run_gram_schmidt(v, gram, PIVOT_TOLERANCE * n) for v, n in zip(candidates, norms, strict=True)
    ]
    directions = np.hstack([vectors[:, pivots == 0] for vectors, pivots in results])
    if directions.size:
        gram, _ = _compute_gram(blocks, layout, directions)
        derived = iter(np.eye(len(gram))[layout.width :])
        for index, (vectors, pivots) in enumerate(results):
            order = np.argsort(pivots == 0, kind="stable")
            accurate = np.pad(vectors[:, pivots > 0], ((0, directions.shape[1]), (0, 0)))
            extended = np.column_stack([accurate, *(next(derived) for _ in pivots[pivots == 0])])
            limits = np.where(pivots > 0, 0.0, tolerance * norms[index])[order]
            vectors, corrections = _run_gram_schmidt(extended, gram, limits)
            pivots[order] = np.where(pivots > 0, pivots, 1.0)[order] * corrections
            results[index] = np.empty_like(vectors), pivots
            results[index][0][:, order] = vectors
    results = [(vectors[:, pivots > 0], pivots) for vectors, pivots in results]
    is_used = np.hstack([vectors for vectors, _ in results]).any(axis=1)
    is_used[: layout.width] = True
    results = [(vectors[is_used], pivots) for vectors, pivots in results]
    return directions[:, is_used[layout.width :]], gram[np.ix_(is_used, is_used)], total_weight, results


def _run_gram_schmidt(vectors: Array, gram: Array, limits: Array) -> tuple[Array, Array]:
    """Orthonormalize `vectors` in the inner product `gram`, from left to right, and return their norms too.

    A residual whose squared norm is at most its limit is left unnormalized, with a norm of 0.
    """
    inner = vectors.T @ gram @ vectors
    triangle, has_failed = linalg.lapack.dpotrf(inner)
    if not has_failed and (triangle.diagonal() ** 2 > limits).all():
        return vectors @ np.linalg.inv(triangle), triangle.diagonal().copy()
    transform, norms = np.eye(len(inner)), np.zeros(len(inner))
    for column in range(len(inner)):
        basis = transform[:, norms > 0]
        transform[:, column] -= basis @ (inner[column] @ basis)
        squared_norm = transform[:, column] @ inner @ transform[:, column]
        if squared_norm > max(limits[column], 1e-14 * inner[column, column]):
            norms[column] = np.sqrt(squared_norm)
            transform[:, column] /= norms[column]
    return vectors @ transform, norms


def _compute_gram(
    blocks: Source[GroupedBlock], layout: DesignLayout, directions: Array
) -> tuple[Array, float]:
    total_weight, *sums = blocks.map_reduce(partial(_sum_gram, directions), add_arrays)
    return assemble_dense_gram(layout, sums), float(total_weight)


def _sum_gram(directions: Array, grouped: GroupedBlock) -> list[Array]:
    weights = grouped.block.total_weight
    weights = np.ones(grouped.block.size) if weights is None else weights
    return [np.asarray(weights.sum()), *load_matrix(grouped.block, directions).compute_gram(weights)]
