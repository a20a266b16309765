"""Special functions of the densities and deviances, in forms that avoid cancellation."""

from collections.abc import Callable

import numpy as np
from scipy import special

from glmform.arrays import Array
from glmform.links.elementwise import TINY

STIRLING_COEFFICIENTS = {1: 1 / 12, 3: -1 / 360, 5: 1 / 1260, 7: -1 / 1680, 9: 1 / 1188, 11: -691 / 360360}
"""log(k!) = k log k - k + log(2 pi k) / 2 + the sum of coefficient / k^power."""
MIN_STIRLING_ARGUMENT = 15


def compute_divergence(y: Array, mu: Array) -> Array:
    """y log(y / mu) - (y - mu), half the Poisson deviance, for mu > 0.

    Both terms are taken from one rounded ratio, so that their errors cancel where y is near mu.
    """
    ratio = y / mu
    result = ratio + TINY
    np.log(result, out=result)
    result *= ratio
    ratio -= 1.0
    result -= ratio
    result *= mu
    return result


def compute_limiting_divergence(y: Array, mu: Array) -> Array:
    """`compute_divergence`, also where mu is zero or y / mu overflows."""
    result = compute_divergence(y, mu)
    return (
        result if np.isfinite(result).all() else np.where(np.isfinite(result), result, special.kl_div(y, mu))
    )


def compute_gamma_divergence(ratio: Array) -> Array:
    """r - 1 - log(r), half the gamma deviance of r = y / mu."""
    return (ratio - 1.0) - np.log(ratio)


def compute_log1p(x: Array) -> Array:
    """log(1 + x) for finite x >= 0, to the accuracy of `np.log1p` in half its time.

    The rounding error of 1 + x is exact, and corrects the logarithm to first order.
    """
    rounded = x + 1.0
    correction = rounded - 1.0
    np.subtract(x, correction, out=correction)
    correction /= rounded
    correction += np.log(rounded, out=rounded)
    return correction


def log1p_minus(u: Array) -> Array:
    """log(1 + u) - u."""
    series = u * u * (-1 / 2 + u * (1 / 3 + u * (-1 / 4 + u * (1 / 5 + u * (-1 / 6 + u / 7)))))
    return np.where(np.abs(u) < 5e-3, series, np.log1p(u) - u)


def compute_log_factorial_remainder(k: Array) -> Array:
    """log(k!) - (k log k - k): minus the log Poisson probability of k at its own mean."""
    inverse_square = 1 / (k * k)
    series = np.zeros_like(inverse_square)
    for coefficient in reversed(STIRLING_COEFFICIENTS.values()):
        series = series * inverse_square + coefficient
    result = 0.5 * np.log(2 * np.pi * k) + series / k
    small = k < MIN_STIRLING_ARGUMENT
    small_counts = k[small]
    result[small] = (
        special.gammaln(small_counts + 1) - special.xlogy(small_counts, small_counts) + small_counts
    )
    return result


def evaluate_with_lookup(function: Callable[[Array], Array], counts: Array) -> Array:
    """function(counts), looked up in a table where the counts are integers that repeat."""
    if counts.size > 100 and counts.min() >= 0 and (largest := counts.max()) < counts.size / 2:
        indices = counts.astype(np.intp)
        if (indices == counts).all():
            return function(np.arange(largest + 1))[indices]
    return function(counts)
