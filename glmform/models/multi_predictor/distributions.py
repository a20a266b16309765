"""The distributions whose mean is the inverse link of predictor 0, and whose spread has a predictor."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import special

from glmform.arrays import Array
from glmform.families.base import Tails
from glmform.families.distribution import compute_count_tails, find_count_quantile
from glmform.likelihoods.beta import BetaBinomialLikelihood, BetaLikelihood, PrecisionLikelihood
from glmform.likelihoods.counts import CountLikelihood
from glmform.likelihoods.dispersion import DispersionLikelihood
from glmform.likelihoods.multi_predictor import clip_log_parameter
from glmform.links import Link
from glmform.models.distribution import ResponseDistribution, Sizes

MAX_THETA = 1e17
"""Above this, a negative binomial probability equals the Poisson's to working precision."""
MAX_CHUNK_ENTRIES = 2**18


class MeanDistribution[L: (CountLikelihood, DispersionLikelihood, PrecisionLikelihood)](ResponseDistribution):
    """What follows from the link and the log density."""

    link: Link

    def __init__(self, likelihood: L) -> None:
        self.likelihood: L = likelihood
        self.link, self.depends_on_sizes = likelihood.link, likelihood.depends_on_sizes

    def compute_means(self, eta: Array) -> Array:
        return self.link.inverse(eta[0])[None]

    def compute_mean_gradients(self, eta: Array) -> Array:
        gradients = np.zeros((1, *eta.shape))
        gradients[0, 0] = self.link.slope(eta[0])
        return gradients

    def compute_log_densities(self, y: Array, eta: Array, sizes: Sizes) -> Array:
        densities = self.likelihood.compute_log_density(y, eta, sizes).value
        return densities if self.depends_on_sizes else densities * sizes

    def compute_saturated_log_densities(self, y: Array, eta: Array, sizes: Sizes) -> Array:
        """Return the log densities where each mean equals its response, at the same dispersion."""
        return self.compute_log_densities(y, np.vstack([self.link(y), eta[1:]]), sizes)

    def compute_deviances(self, y: Array, eta: Array, sizes: Sizes) -> Array:
        # A beta density can be slightly higher at another mean than the response.
        saturated = self.compute_saturated_log_densities(y, eta, sizes)
        return 2 * np.maximum(saturated - self.compute_log_densities(y, eta, sizes), 0)


class CountDistribution(MeanDistribution[CountLikelihood]):
    """Poisson or negative binomial counts, with a theta for each row."""

    is_discrete = True

    def compute_variances(self, eta: Array, sizes: Sizes) -> Array:
        mu = self.link.inverse(eta[0])
        return mu * (1 + mu / self.likelihood.compute_theta(eta))

    def compute_tail_probabilities(self, y: Array, eta: Array, sizes: Sizes) -> Tails:
        cdf, survival = (partial(self._compute_tail, eta, is_lower) for is_lower in (True, False))
        return compute_count_tails(y, cdf, survival, self.compute_log_densities(np.rint(y).clip(0), eta, 1.0))

    def compute_quantiles(self, p: Array, eta: Array, sizes: Sizes) -> Array:
        mu, variance = self.link.inverse(eta[0]), self.compute_variances(eta, sizes)
        return find_count_quantile(p, mu, variance, partial(self._compute_tail, eta, True))

    def draw_responses(self, rng: np.random.Generator, eta: Array, sizes: Sizes, count: int) -> Array:
        theta = np.minimum(self.likelihood.compute_theta(eta), MAX_THETA)
        rates = rng.gamma(theta, self.link.inverse(eta[0]) / theta, (count, eta.shape[1]))
        return rng.poisson(rates).astype(float)

    def _compute_tail(self, eta: Array, is_lower: bool, k: Array) -> Array:
        """Return P(Y <= k) or P(Y > k), from the smaller of mu / (mu + theta) and its complement."""
        mu, theta = self.link.inverse(eta[0]), np.minimum(self.likelihood.compute_theta(eta), MAX_THETA)
        if self.likelihood.theta == math.inf:
            return (special.gammaincc if is_lower else special.gammainc)(k + 1, mu)
        is_small = mu < theta
        arguments = np.where(is_small, k + 1, theta), np.where(is_small, theta, k + 1)
        x, tail = np.minimum(mu, theta) / (mu + theta), np.empty(len(mu))
        for function, rows in (
            (special.betaincc, is_small == is_lower),
            (special.betainc, is_small != is_lower),
        ):
            tail[rows] = function(arguments[0][rows], arguments[1][rows], x[rows])
        return tail


