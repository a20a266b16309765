"""Elementwise arithmetic, in float64 except where it keeps dates or large integers."""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np
from scipy import special

from glmform.arrays import Array
from glmform.data.frames import DateColumn, LargeIntegerColumn
from glmform.data.frames.integers import build_integer_column, has_large_integers
from glmform.errors import DataError
from glmform.formula.evaluation.dates import align_dates
from glmform.formula.evaluation.expressions import register_kernel
from glmform.formula.evaluation.values import (
    Matrix,
    Value,
    build_matrix,
    get_missing_mask,
    is_text_or_factor,
    to_float64,
    to_numeric,
)


def _round_half_even(x: Array, digits: Array) -> Array:
    """Return the nearer of the two neighbours with `digits` decimals, and the even one at a tie."""
    scale = 10.0 ** np.floor(digits + 0.5)
    floor = np.floor(x * scale)
    lower, upper = floor / scale, np.ceil(x * scale) / scale
    rounded = np.where((x - lower < upper - x) | ((x - lower == upper - x) & (floor % 2 == 0)), lower, upper)
    return np.where(np.abs(x * scale) < 2.0**53, rounded, x)


def _compute_logarithm(x: Array, base: Array) -> Array:
    exact_logarithm = {2.0: np.log2, 10.0: np.log10}.get(base[0]) if len(base) == 1 else None
    return exact_logarithm(x) if exact_logarithm else np.log(x) / np.log(base)


# The operations' names are keys of the saved format.
UNARY: dict[str, Callable[..., Array]] = {
    "log2": np.log2, "log10": np.log10, "log1p": np.log1p, "exp": np.exp, "expm1": np.expm1,
    "sqrt": np.sqrt, "abs": np.abs, "sign": np.sign, "sin": np.sin, "cos": np.cos, "tan": np.tan,
    "floor": np.floor, "ceiling": np.ceil, "trunc": np.trunc,
    "asin": np.arcsin, "acos": np.arccos, "atan": np.arctan, "sinh": np.sinh, "cosh": np.cosh,
    "tanh": np.tanh, "asinh": np.arcsinh, "qlogis": special.logit, "plogis": special.expit,
    "qnorm": special.ndtri, "pnorm": special.ndtr, "lgamma": special.gammaln,
}  # fmt: skip
BINARY: dict[str, Callable[..., Array]] = {
    "+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power,
    "%%": np.mod, "%/%": np.floor_divide,
}  # fmt: skip
_EXTREMA: dict[str, Callable[..., Array]] = {
    "pmin": lambda *x: reduce(np.minimum, x), "pmax": lambda *x: reduce(np.maximum, x),
    "pmin_present": lambda *x: reduce(np.fmin, x), "pmax_present": lambda *x: reduce(np.fmax, x),
    "clip": np.clip,
}  # fmt: skip
_OPERATIONS: dict[str, Callable[..., Array]] = {
    **UNARY, **BINARY, **_EXTREMA, "negative": np.negative, "positive": np.positive, "log": np.log,
    "log_to_base": _compute_logarithm, "round": _round_half_even,
}  # fmt: skip
_INTEGER_OPERATIONS = frozenset(
    {"+", "-", "%%", "%/%", "negative", "positive", "abs", "trunc", "pmin", "pmax"}
)
_SELECTING_OPERATIONS = frozenset({"negative", "positive", "abs", *_EXTREMA})


@register_kernel(saved_name="calculate")
def apply_arithmetic(*values: Value, operation: str) -> Value:
    """Apply an operation on numbers, column by column where an operand is a matrix."""
    matrices = [value for value in values if isinstance(value, Matrix)]
    if not matrices:
        return _apply_to_columns(values, operation)
    if len({len(matrix.columns) for matrix in matrices}) > 1:
        raise DataError("The operands have different numbers of columns.")
    columns = [
        _OPERATIONS[operation](*(to_float64(v.columns[j] if isinstance(v, Matrix) else v) for v in values))
        for j in range(len(matrices[0].columns))
    ]
    return Matrix(tuple(columns), matrices[0].suffixes)


def _apply_to_columns(values: Sequence[Value], operation: str) -> Value:
    if any(isinstance(value, DateColumn) for value in values):
        return _apply_to_dates(values, operation)
    if operation in _INTEGER_OPERATIONS and (integers := to_integer_operands(values)):
        missing = reduce(np.logical_or, map(get_missing_mask, values))
        if operation in ("%%", "%/%"):
            missing, integers[1] = missing | (integers[1] == 0), np.where(integers[1] == 0, 1, integers[1])
        return build_integer_column(np.where(missing, 0, _OPERATIONS[operation](*integers)), missing)
    result = _OPERATIONS[operation](*map(to_float64, values))
    return restore_float32(result, values) if operation in _SELECTING_OPERATIONS else result


def _apply_to_dates(values: Sequence[Value], operation: str) -> Value:
    """Follow R: a date plus or minus days is a date, as are extrema, and any other result is a number."""
    is_date = [isinstance(value, DateColumn) for value in values]
    if operation in _EXTREMA and all(isinstance(v, DateColumn) or is_text_or_factor(v) for v in values):
        dates = align_dates(values)
        return DateColumn(_OPERATIONS[operation](*map(to_float64, dates)), dates[0].time_zone)
    result = _OPERATIONS[operation](*map(to_float64, align_dates(values) if all(is_date) else values))
    if (operation == "+" and not all(is_date)) or (operation == "-" and is_date == [True, False]):
        return DateColumn(result, next(v.time_zone for v in values if isinstance(v, DateColumn)))
    return result


def to_integer_operands(values: Sequence[Value]) -> list[Array] | None:
    """Return the operands as integers that cannot overflow in a sum, if all are integers and one is large."""
    if not any(map(has_large_integers, values)):
        return None
    operands = [
        value.values if isinstance(value, LargeIntegerColumn) else to_numeric(value) for value in values
    ]
    operands = [np.where(np.isnan(x), 0, x) if x.dtype.kind == "f" else x for x in operands]
    if any((x % 1).any() for x in operands if x.dtype.kind == "f"):
        return None
    if all(int(x.min(initial=0)) > -(2**62) and int(x.max(initial=0)) < 2**62 for x in operands):
        return [x.astype(np.int64, copy=False) for x in operands]
    return [np.fromiter(map(int, x.tolist()), object, len(x)) for x in operands]


def restore_float32(result: Array, operands: Sequence[Value]) -> Array:
    """Return values selected from a float32 operand as float32, so that they compare at its precision."""
    has_float32 = any(isinstance(x, np.ndarray) and x.dtype == np.float32 for x in operands)
    return narrow_to_float32(result) if has_float32 else result


@np.errstate(all="ignore")
def narrow_to_float32(x: Array) -> Array:
    """Return floats as float32 if that changes none of them."""
    narrowed = x.astype(np.float32, copy=False)
    return narrowed if x.dtype.kind == "f" and np.array_equal(narrowed, x, equal_nan=True) else x


@register_kernel(saved_name="side_by_side")
def bind_columns(*values: Value, names: tuple[str, ...]) -> Value:
    """`cbind`. Columns are numbered only where none has a name."""
    row_count = next((len(value) for value in values if len(value) != 1), 1)
    columns: list[Array] = []
    suffixes: list[str] = []
    for value, name in zip(values, names, strict=True):
        matrix = value if isinstance(value, Matrix) else Matrix((to_numeric(value),), (name,))
        columns += [x if len(x) == row_count else x.repeat(row_count) for x in matrix.columns]
        suffixes += matrix.suffixes
    return build_matrix(columns, suffixes if any(suffixes) else None)
