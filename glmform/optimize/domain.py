"""The domain of the mean, and its bounds on the scale of the linear predictor.

The link reaches a finite bound at a finite eta, so the bound is an inequality constraint on the fit.
It reaches an asymptotic bound only as eta tends to infinity, so responses there can be separated.
"""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from glmform.arrays import Array
from glmform.likelihoods import FamilyLikelihood
from glmform.optimize.block import ResponseTotals

# The variance vanishes on a finite bound, so a row there is evaluated at this relative distance from it.
BOUND_MARGIN = 1e-10


class DomainBound(NamedTuple):
    """One end of the range of means that both the family and the link allow."""

    mean: float
    eta: float
    is_upper: bool
    """Whether it is the upper bound of the mean."""
    inward: float
    """The sign of a change of eta that leads from the bound into the domain."""

    def is_reached_by(self, y: Array | float) -> Array | bool:
        """Return whether a response is on this bound or beyond it."""
        return y >= self.mean if self.is_upper else y <= self.mean


@dataclass
class MeanDomain:
    """The valid means for one likelihood and one response."""

    likelihood: FamilyLikelihood
    lower: float
    upper: float
    typical_mean: float
    """A mean strictly inside the domain, near the average response."""
    finite_bounds: tuple[DomainBound, ...]
    asymptotic_bounds: tuple[DomainBound, ...]
    """Only those that some response reaches."""
    contains_response: bool
    """Whether every response is in the closure of the domain."""

    @property
    def eta_range(self) -> tuple[float, float]:
        """The minimum and the maximum valid linear predictor."""
        return (
            max((bound.eta for bound in self.finite_bounds if bound.inward > 0), default=-math.inf),
            min((bound.eta for bound in self.finite_bounds if bound.inward < 0), default=math.inf),
        )

    @cached_property
    def typical_eta(self) -> float:
        return float(self.likelihood.link(np.array(self.typical_mean)))

    def compute_divergence_signs(self, y: Array) -> Array:
        """Return the sign of the infinite eta that fits each row best, or 0 where that eta is finite."""
        signs = np.zeros(len(y))
        for bound in self.asymptotic_bounds:
            signs -= bound.inward * bound.is_reached_by(y)
        return signs

    def is_deviance_coercive(self) -> bool:
        """Return whether a response inside the domain has an infinite deviance at the asymptotic bounds.

        If so, the maximum exists unless there is separation. It is false for a Gaussian mean of zero.
        """
        means = np.array([bound.mean for bound in self.asymptotic_bounds])
        deviances = self.likelihood.family.unit_deviance(np.full(len(means), self.typical_mean), means)
        return not np.isfinite(deviances).any()

    def get_slack_scale(self, bound: DomainBound) -> float:
        """Return the distance in eta from a finite bound to a typical row."""
        return abs(self.typical_eta - bound.eta)

    def compute_margins(self, bound: DomainBound, y: Array) -> Array:
        """Return each row's minimum distance from a finite bound, or 0 where the deviance is a barrier."""
        family, slack_scale = self.likelihood.family, self.get_slack_scale(bound)
        if math.isfinite(bound.mean):
            is_attainable = np.isfinite(family.unit_deviance(y, np.full(len(y), bound.mean)))
            return BOUND_MARGIN * slack_scale * is_attainable
        if not self._has_finite_deviance_at_infinity:
            return np.zeros(len(y))
        return BOUND_MARGIN * np.fmin(abs(self.likelihood.link(y) - bound.eta), slack_scale)

    @cached_property
    def _has_finite_deviance_at_infinity(self) -> bool:
        """The numerical limit for a typical response, which is finite if V grows faster than mu^2."""
        y = np.full(2, self.typical_mean)
        deviances = self.likelihood.family.unit_deviance(y, y * np.array([1e30, 1e40]))
        return not deviances[1] > 1.001 * deviances[0]


def build_mean_domain(likelihood: FamilyLikelihood, totals: ResponseTotals) -> MeanDomain:
    """Return the domain of the mean for a response with these `totals`."""
    lower, upper = _find_mean_range(likelihood, totals)
    finite_bounds, asymptotic_bounds = _classify_bounds(likelihood, lower, upper)
    reached_bounds = tuple(
        bound
        for bound in asymptotic_bounds
        if bound.is_reached_by(totals.maximum if bound.is_upper else totals.minimum)
    )
    contains_response = lower <= totals.minimum and totals.maximum <= upper
    typical_mean = _select_typical_mean(lower, upper, totals)
    return MeanDomain(
        likelihood, lower, upper, typical_mean, finite_bounds, reached_bounds, contains_response
    )


def _find_mean_range(likelihood: FamilyLikelihood, totals: ResponseTotals) -> tuple[float, float]:
    link, family_domain = likelihood.link, likelihood.family.mean_domain
    lower, upper = link.domain.lower, link.domain.upper
    if totals.minimum < 0 and lower == 0:
        # A link with a negative branch, such as the inverse, maps the negative responses to themselves.
        with np.errstate(all="ignore"):
            round_trip = link.inverse(link(np.array([totals.minimum])))[0]
        if math.isclose(round_trip, totals.minimum, rel_tol=1e-5):
            lower, upper = -upper, upper if totals.maximum > 0 else -0.0
    return max(lower, family_domain.lower), min(upper, family_domain.upper)


@lru_cache(maxsize=64)
@np.errstate(all="ignore")
def _classify_bounds(
    likelihood: FamilyLikelihood, lower: float, upper: float
) -> tuple[tuple[DomainBound, ...], tuple[DomainBound, ...]]:
    """Return the finite and the asymptotic bounds."""
    lower_eta, upper_eta = map(float, likelihood.link(np.array([lower, upper], dtype=float)))
    # A link with a pole, such as the inverse on the whole line, is not monotone and has no bounds.
    if not (lower_eta < upper_eta or lower_eta > upper_eta):
        return (), ()
    sign = 1.0 if lower_eta < upper_eta else -1.0
    bounds = DomainBound(lower, lower_eta, False, sign), DomainBound(upper, upper_eta, True, -sign)
    return (
        tuple(bound for bound in bounds if math.isfinite(bound.eta)),
        tuple(bound for bound in bounds if math.isinf(bound.eta) and math.isfinite(bound.mean)),
    )


def _select_typical_mean(lower: float, upper: float, totals: ResponseTotals) -> float:
    mean = totals.mean
    if lower < mean < upper:
        return mean
    inset = min((totals.maximum - totals.minimum) or 1.0, upper - lower) / 10
    return lower + inset if mean <= lower else upper - inset
