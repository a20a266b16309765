"""Minimization of an outer criterion over a few bounded hyperparameters, by active-set Newton or BFGS.

Examples are a profile likelihood in theta and a Laplace approximation in variance parameters. See Nocedal
and Wright (2006), Numerical Optimization, sections 3.4 (modified Hessian) and 18.3 (damped BFGS).
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from glmform.arrays import Array
from glmform.optimize.newton import NewtonMethod, Status, Step, minimize_objective

# Powell's damping keeps at least this fraction of the previous curvature along a step.
MIN_CURVATURE_FRACTION = 0.2
# A truncated step exceeds its bound by this relative amount, so that clipping lands on the bound exactly.
BOUND_OVERSHOOT = 1e-9

type Bounds = tuple[Array | float, Array | float]
"""The lower and the upper bounds, for each hyperparameter or for all."""


class CriterionValue(NamedTuple):
    """An outer criterion and its derivatives."""

    value: float
    gradient: Array
    hessian: Array | None = None
    """Exact or approximate. None requests a BFGS update of the previous one, initially the identity."""


class OuterCriterion(Protocol):
    """A function of the hyperparameters to minimize. It returns None or a non-finite value where invalid."""

    def __call__(self, parameters: Array, /) -> CriterionValue | None: ...


class CriterionMinimum(NamedTuple):
    """The result of `minimize_criterion`."""

    parameters: Array
    """These include the last step, at which the criterion has not been evaluated."""
    value: float
    """Extrapolated over the last step. Infinite if the start is invalid."""
    hessian: Array
    converged: bool
    iteration_count: int


class _Iterate(NamedTuple):
    parameters: Array
    objective: float
    gradient: Array
    hessian: Array


def minimize_criterion(
    criterion: OuterCriterion,
    start: Array,
    bounds: Bounds = (-math.inf, math.inf),
    *,
    step_tolerance: float = 0.0,
    decrease_tolerance: float = 1e-10,
    max_step: float = 1.0,
    relative_error: float = 1e-12,
    max_iter: int = 100,
) -> CriterionMinimum:
    """Find a local minimum of `criterion` within `bounds`.

    Args:
        criterion: The function to minimize.
        start: The initial hyperparameters.
        bounds: The lower and the upper bounds.
        step_tolerance: Converge when no hyperparameter changes by more than this.
        decrease_tolerance: Converge when the predicted decrease of the criterion is at most this.
        max_step: The largest step along an eigenvector of the Hessian.
        relative_error: The relative accuracy of the criterion, which the line search allows for.
        max_iter: The maximum number of iterations.
    """
    method = _BoundedNewton(criterion, *bounds, step_tolerance, decrease_tolerance, max_step, relative_error)
    first = method.evaluate_criterion(start, None)
    if first is None:
        return CriterionMinimum(start, math.inf, np.full((len(start), len(start)), math.nan), False, 0)
    last, step, iteration_count = minimize_objective(method, first, max_iter)
    if step is None:
        return CriterionMinimum(last.parameters, last.objective, last.hessian, False, iteration_count)
    parameters = np.clip(last.parameters + step.change, *bounds)
    value = last.objective - step.predicted_decrease
    return CriterionMinimum(parameters, value, last.hessian, True, iteration_count)


@dataclass(slots=True)
class _BoundedNewton(NewtonMethod[_Iterate]):
    criterion: OuterCriterion
    lower: Array | float
    upper: Array | float
    step_tolerance: float
    decrease_tolerance: float
    max_step: float
    relative_error: float
    is_step_truncated: bool = False

    def evaluate_criterion(self, parameters: Array, origin: _Iterate | None) -> _Iterate | None:
        parameters = np.minimum(np.maximum(parameters, self.lower), self.upper)
        result = self.criterion(parameters)
        if result is None or not math.isfinite(result.value + result.gradient.sum()):
            return None
        value, gradient, hessian = result
        if hessian is None:
            hessian = (
                np.eye(len(parameters)) if origin is None else _update_bfgs(origin, parameters, gradient)
            )
        return _Iterate(parameters, value, gradient, hessian) if math.isfinite(hessian.sum()) else None

    def compute_derivatives(self, origin: _Iterate, change: Array, max_objective: float) -> _Iterate | None:
        return self.evaluate_criterion(origin.parameters + change, origin)

    def compute_step(self, iterate: _Iterate) -> Step:
        """Take Newton's step in the free hyperparameters, truncated at the first bound that it reaches."""
        parameters, _, gradient, hessian = iterate
        change = _solve_modified_system(gradient, hessian, self.max_step, self._get_zero_threshold(iterate))
        target = parameters + change
        self.is_step_truncated = False
        if ((target <= self.lower) | (target >= self.upper)).any():
            change = self._solve_with_active_set(iterate)
            slack = np.where(change > 0, self.upper - parameters, parameters - self.lower)
            is_violated = abs(change) > slack
            if is_violated.any():
                self.is_step_truncated = True
                change *= (slack[is_violated] / abs(change[is_violated])).min() * (1 + BOUND_OVERSHOOT)
        slope = float(change @ gradient)
        # Along the modified step the exact quadratic model decreases by at least half of the slope.
        return Step(change, -slope - float(change @ hessian @ change) / 2)

    def check_convergence(self, iterate: _Iterate, step: Step) -> Status:
        is_small = (
            step.predicted_decrease <= self.decrease_tolerance
            or abs(step.change).max(initial=0) <= self.step_tolerance
        )
        return Status.CONVERGED if is_small and not self.is_step_truncated else Status.RUNNING

    def estimate_rounding_error(self, iterate: _Iterate) -> float:
        return self.relative_error * abs(iterate.objective)

    def _get_zero_threshold(self, iterate: _Iterate) -> float:
        return min(self.estimate_rounding_error(iterate), self.decrease_tolerance)

    def _solve_with_active_set(self, iterate: _Iterate) -> Array:
        """Fix each hyperparameter on a bound that the gradient, or else the step, would take outside."""
        parameters, _, gradient, hessian = iterate
        outward = 1.0 * (parameters >= self.upper) - (parameters <= self.lower)
        is_free = (outward * gradient >= 0) & (np.asarray(self.lower) < self.upper)
        while True:
            change = np.zeros(len(parameters))
            change[is_free] = _solve_modified_system(
                gradient[is_free],
                hessian[is_free][:, is_free],
                self.max_step,
                self._get_zero_threshold(iterate),
            )
            is_blocked = outward * change > 0
            if not is_blocked.any():
                return change
            is_free &= ~is_blocked


