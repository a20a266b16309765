"""The links eta = mu^k, and the log link that is their limit at k = 0."""

from dataclasses import dataclass
from math import isfinite
from numbers import Real

import numpy as np

from glmform.arrays import Array
from glmform.errors import GLMError
from glmform.links.base import Link, LogCurve
from glmform.links.elementwise import elementwise
from glmform.links.interval import POSITIVE, REAL


@dataclass(frozen=True, eq=False, repr=False)
class Identity(Link):
    """eta = mu: effects add up.

    Examples:
        >>> from glmform.links import Identity
        >>> print(round(Identity()(0.25), 4))
        0.25
    """

    name = "identity"
    domain = REAL

    @elementwise
    def __call__(self, mu: Array) -> Array:
        return mu.copy()

    @elementwise
    def inverse(self, eta: Array) -> Array:
        return eta.copy()

    @elementwise
    def slope(self, eta: Array) -> Array:
        return np.ones_like(eta)

    def curvature(self, eta: Array) -> float:
        return 0.0

    def mean_and_slope(self, eta: Array) -> tuple[Array, Array]:
        return eta, np.ones_like(eta)


@dataclass(frozen=True, eq=False, repr=False)
class Log(Link):
    """eta = log(mu): effects multiply.

    Examples:
        >>> from glmform.links import Log
        >>> print(round(Log()(0.25), 4))
        -1.3863
    """

    name = "log"
    domain = POSITIVE
    ratio_name = "mean"

    @elementwise
    def __call__(self, mu: Array) -> Array:
        return np.log(mu)

    @elementwise
    def inverse(self, eta: Array) -> Array:
        return np.exp(eta)

    slope = inverse

    def curvature(self, eta: Array) -> float:
        return 1.0

    def mean_and_slope(self, eta: Array) -> tuple[Array, Array]:
        mean = np.exp(eta)
        return mean, mean

    def probabilities(self, eta: Array) -> tuple[Array, Array, Array]:
        return *self.mean_and_slope(eta), 0.0 - np.expm1(eta)

    def log_mean(self, eta: Array) -> LogCurve:
        return LogCurve(eta, 1.0, 0.0)


class _Power(Link):
    """eta = mu^k for the exponent k of a subclass."""

    k: float
    domain = POSITIVE

    @elementwise
    def __call__(self, mu: Array) -> Array:
        return mu**self.k

    @elementwise
    def inverse(self, eta: Array) -> Array:
        return eta ** (1 / self.k)

    @elementwise
    def slope(self, eta: Array) -> Array:
        return eta ** (1 / self.k - 1) / self.k

    def curvature(self, eta: Array) -> Array:
        return (1 / self.k - 1) / eta


@dataclass(frozen=True, eq=False, repr=False)
class Inverse(_Power):
    """eta = 1 / mu, the gamma family's canonical link.

    Examples:
        >>> from glmform.links import Inverse
        >>> print(round(Inverse()(0.25), 4))
        4.0
    """

    name = "inverse"
    k = -1.0

    def mean_and_slope(self, eta: Array) -> tuple[Array, Array]:
        mean = 1 / eta
        return mean, -mean * mean


@dataclass(frozen=True, eq=False, repr=False)
class InverseSquare(_Power):
    """eta = 1 / mu^2, the inverse Gaussian family's canonical link.

    Examples:
        >>> from glmform.links import InverseSquare
        >>> print(round(InverseSquare()(0.25), 4))
        16.0
    """

    name = "1/mu^2"
    k = -2.0

    def mean_and_slope(self, eta: Array) -> tuple[Array, Array]:
        mean = 1 / np.sqrt(eta)
        return mean, -0.5 * mean / eta


@dataclass(frozen=True, eq=False, repr=False)
class Sqrt(_Power):
    """eta = sqrt(mu).

    Examples:
        >>> from glmform.links import Sqrt
        >>> print(round(Sqrt()(0.25), 4))
        0.5
    """

    name = "sqrt"
    k = 0.5


_NAMED_POWERS: dict[float, Link] = {1: Identity(), 0: Log(), -1: Inverse(), -2: InverseSquare(), 0.5: Sqrt()}


@dataclass(frozen=True, eq=False, repr=False)
class Power(_Power):
    """eta = mu^k. An exponent with a name gives that link: Power(0) is Log() and Power(0.5) is Sqrt().

    Args:
        k: the exponent.

    Examples:
        >>> from glmform.links import Power
        >>> print(round(Power(2)(0.25), 4))
        0.0625
    """

    k: float

    def __new__(cls, k: float) -> Link:  # type: ignore[misc]
        if isinstance(k, bool) or not isinstance(k, Real) or not isfinite(k):
            raise GLMError(f"The exponent of a power link must be a finite number, not {k!r}.")
        return _NAMED_POWERS.get(k) or super().__new__(cls)

    def __post_init__(self) -> None:
        object.__setattr__(self, "k", float(self.k))

    def __getnewargs__(self) -> tuple[float]:
        return (self.k,)

    @property
    def name(self) -> str:
        """The name that a summary prints, such as "mu^0.333"."""
        return f"mu^{round(self.k, 3) or self.k:g}"
