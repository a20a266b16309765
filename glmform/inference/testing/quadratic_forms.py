"""Tail probabilities of weighted sums of chi-square variables."""

import math

import numpy as np
lazy from scipy import optimize

from glmform.arrays import Array

MAX_CONTOUR_PARAMETER = 30


def compute_quadratic_form_p(statistic: float, weights: Array, denominator_df: float = math.inf) -> float:
    """Return P(sum w_j Z_j^2 > statistic C), where C is chi-square over its `denominator_df`.

    The moment generating function M is inverted by the trapezoidal rule, along a hyperbola through the saddle
    point of M(s) / s (Rice 1980). Nothing cancels there, so small probabilities keep their relative accuracy.
    """
    if not (0 < statistic < math.inf and weights.max(initial=0) > 0 and denominator_df > 0):
        return 1.0 if statistic <= 0 else 0.0 if statistic == math.inf else math.nan
    statistic, weights = statistic / weights.max(), weights / weights.max()
    rate = 2 * statistic / denominator_df

    def compute_log_integrand(s: Array) -> Array:
        denominator = -statistic * s if rate == 0 else -denominator_df / 2 * np.log1p(rate * s)
        return denominator - np.log1p(-2 * np.outer(s, weights)).sum(axis=1) / 2 - np.log(s)

    def compute_slope(s: float) -> float:
        return (weights / (1 - 2 * s * weights)).sum() - statistic / (1 + rate * s) - 1 / s

    if compute_slope(upper := 0.5 - 1e-12) <= 0:
        return 0.0
    saddle = optimize.brentq(compute_slope, 1e-12, upper, xtol=1e-15)
    width = (2 * np.square(weights / (1 - 2 * saddle * weights)).sum() + saddle**-2) ** -0.5
    # The contour bends right, where the integrand decays, but less with more weights, whose poles lie there.
    bend = min(0.5, 2 / math.sqrt(len(weights)))
    u = np.arange(0, MAX_CONTOUR_PARAMETER, step := bend / 5)
    contour = saddle + width * (bend * (np.cosh(u) - 1) + 1j * np.sinh(u))
    tangents = width * (bend * np.sinh(u) + 1j * np.cosh(u))
    values = (np.exp(compute_log_integrand(contour)) * tangents).imag
    return float(np.clip((values.sum() - values[0] / 2) * step / math.pi, 0, 1))
