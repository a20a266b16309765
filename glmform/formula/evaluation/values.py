"""The types that an expression can yield, and R's coercion rules between them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from glmform.arrays import Array
from glmform.data.frames import CategoricalColumn, Column, DateColumn, LargeIntegerColumn
from glmform.data.frames.columns import HASH_SIZE_HINT, build_logical_column, get_code_dtype
from glmform.data.frames.integers import MAX_FLOAT_INTEGER, build_numeric_column, has_large_integers
from glmform.data.frames.objects import convert_list
from glmform.design import BasisColumns
from glmform.errors import FormulaError
from glmform.formula.evaluation.levels import format_level, shorten_float32
from glmform.formula.evaluation.text import build_non_numeric_error

_SECONDS_PER_DAY = 86_400


@dataclass(slots=True, eq=False)
class Matrix:
    """Several numeric columns, and the suffix that each adds to the variable's name."""

    columns: tuple[Array, ...]
    suffixes: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.columns[0])

    def __getitem__(self, rows: Array | slice) -> Matrix:
        return Matrix(tuple(column[rows] for column in self.columns), self.suffixes)


class BasisMatrix(Matrix):
    """A spline basis. Its `columns` are evaluated on first use, which a design matrix avoids."""

    def __init__(self, basis_columns: BasisColumns) -> None:
        self.basis_columns = basis_columns
        self.suffixes = tuple(map(str, range(1, len(basis_columns) + 1)))

    @cached_property
    def columns(self) -> tuple[Array, ...]:  # type: ignore[override]
        return tuple(self.basis_columns)

    def __len__(self) -> int:
        return len(self.basis_columns.covariates[0])

    def __getitem__(self, rows: Array | slice) -> BasisMatrix:
        return BasisMatrix(self.basis_columns.select_rows(rows))

    def __reduce__(self) -> tuple[type[BasisMatrix], tuple[BasisColumns]]:
        return BasisMatrix, (self.basis_columns,)


type Value = Column | Matrix


def build_matrix(columns: Sequence[Array] | Array, suffixes: Iterable[str] | None = None) -> Array | Matrix:
    """Combine columns, numbered from 1 unless named. As in R, a single column gets no suffix."""
    if len(columns) == 1:
        return columns[0]
    return Matrix(tuple(columns), tuple(suffixes or map(str, range(1, len(columns) + 1))))


def build_basis_matrix(columns: BasisColumns) -> Array | Matrix:
    """Return the value of a spline basis. As in R, a single column gets no suffix."""
    return columns[0] if len(columns) == 1 else BasisMatrix(columns)


def get_stored_columns(matrix: Matrix) -> tuple[Array, ...]:
    """Return arrays that are missing or infinite where `matrix` is, without evaluating a basis."""
    return matrix.basis_columns.covariates if isinstance(matrix, BasisMatrix) else matrix.columns


def is_text_or_factor(value: Value) -> bool:
    """Return whether `value` is categorical and not logical."""
    return isinstance(value, CategoricalColumn) and value.kind != "logical"


def to_numeric(value: Value) -> Array:
    """Return one numeric array, keeping its dtype."""
    if isinstance(value, np.ndarray):
        return value
    if isinstance(value, DateColumn):
        return value.days
    if isinstance(value, LargeIntegerColumn):
        return value.astype(float)
    if isinstance(value, Matrix):
        raise FormulaError(f"One column is needed, not {len(value.suffixes)}.")
    if value.kind == "logical":
        return value.codes if value.codes.min(initial=0) == 0 else value.map_levels((0, 1), np.nan, float)
    if not value.levels:
        return np.full(len(value), np.nan)
    labels = list(map(format_level, value.levels))
    raise build_non_numeric_error(value.name or "the value", labels, value.kind == "text")


def to_float64(value: Value) -> Array:
    """Return one float64 array, in which no product of small integers can overflow."""
    return to_numeric(value).astype(float, copy=False)


def to_exact_numbers(value: Value) -> Array:
    """Return Python numbers in an object array, with NaN for missing. Large integers stay exact."""
    return (value if isinstance(value, LargeIntegerColumn) else to_numeric(value)).astype(object)


def to_boolean(value: Value) -> CategoricalColumn:
    """Return a logical column. A number is true unless it is zero."""
    if isinstance(value, CategoricalColumn) and value.kind == "logical":
        return value
    x = to_numeric(value)
    return build_logical_column(x != 0, np.isnan(x))


