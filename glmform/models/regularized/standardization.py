"""The map between a training set's standardised coefficients and those of the design columns."""

from dataclasses import dataclass

import numpy as np

from glmform.arrays import Array


@dataclass(frozen=True, eq=False)
class Standardization:
    """Coefficient i is `scales[i]` times that of design column `columns[i]` in predictor `predictors[i]`.

    They are sorted by predictor and then by column. Entries that are not listed are zero.
    """

    predictors: Array
    columns: Array
    scales: Array
    shape: tuple[int, int]
    """(p, K)."""

    def scatter_coefficients(self, coef: Array) -> Array:
        """Return the p by K coefficients of the unscaled columns."""
        coefficients = np.zeros(self.shape)
        coefficients[self.columns, self.predictors] = coef / self.scales
        return coefficients

    def gather_coefficients(self, coefficients: Array) -> Array:
        return coefficients[self.columns, self.predictors] * self.scales

    def gather_scores(self, scores: Array) -> Array:
        """Return the gradient in the standardised coefficients, from the K by p gradient."""
        return scores[self.predictors, self.columns] / self.scales

    def select_coefficients(self, indices: Array) -> Standardization:
        return Standardization(
            self.predictors[indices], self.columns[indices], self.scales[indices], self.shape
        )
