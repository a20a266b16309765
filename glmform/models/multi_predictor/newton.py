"""One run of Newton's method on a likelihood with K predictors."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from glmform.arrays import Array
from glmform.models.multi_predictor.derivatives import DerivativeEvaluator
from glmform.models.multi_predictor.problem import Coordinates
from glmform.optimize import Iteration
from glmform.optimize.newton import (
    OBJECTIVE_ROUNDING,
    LineSearchResult,
    NewtonMethod,
    Status,
    Step,
    minimize_objective,
)
from glmform.optimize.penalized import DenseSolver, QuadraticModel

# Without a maximum the squared decrement falls linearly, at a rate of about 1 / e. A run stops to look for
# the limit while the information along the diverging directions is still far above rounding error.
MIN_LINEAR_RATE = 0.1
STALLED_DECREMENT = 1e-7
# A diverging direction has a variance, in units of the linear predictor, of about 1 / decrement.
MAX_REGULAR_VARIANCE = 1e6
# An equilibrated information matrix with a smaller pivot is singular.
MIN_SQUARED_PIVOT = 1e-13

type Iterate = QuadraticModel[Array]


@dataclass(eq=False)
class Run:
    """The end of a run. Its parameters are `origin` plus `change`."""

    coordinates: Coordinates
    origin: Array
    change: Array
    deviance: float
    information: Array
    converged: bool
    history: list[Iteration]

    @property
    def values(self) -> Array:
        return self.origin + self.change

    @cached_property
    def inverse_root(self) -> Array | None:
        """R^-1 for the information R'R, or None unless the information is positive definite."""
        if not len(self.information):
            return self.information
        triangle, has_failed = lapack.dpotrf(self.information)
        if has_failed or (triangle.diagonal() ** 2 < MIN_SQUARED_PIVOT * self.information.diagonal()).any():
            return None
        return lapack.dtrtri(triangle)[0]

    def compute_scaled_variances(self) -> Array:
        """Return each variable's variance times its column's sum of squares, for rows of weight 1."""
        scales = self.coordinates.column_norms**2 * self.coordinates.problem.mean_weight
        return scales * (math.nan if self.inverse_root is None else np.square(self.inverse_root).sum(axis=1))

    @cached_property
    def is_regular(self) -> bool:
        """Whether this is clearly a finite maximum, so that no search for a limit is needed."""
        if not self.converged or self.inverse_root is None:
            return False
        likelihood, variances = self.coordinates.problem.likelihood, self.compute_scaled_variances()
        return not any(
            likelihood.can_diverge(predictor) and (variances[segment] > MAX_REGULAR_VARIANCE).any()
            for predictor, segment in enumerate(self.coordinates.segments)
        )


@dataclass
class MultiPredictorNewton(NewtonMethod[Iterate]):
    """Newton's method with the observed information, modified where that is indefinite."""

    evaluator: DerivativeEvaluator
    stops_when_stalled: bool
    ridge: Array | None
    """The prior precision of each variable about the start."""
    history: list[Iteration] = field(default_factory=list)

    def compute_derivatives(self, origin: Iterate, change: Array, max_objective: float) -> Iterate | None:
        return self.add_ridge(self.evaluator.evaluate_likelihood(origin.coef + change, change))

    def add_ridge(self, iterate: Iterate | None) -> Iterate | None:
        if iterate is not None and self.ridge is not None:
            iterate.penalty = float(self.ridge @ iterate.coef**2)
            iterate.score -= self.ridge * iterate.coef
            iterate.information += np.diag(self.ridge)
        return iterate

    def compute_step(self, iterate: Iterate) -> Step:
        return DenseSolver().compute_step(iterate)

    def check_convergence(self, iterate: Iterate, step: Step) -> Status:
        problem, decrement = self.evaluator.coordinates.problem, abs(step.predicted_decrease)
        previous = self.history[-1].step ** 2 if self.history else math.inf
        self.history.append(Iteration(iterate.deviance, math.sqrt(decrement), 1.0))
        if decrement <= problem.tol**2 * min(problem.mean_weight, 1.0):
            return Status.CONVERGED
        is_stalled = (
            MIN_LINEAR_RATE * previous < decrement < min(previous, STALLED_DECREMENT * problem.mean_weight)
        )
        has_failed = (is_stalled and self.stops_when_stalled) or not math.isfinite(decrement)
        return Status.FAILED if has_failed else Status.RUNNING

    def search_line(self, iterate: Iterate, step: Step) -> LineSearchResult[Iterate] | None:
        accepted = super().search_line(iterate, step)
        self.history[-1] = self.history[-1]._replace(fraction=0.0 if accepted is None else accepted.step_size)
        return accepted

    def estimate_rounding_error(self, iterate: Iterate) -> float:
        problem = self.evaluator.coordinates.problem
        magnitude = abs(iterate.objective) + problem.totals.rows * problem.mean_weight
        if problem.likelihood.can_diverge(0):
            magnitude += max(
                problem.totals.weighted_sum, problem.totals.total_weight
            )  # y log(mu) and log(y!) cancel.
        return OBJECTIVE_ROUNDING * magnitude


def run_newton(
    coordinates: Coordinates, start: Array, *, stops_when_stalled: bool = True, ridge: Array | None = None
) -> Run | None:
    """Maximize the likelihood from the parameters `start`. Return None if they are invalid."""
    evaluator = DerivativeEvaluator(coordinates, start)
    method = MultiPredictorNewton(evaluator, stops_when_stalled, ridge)
    first = method.add_ridge(evaluator.evaluate_likelihood(np.zeros(coordinates.size)))
    if first is None:
        return None
    last, final_step, _ = minimize_objective(method, first, coordinates.problem.max_iter)
    step = final_step or Step(np.zeros(coordinates.size), 0.0)
    change, deviance = (
        coordinates.to_parameters(last.coef + step.change),
        last.deviance - step.predicted_decrease,
    )
    return Run(coordinates, start, change, deviance, last.information, final_step is not None, method.history)
