"""The distribution of the response, as a function of K linear predictors.

Throughout, `eta` is K by n, `y` has n values, and `sizes` holds the rows' numbers of trials or, without
trials, their prior weights. Callers suppress floating-point warnings.
"""

from abc import ABC, abstractmethod

import numpy as np

from glmform.arrays import Array
from glmform.errors import GLMError
from glmform.families.base import Tails
from glmform.links import Link
from glmform.optimize import Block

type Sizes = Array | float


def get_sizes(block: Block) -> Sizes:
    """Return the rows' numbers of trials or prior weights: NaN where zero, and 1.0 if there are none."""
    sizes = block.weights if block.trials is None else block.trials
    return 1.0 if sizes is None else np.where(sizes > 0, sizes.astype(float, copy=False), np.nan)


def get_repeat_counts(block: Block) -> Array | None:
    """Return how many independent responses of size `get_sizes` each row stands for; None for one each."""
    if block.trials is None:
        return block.frequencies
    return np.asarray(block.total_weight) / block.trials


class ResponseDistribution(ABC):
    """The response at linear predictors `eta`. It has M means: 1, or a probability for each category.

    Predictions need only the two abstract methods. Each other method that a class leaves undefined makes
    what depends on it raise a `GLMError`.
    """

    outcomes: tuple[str, ...] | None = None
    """The categories of a categorical response; None for a single mean."""
    link: Link | None = None
    """The link whose inverse of the first predictor is the mean; None if the mean is anything else."""
    predictor_labels: tuple[str, ...] | None = None
    """Labels under which type="link" gives all K predictors; None to give the first alone."""
    is_discrete: bool = False
    """Whether a response of size 1 is an integer."""
    depends_on_sizes: bool = False
    """Whether `sizes` changes a row's distribution, rather than multiplying its log-likelihood."""
    is_proportion: bool = False
    """Whether the means lie between 0 and 1."""
    has_means: bool = True
    """False if the model identifies only differences in the predictor, as a conditional logit does."""

    def require_means(self, caller: str) -> None:
        """Raise a `GLMError` that names `caller` if `has_means` is false."""
        if not self.has_means:
            raise GLMError(
                f"{caller} needs fitted means, which conditioning on strata() removes. Use ratios() or "
                "plot_effects(), or replace strata(set) by (1 | set)."
            )

    @abstractmethod
    def compute_means(self, eta: Array) -> Array:
        """Return the M by n means."""

    @abstractmethod
    def compute_mean_gradients(self, eta: Array) -> Array:
        """Return the M by K by n derivatives of the means in the predictors."""

    def clip_predictors(self, eta: Array) -> Array:
        """Return the nearest predictors that give a valid mean."""
        return eta

    def compute_variances(self, eta: Array, sizes: Sizes) -> Array:
        """Return the variance of each response."""
        raise self._build_error("variance")

    def compute_log_densities(self, y: Array, eta: Array, sizes: Sizes) -> Array:
        """Return each row's contribution to the log-likelihood, prior weight included."""
        raise self._build_error("likelihood")

    def compute_deviances(self, y: Array, eta: Array, sizes: Sizes) -> Array:
        """Return each row's deviance. The default takes the saturated likelihood to be 1."""
        return -2 * self.compute_log_densities(y, eta, sizes)

    def compute_scaled_deviances(self, y: Array, eta: Array, sizes: Sizes) -> Array:
        """Return the deviances over the dispersion, which approximate squared normal scores in the tails."""
        return self.compute_deviances(y, eta, sizes)

    def compute_tail_probabilities(self, y: Array, eta: Array, sizes: Sizes) -> Tails:
        """Return P(Y < y), P(Y = y) and P(Y > y)."""
        raise self._build_error("distribution function")

    def compute_quantiles(self, p: Array, eta: Array, sizes: Sizes) -> Array:
        """Return the smallest y with P(Y <= y) >= p."""
        raise self._build_error("quantile function")

    def draw_responses(self, rng: np.random.Generator, eta: Array, sizes: Sizes, count: int) -> Array:
        """Return `count` by n random responses."""
        return np.array([self.compute_quantiles(p, eta, sizes) for p in rng.random((count, len(eta[0])))])

    def compute_residuals(self, kind: str, block: Block, eta: Array) -> Array:
        """Return n residuals of a kind in `RESIDUALS`, or for a categorical response perhaps n by M."""
        residuals, sizes = block.y - self.compute_means(eta)[0], get_sizes(block)
        if kind == "response":
            return residuals
        if kind == "pearson":
            scaled = residuals / np.sqrt(self.compute_variances(eta, sizes))
            scaled *= 1.0 if self.depends_on_sizes else np.sqrt(sizes)
        elif kind == "deviance":
            scaled = np.copysign(np.sqrt(self.compute_deviances(block.y, eta, sizes)), residuals)
        else:
            raise self._build_error(f"{kind} residuals")
        return np.where(np.isnan(sizes) | (residuals == 0), 0.0, scaled)

    def _build_error(self, missing: str) -> GLMError:
        return GLMError(f"This model's response has no {missing}, which the call needs.")


class CategoricalDistribution(ResponseDistribution):
    """A response whose values are the indices of `outcomes`. Everything follows from the probabilities."""

    is_discrete = is_proportion = True

    def compute_log_densities(self, y: Array, eta: Array, sizes: Sizes) -> Array:
        return sizes * np.log(self.compute_tail_probabilities(y, eta, sizes)[1])

    def compute_tail_probabilities(self, y: Array, eta: Array, sizes: Sizes) -> Tails:
        probabilities = self.compute_means(eta)
        signs = np.sign(np.arange(len(probabilities))[:, None] - y)
        below, at, above = (probabilities.sum(axis=0, where=signs == sign) for sign in (-1, 0, 1))
        return below, at, above

    def compute_quantiles(self, p: Array, eta: Array, sizes: Sizes) -> Array:
        return (self.compute_means(eta)[:-1].cumsum(axis=0) < p).sum(axis=0, dtype=float)

    def compute_residuals(self, kind: str, block: Block, eta: Array) -> Array:
        sizes = get_sizes(block)
        if kind == "deviance":  # Categories have no direction, so these have no sign.
            return np.where(np.isnan(sizes), 0.0, np.sqrt(self.compute_deviances(block.y, eta, sizes)))
        probabilities = self.compute_means(eta)
        residuals = (np.arange(len(probabilities))[:, None] == block.y) - probabilities
        if kind == "response":
            return residuals.T
        if kind != "pearson":
            raise self._build_error(f"{kind} residuals")
        return np.where(residuals == 0, 0.0, residuals * np.sqrt(np.nan_to_num(sizes) / probabilities)).T
