"""The links whose inverse is a distribution function, for means between 0 and 1."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from glmform.arrays import Array
from glmform.links.base import Link, LogCurve
from glmform.links.elementwise import elementwise
from glmform.links.interval import OPEN_UNIT


def _reflect_curve(curve: LogCurve) -> LogCurve:
    """The curve f(-eta), given f evaluated at -eta."""
    return LogCurve(curve.value, -curve.first, curve.second)


@dataclass(frozen=True, eq=False, repr=False)
class Logit(Link):
    """eta = log(mu / (1 - mu)), the binomial family's canonical link.

    Examples:
        >>> from glmform.links import Logit
        >>> print(round(Logit()(0.25), 4))
        -1.0986
    """

    name = "logit"
    domain = OPEN_UNIT
    ratio_name = "odds"

    @elementwise
    def __call__(self, mu: Array) -> Array:
        return special.logit(mu)

    @elementwise
    def inverse(self, eta: Array) -> Array:
        return 1 / (1 + np.exp(-eta))

    @elementwise
    def slope(self, eta: Array) -> Array:
        return self.probabilities(eta)[1]

    def curvature(self, eta: Array) -> Array:
        return -np.tanh(eta / 2)

    def probabilities(self, eta: Array) -> tuple[Array, Array, Array]:
        odds = np.exp(eta)
        mean, complement = 1 / (1 + 1 / odds), 1 / (1 + odds)
        return mean, mean * complement, complement

    def log_mean(self, eta: Array) -> LogCurve:
        _, slope, complement = self.probabilities(eta)
        return LogCurve(np.minimum(eta, 0) - np.log1p(np.exp(-np.abs(eta))), complement, -slope)

    def log_complement(self, eta: Array) -> LogCurve:
        return _reflect_curve(self.log_mean(-eta))


@dataclass(frozen=True, eq=False, repr=False)
class Probit(Link):
    """eta = the standard normal quantile of mu.

    Examples:
        >>> from glmform.links import Probit
        >>> print(round(Probit()(0.25), 4))
        -0.6745
    """

    name = "probit"
    domain = OPEN_UNIT

    @elementwise
    def __call__(self, mu: Array) -> Array:
        return special.ndtri(mu)

    @elementwise
    def inverse(self, eta: Array) -> Array:
        return special.ndtr(eta)

    @elementwise
    def slope(self, eta: Array) -> Array:
        return np.exp(-0.5 * eta * eta) / np.sqrt(2 * np.pi)

    def curvature(self, eta: Array) -> Array:
        return -eta

    def probabilities(self, eta: Array) -> tuple[Array, Array, Array]:
        # ndtr is the cost of a probit fit, so one call serves both tails.
        smaller, positive = special.ndtr(-np.abs(eta)), eta > 0
        return np.abs(positive - smaller), self.slope(eta), np.abs(~positive - smaller)

    def log_mean(self, eta: Array) -> LogCurve:
        mills = np.sqrt(2 / np.pi) / special.erfcx(-eta / np.sqrt(2))
        # mills + eta cancels far to the left, where the second derivative is -1 + 1/eta^2 - 6/eta^4 ...
        second = np.where(eta < -1e3, eta**-2.0 - 1, -mills * (mills + eta))
        return LogCurve(special.log_ndtr(eta), mills, second)

    def log_complement(self, eta: Array) -> LogCurve:
        return _reflect_curve(self.log_mean(-eta))


@dataclass(frozen=True, eq=False, repr=False)
class Cauchit(Link):
    """eta = the standard Cauchy quantile of mu.

    Examples:
        >>> from glmform.links import Cauchit
        >>> print(round(Cauchit()(0.25), 4))
        -1.0
    """

    name = "cauchit"
    domain = OPEN_UNIT

    @elementwise
    def __call__(self, mu: Array) -> Array:
        # The distance to the nearer bound keeps full relative precision.
        return np.sign(mu - 0.5) / np.tan(np.pi * np.minimum(mu, 1 - mu))

    @elementwise
    def inverse(self, eta: Array) -> Array:
        return np.arctan2(1, -eta) / np.pi

    @elementwise
    def slope(self, eta: Array) -> Array:
        return 1 / (np.pi * (1 + eta * eta))

    def curvature(self, eta: Array) -> Array:
        return -2 * eta / (1 + eta * eta)

    def probabilities(self, eta: Array) -> tuple[Array, Array, Array]:
        return self.inverse(eta), self.slope(eta), self.inverse(-eta)


def _compute_hazard(eta: Array) -> Array:
    """exp(eta), kept finite so that a probability of zero times it is zero."""
    return np.exp(np.minimum(eta, 709.0))


@dataclass(frozen=True, eq=False, repr=False)
class CLogLog(Link):
    """eta = log(-log(1 - mu)), the complementary log-log link of proportional hazards.

    Examples:
        >>> from glmform.links import CLogLog
        >>> print(round(CLogLog()(0.25), 4))
        -1.2459
    """

    name = "cloglog"
    domain = OPEN_UNIT
    ratio_name = "hazard"

    @elementwise
    def __call__(self, mu: Array) -> Array:
        return np.log(-np.log1p(-mu))

    @elementwise
    def inverse(self, eta: Array) -> Array:
        return -np.expm1(-np.exp(eta))

    @elementwise
    def slope(self, eta: Array) -> Array:
        return self.probabilities(eta)[1]

    def curvature(self, eta: Array) -> Array:
        return 1 - _compute_hazard(eta)

    def probabilities(self, eta: Array) -> tuple[Array, Array, Array]:
        hazard = _compute_hazard(eta)
        survival = np.exp(-hazard)
        return -np.expm1(-hazard), hazard * survival, survival

    def log_mean(self, eta: Array) -> LogCurve:
        hazard = _compute_hazard(eta)
        value = np.where(eta < 0, eta + np.log(special.exprel(-hazard)), np.log1p(-np.exp(-hazard)))
        first = 1 / special.exprel(hazard)
        return LogCurve(value, first, first * (1 - first - hazard))

    def log_complement(self, eta: Array) -> LogCurve:
        log_survival = -_compute_hazard(eta)
        return LogCurve(log_survival, log_survival, log_survival)


_CLOGLOG = CLogLog()


@dataclass(frozen=True, eq=False, repr=False)
class LogLog(Link):
    """eta = -log(-log(mu)), the mirror image of the complementary log-log link.

    Examples:
        >>> from glmform.links import LogLog
        >>> print(round(LogLog()(0.25), 4))
        -0.3266
    """

    name = "loglog"
    domain = OPEN_UNIT

    @elementwise
    def __call__(self, mu: Array) -> Array:
        return -np.log(-np.log(mu))

    @elementwise
    def inverse(self, eta: Array) -> Array:
        return np.exp(-np.exp(-eta))

    @elementwise
    def slope(self, eta: Array) -> Array:
        return _CLOGLOG.slope(-eta)

    def curvature(self, eta: Array) -> Array:
        return -_CLOGLOG.curvature(-eta)

    def probabilities(self, eta: Array) -> tuple[Array, Array, Array]:
        complement, slope, mean = _CLOGLOG.probabilities(-eta)
        return mean, slope, complement

    def log_mean(self, eta: Array) -> LogCurve:
        return _reflect_curve(_CLOGLOG.log_complement(-eta))

    def log_complement(self, eta: Array) -> LogCurve:
        return _reflect_curve(_CLOGLOG.log_mean(-eta))
