"""Prediction intervals: limits for a new response that allow for the uncertainty of its mean."""

import numpy as np
from scipy import special

from glmform.arrays import Array
from glmform.models.distribution import ResponseDistribution, Sizes

# The points tried on the circle, as multiples of the slope at which a linear model has its limit.
_SLOPE_MULTIPLES = (0, 1 / 3, 1, 3)


def compute_prediction_limits(
    distribution: ResponseDistribution, eta: Array, displacement: Array, sizes: Sizes, critical: Array
) -> tuple[Array, Array]:
    """Return the lower and upper limits of a new response.

    A new response is a function of two independent normal scores: the estimation error, which moves `eta`
    by `displacement` per unit, and the normal score of its quantile. Each limit is its extreme on the circle
    of radius `critical`: the inverse first-order reliability method (Winterstein et al. 1993). For a linear
    model this is the exact t interval.
    """
    is_known = np.isfinite((eta + displacement).sum(axis=0) + sizes + critical)
    sizes, critical = (np.broadcast_to(values, is_known.shape)[is_known] for values in (sizes, critical))
    rows = distribution, eta[:, is_known], displacement[:, is_known], sizes
    lower, upper = np.full((2, len(is_known)), np.nan)
    lower[is_known] = np.fmin.reduce(_compute_responses_on_circle(*rows, -critical))
    upper[is_known] = np.fmax.reduce(_compute_responses_on_circle(*rows, critical))
    return lower, upper


def _compute_responses_on_circle(
    distribution: ResponseDistribution, eta: Array, displacement: Array, sizes: Array, radius: Array
) -> Array:
    """Return the response at a few points of the circle near its extreme, with a row for each point."""
    shifted_mean = distribution.compute_means(distribution.clip_predictors(eta + radius * displacement))[0]
    mean_change = abs(shifted_mean - distribution.compute_means(eta)[0])
    response_change = abs(radius) * np.sqrt(distribution.compute_variances(eta, sizes))
    angles = np.array([np.arctan2(k * mean_change if k else 0.0, response_change) for k in _SLOPE_MULTIPLES])
    shifted = np.hstack([eta + radius * np.sin(angle) * displacement for angle in angles])
    p = special.ndtr(radius * np.cos(angles)).ravel()
    quantiles = distribution.compute_quantiles(
        p, distribution.clip_predictors(shifted), np.tile(sizes, len(angles))
    )
    return quantiles.reshape(angles.shape)
