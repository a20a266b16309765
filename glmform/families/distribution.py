"""What the built-in distributions share: the density from the deviance, and quantiles from the tails."""

from abc import abstractmethod
from collections.abc import Callable
from math import log

import numpy as np
from scipy import special
lazy from scipy.optimize.elementwise import find_root

from glmform.arrays import Array
from glmform.families.base import Family, Tails
from glmform.links.elementwise import TINY, elementwise

_BRACKET_RADII = (0.03, 0.5)
"""Half-widths, in normal scores, of the brackets that are tried before the full range."""
_MAX_NORMAL_SCORE = 40.0
_LOG_QUANTILE_TOLERANCE, _SCORE_TOLERANCE = 1e-13, 1e-11


class Distribution(Family):
    """A true family. Its log density is the saturated one less d(y, mu) / (2 phi).

    In that form no large terms cancel, however large the counts or the shape.
    """

    @abstractmethod
    def _compute_saturated_log_density(self, y: Array, dispersion: Array) -> Array:
        """The log density of y where mu = y."""

    @elementwise
    def log_density(self, y: Array, mu: Array, dispersion: Array | float = 1.0) -> Array:
        dispersion = np.atleast_1d(dispersion)
        density = self._compute_saturated_log_density(y, dispersion) - self.unit_deviance(y, mu) / (
            2 * dispersion
        )
        if not dispersion.all():  # A perfect fit leaves a point mass at the mean.
            density = np.where(dispersion == 0, np.where(y == mu, np.inf, -np.inf), density)
        return np.where(self.response_domain.contains(y) | np.isnan(y), density, -np.inf)


def compute_count_tails(
    count: Array, cdf: Callable[[Array], Array], survival_function: Callable[[Array], Array], log_mass: Array
) -> Tails:
    """The three probabilities of a count, from its two tail functions of an integer k >= 0."""
    nearest = np.rint(count)
    # A count recovered from a rate or a proportion is an integer only up to rounding.
    is_integer = np.abs(count - nearest) <= 1e-7 + 1e-14 * nearest
    floor = np.where(is_integer, nearest, np.floor(count))
    before = floor - is_integer
    return (
        np.where(before < 0, 0.0, cdf(before)),
        np.where(is_integer, np.exp(log_mass), 0.0),
        np.where(floor < 0, 1.0, survival_function(floor)),
    )


def _compute_quantile_bound(p: Array, mean: Array, variance: Array) -> Array:
    """No distribution has its p quantile above this (Cantelli's inequality)."""
    return mean + np.sqrt(variance * p / (1 - p))


def find_count_quantile(p: Array, mean: Array, variance: Array, cdf: Callable[[Array], Array]) -> Array:
    """The smallest integer k with cdf(k) >= p, by bisection."""
    high = np.where(variance == 0, np.ceil(mean), np.ceil(_compute_quantile_bound(p, mean, variance)))
    low = np.full_like(high, -1.0)
    while True:
        middle = np.floor((low + high) / 2)
        is_open = (low < middle) & (middle < high)
        if not is_open.any():
            return np.where((p >= 0) & (p <= 1), high, np.nan)
        # The tolerance makes quantile(cdf(k)) give k back in spite of rounding.
        is_reached = cdf(middle) >= p - 1e-13 * np.minimum(p, 1 - p) - 4e-16 * p
        low, high = np.where(is_open & ~is_reached, middle, low), np.where(is_open & is_reached, middle, high)


def find_positive_quantile(family: Family, p: Array, mu: Array, dispersion: Array | float) -> Array:
    """Return the quantile of a distribution that is continuous above zero, by Chandrupatla's method.

    The equation is solved for log(y) on the scale of normal scores, where it is nearly linear. The first
    brackets surround the quantile of the gamma distribution with the same mean and variance.
    """

    def compute_score_error(log_y: Array, score: Array, mu: Array, dispersion: Array) -> Array:
        below, _, above = family.tail_probabilities(np.exp(log_y), mu, dispersion)
        actual = np.copysign(special.ndtri(np.minimum(below, above).clip(0)), below - above)
        return actual.clip(-_MAX_NORMAL_SCORE, _MAX_NORMAL_SCORE) - score

    p, mu, dispersion = np.broadcast_arrays(p, mu, dispersion)
    score, variance = special.ndtri(p), dispersion * family.variance(mu)
    highest = np.log(_compute_quantile_bound(p, mu, variance))
    zero_probability = family.tail_probabilities(np.zeros(p.shape), mu, dispersion)[1]
    is_zero = (p >= 0) & (p <= 1) & ((mu == 0) | (p <= zero_probability))
    result = np.where(is_zero, 0.0, np.where(p == 1, np.inf, np.nan))
    pending = ~is_zero & np.isfinite(highest)
    for radius in (*_BRACKET_RADII, np.inf):
        if not pending.any():
            break
        probabilities = special.ndtr(score[pending] + np.array([[-radius], [radius]]))
        scale = variance[pending] / mu[pending]
        bracket = np.log(scale * special.gammaincinv(mu[pending] / scale, probabilities))
        lower, upper = bracket.clip(log(TINY), highest[pending])
        arguments = score[pending], mu[pending], dispersion[pending]
        root = find_root(
            compute_score_error,
            (lower, upper),
            args=arguments,
            tolerances={"xatol": _LOG_QUANTILE_TOLERANCE, "fatol": _SCORE_TOLERANCE},
        )
        underflows = (lower == log(TINY)) & (root.f_bracket[0] > 0)
        result[pending] = np.where(root.success, np.exp(root.x), np.where(underflows, 0.0, np.nan))
        pending &= np.isnan(result)
    return result
