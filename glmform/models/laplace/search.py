"""The outer problem: minimization of the Laplace criterion by a structured quasi-Newton method."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from glmform.arrays import Array
from glmform.models.laplace.criterion import Evaluation, LaplaceCriterion
from glmform.models.laplace.curvature import Curvature, compute_curvature
from glmform.optimize.hyperparameters import CriterionValue, minimize_criterion
from glmform.optimize.newton import reduce_step_size

MAX_STEP = 1.5
RELATIVE_ERROR = 1e-11
# A longer step in a variance parameter gives a secant that is less accurate than the approximate Hessian.
MAX_SECANT_STEP = 0.1
MAX_SECANT_COUNT = 6
# From this evaluation on, the approximate Hessian is replaced by differences of the gradient.
MAX_APPROXIMATE_EVALUATIONS = 12
# Those problems are ill-conditioned, so their differences need short steps and accurate modes.
STRICT_MODE_TOLERANCE = 1e-6
NEAR_ZERO = 0.05
SADDLE_STEP = 0.3
MAX_SADDLE_RESTARTS = 3


class Iterate(NamedTuple):
    """An evaluation with its curvature."""

    evaluation: Evaluation
    curvature: Curvature

    def predict_point(self, parameters: Array) -> Array:
        """Return the modes at `parameters`, to first order."""
        return self.evaluation.point + self.curvature.jacobian @ (parameters - self.evaluation.parameters)


class SearchResult(NamedTuple):
    iterate: Iterate
    converged: bool
    history: list[tuple[float, float, float]]
    """For each iterate: twice the criterion, the next step in standard errors, and the fraction taken."""

    @property
    def iteration_count(self) -> int:
        return len(self.history)


@dataclass(eq=False)
class OuterSearch:
    """An `OuterCriterion` that starts each search for the modes from the best iterate so far."""

    criterion: LaplaceCriterion
    lower: Array
    upper: Array
    has_dispersion: bool
    start_point: Array
    best: Iterate | None = None
    evaluation_count: int = 0
    step_size: float = 1.0
    history: list[tuple[float, float, float]] = field(default_factory=list)
    secants: deque[tuple[Array, Array]] = field(default_factory=lambda: deque(maxlen=MAX_SECANT_COUNT))

    def minimize(self, start: Array, tol: float, max_iter: int) -> SearchResult | None:
        """Find a local minimum to a last step of `tol` standard errors. Return None if `start` is invalid."""
        result = self._run_newton(start, tol, max_iter)
        for _ in range(MAX_SADDLE_RESTARTS):
            if result is None or (restart := self._leave_saddle(result.iterate)) is None:
                break
            other = self._run_newton(restart, tol, max_iter)
            if other is None or other.iterate.evaluation.value > result.iterate.evaluation.value - tol**2:
                break
            result = other._replace(history=result.history + other.history)
        return result

    def evaluate_iterate(self, parameters: Array) -> Iterate | None:
        evaluation = None
        if self.best is not None:
            evaluation = self.criterion.evaluate(parameters, self.best.predict_point(parameters))
            self.start_point = self.best.evaluation.modes.point
        evaluation = evaluation or self.criterion.evaluate(parameters, self.start_point)
        if evaluation is None:
            return None
        return Iterate(evaluation, compute_curvature(self.criterion, evaluation, self.has_dispersion))

    def __call__(self, parameters: Array) -> CriterionValue | None:
        self.evaluation_count += 1
        iterate, previous = self.evaluate_iterate(parameters), self.best
        max_value = math.inf if previous is None else previous.evaluation.value
        if iterate is None or iterate.evaluation.value > max_value + RELATIVE_ERROR * abs(max_value):
            self.step_size = reduce_step_size(self.step_size)
            return None
        self.best, (evaluation, (hessian, *_)) = iterate, iterate
        if self.evaluation_count >= MAX_APPROXIMATE_EVALUATIONS and not self.criterion.source.is_quadratic:
            self.criterion = replace(self.criterion, mode_tolerance=STRICT_MODE_TOLERANCE)
        if self.evaluation_count > MAX_APPROXIMATE_EVALUATIONS:
            hessian, _ = differentiate_gradient(self.criterion, iterate, self.lower, self.upper)
        elif previous is not None:
            hessian = self._correct_hessian(previous.evaluation, evaluation, hessian)
        if previous is not None:
            slope = previous.evaluation.gradient @ (parameters - previous.evaluation.parameters)
            self.history[-1] = (self.history[-1][0], math.sqrt(abs(slope) / self.step_size), self.step_size)
        self.history.append((2 * float(evaluation.value), 0.0, 1.0))
        self.step_size = 1.0
        return CriterionValue(evaluation.value, evaluation.gradient, hessian)

    def _run_newton(self, start: Array, tol: float, max_iter: int) -> SearchResult | None:
        self.best, self.evaluation_count, self.history = None, 0, []
        self.secants.clear()
        minimum = minimize_criterion(
            self,
            start,
            (self.lower, self.upper),
            decrease_tolerance=tol**2 / 2,
            max_step=MAX_STEP,
            relative_error=RELATIVE_ERROR,
            max_iter=max_iter,
        )
        if self.best is None:
            return None
        needs_last = minimum.converged and not _is_negligible_step(self.best, minimum.parameters, tol)
        last = self.evaluate_iterate(minimum.parameters) if needs_last else None
        if last is None or last.evaluation.value > self.best.evaluation.value + tol**2:
            last = self.best
        return SearchResult(last, minimum.converged, self.history)

    def _correct_hessian(self, previous: Evaluation, current: Evaluation, hessian: Array) -> Array:
        """Apply BFGS updates for the recent short steps to the approximate Hessian."""
        change = current.parameters - previous.parameters
        if abs(change[: self.criterion.variance_count]).max(initial=0) > MAX_SECANT_STEP:
            self.secants.clear()
        else:
            self.secants.append((change, (current.gradient - previous.gradient) * (self.lower < self.upper)))
        for step, gradient_change in self.secants:
            predicted = hessian @ step * (self.lower < self.upper)
            if step @ predicted > 0 and step @ gradient_change > 0:
                hessian = hessian + np.outer(gradient_change, gradient_change) / (step @ gradient_change)
                hessian -= np.outer(predicted, predicted) / (step @ predicted)
        return hessian

    def _leave_saddle(self, iterate: Iterate) -> Array | None:
        """Return a new start if a variance of nearly 0, where the gradient always vanishes, should grow."""
        count = self.criterion.variance_count
        parameters, free = (
            iterate.evaluation.parameters.copy(),
            np.flatnonzero((self.lower < self.upper)[:count]),
        )
        if not (abs(parameters[free]) < NEAR_ZERO).any():
            return None
        eigenvalues, vectors = np.linalg.eigh(iterate.curvature.hessian[np.ix_(free, free)])
        if eigenvalues[0] > -1e-4:
            return None
        parameters[free] += SADDLE_STEP * vectors[:, 0]
        return parameters


def _select_difference_step(criterion: LaplaceCriterion, parameters: Array) -> float:
    """Return a step in standard errors, about the square root of the gradient's relative error."""
    # The Schur complement loses digits in proportion to the largest ratio of variances, cosh(t)^2.
    covariances = criterion.covariances
    largest = float(abs(parameters[: covariances.size][covariances.get_diagonal_mask()]).max(initial=0))
    minimum = 1e-4 if criterion.source.is_quadratic else 10 * criterion.mode_tolerance
    return min(max(minimum, 1e-7 * math.cosh(min(largest, 20))), 0.05)


