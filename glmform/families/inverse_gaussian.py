"""The inverse Gaussian family."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from glmform.arrays import Array
from glmform.families.base import Tails
from glmform.families.distribution import Distribution, find_positive_quantile
from glmform.families.power_variance import PowerVariance
from glmform.links import LINKS
from glmform.links.elementwise import elementwise
from glmform.links.interval import POSITIVE


@dataclass(frozen=True, eq=False, repr=False)
class InverseGaussian(PowerVariance, Distribution):
    """Positive, strongly skewed responses: V(mu) = mu^3.

    Examples:
        >>> from glmform.families import InverseGaussian
        >>> print(InverseGaussian().variance(0.25))
        0.015625
    """

    name = "inverse.gaussian"
    power = 3.0
    response_domain = POSITIVE
    canonical_link = LINKS["1/mu^2"]

    def _compute_deviance(self, y: Array, mu: Array) -> Array:
        return ((y - mu) / mu) ** 2 / y

    def _compute_saturated_log_density(self, y: Array, dispersion: Array) -> Array:
        return -0.5 * np.log(2 * np.pi * dispersion) - 1.5 * np.log(y)

    @elementwise
    def tail_probabilities(self, y: Array, mu: Array, dispersion: Array | float = 1.0) -> Tails:
        # P(Y < y) = Phi(a) + exp(2 / (phi mu)) Phi(-b). With erfcx the overflowing factor drops out.
        root = np.sqrt(2 * dispersion * np.maximum(y, 0))
        a, b = (y / mu - 1) / root, (y / mu + 1) / root
        scale = np.exp(-a * a) / 2
        near, far = scale * special.erfcx(np.abs(a)), scale * special.erfcx(np.abs(b))
        below = np.where(np.isposinf(y), 1.0, np.where(a < 0, near + far, 1 - (near - far)))
        above = np.where(np.isposinf(y), 0.0, np.where(a < 0, 1 - (near + far), near - far))
        return below, np.zeros_like(below), above

    @elementwise
    def quantile(self, p: Array, mu: Array, dispersion: Array | float = 1.0) -> Array:
        return find_positive_quantile(self, p, mu, dispersion)

    def sample(self, rng: np.random.Generator, mu: Array, dispersion: Array | float = 1.0) -> Array:
        return np.asarray(rng.wald(mu, np.divide(1, dispersion)))
