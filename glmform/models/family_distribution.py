"""The response distribution of a family with a link."""

import math

import numpy as np

from glmform.arrays import Array
from glmform.errors import GLMError
from glmform.families import Family
from glmform.families.base import Tails
from glmform.links import Link
from glmform.models.distribution import ResponseDistribution, Sizes
from glmform.models.residuals import compute_residuals, compute_unit_deviances
from glmform.optimize import Block


class FamilyDistribution(ResponseDistribution):
    """An exponential dispersion family with one linear predictor, g(mu) = eta, valid within `eta_range`.

    `dispersion` is None where the family needs its maximum-likelihood value and that is not known.
    """

    link: Link

    def __init__(
        self,
        family: Family,
        link: Link,
        dispersion: float | None,
        eta_range: tuple[float, float] = (-math.inf, math.inf),
    ) -> None:
        self.family, self.link, self.dispersion, self.eta_range = family, link, dispersion, eta_range
        self.is_discrete = family.discrete and family.fixed_dispersion
        self.depends_on_sizes, self.is_proportion = family.weights_affect_distribution, family.has_trials

    def compute_means(self, eta: Array) -> Array:
        return self.link.inverse(eta[0])[None]

    def compute_mean_gradients(self, eta: Array) -> Array:
        return self.link.slope(eta[0])[None, None]

    def clip_predictors(self, eta: Array) -> Array:
        return eta if self.eta_range == (-np.inf, np.inf) else eta.clip(*self.eta_range)

    def compute_variances(self, eta: Array, sizes: Sizes) -> Array:
        return self._scale_dispersion(sizes) * self.family.variance(self.link.inverse(eta[0]))

    def compute_log_densities(self, y: Array, eta: Array, sizes: Sizes) -> Array:
        family, dispersion = self.family, self._get_dispersion() / sizes
        if not family.has_trials:
            return family.log_density(y, self.link.inverse(eta[0]), dispersion)
        # A probability that rounds to 1 has lost its complement, which the deviance takes from eta.
        is_binary = self.is_discrete and np.all(sizes == 1)
        saturated = 0.0 if is_binary else family.log_density(y, y, dispersion)
        return saturated - compute_unit_deviances(y, eta[0], family, self.link) / (2 * dispersion)

    def compute_deviances(self, y: Array, eta: Array, sizes: Sizes) -> Array:
        return sizes * compute_unit_deviances(y, eta[0], self.family, self.link)

    def compute_scaled_deviances(self, y: Array, eta: Array, sizes: Sizes) -> Array:
        return self.compute_deviances(y, eta, 1.0) / self._scale_dispersion(sizes)

    def compute_tail_probabilities(self, y: Array, eta: Array, sizes: Sizes) -> Tails:
        mu = self.link.inverse(eta[0])
        # Counting the failures keeps the precision of a probability near 1.
        is_reflected = (mu > 0.5) & self.family.has_trials
        if is_reflected.any():
            complement = self.link.probabilities(eta[0])[2]
            y, mu = np.where(is_reflected, 1 - y, y), np.where(is_reflected, complement, mu)
        below, at, above = self.family.tail_probabilities(y, mu, self._scale_dispersion(sizes))
        return np.where(is_reflected, above, below), at, np.where(is_reflected, below, above)

    def compute_quantiles(self, p: Array, eta: Array, sizes: Sizes) -> Array:
        mu = self.link.inverse(eta[0])
        return np.where(np.isinf(mu), mu, self.family.quantile(p, mu, self._scale_dispersion(sizes)))

    def draw_responses(self, rng: np.random.Generator, eta: Array, sizes: Sizes, count: int) -> Array:
        if not self._get_dispersion() > 0:
            raise GLMError("The fit is perfect, so it has no dispersion to simulate with. Fit fewer terms.")
        means = np.broadcast_to(self.link.inverse(eta[0]), (count, eta.shape[1]))
        return self.family.sample(rng, means, self._scale_dispersion(sizes))

    def compute_residuals(self, kind: str, block: Block, eta: Array) -> Array:
        return compute_residuals(kind, block, eta[0], self.family, self.link)

    def _scale_dispersion(self, sizes: Sizes) -> Sizes:
        return self._get_dispersion() / (sizes if self.depends_on_sizes else 1.0)

    def _get_dispersion(self) -> float:
        if self.dispersion is None:
            raise GLMError(
                f"The {self.family.name} distribution needs the maximum-likelihood dispersion, which this "
                "model was saved without. Refit it with glm() and save it again."
            )
        return self.dispersion
