"""The within transformation: the residuals of the regressors on the absorbed effects.

By the Frisch-Waugh-Lovell theorem, their weighted Gram matrix is the information about the coefficients.
"""

from copy import copy

import numpy as np
from scipy import linalg

from glmform.arrays import Array
from glmform.linalg.cholesky import PIVOT_TOLERANCE
from glmform.linalg.indicator_gram import IndicatorGram

# A column is aliased if its residual is below these fractions of its standard deviation and of its size.
ALIASING_TOLERANCE = 1e-8
ROUNDING_TOLERANCE = 1e-13
# The squared relative residual of normal equations that are solved to rounding error.
SQUARED_ROUNDING_ERROR = 1e-28
# The tolerance is relative to the column, so it is demeaned again if its sum of squares fell by this factor.
REFINEMENT_RATIO = 100
MIN_CONTRIBUTION = 1e-6
# The relative residual of the final demeaning. The coefficients' variances have about its square as an error.
EXACT_TOLERANCE = 1e-6
MAX_CHUNK_ENTRIES = 2**18


class WithinRegressors:
    """The columns X T - D A, for the regressors X and the indicators D.

    The unit upper triangular `basis` T differs from the identity only for nearly collinear columns. For a
    column j that is not `is_active`, X T_j = D A_j.
    """

    def __init__(self, regressors: Array, level_count: int) -> None:
        column_count = len(regressors)
        self.columns = regressors.copy()
        self.basis, self.effects = np.eye(column_count), np.zeros((level_count, column_count))
        self.is_active, self.converged = np.ones(column_count, dtype=bool), True
        means, deviations = regressors.mean(axis=1), np.array([column.std() for column in regressors])
        self._thresholds = ALIASING_TOLERANCE * deviations + ROUNDING_TOLERANCE * abs(means)
        self.scales = np.where(deviations > 1e-5 * abs(means), deviations, np.where(means, abs(means), 1.0))
        self.triangle = np.empty((0, 0))
        """The Cholesky factor of the active columns' Gram matrix, under the weights of the last `demean`."""

    def copy(self) -> WithinRegressors:
        duplicate = copy(self)
        for name in ("columns", "basis", "effects", "is_active"):
            setattr(duplicate, name, getattr(self, name).copy())
        return duplicate

    def get_active_columns(self) -> Array:
        return self.columns if self.is_active.all() else self.columns[self.is_active]

    def demean(self, gram: IndicatorGram, tolerance: float = EXACT_TOLERANCE) -> None:
        """Project out the effects, and deactivate each column that they and the earlier columns explain."""
        self.converged = True
        self._project_out_effects(gram, np.flatnonzero(self.is_active), tolerance)
        products = compute_weighted_gram(self.columns, gram.weights)
        while len(active := np.flatnonzero(self.is_active)):
            self.triangle, failure = linalg.lapack.dpotrf(products[np.ix_(active, active)])
            is_deficient = self.triangle.diagonal() ** 2 <= PIVOT_TOLERANCE * products.diagonal()[active]
            is_deficient[failure - 1] |= failure > 0
            if not is_deficient.any():
                return
            position = int(is_deficient.argmax())
            column, earlier = int(active[position]), active[:position]
            slopes = np.zeros(len(products))
            slopes[earlier] = linalg.cho_solve(
                (self.triangle[:position, :position], False), products[earlier, column]
            )
            self._subtract_columns(column, slopes)
            self._project_out_effects(gram, active[[position]], tolerance)
            products[column] = products[:, column] = self.columns @ (gram.weights * self.columns[column])
        self.triangle = np.empty((0, 0))

    def convert_to_original(self, slopes: Array, effects: Array) -> tuple[Array, Array]:
        """Return the coefficients of X and of D, from those of the active columns and of D."""
        return self.basis[:, self.is_active] @ slopes, effects - self.effects[:, self.is_active] @ slopes

    def convert_from_original(self, coef: Array, effects: Array) -> tuple[Array, Array]:
        """Invert `convert_to_original`. The effects take over the contribution of the inactive columns."""
        slopes = linalg.solve_triangular(self.basis, coef)
        return slopes[self.is_active], effects + self.effects @ slopes

    def compute_covariance_root(self) -> Array:
        """Return a root of the coefficients' covariance at a dispersion of 1."""
        return linalg.solve_triangular(self.triangle, self.basis[:, self.is_active].T, trans="T").T

    def compute_projections(self) -> Array:
        """Return the coefficients of each column of X in its regression on D."""
        return self.effects @ linalg.solve_triangular(self.basis, np.eye(len(self.basis)))

    def build_null_vectors(self, mask: Array) -> tuple[Array, Array]:
        """Return v and a with X v + D a = 0 for each inactive column in `mask`, scaled to terms of size 1."""
        vectors = self.basis[:, mask] / self.scales[mask]
        vectors[abs(vectors) * self.scales[:, None] < MIN_CONTRIBUTION] = 0
        return vectors, -self.effects[:, mask] / self.scales[mask]

    def _subtract_columns(self, column: int, slopes: Array) -> None:
        self.columns[column] -= slopes @ self.columns
        self.basis[:, column] -= self.basis @ slopes
        self.effects[:, column] -= self.effects @ slopes

    def _project_out_effects(self, gram: IndicatorGram, pending: Array, tolerance: float) -> None:
        indicators, weights = gram.indicators, gram.weights
        minima = weights.sum() * np.square(self._thresholds @ abs(self.basis))
        norms = self._compute_norms(pending, weights)
        while len(pending):
            sums = np.stack([indicators.sum_by_level(weights * self.columns[j]) for j in pending], axis=1)
            effects, converged = gram.solve(sums, tolerance**2 * norms, SQUARED_ROUNDING_ERROR * norms)
            self.converged &= converged
            self.effects[:, pending] += effects
            for column, column_effects in zip(pending, effects.T, strict=True):
                self.columns[column] -= indicators.multiply_effects(column_effects)
            previous_norms, norms = norms, self._compute_norms(pending, weights)
            self.is_active[pending] = norms > minima[pending]
            is_pending = self.is_active[pending] & (REFINEMENT_RATIO * norms < previous_norms)
            pending, norms = pending[is_pending], norms[is_pending]

    def _compute_norms(self, indices: Array, weights: Array) -> Array:
        return np.array([np.einsum("i,i,i", weights, self.columns[j], self.columns[j]) for j in indices])


def compute_weighted_gram(columns: Array, weights: Array) -> Array:
    """Return X'WX for the p by n `columns`, without a temporary array of their size."""
    gram, chunk_size = np.zeros((len(columns),) * 2), max(MAX_CHUNK_ENTRIES // max(len(columns), 1), 1024)
    for start in range(0, len(weights), chunk_size):
        chunk = columns[:, start : start + chunk_size]
        gram += (chunk * weights[start : start + chunk_size]) @ chunk.T
    return gram
