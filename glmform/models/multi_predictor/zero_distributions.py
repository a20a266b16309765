"""The distributions of zero-inflated and hurdle models."""

from abc import abstractmethod

import numpy as np
from scipy import special

from glmform.arrays import Array
from glmform.families.base import Tails
from glmform.likelihoods.multi_predictor import MAX_LOG_PARAMETER
from glmform.likelihoods.zeros import ZERO_PREDICTOR, ZeroModelLikelihood, select_conditional_predictors
from glmform.models.distribution import ResponseDistribution, Sizes
from glmform.models.multi_predictor.distributions import build_mean_distribution


class ZeroModelDistribution(ResponseDistribution):
    """Above zero, the density is the conditional distribution's times a scale that depends on the row."""

    def __init__(self, likelihood: ZeroModelLikelihood) -> None:
        self.likelihood, self.conditional = likelihood, build_mean_distribution(likelihood.conditional)
        self.is_discrete, self.is_proportion = self.conditional.is_discrete, self.conditional.is_proportion

    @abstractmethod
    def compute_scales(self, eta: Array) -> Array:
        """Return the ratio of the density to the conditional one above zero."""

    @abstractmethod
    def compute_log_scale_gradients(self, eta: Array) -> Array:
        """Return the K by n derivatives of the log of `compute_scales`."""

    def compute_means(self, eta: Array) -> Array:
        scales = self.compute_scales(eta)
        return np.where(scales == 0, 0.0, scales * self._compute_conditional_means(eta))[None]

    def compute_mean_gradients(self, eta: Array) -> Array:
        gradients = self.compute_means(eta) * self.compute_log_scale_gradients(eta)
        gradients[0] += self.compute_scales(eta) * self.conditional.link.slope(eta[0])
        return gradients[None]

    def compute_variances(self, eta: Array, sizes: Sizes) -> Array:
        scales, mu = self.compute_scales(eta), self._compute_conditional_means(eta)
        variances = self.conditional.compute_variances(select_conditional_predictors(eta), 1.0)
        return np.maximum(scales * (variances + (1 - scales) * mu * mu), 0)

    def compute_log_densities(self, y: Array, eta: Array, sizes: Sizes) -> Array:
        return sizes * self.likelihood.compute_log_density(y, eta).value

    def compute_deviances(self, y: Array, eta: Array, sizes: Sizes) -> Array:
        """The saturated model knows which rows are zero, and has the mean y in the others."""
        positive, conditional_eta = np.where(y > 0, y, 0.5), select_conditional_predictors(eta)
        saturated = self.conditional.compute_saturated_log_densities(positive, conditional_eta, 1.0)
        differences = np.where(y > 0, saturated, 0.0) - self.compute_log_densities(y, eta, 1.0)
        return 2 * sizes * np.maximum(differences, 0)

    def compute_tail_probabilities(self, y: Array, eta: Array, sizes: Sizes) -> Tails:
        scales, conditional_eta = self.compute_scales(eta), select_conditional_predictors(eta)
        zero, conditional_zero = self._compute_zero_probabilities(eta)
        below, at, above = self.conditional.compute_tail_probabilities(y, conditional_eta, 1.0)
        # Of the two expressions for P(0 < Y < y), take the one that subtracts smaller numbers.
        positive = self.conditional.compute_tail_probabilities(np.zeros(len(y)), conditional_eta, 1.0)[2]
        between = np.where(conditional_zero < 0.5, below - conditional_zero, positive - at - above).clip(0)
        return (
            np.where(y > 0, zero + scales * between, 0.0),
            np.where(y == 0, zero, scales * at),
            scales * above,
        )

    def compute_quantiles(self, p: Array, eta: Array, sizes: Sizes) -> Array:
        zero, conditional_zero = self._compute_zero_probabilities(eta)
        levels = np.where(p <= zero, 0.0, conditional_zero + (p - zero) / self.compute_scales(eta))
        levels = np.minimum(levels, np.nextafter(1, 0))
        quantiles = self.conditional.compute_quantiles(levels, select_conditional_predictors(eta), 1.0)
        return np.where(p <= zero, 0.0, np.maximum(quantiles, float(self.is_discrete)))

    def _compute_conditional_means(self, eta: Array) -> Array:
        return self.conditional.link.inverse(eta[0])

    def _compute_zero_probabilities(self, eta: Array) -> tuple[Array, Array]:
        """Return P(Y = 0) under the model and under the conditional distribution."""
        zeros = np.zeros(eta.shape[1])
        conditional = zeros
        if self.is_discrete:
            conditional = np.exp(
                self.conditional.compute_log_densities(zeros, select_conditional_predictors(eta), 1.0)
            )
        return np.exp(self.compute_log_densities(zeros, eta, 1.0)), conditional


class ZeroInflatedDistribution(ZeroModelDistribution):
    """The scale is 1 - pi, for the probability pi of a structural zero."""

    def compute_scales(self, eta: Array) -> Array:
        return special.expit(-eta[ZERO_PREDICTOR])

    def compute_log_scale_gradients(self, eta: Array) -> Array:
        gradients = np.zeros(eta.shape)
        gradients[ZERO_PREDICTOR] = -special.expit(eta[ZERO_PREDICTOR])
        return gradients

    def draw_responses(self, rng: np.random.Generator, eta: Array, sizes: Sizes, count: int) -> Array:
        counts = self.conditional.draw_responses(rng, select_conditional_predictors(eta), 1.0, count)
        return counts * (rng.random(counts.shape) < self.compute_scales(eta))


class HurdleDistribution(ZeroModelDistribution):
    """The scale is p / (1 - f(0)), for the probability p of a response above zero."""

    def compute_scales(self, eta: Array) -> Array:
        scales = special.expit(eta[ZERO_PREDICTOR])
        if not self.is_discrete:
            return scales
        zero = self.conditional.compute_log_densities(
            np.zeros(len(scales)), select_conditional_predictors(eta), 1.0
        )
        return scales / -np.expm1(zero)

    def compute_log_scale_gradients(self, eta: Array) -> Array:
        conditional_eta = select_conditional_predictors(eta)
        gradients = np.zeros(conditional_eta.shape)
        if self.is_discrete:
            zero = self.likelihood.conditional.compute_log_density(np.zeros(eta.shape[1]), conditional_eta)
            gradients = zero.score / np.expm1(-zero.value)
        return np.insert(gradients, ZERO_PREDICTOR, special.expit(-eta[ZERO_PREDICTOR]), axis=0)

    def _compute_conditional_means(self, eta: Array) -> Array:
        """Clip a vanishing mean as the density does, so that its ratio to 1 - f(0) keeps its limit."""
        means = super()._compute_conditional_means(eta)
        return np.where(means >= 0, np.maximum(means, np.exp(-MAX_LOG_PARAMETER)), means)
