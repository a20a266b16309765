"""The random effects' covariance matrices, as functions of unconstrained parameters.

A term's effects are b = N L u with u standard normal (Bates et al. 2015). The constant N makes the term's
columns orthonormal in the mean information of a level, so that no parameter depends on the data's units. L is
lower triangular with sinh(t) on its diagonal: logarithmic for large variances, while a singular covariance is
the ordinary point t = 0.
"""

from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np
from scipy import linalg

from glmform.arrays import Array
from glmform.errors import DataError
from glmform.models.laplace.groups import GroupStructure

# L stays invertible, so that the gradient in the covariance matrix can be recovered from that in L.
MIN_DIAGONAL = 1e-8
# Below this singular value of L, the effects keep less than 1e-6 of the data's signal.
SINGULAR_TOLERANCE = 1e-3
COLLINEARITY_TOLERANCE = 1e-7
MIN_START_VARIANCE = 0.5


@dataclass(frozen=True, eq=False)
class CovarianceTerm:
    """One independent term of a grouping factor."""

    factor: int
    columns: slice
    """Among the factor's columns."""
    parameters: slice
    standardization: Array
    """N, for the columns as given."""
    loading: Array
    """N for the factor's centred columns."""
    rows: Array
    cols: Array
    """The entry of L of each parameter."""

    def build_triangle(self, parameters: Array, min_diagonal: float = MIN_DIAGONAL) -> Array:
        """Return L, given the parameters of all terms."""
        values = parameters[self.parameters]
        diagonal = np.sinh(values[self.rows == self.cols])
        triangle = np.zeros(self.standardization.shape)
        triangle[self.rows, self.cols] = values
        np.fill_diagonal(triangle, np.where(abs(diagonal) < min_diagonal, min_diagonal, diagonal))
        return triangle

    def compute_slopes(self, parameters: Array) -> Array:
        """Return the derivative of each entry of L in its parameter."""
        return np.cosh(parameters[self.parameters] * (self.rows == self.cols))

    def compute_root(self, parameters: Array) -> Array:
        """Return F such that F F' is the covariance of the effects of the columns as given."""
        return self.standardization @ self.build_triangle(parameters, 0.0)

    def is_singular(self, parameters: Array) -> bool:
        return bool(linalg.svdvals(self.build_triangle(parameters, 0.0))[-1] < SINGULAR_TOLERANCE)


@dataclass(frozen=True, eq=False)
class CovarianceParameters:
    """The terms of all grouping factors."""

    terms: tuple[CovarianceTerm, ...]
    size: int

    def build_factors(self, parameters: Array) -> list[Array]:
        """Return each factor's k by k matrix that takes spherical effects to those of centred columns."""
        factors: dict[int, list[Array]] = {}
        for term in self.terms:
            factors.setdefault(term.factor, []).append(term.loading @ term.build_triangle(parameters))
        return [np.hstack(column_blocks) for column_blocks in factors.values()]

    def get_diagonal_mask(self) -> Array:
        return np.concatenate([np.empty(0, dtype=bool), *(term.rows == term.cols for term in self.terms)])

    def estimate_start(self, scores: list[Array], informations: list[Array]) -> Array:
        """Return moment estimates from the levels' scores s and information m at b = 0: E s^2 = m + m^2 v."""
        start = np.zeros(self.size)
        for term in self.terms:
            score = term.loading.T @ scores[term.factor]
            information = np.einsum("ia,ijg,ja->ag", term.loading, informations[term.factor], term.loading)
            variances = (score**2 - information).sum(axis=1) / np.square(information).sum(axis=1)
            start[term.parameters][term.rows == term.cols] = np.arcsinh(
                np.fmax(variances, MIN_START_VARIANCE) ** 0.5
            )
        return start

    def isolate_deviation(
        self, parameters: Array, index: int, column: int
    ) -> tuple[CovarianceParameters, Array]:
        """Rotate term `index` so that its first parameter alone sets the standard deviation of `column`.

        Returns:
            The new parameterization, and `parameters` expressed in it.
        """
        term, parameters = self.terms[index], parameters.copy()
        rotation = linalg.qr(term.standardization[column][:, None])[0]
        triangle = linalg.qr(term.build_triangle(parameters).T @ rotation)[1].T
        triangle *= np.copysign(1, triangle.diagonal())
        np.fill_diagonal(triangle, np.arcsinh(triangle.diagonal()))
        parameters[term.parameters] = triangle[term.rows, term.cols]
        rotated = replace(
            term, standardization=term.standardization @ rotation, loading=term.loading @ rotation
        )
        return replace(self, terms=(*self.terms[:index], rotated, *self.terms[index + 1 :])), parameters


def build_covariance_parameters(structure: GroupStructure, informations: list[Array]) -> CovarianceParameters:
    """Standardize each term, given each factor's k by k by L information in its centred columns."""
    terms, size = [], 0
    for index, (factor, centring) in enumerate(zip(structure.factors, structure.centrings, strict=True)):
        mean = informations[index].mean(axis=2)
        norms = np.sqrt(mean.diagonal())
        norms[norms == 0] = 1
        eigenvalues, vectors = np.linalg.eigh(mean / norms / norms[:, None])
        root = np.sqrt(eigenvalues * (eigenvalues > COLLINEARITY_TOLERANCE**2))[:, None] * vectors.T * norms
        for start, stop in pairwise(accumulate(factor.term_widths, initial=0)):
            triangle = np.linalg.qr(root @ centring[:, start:stop], mode="r")
            if not (abs(triangle.diagonal()) > COLLINEARITY_TOLERANCE * norms[start:stop]).all():
                raise DataError(
                    f"The random effects of {factor.label} are not identifiable, because a column of the "
                    "term is zero or a linear combination of its other columns. Remove the redundant effect."
                )
            standardization = np.linalg.inv(triangle) * np.sign(triangle.diagonal())
            rows, cols = np.tril_indices(stop - start)
            parameters, size = slice(size, size + len(rows)), size + len(rows)
            loading = centring[:, start:stop] @ standardization
            terms.append(
                CovarianceTerm(index, slice(start, stop), parameters, standardization, loading, rows, cols)
            )
    return CovarianceParameters(tuple(terms), size)
