"""Confidence intervals for the standard deviations of random effects, and for the residual one."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache

import numpy as np
lazy from scipy import optimize, special

from glmform.arrays import Array
from glmform.errors import ConvergenceWarning, emit_warning
from glmform.models.laplace import LaplaceFit
from glmform.models.laplace.criterion import LaplaceCriterion

MAX_BRACKETING_STEPS = 8
ROOT_TOLERANCE = 1e-5

type Limits = tuple[float, float]


def compute_profile_limits(fit: LaplaceFit, level: float) -> Iterator[Limits]:
    """Yield the likelihood-ratio limits of each standard deviation, then of the dispersion's square root."""
    quantile, covariances = -special.ndtri((1 - level) / 2), fit.criterion.covariances
    for index, term in enumerate(covariances.terms):
        for column, loading in enumerate(term.standardization):
            rotated, start = covariances.isolate_deviation(fit.parameters, index, column)
            profile = _Profile(fit, replace(fit.criterion, covariances=rotated), start, term.parameters.start)
            lower, upper = np.linalg.norm(loading) * np.sinh(profile.find_limits(quantile, 0.0))
            yield float(lower), float(upper)
    if fit.problem.likelihood.has_dispersion:
        profile = _Profile(fit, fit.criterion, fit.parameters, len(fit.parameters) - 1)
        lower, upper = profile.find_limits(quantile, -math.inf)
        yield math.exp(lower / 2), math.exp(upper / 2)


@np.errstate(all="ignore")
def compute_wald_limits(fit: LaplaceFit, level: float) -> list[Limits]:
    """Return limits that are symmetric on the log scale, or NaN for a singular term."""
    joint, estimates, log_errors = fit.compute_joint_root(is_marginal=True), [], []
    for term in fit.term_covariances:
        errors = fit.compute_root_sensitivities(joint, term.factor)[term.columns, term.columns]
        variances = np.square(term.root).sum(axis=1)
        estimates += list(np.sqrt(variances))
        scales = np.nan if term.is_singular else variances
        log_errors += list(np.linalg.norm(np.einsum("ij,ijr->ir", term.root, errors), axis=1) / scales)
    if fit.problem.likelihood.has_dispersion:
        estimates.append(math.exp(fit.auxiliary[-1] / 2))
        log_errors.append(fit.compute_auxiliary_errors()[-1] / 2)
    ratios = np.exp(-special.ndtri((1 - level) / 2) * np.array(log_errors))
    return list(zip(estimates / ratios, estimates * ratios, strict=True))


class _Profile:
    """The profile likelihood of one parameter of a criterion, whose minimum is at `parameters`."""

    def __init__(self, fit: LaplaceFit, criterion: LaplaceCriterion, parameters: Array, index: int) -> None:
        self.fit, self.criterion, self.parameters, self.index = fit, criterion, parameters, index

    def find_limits(self, quantile: float, minimum: float) -> Limits:
        """Solve for the values, not below `minimum`, where the root of the ratio statistic is `quantile`."""
        compute_excess = cache(lambda value: self._compute_root_statistic(value) - quantile)
        curvature = self.fit.search.iterate.curvature.hessian[self.index, self.index]
        step = 1.2 * quantile / math.sqrt(max(curvature, 4))
        lower, upper = (self._find_limit(compute_excess, sign * step, minimum) for sign in (-1, 1))
        return lower, upper

    def _find_limit(self, compute_excess: Callable[[float], float], step: float, minimum: float) -> float:
        inside = float(self.parameters[self.index])
        try:
            for _ in range(MAX_BRACKETING_STEPS):
                trial = max(inside + step, minimum)
                if compute_excess(trial) >= 0:
                    return optimize.brentq(compute_excess, inside, trial, xtol=ROOT_TOLERANCE * abs(step))
                if trial == minimum:
                    return minimum
                inside, step = trial, 1.3 * step
        except _ProfileError:
            emit_warning(
                ConvergenceWarning("A refit for a profile limit did not converge, so that limit is NaN.")
            )
            return math.nan
        return math.copysign(math.inf, step)

    def _compute_root_statistic(self, value: float) -> float:
        if value == self.parameters[self.index]:
            return 0.0
        start = self.parameters.copy()
        start[self.index] = value
        result = self.fit.profile_parameter(self.criterion, start, self.index)
        if result is None or not result.converged:
            raise _ProfileError
        return math.sqrt(2 * max(result.iterate.evaluation.value + self.fit.log_likelihood, 0))


class _ProfileError(Exception):
    """A refit did not converge."""
