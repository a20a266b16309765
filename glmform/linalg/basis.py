"""Block Gram-Schmidt with reorthogonalization, for the nearly dependent columns only.

X'WX squares the condition number. A nearly dependent column is therefore replaced in every block by its
residual on the others, and X'WX is recomputed. This has the accuracy of a QR decomposition (Bjorck 1996,
Numerical Methods for Least Squares Problems, section 2.4), while the other columns keep their storage.
"""

from dataclasses import dataclass

import numpy as np

from glmform.arrays import Array
from glmform.design import Matrix, StoredMatrix


@dataclass(slots=True)
class Basis:
    """The working columns: the p columns of X, followed by d derived columns X V."""

    active: Array
    """Which of the p + d columns have free coefficients."""
    directions: Array
    """V, p by d."""
    source_columns: Array
    """The column of X that each derived column replaces."""

    @staticmethod
    def from_mask(free: Array) -> Basis:
        """Return the basis of the `free` columns of X, with no derived columns."""
        return Basis(free, np.empty((len(free), 0)), np.empty(0, dtype=np.intp))

    def has_same_columns(self, other: Basis) -> bool:
        """Return whether coefficients in `other` have the same meaning as in this basis."""
        return np.array_equal(self.active, other.active) and np.array_equal(self.directions, other.directions)

    def materialize_block(self, stored: StoredMatrix) -> Matrix:
        """Return a block with its derived columns."""
        return (
            stored.materialize_block().append_columns(self.directions)
            if len(self.source_columns)
            else stored.materialize_block()
        )

    def to_model(self, coef: Array) -> Array:
        """Map a vector or a matrix of coefficients in this basis to coefficients of the columns of X."""
        width = len(self.directions)
        return coef[:width] + self.directions @ coef[width:] if len(self.source_columns) else coef

    def from_model(self, coef: Array) -> Array:
        """Invert `to_model`."""
        if not len(self.source_columns):
            return coef
        derived = np.linalg.solve(self.directions[self.source_columns], coef[self.source_columns])
        original = coef - self.directions @ derived
        original[self.source_columns] = 0
        return np.concatenate([original, derived])

    def extend_rows(self, rows: Array) -> Array:
        """Return rows of X with their entries in the derived columns appended."""
        return np.hstack([rows, rows @ self.directions.astype(np.longdouble)], dtype=float)

    def get_source_columns(self, columns: Array) -> Array:
        """Return the columns of X that these `columns` are, or replace."""
        return np.concatenate([np.arange(len(self.directions)), self.source_columns])[columns]

    def drop_columns(self, columns: Array) -> Basis:
        """Return the basis without these `columns`."""
        width, active = len(self.directions), self.active.copy()
        active[columns] = False
        kept = active[width:]
        return Basis(
            np.concatenate([active[:width], kept[kept]]), self.directions[:, kept], self.source_columns[kept]
        )

    def replace_columns(self, columns: Array, residuals: Array) -> Basis:
        """Return the basis with `columns` replaced by their `residuals`, as coefficients in this basis."""
        others = self.drop_columns(columns)
        return Basis(
            np.concatenate([others.active, np.ones(len(columns), dtype=bool)]),
            np.hstack([others.directions, self.to_model(residuals)]),
            np.concatenate([others.source_columns, self.get_source_columns(columns)]),
        )
