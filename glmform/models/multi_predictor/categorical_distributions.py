"""The probabilities of the categories of an ordinal or a multinomial response."""

import numpy as np

from glmform.arrays import Array
from glmform.likelihoods.multinomial import MultinomialLikelihood
from glmform.likelihoods.ordinal import OrdinalLikelihood
from glmform.models.distribution import CategoricalDistribution, Sizes


class OrdinalDistribution(CategoricalDistribution):
    """P(Y = j) = F(threshold_j - x'b) - F(threshold_(j - 1) - x'b)."""

    def __init__(self, likelihood: OrdinalLikelihood, outcomes: tuple[str, ...]) -> None:
        self.likelihood, self.outcomes = likelihood, outcomes

    def compute_means(self, eta: Array) -> Array:
        cuts = self.likelihood.compute_cuts(eta)
        probabilities = self.likelihood.compute_probabilities(cuts[:-1], cuts[1:])[0]
        return np.where(np.isnan(eta).any(axis=0), np.nan, probabilities)

    def compute_mean_gradients(self, eta: Array) -> Array:
        densities, count = self.likelihood.link.slope(eta[1:] - eta[0]), len(eta)
        gradients, thresholds = np.zeros((count, *eta.shape)), np.arange(1, count)
        gradients[thresholds - 1, thresholds], gradients[thresholds, thresholds] = densities, -densities
        gradients[:, 0] = -gradients.sum(axis=1)
        return gradients

    def compute_log_densities(self, y: Array, eta: Array, sizes: Sizes) -> Array:
        return sizes * self.likelihood.compute_log_density(y, eta).value


class MultinomialDistribution(CategoricalDistribution):
    """The softmax of 0 and the K log odds against the first category."""

    def __init__(self, likelihood: MultinomialLikelihood, outcomes: tuple[str, ...]) -> None:
        self.likelihood, self.outcomes, self.predictor_labels = likelihood, outcomes, outcomes[1:]

    def compute_means(self, eta: Array) -> Array:
        return self.likelihood.compute_probabilities(eta)[0]

    def compute_mean_gradients(self, eta: Array) -> Array:
        probabilities, complements, _ = self.likelihood.compute_probabilities(eta)
        gradients, predictors = -probabilities[:, None] * probabilities[1:], np.arange(len(eta))
        gradients[predictors + 1, predictors] = (probabilities * complements)[1:]
        return gradients

    def compute_log_densities(self, y: Array, eta: Array, sizes: Sizes) -> Array:
        return sizes * self.likelihood.compute_probabilities(eta)[2][y.astype(np.intp), np.arange(len(y))]
