"""The Tweedie distributions with 1 < power < 2: a Poisson number of gamma amounts, added up."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import special

from glmform.arrays import Array
from glmform.families.base import Tails
from glmform.families.distribution import Distribution, find_positive_quantile
from glmform.families.power_variance import PowerVariance
from glmform.families.special import compute_limiting_divergence, compute_log_factorial_remainder
from glmform.interpolation import PiecewiseChebyshev
from glmform.links import Power
from glmform.links.elementwise import elementwise
from glmform.links.interval import NON_NEGATIVE

_MAX_BATCH_TERMS = 1 << 16
"""The most terms of a series that are evaluated in one batch."""


@dataclass(frozen=True, eq=False, repr=False)
class CompoundPoisson(PowerVariance, Distribution):
    """The sum of N gamma amounts, where N is Poisson: a point mass at zero, and continuous above it."""

    power: float
    response_domain = NON_NEGATIVE

    @property
    def canonical_link(self) -> Power:
        return Power(1 - self.power)

    @property
    def _shape(self) -> float:
        """The shape of one gamma amount."""
        return (2 - self.power) / (self.power - 1)

    def _compute_rate(self, mu: Array, dispersion: Array | float) -> Array:
        """The mean of N."""
        return mu ** (2 - self.power) / (dispersion * (2 - self.power))

    def _compute_scale(self, mu: Array, dispersion: Array | float) -> Array:
        """The scale of one gamma amount."""
        return dispersion * (self.power - 1) * mu ** (self.power - 1)

    def _compute_saturated_log_density(self, y: Array, dispersion: Array) -> Array:
        y, rate = np.broadcast_arrays(y, self._compute_rate(y, dispersion))
        result, rows = np.zeros(y.shape), (rate > 0) & (rate < np.inf)
        result[rows] = _build_series_interpolant(self._shape)(np.log(rate[rows])) - np.log(y[rows])
        return result

    @elementwise
    def tail_probabilities(self, y: Array, mu: Array, dispersion: Array | float = 1.0) -> Tails:
        y, mu, dispersion = np.broadcast_arrays(y, mu, dispersion)
        rate = self._compute_rate(mu, dispersion)
        zero_probability = np.exp(-rate)
        # The tail that may be small is summed; the other is its complement.
        upper = (y > mu) | (rate < 1)
        summed, inside = np.zeros(y.shape), (y > 0) & (y < np.inf) & (rate > 0) & (rate < np.inf)
        for rows, is_upper in ((inside & upper, True), (inside & ~upper, False)):
            summed[rows] = self._sum_gamma_tails(is_upper, y[rows], mu[rows], dispersion[rows])
        summed[np.isnan(y + rate)] = np.nan
        below = np.where(y <= 0, 0.0, np.where(upper, 1 - summed, zero_probability + summed))
        above = np.where(y == 0, -np.expm1(-rate), np.where(upper & (y > 0), summed, 1 - below))
        return below, np.where(y == 0, zero_probability, 0.0), above

    def _sum_gamma_tails(self, is_upper: bool, y: Array, mu: Array, dispersion: Array) -> Array:
        """Return the sum over n >= 1 of P(N = n) times a tail probability of n gamma amounts."""
        rate, scaled = self._compute_rate(mu, dispersion), y / self._compute_scale(mu, dispersion)

        def compute_log_term(n: Array, rows: slice) -> Array:
            tails = _compute_gamma_tails(is_upper, n * self._shape, scaled[rows, None])
            return _compute_log_poisson(n, rate[rows, None]) + np.log(tails)

        # The terms fall as fast as the density's on the side away from the tail, and as N's towards it.
        centre = self._compute_rate(y, dispersion)
        wide, narrow = np.sqrt(centre + 1), np.sqrt((centre + 1) / (1 + self._shape))
        spreads = (narrow, wide) if is_upper else (wide, narrow)
        return np.exp(_sum_log_series(compute_log_term, centre, spreads, self._shape))

    @elementwise
    def quantile(self, p: Array, mu: Array, dispersion: Array | float = 1.0) -> Array:
        return find_positive_quantile(self, p, mu, dispersion)

    def sample(self, rng: np.random.Generator, mu: Array, dispersion: Array | float = 1.0) -> Array:
        mu, dispersion = np.asarray(mu, dtype=float), np.asarray(dispersion, dtype=float)
        number = rng.poisson(self._compute_rate(mu, dispersion))
        return np.asarray(rng.gamma(number * self._shape, self._compute_scale(mu, dispersion)))


def _compute_gamma_tails(is_upper: bool, shape: Array, x: Array) -> Array:
    """Return the regularized incomplete gamma function, skipping the evaluations that round to 1.

    By Chernoff's bound, the smaller tail is at most exp(-(shape - x)^2 / (2 max(shape, x))).
    """
    shape, x = np.broadcast_arrays(shape, x)
    distance = shape - x if is_upper else x - shape
    is_needed = ~(distance > np.sqrt(-2 * np.log(np.finfo(float).epsneg) * np.maximum(shape, x)))
    tails = np.ones(shape.shape)
    tails[is_needed] = (special.gammaincc if is_upper else special.gammainc)(shape[is_needed], x[is_needed])
    return tails


def _compute_log_poisson(n: Array, rate: Array) -> Array:
    return -compute_log_factorial_remainder(n) - compute_limiting_divergence(n, rate)


@lru_cache(maxsize=16)
def _build_series_interpolant(shape: float) -> PiecewiseChebyshev:
    return PiecewiseChebyshev(lambda log_rate: _sum_density_series(np.exp(log_rate), shape))


def _sum_density_series(rate: Array, shape: float) -> Array:
    """log(y f(y)) at mu = y, which depends on y only through the rate.

    This is Wright's generalised Bessel function with its exponential factor taken out term by term:
    its own argument, rate^(1 + shape), overflows for powers near 1.
    """

    def compute_log_term(n: Array, rows: slice) -> Array:
        mean = rate[rows, None]
        return (
            _compute_log_poisson(n, mean) + np.log(n * shape) + _compute_log_poisson(n * shape, mean * shape)
        )

    spread = np.sqrt((rate + 1) / (1 + shape))
    return _sum_log_series(compute_log_term, rate, (spread, spread), shape)


def _sum_log_series(
    compute_log_term: Callable[[Array, slice], Array],
    centre: Array,
    spreads: tuple[Array, Array],
    shape: float,
) -> Array:
    """Return the log of each row's sum over n >= 1 (Dunn and Smyth 2005).

    Terms more than nine `spreads` below or above `centre` are negligible. They vary on a scale of
    s = sqrt(centre / (1 + shape)), so every k-th term times k gives the same sum to a relative error of
    exp(-2 (pi s / k)^2), as in the trapezoid rule for a Gaussian. This bounds the work for a row.
    """
    stride = np.maximum(np.floor(np.sqrt(centre / (1 + shape)) / 1.5), 1)
    start = np.maximum(np.floor(centre - 9 * spreads[0] - 1), 1)
    lengths = np.ceil((centre + 9 * spreads[1] + 8 - start) / stride) + 1
    result, step = np.empty_like(centre), max(1, int(_MAX_BATCH_TERMS // lengths.max(initial=1)))
    for first in range(0, centre.size, step):
        rows = slice(first, first + step)
        n = start[rows, None] + stride[rows, None] * np.arange(lengths[rows].max())
        result[rows] = special.logsumexp(compute_log_term(n, rows), axis=1)
    return result + np.log(stride)
