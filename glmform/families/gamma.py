"""The gamma family."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from glmform.arrays import Array
from glmform.families.base import RowTerms, Tails
from glmform.families.distribution import Distribution
from glmform.families.power_variance import PowerVariance
from glmform.families.special import compute_gamma_divergence, compute_log_factorial_remainder
from glmform.links import LINKS, Link
from glmform.links.elementwise import elementwise
from glmform.links.interval import POSITIVE


@dataclass(frozen=True, eq=False, repr=False)
class Gamma(PowerVariance, Distribution):
    """Positive responses with a constant coefficient of variation: V(mu) = mu^2, and the shape is 1 / phi.

    Examples:
        >>> from glmform.families import Gamma
        >>> print(Gamma().variance(0.25))
        0.0625
    """

    name = "Gamma"
    power = 2.0
    response_domain = POSITIVE
    canonical_link = LINKS["inverse"]

    @elementwise
    def cumulant(self, theta: Array) -> Array:
        return -np.log(-theta)

    @elementwise
    def stabilize(self, y: Array) -> Array:
        return np.log(y)

    def _compute_deviance(self, y: Array, mu: Array) -> Array:
        return 2.0 * compute_gamma_divergence(y / mu)

    def _compute_tail_deviance(self, y: Array, log_mu: Array) -> Array:
        log_ratio = np.log(y) - log_mu
        return np.where(np.isposinf(log_ratio), np.inf, 2 * (np.expm1(log_ratio) - log_ratio))

    def _compute_central_terms(self, y: Array, eta: Array, link: Link, observed: bool) -> RowTerms:
        mu, slope = link.mean_and_slope(eta)
        ratio = y / mu
        score = ratio - 1.0
        deviance = score - np.log(ratio)
        deviance *= 2.0
        if link == LINKS["log"]:  # mu' = mu, so every other factor is 1.
            expected = np.ones_like(mu)
            return RowTerms(deviance, score, ratio if observed else expected, expected)
        relative_slope = slope / mu
        score *= relative_slope
        information = expected = relative_slope * relative_slope
        if observed:
            information = expected - score * (link.curvature(eta) - 2.0 * relative_slope)
        return RowTerms(deviance, score, information, expected)

    def _compute_saturated_log_density(self, y: Array, dispersion: Array) -> Array:
        shape = 1 / dispersion
        return np.log(shape) - compute_log_factorial_remainder(shape) - np.log(y)

    @elementwise
    def tail_probabilities(self, y: Array, mu: Array, dispersion: Array | float = 1.0) -> Tails:
        shape, scaled = 1 / dispersion, np.maximum(y, 0) / (mu * dispersion)
        return special.gammainc(shape, scaled), np.zeros_like(scaled), special.gammaincc(shape, scaled)

    @elementwise
    def quantile(self, p: Array, mu: Array, dispersion: Array | float = 1.0) -> Array:
        return mu * dispersion * special.gammaincinv(1 / dispersion, p)

    def sample(self, rng: np.random.Generator, mu: Array, dispersion: Array | float = 1.0) -> Array:
        return np.asarray(rng.gamma(np.divide(1, dispersion), np.multiply(mu, dispersion)))
