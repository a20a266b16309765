"""Profile-likelihood intervals and tests of single parameters, for any `SupportsLikelihood`.

Both use the signed root sign(b - estimate) sqrt(2 (l_max - l(b))), as in Venables and Ripley (2002, 8.4).
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from glmform.arrays import Array
from glmform.data.sources import Source
from glmform.errors import GLMError, format_truncated_list
from glmform.formula import Rows
from glmform.inference.testing.methods import warn_if_not_converged
from glmform.inference.testing.profile_search import ProfilePoint, ProfileSearch
from glmform.inference.testing.wald import compute_wald_intervals
from glmform.models import GLM, Estimate, SupportsLikelihood, compute_critical_values, compute_p_values
from glmform.models.refits import select_likelihood


class HigherMaximumError(GLMError):
    """A restricted fit has a higher likelihood than the estimate, which is thus only a local maximum."""


class Profile:
    """The profile likelihood of the parameter at `index`."""

    def __init__(
        self,
        likelihood: SupportsLikelihood[Estimate],
        estimate: Estimate,
        max_log_likelihood: float,
        index: int,
    ) -> None:
        self.likelihood, self.estimate, self.index = likelihood, estimate, index
        self.max_log_likelihood = max_log_likelihood
        self.center = float(estimate.parameters.estimates[index])
        unit_vector = np.zeros(len(estimate.parameters.values))
        unit_vector[index] = 1
        covariances = estimate.covariance.multiply_vectors(unit_vector)
        has_variance = covariances[index] > 0 and np.isfinite(covariances).all()
        self.standard_error = math.sqrt(covariances[index]) if has_variance else 1.0
        # V[:, j] / V[j, j] is the derivative of the restricted estimates with respect to the fixed value.
        self.tangent = covariances / covariances[index] if has_variance else unit_vector

    def evaluate_point(self, value: float, earlier: Sequence[ProfilePoint] = ()) -> ProfilePoint:
        """Maximize the likelihood with the parameter fixed at `value`."""
        fit = self.likelihood.refit_restricted(
            self.estimate, {self.index: value}, self._predict_start(value, earlier)
        )
        decrease = self.max_log_likelihood - fit.log_likelihood
        if decrease < -5e-4 - 1e-9 * abs(self.max_log_likelihood):
            start = format_truncated_list((f"{value:.6g}" for value in fit.values), None, 30)
            raise HigherMaximumError(
                "Profiling found a higher maximum of the likelihood than the fit's. "
                f"Fit the model again with start=[{start}], or use another link."
            )
        signed_root = math.copysign(math.sqrt(2 * max(decrease, 0)), value - self.center)
        return ProfilePoint(
            value, signed_root, fit.values if math.isfinite(decrease) else None, fit.converged
        )

    def _predict_start(self, value: float, earlier: Sequence[ProfilePoint]) -> Array | None:
        """Extrapolate along the tangent, with a quadratic correction through the nearest earlier point."""
        if self.estimate.has_separation:
            return None  # The values along a separating direction are arbitrary.
        maximum, distance = self.estimate.parameters.values, value - self.center
        start = maximum + self.tangent * distance
        feasible = [
            (point.value - self.center, point.parameters) for point in earlier if point.parameters is not None
        ]
        nearest = min(feasible, key=lambda point: abs(point[0] - distance), default=(0.0, maximum))
        nearest_distance, parameters = nearest if nearest[0] or not feasible else feasible[-1]
        if nearest_distance:
            ratio = distance / nearest_distance
            correction = parameters - maximum - self.tangent * nearest_distance
            start += correction * (ratio**2 if abs(ratio) < 2 else max(ratio, 0))
        start[self.index] = value
        return start

    def find_interval(self, critical_value: float) -> tuple[float, float, bool]:
        """Return the two limits, and whether the search converged."""
        estimate, search = self.estimate, ProfileSearch(self.evaluate_point, critical_value)
        if estimate.aliased[self.index]:
            limits = math.nan, math.nan
        elif math.isnan(self.center):
            limits = -math.inf, math.inf  # The supremum of the likelihood is reached at every value.
        elif math.isfinite(self.center):
            maximum = ProfilePoint(self.center, 0.0, estimate.parameters.values)
            limits = search.find_interval(maximum, self.standard_error)
        else:
            step = abs(float(estimate.separation.direction[self.index])) if estimate.separation else 1.0
            limits = search.find_one_sided_interval(self.center, step or 1.0)
        return *limits, search.converged

    def compute_zero_statistic(self) -> tuple[float, bool]:
        """Return the signed root for the hypothesis of zero, and whether the refit converged."""
        if self.estimate.aliased[self.index]:
            return math.nan, True
        try:
            point = self.evaluate_point(0.0)
        except HigherMaximumError:
            return math.nan, False
        return math.nan if point.parameters is None else 0.0 - point.signed_root, point.converged


def compute_profile_intervals(
    model: GLM, estimate: Estimate, level: float, indices: Sequence[int] | None = None
) -> Array:
    """Return the lower and upper limit of each parameter, or of those in `indices`."""
    critical_value = float(compute_critical_values(level, _get_profile_df(estimate)))
    indices = range(len(estimate.parameters.names)) if indices is None else indices
    if not estimate.converged:
        raise GLMError(
            "The fit did not converge, so there is no maximum to profile from. Raise max_iter, or simplify "
            "the model."
        )
    if _has_quadratic_likelihood(estimate):
        return compute_wald_intervals(estimate, level)[list(indices)]
    results = _map_profiles(model, estimate, indices, lambda profile: profile.find_interval(critical_value))
    warn_if_not_converged(converged for *_, converged in results)
    return np.array([limits for *limits, _ in results], dtype=float).reshape(-1, 2)


def compute_parameter_tests(
    model: GLM, estimate: Estimate, indices: Sequence[int] | None = None
) -> tuple[Array, Array]:
    """Return the likelihood-ratio test that each parameter, or each of those in `indices`, is zero.

    Returns:
        The signed roots, on the scale of z or t statistics, and their two-sided p-values, which agree with
        the profile intervals. Both are NaN for an aliased parameter, and where zero is infeasible.
    """
    indices = range(len(estimate.parameters.names)) if indices is None else indices
    if not estimate.dispersion > 0:
        return np.full(len(indices), np.nan), np.full(len(indices), np.nan)
    results = _map_profiles(model, estimate, indices, Profile.compute_zero_statistic)
    warn_if_not_converged(converged for _, converged in results)
    statistics = np.array([statistic for statistic, _ in results], dtype=float)
    return statistics, compute_p_values(statistics, _get_profile_df(estimate))


def _get_profile_df(estimate: Estimate) -> float:
    """A plain GLM keeps its dispersion, and so uses t. Other classes maximize over it, and use z."""
    return estimate.df_test if estimate.has_capability("plain_glm") else math.inf


def _has_quadratic_likelihood(estimate: Estimate) -> bool:
    family = estimate.family
    is_linear_model = family.has_constant_variance and family.is_canonical(estimate.link)
    return estimate.has_capability("plain_glm") and (is_linear_model or not estimate.dispersion > 0)


def _map_profiles[T](
    model: GLM, estimate: Estimate, indices: Sequence[int], function: Callable[[Profile], T]
) -> list[T]:
    """Apply `function` to the profile of each parameter, sharing the passes over data beyond memory."""
    likelihood = select_likelihood(model, estimate)
    estimate = likelihood.refit_maximum_likelihood(estimate)
    max_log_likelihood = likelihood.compute_log_likelihood(estimate)

    def run_task(index: int, rows: Source[Rows]) -> T:
        task_likelihood = (
            likelihood if model.rows.in_memory else select_likelihood(model.with_rows(rows), estimate)
        )
        return function(Profile(task_likelihood, estimate, max_log_likelihood, index))

    return model.rows.run_shared_scan([partial(run_task, index) for index in indices])
