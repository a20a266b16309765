"""Beta regression (Ferrari and Cribari-Neto 2004) and the beta-binomial model.

In both, predictor 0 is g(mu) and predictor 1 is the log of the precision phi. The beta distribution has the
shapes a = mu phi and b = (1 - mu) phi.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from glmform.arrays import Array
from glmform.families.special import compute_limiting_divergence
from glmform.likelihoods.log_gamma import compute_log_rising_ratio, compute_stirling_errors
from glmform.likelihoods.multi_predictor import (
    LogDensity,
    MultiPredictorLikelihood,
    Sizes,
    clip_log_parameter,
)
from glmform.links import Link
from glmform.links.base import LogCurve


@dataclass(frozen=True)
class PrecisionLikelihood(MultiPredictorLikelihood):
    """A log density that is a sum of terms in log a, in log b and in log phi."""

    link: Link

    @property
    def predictor_count(self) -> int:
        return 2

    def compute_log_fractions(self, eta: Array) -> list[LogCurve]:
        """Return log mu and log(1 - mu), with their derivatives in predictor 0."""
        curves = self.link.log_mean(eta[0]), self.link.log_complement(eta[0])
        return [curve._replace(value=clip_log_parameter(curve.value)) for curve in curves]


@dataclass(frozen=True)
class BetaLikelihood(PrecisionLikelihood):
    """A proportion strictly between 0 and 1."""

    def can_diverge(self, predictor: int) -> bool:
        return False

    def compute_log_density(self, y: Array, eta: Array, sizes: Sizes = 1.0) -> LogDensity:
        precision = np.exp(eta[1])
        error, first, second = compute_stirling_errors(precision)
        value = error + (eta[1] - math.log(2 * math.pi)) / 2 - np.log(y) - np.log1p(-y)
        density = _start_density(value, first + 0.5, first + second)
        # With Stirling's formula the large terms are phi times the divergence of mu from y.
        for observed, curve in zip((y, 1 - y), self.compute_log_fractions(eta), strict=True):
            fraction = np.exp(curve.value)
            error, first, second = compute_stirling_errors(shape := precision * fraction)
            loss = precision * compute_limiting_divergence(fraction, observed)
            slope = -shape * np.log(fraction / observed)
            density.value[:] += curve.value / 2 - error - loss
            _add_term(density, curve, 0.5 - first + slope, slope - first - second - shape)
            density.score[1] -= first + loss
            density.information[0, 1] += (first + second - slope) * curve.first
            density.information[1, 1] += first + second + loss
        return density


@dataclass(frozen=True)
class BetaBinomialLikelihood(PrecisionLikelihood):
    """The proportion of successes in `sizes` trials: the binomial density times three rising factorials."""

    depends_on_sizes = True

    def compute_log_density(self, y: Array, eta: Array, sizes: Sizes = 1.0) -> LogDensity:
        precision, trials = np.exp(clip_log_parameter(eta[1])), np.rint(sizes + np.zeros(len(y)))
        successes = np.rint(y * trials)
        rising, first, second = compute_log_rising_ratio(precision, trials)
        log_choices = -np.log1p(trials) - special.betaln(successes + 1, trials - successes + 1)
        density = _start_density(log_choices - rising, -first, -second)
        for counts, curve in zip(
            (successes, trials - successes), self.compute_log_fractions(eta), strict=True
        ):
            rising, first, second = compute_log_rising_ratio(precision * np.exp(curve.value), counts)
            density.value[:] += counts * curve.value + rising
            _add_term(density, curve, counts + first, second)
            density.score[1] += first
            density.information[0, 1] -= second * curve.first
            density.information[1, 1] -= second
        return density


def _start_density(value: Array, slope: Array, curvature: Array) -> LogDensity:
    """Return the terms that depend on log phi alone."""
    information = {(0, 0): np.zeros_like(value), (0, 1): np.zeros_like(value), (1, 1): -curvature}
    return LogDensity(value, np.array([np.zeros_like(value), slope]), information)


def _add_term(density: LogDensity, curve: LogCurve, slope: Array, curvature: Array) -> None:
    """Add the derivatives in predictor 0 of a term, given those in the value of `curve`."""
    density.score[0] += slope * curve.first
    density.information[0, 0] -= curvature * curve.first * curve.first + slope * curve.second
