"""A covariance matrix in factored form."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from glmform.arrays import Array
from glmform.design import Matrix

_MAX_CHUNK_ENTRIES = 2**20


@dataclass(slots=True)
class Covariance:
    """The matrix root root' + diag(diagonal), where the diagonal is nonzero only for an absorbed factor.

    Variances computed from a root are sums of squares, so they stay accurate for collinear columns.
    """

    root: Array
    diagonal: Array
    subtracted: int = 0
    """The number of trailing columns of `root` that enter with a minus sign, as in a multiway sandwich."""

    @classmethod
    def from_root(cls, root: Array) -> Covariance:
        """Return the matrix root root'."""
        return cls(root, np.zeros(len(root)))

    @property
    def signed_roots(self) -> tuple[Array, Array]:
        """The columns of `root` that are added, and those that are subtracted."""
        count = self.root.shape[1] - self.subtracted
        return self.root[:, :count], self.root[:, count:]

    @np.errstate(all="ignore")
    def scale_by(self, factor: float) -> Covariance:
        """Return the covariance times `factor`."""
        if factor == 1:
            return self
        root, diagonal = self.root * factor**0.5, self.diagonal * factor
        if factor == np.inf:  # A dispersion that has overflowed makes variances infinite, not NaN.
            root[self.root == 0] = diagonal[self.diagonal == 0] = 0
        return Covariance(root, diagonal, self.subtracted)

    def to_matrix(self) -> Array:
        """Return the dense matrix."""
        added, subtracted = self.signed_roots
        matrix = added @ added.T + np.diag(self.diagonal)
        return matrix - subtracted @ subtracted.T if self.subtracted else matrix

    @np.errstate(all="ignore")
    def compute_variances(self) -> Array:
        """Return the diagonal of the matrix."""
        added, subtracted = self.signed_roots
        return np.vecdot(added, added) - np.vecdot(subtracted, subtracted) + self.diagonal

    def multiply_vectors(self, vectors: Array) -> Array:
        """Return the covariance times a vector or a matrix."""
        projected = self.root.T @ vectors
        projected[len(projected) - self.subtracted :] *= -1
        return self.root @ projected + (self.diagonal * vectors.T).T

    def compute_row_variances(self, matrix: Matrix) -> Array:
        """Return the variance of x'b for each row x of a block; NaN if x uses an undefined variance."""
        variances = self._sum_row_variances(matrix)
        if not np.isnan(variances).any():
            return variances
        # A dense product spreads NaN to the rows whose entry for that parameter is zero.
        is_undefined = np.isnan(self.root).any(axis=1)
        defined = Covariance(np.where(is_undefined[:, None], 0.0, self.root), self.diagonal, self.subtracted)
        uses_undefined = matrix.multiply_absolute(is_undefined[:, None].astype(float))[0] > 0
        return np.where(uses_undefined, np.nan, defined._sum_row_variances(matrix))

    def _sum_row_variances(self, matrix: Matrix) -> Array:
        # The entries of an absorbed factor are 0 or 1, and so equal their squares.
        return self.add_root_variances(
            matrix.multiply_coefficients(self.diagonal), matrix.multiply_coefficients
        )

    def add_root_variances(self, variances: Array, project: Callable[[Array], Array]) -> Array:
        """Add the root's part to the `variances` of L b, in place. `project` maps columns R to (L R)'."""
        width = max(_MAX_CHUNK_ENTRIES // max(len(variances), 1), 1)
        for root, combine in zip(self.signed_roots, (np.add, np.subtract), strict=True):
            for first in range(0, root.shape[1], width):
                projected = project(root[:, first : first + width])
                combine(variances, np.einsum("ij,ij->j", projected, projected), out=variances)
        return variances
