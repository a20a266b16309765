"""The meat of a sandwich, U'U for whitened scores U, and its product with the bread."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from glmform.arrays import Array
from glmform.inference.covariances import sum_covariances
from glmform.inference.robust.whitening import Whitener
from glmform.models import Covariance, FittedModel, add_arrays

ABSORBED_ZERO_TOLERANCE = 1e-18
"""An absorbed level's sum of squared scores is rounding error below this fraction of the meat's trace."""


class Meat(NamedTuple):
    """The blocks of U'U, where U has dense columns and then the sparse columns of an absorbed factor."""

    dense_block: Array
    cross_block: Array
    absorbed_block: sparse.csr_array
    gradient: Array
    """The sum of the whitened scores, which is zero at an exact solution."""

    @staticmethod
    def from_scores(dense: Array, absorbed: sparse.csr_array, gradient: Array) -> Meat:
        """Return the meat of scores that have a row for each independent unit."""
        if not absorbed.shape[1]:
            return Meat(dense.T @ dense, np.empty((0, dense.shape[1])), sparse.csr_array((0, 0)), gradient)
        return Meat(dense.T @ dense, absorbed.T @ dense, sparse.csr_array(absorbed.T @ absorbed), gradient)

    def merge(self, other: Meat) -> Meat:
        return Meat(*add_arrays(self, other))

    @property
    def trace(self) -> float:
        return float(self.dense_block.trace() + self.absorbed_block.diagonal().sum())


class SandwichTerm(NamedTuple):
    """B M B' for one clustering, and the whitened variance below which it is numerically zero."""

    covariance: Covariance
    zero_threshold: float


def compute_zero_threshold(trace: float, gradient: Array, estimate: FittedModel) -> float:
    """Return a bound on the whitened variance in a direction in which every unit's exact score is zero.

    By the Cauchy-Schwarz inequality, the error of convergence adds at most the squared Newton decrement,
    `gradient @ gradient`. The cap is for Firth's and leverage-adjusted scores, whose sum is not zero.
    """
    scale = min(estimate.dispersion, abs(estimate.deviance) / estimate.nobs)
    convergence_error = min(100 * float(gradient @ gradient), 1e-8 * scale)
    return max(convergence_error, 1e-14 * trace, 1e-20 * estimate.dispersion)


def spans_several_levels(absorbed: sparse.csr_array) -> bool:
    """Return whether any row has entries in more than one column of the absorbed factor."""
    return bool((np.diff(absorbed.indptr) > 1).any())


def build_sandwich_term(meat: Meat, whitener: Whitener, estimate: FittedModel) -> SandwichTerm:
    """Return B M B'. The meat is materialized only if units span several levels of an absorbed factor."""
    threshold = compute_zero_threshold(meat.trace, meat.gradient, estimate)
    dense_block, cross_block, absorbed_block, _ = meat
    if not len(cross_block):
        covariance = _build_dense_sandwich(dense_block, whitener, threshold)
    elif spans_several_levels(absorbed_block):
        full_meat = np.block([[dense_block, cross_block.T], [cross_block, absorbed_block.toarray()]])
        covariance = whitener.unwhiten_root(_factorize_semidefinite(full_meat))
    else:
        covariance = _build_arrowhead_sandwich(meat, whitener)
    return SandwichTerm(covariance, threshold)


def _build_dense_sandwich(meat: Array, whitener: Whitener, threshold: float) -> Covariance:
    """Give the meat the eigenvalue -`threshold` on its null space.

    A prediction or contrast in that space then has a negative variance, and so no standard error, in place
    of a standard error that is rounding error.
    """
    root = _factorize_semidefinite(meat)
    root = root[:, np.square(root).max(axis=0, initial=0) > threshold]
    if root.shape[1] == len(meat):
        return whitener.unwhiten_root(root)
    null_space = linalg.qr(root)[0][:, root.shape[1] :]
    return sum_covariances(
        [whitener.unwhiten_root(root)], [whitener.unwhiten_root(null_space * threshold**0.5)]
    )


def _build_arrowhead_sandwich(meat: Meat, whitener: Whitener) -> Covariance:
    """Return the sandwich of a meat whose absorbed block is diagonal, keeping that block as a diagonal."""
    root, diagonal = _factorize_semidefinite(meat.dense_block), meat.absorbed_block.diagonal()
    # A level's scores sum to zero if it has one row, or lies within one cluster.
    is_nonzero = diagonal > ABSORBED_ZERO_TOLERANCE * meat.trace
    if not is_nonzero.any():
        return whitener.unwhiten_root(root)
    # With dense_block = L L' and cross_block = H L', the meat is [L; H][L; H]' + diag(diagonal) - H H'.
    loadings = np.linalg.lstsq(root, meat.cross_block.T)[0].T * is_nonzero[:, None]
    positive_part = whitener.unwhiten_root(np.vstack([root, loadings]))
    positive_part.diagonal[whitener.absorbed_indices] = whitener.absorbed_scales**2 * diagonal * is_nonzero
    return sum_covariances([positive_part], [whitener.unwhiten_root(np.vstack([0 * root, loadings]))])


def _factorize_semidefinite(matrix: Array) -> Array:
    """Return L of full column rank with L L' = `matrix`, by Cholesky factorization with complete pivoting."""
    if not matrix.size:
        return matrix
    triangle, pivots, rank, _ = linalg.lapack.dpstrf(matrix, lower=True)
    return np.tril(triangle[:, :rank])[np.argsort(pivots)]
