"""The Cholesky factorization R'R = X'WX, with a Schur complement for the absorbed factor."""

import numpy as np
from scipy.linalg import blas, lapack

from glmform.arrays import Array
from glmform.design import Gram
from glmform.linalg.covariance import Covariance
from glmform.linalg.least_distance import Normals

# A pivot is rejected if it is less than this fraction of the column's sum of squares.
PIVOT_TOLERANCE = 1e-5


class Cholesky:
    """The factorization of the `active` columns.

    Columns with too small a pivot are omitted, so a solution is zero in them.
    """

    def __init__(self, gram: Gram, active: Array) -> None:
        self.gram, self.active = gram, active
        active_count = np.count_nonzero(active)
        selection: slice | Array = slice(None)
        self.dense_indices, schur = gram.dense_indices, gram.dense_block
        if active_count < len(active):
            selection = active[gram.dense_indices]
            self.dense_indices, schur = gram.dense_indices[selection], schur[selection][:, selection]
        norms = schur.diagonal()
        self.absorbed_indices = gram.absorbed_indices
        if len(gram.absorbed_indices):
            present = active[gram.absorbed_indices] & (gram.diagonal > 0)
            self.absorbed_indices, self.roots = (
                gram.absorbed_indices[present],
                np.sqrt(gram.diagonal[present]),
            )
            self.cross_block = gram.cross_block[present][:, selection] / self.roots[:, None]
            schur = schur - self.cross_block.T @ self.cross_block
        is_accepted, self.triangle = _factorize_with_skips(schur, PIVOT_TOLERANCE * norms)
        if is_accepted is not None:
            self.dense_indices = self.dense_indices[is_accepted]
            if len(gram.absorbed_indices):
                self.cross_block = self.cross_block[:, is_accepted]
        self.rank = len(self.absorbed_indices) + len(self.dense_indices)
        self.is_full_rank = self.rank == active_count

    def get_deficient_columns(self) -> Array:
        """Return the active columns that were omitted."""
        is_deficient = self.active.copy()
        is_deficient[self.absorbed_indices] = is_deficient[self.dense_indices] = False
        return np.flatnonzero(is_deficient)

    def whiten(self, vectors: Array) -> Array:
        """Return R^-T v, for a vector or for each column of a matrix."""
        dense = vectors[self.dense_indices]
        if not len(self.absorbed_indices):
            return _solve_triangular(self.triangle, dense, transpose=True)
        absorbed = (vectors[self.absorbed_indices].T / self.roots).T
        dense = _solve_triangular(self.triangle, dense - self.cross_block.T @ absorbed, transpose=True)
        return np.concatenate([absorbed, dense])

    def whiten_rows(self, columns: Array, entries: Array, dense: Array) -> Normals:
        """Return R^-T x for rows given as one entry in an absorbed column and their `dense` entries."""
        levels, level_entries = np.zeros(len(dense), dtype=np.intp), np.zeros(len(dense))
        if count := len(self.absorbed_indices):
            indices = np.full(len(self.active), -1)
            indices[self.absorbed_indices] = np.arange(count)
            levels = indices[columns].clip(0)
            level_entries = entries * (indices[columns] >= 0) / self.roots[levels]
            dense = dense - level_entries[:, None] * self.cross_block[levels]
        return Normals(
            count, levels, level_entries, _solve_triangular(self.triangle, dense.T, transpose=True).T
        )

    def unwhiten(self, whitened: Array) -> Array:
        """Return R^-1 z, with zeros for the omitted columns."""
        count = len(self.absorbed_indices)
        result = np.zeros((len(self.active), *whitened.shape[1:]))
        result[self.dense_indices] = dense = _solve_triangular(self.triangle, whitened[count:])
        if count:
            result[self.absorbed_indices] = ((whitened[:count] - self.cross_block @ dense).T / self.roots).T
        return result

    def solve(self, vectors: Array) -> Array:
        """Return (X'WX)^-1 v."""
        return self.unwhiten(self.whiten(vectors))

    def compute_residual_directions(self, columns: Array) -> Array:
        """Return for each of `columns` the coefficients of its residual on the factorized columns."""
        unit_vectors = np.zeros((len(self.active), len(columns)))
        unit_vectors[columns, np.arange(len(columns))] = 1
        return unit_vectors - self.solve(self.gram.multiply_vectors(unit_vectors))

    def compute_inverse(self) -> Covariance:
        """Return (X'WX)^-1, without a dense block for the absorbed factor."""
        root, diagonal = np.zeros((len(self.active), len(self.dense_indices))), np.zeros(len(self.active))
        if len(self.dense_indices):
            root[self.dense_indices] = inverse = lapack.dtrtri(self.triangle)[0]
        if len(self.absorbed_indices):
            if len(self.dense_indices):
                root[self.absorbed_indices] = (
                    blas.dtrmm(-1.0, inverse, self.cross_block.T, trans_a=True) / self.roots
                ).T
            diagonal[self.absorbed_indices] = self.roots**-2
        return Covariance(root, diagonal)

    def compute_log_determinant(self) -> float:
        """Return log det X'WX."""
        absorbed = np.log(self.roots).sum() if len(self.absorbed_indices) else 0.0
        return float(2 * (absorbed + np.log(self.triangle.diagonal()).sum()))


def _factorize_with_skips(matrix: Array, min_pivots: Array) -> tuple[Array | None, Array]:
    """Factorize recursively, skipping small pivots. Return the mask of kept columns (None for all) and R."""
    if not len(matrix):
        return None, matrix
    triangle, failed = lapack.dpotrf(matrix)
    if not failed and np.count_nonzero(np.square(triangle.diagonal()) > min_pivots) == len(matrix):
        return None, triangle
    if len(matrix) == 1:
        return np.zeros(1, dtype=bool), np.empty((0, 0))
    half = len(matrix) // 2
    left, top = _factorize_with_mask(matrix[:half, :half], min_pivots[:half])
    off_diagonal = _solve_triangular(top, matrix[:half, half:][left], transpose=True)
    right, bottom = _factorize_with_mask(
        matrix[half:, half:] - off_diagonal.T @ off_diagonal, min_pivots[half:]
    )
    triangle = np.block([[top, off_diagonal[:, right]], [np.zeros((len(bottom), len(top))), bottom]])
    return np.concatenate([left, right]), np.asfortranarray(triangle)


def _factorize_with_mask(matrix: Array, min_pivots: Array) -> tuple[Array, Array]:
    is_accepted, triangle = _factorize_with_skips(matrix, min_pivots)
    return np.ones(len(matrix), dtype=bool) if is_accepted is None else is_accepted, triangle


def _solve_triangular(triangle: Array, vectors: Array, transpose: bool = False) -> Array:
    return lapack.dtrtrs(triangle, vectors, trans=transpose)[0] if vectors.size else vectors
