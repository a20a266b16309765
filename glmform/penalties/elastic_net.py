"""The elastic net (Zou and Hastie 2005) and the group lasso (Yuan and Lin 2006)."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from glmform.arrays import Array


@dataclass(frozen=True, eq=False)
class ShiftedInformation[InformationT]:
    """An information matrix in any form, plus a diagonal."""

    matrix: InformationT
    diagonal: Array


@dataclass(frozen=True, eq=False)
class ElasticNetPenalty:
    """2 sum_g t_g |b_g| + sum_j r_j b_j^2, where |b_g| is the Euclidean norm of a group's coefficients.

    Every array has an entry for each coefficient.
    """

    thresholds: Array
    """The t_g of the coefficient's group: the norm of the score below which the group stays at zero."""
    ridge: Array
    groups: Array | None = None
    """Non-negative group indices. None if each coefficient is a group, as in the lasso."""

    def compute_value(self, coef: Array, information: object, /) -> float:
        return float(2 * self._norm_weights @ self.compute_norms(coef) + self.ridge @ (coef * coef))

    def add_derivatives[T](
        self, coef: Array, score: Array, information: ShiftedInformation[T], /
    ) -> tuple[Array, ShiftedInformation[T]]:
        return score - self.ridge * coef, replace(information, diagonal=information.diagonal + self.ridge)

    def sum_by_group(self, values: Array) -> Array:
        """Return, for each coefficient, the sum of `values` over its group."""
        return values if self.groups is None else np.bincount(self.groups, values)[self.groups]

    def compute_norms(self, values: Array) -> Array:
        """Return, for each coefficient, the norm of `values` over its group."""
        return abs(values) if self.groups is None else np.sqrt(self.sum_by_group(values * values))

    def compute_norm_increase(self, coef: Array, change: Array) -> float:
        """Return how much `change` raises the non-smooth part, without cancellation."""
        norm_sums = self.compute_norms(coef) + self.compute_norms(coef + change)
        square_changes = (2 * coef + change) * change
        return float(2 * self.thresholds @ (square_changes / np.where(norm_sums > 0, norm_sums, 1)))

    def shrink_groups(self, values: Array, step_sizes: Array) -> Array:
        """Apply the proximal operator, soft thresholding, with step sizes that are equal within groups."""
        norms = self.compute_norms(values)
        return values * (np.maximum(norms - step_sizes * self.thresholds, 0) / np.where(norms > 0, norms, 1))

    def select_coefficients(self, indices: Array) -> ElasticNetPenalty:
        """Return the penalty on `indices`, which must consist of whole groups."""
        groups = None if self.groups is None else self.groups[indices]
        return ElasticNetPenalty(self.thresholds[indices], self.ridge[indices], groups)

    @cached_property
    def group_sizes(self) -> Array:
        return self.sum_by_group(np.ones(len(self.thresholds)))

    @cached_property
    def _norm_weights(self) -> Array:
        return self.thresholds / self.group_sizes
