"""The schemas that a fit stores for its variables and for the data's columns."""

from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from glmform.data.frames import CategoricalColumn, Column, DateColumn, LargeIntegerColumn
from glmform.data.frames.columns import CategoricalKind, build_logical_column
from glmform.data.frames.objects import map_levels_to_numbers
from glmform.errors import DataError, format_truncated_list
from glmform.formula.evaluation.arithmetic import narrow_to_float32
from glmform.formula.evaluation.contrasts import Contrast
from glmform.formula.evaluation.dates import to_dates
from glmform.formula.evaluation.levels import find_levels, format_level, with_levels
from glmform.formula.evaluation.text import build_non_numeric_error, parse_number
from glmform.formula.evaluation.values import to_categorical

COLUMN_KINDS = ("number", "date", "logical", "text", "values", "category")


class Variable(NamedTuple):
    """A variable of the formula, which reads the data's `columns`.

    A factor has `levels` and a `contrast`. A numeric variable has one of the `suffixes` for each column.
    """

    label: str
    columns: tuple[str, ...]
    levels: tuple[str, ...] | None = None
    suffixes: tuple[str, ...] = ("",)
    contrast: Contrast = Contrast()


class ColumnType(NamedTuple):
    """A column's type in the fit: one of the `COLUMN_KINDS`. The field order is part of the saved format.

    `levels` are a category's declared levels in order, including unused ones.
    """

    kind: str
    levels: tuple[Any, ...] = ()
    ordered: bool = False
    time_zone: str | None = None
    is_float32: bool = False

    @classmethod
    def from_column(cls, column: Column) -> ColumnType:
        """Return the type of `column`."""
        if isinstance(column, CategoricalColumn):
            return cls(column.kind, column.levels if column.kind == "category" else (), column.ordered)
        if isinstance(column, DateColumn):
            return cls("date", time_zone=column.time_zone)
        return FLOAT32 if isinstance(column, np.ndarray) and column.dtype == np.float32 else NUMBER

    def cast_new_data(self, column: Column, name: str) -> Column:
        """Convert a column that the user supplied to this type. Numbers are not accepted as dates."""
        return (
            to_dates(column, self.time_zone, name) if self.kind == "date" else self.cast_column(column, name)
        )

    def cast_column(self, column: Column, name: str) -> Column:
        """Convert a column to this type. For dates, an array holds days since 1970, as a grid stores them."""
        if self.kind == "number":
            numbers = _cast_to_numbers(column, name)
            return (
                narrow_to_float32(numbers) if self.is_float32 and isinstance(numbers, np.ndarray) else numbers
            )
        if self.kind == "date" and isinstance(column, np.ndarray):
            return DateColumn(column.astype(float, copy=False), self.time_zone)
        if self.kind == "date":
            return to_dates(column, self.time_zone, name)
        categorical = to_categorical(column, integer_labels=True)
        if self.kind == "logical":
            return _cast_to_logical(categorical, name)
        categorical = replace(
            categorical, kind=cast(CategoricalKind, self.kind), ordered=self.ordered, name=name
        )
        return with_levels(categorical, self.levels) if self.levels else categorical


NUMBER = ColumnType("number")
FLOAT32 = ColumnType("number", is_float32=True)


def _cast_to_numbers(column: Column, name: str) -> Column:
    if isinstance(column, np.ndarray | LargeIntegerColumn):
        return column
    if isinstance(column, DateColumn):
        raise DataError(f"{name} holds dates, but it was numeric in the fit.")
    numbers = [parse_number(level) if isinstance(level, str) else level for level in column.levels]
    if not all(isinstance(number, int | float) for number in numbers):
        raise build_non_numeric_error(name, list(map(format_level, column.levels)), column.kind == "text")
    return map_levels_to_numbers(column, numbers)


def _cast_to_logical(column: CategoricalColumn, name: str) -> CategoricalColumn:
    indices = find_levels(column.levels, (False, True))
    if invalid := [
        repr(format_level(x)) for x, index in zip(column.levels, indices, strict=True) if index < 0
    ]:
        raise DataError(
            f"{name} was true or false in the fit, but here it holds {format_truncated_list(invalid)}."
        )
    codes = column.map_levels(indices, -1, np.int8)
    return build_logical_column(codes > 0, codes < 0)
