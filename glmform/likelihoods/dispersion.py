"""Double generalised linear models: a family whose log dispersion has a predictor (Smyth 1989)."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from glmform.arrays import Array
from glmform.families import Family, Gamma, Gaussian, InverseGaussian, Tweedie
from glmform.families.tweedie import MAX_POWER, MIN_POWER
from glmform.likelihoods.log_gamma import compute_stirling_errors
from glmform.likelihoods.multi_predictor import LogDensity, MultiPredictorLikelihood, Sizes
from glmform.links import Link

DIFFERENCE_STEP = 3e-4


@dataclass(frozen=True)
class DispersionLikelihood(MultiPredictorLikelihood):
    """Predictor 0 is g(mu), and predictor 1 is log phi. A row of prior weight w has the dispersion phi / w.

    The log density is c(y, phi) - d(y, mu) / (2 phi), for the unit deviance d.
    """

    family: Family
    link: Link

    depends_on_sizes = True

    @property
    def predictor_count(self) -> int:
        return 2

    def get_family(self, eta: Array) -> Family:
        """Return the family, with any further parameter set from the predictors."""
        return self.family

    def can_diverge(self, predictor: int) -> bool:
        return self.family.response_domain.lower_closed

    def compute_log_density(self, y: Array, eta: Array, sizes: Sizes = 1.0) -> LogDensity:
        deviance, score, information, _ = self.family.row_terms(y, eta[0], self.link, True)
        precision = sizes * np.exp(-eta[1])
        saturated, slope, curvature = self._differentiate_saturated_density(y, precision)
        loss, score = deviance * precision / 2, score * precision
        is_valid = self.link.inverse(eta[0]) >= self.family.mean_domain.lower
        return LogDensity(
            np.where(is_valid, saturated - loss, np.nan),
            np.array([score, slope + loss]),
            {(0, 0): information * precision, (0, 1): score, (1, 1): loss - curvature},
        )

    def _differentiate_saturated_density(self, y: Array, precision: Array) -> tuple[Array, Sizes, Sizes]:
        """Return c(y, phi) and its two derivatives in log phi."""
        kind, normal = type(self.family), np.log(precision / (2 * math.pi)) / 2
        if kind is Gaussian:
            return normal, -0.5, 0.0
        if kind is InverseGaussian:
            return normal - 1.5 * np.log(y), -0.5, 0.0
        if kind is Gamma:
            error, first, second = compute_stirling_errors(precision)
            return normal - np.log(y) - error, first - 0.5, -first - second
        mu = np.where(self.family.mean_domain.contains(y), y, 1.0)  # The density may be undefined at mu = 0.
        deviance = self.family.unit_deviance(y, mu)
        below, centre, above = (
            self.family.log_density(y, mu, dispersion) + deviance / (2 * dispersion)
            for dispersion in np.exp([[-DIFFERENCE_STEP], [0.0], [DIFFERENCE_STEP]]) / precision
        )
        return centre, *_take_central_differences(below, centre, above)


@dataclass(frozen=True)
class TweediePowerLikelihood(DispersionLikelihood):
    """A Tweedie model whose constant predictor 2 is the logit of the power's position in its range."""

    @property
    def predictor_count(self) -> int:
        return 3

    def get_family(self, eta: Array) -> Family:
        position = float(special.expit(np.fmax.reduce(eta[2], initial=-np.inf)))
        return self.family.with_shape(round(MIN_POWER + (MAX_POWER - MIN_POWER) * position, 15))

    def compute_power_slope(self, power: float) -> float:
        """Return the derivative of the power in predictor 2."""
        return (power - MIN_POWER) * (MAX_POWER - power) / (MAX_POWER - MIN_POWER)

    def compute_log_density(self, y: Array, eta: Array, sizes: Sizes = 1.0) -> LogDensity:
        below, centre, above = (
            DispersionLikelihood(self.get_family(eta + step), self.link).compute_log_density(y, eta, sizes)
            for step in (-DIFFERENCE_STEP, 0, DIFFERENCE_STEP)
        )
        slope, curvature = _take_central_differences(below.value, centre.value, above.value)
        cross = -_take_central_differences(below.score, centre.score, above.score)[0]
        information = centre.information | {(0, 2): cross[0], (1, 2): cross[1], (2, 2): -curvature}
        return LogDensity(centre.value, np.vstack([centre.score, slope]), information)


def build_dispersion_likelihood(family: Family, link: Link) -> DispersionLikelihood:
    """Return the likelihood of `family`, with a third predictor if a Tweedie power is estimated."""
    has_power = isinstance(family, Tweedie) and (family.estimates_shape or family.shape_estimated)
    return (TweediePowerLikelihood if has_power else DispersionLikelihood)(family, link)


def _take_central_differences(below: Array, centre: Array, above: Array) -> tuple[Array, Array]:
    return (above - below) / (2 * DIFFERENCE_STEP), (above - 2 * centre + below) / DIFFERENCE_STEP**2
