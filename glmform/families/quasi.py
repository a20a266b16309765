"""The quasi families: a variance function with no distribution behind it."""

from dataclasses import dataclass

import numpy as np

from glmform.arrays import Array
from glmform.errors import validate_choice
from glmform.families.base import Family
from glmform.families.binomial import Binomial
from glmform.families.delegating import DelegatingFamily
from glmform.families.gamma import Gamma
from glmform.families.gaussian import Gaussian
from glmform.families.inverse_gaussian import InverseGaussian
from glmform.families.poisson import Poisson
from glmform.links import LINKS
from glmform.links.elementwise import multiply_nonzero
from glmform.links.interval import NON_NEGATIVE, REAL


@dataclass(frozen=True, eq=False, repr=False)
class QuasiPoisson(DelegatingFamily):
    """Overdispersed counts: Poisson estimates, with variance phi * mu.

    Examples:
        >>> from glmform.families import QuasiPoisson
        >>> print(QuasiPoisson().variance(0.25))
        0.25
    """

    name = "quasipoisson"
    mean_noun = "rate"
    _base_family = Poisson()


@dataclass(frozen=True, eq=False, repr=False)
class QuasiBinomial(DelegatingFamily):
    """Overdispersed proportions: binomial estimates, with variance phi * mu (1 - mu) / w.

    Examples:
        >>> from glmform.families import QuasiBinomial
        >>> print(QuasiBinomial().variance(0.25))
        0.1875
    """

    name = "quasibinomial"
    mean_noun = "risk"
    has_trials = True
    _base_family = Binomial()


class _PoissonWithNegatives(Poisson):
    """V = mu, whose quasi-likelihood y log(mu) - mu is defined for y < 0 although no mean saturates it.

    The deviance of such a row is 2 (y log(|y| / mu) - (y - mu)), whose derivative is the quasi-score.
    """

    response_domain = REAL

    def _compute_tail_deviance(self, y: Array, log_mu: Array) -> Array:
        return 2 * (multiply_nonzero(y, np.log(np.abs(y)) - log_mu) - (y - np.exp(log_mu)))


class _GammaWithZeros(Gamma):
    """V = mu^2, whose estimating equations allow y = 0 although the deviance there is infinite."""

    response_domain = NON_NEGATIVE

    def _compute_tail_deviance(self, y: Array, log_mu: Array) -> Array:
        # The infinite part does not involve mu. What is left is measured from mu = e, as R's is.
        return np.where(y == 0, 2 * (log_mu - 1), super()._compute_tail_deviance(y, log_mu))


_BASE_FAMILIES: dict[str, Family] = {
    "constant": Gaussian(),
    "mu(1-mu)": Binomial(),
    "mu": _PoissonWithNegatives(),
    "mu^2": _GammaWithZeros(),
    "mu^3": InverseGaussian(),
}


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Quasi(DelegatingFamily):
    """Quasi-likelihood with variance "constant", "mu(1-mu)", "mu", "mu^2" or "mu^3".

    As in R, the default link is the identity whatever the variance.

    Args:
        variance: the variance function. "mu" accepts negative responses, and "mu^2" accepts zeros.

    Examples:
        >>> from glmform.families import Quasi
        >>> print(Quasi("mu^2").variance(0.25))
        0.0625
    """

    variance_name: str
    name = "quasi"
    default_link = LINKS["identity"]

    def __init__(self, variance: str = "constant") -> None:
        if isinstance(variance, str):
            variance = "".join(variance.lower().split()).replace("**", "^").replace("*", "")
        validate_choice("variance", variance, list(_BASE_FAMILIES))
        object.__setattr__(self, "variance_name", variance)

    def _get_parameters(self) -> dict[str, str]:
        return {"variance": self.variance_name}

    @property
    def _base_family(self) -> Family:
        return _BASE_FAMILIES[self.variance_name]
