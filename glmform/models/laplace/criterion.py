"""Laplace's approximation to the negative log marginal likelihood, with its exact gradient.

With T the `SphericalScaling`, M the information given the effects and x the spherical modes,

    V = -log L(T x) + |x|^2 / 2 + log det(H) / 2,    H = T'MT + I.

Under REML, x also holds the unpenalized coefficients, which |x|^2 and I leave out (Wood 2011). The dependence
of the modes on the parameters enters the gradient through one adjoint solve (Kristensen et al. 2016).

The parameters are, in order: the covariance parameters, the smoothing parameters, the coefficients'
coordinates that are not integrated, and the auxiliary parameters. The last two are the tail of a point.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from glmform.arrays import Array
from glmform.linalg.block_matrix import BlockMatrix, multiply_blocks
from glmform.linalg.elimination_plan import EliminationPlan
from glmform.models.laplace.covariances import CovarianceParameters
from glmform.models.laplace.modes import MODE_TOLERANCE, Modes, SphericalScaling, find_modes
from glmform.models.laplace.passes import DerivativeSource, OuterDerivatives, RowPasses
from glmform.models.laplace.quadrature import PosteriorMeans, integrate_levels
from glmform.models.laplace.smoothing import SmoothingParameters


@dataclass(eq=False)
class Evaluation:
    """The criterion at some parameters, with the intermediate results that its curvature needs."""

    parameters: Array
    value: float
    gradient: Array
    modes: Modes
    point: Array
    """The point of `modes` after the last Newton step."""
    scaling: SphericalScaling
    penalty_matrices: list[Array]
    derivatives: OuterDerivatives
    spherical_covariance: BlockMatrix
    triangle_gradients: list[Array]
    """For each covariance term, the gradient in every entry of L, the upper triangle included."""
    log_lambda_gradient: Array


@dataclass(frozen=True, eq=False)
class LaplaceCriterion:
    """The criterion on one source of derivatives."""

    source: DerivativeSource
    plan: EliminationPlan
    covariances: CovarianceParameters
    smoothing: SmoothingParameters
    offset: float
    """Added to the value: under REML, the normalization of the flat prior."""
    quadrature_points: int = 1
    mode_tolerance: float = MODE_TOLERANCE

    @cached_property
    def smoothing_slice(self) -> slice:
        return slice(self.covariances.size, self.covariances.size + len(self.smoothing.start))

    @property
    def variance_count(self) -> int:
        """The number of covariance and smoothing parameters."""
        return self.smoothing_slice.stop

    def build_scaling(self, parameters: Array) -> tuple[SphericalScaling, list[Array]]:
        """Return T, and each penalty's matrix in spherical coordinates."""
        pattern, size = self.plan.pattern, self.smoothing.size
        dense_matrix = np.eye(self.plan.dense_count)
        dense_matrix[:size, :size], matrices = self.smoothing.whiten_penalties(
            parameters[self.smoothing_slice]
        )
        factors = self.covariances.build_factors(parameters)
        return SphericalScaling(pattern, factors, dense_matrix, pattern.size + size), matrices

    def build_point(self, parameters: Array, start: Array) -> Array:
        """Return the integrated entries of `start`, followed by the others from `parameters`."""
        return np.concatenate([start[: self.plan.size], parameters[self.variance_count :]])

    @np.errstate(all="ignore")
    def evaluate(self, parameters: Array, start: Array, with_corner: bool = True) -> Evaluation | None:
        """Evaluate the criterion, searching for the modes from `start`. Return None where it is undefined."""
        scaling, penalty_matrices = self.build_scaling(parameters)
        modes = find_modes(
            self.source, self.plan, scaling, self.build_point(parameters, start), self.mode_tolerance
        )
        if modes is None:
            return None
        covariance = modes.factorization.compute_selected_inverse()
        means = self._compute_posterior_means(modes, scaling, covariance)
        weighted = covariance if self.quadrature_points == 1 else covariance.scale(1.0)
        if weighted is not covariance:
            weighted.blocks[0, 0] *= means.variance_weights
        inverse = scaling.transform_covariance(weighted)
        outer = self.source.compute_outer(modes.point, modes.derivatives, inverse, with_corner)

        # The modes move by -H^-1 B for a unit change of a parameter, so they contribute B' adjoint.
        mode_gradient = scaling.multiply_transposed(outer.determinant_gradient) - means.spherical_score
        adjoint, last_step = modes.factorization.solve(np.column_stack([-mode_gradient, modes.score])).T
        direction = np.zeros(len(modes.point))
        direction[: scaling.size] = scaling.multiply(adjoint)
        indirect = outer.determinant_gradient + outer.multiply_information(direction)

        triangle_gradients = self._differentiate_triangles(modes, scaling, weighted, means, indirect, adjoint)
        log_lambda_gradient = self._differentiate_penalties(modes, covariance, penalty_matrices, adjoint)
        dense_gradient = (indirect - outer.score)[self.plan.pattern.size :] - means.score_change
        slopes, _ = self.smoothing.compute_log_derivatives(parameters[self.smoothing_slice])
        by_term = [
            gradient[term.rows, term.cols] * term.compute_slopes(parameters)
            for term, gradient in zip(self.covariances.terms, triangle_gradients, strict=True)
        ]
        gradient = np.concatenate(
            [*by_term, log_lambda_gradient * slopes, dense_gradient[self.plan.dense_count :]]
        )
        value = means.value - outer.constant + modes.factorization.log_determinant / 2 + self.offset
        value += float((mode_gradient + modes.score / 2) @ last_step)
        if not math.isfinite(value + gradient.sum()):
            return None
        point = modes.point.copy()
        point[: scaling.size] += scaling.multiply(last_step)
        return Evaluation(
            parameters,
            value,
            gradient,
            modes,
            point,
            scaling,
            penalty_matrices,
            outer,
            covariance,
            triangle_gradients,
            log_lambda_gradient,
        )

    def _compute_posterior_means(
        self, modes: Modes, scaling: SphericalScaling, covariance: BlockMatrix
    ) -> PosteriorMeans:
        if self.quadrature_points > 1 and isinstance(self.source, RowPasses):
            variances, scale = covariance.blocks[0, 0][0, 0], scaling.factors[0][0, 0]
            return integrate_levels(
                self.source, modes.point, modes.spherical, variances, scale, self.quadrature_points
            )
        scores, effects = map(self.plan.pattern.split_vectors, (modes.derivatives.score, modes.spherical))
        moments = [score.dot(effect.T) for score, effect in zip(scores, effects, strict=True)]
        return PosteriorMeans(modes.penalized_deviance / 2, modes.score, moments, 0.0, 1.0)

    def _differentiate_triangles(
        self,
        modes: Modes,
        scaling: SphericalScaling,
        covariance: BlockMatrix,
        means: PosteriorMeans,
        indirect: Array,
        adjoint: Array,
    ) -> list[Array]:
        """Return the gradient in each term's L."""
        traces = _differentiate_determinant(modes.derivatives.information, scaling, covariance)
        vectors = map(
            self.plan.pattern.split_vectors, (indirect, modes.spherical, modes.derivatives.score, adjoint)
        )
        gradients = [
            trace - moments + by_effect.dot(effects.T) - scores.dot(adjoints.T)
            for trace, moments, by_effect, effects, scores, adjoints in zip(
                traces, means.score_moments, *vectors, strict=True
            )
        ]
        return [term.loading.T @ gradients[term.factor][:, term.columns] for term in self.covariances.terms]

    def _differentiate_penalties(
        self, modes: Modes, covariance: BlockMatrix, matrices: list[Array], adjoint: Array
    ) -> Array:
        """Return the gradient in log(lambda): (x'S x + tr(H^-1 S) - tr(S)) / 2, plus the modes' part."""
        spherical, adjoint = modes.spherical[self.plan.pattern.size :], adjoint[self.plan.pattern.size :]
        excess = covariance.corner - np.eye(len(spherical))
        return np.array(
            [
                (spherical[part] / 2 + adjoint[part]) @ matrix @ spherical[part]
                + np.vdot(excess[part, part], matrix) / 2
                for part, matrix in zip(self.smoothing.slices, matrices, strict=True)
            ]
        )


def _differentiate_determinant(
    information: BlockMatrix, scaling: SphericalScaling, covariance: BlockMatrix
) -> list[Array]:
    """Return the gradient of log det(H) / 2 in each factor's matrix at constant M: its blocks of M T H^-1."""
    pattern, factors = scaling.pattern, scaling.factors
    border = information.border[:, : len(scaling.dense_matrix)].dot(scaling.dense_matrix)
    parts = zip(pattern.split_vectors(border), pattern.split_vectors(covariance.border), strict=True)
    gradients = [left.dot(right.T) for left, right in parts]
    for (a, b), block in information.blocks.items():
        inverse = covariance.blocks[a, b]
        scaled = multiply_blocks(np.eye(len(block)), block, factors[b])
        gradients[a] += scaled.reshape(len(block), -1).dot(inverse.reshape(len(block), -1).T)
        if a != b:
            gradients[b] += np.einsum(
                "ijn,ikn->jk", multiply_blocks(factors[a].T, block, np.eye(len(factors[b]))), inverse
            )
    return gradients