def _is_negligible_step(iterate: Iterate, parameters: Array, tol: float) -> bool:
    """Whether only smoothing parameters change, and the coefficients by under tol^1.5 standard errors."""
    evaluation = iterate.evaluation
    if len(parameters) != iterate.curvature.log_lambda_jacobian.shape[1]:
        return False
    change = iterate.predict_point(parameters) - evaluation.modes.point
    squared_length = change @ evaluation.derivatives.information.multiply(change[:, None])[:, 0]
    return bool(squared_length < tol**3 and abs(parameters - evaluation.parameters).max(initial=0) < tol)


def differentiate_gradient(
    criterion: LaplaceCriterion,
    iterate: Iterate,
    lower: Array,
    upper: Array,
    observe: Callable[[Evaluation], Array] | None = None,
) -> tuple[Array, dict[int, Array]]:
    """Return the Hessian by forward differences, and the derivatives of `observe(evaluation)` by parameter.

    The approximate Hessian is kept for fixed parameters, and for the coefficients of a quadratic deviance,
    for which it is exact.
    """
    base, hessian = iterate.evaluation, iterate.curvature.hessian.copy()
    is_selected, slopes = lower < upper, {}
    if criterion.source.is_quadratic:
        is_selected[criterion.variance_count : -1] = False
    steps = _select_difference_step(criterion, base.parameters) / np.sqrt(
        np.maximum(abs(hessian.diagonal()), 1)
    )
    steps[base.parameters + steps > upper] *= -1
    reference = 0.0 if observe is None else observe(base)
    for index in np.flatnonzero(is_selected).tolist():
        parameters = base.parameters.copy()
        parameters[index] += steps[index]
        shifted = criterion.evaluate(
            parameters, iterate.predict_point(parameters), with_corner=observe is not None
        )
        if shifted is not None:
            hessian[:, index] = (shifted.gradient - base.gradient) / steps[index]
            if observe is not None:
                slopes[index] = (observe(shifted) - reference) / steps[index]
    return (hessian + hessian.T) / 2, slopes
