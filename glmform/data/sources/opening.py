"""Conversion of the user's `data` argument to a source of frames."""

import os
from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple

import narwhals as nw
import pandas as pd
from narwhals.dependencies import is_dask_dataframe, is_polars_lazyframe

from glmform.data.frames import Frame, as_frame
from glmform.data.sources.base import Source
from glmform.data.sources.memory import MemorySource
from glmform.errors import DataError, GLMWarning, emit_warning, format_truncated_list
from glmform.threads import get_available_threads
lazy from glmform.data.sources.dask_frame import DaskFrame
lazy from glmform.data.sources.discovery import resolve_path
lazy from glmform.data.sources.lazy import LazySource
lazy from glmform.data.sources.parquet import ParquetFiles
lazy from glmform.data.sources.polars_query import PolarsQuery
lazy from glmform.data.sources.table import LazyTable

# For these files, the error from `as_frame` names the function that reads them.
_OTHER_FORMAT_SUFFIXES = (".csv", ".tsv", ".txt", ".csv.gz", ".xlsx", ".xls", ".xlsm", ".ods")


class Data(NamedTuple):
    """A table's column names and its rows."""

    names: tuple[str, ...]
    frames: Source[Frame]

    def drop_other_columns(self, used: Collection[str]) -> Data:
        """Return data whose pickle has no values outside the `used` columns. Files remain references."""
        # Keep the data's order, which is the order of the terms that `.` expands to.
        names, source = tuple(name for name in self.names if name in used), self.frames
        if not (isinstance(source, LazySource) and isinstance(source.scanner, LazyTable)):
            return Data(names, source.map(lambda frame: frame.select_columns(names)))
        if (frame := source.scanner.extract_embedded_rows(names)) is None:
            return self
        return Data(names, MemorySource([frame], source.workers, source.progress))


def open_data(data: Any, threads: int | None, progress: bool | None = None) -> Data:
    """Take a snapshot of a table, or apply `threads` and `progress` to one that is already open."""
    threads = threads or get_available_threads()
    if isinstance(data, Data):
        if isinstance(data.frames, LazySource):
            return Data(data.names, replace(data.frames, workers=threads, progress=progress))
        (data,) = data.frames.collect_results(as_frame)
    elif (table := open_lazy_table(data)) is not None:
        return Data(table.names, LazySource(table, threads, progress))
    frame = as_frame(data)
    return Data(frame.names, MemorySource([frame], threads, progress))


def open_lazy_table(data: Any) -> LazyTable | None:
    """Return the lazy table that `data` refers to, or None if it is not a query or a Parquet path."""
    if isinstance(data, pd.DataFrame | dict):
        return None
    if isinstance(data, nw.LazyFrame):
        data = data.to_native()
    table: LazyTable
    if is_polars_lazyframe(data):
        table = PolarsQuery(data)
    elif is_dask_dataframe(data):
        table = DaskFrame(data)
    elif paths := _get_parquet_paths(data):
        table = ParquetFiles(paths)
        if table.skipped_paths:
            skipped = format_truncated_list(table.skipped_paths)
            hint = "Move them, or pass a pattern such as 'directory/**/*.parquet'."
            emit_warning(GLMWarning(f"Skipped files that are temporary or not Parquet: {skipped}. {hint}"))
    else:
        return None
    if not table.names:
        raise DataError("The data has no columns.")
    return table


def _get_parquet_paths(data: Any) -> list[str]:
    paths = data if isinstance(data, list | tuple) else [data]
    if not all(isinstance(path, str | os.PathLike) and os.fspath(path) for path in paths):
        return []
    has_other_format = any(os.fspath(path).lower().endswith(_OTHER_FORMAT_SUFFIXES) for path in paths)
    return [] if has_other_format else [resolve_path(path) for path in paths]
