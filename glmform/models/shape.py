"""Alternating maximization over the coefficients and a family's auxiliary parameter, such as theta.

The two are orthogonal in the expected information (Cox and Reid 1987), so each round reduces the error by a
factor of order p / n. A secant step on the fixed-point iteration removes most of the remainder.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glmform.arrays import Array
from glmform.data.sources import Source
from glmform.families import Family
from glmform.families.shape import FittedMeans
from glmform.models.estimate import Estimate, Predictor
from glmform.models.fixed_means import (
    LocalMaximum,
    approximate_log_dispersion,
    map_fitted_means,
    maximize_likelihood,
)
from glmform.models.likelihood import build_conditional_model
from glmform.models.model import Model
from glmform.models.shape_scan import find_best_mode, is_multimodal
from glmform.optimize import Iteration

# The tolerance, in standard errors, of the first fit, which only initializes the auxiliary parameter.
INITIAL_TOL = 0.9
# The accuracy to which numerical derivatives determine the transformed parameter.
RESOLUTION = 1e-8
# With a smaller standard error, the sample is too large for a second maximum to be higher.
MIN_MULTISTART_STANDARD_ERROR = 0.1


class _Round(NamedTuple):
    """The fit at one transformed value of the parameter, and the maximum for the means of that fit."""

    transformed_value: float
    estimate: Estimate
    maximum: LocalMaximum

    @property
    def change(self) -> float:
        return float(self.maximum.parameters[0] - self.transformed_value)


class AlternatingOptimizer:
    """Estimates one model's auxiliary parameter. `fit_coefficients` fits the model for a given family."""

    def __init__(
        self, model: Model, fit_coefficients: Callable[[Model, Family, Array | None], Estimate]
    ) -> None:
        totals = model.response_summary.totals
        self.model, self.fit_coefficients = model, fit_coefficients
        self.parameter = model.family.shape_search(totals.mean)
        self.history: list[Iteration] = []

    def maximize_jointly(self, start: Array | None) -> Estimate:
        """Return the joint maximum, from the optional initial coefficients `start`."""
        best = self._run_alternation(*self._initialize_parameters(start))
        if (parameters := self._find_other_start(best)) is not None:
            candidate = self._run_round(parameters, best.estimate.solution.coef)
            new_value, old_value = candidate.maximum.log_likelihood, best.maximum.log_likelihood
            if new_value > old_value and not math.isclose(new_value, old_value, rel_tol=1e-8):
                best = self._run_alternation(candidate.maximum.parameters, candidate.estimate.solution.coef)
        return self._finalize_estimate(best)

    def _find_other_start(self, best: _Round) -> Array | None:
        """Return parameters from which a higher maximum might be reached."""
        if is_multimodal(best.estimate.family):
            means = self._map_means(best.estimate)
            mode = find_best_mode(means, self.parameter, self._build_family)
            return None if mode is None else mode.parameters
        other_start = self.parameter.competing_bound
        is_well_determined = best.maximum.compute_standard_error() < MIN_MULTISTART_STANDARD_ERROR
        if other_start in (None, best.transformed_value) or is_well_determined:
            return None
        return np.array([other_start, *best.maximum.parameters[1:]])

    def _initialize_parameters(self, start: Array | None) -> tuple[Array, Array]:
        """Return parameters and coefficients: from `start`, unless it is invalid or leads to a limit."""
        family = self._build_family(self.parameter.start)
        if start is not None:
            predictor = Predictor(start, None, self.model.build_irls_problem(family).domain.eta_range)
            maximum = self._find_initial_maximum(map_fitted_means(self.model, predictor), family)
            if maximum.converged and maximum.parameters[0] not in self.parameter.limits:
                return maximum.parameters, start
        initial_model = replace(self.model, settings=self.model.settings._replace(tol=INITIAL_TOL))
        estimate = self.fit_coefficients(initial_model, family, start)
        self.history += estimate.solution.history
        return self._find_initial_maximum(
            self._map_means(estimate), family
        ).parameters, estimate.solution.coef

    def _map_means(self, estimate: Estimate) -> Source[FittedMeans]:
        return map_fitted_means(build_conditional_model(self.model, estimate), estimate.predictor)

    def _find_initial_maximum(self, means: Source[FittedMeans], family: Family) -> LocalMaximum:
        start = [self.parameter.start]
        if not family.fixed_dispersion:
            start.append(approximate_log_dispersion(means, family))
        return maximize_likelihood(means, self.parameter.slopes, np.array(start), self.parameter.limits)

    def _run_alternation(self, parameters: Array, coef: Array) -> _Round:
        previous, current = None, self._run_round(parameters, coef)
        self.history += current.estimate.solution.history
        for _ in range(self.model.settings.max_iter):
            solution = current.estimate.solution
            if self._is_converged(current) or not (solution.converged and current.maximum.converged):
                break
            parameters = self._extrapolate_parameters(previous, current)
            previous, current = current, self._run_round(parameters, solution.coef)
            self.history += current.estimate.solution.history
        return current

    def _run_round(self, parameters: Array, coef: Array) -> _Round:
        estimate = self.fit_coefficients(self.model, self._build_family(parameters[0]), coef)
        means = self._map_means(estimate)
        maximum = maximize_likelihood(means, self.parameter.slopes, parameters, self.parameter.limits)
        return _Round(float(parameters[0]), estimate, maximum)

    def _extrapolate_parameters(self, previous: _Round | None, current: _Round) -> Array:
        """Return the latest maximum or, while the changes shrink, the secant estimate of their limit."""
        parameters, limits = current.maximum.parameters.copy(), self.parameter.limits
        if (
            previous is not None
            and abs(current.change) < abs(previous.change)
            and parameters[0] not in limits
        ):
            factor = (current.transformed_value - previous.transformed_value) / (
                previous.change - current.change
            )
            parameters[0] = np.clip(
                current.transformed_value + np.clip(factor, 0.5, 10) * current.change, *limits
            )
        return parameters

    def _is_converged(self, current: _Round) -> bool:
        if current.maximum.parameters[0] in self.parameter.limits:
            return current.change == 0
        scale = np.fmin(current.maximum.compute_standard_error(), 1.0)
        return (
            current.maximum.converged and abs(current.change) <= self.model.settings.tol * scale + RESOLUTION
        )

    def _finalize_estimate(self, last: _Round) -> Estimate:
        solution, standard_error = last.estimate.solution, math.nan
        if last.transformed_value not in self.parameter.limits:
            standard_error = (
                self.parameter.rate(last.transformed_value) * last.maximum.compute_standard_error()
            )
        converged = bool(solution.converged and self._is_converged(last))
        solution = replace(solution, history=self.history, converged=converged)
        return replace(last.estimate, solution=solution, shape_se=standard_error)

    def _build_family(self, transformed_value: float) -> Family:
        return self.model.family.with_shape(self.parameter.value(transformed_value))
