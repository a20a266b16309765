"""The inner problem: the conditional modes of the random effects and of the integrated coefficients."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from glmform.arrays import Array
from glmform.linalg.block_cholesky import BlockCholesky
from glmform.linalg.block_matrix import BlockMatrix, BlockPattern
from glmform.linalg.elimination_plan import EliminationPlan
from glmform.models.laplace.passes import DerivativeSource, InnerDerivatives
from glmform.optimize.newton import Step
from glmform.optimize.penalized import PenalizedNewton, QuadraticModel

# The length of the last Newton step, in standard errors. The criterion corrects for it to first order.
MODE_TOLERANCE = 1e-4
MAX_MODE_ITERATIONS = 100


@dataclass(frozen=True, eq=False)
class SphericalScaling:
    """The linear map T from spherical variables x to the integrated entries of a point.

    The first `penalized_size` entries of x are standard normal, and the others have a flat prior.
    """

    pattern: BlockPattern
    factors: list[Array]
    dense_matrix: Array
    penalized_size: int

    @property
    def size(self) -> int:
        return self.pattern.size + len(self.dense_matrix)

    def multiply(self, vectors: Array) -> Array:
        return self._apply(self.factors, self.dense_matrix, vectors)

    def multiply_transposed(self, vectors: Array) -> Array:
        return self._apply([factor.T for factor in self.factors], self.dense_matrix.T, vectors)

    def solve(self, vector: Array) -> Array:
        return self._apply(list(map(np.linalg.inv, self.factors)), np.linalg.inv(self.dense_matrix), vector)

    def transform_covariance(self, covariance: BlockMatrix) -> BlockMatrix:
        """Return T C T'."""
        return covariance.transform([factor.T for factor in self.factors], self.dense_matrix.T)

    def _apply(self, factors: list[Array], dense_matrix: Array, vectors: Array) -> Array:
        tail = dense_matrix.dot(vectors[self.pattern.size : self.size])
        return np.concatenate([self.pattern.multiply_factors(factors, vectors), tail])


class Modes(NamedTuple):
    """The minimum of the penalized deviance."""

    point: Array
    spherical: Array
    penalized_deviance: float
    score: Array
    """Of the penalized log-likelihood in the spherical variables. It is nearly 0."""
    derivatives: InnerDerivatives
    factorization: BlockCholesky


@dataclass(slots=True)
class _ModeSearch:
    """The likelihood and the `SubproblemSolver` of one run of `PenalizedNewton`."""

    source: DerivativeSource
    plan: EliminationPlan
    scaling: SphericalScaling
    outer_entries: Array
    factorization: BlockCholesky | None = None
    is_modified: bool = False

    def build_point(self, spherical: Array) -> Array:
        return np.concatenate([self.scaling.multiply(spherical), self.outer_entries])

    def evaluate_likelihood(self, spherical: Array) -> QuadraticModel[InnerDerivatives] | None:
        derivatives = self.source.compute_inner(self.build_point(spherical))
        if derivatives is None:
            return None
        penalized = spherical[: self.scaling.penalized_size]
        score = self.scaling.multiply_transposed(derivatives.score)
        score[: len(penalized)] -= penalized
        return QuadraticModel(
            spherical, derivatives.deviance, score, derivatives, float(penalized @ penalized)
        )

    def compute_step(self, iterate: QuadraticModel[InnerDerivatives]) -> Step:
        if self.factorization is None or not self.source.is_quadratic:
            self.factorization = self._factorize(iterate.information)
            self.is_modified = self.factorization is None
        if self.factorization is None:
            self.factorization = self._factorize(
                self.source.compute_inner(self.build_point(iterate.coef), True)
            )
        if self.factorization is None:
            return Step(iterate.score, np.nan)
        change = self.factorization.solve(iterate.score)
        return Step(change, float(change @ iterate.score))

    def _factorize(self, derivatives: InnerDerivatives | None) -> BlockCholesky | None:
        if derivatives is None:
            return None
        matrix = derivatives.information.transform(self.scaling.factors, self.scaling.dense_matrix)
        matrix.add_identity(self.scaling.penalized_size - self.plan.pattern.size)
        try:
            return BlockCholesky(self.plan, matrix)
        except np.linalg.LinAlgError:
            return None


def find_modes(
    source: DerivativeSource,
    plan: EliminationPlan,
    scaling: SphericalScaling,
    start: Array,
    tol: float = MODE_TOLERANCE,
) -> Modes | None:
    """Run Newton's method from the point `start`. Return None unless it reaches a strict local minimum."""
    search = _ModeSearch(source, plan, scaling, start[scaling.size :])
    method = PenalizedNewton(search.evaluate_likelihood, search, tol=tol)
    result = method.minimize_from(scaling.solve(start), MAX_MODE_ITERATIONS)
    if result is None or not result.converged or search.factorization is None or search.is_modified:
        return None
    last = result.iterate
    point = search.build_point(last.coef)
    return Modes(point, last.coef, last.objective, last.score, last.information, search.factorization)
