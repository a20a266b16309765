"""The Poisson and negative binomial densities, as the count part of a model and with a predictor of theta."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from glmform.arrays import Array
from glmform.families.special import evaluate_with_lookup, log1p_minus
from glmform.likelihoods.log_gamma import compute_log_rising_ratio
from glmform.likelihoods.multi_predictor import (
    LogDensity,
    MultiPredictorLikelihood,
    Sizes,
    clip_log_parameter,
)
from glmform.links import Link, Log


@dataclass(frozen=True)
class CountLikelihood(MultiPredictorLikelihood):
    """Counts with variance mu + mu^2 / theta. Predictor 0 is g(mu), and predictor 1 is log theta."""

    link: Link
    theta: float | None
    """Infinity for the Poisson, or None if it has a predictor."""

    @property
    def predictor_count(self) -> int:
        return 2 if self.theta is None else 1

    def compute_theta(self, eta: Array) -> Array:
        """Return each row's theta."""
        return np.exp(clip_log_parameter(eta[1])) if self.theta is None else np.full(eta.shape[1], self.theta)

    def compute_log_density(self, y: Array, eta: Array, sizes: Sizes = 1.0) -> LogDensity:
        if type(self.link) is Log:
            return self._differentiate_in_log_mean(y, clip_log_parameter(eta[0]), eta)
        log_mean, first, second = self.link.log_mean(eta[0])
        value, score, information = self._differentiate_in_log_mean(y, clip_log_parameter(log_mean), eta)
        information[0, 0] = information[0, 0] * first * first - score[0] * second
        score[0] *= first
        if self.theta is None:
            information[0, 1] *= first
        return LogDensity(np.where(self.link.inverse(eta[0]) >= 0, value, np.nan), score, information)

    def _differentiate_in_log_mean(self, y: Array, log_mean: Array, eta: Array) -> LogDensity:
        mu = np.exp(log_mean)
        value = y * log_mean - evaluate_with_lookup(_compute_log_factorial, y)
        if self.theta == math.inf:
            return LogDensity(value - mu, (y - mu)[None], {(0, 0): mu})
        theta = self.compute_theta(eta)
        rising, rising_slope, rising_curvature = compute_log_rising_ratio(theta, y)
        success, failure, log_ratio = mu / (mu + theta), theta / (mu + theta), np.log1p(mu / theta)
        value += rising - (y + theta) * log_ratio
        mean_score = (y - mu) * failure
        information = {(0, 0): (y + theta) * success * failure}
        if self.theta is not None:
            return LogDensity(value, mean_score[None], information)
        excess = theta * np.where(success < 0.5, -log1p_minus(-success), log_ratio - success)
        information[0, 1] = -success * mean_score
        information[1, 1] = success * (y * failure - theta * success) + excess - rising_curvature
        return LogDensity(value, np.array([mean_score, rising_slope + y * success - excess]), information)


def _compute_log_factorial(counts: Array) -> Array:
    return special.gammaln(counts + 1)
