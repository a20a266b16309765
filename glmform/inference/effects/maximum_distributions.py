"""The null distributions of the largest of several t statistics, for Tukey's and Dunnett's adjustments.

Each statistic is W / s, where W is a maximum over normal variables and df s^2 is chi-square on df degrees of
freedom. Tails are integrals of smooth, rapidly decaying functions, on which the trapezoidal rule converges
geometrically (Trefethen and Weideman 2014), so small p-values keep their relative accuracy.
"""

import math
from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np
from scipy import special
lazy from scipy.optimize import brentq

from glmform.arrays import Array
from glmform.interpolation import PiecewiseChebyshev

MAX_STATISTIC = 36
"""A normal statistic beyond this has a tail probability under 1e-280, which counts as zero."""
MAX_LOADING = 0.9995
_LOG_TRUNCATION = 32.0
"""An integrand is truncated where its logarithm has decreased by this much."""
_CHUNK_ENTRY_COUNT = 2**16


class MaximumDistribution:
    """The distribution of the largest absolute value among `count` correlated t statistics.

    Args:
        compute_normal_tail: the upper tail probability at infinite degrees of freedom.
        count: the number of statistics.
    """

    def __init__(self, compute_normal_tail: Callable[[Array], Array], count: int) -> None:
        self._count = count
        self._log_tail = PiecewiseChebyshev(
            lambda w: np.log(compute_normal_tail(w)), 1, lambda series: bool(abs(series[-3:]).max() < 1e-10)
        )

    @np.errstate(all="ignore")
    def compute_tail(self, statistics: Array, df: float) -> Array:
        """Return P(max |T| > statistic), for finite statistics that are not negative."""
        if math.isinf(df):
            return self._interpolate_normal_tail(statistics)
        reach = (_LOG_TRUNCATION + math.log(2 * self._count)) / df
        step = min(0.5 / math.sqrt(2 * df), 0.3 / math.log(9 * math.sqrt(2 * self._count) + 9))
        nodes = np.arange(-reach - math.sqrt(reach), math.sqrt(reach), step)
        chunks = np.array_split(statistics, 1 + len(statistics) * len(nodes) // _CHUNK_ENTRY_COUNT)
        return np.concatenate([self._integrate_scale(chunk, nodes, df) for chunk in chunks])

    def compute_critical_value(self, tail: float, df: float) -> float:
        """Return the statistic with this `tail`, between the unadjusted and Bonferroni's critical values."""
        lower, upper = -special.stdtrit(df, np.array([tail / 2, tail / (2 * self._count)]))
        return brentq(
            lambda q: self.compute_tail(np.array([q]), df)[0] / tail - 1, 0.99 * lower, 1.01 * upper
        )

    def _integrate_scale(self, statistics: Array, nodes: Array, df: float) -> Array:
        """Average the normal tail over s, on a grid of log s that is centred where the integrand peaks."""
        log_scale = nodes - 0.5 * np.log1p(statistics**2 / df)[:, None]
        tails = self._interpolate_normal_tail(statistics[:, None] * np.exp(log_scale))
        integral = (_compute_log_scale_density(log_scale, df) * tails).sum(axis=1)
        return np.minimum(integral / _compute_log_scale_density(nodes, df).sum(), 1.0)

    def _interpolate_normal_tail(self, w: Array) -> Array:
        log_tail = self._log_tail.evaluate_between(np.minimum(w, MAX_STATISTIC).ravel(), 0, MAX_STATISTIC)
        return np.where(w < MAX_STATISTIC, np.exp(np.minimum(log_tail.reshape(w.shape), 0)), 0.0)


def _compute_log_scale_density(log_scale: Array, df: float) -> Array:
    """Return the density of log s, relative to its peak."""
    return np.exp(df * (log_scale - np.expm1(2 * log_scale) / 2))


@lru_cache(maxsize=64)
def build_tukey_distribution(mean_count: int) -> MaximumDistribution:
    """Return the distribution for all pairs of means: the studentised range divided by sqrt(2)."""
    return MaximumDistribution(partial(_compute_range_tail, mean_count), math.comb(mean_count, 2))


def _compute_range_tail(k: int, statistics: Array) -> Array:
    """Integrate k phi(z) Phi(z)^(k-1) P(another mean is below z - range) over the maximum z."""
    step, ranges = min(0.3, 0.8 / math.log(k)), math.sqrt(2) * statistics[:, None]
    z = ranges / 2 + np.arange(-7.5, 7.5, step)
    below = special.ndtr(z)
    has_lower_mean = -np.expm1((k - 1) * np.log1p(-special.ndtr(z - ranges) / below))
    integrand = np.exp(-z * z / 2) * below ** (k - 1) * has_lower_mean
    return k * step / math.sqrt(2 * math.pi) * integrand.sum(axis=1)


def build_dunnett_distribution(correlation: Array) -> MaximumDistribution:
    """Return the distribution for comparisons with one reference, given their correlation matrix.

    The correlations are approximated by products of loadings (Hsu 1992, "The factor analytic approach to
    simultaneous inference in the general linear model"). That is exact for independent means.
    """
    loadings = np.minimum(abs(_fit_loadings(correlation)), MAX_LOADING)
    distinct, counts = np.unique(loadings.round(4), return_counts=True)
    return MaximumDistribution(partial(_compute_factor_tail, distinct, counts), len(correlation))


def _fit_loadings(correlation: Array) -> Array:
    """Fit r_ij = l_i l_j to the off-diagonal entries, by damped Jacobi iteration on the normal equations."""
    off_diagonal = correlation - np.eye(len(correlation))
    signs = np.where(correlation[abs(off_diagonal).sum(axis=1).argmax()] < 0, -1, 1)
    loadings = signs * np.sqrt(abs(off_diagonal).sum(axis=1) / (len(correlation) - 1))
    for _ in range(100):
        others = np.maximum(loadings @ loadings - loadings**2, 1e-12)
        loadings = np.clip((loadings + off_diagonal @ loadings / others) / 2, -1, 1)
    return loadings


def _compute_factor_tail(loadings: Array, counts: Array, statistics: Array) -> Array:
    """Integrate over the common factor z, given which the statistics are independent (Dunnett 1955)."""
    scales = np.sqrt(1 - loadings**2)
    step = min(0.25, scales.min() / 3)
    z, w = np.arange(step / 2, statistics.max() + 8, step), statistics[:, None]
    log_inside = np.zeros((len(statistics), len(z)))
    for loading, scale, count in zip(loadings, scales, counts, strict=True):
        outside = special.ndtr((loading * z - w) / scale) + special.ndtr((-loading * z - w) / scale)
        log_inside += count * np.log1p(-np.minimum(outside, 1))
    return 2 * step / math.sqrt(2 * math.pi) * (-np.expm1(log_inside) @ np.exp(-z * z / 2))
