"""`rcs`: restricted cubic splines, with the default knots, scaling and column names of R's rms package.

See Harrell (2015), "Regression Modeling Strategies", sections 2.4.5 and 2.4.6.
"""

import math
import operator
from functools import partial, reduce
from typing import Any

import numpy as np

from glmform.arrays import Array
from glmform.errors import DataError
from glmform.formula.evaluation.expressions import (
    Expression,
    FunctionCall,
    fill_by_chunks,
    get_referenced_columns,
    register_kernel,
)
from glmform.formula.evaluation.passes import FitCoroutine, gather_coroutines, request_aggregate
from glmform.formula.evaluation.quantiles import (
    FINITE_BOUNDS,
    Bounds,
    compute_quantiles,
    interpolate_order_statistics,
)
from glmform.formula.evaluation.values import Value, build_matrix, to_float64
from glmform.formula.functions.arguments import Arguments
from glmform.formula.functions.splines import MAX_COLUMN_COUNT

TIE_FRACTION = 0.05
"""If this fraction of the rows is tied at an extreme, the outer knot is the next distinct value."""

SMALL_SAMPLE_SIZE = 100
"""With fewer values, the outer knots are the fifth smallest and the fifth largest."""

_MIN_SAMPLE_SIZE = 6


def bind_rcs(call: Arguments) -> FitCoroutine[Expression]:
    """`rcs`. `parms` is the number of knots, or the knots."""
    x, knots = call.inputs[0], sorted(set(call.get_numbers("parms")))
    if len(call.settings.get("parms", ())) <= 1:
        knots = yield from _fit_knots(x, call.get_integer("parms", 5, 3, MAX_COLUMN_COUNT), call.can_sort)
        if len(knots) < 3:
            raise DataError(
                "So many values are tied that there are fewer than 3 distinct knots. "
                "Give the knots, as in rcs(x, c(1, 5, 10))."
            )
    elif not (3 <= len(knots) <= MAX_COLUMN_COUNT and all(map(math.isfinite, knots))):
        raise call.build_argument_error(
            "parms", f"a number of knots, or 3 to {MAX_COLUMN_COUNT} finite knots"
        )
    settings = {"knots": tuple(knots), "name": next(iter(get_referenced_columns(x)), "x")}
    return FunctionCall(evaluate_restricted_spline, (x,), settings)


def _fit_knots(x: Expression, knot_count: int, can_sort: bool) -> FitCoroutine[list[float]]:
    # A value that is tied in TIE_FRACTION of the rows is one of these quantiles.
    probabilities = np.linspace(0, 1, round(2 / TIE_FRACTION) + 1).tolist()
    coroutines: list[FitCoroutine[Any]] = [
        request_aggregate(
            partial(_find_extreme_values, knot_count), partial(_merge_extreme_values, knot_count), x
        ),
        compute_quantiles(x, probabilities, FINITE_BOUNDS, can_sort),
    ]
    extremes, quantiles = yield from gather_coroutines(coroutines)
    if len(extremes) <= knot_count + 2:
        return extremes[1:-1].tolist()
    counts = yield from request_aggregate(
        partial(_count_ties, np.unique(quantiles)), operator.add, x, use_frequencies=True
    )
    is_tied = counts[:-1] / counts[-1] >= TIE_FRACTION
    first = [extremes[1].item()] if is_tied[0] and not is_tied[1:-1].any() else []
    last = [extremes[-2].item()] if is_tied[-1] and not is_tied[1:-1].any() else []
    bounds: Bounds = (
        math.nextafter(first[0], math.inf) if first else FINITE_BOUNDS[0],
        math.nextafter(last[0], -math.inf) if last else FINITE_BOUNDS[1],
    )
    get_positions = partial(_compute_knot_positions, knot_count, bool(first), bool(last))
    inner = yield from interpolate_order_statistics(x, get_positions, bounds, can_sort)
    return sorted({*first, *inner.tolist(), *last})


def _compute_knot_positions(knot_count: int, has_first: bool, has_last: bool, value_count: int) -> Array:
    """Return the zero-based positions, among the sorted values, of the knots that ties have not fixed."""
    tail = 0.1 if knot_count == 3 else 0.05 if knot_count <= 6 else 0.025
    free_count = knot_count - has_first - has_last
    positions = (value_count - 1) * np.linspace(0.5 if free_count <= 2 else tail, 1 - tail, free_count)
    if free_count > 1 and value_count < SMALL_SAMPLE_SIZE:
        if value_count < _MIN_SAMPLE_SIZE:
            raise DataError("There are too few values to choose knots. Give them, as in rcs(x, c(1, 5, 10)).")
        positions[0] = positions[0] if has_first else 4
        positions[-1] = positions[-1] if has_last else value_count - 5
    return positions


def _find_extreme_values(knot_count: int, value: Value) -> Array:
    """Return the `knot_count + 1` smallest and the 2 largest distinct finite values."""
    x = to_float64(value)
    distinct = np.unique(x[np.isfinite(x)])
    return np.union1d(distinct[: knot_count + 1], distinct[-2:])


def _merge_extreme_values(knot_count: int, earlier: Array, later: Array) -> Array:
    return _find_extreme_values(knot_count, np.append(earlier, later))


def _count_ties(candidates: Array, value: Value, frequencies: Array | None = None) -> Array:
    """Return the number of rows equal to each of the sorted `candidates`, and then that of finite rows."""
    x = to_float64(value)
    weights = np.isfinite(x) * (1.0 if frequencies is None else frequencies)
    indices = candidates.searchsorted(x).clip(max=len(candidates) - 1)
    return np.append(
        np.bincount(indices, weights * (candidates[indices] == x), len(candidates)), weights.sum()
    )


def compute_nonlinear_terms(x: Array, knots: tuple[float, ...], power: int = 3) -> list[Array]:
    """Return the nonlinear columns of the basis. With `power=2`, they are a third of its derivatives."""
    *cubes, second_last, last = (reduce(np.multiply, [np.maximum(x - knot, 0)] * power) for knot in knots)
    last_width, scale = knots[-1] - knots[-2], (knots[-1] - knots[0]) * (knots[-1] - knots[0])
    return [
        (cube - second_last * ((knots[-1] - knot) / last_width) + last * ((knots[-2] - knot) / last_width))
        / scale
        for cube, knot in zip(cubes, knots[:-2], strict=True)
    ]


@register_kernel(saved_name="restricted_spline", threaded=True)
def evaluate_restricted_spline(value: Value, knots: tuple[float, ...], name: str, threads: int) -> Value:
    """Return x and the nonlinear columns, with the suffixes `name`, `name'`, `name''` and so on."""
    x = to_float64(value)

    def fill_chunk(rows: slice, out: Array) -> None:
        # Beyond the last knot the cubes cancel, so extrapolate linearly instead of losing digits.
        clipped = np.minimum(x[rows], knots[-1])
        out[0], out[1:] = x[rows], compute_nonlinear_terms(clipped, knots) + end_slopes * (x[rows] - clipped)

    end_slopes = 3 * np.array(compute_nonlinear_terms(np.array(knots[-1:]), knots, power=2))
    columns = fill_by_chunks(fill_chunk, len(knots) - 1, len(x), threads)
    return build_matrix(columns, [name + "'" * k for k in range(len(columns))])
