"""The Poisson family."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from glmform.arrays import Array
from glmform.families.base import RowTerms, Tails
from glmform.families.distribution import Distribution, compute_count_tails, find_count_quantile
from glmform.families.power_variance import PowerVariance
from glmform.families.special import compute_divergence, compute_log_factorial_remainder, evaluate_with_lookup
from glmform.links import LINKS, Link
from glmform.links.elementwise import elementwise, multiply_nonzero
from glmform.links.interval import NON_NEGATIVE


@dataclass(frozen=True, eq=False, repr=False)
class Poisson(PowerVariance, Distribution):
    """Counts: V(mu) = mu. With prior weight w the response is a rate, and w * y is the count.

    Examples:
        >>> from glmform.families import Poisson
        >>> print(Poisson().variance(0.25))
        0.25
    """

    name = "poisson"
    power = 1.0
    response_domain = NON_NEGATIVE
    canonical_link = LINKS["log"]
    fixed_dispersion = discrete = supports_firth = True
    mean_noun = "rate"

    @elementwise
    def cumulant(self, theta: Array) -> Array:
        return np.exp(theta)

    @elementwise
    def natural_parameter(self, mu: Array) -> Array:
        return np.log(mu)

    def _compute_deviance(self, y: Array, mu: Array) -> Array:
        deviance = compute_divergence(y, mu)
        deviance *= 2.0
        return deviance

    def _compute_tail_deviance(self, y: Array, log_mu: Array) -> Array:
        return 2 * (multiply_nonzero(y, np.log(y) - log_mu) - (y - np.exp(log_mu)))

    def _compute_central_terms(self, y: Array, eta: Array, link: Link, observed: bool) -> RowTerms:
        if not self.is_canonical(link):
            return super()._compute_central_terms(y, eta, link, observed)
        mu = np.exp(eta)
        return RowTerms(self._compute_deviance(y, mu), y - mu, mu, mu)

    def _compute_saturated_log_density(self, y: Array, dispersion: Array) -> Array:
        return -evaluate_with_lookup(compute_log_factorial_remainder, y / dispersion)

    @elementwise
    def tail_probabilities(self, y: Array, mu: Array, dispersion: Array | float = 1.0) -> Tails:
        mean = mu / dispersion
        return compute_count_tails(
            y / dispersion,
            lambda k: special.gammaincc(k + 1, mean),
            lambda k: special.gammainc(k + 1, mean),
            self.log_density(y, mu, dispersion),
        )

    @elementwise
    def quantile(self, p: Array, mu: Array, dispersion: Array | float = 1.0) -> Array:
        mean = mu / dispersion
        return dispersion * find_count_quantile(p, mean, mean, lambda k: special.gammaincc(k + 1, mean))

    def sample(self, rng: np.random.Generator, mu: Array, dispersion: Array | float = 1.0) -> Array:
        return np.multiply(rng.poisson(np.divide(mu, dispersion)), dispersion, dtype=float)
