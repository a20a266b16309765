"""The cubic regression, cyclic and P-spline bases (Wood 2017, sections 5.3.1 to 5.3.3)."""

from typing import NamedTuple

import numpy as np
lazy from scipy.interpolate import BSpline, CubicSpline, PPoly

from glmform.arrays import Array
from glmform.design.bases import PiecewisePolynomials

# A P-spline's knots extend beyond the data by this fraction of its range.
RANGE_EXTENSION = 1e-3


class FunctionSpace(NamedTuple):
    """A penalized space of functions. The first is constant, and the first `null_count` are unpenalized."""

    knots: Array
    """One row for each covariate."""
    coefficients: Array
    """A column for each function, in the parameterization that the kind of basis defines."""
    values: Array
    """A column for each function, whose inner products measure the functions' size."""
    penalty_root: Array
    """R such that R'R is the penalty matrix."""
    null_count: int


def build_cubic_space(knots: Array, is_cyclic: bool) -> FunctionSpace:
    """Return the natural or periodic cubic splines, parameterized by their values at `knots`."""
    count, null_count = len(knots) - is_cyclic, 1 if is_cyclic else 2
    lines = np.vander((knots[:count] - knots[0]) / np.ptp(knots), null_count, increasing=True)
    values = np.linalg.qr(lines, mode="complete").Q
    root = compute_curvature_root(build_cubic_basis(knots, values, is_cyclic))
    return FunctionSpace(knots[None], values, values, root, null_count)


def build_cubic_basis(knots: Array, values: Array, is_cyclic: bool) -> PiecewisePolynomials:
    """Return the splines that interpolate the columns of `values`."""
    if not is_cyclic:
        return extend_linearly(CubicSpline(knots, values, bc_type="natural"))
    spline = CubicSpline(knots, np.vstack([values, values[:1]]), bc_type="periodic")
    return PiecewisePolynomials(knots[:-1], np.ascontiguousarray(spline.c.transpose(2, 0, 1)), np.ptp(knots))


def build_p_spline_space(low: float, high: float, count: int) -> FunctionSpace:
    """Return `count` even cubic B-splines with a second-difference penalty (Eilers and Marx 1996)."""
    extension = RANGE_EXTENSION * (high - low)
    knots = np.linspace(low - extension, high + extension, count - 2)
    lines = np.vander(np.linspace(0, 1, count), 2, increasing=True)
    coefficients = np.linalg.qr(lines, mode="complete").Q
    return FunctionSpace(knots[None], coefficients, coefficients, np.diff(coefficients, 2, axis=0), 2)


def build_p_spline_basis(knots: Array, coefficients: Array) -> PiecewisePolynomials:
    """Return the combinations of B-splines in the columns of `coefficients`."""
    steps = np.arange(1, 4) * (knots[1] - knots[0])
    spline = BSpline(np.concatenate([knots[0] - steps[::-1], knots, knots[-1] + steps]), coefficients, 3)
    taylor = [spline(knots[:-1], order) / factorial for order, factorial in ((3, 6), (2, 2), (1, 1), (0, 1))]
    return extend_linearly(PPoly(np.array(taylor), knots))


def extend_linearly(spline: PPoly) -> PiecewisePolynomials:
    """Return cubic splines that continue as straight lines beyond their first and last knots."""
    ends = spline.x[[0, -1]]
    lines = np.zeros((4, 2, spline.c.shape[2]))
    lines[2], lines[3] = spline(ends, 1), spline(ends)
    coefficients = np.concatenate([lines[:, :1], spline.c, lines[:, 1:]], axis=1)
    origins = np.concatenate([ends[:1], spline.x])
    return PiecewisePolynomials(origins, np.ascontiguousarray(coefficients.transpose(2, 0, 1)))


def compute_curvature_root(basis: PiecewisePolynomials) -> Array:
    """Return R such that R'R integrates the products of second derivatives, by two-point Gauss quadrature."""
    end = basis.origins[-1] if basis.period is None else basis.origins[0] + basis.period
    widths = np.diff(basis.origins, append=end)
    cubic, quadratic = basis.coefficients[:, 0], basis.coefficients[:, 1]
    nodes = (1 + np.array([-1, 1]) / np.sqrt(3)) / 2
    return np.hstack([(6 * cubic * widths * node + 2 * quadratic) * np.sqrt(widths / 2) for node in nodes]).T