class DispersionDistribution(MeanDistribution[DispersionLikelihood]):
    """An exponential dispersion family with a phi for each row."""

    def compute_variances(self, eta: Array, sizes: Sizes) -> Array:
        mu, dispersion = self._compute_parameters(eta, sizes)
        return dispersion * self.likelihood.get_family(eta).variance(mu)

    def compute_log_densities(self, y: Array, eta: Array, sizes: Sizes) -> Array:
        return self.likelihood.get_family(eta).log_density(y, *self._compute_parameters(eta, sizes))

    def compute_deviances(self, y: Array, eta: Array, sizes: Sizes) -> Array:
        mu, dispersion = self._compute_parameters(eta, sizes)
        return self.likelihood.get_family(eta).unit_deviance(y, mu) / dispersion

    def compute_tail_probabilities(self, y: Array, eta: Array, sizes: Sizes) -> Tails:
        return self.likelihood.get_family(eta).tail_probabilities(y, *self._compute_parameters(eta, sizes))

    def compute_quantiles(self, p: Array, eta: Array, sizes: Sizes) -> Array:
        return self.likelihood.get_family(eta).quantile(p, *self._compute_parameters(eta, sizes))

    def draw_responses(self, rng: np.random.Generator, eta: Array, sizes: Sizes, count: int) -> Array:
        mu, dispersion = self._compute_parameters(eta, sizes)
        return self.likelihood.get_family(eta).sample(rng, np.broadcast_to(mu, (count, len(mu))), dispersion)

    def _compute_parameters(self, eta: Array, sizes: Sizes) -> tuple[Array, Array]:
        return self.link.inverse(eta[0]), np.exp(eta[1]) / sizes


class BetaDistribution(MeanDistribution[PrecisionLikelihood]):
    """A continuous proportion."""

    is_proportion = True

    def compute_shapes(self, eta: Array) -> tuple[Array, Array]:
        """Return the shapes mu phi and (1 - mu) phi."""
        precision = np.exp(clip_log_parameter(eta[1]))
        mu, complement = (np.exp(curve.value) for curve in self.likelihood.compute_log_fractions(eta))
        return mu * precision, complement * precision

    def compute_variances(self, eta: Array, sizes: Sizes) -> Array:
        mu, _, complement = self.link.probabilities(eta[0])
        return mu * complement * special.expit(-eta[1])

    def compute_tail_probabilities(self, y: Array, eta: Array, sizes: Sizes) -> Tails:
        shapes = self.compute_shapes(eta)
        return special.betainc(*shapes, y), np.zeros(len(y)), special.betaincc(*shapes, y)

    def compute_quantiles(self, p: Array, eta: Array, sizes: Sizes) -> Array:
        return special.betaincinv(*self.compute_shapes(eta), p)

    def draw_responses(self, rng: np.random.Generator, eta: Array, sizes: Sizes, count: int) -> Array:
        return rng.beta(*self.compute_shapes(eta), (count, eta.shape[1]))


class BetaBinomialDistribution(BetaDistribution):
    """The proportion of successes in `sizes` trials. Its distribution function is a sum over the counts."""

    is_discrete = True

    def compute_variances(self, eta: Array, sizes: Sizes) -> Array:
        mu, _, complement = self.link.probabilities(eta[0])
        return mu * complement * (1 + (sizes - 1) * special.expit(-eta[1])) / sizes

    def compute_saturated_log_densities(self, y: Array, eta: Array, sizes: Sizes) -> Array:
        return np.where(y * (1 - y) == 0, 0.0, super().compute_saturated_log_densities(y, eta, sizes))

    def compute_tail_probabilities(self, y: Array, eta: Array, sizes: Sizes) -> Tails:
        tails, successes = np.full((3, len(y)), np.nan), np.rint(y * sizes)
        for rows, probabilities in self._iter_probabilities(eta, sizes):
            signs = np.sign(np.arange(probabilities.shape[1]) - successes[rows, None])
            tails[:, rows] = [probabilities.sum(axis=1, where=signs == sign) for sign in (-1, 0, 1)]
        return tails[0], tails[1], tails[2]

    def compute_quantiles(self, p: Array, eta: Array, sizes: Sizes) -> Array:
        counts = np.full(len(p), np.nan)
        for rows, probabilities in self._iter_probabilities(eta, sizes):
            counts[rows] = (probabilities[:, :-1].cumsum(axis=1) < p[rows, None]).sum(axis=1)
        return counts / sizes

    def draw_responses(self, rng: np.random.Generator, eta: Array, sizes: Sizes, count: int) -> Array:
        trials = np.rint(np.nan_to_num(sizes)).astype(np.int64)
        return rng.binomial(trials, super().draw_responses(rng, eta, sizes, count)) / sizes

    def _iter_probabilities(self, eta: Array, sizes: Sizes) -> Iterator[tuple[Array, Array]]:
        """Yield rows with the same number of trials, and for each of them the probability of every count."""
        trials = np.rint(sizes + np.zeros(eta.shape[1]))
        for size in np.unique(trials[trials > 0]):
            matching, proportions = np.flatnonzero(trials == size), np.arange(size + 1) / size
            chunk_count = min(len(matching) * len(proportions) // MAX_CHUNK_ENTRIES + 1, len(matching))
            for rows in np.array_split(matching, chunk_count):
                y, repeated = np.tile(proportions, len(rows)), eta[:, rows].repeat(len(proportions), axis=1)
                yield rows, np.exp(self.compute_log_densities(y, repeated, size)).reshape(len(rows), -1)


def build_mean_distribution(likelihood: object) -> MeanDistribution:
    """Return the distribution of a count, dispersion, beta or beta-binomial likelihood."""
    match likelihood:
        case CountLikelihood():
            return CountDistribution(likelihood)
        case DispersionLikelihood():
            return DispersionDistribution(likelihood)
        case BetaLikelihood():
            return BetaDistribution(likelihood)
        case BetaBinomialLikelihood():
            return BetaBinomialDistribution(likelihood)
    raise TypeError(f"{type(likelihood).__name__} has no distribution.")
