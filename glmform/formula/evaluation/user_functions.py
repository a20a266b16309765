"""Functions from `context`, which are called on pandas objects."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmform.data.frames import CategoricalColumn, DateColumn, LargeIntegerColumn
from glmform.data.frames.convert import to_column
from glmform.data.frames.frame import is_scalar, snapshot_values
from glmform.data.frames.integers import has_large_integers
from glmform.errors import DataError, FormulaError
from glmform.formula.evaluation.levels import Combination
from glmform.formula.evaluation.values import (
    Matrix,
    Value,
    build_matrix,
    get_missing_mask,
    to_exact_numbers,
    to_float64,
)


class Slot(NamedTuple):
    """An argument: the next input column, or else a `constant`. `source` names a value from `context`."""

    keyword: str
    is_column: bool
    constant: Any = None
    source: str = ""


@dataclass(frozen=True)
class UserFunction:
    """A function from `context`, with the constants that the formula passes to it.

    With `reads_levels`, its result may depend on which levels a factor declares, as `x.cat.codes` does.
    """

    name: str
    function: Callable[..., Any]
    slots: tuple[Slot, ...]
    row_by_row: bool = True
    reads_levels: bool = True

    def __call__(self, *values: Value) -> Value:
        row_count = len(values[0]) if values else None
        return np.empty(0) if row_count == 0 else self.call_on_pandas(list(map(to_pandas, values)), row_count)

    def call_on_pandas(self, columns: Sequence[pd.Series | pd.DataFrame], row_count: int | None) -> Value:
        """Call the function, and validate that it returns `row_count` values."""
        remaining = iter(columns)
        arguments = [
            (slot.keyword, next(remaining) if slot.is_column else slot.constant) for slot in self.slots
        ]
        try:
            result = self.function(
                *(v for key, v in arguments if not key), **{key: v for key, v in arguments if key}
            )
        except Exception as error:
            raise FormulaError(
                f"Your function {self.name}() raised {type(error).__name__}: {error}"
            ) from error
        if result is None:
            raise FormulaError(f"Your function {self.name}() returned None, not a value for each row.")
        value = _convert_result(
            [result] * (row_count or 1) if is_scalar(result) else result, f"{self.name}()"
        )
        if row_count is not None and len(value) != row_count:
            raise DataError(f"Your function {self.name}() gave {len(value):,} values for {row_count:,} rows.")
        return value


def _convert_result(result: object, name: str) -> Value:
    if isinstance(result, pd.Series | pd.DataFrame) and result.index.dtype.kind == "i":
        result = result.sort_index(kind="stable")  # restores the order of the input rows
    if isinstance(result, dict):
        result = pd.DataFrame(result)
    if isinstance(result, pd.DataFrame) and result.shape[1]:
        columns = [to_float64(to_column(column, name)) for _, column in result.items()]
        return build_matrix(
            columns, None if isinstance(result.columns, pd.RangeIndex) else map(str, result.columns)
        )
    if isinstance(result, np.ndarray) and result.ndim == 2 and result.shape[1]:
        return build_matrix([to_float64(to_column(column.copy(), name)) for column in np.asarray(result).T])
    return to_column(snapshot_values(result, name), name)


def to_pandas(value: Value) -> pd.Series | pd.DataFrame:
    """Return a copy of `value`, which the user's function may modify."""
    if isinstance(value, Matrix):
        return pd.DataFrame(np.column_stack(value.columns).astype(float))
    if isinstance(value, DateColumn):
        return pd.Series(value.to_timestamps("ms"))
    if isinstance(value, LargeIntegerColumn) and value.values.dtype != object:
        return pd.Series(pd.arrays.IntegerArray(value.values, value.missing), copy=True)
    if isinstance(value, LargeIntegerColumn):
        return pd.Series(to_exact_numbers(value))
    if isinstance(value, np.ndarray):
        return pd.Series(value.astype(value.dtype if has_large_integers(value) else float), copy=False)
    if value.kind == "logical":
        return pd.Series(to_float64(value) if get_missing_mask(value).any() else value.codes > 0, copy=True)
    return _categorical_to_pandas(value)


def _categorical_to_pandas(column: CategoricalColumn) -> pd.Series:
    if column.kind == "text":
        return pd.Series(column.map_levels(column.levels, None, object), dtype="str")
    levels = pd.Index([level.name if isinstance(level, Combination) else level for level in column.levels])
    return pd.Series(pd.Categorical.from_codes(column.codes.copy(), levels, column.ordered))


def format_not_row_wise_error(name: str, data_description: str) -> str:
    """Return the message for a function that depends on other rows, and so cannot be used on other data."""
    return (
        f"Your function {name}() gives a row a value that depends on the other rows, so it cannot be used on "
        f"{data_description}. Store its result as a column, or use the formula's own mean(), sd(), "
        "quantile() or scale(), which store their fitted values."
    )
