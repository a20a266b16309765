"""The negative binomial family's canonical link."""

from dataclasses import dataclass
from numbers import Real

import numpy as np

from glmform.arrays import Array
from glmform.errors import GLMError
from glmform.links.base import Link
from glmform.links.elementwise import elementwise
from glmform.links.interval import POSITIVE


@dataclass(frozen=True, eq=False, repr=False)
class NegativeBinomialLink(Link):
    """eta = log(mu / (mu + theta)). It depends on theta, which is why the log link is the default."""

    theta: float
    name = "log(mu/(mu+theta))"
    domain = POSITIVE

    def __post_init__(self) -> None:
        if not (isinstance(self.theta, Real) and self.theta > 0):
            raise GLMError(f"theta must be a positive number, not {self.theta!r}.")

    @elementwise
    def __call__(self, mu: Array) -> Array:
        return -np.log1p(self.theta / mu)

    @elementwise
    def inverse(self, eta: Array) -> Array:
        return self.theta / np.expm1(-eta)

    @elementwise
    def slope(self, eta: Array) -> Array:
        mean = self.inverse(eta)
        return mean * (1 + mean / self.theta)

    def curvature(self, eta: Array) -> Array:
        return 1 + 2 / np.expm1(-eta)
