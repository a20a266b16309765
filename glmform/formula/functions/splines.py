"""`bs` and `ns`: B-splines and natural cubic splines, in R's bases.

The basis is converted once to piecewise polynomial form, so that a row costs a binary search and Horner's
rule. See de Boor (2001), "A Practical Guide to Splines", chapters 7 and 10.
"""

from functools import lru_cache
from math import comb, isfinite

import numpy as np

from glmform.arrays import Array
from glmform.design.bases import BasisColumns, PiecewisePolynomials
from glmform.errors import DataError
from glmform.formula.evaluation.expressions import Expression, FunctionCall, fill_by_chunks, register_kernel
from glmform.formula.evaluation.passes import FitCoroutine
from glmform.formula.evaluation.quantiles import FINITE_BOUNDS, compute_quantiles
from glmform.formula.evaluation.values import Value, build_basis_matrix, build_matrix, to_float64
from glmform.formula.functions.arguments import Arguments

MAX_COLUMN_COUNT = 500
MAX_DEGREE = 15
# A basis of up to 32 MiB is stored. A larger one is evaluated on each pass, which makes a fit a third slower.
MAX_STORED_ENTRIES = 2**22


def bind_bs(call: Arguments) -> FitCoroutine[Expression]:
    """`bs`"""
    degree = call.get_integer("degree", 3, 1, MAX_DEGREE)
    return (yield from _bind_spline(call, degree, natural=False))


def bind_ns(call: Arguments) -> FitCoroutine[Expression]:
    """`ns`"""
    return (yield from _bind_spline(call, 3, natural=True))


def _bind_spline(call: Arguments, degree: int, natural: bool) -> FitCoroutine[Expression]:
    intercept = call.get_flag("intercept") or call.get_flag("include_intercept")
    min_df = (1 if natural else degree) + intercept
    knot_count = (
        0 if "knots" in call.settings else call.get_integer("df", min_df, min_df, MAX_COLUMN_COUNT) - min_df
    )
    inner, boundary = sorted(call.get_numbers("knots")), sorted(call.get_numbers("Boundary.knots"))
    boundary = boundary or [*call.get_numbers("lower_bound"), *call.get_numbers("upper_bound")]
    if len(inner) > MAX_COLUMN_COUNT or not all(map(isfinite, inner)):
        raise call.build_argument_error("knots", f"at most {MAX_COLUMN_COUNT} finite numbers")
    if boundary and not (len(boundary) == 2 and all(map(isfinite, boundary)) and boundary[0] < boundary[1]):
        raise call.build_argument_error("Boundary.knots", "two different finite numbers")
    if knot_count or not boundary:
        bounds = (boundary[0], boundary[1]) if boundary else FINITE_BOUNDS
        probabilities = np.linspace(0, 1, knot_count + 2).tolist()
        low, *quantiles, high = (
            yield from compute_quantiles(call.inputs[0], probabilities, bounds, call.can_sort)
        ).tolist()
        boundary = boundary or [low, high]
        inner = _move_off_boundary(quantiles, *boundary) if knot_count else inner
    _validate_knots(inner, *boundary)
    knots = (boundary[0], *inner, boundary[1])
    return FunctionCall(
        evaluate_spline,
        (call.inputs[0],),
        {"knots": knots, "degree": degree, "natural": natural, "intercept": intercept},
    )


def _move_off_boundary(knots: list[float], low: float, high: float) -> list[float]:
    """Ties can put a quantile on the boundary. As in R, it moves an eighth of the way to the next knot."""
    above, below = [knot for knot in knots if knot > low], [knot for knot in knots if knot < high]
    if not (above and below):
        raise DataError(
            "So many values are tied that every knot falls on the boundary. Give knots = ..., or lower df."
        )
    first, last = low + (above[0] - low) / 8, high - (high - below[-1]) / 8
    return sorted(first if knot == low else last if knot == high else knot for knot in knots)


