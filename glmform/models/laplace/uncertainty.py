"""The joint uncertainty of the coefficients, the random effects and the variance parameters."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from glmform.arrays import Array
from glmform.linalg.block_cholesky import BlockCholesky
from glmform.linalg.block_matrix import BlockMatrix, FactorPair, multiply_blocks
from glmform.linalg.elimination_plan import EliminationPlan
from glmform.linalg.spectral import decompose_equilibrated
from glmform.models.laplace.search import Iterate

MIN_RELATIVE_EIGENVALUE = 1e-10
MAX_SOLUTION_ENTRIES = 2**22


class JointRoot(NamedTuple):
    """Errors of estimation as linear functions of the same r standard normal variables."""

    coefficients: Array
    point: Array
    parameters: Array


def compute_point_root(iterate: Iterate, hessian: Array, indices: Array) -> tuple[Array, Array]:
    """Return the errors of the point and of the parameters, of which only `indices` are uncertain.

    The first variables stand for the integrated coefficients, and the others for the parameters. The
    covariance of the point is C + J H^-1 J' (Kass and Steffey 1989), less that of the effects given the rest.
    """
    covariance, scaling = iterate.evaluation.spherical_covariance, iterate.evaluation.scaling
    inner_count = len(covariance.corner)
    parameters = np.zeros((len(hessian), inner_count + len(indices)))
    parameters[indices, inner_count:] = compute_inverse_root(hessian[np.ix_(indices, indices)])
    point = iterate.curvature.jacobian @ parameters
    spherical = np.concatenate([covariance.border, covariance.corner]) @ compute_inverse_root(
        covariance.corner
    )
    point[: scaling.size, :inner_count] = scaling.multiply(spherical)
    return point, parameters


def compute_inverse_root(matrix: Array) -> Array:
    """Return F such that F F' is the inverse of `matrix` on the directions of positive curvature.

    F is symmetric up to the scale of its rows.
    """
    eigenvalues, vectors, scales = decompose_equilibrated(matrix)
    is_positive = eigenvalues > MIN_RELATIVE_EIGENVALUE
    return (
        vectors[:, is_positive]
        / np.sqrt(eigenvalues[is_positive])
        @ vectors[:, is_positive].T
        / scales[:, None]
    )


@dataclass(eq=False)
class EffectPrecision:
    """The precision of the spherical effects given the coefficients, and each factor's scaling `roots`."""

    matrix: BlockMatrix
    roots: list[Array]

    @cached_property
    def factorization(self) -> BlockCholesky:
        return BlockCholesky(EliminationPlan(self.matrix.pattern, 0), self.matrix)

    def compute_cross_covariances(self, pair: FactorPair, first: Array, second: Array) -> Array:
        """Return the k_a by k_b by n covariances between the levels `first` of a and `second` of b."""
        pattern, (a, b) = self.matrix.pattern, pair
        if pattern.level_counts[a] < pattern.level_counts[b]:
            return self.compute_cross_covariances((b, a), second, first).swapaxes(0, 1)
        levels, inverse = np.unique(second, return_inverse=True)
        covariances = np.empty((pattern.widths[a], pattern.widths[b], len(first)))
        chunk_size = max(MAX_SOLUTION_ENTRIES // pattern.size, 1)
        for start in range(0, len(levels), chunk_size):
            chunk = levels[start : start + chunk_size]
            rows = np.flatnonzero((inverse >= start) & (inverse < start + chunk_size))
            for column in range(pattern.widths[b]):
                units = np.zeros((pattern.size, len(chunk)))
                units[
                    pattern.slices[b].start + column * pattern.level_counts[b] + chunk, np.arange(len(chunk))
                ] = 1
                solution = self.factorization.solve(units)[pattern.slices[a]].reshape(
                    pattern.widths[a], -1, len(chunk)
                )
                covariances[:, column, rows] = solution[:, first[rows], inverse[rows] - start]
        return multiply_blocks(self.roots[a], covariances, self.roots[b].T)