def _solve_modified_system(gradient: Array, hessian: Array, max_step: float, zero_threshold: float) -> Array:
    """Return a descent direction for any Hessian, at most `max_step` long along each eigenvector.

    It has no component along an eigenvector whose slope and curvature are both below `zero_threshold`.
    Their ratio is rounding error, which would move an unidentified parameter at every iteration.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(hessian)
    slopes = gradient @ eigenvectors
    slopes[np.maximum(abs(slopes), abs(eigenvalues)) < zero_threshold] = 0.0
    curvatures = np.maximum(abs(eigenvalues), abs(slopes) / max_step)
    return eigenvectors @ (-slopes / np.where(curvatures > 0, curvatures, 1.0))


def _update_bfgs(origin: _Iterate, parameters: Array, gradient: Array) -> Array:
    """Apply the damped BFGS update to the Hessian of `origin`."""
    change, gradient_change = parameters - origin.parameters, gradient - origin.gradient
    predicted_change = origin.hessian @ change
    old_curvature, curvature = change @ predicted_change, change @ gradient_change
    if not old_curvature > 0:
        return origin.hessian
    if curvature < MIN_CURVATURE_FRACTION * old_curvature:
        weight = (1 - MIN_CURVATURE_FRACTION) * old_curvature / (old_curvature - curvature)
        gradient_change = weight * gradient_change + (1 - weight) * predicted_change
    return (
        origin.hessian
        + np.outer(gradient_change, gradient_change) / (change @ gradient_change)
        - np.outer(predicted_change, predicted_change) / old_curvature
    )
