"""From a `LaplaceProblem` to its fit: the parameterization, starting values and the search."""

import math
import operator
from dataclasses import replace
from functools import partial

import numpy as np

from glmform.arrays import Array
from glmform.data.sources import with_execution_context
from glmform.errors import DataError
from glmform.models.laplace.coefficients import CoefficientBasis, build_coefficient_basis
from glmform.models.laplace.covariances import build_covariance_parameters
from glmform.models.laplace.criterion import LaplaceCriterion
from glmform.models.laplace.groups import GroupedBlock, index_groups
from glmform.models.laplace.modes import find_modes
from glmform.models.laplace.passes import PointEvaluator, RowPasses, Sums, add_sums
from glmform.models.laplace.problem import LaplaceProblem
from glmform.models.laplace.result import LaplaceFit
from glmform.models.laplace.search import OuterSearch, SearchResult
from glmform.models.laplace.smoothing import SmoothingParameters
from glmform.models.laplace.working_model import WorkingModel
from glmform.optimize import InvalidStartError
from glmform.threads import limit_blas_threads

# Accuracies of the starting values, in standard errors.
START_MODE_TOLERANCE = 10.0
START_TOLERANCE = 1.0
MAX_START_ITERATIONS = 20
MAX_WORKING_MODELS = 4
MAX_SETTLED_CHANGE = 0.5
# The search starts no nearer than this to a variance of 0, which is always a stationary point.
MIN_START_PARAMETER = 0.3
MAX_RESTART_OBSERVATIONS = 5000
RESTART_PARAMETER = 5.0
# A smooth with a parameter under this is weak enough that the criterion may have another local minimum.
MAX_WEAK_SMOOTH_PARAMETER = 3.0
SMOOTHING_RESTART_TOLERANCE = 0.1
MAX_EXACT_RESTART_OBSERVATIONS = 1000
MAX_DISPERSION_RATIO = 1e4
# Beyond the resulting ratio of variances, the Schur complement has too few correct digits.
MAX_EXPANSIONS = 3


@with_execution_context
def fit_laplace(problem: LaplaceProblem, start: Array, previous: LaplaceFit | None = None) -> LaplaceFit:
    """Maximize the approximate marginal likelihood.

    Args:
        problem: The model.
        start: The p by K coefficients, valid without random effects. Those of columns that are not in
            `problem.columns` keep these values.
        previous: A fit with the same rows and grouping factors, whose covariance parameters, effects and
            auxiliary parameters are the starting values.
    """
    with limit_blas_threads(), np.errstate(all="ignore"):
        fitter = _Fitter(problem, start.reshape(problem.layout.width, len(problem.columns)), previous)
        if problem.likelihood.is_quadratic:
            criterion, result = fitter.fit_linear_model()
        else:
            criterion, result = fitter.criterion, fitter.fit_nonlinear_model(previous is None)
        if previous is None and not problem.likelihood.has_spurious_maxima:
            result = fitter.restart_singular_fit(criterion, result)
        if previous is None:
            result = fitter.restart_smoothing(criterion, result)
        return LaplaceFit(problem, fitter.passes, criterion, result, fitter.lower, fitter.upper)


