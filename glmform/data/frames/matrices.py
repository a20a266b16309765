"""Two-dimensional arrays as data. Column j of the array `X` is the ordinary column named `X[, j]`."""

import re
from collections.abc import Collection, Container, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from glmform.errors import DataError

_COLUMN_NAME = re.compile(r'(.+?)\[, (\d+|".*")\]', re.DOTALL)


def split_matrix(values: object, name: str) -> dict[str, Any]:
    """Return the columns of a 2-D array or a DataFrame by name, or nothing if it has fewer than two."""
    if not isinstance(values, np.ndarray | pd.DataFrame) or values.ndim != 2 or values.shape[1] < 2:
        return {}
    columns: list[Any]
    keys: Iterable[object] = range(1, values.shape[1] + 1)
    if isinstance(values, pd.DataFrame):
        columns = [column for _, column in values.items()]
        if values.columns.is_unique and not isinstance(values.columns, pd.RangeIndex):
            keys = [f'"{key}"' for key in values.columns]
    else:
        columns = list(np.asarray(values).T if isinstance(values, np.matrix) else values.T)
    return {f"{name}[, {key}]": column for key, column in zip(keys, columns, strict=True)}


def expand_matrices(mapping: Mapping[Any, Any]) -> dict[Any, Any]:
    """Return `mapping` with each two-dimensional value replaced by its columns."""
    expanded: dict[Any, Any] = {}
    for key, values in mapping.items():
        expanded |= split_matrix(values, str(key)) or {key: values}
    return expanded


def validate_matrix_widths(required: Collection[str], available: Container[str]) -> None:
    """Raise if a matrix among the `available` columns is wider than the one that the `required` ones form."""
    for column_name in required:
        name, suffix = parse_matrix_column_name(column_name)
        if suffix.isdecimal() and suffix != "1":
            next_column = f"{name}[, {int(suffix) + 1}]"
            if next_column in available and next_column not in required:
                raise DataError(f"{name} had {suffix} columns in the fit, but has more in the new data.")


def parse_matrix_column_name(column_name: str) -> tuple[str, str]:
    """Return the matrix's name and the column's suffix in coefficient names, or two empty strings."""
    match = _COLUMN_NAME.fullmatch(column_name)
    return (match[1], match[2].removeprefix('"').removesuffix('"')) if match else ("", "")
