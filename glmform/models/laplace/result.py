"""The maximum of a Laplace-approximate likelihood, and the quantities that inference derives from it."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy import linalg

from glmform.arrays import Array
from glmform.data.sources import with_execution_context
from glmform.linalg.block_cholesky import BlockCholesky
from glmform.linalg.block_matrix import multiply_blocks
from glmform.models.laplace.coefficients import assemble_dense_gram
from glmform.models.laplace.covariances import SINGULAR_TOLERANCE
from glmform.models.laplace.criterion import Evaluation, LaplaceCriterion
from glmform.models.laplace.curvature import compute_curvature
from glmform.models.laplace.likelihood import LaplaceLikelihood
from glmform.models.laplace.passes import RowPasses, add_sums
from glmform.models.laplace.problem import LaplaceProblem
from glmform.models.laplace.search import Iterate, OuterSearch, SearchResult, differentiate_gradient
from glmform.models.laplace.uncertainty import (
    EffectPrecision,
    JointRoot,
    compute_inverse_root,
    compute_point_root,
)
from glmform.threads import limit_blas_threads

FLAT_TOLERANCE = 1e-6


class TermCovariance(NamedTuple):
    """The estimate for one random-effect term."""

    factor: int
    columns: slice
    root: Array
    """F such that F F' is the covariance matrix."""
    is_singular: bool


class Posterior(NamedTuple):
    """The Gaussian approximation to the posterior of predictor 0's p coefficients."""

    root: Array
    """F such that F F' is their covariance, with the random effects integrated out."""
    information: Array
    """X'WX over the dispersion."""
    effect_degrees_of_freedom: list[float]
    """The effective degrees of freedom of each factor's random effects."""


