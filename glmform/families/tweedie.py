"""The Tweedie family."""

from dataclasses import dataclass, field
from functools import cached_property
from math import exp, isfinite, log
from numbers import Real

import numpy as np

from glmform.arrays import Array
from glmform.errors import GLMError
from glmform.families.base import Family, Tails
from glmform.families.compound_poisson import CompoundPoisson
from glmform.families.delegating import DelegatingFamily
from glmform.families.gamma import Gamma
from glmform.families.gaussian import Gaussian
from glmform.families.inverse_gaussian import InverseGaussian
from glmform.families.poisson import Poisson
from glmform.families.power_variance import PowerVariance
from glmform.families.shape import AuxiliaryParameter, Derivatives, FittedMeans, estimate_derivatives
from glmform.links import LINKS, Interval, Power
from glmform.links.interval import NON_NEGATIVE, POSITIVE, REAL

_NAMED: dict[float, Family] = {0: Gaussian(), 1: Poisson(), 2: Gamma(), 3: InverseGaussian()}
# Nearer 1 the density is nearly a lattice, on which the likelihood of rounded amounts grows without limit.
MIN_POWER, MAX_POWER = 1.01, 1.99


class _Stable(PowerVariance):
    """The powers below 0 and above 2, whose densities come from stable laws and are not computed here."""

    def __init__(self, power: float) -> None:
        self.power = power
        self.name = f"Tweedie(power={power:g})"
        self.canonical_link = Power(1 - power)
        self.response_domain = REAL if power < 0 else POSITIVE


class _PowerParameter(AuxiliaryParameter):
    """The power by way of the logit of power - 1."""

    start = 0.0
    limits = (log((MIN_POWER - 1) / (2 - MIN_POWER)), log((MAX_POWER - 1) / (2 - MAX_POWER)))

    def value(self, coordinate: float) -> float:
        return round(self._compute_power(coordinate), 14)  # So that the limits come back exactly.

    def rate(self, coordinate: float) -> float:
        return (self._compute_power(coordinate) - 1) * (2 - self._compute_power(coordinate))

    def slopes(self, rows: FittedMeans, point: Array) -> Derivatives:
        def compute_log_likelihood(at: Array) -> float:
            family = CompoundPoisson(self._compute_power(at[0]))
            return rows.total(family.log_density(rows.y, rows.mu, np.exp(at[1]) / rows.weights))

        return estimate_derivatives(compute_log_likelihood, point)

    @staticmethod
    def _compute_power(coordinate: float) -> float:
        return 1 + 1 / (1 + exp(-coordinate))


@dataclass(frozen=True, eq=False)
class Tweedie(DelegatingFamily):
    """V(mu) = mu^power. Between 1 and 2 it fits amounts with exact zeros; `power=None` estimates it there.

    Powers 0, 2 and 3 are the Gaussian, gamma and inverse Gaussian distributions. Power 1, which is
    quasi-Poisson, and other powers below 0 or above 2 can be fitted but have no likelihood.

    Args:
        power: a number outside (0, 1), or None to estimate it.

    Examples:
        >>> from glmform.families import Tweedie
        >>> print(Tweedie(power=1.5).variance(0.25))
        0.125
    """

    power: float | None = None  # type: ignore[assignment]
    shape_estimated: bool = field(default=False, kw_only=True, repr=False)

    name = "Tweedie"
    default_link = LINKS["log"]

    def __post_init__(self) -> None:
        if self.power is None:
            return
        if isinstance(self.power, bool) or not isinstance(self.power, Real) or not isfinite(self.power):
            raise GLMError(f"power must be a finite number, or None to estimate it, not {self.power!r}.")
        if 0 < self.power < 1:
            raise GLMError(
                f"No Tweedie distribution has a power between 0 and 1, such as {self.power}. "
                "For amounts with exact zeros, use a power between 1 and 2."
            )
        object.__setattr__(self, "power", float(self.power))

    @cached_property
    def _base_family(self) -> Family:
        if self.power is None:
            raise GLMError("The power is not known yet. Use fit.family, or give it: Tweedie(power=1.5).")
        return _NAMED.get(self.power) or (CompoundPoisson if 1 < self.power < 2 else _Stable)(self.power)

    @cached_property
    def mean_domain(self) -> Interval:
        return POSITIVE if self.power is None else self._base_family.mean_domain

    @cached_property
    def response_domain(self) -> Interval:
        return NON_NEGATIVE if self.power is None else self._base_family.response_domain

    @cached_property
    def has_likelihood(self) -> bool:
        # At power 1 the response would have to be a whole multiple of the estimated dispersion.
        return self.power is None or (self._base_family.has_likelihood and not self._base_family.discrete)

    @cached_property
    def discrete(self) -> bool:  # type: ignore[override]
        return self.power is not None and self._base_family.discrete

    @property
    def estimates_shape(self) -> bool:
        return self.power is None

    @cached_property
    def maximises_dispersion(self) -> bool:  # type: ignore[override]
        return self.power is None or 1 < self.power < 2

    def shape_search(self, mean: float) -> AuxiliaryParameter:
        return _PowerParameter()

    def describe_shape(self, se: float) -> str | None:
        if not self.shape_estimated:
            return f"The variance power is fixed at {self.power:.15g}."
        error = f", with standard error {se:.4g}" if isfinite(se) else ""
        return f"The variance power is estimated as {self.power:.5g}{error}."

    def shape_caution(self) -> str | None:
        alternatives: dict[float | None, str] = {
            MIN_POWER: "'quasipoisson', or for counts 'poisson' or 'negative_binomial'",
            MAX_POWER: "'gamma' or 'inverse_gaussian' if there are no zeros",
        }
        if not (self.shape_estimated and self.power in alternatives):
            return None
        return (
            f"The likelihood still rises at a Tweedie power of {self.power}, the end of the range searched, "
            f"so the fit uses that power. Fix it with Tweedie(power=...), "
            f"or use family={alternatives[self.power]}."
        )

    def with_shape(self, value: float) -> Tweedie:
        return type(self)(value, shape_estimated=True)

    def log_density(self, y: Array, mu: Array, dispersion: Array | float = 1.0) -> Array:
        return self._base_family.log_density(y, mu, dispersion)

    def tail_probabilities(self, y: Array, mu: Array, dispersion: Array | float = 1.0) -> Tails:
        return self._base_family.tail_probabilities(y, mu, dispersion)

    def quantile(self, p: Array, mu: Array, dispersion: Array | float = 1.0) -> Array:
        return self._base_family.quantile(p, mu, dispersion)

    def sample(self, rng: np.random.Generator, mu: Array, dispersion: Array | float = 1.0) -> Array:
        return self._base_family.sample(rng, mu, dispersion)
