"""The Gaussian family."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from glmform.arrays import Array
from glmform.families.base import RowTerms, Tails
from glmform.families.distribution import Distribution
from glmform.links import LINKS, Link
from glmform.links.elementwise import elementwise
from glmform.links.interval import REAL


@dataclass(frozen=True, eq=False, repr=False)
class Gaussian(Distribution):
    """Normal errors: V(mu) = 1, and the dispersion is the variance.

    Examples:
        >>> from glmform.families import Gaussian
        >>> print(Gaussian().variance(0.25))
        1.0
    """

    name = "gaussian"
    response_domain = mean_domain = REAL
    canonical_link = LINKS["identity"]

    @property
    def has_constant_variance(self) -> bool:
        return type(self).variance is Gaussian.variance

    @elementwise
    def cumulant(self, theta: Array) -> Array:
        return theta**2 / 2

    @elementwise
    def natural_parameter(self, mu: Array) -> Array:
        return mu.copy()

    @elementwise
    def variance(self, mu: Array) -> Array:
        return np.ones_like(mu)

    @elementwise
    def unit_deviance(self, y: Array, mu: Array) -> Array:
        return (y - mu) ** 2

    @elementwise
    def stabilize(self, y: Array) -> Array:
        return y.copy()

    def row_terms(self, y: Array, eta: Array, link: Link, observed: bool) -> RowTerms:
        mu, slope = link.mean_and_slope(eta)
        residual = y - mu
        if self.is_canonical(link):
            return RowTerms(residual * residual, residual, slope, slope)
        score, expected = residual * slope, slope * slope
        information = expected - score * link.curvature(eta) if observed else expected
        return RowTerms(residual * residual, score, information, expected)

    def variance_log_slope(self, eta: Array, link: Link) -> float:
        return 0.0

    def _compute_saturated_log_density(self, y: Array, dispersion: Array) -> Array:
        return -0.5 * np.log(2 * np.pi * dispersion)

    @elementwise
    def tail_probabilities(self, y: Array, mu: Array, dispersion: Array | float = 1.0) -> Tails:
        z = (y - mu) / np.sqrt(dispersion)
        return special.ndtr(z), np.zeros_like(z), special.ndtr(-z)

    @elementwise
    def quantile(self, p: Array, mu: Array, dispersion: Array | float = 1.0) -> Array:
        return mu + np.sqrt(dispersion) * special.ndtri(p)

    def sample(self, rng: np.random.Generator, mu: Array, dispersion: Array | float = 1.0) -> Array:
        return np.asarray(rng.normal(mu, np.sqrt(dispersion)))
