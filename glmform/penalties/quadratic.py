"""The quadratic penalty b'Sb: a Gaussian prior, a ridge or a smoothing penalty."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from glmform.arrays import Array
from glmform.design import Gram


@dataclass(frozen=True, eq=False)
class QuadraticPenalty:
    """The penalty b'Sb on the coefficients b of `columns`.

    With S = E'E it equals the residual sum of squares of extra rows E with a response of zero
    (Wood 2017, Generalized Additive Models, section 6.1), which is how the rank and separation checks see it.
    """

    columns: Array
    matrix: Array
    """S: symmetric and positive semidefinite, or one-dimensional for a diagonal matrix."""

    def compute_value(self, coef: Array, information: object = None, /) -> float:
        return float(np.square(self.multiply_root(coef)).sum())

    def add_derivatives[InformationT: (Gram, Array)](
        self, coef: Array, score: Array, information: InformationT, /
    ) -> tuple[Array, InformationT]:
        if isinstance(information, Gram):
            return score + self.compute_score(coef), information.add_submatrix(self.columns, self.matrix)
        total = information.copy()
        total[np.ix_(self.columns, self.columns)] += np.diag(self.matrix) if self.is_diagonal else self.matrix
        return score + self.compute_score(coef), total

    def compute_score(self, coef: Array) -> Array:
        """Return -S b for a vector or a matrix of coefficients, with zeros for the other columns."""
        score, residuals = np.zeros(coef.shape), self.multiply_root(coef)
        score[self.columns] = -(
            (self._root * residuals.T).T if self.is_diagonal else self._root.T @ residuals
        )
        return score

    def multiply_root(self, coef: Array) -> Array:
        """Return E b for a vector or a matrix of coefficients."""
        selected = coef[self.columns]
        return (self._root * selected.T).T if self.is_diagonal else self._root @ selected

    def scale_by(self, factor: float) -> QuadraticPenalty:
        """Return the penalty times `factor`."""
        return QuadraticPenalty(self.columns, factor * self.matrix)

    @property
    def is_diagonal(self) -> bool:
        return self.matrix.ndim == 1

    @cached_property
    def _root(self) -> Array:
        """E, without the eigenvalues that are rounding error, so that the null space of S is unpenalized."""
        if self.is_diagonal:
            return np.sqrt(self.matrix)
        scales = np.sqrt(self.matrix.diagonal())
        divisors = np.where(scales > 0, scales, 1.0)
        eigenvalues, eigenvectors = np.linalg.eigh(self.matrix / divisors / divisors[:, None])
        is_positive = eigenvalues > len(scales) * np.finfo(float).eps * eigenvalues.max(initial=0)
        return (eigenvectors[:, is_positive] * np.sqrt(eigenvalues[is_positive])).T * scales
