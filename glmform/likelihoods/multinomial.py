"""The baseline-category logit model (Agresti 2013, Categorical Data Analysis, section 8.1)."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, permutations

import numpy as np

from glmform.arrays import Array
from glmform.likelihoods.multi_predictor import LimitConstraint, LogDensity, MultiPredictorLikelihood, Sizes


@dataclass(frozen=True)
class MultinomialLikelihood(MultiPredictorLikelihood):
    """Predictor k is the log odds of category k + 1 against category 0."""

    category_count: int

    @property
    def predictor_count(self) -> int:
        return self.category_count - 1

    @property
    def is_concave(self) -> bool:
        return True

    def compute_probabilities(self, eta: Array) -> tuple[Array, Array, Array]:
        """Return the M by n probabilities, their complements and their logs, each to full precision."""
        logs = np.concatenate([np.zeros((1, eta.shape[1])), eta])
        logs -= logs.max(axis=0)
        odds, is_largest = np.exp(logs), logs == 0
        others = (odds - is_largest).sum(axis=0) + (is_largest.sum(axis=0, dtype=np.int16) - 1)
        scale = 1 / (1 + others)
        logs -= np.log1p(others)
        return odds * scale, (1 - odds + others) * scale, logs

    def compute_log_density(self, y: Array, eta: Array, sizes: Sizes = 1.0) -> LogDensity:
        probabilities, complements, logs = self.compute_probabilities(eta)
        observed = y.astype(np.intp) * len(y) + np.arange(len(y))
        residuals = -probabilities
        information = {(k, k): probabilities[k + 1] * complements[k + 1] for k in range(len(eta))}
        for k, m in combinations(range(len(eta)), 2):
            information[k, m] = residuals[k + 1] * probabilities[m + 1]
        residuals.put(observed, complements.take(observed))
        return LogDensity(logs.take(observed), residuals[1:], information)

    def iter_limit_constraints(self, y: Array, eta: Array, sizes: Sizes) -> Iterator[LimitConstraint]:
        predictors = [None, *range(len(eta))]
        for observed, other in permutations(range(self.category_count), 2):
            rows = np.flatnonzero(y == observed)
            yield LimitConstraint(rows, np.ones(len(rows)), predictors[observed], predictors[other])
