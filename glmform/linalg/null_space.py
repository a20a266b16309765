"""The null space of a model matrix: its reduced echelon form, and random sketches of it."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from glmform.arrays import Array
from glmform.design import Matrix

# A sum that is smaller than this, relative to its terms, is treated as zero.
ZERO_TOLERANCE = 1e-9
# A column is part of a linear dependency if it contributes more than this fraction of it.
MIN_CONTRIBUTION = 1e-7


@dataclass(slots=True)
class NullSpace:
    """The coefficient vectors v with X v = 0."""

    aliased: Array
    vectors: sparse.csc_array
    """One for each aliased column, with 1 in that column and 0 in the other aliased columns."""
    column_norms: Array

    @staticmethod
    def from_vectors(empty_columns: Array, vectors: Array, column_norms: Array) -> NullSpace:
        """Column j depends on earlier columns if and only if some null vector has its last entry at j."""
        scales = np.where(column_norms > 0, column_norms, 1.0)[:, None]
        pivots, reduced = compute_echelon_form(vectors * scales)
        unit_vectors = sparse.eye_array(len(column_norms), format="csc")[:, empty_columns]
        combinations = sparse.csc_array(reduced / scales * scales[pivots, 0])
        all_vectors = sparse.hstack([unit_vectors, combinations], format="csc")
        return NullSpace(np.concatenate([empty_columns, pivots]), all_vectors, column_norms)

    def zero_aliased_coefficients(self, coef: Array) -> Array:
        """Return the coefficients with the same linear predictor that are zero in the aliased columns."""
        return coef - self.vectors @ coef[self.aliased]

    def build_sketch(self) -> Array:
        """Return two random null vectors. A row orthogonal to both is almost surely orthogonal to all."""
        sizes = abs(self.vectors).T @ np.where(self.column_norms > 0, self.column_norms, 1.0)
        return self.vectors @ draw_combinations(1 / sizes)


def draw_combinations(scales: Array) -> Array:
    """Return two columns of random weights of the size of `scales`, from a fixed seed."""
    return scales[:, None] * np.random.default_rng(0).uniform(1, 2, (len(scales), 2))


def find_nonorthogonal_rows(matrix: Matrix, sketch: Array) -> Array:
    """Return the mask of the rows that are not orthogonal to the subspace that `sketch` was drawn from."""
    products = abs(matrix.multiply_coefficients(sketch))
    return np.logical_or.reduce(products > ZERO_TOLERANCE * matrix.multiply_absolute(sketch))


def compute_echelon_form(vectors: Array) -> tuple[Array, Array]:
    """Apply Gauss-Jordan elimination with partial pivoting to the columns, from the last entry upwards.

    Returns:
        The index of each vector's last nonzero entry, and vectors with the same span, of which each is 1
        at its own index and 0 at the others.
    """
    rows = np.ascontiguousarray(vectors.T)
    last = _normalize_rows(rows, np.arange(len(rows)))
    is_pending = np.ones(len(rows), dtype=bool)
    while is_pending.any():
        index = last[is_pending].max()
        pivot = np.argmax(abs(rows[:, index]) * (is_pending & (last == index)))
        is_pending[pivot] = False
        rows[pivot, index + 1 :] = 0
        others = np.setdiff1d(np.flatnonzero(rows[:, index]), pivot, assume_unique=True)
        rows[others] -= np.outer(rows[others, index] / rows[pivot, index], rows[pivot])
        rows[others, index] = 0
        last[others] = np.where(is_pending[others], _normalize_rows(rows, others), last[others])
    return last, rows.T / rows[np.arange(len(rows)), last]


def _normalize_rows(rows: Array, indices: Array) -> Array:
    """Scale some rows in place to a maximum of 1, zero their rounding error, and return last indices."""
    scaled = rows[indices] / abs(rows[indices]).max(axis=1, keepdims=True, initial=0)
    rows[indices] = np.where(abs(scaled) > ZERO_TOLERANCE, scaled, 0)
    return np.where(abs(scaled) > MIN_CONTRIBUTION, np.arange(rows.shape[1]), 0).max(axis=1, initial=0)
