"""`poly`: raw powers, or polynomials that are orthonormal over the data.

These obey the three-term recurrence
`b[k+1] p[k+1](x) = (x - a[k]) p[k](x) - b[k] p[k-1](x)`, so only `a` and `b` are stored.
"""

import math
import operator
from collections.abc import Iterator
from functools import partial, reduce
from typing import Any

import numpy as np

from glmform.arrays import Array
from glmform.errors import DataError, FormulaError
from glmform.formula.evaluation.arithmetic import bind_columns
from glmform.formula.evaluation.expressions import (
    CHUNK_ROWS,
    Constant,
    Expression,
    FunctionCall,
    fill_by_chunks,
    register_kernel,
)
from glmform.formula.evaluation.passes import FitCoroutine, gather_coroutines, request_aggregate
from glmform.formula.evaluation.values import Value, build_matrix, to_float64, to_items
from glmform.formula.functions.arguments import Arguments
from glmform.formula.functions.statistics import request_finite_moments

MAX_DEGREE = 50
MAX_COLUMN_COUNT = 1_000

# A polynomial whose norm is below this fraction of the standard deviation of x is rounding error.
_RANK_TOLERANCE = 1e-8

type Recurrence = tuple[float, tuple[float, ...], tuple[float, ...]]
"""The mean, which is subtracted from x first, and the coefficients `a` and `b`."""


def bind_poly(call: Arguments) -> FitCoroutine[Expression]:
    """`poly` and `polym`"""
    inputs = list(call.inputs)
    if len(inputs) == 2 and isinstance(last := inputs[-1], Constant) and "degree" not in call.settings:
        call.settings["degree"] = to_items(last.value)
        inputs.pop()
    if len(inputs) == 1 and isinstance(only := inputs[0], FunctionCall) and only.function is bind_columns:
        inputs = list(only.inputs)
    degree = call.get_integer("degree", 1, 1, MAX_DEGREE)
    if any(isinstance(x, Constant) for x in inputs):
        raise FormulaError("poly() takes columns and a degree, as in poly(x, 2) or poly(x, z, degree = 2).")
    if math.comb(degree + len(inputs), degree) - 1 > MAX_COLUMN_COUNT:
        raise FormulaError(f"poly() may make at most {MAX_COLUMN_COUNT:,} columns. Lower the degree.")
    recurrences = (
        None
        if call.get_flag("raw")
        else tuple((yield from gather_coroutines([_fit_recurrence(x, degree) for x in inputs])))
    )
    return FunctionCall(evaluate_polynomial, tuple(inputs), {"degree": degree, "recurrences": recurrences})


def _fit_recurrence(x: Expression, degree: int) -> FitCoroutine[Recurrence]:
    """Run Stieltjes' procedure, one pass per degree. See Gautschi (2004), "Orthogonal Polynomials", 2.2."""
    moments = yield from request_finite_moments(x)
    a, b = [0.0], [math.sqrt(moments.size)]
    scale = (
        math.sqrt(moments.sum_of_squares / moments.size) if moments.minimum < moments.maximum else math.inf
    )
    for _ in range(degree):
        compute_sums = partial(_compute_stieltjes_sums, (moments.mean, tuple(a), (*b, 1.0)))
        squares, weighted = (
            yield from request_aggregate(compute_sums, operator.add, x, use_frequencies=True)
        ).tolist()
        if not math.sqrt(squares) > _RANK_TOLERANCE * scale:
            raise DataError(f"The degree, {degree}, must be less than the number of distinct values.")
        a.append(weighted / squares)
        b.append(math.sqrt(squares))
    return moments.mean, tuple(a[:-1]), tuple(b)


def _compute_stieltjes_sums(recurrence: Recurrence, value: Value, frequencies: Array | None = None) -> Array:
    """Return the sums of `p^2` and `(x - mean) p^2` for the last polynomial."""
    sums, all_x = np.zeros(2), to_float64(value)
    for start in range(0, len(all_x), CHUNK_ROWS):
        x = all_x[start : start + CHUNK_ROWS]
        x = x[finite := np.isfinite(x)]
        squared = _evaluate_recurrence(x, recurrence)[-1] ** 2
        if frequencies is not None:
            squared *= frequencies[start : start + CHUNK_ROWS][finite]
        sums += squared.sum(), (squared * (x - recurrence[0])).sum()
    return sums


def _evaluate_recurrence(x: Array, recurrence: Recurrence) -> list[Array]:
    """Return the polynomials of degree 1 and up."""
    mean, a, b = recurrence
    x = x - mean
    p: list[Any] = [0.0, 1 / b[0]]
    for k in range(len(a)):
        p.append(((x - a[k]) * p[-1] - b[k] * p[-2]) / b[k + 1])
    return p[2:]


def iter_powers(variable_count: int, degree: int) -> Iterator[tuple[int, ...]]:
    """Yield all tuples of powers that total at most `degree`, the first varying fastest."""
    if variable_count == 0:
        yield ()
        return
    for last in range(degree + 1):
        for rest in iter_powers(variable_count - 1, degree - last):
            yield (*rest, last)


@register_kernel(saved_name="polynomial", threaded=True)
def evaluate_polynomial(
    *values: Value, degree: int, recurrences: tuple[Recurrence, ...] | None, threads: int
) -> Value:
    """Return the products of one polynomial in each of `values`, up to a total `degree`."""
    columns = list(map(to_float64, values))
    powers = list(iter_powers(len(columns), degree))[1:]

    def fill_chunk(rows: slice, out: Array) -> None:
        if recurrences is None:
            bases = [[x[rows] ** power for power in range(1, degree + 1)] for x in columns]
        else:
            bases = [
                _evaluate_recurrence(x[rows], recurrence)
                for x, recurrence in zip(columns, recurrences, strict=True)
            ]
        for j, exponents in enumerate(powers):
            out[j] = reduce(
                np.multiply, [basis[k - 1] for basis, k in zip(bases, exponents, strict=True) if k]
            )

    suffixes = [".".join(map(str, exponents)) for exponents in powers]
    return build_matrix(fill_by_chunks(fill_chunk, len(powers), len(columns[0]), threads), suffixes)
