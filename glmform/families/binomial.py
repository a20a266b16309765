"""The binomial family."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from glmform.arrays import Array
from glmform.errors import DataError
from glmform.families.base import RowTerms, Tails
from glmform.families.distribution import Distribution, compute_count_tails, find_count_quantile
from glmform.families.special import (
    compute_divergence,
    compute_limiting_divergence,
    compute_log1p,
    compute_log_factorial_remainder,
    evaluate_with_lookup,
)
from glmform.links import LINKS, Link
from glmform.links.elementwise import elementwise, multiply_nonzero
from glmform.links.interval import CLOSED_UNIT, OPEN_UNIT

_MIN_PROBABILITY = 1e-290
"""Rows with a probability below this are evaluated on the log scale."""


@dataclass(frozen=True, eq=False, repr=False)
class Binomial(Distribution):
    """The proportion of successes in w trials: V(mu) = mu (1 - mu).

    Examples:
        >>> from glmform.families import Binomial
        >>> print(Binomial().variance(0.25))
        0.1875
    """

    name = "binomial"
    response_domain = CLOSED_UNIT
    mean_domain = OPEN_UNIT
    canonical_link = LINKS["logit"]
    fixed_dispersion = has_trials = discrete = supports_firth = True
    mean_noun = "risk"

    @elementwise
    def cumulant(self, theta: Array) -> Array:
        return np.logaddexp(0, theta)

    @elementwise
    def natural_parameter(self, mu: Array) -> Array:
        return special.logit(mu)

    @elementwise
    def variance(self, mu: Array) -> Array:
        return mu * (1 - mu)

    @elementwise
    def unit_deviance(self, y: Array, mu: Array) -> Array:
        return 2 * (compute_limiting_divergence(y, mu) + compute_limiting_divergence(1 - y, 1 - mu))

    @elementwise
    def stabilize(self, y: Array) -> Array:
        return 2 * np.arcsin(np.sqrt(y))

    def row_terms(self, y: Array, eta: Array, link: Link, observed: bool) -> RowTerms:
        canonical = self.is_canonical(link)
        sign = y - 0.5
        binary = np.abs(sign).min(initial=0.5) == 0.5
        if canonical and binary:
            terms, variance = _compute_logistic_terms(sign, eta)
        else:
            terms, variance = _compute_central_terms(y, eta, link, observed and not canonical, binary)
        if not variance.min(initial=1.0) > _MIN_PROBABILITY:
            rows = np.flatnonzero(~(variance > _MIN_PROBABILITY))
            tail = _compute_tail_terms(y[rows], eta[rows], link, observed and not canonical)
            for values, tail_values in zip(terms, tail, strict=True):
                values[rows] = tail_values
        return terms

    def variance_log_slope(self, eta: Array, link: Link) -> Array | float:
        return link.log_mean(eta).first + link.log_complement(eta).first

    @np.errstate(all="ignore")
    def pearson_residual(self, y: Array, eta: Array, link: Link) -> Array:
        mu, _, complement = link.probabilities(eta)
        variance = mu * complement
        residual = (y * complement - (1 - y) * mu) / np.sqrt(variance)
        rows = np.flatnonzero(variance < _MIN_PROBABILITY)
        if rows.size:
            half = (link.log_mean(eta[rows]).value - link.log_complement(eta[rows]).value) / 2
            residual[rows] = multiply_nonzero(y[rows], np.exp(-half)) - multiply_nonzero(
                1 - y[rows], np.exp(half)
            )
        return residual

    def _compute_saturated_log_density(self, y: Array, dispersion: Array) -> Array:
        trials = 1 / dispersion
        of_all, of_successes, of_failures = (
            evaluate_with_lookup(compute_log_factorial_remainder, count)
            for count in (trials, trials * y, trials * (1 - y))
        )
        return of_all - of_successes - of_failures

    @elementwise
    def tail_probabilities(self, y: Array, mu: Array, dispersion: Array | float = 1.0) -> Tails:
        trials = _compute_trial_counts(dispersion)
        return compute_count_tails(
            y * trials,
            lambda k: _compute_cdf(k, trials, mu),
            lambda k: np.where(k >= trials, 0.0, special.betainc(k + 1, trials - k, mu)),
            self.log_density(y, mu, dispersion),
        )

    @elementwise
    def quantile(self, p: Array, mu: Array, dispersion: Array | float = 1.0) -> Array:
        trials = _compute_trial_counts(dispersion)
        count = find_count_quantile(
            p, trials * mu, trials * mu * (1 - mu), lambda k: _compute_cdf(k, trials, mu)
        )
        return np.minimum(count / trials, 1.0)

    def sample(self, rng: np.random.Generator, mu: Array, dispersion: Array | float = 1.0) -> Array:
        trials = _compute_trial_counts(dispersion)
        return rng.binomial(trials.astype(np.int64), mu) / trials


def _compute_trial_counts(dispersion: Array | float) -> Array:
    trials = np.divide(1, dispersion)
    rounded = np.rint(trials)
    if (np.abs(trials - rounded) > 1e-7 * trials).any():
        raise DataError(
            "A binomial distribution needs an integer number of trials, but some weights are fractional."
        )
    return rounded


def _compute_cdf(k: Array, trials: Array, mu: Array) -> Array:
    return np.where(k >= trials, 1.0, special.betaincc(k + 1, trials - k, mu))


def _compute_logistic_terms(sign: Array, eta: Array) -> tuple[RowTerms, Array]:
    """Return the terms of 0/1 logistic regression from the odds against y. Overwrites `sign`, y - 1/2."""
    sign *= -2.0
    odds = sign * eta
    np.exp(odds, out=odds)
    deviance = compute_log1p(odds)
    deviance *= 2.0
    observed_probability = odds + 1.0
    np.divide(1.0, observed_probability, out=observed_probability)
    complement_probability = np.multiply(odds, observed_probability, out=odds)
    expected = np.multiply(complement_probability, observed_probability, out=observed_probability)
    sign *= complement_probability
    return RowTerms(deviance, np.negative(sign, out=sign), expected, expected), expected


def _compute_central_terms(
    y: Array, eta: Array, link: Link, observed: bool, binary: bool
) -> tuple[RowTerms, Array]:
    """Return the terms of y log(mu) + (1 - y) log(1 - mu), and the variance, which shows underflow."""
    mu, slope, complement = link.probabilities(eta)
    failure_fraction = 1.0 - y
    if binary:
        deviance = compute_log1p(
            (y * complement + failure_fraction * mu) / (y * mu + failure_fraction * complement)
        )
    else:
        deviance = compute_divergence(y, mu) + compute_divergence(failure_fraction, complement)
    deviance *= 2.0
    success_slope, failure_slope = slope / mu, slope / complement
    up, down = y * success_slope, failure_fraction * failure_slope
    information = expected = success_slope * failure_slope
    if observed:
        curvature = link.curvature(eta)
        information = up * (success_slope - curvature) + down * (failure_slope + curvature)
    return RowTerms(deviance, up - down, information, expected), mu * complement


def _compute_tail_terms(y: Array, eta: Array, link: Link, observed: bool) -> RowTerms:
    """The same terms from log(mu) and log(1 - mu), for rows where either probability underflows."""
    success, failure, failure_fraction = link.log_mean(eta), link.log_complement(eta), 1 - y
    value, first, second = (
        multiply_nonzero(y, a) + multiply_nonzero(failure_fraction, b)
        for a, b in zip(success, failure, strict=True)
    )
    expected = np.abs(np.multiply(success.first, failure.first))
    deviance = 2 * (special.xlogy(y, y) + special.xlogy(failure_fraction, failure_fraction) - value)
    return RowTerms(deviance, first, -second if observed else expected, expected)
