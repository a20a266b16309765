"""The penalised fits of one training set, along a descending path of strengths."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import cycle
from typing import NamedTuple

import numpy as np

from glmform.arrays import Array
from glmform.data.sources import Source
from glmform.errors import GLMError
from glmform.models.regularized.blocks import FoldBlock, multiply_transposed, sum_squared_columns
from glmform.models.regularized.objective import TrainingObjective
from glmform.models.regularized.problem import PATH_STEP_LENGTH, PathProblem, ProximalNewton
from glmform.models.regularized.single_precision import SinglePrecisionObjective, build_path_objective
from glmform.models.regularized.standardization import Standardization
from glmform.optimize import Iteration, add_arrays
from glmform.optimize.active_set import (
    MAX_COMPLETE_WORKING_SET,
    ActiveSetSolver,
    SparseModel,
)
from glmform.penalties import ElasticNetPenalty

type Evaluator = Callable[[Array], SparseModel | None]

# A column is constant if its variance is below this fraction of its mean square.
MIN_RELATIVE_VARIANCE = 1e-13
# With a working set, a longer step along the path would let too many coefficients enter at once.
MIN_STRENGTH_RATIO = 0.5
MAX_INTERMEDIATE_STRENGTHS = 12
MAX_SCORING_ITERATIONS = 15
EXCLUDING_THRESHOLD = 1e150
# Relative to the mean deviance. Along a path only the first few are used.
BARRIER_WEIGHTS = tuple(10.0**-power for power in range(2, 10))
PATH_BARRIER_COUNT = 4


class PathPoint(NamedTuple):
    """The standardised solution at one strength."""

    strength: float
    coef: Array
    converged: bool
    history: list[Iteration]


class TrainingSet:
    """Rows with their own standardisation. The solver's Hessian carries over between calls."""

    def __init__(self, problem: PathProblem, blocks: Source[FoldBlock]) -> None:
        self.problem = problem
        self.total_weight, sums, squares = blocks.map_reduce(_sum_moments, add_arrays)
        mean_squares = squares / self.total_weight
        variances = mean_squares - (sums / self.total_weight) ** 2
        is_constant = variances <= MIN_RELATIVE_VARIANCE * mean_squares
        self.deviations = np.sqrt(np.where(is_constant, 1.0, variances))
        if problem.layout.terms[:1] == ((),):
            is_constant[0] = False
        else:  # Without an intercept a constant column has an effect, though it cannot be standardised.
            is_constant &= (mean_squares == 0) | (problem.is_penalized & problem.options.standardize)
        predictors, columns = np.nonzero(problem.is_free & ~is_constant)
        scales = self.deviations[columns] if problem.options.standardize else np.ones(len(columns))
        self.standardization = Standardization(predictors, columns, scales, problem.start.shape)
        self.objective = TrainingObjective(
            blocks, problem.layout, problem.loss, self.standardization, problem.totals.rows
        )
        self.is_penalized = problem.is_penalized[columns]
        self._groups = problem.term_indices[columns] if problem.options.grouped else None
        self._solver = self._build_solver()
        self._last_model: SparseModel | None = None

    def _build_solver(self) -> ActiveSetSolver:
        return ActiveSetSolver(self.problem.loss.has_constant_information, not self.problem.barrier_scale)

    @cached_property
    def _path_objective(self) -> TrainingObjective | SinglePrecisionObjective:
        return build_path_objective(self.objective, self.deviations)

    @cached_property
    def _unit_thresholds(self) -> Array:
        sizes = 1 if self._groups is None else np.bincount(self._groups)[self._groups]
        return self.total_weight * self.is_penalized * np.sqrt(sizes)

    def build_penalty(self, strength: float) -> ElasticNetPenalty:
        """Return 2 W times the penalty that `ElasticNet` defines. Infinity excludes the penalised columns."""
        if math.isinf(strength):
            return ElasticNetPenalty(
                EXCLUDING_THRESHOLD * self.is_penalized, 0.0 * self.is_penalized, self._groups
            )
        l1_ratio = self.problem.options.l1_ratio
        ridge = strength * (1 - l1_ratio) * self.total_weight * self.is_penalized
        return ElasticNetPenalty(strength * l1_ratio * self._unit_thresholds, ridge, self._groups)

    def evaluate_point(self, point: PathPoint, barrier_weight: float = 0.0) -> SparseModel:
        """Return the unpenalised model at a solution."""
        if (model := self._add_barrier(barrier_weight).evaluate_likelihood(point.coef)) is None:
            raise GLMError("The penalised estimate has means outside the family's range. Use another link.")
        return model

    def _evaluate_likelihood(self, is_exact: bool, coef: Array) -> SparseModel | None:
        """Return a model that the caller may modify. The last valid one is kept, and needs no pass."""
        if self._last_model is None or coef is not self._last_model.coef:
            objective = self.objective if is_exact else self._path_objective
            if (model := objective.evaluate_likelihood(coef)) is None:
                return None
            self._last_model = model
        return replace(self._last_model)

    def solve_null_model(self, is_exact: bool) -> PathPoint:
        """Fit the unpenalised terms. The result has the smallest strength at which it is the solution."""
        start = self.standardization.gather_coefficients(self.problem.start)
        null = self.solve_strength(math.inf, [start], is_exact)
        score = self.evaluate_point(null, BARRIER_WEIGHTS[-1 if is_exact else PATH_BARRIER_COUNT - 1]).score
        norms = self.build_penalty(0).compute_norms(score)[self.is_penalized]
        # The margin keeps the coefficient with the largest score at zero, despite rounding.
        strength = float((norms / self._unit_thresholds[self.is_penalized]).max(initial=0)) * (1 + 1e-9)
        l1_ratio = self.problem.options.l1_ratio
        return null._replace(strength=strength / l1_ratio if l1_ratio else math.inf)

    def solve_strength(self, strength: float, starts: Sequence[Array], is_exact: bool) -> PathPoint:
        """Minimize the objective from the first valid start, to the fit's `tol` or the path's tolerance."""
        problem = self.problem
        if is_exact:  # The path's Hessian may have single precision.
            self._solver, self._last_model = self._build_solver(), None
        if not problem.barrier_scale:
            tol = problem.settings.tol if is_exact else PATH_STEP_LENGTH
            if not problem.loss.uses_observed_information:
                return self._alternate_information(strength, starts, tol, is_exact)
            return self._run_newton(partial(self._evaluate_likelihood, is_exact), strength, starts, tol)
        # The log-barrier method (Boyd and Vandenberghe 2004, section 11.3), from a point off the bounds.
        null = self.standardization.gather_coefficients(problem.start)
        point = PathPoint(strength, starts[-1] + BARRIER_WEIGHTS[0] * (null - starts[-1]), True, [])
        for weight in BARRIER_WEIGHTS if is_exact else BARRIER_WEIGHTS[:PATH_BARRIER_COUNT]:
            evaluate, history = self._add_barrier(weight).evaluate_likelihood, point.history
            point = self._run_newton(evaluate, strength, [point.coef, starts[-1]], math.sqrt(weight) / 10)
            point.history[:0] = history
        return point

    def _alternate_information(
        self, strength: float, starts: Sequence[Array], tol: float, is_exact: bool
    ) -> PathPoint:
        """Alternate the expected information, which can converge slowly, with the observed information."""
        observed = replace(self.objective, loss=replace(self.problem.loss, uses_observed_information=True))
        expected: Evaluator = partial(self._evaluate_likelihood, is_exact)
        evaluators = cycle([expected, observed.evaluate_likelihood])
        history: list[Iteration] = []
        while (remaining := self.problem.settings.max_iter - len(history)) > 0:
            point = self._run_newton(
                next(evaluators), strength, starts, tol, min(remaining, MAX_SCORING_ITERATIONS)
            )
            history, starts = history + (point.history or [Iteration(math.nan, math.nan, 0.0)]), [point.coef]
            if point.converged:
                break
            self._solver, self._last_model = self._build_solver(), None
        return point._replace(history=history)

    def _add_barrier(self, weight: float) -> TrainingObjective:
        loss = replace(self.problem.loss, barrier_weight=weight * self.problem.barrier_scale)
        return replace(self.objective, loss=loss)

    def _run_newton(
        self,
        evaluate: Evaluator,
        strength: float,
        starts: Sequence[Array],
        tol: float,
        max_iter: int | None = None,
    ) -> PathPoint:
        problem, penalty = self.problem, self.build_penalty(strength)
        self._solver.set_penalty(penalty)
        method = ProximalNewton(evaluate, self._solver, penalty, tol, problem=problem, history=[])
        results = (method.minimize_from(start, max_iter or problem.settings.max_iter) for start in starts)
        if (result := next(filter(None, results), None)) is None:
            raise GLMError(
                "The unpenalised terms alone give means outside the family's range, so the path has no valid "
                "start. Add an intercept, or use a link that keeps the mean in range."
            )
        coef = result.iterate.coef + (0.0 if result.final_step is None else result.final_step.change)
        if any(map(math.isfinite, problem.loss.eta_range)) and evaluate(coef) is None:
            coef = result.iterate.coef
        return PathPoint(strength, coef, result.converged, method.history)

    def iter_path(self, null: PathPoint, strengths: Array) -> Iterator[PathPoint]:
        """Solve for descending `strengths`, each from a prediction that the previous solutions give."""
        previous = current = null
        for requested in strengths.tolist():
            for strength in self._insert_strengths(current.strength, requested):
                if strength < null.strength:
                    starts = [self._predict_start(previous, current, strength), current.coef]
                    previous, current = current, self.solve_strength(strength, starts, False)
            yield current._replace(strength=requested)

    def _insert_strengths(self, current: float, requested: float) -> list[float]:
        """Return a geometric sequence that descends from below `current` to `requested`."""
        if len(self.is_penalized) <= MAX_COMPLETE_WORKING_SET or not 0 < requested < current < math.inf:
            return [requested]
        count = min(int(math.log(requested / current, MIN_STRENGTH_RATIO)), MAX_INTERMEDIATE_STRENGTHS)
        ratio = (requested / current) ** (1 / (count + 1))
        return [*(current * ratio**power for power in range(1, count + 1)), requested]

    def _predict_start(self, previous: PathPoint, current: PathPoint, strength: float) -> Array:
        """With few columns, step from the last quadratic model. Otherwise extrapolate the path linearly."""
        if self._last_model is not None and len(self.is_penalized) <= MAX_COMPLETE_WORKING_SET:
            return self._last_model.coef
        if not current.strength < previous.strength < math.inf:
            return current.coef
        ratio = min((current.strength - strength) / (previous.strength - current.strength), 1.0)
        coef, penalty = current.coef + ratio * (current.coef - previous.coef), self.build_penalty(strength)
        return coef * ((penalty.sum_by_group(coef * current.coef) > 0) | (penalty.thresholds == 0))


def _sum_moments(block: FoldBlock) -> list[Array]:
    matrix, weights = block.matrix, block.weights
    return [
        weights.sum(),
        multiply_transposed(matrix, weights[None])[0],
        sum_squared_columns(matrix, weights),
    ]
