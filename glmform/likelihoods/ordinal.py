"""The cumulative link model, g(P(Y <= j)) = threshold_j - x'b (McCullagh 1980)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from glmform.arrays import Array
from glmform.likelihoods.multi_predictor import LimitConstraint, LogDensity, MultiPredictorLikelihood, Sizes
from glmform.links import Cauchit, CLogLog, Link, Logit, LogLog, Probit

OUTER_CUT = 1e100
"""Stands for the infinite cuts outside the first and the last category, and keeps 0 * cut defined."""
MIN_PROBABILITY = 1e-290
"""Rows with a smaller probability are evaluated on the log scale."""


@dataclass(frozen=True)
class OrdinalLikelihood(MultiPredictorLikelihood):
    """Predictor 0 is x'b, and predictor j is the threshold between the categories j - 1 and j."""

    link: Link
    category_count: int

    @property
    def predictor_count(self) -> int:
        return self.category_count

    @property
    def is_concave(self) -> bool:
        return type(self.link) in (Logit, Probit, CLogLog, LogLog)  # Pratt (1981).

    @property
    def limit_distance(self) -> float:  # type: ignore[override]
        return 1e8 if type(self.link) is Cauchit else 50.0

    def compute_cuts(self, eta: Array) -> Array:
        """Return threshold - x'b at the M + 1 ends of the categories."""
        cuts = np.empty((len(eta) + 1, eta.shape[1]))
        cuts[0], cuts[-1] = -OUTER_CUT, OUTER_CUT
        np.subtract(eta[1:], eta[0], out=cuts[1:-1])
        return cuts

    def compute_probabilities(self, lower: Array, upper: Array) -> tuple[Array, Array, Array]:
        """Return F(upper) - F(lower), from the tail that keeps its digits, and the densities at both cuts."""
        below_lower, lower_density, above_lower = self.link.probabilities(lower)
        below_upper, upper_density, above_upper = self.link.probabilities(upper)
        probabilities = np.where(below_lower > 0.5, above_lower - above_upper, below_upper - below_lower)
        return probabilities, lower_density, upper_density

    def compute_log_density(self, y: Array, eta: Array, sizes: Sizes = 1.0) -> LogDensity:
        size, cuts = len(y), self.compute_cuts(eta).ravel()
        indices = y.astype(np.intp) * size + np.arange(size)
        lower, upper = cuts.take(indices), cuts.take(indices + size)
        value, lower_ratio, upper_ratio = self._compute_log_probabilities(lower, upper)
        # The information in the two cuts of the row's category.
        of_lower = lower_ratio * (lower_ratio + self.link.curvature(lower))
        of_upper = upper_ratio * (upper_ratio - self.link.curvature(upper))
        of_both = -lower_ratio * upper_ratio

        def scatter_by_cut(at_lower: Array, at_upper: Array | float) -> Array:
            by_cut = np.zeros(len(cuts))
            by_cut[indices], by_cut[indices + size] = at_lower, at_upper
            return by_cut.reshape(len(eta) + 1, size)[:-1]

        score = scatter_by_cut(-lower_ratio, upper_ratio)
        score[0] = lower_ratio - upper_ratio
        diagonal, adjacent = scatter_by_cut(of_lower, of_upper), scatter_by_cut(of_both, 0.0)
        cross = scatter_by_cut(-of_lower - of_both, -of_upper - of_both)
        information = {(0, 0): of_lower + of_upper + 2 * of_both}
        for j in range(1, len(eta)):
            information |= {(0, j): cross[j], (j, j): diagonal[j]}
        information |= {(j, j + 1): adjacent[j] for j in range(1, len(eta) - 1)}
        return LogDensity(value, score, information)

    def iter_limit_constraints(self, y: Array, eta: Array, sizes: Sizes) -> Iterator[LimitConstraint]:
        for j in range(1, len(eta)):
            rows = np.flatnonzero((y == j - 1) | (y == j))
            yield LimitConstraint(rows, np.where(y[rows] < j, 1.0, -1.0), j, 0)

    def _compute_log_probabilities(self, lower: Array, upper: Array) -> tuple[Array, Array, Array]:
        """Return log P, and the densities at the lower and upper cuts over P."""
        probabilities, lower_density, upper_density = self.compute_probabilities(lower, upper)
        results = np.log(probabilities), lower_density / probabilities, upper_density / probabilities
        if len(rows := np.flatnonzero(probabilities < MIN_PROBABILITY)):
            cuts = np.array([lower[rows], upper[rows]])
            below, above = self.link.log_mean(cuts), self.link.log_complement(cuts)
            tails = np.where(cuts[0] > 0, above.value, below.value)
            slopes = np.where(cuts[0] > 0, -above.first, below.first)
            larger, smaller = np.where(cuts[0] > 0, tails, tails[::-1])
            value = larger + np.log(-np.expm1(smaller - larger))
            ratios = np.where(abs(cuts) < OUTER_CUT, slopes * np.exp(tails - value), 0.0)
            results[0][rows], results[1][rows], results[2][rows] = value, ratios[0], ratios[1]
        return results
