"""The linear predictor at an estimate, with the limits that separation and the mean's domain impose."""

import math
from dataclasses import dataclass

import numpy as np

from glmform.arrays import Array
from glmform.design import Matrix
from glmform.optimize import Block, Separation, find_nonorthogonal_rows


@dataclass(slots=True)
class Predictor:
    """The linear predictor of a solution, with the limits that separation and the mean's range impose."""

    coef: Array
    separation: Separation | None
    eta_range: tuple[float, float]
    finite_bounds: tuple[tuple[float, float, float], ...] = ()
    """As in `Solution.finite_bounds`."""

    def compute_fitted_eta(self, block: Block, matrix: Matrix | None = None) -> Array:
        """Return the linear predictor of fitted rows; it is infinite for separated rows."""
        matrix = matrix or block.matrix.materialize_block()
        eta = self.apply_separation_limits(block.compute_linear_predictor(matrix, self.coef), matrix)
        if math.isinf(self.eta_range[0]) and math.isinf(self.eta_range[1]):
            return eta
        # Rounding must not move a row with an active constraint across its bound, or off it.
        clipped = eta.clip(*self.eta_range)
        for mean, bound, margin in self.finite_bounds:
            is_near = abs(clipped - bound) <= margin + 1e-15 * matrix.multiply_absolute(self.coef)
            clipped[is_near & (block.response == mean)] = bound
        return clipped if block.total_weight is None else np.where(block.total_weight > 0, clipped, eta)

    def apply_separation_limits(self, eta: Array, matrix: Matrix) -> Array:
        """Replace the predictors that separation changes by their limit, or NaN if it has no sign."""
        if self.separation is None:
            return eta
        changes = matrix.multiply_coefficients(self.separation.direction)
        limits = np.where(abs(changes) > 1 - 1e-6, np.copysign(np.inf, changes), np.nan)
        return np.where(find_nonorthogonal_rows(matrix, self.separation.probes), limits, eta)
