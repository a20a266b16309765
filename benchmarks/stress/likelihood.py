"""Independent formulas for each family and link, in long double."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

LONG_DOUBLE = np.longdouble
POWERS = {"identity": 1.0, "sqrt": 0.5, "inverse": -1.0, "1/mu^2": -2.0}


class RowTerms(NamedTuple):
    """For unit weight: the deviance, -1/2 of its slope in eta, the expected information, and the mean."""

    deviance: np.ndarray
    score: np.ndarray
    information: np.ndarray
    mu: np.ndarray


@dataclass(frozen=True)
class Likelihood:
    """V = mu^power, or mu + mu^2/theta where theta is given, or mu (1 - mu) where there is no power."""

    link: str
    power: float | None = None
    theta: float | None = None
    fixed_dispersion: bool = False

    @property
    def binomial(self) -> bool:
        return self.power is None

    @property
    def eta_bounds(self) -> tuple[float, float]:
        """The range of eta."""
        if self.binomial:
            return {"log": (-np.inf, 0.0), "identity": (0.0, 1.0)}.get(self.link, (-np.inf, np.inf))
        free = self.link == "log" or (self.power == 0 and self.link != "sqrt")
        return (-np.inf if free else 0.0), np.inf

    @property
    def concave(self) -> bool:
        """Whether every local maximum is known to be a global one."""
        if self.binomial:
            return self.link != "cauchit"
        if self.link == "log":
            return 1 <= self.power <= 2
        known = {(0, "identity"), (1, "identity"), (1, "sqrt"), (2, "inverse"), (3, "inverse"), (3, "1/mu^2")}
        return self.theta is None and (self.power, self.link) in known

    def compute_divergence_signs(self, y: np.ndarray) -> np.ndarray:
        """-1 or 1 for a row whose deviance decreases as eta tends to that infinity, otherwise 0."""
        low, high = self.eta_bounds
        down = (y == 0) & np.isinf(low) & (self.binomial or self.link == "log")
        return 1 * ((y == 1) & self.binomial & np.isinf(high)) - 1 * down

    def compute_variance(self, mu: np.ndarray) -> np.ndarray:
        if self.binomial:
            return mu * (1 - mu)
        return mu**self.power + (mu**2 / self.theta if self.theta else 0)

    def apply_link(self, mu: np.ndarray) -> np.ndarray:
        if self.link in POWERS:
            return mu ** POWERS[self.link]
        return {
            "log": np.log,
            "logit": special.logit,
            "probit": special.ndtri,
            "cloglog": lambda p: np.log(-np.log1p(-p)),
            "loglog": lambda p: -np.log(-np.log(p)),
            "cauchit": lambda p: np.tan(np.pi * (p - 0.5)),
        }[self.link](mu)

    def compute_row_terms(self, y: np.ndarray, eta: np.ndarray) -> RowTerms:
        """Each row's terms. An eta on a bound is moved 1e-300 inside it."""
        low, high = self.eta_bounds
        y, eta = (
            y.astype(LONG_DOUBLE),
            np.clip(eta.astype(LONG_DOUBLE), low + LONG_DOUBLE(1e-300), high - LONG_DOUBLE(1e-300)),
        )
        return (
            _compute_binomial_terms(self.link, y, eta) if self.binomial else self._compute_power_terms(y, eta)
        )

    def _compute_power_terms(self, y: np.ndarray, eta: np.ndarray) -> RowTerms:
        beyond = 0
        if self.link == "log":
            mu = slope = np.exp(np.clip(eta, -3000, 3000))
            beyond = 2 * y * np.maximum(-3000 - eta, 0) * (self.power == 1)  # -2 y log(mu) goes on growing.
        else:
            k = 1 / POWERS[self.link]
            mu, slope = eta**k, k * eta ** (k - 1)
        ratio = slope / self.compute_variance(mu)
        return RowTerms(self._compute_deviance(y, mu) + beyond, (y - mu) * ratio, slope * ratio, mu)

    def _compute_deviance(self, y: np.ndarray, mu: np.ndarray) -> np.ndarray:
        p = self.power
        if self.theta:
            return 2 * (
                _multiply_nonzero(y, np.log(y / mu))
                - (y + self.theta) * np.log1p((y - mu) / (mu + self.theta))
            )
        if p == 0:
            return (y - mu) ** 2
        if p == 1:
            return 2 * (_multiply_nonzero(y, np.log(y / mu)) - (y - mu))
        if p == 2:
            return 2 * ((y - mu) / mu - np.log(y / mu))
        if p == 3:
            return (y / mu - 1) ** 2 / y
        p = LONG_DOUBLE(p)
        return 2 * (
            y ** (2 - p) / ((1 - p) * (2 - p)) - y * mu ** (1 - p) / (1 - p) + mu ** (2 - p) / (2 - p)
        )


def _multiply_nonzero(factor: np.ndarray, value: np.ndarray) -> np.ndarray:
    return np.where(factor == 0, 0, factor * value)


def _compute_binomial_terms(link: str, y: np.ndarray, eta: np.ndarray) -> RowTerms:
    log_p, log_q, log_slope = _compute_log_probabilities(link, eta)
    up, down = np.exp(log_slope - log_p), np.exp(log_slope - log_q)
    deviance = 2 * (_multiply_nonzero(y, np.log(y) - log_p) + _multiply_nonzero(1 - y, np.log1p(-y) - log_q))
    return RowTerms(
        deviance, _multiply_nonzero(y, up) - _multiply_nonzero(1 - y, down), up * down, np.exp(log_p)
    )


def _compute_log_probabilities(link: str, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The logarithms of mu, 1 - mu and d mu / d eta."""
    if link == "logit":
        log_p, log_q = -np.logaddexp(0, -eta), -np.logaddexp(0, eta)
        return log_p, log_q, log_p + log_q
    if link == "probit":
        log_p, log_q = (special.log_ndtr(side * eta.astype(float)).astype(LONG_DOUBLE) for side in (1, -1))
        return log_p, log_q, -(eta**2 + np.log(2 * np.pi)) / 2
    if link == "cloglog":
        eta = np.minimum(eta, 600)
        rate = np.exp(eta)
        return np.where(eta < -50, eta, np.log(-np.expm1(-rate))), -rate, eta - rate
    if link == "loglog":
        log_q, log_p, log_slope = _compute_log_probabilities("cloglog", -eta)
        return log_p, log_q, log_slope
    if link == "cauchit":
        log_p, log_q = (np.log(np.arctan2(1, side * eta) / np.arccos(LONG_DOUBLE(-1))) for side in (-1, 1))
        return log_p, log_q, -np.log(np.pi * (1 + eta**2))
    if link == "log":
        return eta, np.log(-np.expm1(eta)), eta
    return np.log(eta), np.log(np.maximum(1 - eta, LONG_DOUBLE(1e-300))), np.zeros_like(eta)
