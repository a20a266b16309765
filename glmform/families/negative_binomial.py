"""The negative binomial family."""

from dataclasses import dataclass, field
from functools import cached_property, partial
from math import exp, expm1, inf, isfinite, log1p
from numbers import Real

import numpy as np
from scipy import special

from glmform.arrays import Array
from glmform.errors import GLMError
from glmform.families.base import Family, RowTerms, Tails
from glmform.families.distribution import compute_count_tails, find_count_quantile
from glmform.families.poisson import Poisson
from glmform.families.shape import AuxiliaryParameter, Derivatives, FittedMeans
from glmform.families.special import (
    MIN_STIRLING_ARGUMENT,
    STIRLING_COEFFICIENTS,
    compute_gamma_divergence,
    compute_limiting_divergence,
    compute_log_factorial_remainder,
    evaluate_with_lookup,
    log1p_minus,
)
from glmform.links import LINKS, Link
from glmform.links.elementwise import elementwise, multiply_nonzero
from glmform.links.interval import NON_NEGATIVE, POSITIVE
from glmform.links.negative_binomial import NegativeBinomialLink

_POISSON = Poisson()


@dataclass(frozen=True, eq=False)
class NegativeBinomial(Family):
    """Overdispersed counts: V(mu) = mu + mu^2 / theta. `theta=None` estimates it; infinity is the Poisson.

    Prior weights multiply a row's log-likelihood and leave its distribution alone, as in R's glm.nb.

    Args:
        theta: a positive number, or None to estimate it.

    Examples:
        >>> from glmform.families import NegativeBinomial
        >>> print(NegativeBinomial(theta=2).variance(0.25))
        0.28125
    """

    theta: float | None = None  # type: ignore[assignment]
    shape_estimated: bool = field(default=False, kw_only=True, repr=False)

    response_domain = NON_NEGATIVE
    mean_domain = POSITIVE
    default_link = LINKS["log"]
    fixed_dispersion = discrete = True
    mean_noun = "rate"
    weights_affect_distribution = False

    def __post_init__(self) -> None:
        if self.theta is None:
            return
        if isinstance(self.theta, bool) or not isinstance(self.theta, Real) or not self.theta > 0:
            raise GLMError(f"theta must be a positive number, or None to estimate it, not {self.theta!r}.")
        object.__setattr__(self, "theta", float(self.theta))

    @cached_property
    def name(self) -> str:
        if self.theta is None:
            return "Negative Binomial"
        return f"Negative Binomial({round(self.theta, 4) or self.theta:.15g})".replace("inf", "Inf")

    @property
    def limiting_family(self) -> Family:
        return _POISSON

    @cached_property
    def canonical_link(self) -> Link:
        return NegativeBinomialLink(self._size) if self._size < inf else LINKS["log"]

    @property
    def estimates_shape(self) -> bool:
        return self.theta is None

    def shape_search(self, mean: float) -> AuxiliaryParameter:
        return _Overdispersion(max(mean, 1.0))

    def describe_shape(self, se: float) -> str | None:
        if not self.shape_estimated:
            return None  # The family's name gives it.
        error = f", with standard error {se:.4g}" if isfinite(se) else ""
        return f"Theta is estimated as {self._size:.5g}{error}.".replace("inf", "Inf")

    def shape_caution(self) -> str | None:
        if not (self.shape_estimated and self.theta == inf):
            return None
        return (
            "The counts show no overdispersion, so theta is infinite and this is the Poisson fit. "
            "Use family='poisson', or 'quasipoisson' if they vary less than Poisson counts."
        )

    def with_shape(self, value: float) -> NegativeBinomial:
        return type(self)(value, shape_estimated=True)

    @property
    def _size(self) -> float:
        if self.theta is None:
            raise GLMError("theta is not known yet. Use fit.family, or give it: NegativeBinomial(theta=2).")
        return self.theta

    @elementwise
    def cumulant(self, theta: Array) -> Array:
        return -self._size * np.log(-np.expm1(theta)) if self._size < inf else np.exp(theta)

    def natural_parameter(self, mu: Array) -> Array:
        return self.canonical_link(mu)

    @elementwise
    def variance(self, mu: Array) -> Array:
        return mu * (1 + mu / self._size)

    @elementwise
    def stabilize(self, y: Array) -> Array:
        root = np.sqrt(self._size)
        return 2 * root * np.arcsinh(np.sqrt(y) / root) if root < inf else 2 * np.sqrt(y)

    @elementwise
    def unit_deviance(self, y: Array, mu: Array) -> Array:
        if self._size == inf:
            return _POISSON.unit_deviance(y, mu)
        # y log(y / mu) - (y + theta) log(ratio), split into two parts that are never negative.
        ratio = (y + self._size) / (mu + self._size)
        return 2 * (compute_limiting_divergence(y, mu * ratio) + self._size * compute_gamma_divergence(ratio))

    def row_terms(self, y: Array, eta: Array, link: Link, observed: bool) -> RowTerms:
        if self._size == inf:
            return _POISSON.row_terms(y, eta, link, observed)
        # Derivatives in log(mu) first, then the chain rule: nothing is divided by a mean that may underflow.
        mu, (log_mu, first, second) = link.mean_and_slope(eta)[0], link.log_mean(eta)
        shrinkage = self._size / (mu + self._size)
        log_mean_score = (y - mu) * shrinkage
        information = expected = mu * shrinkage * first * first
        if observed and not self.is_canonical(link):
            information = expected * (shrinkage + shrinkage * y / self._size) - log_mean_score * second
        deviance = self.unit_deviance(y, mu)
        if not isfinite(deviance.sum()):
            tail = multiply_nonzero(y, np.log(y) - log_mu) - (y + self._size) * np.log1p(y / self._size)
            deviance = np.where(mu < 1e-290, 2 * tail, deviance)
        return RowTerms(deviance, log_mean_score * first, information, expected)

    def variance_log_slope(self, eta: Array, link: Link) -> Array:
        return link.log_mean(eta).first * (2 - 1 / (1 + link.inverse(eta) / self._size))

    def counts(self, y: Array, weights: Array | float) -> Array:
        return y

    @elementwise
    def log_density(self, y: Array, mu: Array, dispersion: Array | float = 1.0) -> Array:
        density = evaluate_with_lookup(self._compute_saturated_log_density, y) - self.unit_deviance(y, mu) / 2
        return np.where(y < 0, -inf, density / dispersion)

    def _compute_saturated_log_density(self, y: Array) -> Array:
        if self._size == inf:
            return -compute_log_factorial_remainder(y)
        of_size = compute_log_factorial_remainder(y + self._size) - compute_log_factorial_remainder(
            np.array([self._size])
        )
        return of_size - np.log1p(y / self._size) - compute_log_factorial_remainder(y)

    @elementwise
    def theta_derivatives(self, y: Array, mu: Array) -> tuple[Array, Array]:
        """The first and second derivatives in theta of each row's log density, for unit weight."""
        size = self._size
        u = (y - mu) / (size + mu)
        if size == inf:
            return np.zeros_like(u), np.zeros_like(u)
        # Where mu is far above y + theta, 1 + u loses precision but the ratio does not.
        of_mean = np.where(u > -0.5, log1p_minus(u), np.log((size + y) / (size + mu)) - u)
        first, second = (
            evaluate_with_lookup(partial(_compute_digamma_difference, size, order), y) for order in (0, 1)
        )
        return first + of_mean, second + u * u / (size + y)

    def _compute_tail(self, k: Array, mu: Array, lower: bool) -> Array:
        """P(Y <= k) or P(Y > k), from whichever of mu / (mu + theta) and its complement is the smaller."""
        size = self._size
        if size == inf:
            return (special.gammaincc if lower else special.gammainc)(k + 1, mu)
        k, mu = np.broadcast_arrays(k, mu)
        of_size, of_mean = (
            (special.betainc, special.betaincc) if lower else (special.betaincc, special.betainc)
        )
        result, small = np.empty(k.shape), mu < size
        result[small] = of_mean(k[small] + 1, size, mu[small] / (mu[small] + size))
        result[~small] = of_size(size, k[~small] + 1, size / (mu[~small] + size))
        return result

    @elementwise
    def tail_probabilities(self, y: Array, mu: Array, dispersion: Array | float = 1.0) -> Tails:
        cdf, survival_function = (partial(self._compute_tail, mu=mu, lower=lower) for lower in (True, False))
        return compute_count_tails(y, cdf, survival_function, self.log_density(y, mu))

    @elementwise
    def quantile(self, p: Array, mu: Array, dispersion: Array | float = 1.0) -> Array:
        return find_count_quantile(p, mu, self.variance(mu), partial(self._compute_tail, mu=mu, lower=True))

    def sample(self, rng: np.random.Generator, mu: Array, dispersion: Array | float = 1.0) -> Array:
        rate = rng.gamma(self._size, np.divide(mu, self._size)) if self._size < inf else mu
        return _POISSON.sample(rng, np.asarray(rate))


