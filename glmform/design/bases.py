"""Spline bases whose columns are computed for a block of rows when needed, and never stored."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from glmform.arrays import Array

# Up to this many intervals, counting comparisons is faster than a binary search.
MAX_LINEAR_SEARCH_SIZE = 32
SEARCH_CHUNK_ROWS = 65_536


class FunctionBasis(Protocol):
    """Functions of one or more covariates."""

    @property
    def width(self) -> int:
        """The number of functions."""

    def prepare_rows(self, covariates: Sequence[Array]) -> tuple[Array, ...]:
        """Return the one-dimensional arrays, with an entry for each row, that `fill_columns` reads."""

    def fill_columns(self, prepared: Sequence[Array], out: Array) -> None:
        """Write the functions' values to `out`, which is `width` by n."""

    def compute_derivatives(self, covariates: Sequence[Array], index: int) -> Array:
        """Return the `width` by n partial derivatives in the covariate at `index`."""


@dataclass(frozen=True, eq=False)
class BasisColumns:
    """A basis on some rows. Iteration evaluates it, and yields its columns."""

    basis: FunctionBasis
    covariates: tuple[Array, ...]
    prepared: tuple[Array, ...]

    @classmethod
    def from_covariates(cls, basis: FunctionBasis, covariates: Sequence[Array]) -> BasisColumns:
        return cls(basis, tuple(covariates), basis.prepare_rows(covariates))

    @classmethod
    def stack(cls, blocks: Sequence[BasisColumns]) -> BasisColumns:
        """Concatenate the rows of several blocks of one basis."""
        covariates = map(np.concatenate, zip(*(block.covariates for block in blocks), strict=True))
        prepared = map(np.concatenate, zip(*(block.prepared for block in blocks), strict=True))
        return cls(blocks[0].basis, tuple(covariates), tuple(prepared))

    def select_rows(self, rows: Array | slice) -> BasisColumns:
        selected = {id(array): array[rows] for array in (*self.covariates, *self.prepared)}
        covariates, prepared = (
            tuple(selected[id(array)] for array in arrays) for arrays in (self.covariates, self.prepared)
        )
        return BasisColumns(self.basis, covariates, prepared)

    @np.errstate(all="ignore")
    def compute_columns(self, out: Array | None = None) -> Array:
        """Return the `width` by n values, in `out` if it is given."""
        out = np.empty((len(self), len(self.covariates[0]))) if out is None else out
        self.basis.fill_columns(self.prepared, out)
        return out

    def __len__(self) -> int:
        return self.basis.width

    def __iter__(self) -> Iterator[Array]:
        return iter(self.compute_columns())

    def __getitem__(self, column: int) -> Array:
        return self.compute_columns()[column]


@dataclass(frozen=True, eq=False)
class PiecewisePolynomials:
    """Splines of one covariate in the piecewise polynomial form of de Boor (2001), chapter 7.

    The first and last polynomials extend to infinity, unless there is a `period`.
    """

    origins: Array
    """Each polynomial's origin. All but the first are the break points."""
    coefficients: Array
    """By [function, descending power, interval]."""
    period: float | None = None

    @property
    def width(self) -> int:
        return len(self.coefficients)

    def prepare_rows(self, covariates: Sequence[Array]) -> tuple[Array, ...]:
        (x,), breaks = covariates, self.origins[1:]
        if self.period is not None:
            x = self.origins[0] + (x - self.origins[0]) % self.period
        intervals = np.zeros(len(x), np.min_scalar_type(len(breaks)))
        for start in range(0, len(x), SEARCH_CHUNK_ROWS):
            rows = slice(start, start + SEARCH_CHUNK_ROWS)
            if len(breaks) > MAX_LINEAR_SEARCH_SIZE:
                intervals[rows] = breaks.searchsorted(x[rows], "right")
            else:
                (x[rows] >= breaks[:, None]).view(np.uint8).sum(axis=0, dtype=np.uint8, out=intervals[rows])
        return x, intervals

    def fill_columns(self, prepared: Sequence[Array], out: Array) -> None:
        """Evaluate by Horner's rule."""
        x, intervals = prepared[0], prepared[1].astype(np.intp)
        distances = x - self.origins.take(intervals)
        for column, polynomial in zip(out, self.coefficients, strict=True):
            polynomial[0].take(intervals, out=column, mode="clip")
            for lower in polynomial[1:]:
                column *= distances
                column += lower.take(intervals, mode="clip")

    def compute_derivatives(self, covariates: Sequence[Array], index: int) -> Array:
        """At a kink of a linear spline, the result is the mean of the one-sided derivatives."""
        powers = np.arange(self.coefficients.shape[1] - 1, 0, -1)
        basis = PiecewisePolynomials(self.origins, self.coefficients[:, :-1] * powers[:, None], self.period)
        right = BasisColumns.from_covariates(basis, covariates).compute_columns()
        if len(powers) > 1:
            return right
        left = BasisColumns.from_covariates(basis, [np.nextafter(covariates[0], -np.inf)]).compute_columns()
        return (left + right) / 2
