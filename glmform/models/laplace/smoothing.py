"""Quadratic penalties sum_j lambda_j S_j, reparameterized as spherical random effects.

On the range space of the penalties, the QR factorization of the stacked roots sqrt(lambda_j) R_j gives
coordinates in which the total penalty is the identity. Its determinant then drops out of the criterion, and
smoothing parameters of very different sizes lose no accuracy (compare Wood 2011, appendix B).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from scipy import linalg

from glmform.arrays import Array

PENALTY_RANK_TOLERANCE = 1e-12
# This keeps lambda finite, where a term has about this many penalized degrees of freedom.
MIN_RELATIVE_VARIANCE = 1e-8
# An infinite lambda is always a stationary point, so a search does not start at one.
MIN_GIVEN_START = 0.3


@dataclass(frozen=True, eq=False)
class SmoothPenalty:
    """Positive semidefinite `matrices` on design `columns`, each with its own smoothing parameter.

    The matrices may overlap and be rank-deficient. Different penalties must have disjoint columns.
    """

    columns: Array
    matrices: tuple[Array, ...]
    start: Array | None = None
    """Starting values of the smoothing parameters, given for every penalty or for none."""

    def split_space(self) -> tuple[Array, Array]:
        """Return orthonormal bases of the range space and the null space of the total penalty."""
        eigenvalues, vectors = np.linalg.eigh(
            sum(matrix / np.linalg.norm(matrix) for matrix in self.matrices)
        )
        is_penalized = eigenvalues > PENALTY_RANK_TOLERANCE * eigenvalues[-1]
        return vectors[:, is_penalized], vectors[:, ~is_penalized]


class WhitenedPenalties(NamedTuple):
    """The penalties at some smoothing parameters."""

    whitening: Array
    """Takes spherical coordinates to range-space coordinates."""
    matrices: list[Array]
    """lambda_j S_j in the spherical coordinates `slices[j]`. They add up to the identity."""


class SmoothingParameters:
    """The map from the optimizer's t to lambda = lambda_0 / sinh(t)^2.

    For large t it is logarithmic, and an infinite lambda is the ordinary point t = 0, at which Newton's
    method converges quadratically. At lambda_0 the least penalized direction is shrunk by half.
    """

    def __init__(self, penalties: Sequence[SmoothPenalty], ranges: Sequence[Array], gram: Array) -> None:
        """`ranges` holds each penalty's range space, and `gram` the information in those coordinates."""
        ends = accumulate((basis.shape[1] for basis in ranges), initial=0)
        self.term_slices = [slice(*pair) for pair in pairwise(ends)]
        self.size = len(gram)
        self.roots = [
            [_compute_root(basis.T @ matrix @ basis) for matrix in penalty.matrices]
            for penalty, basis in zip(penalties, ranges, strict=True)
        ]
        self.slices = [part for part, roots in zip(self.term_slices, self.roots, strict=True) for _ in roots]
        scales, starts = [], []
        for part, root in zip(self.slices, (root for roots in self.roots for root in roots), strict=True):
            inverse = root.T / np.square(root).sum(axis=1)
            eigenvalues = np.linalg.eigvalsh(inverse.T @ gram[part, part] @ inverse)
            eigenvalues = eigenvalues[eigenvalues > PENALTY_RANK_TOLERANCE * eigenvalues[-1]]
            scales.append(eigenvalues[-1] if len(eigenvalues) else 1.0)
            starts.append(scales[-1] / np.median(eigenvalues) if len(eigenvalues) else 0.0)
        self.scales, self.start = np.array(scales), np.arcsinh(np.sqrt(starts))
        if given := [penalty.start for penalty in penalties if penalty.start is not None]:
            self.start = np.arcsinh(np.sqrt(self.scales / np.concatenate(given))).clip(MIN_GIVEN_START)

    def compute_lambdas(self, parameters: Array) -> Array:
        return self.scales / (np.sinh(parameters) ** 2 + MIN_RELATIVE_VARIANCE)

    def compute_log_derivatives(self, parameters: Array) -> tuple[Array, Array]:
        """Return the first and the second derivative of each log(lambda) in its t."""
        variances = np.sinh(parameters) ** 2 + MIN_RELATIVE_VARIANCE
        first = -np.sinh(2 * parameters) / variances
        return first, first**2 - 2 * np.cosh(2 * parameters) / variances

    def whiten_penalties(self, parameters: Array) -> WhitenedPenalties:
        whitening, matrices = np.zeros((self.size, self.size)), []
        scales = iter(np.sqrt(self.compute_lambdas(parameters)))
        for part, roots in zip(self.term_slices, self.roots, strict=True):
            stacked = np.concatenate([next(scales) * root for root in roots])
            if len(roots) == 1 and len(stacked) == stacked.shape[1]:  # The rows are orthogonal.
                whitening[part, part] = stacked.T / np.square(stacked).sum(axis=1)
                matrices.append(np.eye(len(stacked)))
                continue
            # Sorted rows and pivoted columns make Householder QR row-wise stable (Cox and Higham 1998).
            order = np.argsort(-abs(stacked).max(axis=1))
            q, r, pivots = linalg.qr(stacked[order], mode="economic", pivoting=True)
            whitening[part.start + pivots, part] = linalg.solve_triangular(r, np.eye(len(r)))
            row_blocks = np.split(q[np.argsort(order)], np.cumsum([len(root) for root in roots[:-1]]))
            matrices += [row_block.T @ row_block for row_block in row_blocks]
        return WhitenedPenalties(whitening, matrices)


def _compute_root(matrix: Array) -> Array:
    """Return R with orthogonal rows, as many as the rank, such that R'R = `matrix`."""
    eigenvalues, vectors = np.linalg.eigh(matrix)
    is_positive = eigenvalues > PENALTY_RANK_TOLERANCE * eigenvalues[-1]
    return (vectors[:, is_positive] * np.sqrt(eigenvalues[is_positive])).T