def _validate_knots(inner: list[float], low: float, high: float) -> None:
    if low == high:
        raise DataError("The values are all the same, so no spline can be fitted.")
    if outside := [knot for knot in inner if not low <= knot <= high]:
        raise DataError(
            f"The knot {outside[0]:g} lies outside the range from {low:g} to {high:g}. "
            "Move it, or give wider Boundary.knots."
        )


def _build_b_splines(knots: tuple[float, ...], degree: int) -> tuple[Array, Array]:
    """Return the intervals' left ends, and coefficients about them by [interval, B-spline, power]."""
    t = np.array([knots[0]] * degree + list(knots) + [knots[-1]] * degree)
    intervals = np.flatnonzero(t[1:] > t[:-1])
    starts = t[intervals]
    coefficients = np.zeros((len(starts), len(t) - 1, degree + 1))
    coefficients[np.arange(len(starts)), intervals, 0] = 1
    for k in range(1, degree + 1):
        # The Cox-de Boor recursion: B[j] becomes w[j] B[j] + (1 - w[j+1]) B[j+1],
        # with w[j] = (x - t[j]) / (t[j+k] - t[j]).
        spans = t[k:] - t[:-k]
        rising = coefficients * (starts[:, None] - t[:-k])[:, :, None]
        rising[:, :, 1:] += coefficients[:, :, :-1]
        rising /= np.where(spans > 0, spans, np.inf)[:, None]
        coefficients = rising[:, :-1] + (coefficients - rising)[:, 1:]
    return starts, coefficients


def _shift_origin(coefficients: Array, distance: float) -> Array:
    """Re-expand polynomials about an origin that is `distance` further right (a Taylor shift)."""
    powers = range(coefficients.shape[-1])
    return coefficients @ np.array([[comb(i, j) * distance ** max(i - j, 0) for j in powers] for i in powers])


def _impose_natural_constraints(starts: Array, coefficients: Array, high: float) -> tuple[Array, Array]:
    """Return the combinations with zero second derivative at the boundary, extrapolated linearly."""
    ends = np.stack([coefficients[0], _shift_origin(coefficients[-1], high - starts[-1])])
    curvature = ends[:, :, 2].T + 0.0
    curvature[:-3, 1] = 0  # exactly zero for all but the last three; rounding must not pick the QR's signs
    null_space = np.linalg.qr(curvature, mode="complete").Q[:, 2:]
    lines = ends * [1, 1, 0, 0]
    return np.array([starts[0], *starts, high]), null_space.T @ np.concatenate(
        [lines[:1], coefficients, lines[1:]]
    )


@lru_cache(maxsize=32)
def build_spline_basis(
    knots: tuple[float, ...], degree: int, natural: bool, intercept: bool
) -> PiecewisePolynomials:
    """Return the basis for `knots`, whose first and last are the boundary knots."""
    starts, coefficients = _build_b_splines(knots, degree)
    coefficients = coefficients if intercept else coefficients[:, 1:]
    if natural:
        starts, coefficients = _impose_natural_constraints(starts, coefficients, knots[-1])
    return PiecewisePolynomials(starts, np.ascontiguousarray(coefficients.transpose(1, 2, 0)[:, ::-1]))


@register_kernel(saved_name="spline", threaded=True)
def evaluate_spline(
    value: Value, knots: tuple[float, ...], degree: int, natural: bool, intercept: bool, threads: int
) -> Value:
    """Return the columns of `build_spline_basis` at `value`.

    Stored columns would turn an infinite value, which is an error, into NaN, which is a missing value.
    """
    basis, x = build_spline_basis(knots, degree, natural, intercept), to_float64(value)
    if basis.width * len(x) > MAX_STORED_ENTRIES or np.isinf(x).any():
        return build_basis_matrix(BasisColumns.from_covariates(basis, [x]))

    def fill_chunk(rows: slice, out: Array) -> None:
        basis.fill_columns(basis.prepare_rows([x[rows]]), out)

    return build_matrix(fill_by_chunks(fill_chunk, basis.width, len(x), threads))
