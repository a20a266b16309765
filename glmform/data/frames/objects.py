"""Type inference for columns of Python objects."""

import datetime
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import compress
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from glmform.arrays import Array
from glmform.data.frames.columns import (
    HASH_SIZE_HINT,
    CategoricalColumn,
    Column,
    build_logical_column,
    escape_surrogates,
    get_code_dtype,
)
from glmform.data.frames.dates import ONE_DAY, DateColumn, get_time_zone_name
from glmform.data.frames.integers import (
    LargeIntegerColumn,
    build_integer_column,
    build_numeric_column,
    may_be_rounded,
)
from glmform.errors import DataError

_MAX_SHORT_LIST_LENGTH = 64


def convert_list(values: list[Any], name: str) -> Column:
    """Convert a list. A short one skips pandas' inference, which costs more than a one-row prediction."""
    if len(values) <= _MAX_SHORT_LIST_LENGTH:
        types = set(map(type, values))
        if types == {str}:
            codes = {text: code for code, text in enumerate(dict.fromkeys(values))}
            return build_text_column(np.array([codes[text] for text in values]), list(codes))
        if types <= {float, int} and all(type(value) is float or abs(value) < 2**53 for value in values):
            return np.array(values)
    return convert_objects(np.fromiter(values, object, len(values)), name)


def convert_objects(values: Array, name: str) -> Column:
    """Convert an array of dtype object, by the types of its distinct values."""
    if (inferred_type := pd.api.types.infer_dtype(values)) in ("floating", "mixed-integer-float"):
        missing = pd.isna(values)
        is_float32 = all(type(value) is np.float32 for value in compress(values, ~missing))
        with suppress(OverflowError):  # reported by the general path below
            floats = np.where(missing, np.nan, values).astype(np.float32 if is_float32 else float)
            if inferred_type == "floating" or not may_be_rounded(floats):
                return floats
    try:
        codes, distinct = pd.factorize(values, size_hint=HASH_SIZE_HINT)
    except TypeError:
        raise build_unsupported_type_error(name, "lists or other containers") from None
    if set(map(type, distinct)) == {str}:
        return build_text_column(codes, distinct.tolist())
    return _infer_type(CategoricalColumn(codes, tuple(distinct), "text"), name)


def _infer_type(column: CategoricalColumn, name: str) -> Column:
    levels, types = column.levels, set(map(type, column.levels))

    def are_all(*expected_types: type) -> bool:
        return bool(types) and all(issubclass(level_type, expected_types) for level_type in types)

    if are_all(bool, np.bool_):
        return build_logical_column(column.map_levels(levels, False, bool), column.codes < 0)
    if are_all(datetime.timedelta, np.timedelta64):
        return column.map_levels(pd.to_timedelta(list(levels)).to_numpy() / ONE_DAY, np.nan, float)
    if not types or are_all(Real, Decimal, np.bool_):
        try:
            return map_levels_to_numbers(column, levels)
        except OverflowError:
            raise build_unsupported_type_error(name, "integers beyond 1e308") from None
    if are_all(datetime.date, np.datetime64, pd.Period):
        dates = _convert_dates(levels, name)
        return DateColumn(column.map_levels(dates.days, np.nan, float), dates.time_zone)
    if any(issubclass(level_type, complex | tuple) for level_type in types):
        raise build_unsupported_type_error(name, "complex numbers or tuples")
    codes, texts = pd.factorize(np.array(list(map(_format_object, levels)), object))
    return build_text_column(column.map_levels(codes, -1, np.int32), texts.tolist())


def map_levels_to_numbers(column: CategoricalColumn, numbers: Sequence[float | None]) -> Column:
    """Return each row's entry of `numbers`, which has one per level. Large integers stay exact."""
    values = build_numeric_column([*numbers, None])[column.codes]
    if isinstance(values, LargeIntegerColumn):
        return build_integer_column(values.values, values.missing)
    return values


def _convert_dates(values: Sequence[Any], name: str) -> DateColumn:
    """Convert dates, times and periods. Times in several zones are shown in UTC."""
    zones = {zone and get_time_zone_name(zone) for zone in (getattr(v, "tzinfo", None) for v in values)}
    if None in zones and len(zones) > 1:
        raise DataError(f"{name!r} mixes times with and without a time zone. Give all of them one, or none.")
    starts = [value.start_time if isinstance(value, pd.Period) else value for value in values]
    instants = pd.to_datetime(starts, utc=True).tz_convert(None).to_numpy()
    return DateColumn.from_datetime64(instants, zones.pop() if len(zones) == 1 else "UTC")


def _format_object(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def build_text_column(codes: Array, levels: Sequence[str]) -> CategoricalColumn:
    """Build a text column from its distinct values and each row's index among them."""
    escaped = tuple(levels if "".join(levels).isascii() else map(escape_surrogates, levels))
    return CategoricalColumn(codes.astype(get_code_dtype(len(levels))), escaped, "text")


def build_unsupported_type_error(name: str, value_type: object) -> DataError:
    """Build the error for a column whose values are of `value_type`."""
    return DataError(
        f"{name!r} holds {value_type}, which a model cannot use. "
        "Each value must be a number, text, a logical or a date."
    )
