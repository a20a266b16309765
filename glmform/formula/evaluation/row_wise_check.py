"""Test on a sample of rows whether a user's function is row-wise: independent of the other rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmform.data.frames import CategoricalColumn
from glmform.errors import GLMError
from glmform.formula.evaluation.expressions import Constant, Expression, FunctionCall
from glmform.formula.evaluation.levels import format_level
from glmform.formula.evaluation.passes import FitCoroutine, request_aggregate
from glmform.formula.evaluation.user_functions import UserFunction, format_not_row_wise_error, to_pandas
from glmform.formula.evaluation.values import Matrix, Value, get_missing_mask, to_float64

_EVENLY_SPACED_ROW_COUNT = 5
_MAX_SAMPLE_SIZE = 48


class _Sample(NamedTuple):
    """The inputs of some rows, and their results when the function was called on the entire partition."""

    inputs: list[Any]
    results: list[Any]


def call_user_function(
    function: UserFunction, inputs: list[Expression], partitioning_reason: str
) -> FitCoroutine[Expression]:
    """Bind a call, recording whether the function is row-wise.

    If it is not, and `partitioning_reason` describes data on which it would be wrong, raise a `GLMError`.
    """
    if not inputs:
        return Constant(function())
    sample = yield from request_aggregate(partial(_draw_sample, function), _merge_samples, *inputs)
    if sample is None or _is_row_wise(function, sample):
        reads_levels = sample is not None and _depends_on_levels(function, sample)
        return FunctionCall(replace(function, reads_levels=reads_levels), tuple(inputs))
    if partitioning_reason:
        raise GLMError(format_not_row_wise_error(function.name, partitioning_reason))
    return FunctionCall(replace(function, row_by_row=False, reads_levels=False), tuple(inputs))


def _draw_sample(function: UserFunction, *values: Value) -> _Sample | None:
    if not len(values[0]):
        return None
    result = function(*values)
    spaced = np.linspace(0, len(result) - 1, _EVENLY_SPACED_ROW_COUNT).astype(int).tolist()
    rows = np.unique(spaced + [row for value in (*values, result) for row in _select_test_rows(value)])
    return _Sample([to_pandas(value[rows]) for value in values], _split_rows(result[rows]))


def _select_test_rows(value: Value) -> list[int]:
    """Return the rows of the extremes and a missing value, which expose clipping, pooling or imputation."""
    if isinstance(value, Matrix):
        return _select_test_rows(value.columns[0])
    if isinstance(value, CategoricalColumn):
        codes = value.codes + np.intp(1)
        x = np.bincount(codes)[codes]
    else:
        x = to_float64(value)
    missing = get_missing_mask(value)
    rows = np.where(missing, np.inf, x).argmin(), np.where(missing, -np.inf, x).argmax(), missing.argmax()
    return list(map(int, rows))


def _split_rows(value: Value) -> list[Any]:
    if isinstance(value, CategoricalColumn):
        return value.map_levels(map(format_level, value.levels), None, object).tolist()
    columns = value.columns if isinstance(value, Matrix) else (to_float64(value),)
    return [None if np.isnan(row).all() else row for row in np.column_stack(columns).astype(float)]


def _merge_samples(earlier: _Sample | None, later: _Sample | None) -> _Sample | None:
    if earlier is None or later is None:
        return earlier or later
    results = earlier.results + later.results
    stride = 1 + len(results) // _MAX_SAMPLE_SIZE
    inputs = [pd.concat(pair).iloc[::stride] for pair in zip(earlier.inputs, later.inputs, strict=True)]
    return _Sample(inputs, results[::stride])


def _is_row_wise(function: UserFunction, sample: _Sample) -> bool:
    rows = list(range(len(sample.results)))
    selections = (rows[::-1], *([row] for row in rows))
    return all(_reproduce_results(function, sample, selection) is not None for selection in selections)


def _depends_on_levels(function: UserFunction, sample: _Sample) -> bool:
    """Return whether a row's result, or the order of the results, changes when unused levels are dropped."""
    if not any(map(_is_factor, sample.inputs)):
        return False
    results = (
        _reproduce_results(function, sample, [row], _drop_unused_levels) for row in range(len(sample.results))
    )
    return any(
        x is None or (isinstance(x, CategoricalColumn) and x.ordered and len(x.levels) < 2) for x in results
    )


def _is_factor(column: pd.Series | pd.DataFrame) -> bool:
    return isinstance(column.dtypes, pd.CategoricalDtype)


def _drop_unused_levels(column: Any) -> Any:
    return column.cat.remove_unused_categories() if _is_factor(column) else column


def _reproduce_results(
    function: UserFunction, sample: _Sample, rows: list[int], transform: Callable[[Any], Any] = lambda x: x
) -> Value | None:
    """Return the function's result on `rows` of the sample alone, or None if it differs from the sample's."""
    inputs = [transform(x.iloc[rows].reset_index(drop=True)) for x in sample.inputs]
    try:
        with np.errstate(all="ignore"):
            actual = function.call_on_pandas(inputs, len(rows))
    except GLMError:
        return None
    expected = [sample.results[row] for row in rows]
    return actual if all(map(_are_equal, expected, _split_rows(actual), strict=True)) else None


def _are_equal(a: object, b: object) -> bool:
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        tolerance = 1e-12 * np.abs(a[np.isfinite(a)]).max(initial=0)
        return a.shape == b.shape and np.allclose(a, b, rtol=0, atol=tolerance, equal_nan=True)
    return type(a) is type(b) and a == b
