"""A snapshot of the user's table, whose columns are converted on first use."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from glmform.arrays import Array
from glmform.data.frames.columns import CategoricalColumn, Column
from glmform.data.frames.convert import to_column
from glmform.data.frames.dates import DateColumn
from glmform.data.frames.integers import LargeIntegerColumn
from glmform.data.frames.matrices import expand_matrices
from glmform.errors import DataError, format_truncated_list

_POSITIONAL_HINT = "Pass its .to_numpy() to match by position instead."
# Up to this size, copying a pandas frame is faster than finding its categorical columns.
_MAX_COPIED_ENTRIES = 20_000


class Frame:
    """Named columns of equal length, isolated from later changes to the user's table.

    `table[key]` must give a column that `to_column` accepts. Without an `index`, rows are labelled by
    position, counting from `first_row`.
    """

    def __init__(
        self, table: Any, keys: Sequence[Any], size: int, index: pd.Index | None = None, first_row: int = 0
    ) -> None:
        self.names: tuple[str, ...] = tuple(map(str, keys))
        self._table = table
        self._keys = dict(zip(self.names, keys, strict=True))
        self._size = size
        self._index = index
        self._first_row = first_row
        self._converted: dict[str, Column] = {}

    def __len__(self) -> int:
        return self._size

    def __contains__(self, name: object) -> bool:
        return name in self._keys

    @property
    def index(self) -> pd.Index:
        """The row labels: the pandas index, or else the row positions."""
        if self._index is None:
            return pd.RangeIndex(self._first_row, self._first_row + self._size)
        return self._index

    def get_column(self, name: str) -> Column:
        """Return a column as an internal column type."""
        column = self._converted.get(name)
        if column is None:
            if len(self._keys) < len(self.names) and self.names.count(name) > 1:
                raise DataError(
                    f"The data has {self.names.count(name)} columns named {name!r}. "
                    "Rename or drop the duplicates."
                )
            column = self._converted[name] = to_column(self._table[self._keys[name]], name)
        return column

    def select_columns(self, names: Iterable[str]) -> Frame:
        """Return a frame with the columns `names`, and no reference to the others."""
        columns = {name: self.get_column(name) for name in names}
        return Frame(columns, list(columns), self._size, self._index, self._first_row)

    def select_rows(self, indices: Array) -> Frame:
        """Return a frame of the rows at `indices`. A column is gathered when it is first read."""
        return Frame(_RowSelection(self, indices), self.names, len(indices), self.index[indices])

    def with_columns(self, columns: Mapping[str, Any]) -> Frame:
        """Return a frame with `columns` replaced or added. A scalar is broadcast to all rows."""
        keys = [*map(self._keys.get, self.names), *(name for name in columns if name not in self)]
        frame = Frame(self._table, keys, self._size, self._index, self._first_row)
        frame._converted = self._converted | {
            name: self.align_values(new, name) for name, new in columns.items()
        }
        return frame

    def align_values(self, values: Any, name: str) -> Column:
        """Snapshot `values` as a column. A Series is matched with a pandas index, all else by position."""
        if is_scalar(values):
            return to_column([values], name)[np.zeros(self._size, np.intp)]
        values = snapshot_values(values, name)
        if isinstance(values, pd.Series) and self._index is not None:
            values = _reindex_series(values, self._index, name)
        elif isinstance(values, pd.Series) and _is_shuffled_range(values.index):
            raise DataError(
                f"{name} is a Series whose index is out of order, but the data has no index to match it "
                f"with. {_POSITIONAL_HINT} To match its labels with row positions, pass its .sort_index()."
            )
        column = to_column(values, name)
        if len(column) != self._size:
            raise DataError(
                f"{name} has {len(column):,} values, but the data has {self._size:,} rows. "
                "Give one value for each row, including rows with missing values."
            )
        return column


class _RowSelection:
    """The table behind `Frame.select_rows`."""

    def __init__(self, frame: Frame, indices: Array) -> None:
        self.frame, self.indices = frame, indices

    def __getitem__(self, name: str) -> Column:
        return self.frame.get_column(name)[self.indices]


class _PandasSnapshot:
    """Relies on copy-on-write, except for categorical codes, which `.values` exposes as writable."""

    def __init__(self, data: pd.DataFrame, names: list[str]) -> None:
        is_small = len(data) * len(names) <= _MAX_COPIED_ENTRIES
        self.table = data.copy(deep=is_small)
        # pandas selects a column a third faster by an integer label than by a string.
        self.table.columns = pd.RangeIndex.from_range(range(len(names)))
        self.labels = {name: label for label, name in enumerate(names)}
        self.copies = {
            label: self.table[label].array.copy()
            for label, dtype in enumerate(() if is_small else self.table.dtypes.tolist())
            if isinstance(dtype, pd.CategoricalDtype)
        }

    def __getitem__(self, name: str) -> object:
        label = self.labels[name]
        return self.copies[label] if label in self.copies else self.table[label]


def as_frame(data: object, first_row: int = 0) -> Frame:
    """Snapshot a pandas, Polars, Arrow or narwhals table, a dict of columns or a list of records."""
    if isinstance(data, Frame):
        return data
    if isinstance(data, pd.DataFrame):
        return _snapshot_pandas(data)
    if isinstance(data, Mapping):
        return _snapshot_mapping(data, first_row)
    if isinstance(data, list | tuple) and data and all(isinstance(record, Mapping) for record in data):
        keys = dict.fromkeys(key for record in data for key in record)
        columns = {key: [record.get(key) for record in data] for key in keys}
        return Frame(columns, list(columns), len(data), None, first_row)
    try:
        table = nw.from_native(data, eager_only=True, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise DataError(f"The data has duplicate column names. Rename or drop them. {error}") from None
    if not isinstance(table, nw.DataFrame):
        raise _build_unsupported_data_error(data)
    if table.implementation.is_pandas_like():
        return _snapshot_pandas(table.to_pandas())
    return Frame(table.clone().to_native(), table.columns, len(table), None, first_row)


def is_scalar(value: object) -> bool:
    """Return whether `value` is one value rather than a collection."""
    return not isinstance(value, list) and (value is None or pd.api.types.is_scalar(value))


def snapshot_values(values: Any, name: str) -> Any:
    """Return a column-like object in a form that `to_column` accepts and that the user cannot change."""
    if isinstance(values, list | tuple | range):
        return list(values)
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]  # so that it is matched by index, as a Series is
    if isinstance(values, pd.Series | pd.Index):
        return values.copy(deep=not isinstance(values.dtype, np.dtype))
    if isinstance(values, CategoricalColumn | DateColumn | LargeIntegerColumn):
        return values
    if isinstance(values, pd.api.extensions.ExtensionArray):
        return values.copy()
    if not isinstance(values, np.ndarray):
        if (pyarrow := nw.dependencies.get_pyarrow()) and isinstance(values, pyarrow.Array):
            return pyarrow.chunked_array([values])
        series = nw.from_native(values, series_only=True, pass_through=True)
        if isinstance(series, nw.Series) and series.implementation.is_pandas_like():
            return snapshot_values(series.to_pandas(), name)
        if isinstance(series, nw.Series):
            return series.alias(name).to_native()
    if hasattr(values, "__dask_graph__"):  # numpy would collect all its rows in this process
        raise DataError(f"{name} is a Dask collection. Store it as a column of the data, and give its name.")
    array = np.array(values, subok=isinstance(values, np.ma.MaskedArray))
    if array.ndim == 0 or array.size != len(array):
        actual = f"an array of shape {array.shape}" if array.ndim else f"a {type(values).__name__}"
        raise DataError(f"{name} must be one column of values, not {actual}.")
    return array.reshape(-1)


def _snapshot_pandas(data: pd.DataFrame) -> Frame:
    names = list(map(str, data.columns))
    snapshot = _PandasSnapshot(data, names)
    return Frame(snapshot, names, len(data), snapshot.table.index)


def _snapshot_mapping(data: Mapping[Any, Any], first_row: int) -> Frame:
    data = expand_matrices(data)
    columns = {
        key: snapshot_values(values, str(key)) for key, values in data.items() if not is_scalar(values)
    }
    size = len(next(iter(columns.values()))) if columns else min(len(data), 1)
    for key, values in columns.items():
        if len(values) != size:
            raise DataError(
                f"The columns differ in length: {next(iter(columns))!r} has {size:,} values "
                f"and {key!r} has {len(values):,}."
            )
    series = {key: values for key, values in columns.items() if isinstance(values, pd.Series)}
    index = None
    for key, values in series.items():
        index = values.index if index is None else index
        if len(series) < len(columns) and not values.index.equals(index):
            raise DataError(
                f"The Series {next(iter(series))!r} and {key!r} have different indexes, so the row order of "
                "the columns without an index is ambiguous. Give all columns as Series, or all as arrays."
            )
        columns[key] = _reindex_series(values, index, str(key))
    if len(columns) < len(data):
        columns = {key: columns[key] if key in columns else [data[key]] * size for key in data}
    return Frame(columns, list(columns), size, index, first_row)


def _is_shuffled_range(index: pd.Index) -> bool:
    """Return whether the labels are the row positions in another order, so that both matchings apply."""
    if index.dtype.kind not in "iu" or index.is_monotonic_increasing:
        return False
    return index.is_unique and index.min() == 0 and index.max() == len(index) - 1


def _reindex_series(series: pd.Series, index: pd.Index, name: str) -> pd.Series:
    if series.index.equals(index):
        return series
    if not series.index.is_unique or series.index.nlevels != index.nlevels:
        raise DataError(
            f"{name} is a Series whose index cannot be matched with the data's: "
            f"it has duplicate labels or other levels. {_POSITIONAL_HINT}"
        )
    positions = series.index.get_indexer(index)
    if (positions < 0).any():
        unmatched = index[positions < 0]
        raise DataError(
            f"{name} is a Series whose index lacks the data's rows "
            f"{format_truncated_list(unmatched[:5], len(unmatched))}. {_POSITIONAL_HINT}"
        )
    return series.take(positions)


def _build_unsupported_data_error(data: object) -> DataError:
    expected = (
        "data must be a pandas, Polars or Dask frame, an Arrow table, a dict of columns, "
        "a list of dicts or Parquet files"
    )
    if isinstance(data, str | os.PathLike):
        path = str(data)[:200]
        reader = "read_excel" if path.lower().endswith((".xlsx", ".xls", ".xlsm", ".ods")) else "read_csv"
        return DataError(
            f"{expected}, not the path {path!r}. Read the file first: data=pandas.{reader}({path!r})."
        )
    if isinstance(data, pd.Series):
        return DataError(
            f"{expected}, not a Series. Use .to_frame() for one column, or .to_dict() for one row."
        )
    if isinstance(data, list) and not data:
        return DataError(f"{expected}, not an empty list.")
    hint = " Name its columns with pandas.DataFrame(...)." if isinstance(data, list | np.ndarray) else ""
    return DataError(f"{expected}, not {type(data).__name__}.{hint}")
