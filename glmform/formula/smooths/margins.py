"""Choose the knots of one basis, and diagonalize its penalty."""

from typing import Any, NamedTuple

import numpy as np

from glmform.arrays import Array
from glmform.design.bases import BasisColumns, FunctionBasis
from glmform.errors import DataError
from glmform.formula.smooths import splines, thin_plate

KINDS = ("tp", "cr", "ps", "cc")

type Table = tuple[tuple[float, ...], ...]


class MarginRequest(NamedTuple):
    """The arguments for one basis. `knots` is empty, or the two ends of the range, or every knot."""

    kind: str
    covariates: tuple[int, ...]
    dimension: int | None
    default_dimension: int
    knots: tuple[float, ...]

    @property
    def min_dimension(self) -> int:
        return 4 if self.kind in ("ps", "cc") else len(thin_plate.build_exponents(len(self.covariates))) + 1


class Margin(NamedTuple):
    """A fitted basis as plain values. The field order is part of the saved format.

    The penalized functions come first, and the constant last unless it was removed by centering.
    """

    kind: str
    knots: Table
    """One row for each covariate."""
    coefficients: Table
    """One row for each function."""
    penalties: tuple[float, ...]
    """The diagonal of the penalty matrix."""
    metric: Table = ()
    """In a tensor product, the matrix by which this margin multiplies the other margins' penalties."""

    def build_basis(self) -> FunctionBasis:
        knots, coefficients = np.array(self.knots), np.array(self.coefficients).T
        match self.kind:
            case "tp":
                return thin_plate.build_thin_plate_basis(knots, coefficients)
            case "ps":
                return splines.build_p_spline_basis(knots[0], coefficients)
            case "cr" | "cc":
                return splines.build_cubic_basis(knots[0], coefficients, self.kind == "cc")
        raise ValueError(f"the basis {self.kind!r} is unknown")

    def center_functions(self, means: Array) -> Margin:
        """Subtract each function's mean, and drop the constant. The penalty does not depend on constants."""
        coefficients = np.array(self.coefficients)
        centered = coefficients[:-1] - np.outer(means[:-1] / means[-1], coefficients[-1])
        return self._replace(coefficients=to_table(centered), penalties=self.penalties[:-1])

    def add_metric(self, low: float, high: float) -> Margin:
        """Measure a function by its values at the knots, or else on an even grid (Wood 2006, section 2.2)."""
        if self.kind in ("cr", "cc"):
            points = np.array(self.knots[0][: -1 if self.kind == "cc" else None])
        else:
            points = np.linspace(low, high, len(self.penalties))
        values = BasisColumns.from_covariates(self.build_basis(), [points]).compute_columns()
        return self._replace(metric=to_table(values @ values.T))


def to_table(matrix: Any) -> Table:
    return tuple(map(tuple, matrix.tolist()))


def fit_margin(request: MarginRequest, points: Array, is_tensor: bool) -> Margin:
    """Return the basis for the sorted distinct `points`, which have a row for each covariate."""
    space = _build_space(request, points)
    # Orthonormalize the functions, and then rotate the penalized ones to diagonalize the penalty.
    null_count = space.null_count
    transform = np.linalg.inv(np.linalg.qr(space.values / np.sqrt(len(space.values)), mode="r"))
    _, roots, directions = np.linalg.svd(space.penalty_root @ transform[:, null_count:], full_matrices=False)
    roots, penalized = roots[::-1] / roots[-1], transform[:, null_count:] @ directions[::-1].T
    if not is_tensor:  # A unit penalty keeps its rank however unevenly the knots are spaced.
        roots, penalized = np.ones(len(roots)), penalized / roots
    coefficients = space.coefficients @ np.hstack([penalized, transform[:, null_count - 1 :: -1]])
    penalties = (*np.square(roots).tolist(), *[0.0] * null_count)
    return Margin(request.kind, to_table(space.knots), to_table(coefficients.T), penalties)


def _build_space(request: MarginRequest, points: Array) -> splines.FunctionSpace:
    kind, knots = request.kind, np.array(request.knots)
    if len(knots) > 2:
        if kind == "tp":
            return thin_plate.build_thin_plate_space(knots[None], _select_dimension(request, len(knots)))
        return splines.build_cubic_space(knots, kind == "cc")
    if len(knots):
        points = _include_range(points[0], knots, kind == "cc")[None]
    dimension = _select_dimension(request, points.shape[1])
    if kind == "tp":
        knots = thin_plate.select_knots(points)
        _validate_spread(knots)
        return thin_plate.build_thin_plate_space(knots, dimension)
    (values,) = points
    if kind == "ps":
        return splines.build_p_spline_space(values[0], values[-1], dimension)
    positions = np.linspace(0, len(values) - 1, dimension)
    below, above = values[np.floor(positions).astype(np.intp)], values[np.ceil(positions).astype(np.intp)]
    return splines.build_cubic_space(below + positions % 1 * (above - below), kind == "cc")


def _include_range(values: Array, ends: Array, is_cyclic: bool) -> Array:
    low, high = ends
    is_outside = (values < low) | (values > high)
    if is_outside.any() and not is_cyclic:
        raise DataError(
            f"The values run from {values[0]:g} to {values[-1]:g}, beyond the knots {low:g} and {high:g}."
        )
    return np.union1d(np.where(is_outside, low + (values - low) % (high - low), values), ends)


def _select_dimension(request: MarginRequest, distinct_count: int) -> int:
    counted = f"there {'is' if distinct_count == 1 else 'are'} only {distinct_count} distinct value"
    counted += "s" * (distinct_count != 1)
    if distinct_count < request.min_dimension:
        raise DataError(
            f"The basis needs k of at least {request.min_dimension}, but {counted}. "
            "Use a linear term or a factor instead."
        )
    if request.dimension is not None and request.dimension > distinct_count:
        raise DataError(f"k = {request.dimension}, but {counted}. The largest valid k is {distinct_count}.")
    return request.dimension or min(request.default_dimension, distinct_count)


def _validate_spread(knots: Array) -> None:
    ranges = np.ptp(knots, axis=1, keepdims=True)
    scaled = (knots - knots.mean(axis=1, keepdims=True)) / np.where(ranges > 0, ranges, 1)
    if np.linalg.matrix_rank(scaled, rtol=1e-10) < len(knots):
        raise DataError("A covariate is constant or a linear function of the others. Remove it.")
