"""Inexact Newton steps, jointly in the coefficients and the absorbed effects.

The parameters are the effects followed by the slopes of the demeaned regressors, and the information is
represented by the rows' weights. See Dembo, Eisenstat and Steihaug (1982), Inexact Newton methods.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from glmform.arrays import Array
from glmform.linalg.indicator_gram import RIDGE, IndicatorGram, select_first_stage
from glmform.linalg.indicators import Indicators
from glmform.models.absorbed.regressors import SQUARED_ROUNDING_ERROR, compute_weighted_gram
from glmform.optimize import Iteration, Problem
from glmform.optimize.newton import OBJECTIVE_ROUNDING, LineSearchResult, Status, Step
from glmform.optimize.penalized import PenalizedNewton, QuadraticModel

# The largest residual of the Newton equations, relative to their right side.
MAX_FORCING_TERM = 0.03
MAX_SOLVER_FAILURES = 3
# A decrement that stops falling is rounding error if it is below this fraction of the predictors' size.
STALLED_DECREMENT = 1e-20


class RowInformation(NamedTuple):
    """The rows' weights in the information, and the sum of w eta^2, which sets the rounding error."""

    weights: Array
    magnitude: float


type Iterate = QuadraticModel[RowInformation]


class JointEquations:
    """The information [D X]' W [D X], with the largest factor eliminated."""

    def __init__(self, gram: IndicatorGram, columns: Array) -> None:
        self.gram, indicators, weights = gram, gram.indicators, gram.weights
        self.level_sums = np.empty((indicators.width, len(columns)))
        for index, column in enumerate(columns):
            self.level_sums[:, index] = indicators.sum_by_level(weights * column)
        first_sums = self.level_sums[: gram.eliminated_count]
        self.first_means, products = (
            first_sums * gram.eliminated_inverse,
            compute_weighted_gram(columns, weights),
        )
        self.cross_block = gram.eliminate_first_factor(self.level_sums)
        self.dense_block = products - first_sums.T @ self.first_means + RIDGE * np.diag(products.diagonal())
        scales = np.sqrt(np.where(products.diagonal() > 0, products.diagonal(), 1.0))
        scaling = np.outer(scales, scales)
        self.dense_inverse = np.linalg.pinv(self.dense_block / scaling, hermitian=True) / scaling

    def reduce_score(self, score: Array) -> Array:
        """Return the right side of the remaining equations, as a column."""
        by_level, by_column = np.split(score[:, None], [len(self.level_sums)])
        by_column = by_column - self.first_means.T @ by_level[: len(self.first_means)]
        return np.concatenate([self.gram.eliminate_first_factor(by_level), by_column])

    def restore_change(self, score: Array, reduced_change: Array) -> Array:
        """Return the change of all the parameters."""
        others, slopes = np.split(reduced_change, [len(self.cross_block)])
        right_sides = score[: len(self.level_sums), None] - self.level_sums @ slopes
        return np.concatenate([self.gram.restore_first_factor(right_sides, others), slopes])[:, 0]

    def multiply(self, vectors: Array) -> Array:
        others, slopes = np.split(vectors, [len(self.cross_block)])
        by_level = self.gram.multiply_schur(others) + self.cross_block @ slopes
        return np.concatenate([by_level, self.cross_block.T @ others + self.dense_block @ slopes])

    def precondition(self, residuals: Array) -> Array:
        by_level, by_column = np.split(residuals, [len(self.cross_block)])
        return np.concatenate([self.gram.precondition(by_level), self.dense_inverse @ by_column])


class AbsorbedSolver:
    """The `SubproblemSolver` for absorbed effects. `columns` are the p by n demeaned regressors."""

    def __init__(self, problem: Problem, indicators: Indicators) -> None:
        self.problem, self.indicators = problem, indicators
        self.columns = np.empty((0, indicators.row_count))
        self.is_accurate, self.failure_count = True, 0
        self._gram: IndicatorGram | None = None
        self._equations: JointEquations | None = None

    def build_gram(self, weights: Array) -> IndicatorGram:
        """Return D'WD, at the stage that earlier equations needed. The last one is reused."""
        if self._gram is None or self._gram.weights is not weights:
            stage = select_first_stage(self.indicators) if self._gram is None else self._gram.stage
            self._gram = IndicatorGram(self.indicators, weights, stage)
        return self._gram

    def set_columns(self, columns: Array) -> None:
        self.columns, self._equations = columns, None

    def compute_step(self, iterate: Iterate) -> Step:
        gram = self.build_gram(iterate.information.weights)
        if self._equations is None or self._equations.gram is not gram:
            self._equations = JointEquations(gram, self.columns)
        equations = self._equations
        right_side = equations.reduce_score(iterate.score)
        threshold = self._select_threshold(
            iterate, float(np.vdot(right_side, equations.precondition(right_side)))
        )
        floor = SQUARED_ROUNDING_ERROR * iterate.deviance
        solution, self.is_accurate = gram.run_iterations(
            equations.multiply, equations.precondition, right_side, np.array([threshold]), np.array([floor])
        )
        self.failure_count += not self.is_accurate
        change = equations.restore_change(iterate.score, solution)
        return Step(change, float(iterate.score @ change))

    def _select_threshold(self, iterate: Iterate, squared_residual: float) -> float:
        """Solve as accurately as the quadratic model holds, but not far beyond the tolerance of the fit."""
        problem = self.problem
        squared_forcing_term = 0.0
        if not problem.likelihood.has_constant_information:
            squared_forcing_term = (
                squared_residual / problem.deviance_scale if problem.deviance_scale else 1.0
            )
        sufficient = 0.01 * problem.tol**2 * problem.estimate_step_dispersion(iterate.deviance)
        return min(
            max(squared_forcing_term * squared_residual, sufficient), MAX_FORCING_TERM**2 * squared_residual
        )


@dataclass(slots=True)
class AbsorbedNewton(PenalizedNewton[RowInformation]):
    """Newton's method that converges only on a short step whose equations were solved."""

    solver: AbsorbedSolver
    history: list[Iteration] = field(default_factory=list)
    last_change: Array | None = None
    _previous_decrease: float = math.inf

    def check_convergence(self, iterate: Iterate, step: Step) -> Status:
        problem, decrease = self.solver.problem, abs(step.predicted_decrease)
        dispersion = problem.estimate_step_dispersion(iterate.deviance)
        self.history.append(Iteration(iterate.deviance, math.sqrt(decrease / (dispersion or 1.0)), 1.0))
        self.last_change, has_stalled = step.change, decrease > self._previous_decrease / 2
        self._previous_decrease = decrease
        if not math.isfinite(decrease) or self.solver.failure_count >= MAX_SOLVER_FAILURES:
            return Status.FAILED
        rounding_error = (STALLED_DECREMENT if has_stalled else SQUARED_ROUNDING_ERROR) * (
            iterate.information.magnitude + problem.deviance_scale
        )
        is_short = decrease <= problem.tol**2 * dispersion + rounding_error
        return Status.CONVERGED if is_short and self.solver.is_accurate else Status.RUNNING

    def search_line(self, iterate: Iterate, step: Step) -> LineSearchResult[Iterate] | None:
        accepted = PenalizedNewton.search_line(self, iterate, step)
        self.history[-1] = self.history[-1]._replace(fraction=0.0 if accepted is None else accepted.step_size)
        return accepted

    def estimate_rounding_error(self, iterate: Iterate) -> float:
        return OBJECTIVE_ROUNDING * (abs(iterate.objective) + 0.1 * self.solver.problem.deviance_scale)