class _Overdispersion(AuxiliaryParameter):
    """Theta by way of log(1 + mean / theta), the log of a typical variance over its mean. Poisson is at 0."""

    limits = (0.0, 60.0)
    competing_bound = 0.0

    def __init__(self, mean: float) -> None:
        self.mean, self.start = mean, log1p(mean / 2)

    def value(self, coordinate: float) -> float:
        return self.mean / expm1(coordinate) if coordinate else inf

    def rate(self, coordinate: float) -> float:
        return self.value(coordinate) ** 2 * exp(coordinate) / self.mean

    def slopes(self, rows: FittedMeans, point: Array) -> Derivatives:
        family = NegativeBinomial(self.value(point[0]))
        by_row = (family.log_density(rows.y, rows.mu), *_compute_alpha_derivatives(family, rows.y, rows.mu))
        value, first, second = (rows.total(values * rows.weights) for values in by_row)
        alpha_derivative = exp(point[0]) / self.mean  # Both derivatives of 1 / theta in the coordinate.
        return Derivatives(
            value,
            np.array([first * alpha_derivative]),
            np.array([[(second * alpha_derivative + first) * alpha_derivative]]),
        )


def _compute_alpha_derivatives(family: NegativeBinomial, y: Array, mu: Array) -> tuple[Array, Array]:
    """Two derivatives of each row's log density in alpha = 1 / theta, which stay finite at the Poisson."""
    theta = family._size
    if theta == inf:
        square = np.square(y - mu)
        return (square - y) / 2, y * (3 * y - 1) / 6 - square * (y + 2 * mu) / 3
    first, second = family.theta_derivatives(y, mu)
    return -(theta**2) * first, theta**3 * (theta * second + 2 * first)


def _compute_digamma_difference(theta: float, order: int, y: Array) -> Array:
    """g(theta + y) - g(theta) for g = digamma - log (order 0) or for its derivative (order 1)."""
    log_ratio = np.log1p(y / theta)
    if theta < MIN_STIRLING_ARGUMENT:
        difference = special.polygamma(order, theta + y) - special.polygamma(order, theta)
        return difference + y / (theta * (theta + y)) if order else difference - log_ratio
    # The difference is far smaller than g, so the asymptotic series of g is differenced term by term.
    series = {1: -0.5} | {
        power + 1: -power * coefficient for power, coefficient in STIRLING_COEFFICIENTS.items()
    }
    if order:
        series = {power + 1: -power * coefficient for power, coefficient in series.items()}
    return np.sum([c * theta**-power * np.expm1(-power * log_ratio) for power, c in series.items()], axis=0)
