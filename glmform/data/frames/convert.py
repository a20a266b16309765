"""Conversion of a numpy, pandas, Polars or Arrow column to an internal column type."""

import json
from typing import Any

import numpy as np
import pandas as pd
from narwhals.dependencies import is_polars_series, is_pyarrow_chunked_array
lazy import polars
lazy import pyarrow

from glmform.arrays import Array
from glmform.data.frames.columns import (
    CategoricalColumn,
    Column,
    build_logical_column,
    escape_surrogates,
    get_code_dtype,
)
from glmform.data.frames.dates import ONE_DAY, DateColumn
from glmform.data.frames.integers import LargeIntegerColumn, build_integer_column, may_be_rounded
from glmform.data.frames.objects import (
    build_text_column,
    build_unsupported_type_error,
    convert_list,
    convert_objects,
)

_PERIOD_EXTENSION = "pandas.period"


def to_column(values: Any, name: str) -> Column:
    """Convert a Series of any library, an array or a list. A contiguous numeric array is not copied."""
    if isinstance(values, pd.Series | pd.Index):
        values = values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array
    if isinstance(values, list):
        column = convert_list(values, name)
    elif isinstance(values, np.ndarray):
        column = _convert_numpy(values, name)
    elif isinstance(values, CategoricalColumn | DateColumn | LargeIntegerColumn):
        return values
    elif is_polars_series(values):
        column = _convert_polars(values, name)
    elif is_pyarrow_chunked_array(values):
        column = from_arrow(values, name)
    else:
        column = _convert_extension_array(values, name)
    if isinstance(column, CategoricalColumn):
        column.name = name
    return column


def _convert_numpy(values: Array, name: str) -> Column:
    if isinstance(values, np.ma.MaskedArray):
        return _convert_masked(values.data, np.ma.getmaskarray(values), name)
    kind = values.dtype.kind
    if kind in "fiu":
        is_half_or_extended = values.dtype.char in "eg"
        return np.ascontiguousarray(values, float if is_half_or_extended else values.dtype.newbyteorder("="))
    if kind == "b":
        return build_logical_column(np.ascontiguousarray(values))
    if kind == "M":
        return DateColumn.from_datetime64(values)
    if kind == "m":
        return values / ONE_DAY
    if kind in "OUST":
        return convert_objects(values.astype(object, copy=False), name)
    raise build_unsupported_type_error(name, values.dtype)


def _convert_masked(values: Array, missing: Array, name: str) -> Column:
    """Convert a copy of `values`, without reading those that are `missing`."""
    kind = values.dtype.kind
    if kind in "iu":
        return build_integer_column(np.where(missing, 0, values), missing)
    if kind == "b":
        return build_logical_column(values.copy(), missing)
    missing_value = (
        np.array("nan" if kind == "f" else "NaT", values.dtype) if kind in "fmM" else np.array(None)
    )
    return _convert_numpy(np.where(missing, missing_value, values), name)


def _convert_extension_array(values: Any, name: str) -> Column:
    dtype = values.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        levels = dtype.categories
        is_float32 = str(levels.dtype) in ("float32", "Float32")
        return CategoricalColumn(
            values.codes, _normalize_levels(levels.tolist(), is_float32), "category", bool(dtype.ordered)
        )
    if isinstance(dtype, pd.StringDtype):
        codes, distinct = values.factorize()
        return build_text_column(codes, np.asarray(distinct).tolist())
    if isinstance(dtype, pd.ArrowDtype):
        return from_arrow(pyarrow.chunked_array(pyarrow.array(values)), name)
    if isinstance(dtype, pd.DatetimeTZDtype):
        return DateColumn.from_timestamps(pd.DatetimeIndex(values))
    if isinstance(dtype, pd.PeriodDtype):
        return DateColumn.from_timestamps(pd.DatetimeIndex(values.to_timestamp()))
    if isinstance(values, pd.arrays.IntegerArray | pd.arrays.FloatingArray | pd.arrays.BooleanArray):
        filled = values.to_numpy(dtype.numpy_dtype, na_value=dtype.type(0))
        return _convert_masked(filled, values.isna(), name)
    return _convert_numpy(np.asarray(values), name)


def _normalize_levels(levels: list[Any], is_float32: bool) -> tuple[Any, ...]:
    """Return declared levels as they print: float32 as its shortest decimal, and text as valid Unicode."""
    if is_float32:
        return tuple(level and float(str(np.float32(level))) for level in levels)
    return tuple(escape_surrogates(level) if isinstance(level, str) else level for level in levels)


def _convert_periods(ordinals: Array, missing: Array, frequency: str) -> DateColumn:
    periods = pd.PeriodIndex.from_ordinals(ordinals, freq=frequency)
    return DateColumn(np.where(missing, np.nan, DateColumn.from_timestamps(periods.to_timestamp()).days))


