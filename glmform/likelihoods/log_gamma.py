"""The log-gamma function and two derivatives, without the leading terms that cancel in a density."""

import math

import numpy as np
from scipy import special

from glmform.arrays import Array
from glmform.families.special import MIN_STIRLING_ARGUMENT, STIRLING_COEFFICIENTS, log1p_minus

# The series of S, x S' and x^2 S'' in 1 / x^2, after a factor 1 / x.
_SERIES = np.array([[c, -power * c, power * (power + 1) * c] for power, c in STIRLING_COEFFICIENTS.items()])


def compute_stirling_errors(x: Array) -> Array:
    """Return S, x S' and x^2 S'', where S = log Gamma(x) - (x - 1/2) log x + x - log(2 pi) / 2."""
    if x.size > 1 and x.min() == x.max():
        return compute_stirling_errors(x[:1]).repeat(x.size, axis=1)
    errors = _sum_stirling_series(np.maximum(x, MIN_STIRLING_ARGUMENT))
    if (is_small := x < MIN_STIRLING_ARGUMENT).any():
        x = x[is_small]
        log_x = np.log(x)
        errors[0, is_small] = special.gammaln(x + 1) - (x + 0.5) * log_x + x - math.log(2 * math.pi) / 2
        errors[1, is_small] = x * (special.digamma(x + 1) - log_x) - 0.5
        errors[2, is_small] = x * x * _compute_trigamma(x + 1) - x + 0.5
    return errors


def compute_log_rising_ratio(a: Array, counts: Array) -> Array:
    """Return log(Gamma(a + k) / (Gamma(a) a^k)) for k = `counts`, and two derivatives in log a."""
    if a.size > 100 and a.min() == a.max() and (largest := counts.max()) < a.size / 2:
        table = _evaluate_log_rising_ratio(a[:1], np.arange(largest + 1))
        return table.take(counts.astype(np.intp), axis=1)
    return _evaluate_log_rising_ratio(a, counts)


def _evaluate_log_rising_ratio(a: Array, counts: Array) -> Array:
    u = counts / a
    fraction, leading = 1 / (1 + u), a * log1p_minus(u)
    start, end = compute_stirling_errors(a), compute_stirling_errors(a + counts)
    error_slope = fraction * end[1] - start[1]
    value = leading + (counts - 0.5) * np.log1p(u) + (end[0] - start[0])
    first = leading + u * fraction / 2 + error_slope
    second = (
        leading + u * fraction * (counts - fraction / 2) + error_slope + (fraction**2 * end[2] - start[2])
    )
    return np.array([value, first, second])


def _sum_stirling_series(x: Array) -> Array:
    return np.polynomial.polynomial.polyval(1 / (x * x), _SERIES) / x


def _compute_trigamma(x: Array) -> Array:
    """Use the recurrence and Stirling's series, which is several times faster than `special.polygamma`."""
    shifted = x + MIN_STIRLING_ARGUMENT
    at_shifted = (_sum_stirling_series(shifted)[2] + shifted + 0.5) / shifted**2
    return sum((1 / np.square(x + step) for step in range(MIN_STIRLING_ARGUMENT)), at_shifted)
