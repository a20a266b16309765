"""The mathematics of V(mu) = mu^power for positive means: Poisson, gamma, inverse Gaussian and Tweedie."""

from math import isfinite

import numpy as np

from glmform.arrays import Array
from glmform.families.base import Family, RowTerms
from glmform.links import Link
from glmform.links.elementwise import TINY, elementwise, multiply_nonzero
from glmform.links.interval import POSITIVE


class PowerVariance(Family):
    """A family with V(mu) = mu^power. Poisson and gamma, where these formulas are limits, override them."""

    mean_domain = POSITIVE

    @elementwise
    def variance(self, mu: Array) -> Array:
        return mu**self.power

    @elementwise
    def natural_parameter(self, mu: Array) -> Array:
        return mu ** (1 - self.power) / (1 - self.power)

    @elementwise
    def cumulant(self, theta: Array) -> Array:
        p = self.power
        return ((1 - p) * theta) ** ((2 - p) / (1 - p)) / (2 - p)

    @elementwise
    def stabilize(self, y: Array) -> Array:
        return y ** (1 - self.power / 2) / (1 - self.power / 2)

    @elementwise
    def unit_deviance(self, y: Array, mu: Array) -> Array:
        deviance = self._compute_deviance(y, mu)
        if isfinite(deviance.sum()):
            return deviance
        return np.where(np.isfinite(deviance), deviance, self._compute_tail_deviance(y, np.log(mu)))

    def _compute_deviance(self, y: Array, mu: Array) -> Array:
        """The unit deviance in terms of y / mu, which keeps its digits where y is near mu."""
        p, ratio = self.power, y / mu
        box_cox = np.expm1((2 - p) * np.log(np.maximum(ratio, 0))) / (2 - p)
        return mu ** (2 - p) * (box_cox - (ratio - 1)) * (2 / (1 - p))

    def _compute_tail_deviance(self, y: Array, log_mu: Array) -> Array:
        """The unit deviance where y / mu is out of range."""
        p = self.power
        saturated = np.maximum(y, 0) ** (2 - p) / ((1 - p) * (2 - p))
        fitted = multiply_nonzero(y, np.exp((1 - p) * log_mu)) / (1 - p) - np.exp((2 - p) * log_mu) / (2 - p)
        return 2 * (saturated - fitted)

    def row_terms(self, y: Array, eta: Array, link: Link, observed: bool) -> RowTerms:
        observed = observed and not self.is_canonical(link)
        terms = self._compute_central_terms(y, eta, link, observed)
        if not isfinite(terms.deviance.sum() + terms.score.sum()):
            rows = np.flatnonzero(~np.isfinite(terms.deviance + terms.score))
            tail = self._compute_tail_terms(y[rows], eta[rows], link, observed)
            for values, tail_values in zip(terms, tail, strict=True):
                values[rows] = tail_values
        return terms

    def _compute_central_terms(self, y: Array, eta: Array, link: Link, observed: bool) -> RowTerms:
        """The terms by way of mu' / mu, since V itself leaves the range of a float long before they do."""
        mu, slope = link.mean_and_slope(eta)
        relative_slope = slope / mu
        # numpy evaluates the exponents 0.5 and 2 several times as fast as -0.5 and -2.
        theta_slope = relative_slope * (1 / mu) ** (self.power - 1)
        score = (y - mu) * theta_slope
        information = expected = slope * theta_slope
        if observed:
            blend = self.power * y + (1 - self.power) * mu
            information = blend * theta_slope * relative_slope - score * link.curvature(eta)
        return RowTerms(self._compute_deviance(y, mu), score, information, expected)

    def _compute_tail_terms(self, y: Array, eta: Array, link: Link, observed: bool) -> RowTerms:
        """The terms by way of log(mu), for means that underflow."""
        p, (log_mu, first, _) = self.power, link.log_mean(eta)
        # A mean of exactly zero takes the limits of its derivatives, from the floor that `first` has too.
        floored = np.where(np.isneginf(log_mu), np.log(TINY), log_mu)
        of_y, of_mu = multiply_nonzero(y, np.exp((1 - p) * floored)), np.exp((2 - p) * floored)
        score = (of_y - of_mu) * first
        information = expected = of_mu * first * first
        if observed:
            information = (p * of_y + (1 - p) * of_mu) * first * first - multiply_nonzero(
                score, link.curvature(eta)
            )
        return RowTerms(self._compute_tail_deviance(y, log_mu), score, information, expected)

    def variance_log_slope(self, eta: Array, link: Link) -> Array | float:
        return self.power * link.log_mean(eta).first

    @np.errstate(all="ignore")
    def pearson_residual(self, y: Array, eta: Array, link: Link) -> Array:
        mu, half = link.mean_and_slope(eta)[0], self.power / 2
        residual = (y - mu) / mu**half
        if isfinite(residual.sum()):
            return residual
        log_mu = link.log_mean(eta).value
        tail = multiply_nonzero(y, np.exp(-half * log_mu)) - np.exp((1 - half) * log_mu)
        return np.where(np.isfinite(residual), residual, tail)
