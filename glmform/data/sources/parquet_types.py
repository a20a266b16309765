"""Column types that Parquet's own schema does not record: pandas' dtypes and those of partition keys."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import pandas as pd
lazy import pyarrow as pa

from glmform.data.frames import CategoricalColumn, Column
from glmform.data.frames.convert import from_arrow, to_column

type PandasType = dict[str, Any]
"""An entry of `columns` in a file's pandas metadata, or empty if there is none."""


def convert_column(values: pa.ChunkedArray, name: str, pandas_type: PandasType, is_unordered: bool) -> Column:
    """Convert a column that was read from Parquet to what the original frame would give.

    `is_unordered` means that the order of its dictionary, if it has one, is not a declared order of levels.
    """
    dtype_name, metadata = pandas_type.get("numpy_type", ""), pandas_type.get("metadata") or {}
    if dtype_name.startswith("period[") and values.null_count < len(values):
        ordinals = values.cast(pa.int64()).fill_null(pd.NaT.value).to_numpy()
        return to_column(pd.PeriodIndex.from_ordinals(ordinals, freq=pd.PeriodDtype(dtype_name).freq), name)
    if metadata.get("timezone") and pa.types.is_timestamp(values.type):  # INT96 and keys have no time zone.
        values = values.cast(pa.timestamp(values.type.unit, metadata["timezone"]))
    is_categorical = pandas_type.get("pandas_type") == "categorical"
    if is_categorical and classify_type(values.type) in ("numbers", "dates"):
        # Parquet stores a categorical that is not text as plain values, without the order of its levels.
        column = to_column(values.to_pandas(integer_object_nulls=True).astype("category"), name)
        is_unordered = True
    else:
        column = from_arrow(values, name)
    if isinstance(column, CategoricalColumn):
        column.name = name
        if is_unordered and column.kind != "logical":
            column.kind = "values" if is_categorical else "text"
    return column


@lru_cache(maxsize=64)
def classify_type(arrow_type: pa.DataType) -> str:
    """Return the class of compatible types that `arrow_type` belongs to, as error messages name it."""
    types = pa.types
    value_type = arrow_type.value_type if types.is_dictionary(arrow_type) else arrow_type
    classes = {
        "numbers": (types.is_integer, types.is_floating, types.is_decimal),
        "text": (types.is_string, types.is_large_string, types.is_string_view),
        "dates": (types.is_date, types.is_timestamp),
        "durations": (types.is_duration,),
    }
    matches = (name for name, predicates in classes.items() if any(test(value_type) for test in predicates))
    return next(matches, str(getattr(value_type, "storage_type", value_type)))


def parse_partition_values(texts: Sequence[str | None], pandas_type: PandasType) -> pa.Array:
    """Convert one partition key's values to the recorded type, or else to a type that loses nothing."""
    strings = pa.array(texts, pa.string())
    dtype_name = pandas_type.get("numpy_type", "").lower()
    if pandas_type.get("pandas_type") == "unicode" or dtype_name.startswith(("str", "large_str")):
        return strings
    if dtype_name.startswith("float"):
        with suppress(pa.ArrowInvalid):
            return strings.cast(pa.float32() if dtype_name.startswith("float32") else pa.float64())
    timestamp_types = [pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC")]
    for arrow_type in (pa.int64(), pa.uint64(), pa.float64(), pa.bool_(), pa.date32(), *timestamp_types):
        with suppress(pa.ArrowInvalid):
            values = strings.cast(arrow_type)
            if pandas_type.get("pandas_type") == "decimal" or _is_lossless(strings, values):
                return values
    return strings


def _is_lossless(strings: pa.Array, values: pa.Array) -> bool:
    """Check that distinct strings stay distinct, and that each number is written in a canonical form."""
    if len(values.unique()) < len(strings.unique()):
        return False
    if classify_type(values.type) == "dates":
        return True
    rows = zip(strings.to_pylist(), values.to_pylist(), values.cast(pa.string()).to_pylist(), strict=True)
    return all(
        text is None or (math.isfinite(value) and text.lower() in (str(value).lower(), arrow_text))
        for text, value, arrow_text in rows
    )