class _Fitter:
    """The criterion of a problem, with the current parameters and point."""

    def __init__(self, problem: LaplaceProblem, start: Array, previous: LaplaceFit | None) -> None:
        self.problem = problem
        if previous is None:
            blocks, structure, pattern = index_groups(problem.blocks, problem.factors)
        else:
            blocks, structure, pattern = (
                previous.passes.blocks,
                previous.passes.structure,
                previous.passes.pattern,
            )
        auxiliary, lower, upper = problem.likelihood.get_auxiliary_range()
        effects = np.zeros(pattern.size)
        if previous is not None:
            auxiliary, effects = previous.auxiliary, previous.point[: pattern.size]
        plain = CoefficientBasis(problem.layout, np.empty((len(start), 0)), start, (), 0.0, ())
        evaluator = PointEvaluator(
            problem.likelihood, structure, plain, pattern.split_vectors(effects), start, auxiliary
        )
        sums = blocks.map_reduce(partial(_sum_start, evaluator), add_sums)
        if not math.isfinite(sums["deviance"]) and effects.any():  # They need not suit the new coefficients.
            effects = np.zeros(pattern.size)
            evaluator = replace(evaluator, effects=pattern.split_vectors(effects))
            sums = blocks.map_reduce(partial(_sum_start, evaluator), add_sums)
        if not math.isfinite(sums["deviance"]):
            raise InvalidStartError(
                "The likelihood is not finite at the starting values. Give valid values in start."
            )
        self.observation_count = sums["observation_count"]
        information_scale = sums["information"] / sums["total_weight"] or 1.0
        basis, coordinates, ranges, gram = build_coefficient_basis(
            blocks, problem.layout, problem.free_columns, problem.penalties, start, information_scale
        )
        smoothing = SmoothingParameters(problem.penalties, ranges, gram)
        if previous is None:
            covariances = build_covariance_parameters(structure, sums["blocks"])
            variances = covariances.estimate_start(pattern.split_vectors(sums["score"]), sums["blocks"])
        else:
            covariances = previous.criterion.covariances
            variances = previous.parameters[: covariances.size]
        dense_count = basis.slices[0].stop if problem.is_reml else smoothing.size
        offset = -basis.log_jacobian - (dense_count - smoothing.size) * math.log(2 * math.pi) / 2
        self.passes = RowPasses(blocks, problem.likelihood, structure, pattern, basis, dense_count > 0)
        plan = problem.plan_elimination(pattern, dense_count)
        self.criterion = LaplaceCriterion(
            self.passes, plan, covariances, smoothing, offset * problem.is_reml, problem.quadrature_points
        )
        self.point = np.concatenate([effects, coordinates, auxiliary])
        self.parameters = np.concatenate([variances, smoothing.start, self.point[plan.size :]])
        self.lower = np.concatenate([np.full(len(self.parameters) - len(lower), -np.inf), lower])
        self.upper = np.concatenate([np.full(len(self.parameters) - len(upper), np.inf), upper])
        if previous is not None:
            self.parameters = self._move_from_zero(self.parameters)

    def minimize(self, criterion: LaplaceCriterion, parameters: Array, point: Array) -> SearchResult | None:
        """Run the search to full accuracy. Return None if the criterion is undefined at the start."""
        search = OuterSearch(criterion, self.lower, self.upper, self.problem.likelihood.has_dispersion, point)
        return search.minimize(parameters, math.sqrt(self.problem.tol), self.problem.max_iter)

    def fit_nonlinear_model(self, is_cold_start: bool) -> SearchResult:
        starts = [(self.parameters, self.point)]
        if is_cold_start and len(self.problem.columns) == 1:
            starts.insert(0, self._improve_start())
        for parameters, point in starts:
            if result := self.minimize(self.criterion, parameters, point):
                return result
        raise InvalidStartError(
            "The conditional modes could not be found at the starting values. They may lie on a bound of "
            "the mean, where Laplace's approximation is undefined. Use the family's default link."
        )

    def restart_singular_fit(self, criterion: LaplaceCriterion, result: SearchResult) -> SearchResult:
        """Search again from large variances, since in a small sample the boundary may be a local minimum."""
        evaluation, covariances = result.iterate.evaluation, criterion.covariances
        is_singular = any(term.is_singular(evaluation.parameters) for term in covariances.terms)
        if not is_singular or self.observation_count > MAX_RESTART_OBSERVATIONS:
            return result
        start = evaluation.parameters.copy()
        start[: covariances.size] = RESTART_PARAMETER * covariances.get_diagonal_mask()
        return self._restart_search(criterion, result, start)

    def restart_smoothing(self, criterion: LaplaceCriterion, result: SearchResult) -> SearchResult:
        """Search again with the weak smooths nearly straight, and then wiggly, for other local minima.

        Except on few rows these searches use the working model, and are completed only if they end elsewhere.
        """
        is_costly = self.problem.factors and self.observation_count > MAX_RESTART_OBSERVATIONS
        has_spurious_maxima = self.problem.factors and self.problem.likelihood.has_spurious_maxima
        if is_costly or has_spurious_maxima or len(self.problem.columns) > 1:
            return result
        part, has_dispersion = criterion.smoothing_slice, self.problem.likelihood.has_dispersion
        for value in (MIN_START_PARAMETER, MAX_WEAK_SMOOTH_PARAMETER):
            parameters, modes = result.iterate.evaluation.parameters, result.iterate.evaluation.modes
            start, current = parameters.copy(), abs(parameters[part])
            is_moved = (current < MAX_WEAK_SMOOTH_PARAMETER) & (abs(current - value) > MAX_SETTLED_CHANGE)
            if not is_moved.any():
                continue
            start[part][is_moved] = value
            is_held = np.arange(len(start)) >= len(start) - len(
                self.problem.likelihood.get_auxiliary_range()[0]
            )
            lower, upper = (np.where(is_held, start, bound) for bound in (self.lower, self.upper))
            model = WorkingModel(modes.point, modes.derivatives, 0.0, self.observation_count, has_dispersion)
            is_small = self.observation_count <= MAX_EXACT_RESTART_OBSERVATIONS
            search = OuterSearch(
                criterion if is_small else replace(criterion, source=model),
                lower,
                upper,
                has_dispersion,
                modes.point,
            )
            other = search.minimize(start, SMOOTHING_RESTART_TOLERANCE, MAX_START_ITERATIONS)
            end = parameters if other is None else other.iterate.evaluation.parameters
            if abs(abs(end[part]) - current).max() > MAX_SETTLED_CHANGE:
                result = self._restart_search(criterion, result, end)
        return result

    def _restart_search(
        self, criterion: LaplaceCriterion, result: SearchResult, start: Array
    ) -> SearchResult:
        """Return the minimum that is found from `start` if it is lower than `result`."""
        evaluation = result.iterate.evaluation
        other = self.minimize(criterion, start, evaluation.modes.point)
        is_better = (
            other and other.converged and other.iterate.evaluation.value < evaluation.value - self.problem.tol
        )
        return other if other and is_better else result

    def fit_linear_model(self) -> tuple[LaplaceCriterion, SearchResult]:
        """Fit a quadratic deviance from its sufficient statistics. Laplace's approximation is exact.

        The deviance loses digits as it falls, so it is expanded again after each `MAX_DISPERSION_RATIO`.
        """
        for _ in range(MAX_EXPANSIONS):
            evaluator = self.passes.build_evaluator(self.point)
            constant = self.passes.blocks.map_reduce(partial(_compute_constant, evaluator), operator.add)
            expansion = replace(self.passes, with_coefficients=True).compute_inner(self.point)
            assert expansion is not None
            model = WorkingModel(self.point, expansion, constant, self.observation_count, True)
            criterion = replace(self.criterion, source=model, quadrature_points=1)
            self.lower[-1] = self.point[-1] - math.log(MAX_DISPERSION_RATIO)
            if (result := self.minimize(criterion, self.parameters, self.point)) is None:
                break
            self.parameters, self.point = (
                result.iterate.evaluation.parameters,
                result.iterate.evaluation.modes.point,
            )
            if self.point[-1] > self.lower[-1] + 1:
                self.lower[-1] = -math.inf
                return criterion, result
        raise DataError(
            "The model fits the response exactly, or to 6 digits, so its variances cannot be estimated. "
            "Check that the response varies within the groups; if it does not, analyse one row for each "
            "group."
        )

    def _improve_start(self) -> tuple[Array, Array]:
        """Take steps of penalized quasi-likelihood, whose searches do not read the rows."""
        has_dispersion, criterion = self.problem.likelihood.has_dispersion, self.criterion
        passes, parameters, point = replace(self.passes, with_coefficients=True), self.parameters, self.point
        lower, upper = (np.where(np.isfinite(self.lower), parameters, b) for b in (self.lower, self.upper))
        valid, is_settled, best_value = (parameters, point), False, math.inf
        # Without random effects the working model is accurate, and its search costs almost nothing.
        tolerance = START_TOLERANCE if self.problem.factors else math.sqrt(self.problem.tol)
        for model_count in range(MAX_WORKING_MODELS + 1):
            scaling, _ = criterion.build_scaling(parameters)
            if (modes := find_modes(passes, criterion.plan, scaling, point, START_MODE_TOLERANCE)) is None:
                break
            value = modes.penalized_deviance + modes.factorization.log_determinant
            value += self.observation_count * parameters[-1] if has_dispersion else 0.0
            value -= modes.score @ modes.factorization.solve(modes.score)
            if value > best_value:  # With negative weights, the working model has no minimum.
                break
            valid, best_value = (parameters, modes.point), value
            if is_settled or model_count == MAX_WORKING_MODELS:
                break
            # The expansion of the deviance can be negative, and then has no minimum in phi.
            if has_dispersion:
                lower[-1] = parameters[-1] - 1
            model = WorkingModel(modes.point, modes.derivatives, 0.0, self.observation_count, has_dispersion)
            working = replace(criterion, source=model, quadrature_points=1)
            search = OuterSearch(working, lower, upper, has_dispersion, modes.point)
            if (result := search.minimize(parameters, tolerance, MAX_START_ITERATIONS)) is None:
                break
            evaluation = result.iterate.evaluation
            changes = abs(evaluation.parameters) - abs(parameters)
            is_settled = bool((abs(changes[: criterion.variance_count]) < MAX_SETTLED_CHANGE).all())
            parameters, point = evaluation.parameters, evaluation.modes.point
            if is_settled and not self.problem.factors:
                return parameters, point
        return self._move_from_zero(valid[0]), valid[1]

    def _move_from_zero(self, parameters: Array) -> Array:
        indices, parameters = (
            np.flatnonzero(self.criterion.covariances.get_diagonal_mask()),
            parameters.copy(),
        )
        parameters[indices] = np.copysign(
            np.maximum(abs(parameters[indices]), MIN_START_PARAMETER), parameters[indices]
        )
        return parameters


@np.errstate(all="ignore")
def _sum_start(evaluator: PointEvaluator, grouped: GroupedBlock) -> Sums:
    block, _, design, eta = evaluator.load_block(grouped)
    rows = evaluator.likelihood.compute_row_derivatives(block, eta, evaluator.auxiliary)
    weights = abs(rows.information[0, 0])
    return {
        "deviance": rows.deviance.sum(),
        "observation_count": block.size if block.frequencies is None else int(block.frequencies.sum()),
        "total_weight": block.size if block.total_weight is None else block.total_weight.sum(),
        "information": weights.sum(),
        "score": design.multiply_transposed(rows.score[0]),
        "blocks": design.compute_gram(weights, within_factors=True),
    }


@np.errstate(all="ignore")
def _compute_constant(evaluator: PointEvaluator, grouped: GroupedBlock) -> float:
    return evaluator.likelihood.compute_constant(grouped.block, evaluator.auxiliary)