def to_categorical(value: Value, integer_labels: bool = False) -> CategoricalColumn:
    """Dictionary-encode a column. With `integer_labels`, 100000 is labelled in full, not as 1e+05."""
    if isinstance(value, CategoricalColumn):
        return value
    if isinstance(value, DateColumn):
        codes, seconds = pd.factorize(np.round(value.days * _SECONDS_PER_DAY), size_hint=HASH_SIZE_HINT)
        levels = _convert_date_levels(seconds, value.time_zone)
    elif isinstance(value, LargeIntegerColumn):
        codes, distinct = _factorize_large_integers(value)
        levels = _convert_numeric_levels(distinct, integer_labels)
    else:
        codes, distinct = pd.factorize(to_numeric(value), size_hint=HASH_SIZE_HINT)
        levels = _convert_numeric_levels(distinct, integer_labels)
    return CategoricalColumn(codes.astype(get_code_dtype(len(levels))), tuple(levels), "values")


def factorize_numbers(value: Value) -> tuple[Array, Array]:
    """Return codes and distinct values, in a dtype that stays exact when partitions are concatenated."""
    if isinstance(value, LargeIntegerColumn):
        codes, distinct = _factorize_large_integers(value)
    else:
        codes, distinct = pd.factorize(to_numeric(value))
    fits_int64 = float(np.abs(distinct).max(initial=0)) < 2**63 and (distinct % 1 == 0).all()
    return codes, distinct.astype(np.int64 if fits_int64 else float if distinct.dtype.kind == "f" else object)


def _factorize_large_integers(column: LargeIntegerColumn) -> tuple[Array, Array]:
    codes = np.full(len(column), -1)
    codes[~column.missing], distinct = pd.factorize(column.values[~column.missing], size_hint=HASH_SIZE_HINT)
    return codes, distinct


def _convert_date_levels(seconds: Array, time_zone: str | None) -> list[Any]:
    if time_zone is None:
        return seconds.astype("datetime64[s]").tolist()
    return DateColumn(seconds / _SECONDS_PER_DAY, time_zone).to_timestamps("s").tolist()


def _convert_numeric_levels(distinct: Array, integer_labels: bool) -> list[float]:
    numbers = (
        list(map(shorten_float32, distinct.tolist())) if distinct.dtype == np.float32 else distinct.tolist()
    )
    if integer_labels:
        return [int(number) if number % 1 == 0 and abs(number) < 1e19 else number for number in numbers]
    return list(map(_to_float_if_exact, numbers))


def _to_float_if_exact(number: float) -> float:
    return number if abs(number) > MAX_FLOAT_INTEGER else float(number)


def get_missing_mask(value: Value) -> Array:
    """Return the mask of the rows with a missing value."""
    if isinstance(value, CategoricalColumn):
        return value.codes < 0
    if isinstance(value, Matrix):
        return np.logical_or.reduce([np.isnan(column) for column in get_stored_columns(value)])
    return value.missing if isinstance(value, LargeIntegerColumn) else np.isnan(to_numeric(value))


def is_finite(value: Value) -> bool:
    """Return whether every row has a finite value."""
    if isinstance(value, np.ndarray):
        return value.dtype.kind != "f" or bool(np.isfinite(value).all())
    if isinstance(value, CategoricalColumn):
        return bool(value.codes.min(initial=0) == 0)
    return all(
        map(is_finite, get_stored_columns(value) if isinstance(value, Matrix) else [to_numeric(value)])
    )


def to_items(value: Value) -> tuple[Any, ...]:
    """Return a short value as Python numbers, strings and booleans, with None for missing.

    Dates are in days since 1970. Numbers are floats, except for integers beyond 2**53.
    """
    if isinstance(value, CategoricalColumn):
        return tuple(value.map_levels(value.levels, None, object))
    numbers = to_exact_numbers(value) if has_large_integers(value) else to_float64(value)
    return tuple(None if number != number else _to_float_if_exact(number) for number in numbers.tolist())


def to_setting(value: Value) -> tuple[Any, ...]:
    """Return a constant argument as `to_items` does, but with timestamps for dates."""
    if isinstance(value, DateColumn):
        return tuple(None if pd.isna(timestamp) else timestamp for timestamp in value.to_timestamps())
    if isinstance(value, np.ndarray) and value.dtype == np.float32:
        return tuple(item and shorten_float32(item) for item in to_items(value))
    return to_items(value)


def from_items(items: Sequence[Any]) -> Column:
    """Combine Python values. As in R's `c()`, text takes precedence over numbers, and those over logicals."""
    present = [item for item in items if item is not None]
    if all(isinstance(item, bool) for item in present):
        codes = [-1 if item is None else item for item in items]
        return CategoricalColumn(np.array(codes, np.int8), (False, True), "logical")
    if all(isinstance(item, int | float) for item in present):
        return build_numeric_column(items)
    if all(isinstance(item, pd.Timestamp) for item in present):
        return convert_list(list(items), "c()")
    indices = {label: index for index, label in enumerate(dict.fromkeys(map(format_level, present)))}
    codes = [-1 if item is None else indices[format_level(item)] for item in items]
    return CategoricalColumn(np.array(codes, get_code_dtype(len(indices))), tuple(indices), "text")
