"""Algebra on covariances in factored form: sums, linear maps and quadratic forms."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import linalg, sparse

from glmform.arrays import Array
from glmform.models import Covariance
from glmform.models.protocols import ContrastMatrix

CANCELLATION_TOLERANCE = 1e-11
"""A variance that a subtraction reduces below this fraction of itself is rounding error."""


def sum_covariances(added: Sequence[Covariance], subtracted: Sequence[Covariance] = ()) -> Covariance:
    """Return the sum of the covariances in `added` minus the sum of those in `subtracted`."""
    signed_roots = [term.signed_roots for term in added] + [term.signed_roots[::-1] for term in subtracted]
    positive_roots, negative_roots = zip(*signed_roots, strict=True)
    diagonal = np.sum([term.diagonal for term in added] + [-term.diagonal for term in subtracted], axis=0)
    negative_count = sum(root.shape[1] for root in negative_roots)
    return Covariance(np.hstack([*positive_roots, *negative_roots]), diagonal, negative_count)


def transform_covariance(covariance: Covariance, contrast_matrix: ContrastMatrix) -> Covariance:
    """Return the covariance of L b. An absorbed coefficient that only one row of L uses stays diagonal."""
    # A sparse product ignores the NaN of a parameter that L does not use.
    rows, diagonal = sparse.csr_array(contrast_matrix), covariance.diagonal
    root = rows @ covariance.root
    if not diagonal.any():
        return Covariance(root, np.zeros(len(root)), covariance.subtracted)
    is_shared = (diagonal != 0) & (np.bincount(rows.indices, minlength=len(diagonal)) > 1)
    unshared = Covariance(root, rows.power(2) @ np.where(is_shared, 0, diagonal), covariance.subtracted)
    positive, negative = (
        Covariance(rows[:, indices].toarray() * np.sqrt(abs(diagonal[indices])), np.zeros(len(root)))
        for indices in map(np.flatnonzero, (is_shared & (diagonal > 0), is_shared & (diagonal < 0)))
    )
    return sum_covariances([unshared, positive], [negative])


@np.errstate(all="ignore")
def compute_inverse_quadratic_form(values: Array, covariance: Covariance, rank_tolerance: float) -> float:
    """Return v' V^-1 v, or NaN unless V is positive definite.

    It is computed from the root of V, which avoids squaring the condition number. V is singular if the
    ratio of the extreme singular values of its equilibrated root is below `rank_tolerance`.
    """
    (positive_root, negative_root), diagonal = covariance.signed_roots, covariance.diagonal
    if not np.isfinite(covariance.root).all() or np.count_nonzero(diagonal <= 0) > positive_root.shape[1]:
        return math.nan
    negative_indices = np.flatnonzero(diagonal < 0)
    diagonal_root = np.zeros((len(values), len(negative_indices)))
    diagonal_root[negative_indices, np.arange(len(negative_indices))] = np.sqrt(-diagonal[negative_indices])
    vectors = np.column_stack([values, negative_root, diagonal_root])
    whitened = _whiten_vectors(vectors, positive_root, diagonal, rank_tolerance)
    if whitened is None:
        return math.nan
    # Woodbury identity: with V = P - L L' and P whitened to I, V^-1 = I + L (I - L'L)^-1 L'.
    whitened_values, downdate = whitened[:, 0], whitened[:, 1:]
    statistic = float(whitened_values @ whitened_values)
    if not downdate.size:
        return statistic
    left_vectors, singular_values, _ = np.linalg.svd(downdate, full_matrices=False)
    eigenvalues = 1 - singular_values**2
    if eigenvalues[0] <= CANCELLATION_TOLERANCE:
        return math.nan
    return statistic + float(np.square(whitened_values @ left_vectors * singular_values) @ (1 / eigenvalues))


def _whiten_vectors(vectors: Array, root: Array, diagonal: Array, rank_tolerance: float) -> Array | None:
    """Return W with W'W = vectors' P^-1 vectors, or None if P = root root' + max(diagonal, 0) is singular."""
    absorbed_part, vectors, root = _eliminate_absorbed(vectors, root, diagonal)
    if not len(vectors):
        return absorbed_part
    row_norms = np.linalg.norm(root, axis=1, keepdims=True)
    if not row_norms.all():
        return None
    left_vectors, singular_values, _ = np.linalg.svd(root / row_norms, full_matrices=False)
    if singular_values[-1] < singular_values[0] * rank_tolerance:
        return None
    return np.vstack([absorbed_part, left_vectors.T @ (vectors / row_norms) / singular_values[:, None]])


def _eliminate_absorbed(vectors: Array, root: Array, diagonal: Array) -> tuple[Array, Array, Array]:
    """Return the whitened absorbed entries, and the other entries and their root conditional on those."""
    is_absorbed = diagonal > 0
    if not is_absorbed.any():
        return vectors[:0], vectors, root
    scales = np.sqrt(diagonal[is_absorbed, None])
    loadings, scaled, dense_root = (
        root[is_absorbed] / scales,
        vectors[is_absorbed] / scales,
        root[~is_absorbed],
    )
    orthogonal, triangular = np.linalg.qr(np.vstack([loadings, np.eye(loadings.shape[1])]))
    factors = linalg.solve_triangular(triangular, orthogonal[: len(scaled)].T @ scaled)
    whitened = np.vstack([factors, scaled - loadings @ factors])
    return whitened, vectors[~is_absorbed] - dense_root @ factors, dense_root @ orthogonal[len(scaled) :]