def _convert_polars(series: Any, name: str) -> Column:
    dtype = series.dtype
    if dtype in (polars.Enum, polars.Categorical, polars.String):
        return _convert_polars_text(series)
    if dtype.is_nested():
        raise build_unsupported_type_error(name, dtype)
    if dtype.is_extension():
        series = series.ext.storage()
        if dtype.ext_name() != _PERIOD_EXTENSION:
            return _convert_polars(series, name)
        frequency = json.loads(dtype.ext_metadata())["freq"]
        return _convert_periods(series.fill_null(0).to_numpy(), series.is_null().to_numpy(), frequency)
    if dtype in (polars.Decimal, polars.Int128, polars.UInt128):
        # Through text, since a direct cast of a decimal can miss the nearest float.
        floats = series.cast(polars.String).cast(polars.Float64).to_numpy()
        return convert_list(series.to_list(), name) if may_be_rounded(floats) else floats
    if dtype == polars.Boolean or (dtype.is_integer() and series.has_nulls()):
        filled = series.fill_null(strategy="zero").to_numpy()
        return _convert_masked(filled, series.is_null().to_numpy(), name)
    if dtype == polars.Datetime:
        return DateColumn.from_datetime64(series.to_numpy(), dtype.time_zone)
    return _convert_numpy(series.to_numpy(), name)


def _convert_polars_text(series: Any) -> CategoricalColumn:
    if series.dtype == polars.Enum:
        levels = tuple(series.dtype.categories)
        codes = _get_polars_codes(series).astype(get_code_dtype(len(levels)))
        return CategoricalColumn(codes, levels, "category", ordered=True)
    distinct = series.unique().drop_nulls()
    levels = tuple(distinct.to_list())
    if series.dtype == polars.String:
        return build_text_column(_get_polars_codes(series.cast(polars.Enum(levels))), levels)
    # A Categorical shares its codes with other columns and declares no order, so it is sorted as text is.
    shared_codes = _get_polars_codes(distinct)
    level_indices = np.full(int(shared_codes.max(initial=0)) + 2, -1, get_code_dtype(len(levels)))
    level_indices[shared_codes] = np.arange(len(levels))
    return CategoricalColumn(level_indices.take(_get_polars_codes(series)), levels, "values")


def _get_polars_codes(series: Any) -> Array:
    """Return the physical codes of an Enum or a Categorical, with -1 for missing."""
    codes = series.to_physical()
    return (codes.cast(int).fill_null(-1) if codes.has_nulls() else codes).to_numpy()


def from_arrow(values: pyarrow.ChunkedArray, name: str) -> Column:
    """Convert a chunked Arrow array."""
    arrow_type, types = values.type, pyarrow.types
    if isinstance(arrow_type, pyarrow.BaseExtensionType):
        return _convert_arrow_extension(values, name)
    if types.is_string(arrow_type) or types.is_large_string(arrow_type) or types.is_string_view(arrow_type):
        column = _convert_arrow_dictionary(values.dictionary_encode())
        return CategoricalColumn(column.codes, column.levels, "text")
    if types.is_dictionary(arrow_type):
        return _convert_arrow_dictionary(values)
    if types.is_nested(arrow_type):
        raise build_unsupported_type_error(name, arrow_type)
    if types.is_decimal(arrow_type):
        # Through text, since a direct cast can miss the nearest float, and then `x == 0.3` would fail.
        floats = values.cast(pyarrow.string()).cast(pyarrow.float64()).to_numpy()
        return convert_list(values.to_pylist(), name) if may_be_rounded(floats) else floats
    if types.is_boolean(arrow_type) or (types.is_integer(arrow_type) and values.null_count):
        filled = values.fill_null(False if types.is_boolean(arrow_type) else 0).to_numpy()
        return _convert_masked(filled, values.is_null().to_numpy(), name)
    if types.is_timestamp(arrow_type):
        return DateColumn.from_datetime64(values.to_numpy(), arrow_type.tz)
    return _convert_numpy(values.to_numpy(), name)


def _convert_arrow_extension(values: pyarrow.ChunkedArray, name: str) -> Column:
    if values.type.extension_name != _PERIOD_EXTENSION:
        return convert_list(values.to_pylist(), name)
    ordinals = values.cast(pyarrow.int64())
    return _convert_periods(ordinals.fill_null(0).to_numpy(), values.is_null().to_numpy(), values.type.freq)


def _convert_arrow_dictionary(values: pyarrow.ChunkedArray) -> CategoricalColumn:
    value_type, ordered = values.type.value_type, values.type.ordered
    # The union of the chunks' dictionaries may overflow their own index type.
    widened = values.cast(pyarrow.dictionary(pyarrow.int32(), value_type, ordered))
    encoded = widened.unify_dictionaries().combine_chunks()
    levels = encoded.dictionary.to_pylist()
    if pyarrow.types.is_floating(value_type):
        levels = [None if level != level else level for level in levels]
        levels = _normalize_levels(levels, value_type == pyarrow.float32())
    codes = encoded.indices.fill_null(-1).to_numpy().astype(get_code_dtype(len(levels)))
    column = CategoricalColumn(codes, tuple(levels), "category", ordered)
    return _drop_null_level(column) if None in levels else column


def _drop_null_level(column: CategoricalColumn) -> CategoricalColumn:
    levels = tuple(dict.fromkeys(level for level in column.levels if level is not None))
    indices = {level: index for index, level in enumerate(levels)}
    codes = column.map_levels([indices.get(level, -1) for level in column.levels], -1, column.codes.dtype)
    return CategoricalColumn(codes, levels, column.kind, column.ordered)