@dataclass(eq=False)
class LaplaceFit:
    """The result of `fit_laplace`. It refers to the rows.

    Matrices over coefficients have K p rows: those of predictor 0 first, and 0 where not estimated.
    """

    problem: LaplaceProblem
    passes: RowPasses
    criterion: LaplaceCriterion
    search: SearchResult
    lower: Array
    upper: Array

    @property
    def converged(self) -> bool:
        return self.search.converged

    @property
    def log_likelihood(self) -> float:
        """The approximate marginal log-likelihood; under REML, the restricted one."""
        return -self._evaluation.value

    @property
    def deviance(self) -> float:
        """The deviance at the modes, over the dispersion."""
        return self._evaluation.modes.derivatives.deviance

    @property
    def parameters(self) -> Array:
        return self._evaluation.parameters

    @property
    def point(self) -> Array:
        return self._evaluation.point

    @cached_property
    def coefficients(self) -> Array:
        """p by K."""
        extended = self.passes.build_evaluator(self.point).coefficients
        return self._restore_intercepts(self.passes.basis.remove_derived_columns(extended).T).T

    @property
    def auxiliary(self) -> Array:
        return self.point[self.passes.pattern.size + self.passes.basis.size :]

    @property
    def rank(self) -> int:
        """The number of estimated coefficients, penalized ones included."""
        return self.passes.basis.size

    @property
    def smoothing_parameters(self) -> Array:
        """Each penalty matrix's lambda: the prior precision is sum lambda_j S_j, with no dispersion in it."""
        return self.criterion.smoothing.compute_lambdas(self.parameters[self.criterion.smoothing_slice])

    @cached_property
    def term_covariances(self) -> list[TermCovariance]:
        """The covariance of each term, in which a variance on the boundary is exactly 0."""
        variances = self.parameters[: self.criterion.covariances.size]
        variances = np.where(abs(variances) < SINGULAR_TOLERANCE, 0.0, variances)
        return [
            TermCovariance(
                term.factor,
                term.columns,
                term.compute_root(variances if term.is_singular(variances) else self.parameters),
                term.is_singular(variances),
            )
            for term in self.criterion.covariances.terms
        ]

    @cached_property
    def _effect_roots(self) -> list[Array]:
        """For each factor, the matrix that takes spherical effects to those of the columns as given."""
        factors = range(len(self.problem.factors))
        return [linalg.block_diag(*(t.root for t in self.term_covariances if t.factor == f)) for f in factors]

    @cached_property
    def effects(self) -> list[Array]:
        """Each factor's conditional modes, k by L."""
        modes = self._evaluation.modes
        spherical = self.passes.pattern.split_vectors(
            modes.spherical + modes.factorization.solve(modes.score)
        )
        return [root @ part for root, part in zip(self._effect_roots, spherical, strict=True)]

    def compute_effect_covariances(self) -> list[Array]:
        """Return each factor's k by k by L conditional covariances, given the coefficients."""
        covariance, pattern = self._evaluation.spherical_covariance, self.passes.pattern
        explained, covariances = covariance.border @ compute_inverse_root(covariance.corner), []
        for factor, root in enumerate(self._effect_roots):
            part = explained[pattern.slices[factor]].reshape(
                len(root), pattern.level_counts[factor], explained.shape[1]
            )
            spherical = covariance.blocks[factor, factor] - np.einsum("igr,jgr->ijg", part, part)
            covariances.append(multiply_blocks(root, spherical, root.T))
        return covariances

    def build_effect_precision(self) -> EffectPrecision:
        information, factors = (
            self._evaluation.modes.derivatives.information,
            self._evaluation.scaling.factors,
        )
        matrix = information.transform(factors, np.empty((0, 0)))
        matrix.add_identity(0)
        return EffectPrecision(matrix, self._effect_roots)

    def compute_joint_root(self, is_marginal: bool) -> JointRoot:
        """Return the errors from the Hessian over all parameters, or over the coefficients alone."""
        iterate = self.search.iterate
        hessian = self.hessian if is_marginal else iterate.curvature.hessian
        point, parameters = compute_point_root(
            iterate, hessian, self._interior_indices if is_marginal else self._coefficient_indices
        )
        return JointRoot(self._to_coefficients(point[self.passes.pattern.size :]), point, parameters)

    def compute_conditional_root(self) -> Array:
        """Return F such that F F' is the coefficients' covariance given all other parameters.

        With penalties this is the Bayesian covariance. It includes the dispersion.
        """
        return self.compute_joint_root(is_marginal=False).coefficients

    def compute_effect_sensitivities(self, joint: JointRoot) -> list[Array]:
        """Return each factor's k by L by r errors of the modes, for the columns as given."""
        pattern = self.passes.pattern
        errors = pattern.multiply_factors(
            list(map(np.linalg.inv, self.passes.structure.centrings)), joint.point
        )
        shapes = zip(pattern.slices, pattern.widths, pattern.level_counts, strict=True)
        return [errors[part].reshape(width, count, errors.shape[1]) for part, width, count in shapes]

    def compute_root_sensitivities(self, joint: JointRoot, factor: int) -> Array:
        """Return the k by k by r errors of the factor's block-diagonal matrix of its terms' roots."""
        errors = np.zeros((*self._effect_roots[factor].shape, joint.parameters.shape[1]))
        for term in self.criterion.covariances.terms:
            if term.factor == factor:
                triangle = errors[term.columns, term.columns]
                slopes = term.compute_slopes(self.parameters)
                triangle[term.rows, term.cols] = slopes[:, None] * joint.parameters[term.parameters]
                triangle[:] = np.tensordot(term.standardization, triangle, 1)
        return errors

    def find_unidentified_factors(self) -> list[int]:
        """Return the factors in whose variances the criterion is flat at an interior point."""
        terms = [
            t
            for t, c in zip(self.criterion.covariances.terms, self.term_covariances, strict=True)
            if not c.is_singular
        ]
        indices = [index for term in terms for index in range(term.parameters.start, term.parameters.stop)]
        owners = np.array([term.factor for term in terms for _ in term.rows], dtype=int)
        scales = np.maximum(abs(self.parameters[indices]), 1)
        hessian = self.search.iterate.curvature.hessian[np.ix_(indices, indices)] * scales * scales[:, None]
        eigenvalues, vectors = np.linalg.eigh(hessian)
        is_flat = abs(eigenvalues) < FLAT_TOLERANCE
        return np.unique(owners[(abs(vectors[:, is_flat]) > 0.1).any(axis=1)]).tolist()

    @cached_property
    def hessian(self) -> Array:
        """The Hessian of the negative log-likelihood in `parameters`, by differences of its gradient."""
        return self._differentiate_gradient(with_slopes=False)[0]

    @cached_property
    def parameter_covariance(self) -> Array:
        """The inverse of `hessian`, with 0 for a parameter on a bound."""
        root = np.zeros((len(self.parameters), len(self._interior_indices)))
        root[self._interior_indices] = compute_inverse_root(
            self.hessian[np.ix_(*[self._interior_indices] * 2)]
        )
        return root @ root.T

    def compute_auxiliary_errors(self) -> Array:
        """Return the standard errors of the auxiliary parameters; NaN on a bound."""
        variances = self.parameter_covariance.diagonal()[len(self.parameters) - len(self.auxiliary) :]
        return np.sqrt(np.where(variances > 0, variances, np.nan))

    @with_execution_context
    def compute_posterior(self, likelihood: LaplaceLikelihood | None = None) -> Posterior:
        """Return the posterior of predictor 0 given everything else, with the weights of `likelihood`."""
        passes = replace(
            self.passes, likelihood=likelihood or self.problem.likelihood, with_coefficients=True
        )
        task = partial(passes.build_evaluator(self.point).sum_inner, True, False)
        sums, scaling = passes.blocks.map_reduce(task, add_sums), self._evaluation.scaling
        unpenalized = np.eye(passes.basis.slices[0].stop - len(scaling.dense_matrix))
        dense_matrix = linalg.block_diag(scaling.dense_matrix, unpenalized)
        matrix = passes.assemble_inner(sums).information.transform(scaling.factors, dense_matrix)
        matrix.add_identity(self.criterion.smoothing.size)
        plan = self.problem.plan_elimination(passes.pattern, len(dense_matrix))
        covariance, width = BlockCholesky(plan, matrix).compute_selected_inverse(), self.problem.layout.width
        root = passes.basis.transforms[0] @ dense_matrix @ np.linalg.cholesky(covariance.corner)
        return Posterior(
            passes.basis.remove_derived_columns(root),
            assemble_dense_gram(self.problem.layout, sums["corner", 0, 0])[:width, :width],
            [float((1 - covariance.blocks[f, f].diagonal()).sum()) for f in range(len(scaling.factors))],
        )

    def compute_covariance_slopes(self) -> Array:
        """Return the derivatives of F F' = `compute_conditional_root()` along uncorrelated parameters.

        The parameters have unit variance, and slope A stands for F A F'. Satterthwaite's method needs these.
        """
        hessian, slopes = self._differentiate_gradient(with_slopes=True)
        root = compute_inverse_root(hessian)[list(slopes)]
        eigenvalues, vectors = np.linalg.eigh(root @ root.T)
        return np.tensordot((vectors * np.sqrt(eigenvalues.clip(0))).T, np.array(list(slopes.values())), 1)

    @with_execution_context
    def profile_parameter(self, criterion: LaplaceCriterion, start: Array, index: int) -> SearchResult | None:
        """Minimize `criterion` from `start`, with parameter `index` held there."""
        lower, upper = self.lower.copy(), self.upper.copy()
        lower[index] = upper[index] = start[index]
        with limit_blas_threads():
            search = OuterSearch(criterion, lower, upper, self.problem.likelihood.has_dispersion, self.point)
            return search.minimize(start, math.sqrt(self.problem.tol), self.problem.max_iter)

    @property
    def _evaluation(self) -> Evaluation:
        return self.search.iterate.evaluation

    @property
    def _coefficient_indices(self) -> Array:
        return np.arange(self.criterion.variance_count, len(self.parameters) - len(self.auxiliary))

    @property
    def _interior_indices(self) -> Array:
        return np.flatnonzero((self.parameters > self.lower) & (self.parameters < self.upper))

    @with_execution_context
    def _differentiate_gradient(self, with_slopes: bool) -> tuple[Array, dict[int, Array]]:
        def compute_root(iterate: Iterate) -> Array:
            point, _ = compute_point_root(iterate, iterate.curvature.hessian, self._coefficient_indices)
            return point[self.passes.pattern.size :][: self.rank]

        def compute_relative_covariance(evaluation: Evaluation) -> Array:
            root = compute_root(Iterate(evaluation, compute_curvature(self.criterion, evaluation, False)))
            relative = np.linalg.solve(compute_root(self.search.iterate), root)
            return relative @ relative.T

        with limit_blas_threads():
            observe = compute_relative_covariance if with_slopes else None
            return differentiate_gradient(
                self.criterion, self.search.iterate, self.lower, self.upper, observe
            )

    def _to_coefficients(self, changes: Array) -> Array:
        basis = self.passes.basis
        parts = zip(basis.transforms, basis.slices, strict=True)
        by_predictor = [basis.remove_derived_columns(transform @ changes[part]) for transform, part in parts]
        return np.concatenate(list(self._restore_intercepts(np.array(by_predictor))))

    def _restore_intercepts(self, coefficients: Array) -> Array:
        """Subtract the intercept of predictor 0 from all K intercepts, in place."""
        if self.problem.moves_intercept:
            coefficients[:, 0] = coefficients[:, 0] - coefficients[0, 0]
        return coefficients
