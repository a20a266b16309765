"""Parquet files, read by pyarrow."""

import glob
import os
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from importlib.util import find_spec
from itertools import islice
from typing import NamedTuple

lazy import pyarrow as pa
lazy from pyarrow import parquet

from glmform.data.frames import Frame
from glmform.data.sources.checksums import FLOAT64_TOLERANCE, build_changed_error
from glmform.data.sources.discovery import DataFile, discover_files, resolve_path
from glmform.data.sources.parquet_types import (
    PandasType,
    classify_type,
    convert_column,
    parse_partition_values,
)
from glmform.data.sources.scan import Scan, ScanResult
from glmform.data.sources.spill import SpillFile
from glmform.data.sources.stream import Batch, StreamedTable, choose_batch_size
from glmform.data.sources.table import RowFunction, add_error_location
from glmform.errors import DataError

MAX_THREADED_COLUMN_COUNT = 40
_READER_OPTIONS = {
    # With a buffer, pyarrow reads one page at a time, so memory does not depend on the row group size.
    "buffer_size": 2**16,
    "pre_buffer": False,
    "page_checksum_verification": True,
    # Nanoseconds, the default, silently overflow outside the years 1677 to 2262.
    "coerce_int96_timestamp_unit": "us",
}


class _Footer(NamedTuple):
    """What a file's footer records. `names` omits the columns in which pandas or Dask stored an index."""

    names: list[str]
    row_count: int
    float_columns: set[str]
    unordered_columns: set[str]
    pandas_types: dict[str, PandasType]


class ParquetFiles(StreamedTable):
    """Files with the same columns, plus a column for each Hive partition key."""

    has_version_metadata = True

    def __init__(self, paths: Sequence[str]) -> None:
        if find_spec("pyarrow") is None:
            raise ImportError(
                "Parquet data needs pyarrow: pip install pyarrow, or in glmform's source directory, "
                "pip install '.[parquet]'."
            )
        self.paths = paths
        self.files, self.skipped_paths = discover_files(paths)
        footers = list(map(_read_footer, self.files))
        self.row_count = sum(footer.row_count for footer in footers)
        self._pandas_types = {n: entry for footer in footers for n, entry in footer.pandas_types.items()}
        self._unordered_columns = set().union(*(footer.unordered_columns for footer in footers))
        self._type_classes: dict[str, tuple[str, str]] = {}
        self._partition_values = {
            name: parse_partition_values(
                [file.partition_values.get(name) for file in self.files], self._pandas_types.get(name, {})
            )
            for name in dict.fromkeys(name for file in self.files for name in file.partition_values)
        }
        names = dict.fromkeys([*(n for footer in footers for n in footer.names), *self._partition_values])
        # Files need no tolerance, but the checksum of a float column is faster than a hash.
        float_columns = set.intersection(*(footer.float_columns for footer in footers))
        super().__init__(list(names), dict.fromkeys(float_columns, FLOAT64_TOLERANCE))

    def read_partitions(self, scan: Scan, columns: tuple[str, ...], cache: SpillFile | None) -> ScanResult:
        self._verify_files()
        return super().read_partitions(scan, columns, cache)

    def iter_batches(self, columns: tuple[str, ...], threads: int) -> Generator[Batch[pa.Table]]:
        first_row = 0
        for index, file in enumerate(self.files):
            for table in self._read_file(index, columns, threads):
                yield Batch(table, first_row, file.path)
                first_row += len(table)
        self._verify_files()
        if not first_row:
            yield Batch(pa.table({name: pa.nulls(0) for name in columns}), 0, self.files[0].path)
        pa.default_memory_pool().release_unused()

    def convert_batch(self, batch: Batch[pa.Table]) -> Frame:
        columns = {
            name: convert_column(
                batch.table[name], name, self._pandas_types.get(name, {}), name in self._unordered_columns
            )
            for name in batch.table.column_names
        }
        return Frame(columns, list(columns), len(batch.table), None, batch.first_row)

    def build_lazy_result(
        self, function: RowFunction, columns: tuple[str, ...], labels: list[str]
    ) -> pa.RecordBatchReader:
        def iter_results() -> Iterator[pa.RecordBatch]:
            for batch in self.iter_batches(columns, 2):
                with add_error_location(batch.location):
                    values = function(self.convert_batch(batch))
                yield pa.record_batch(list(values.T), names=labels)

        schema = pa.schema([(label, pa.float64()) for label in labels])
        return pa.RecordBatchReader.from_batches(schema, iter_results())

    def validate_first_batches(self, columns: Sequence[str]) -> None:
        """Raise `DataError` if a file lacks one of `columns`, or its first batch has another type."""
        for index in range(len(self.files)):
            with closing(self._read_file(index, self.resolve_columns(columns), 1)) as tables:
                list(islice(tables, 1))

    def _read_file(self, index: int, columns: tuple[str, ...], threads: int) -> Generator[pa.Table]:
        file = self.files[index]
        with _translate_errors(file):
            metadata = parquet.read_metadata(file.path)
            present = set(metadata.schema.to_arrow_schema().names)
            stored = [name for name in columns if name in present]
            for name in set(columns).difference(stored, file.partition_values):
                raise DataError(f"{file.path} has no column {name!r}, which other files have.")
            # Text is faster to read as a dictionary.
            text = [name for name in stored if name in self._unordered_columns]
            # pyarrow's threads only help if CPUs are idle, and each retains the memory that it freed.
            use_threads = threads > 2 and len(stored) <= MAX_THREADED_COLUMN_COUNT
            reader = parquet.ParquetFile(
                file.path, metadata=metadata, read_dictionary=text, **_READER_OPTIONS
            )
            with reader:
                for batch in reader.iter_batches(choose_batch_size(columns), None, stored, use_threads):
                    arrays = [
                        batch[n] if n in present else pa.repeat(self._partition_values[n][index], len(batch))
                        for n in columns
                    ]
                    table = pa.table(arrays, names=columns)
                    self._validate_types(table, file)
                    yield table

    def _validate_types(self, table: pa.Table, file: DataFile) -> None:
        for name, column in zip(table.column_names, table.columns, strict=True):
            if column.null_count < len(column):  # A writer can only guess the type of an all-missing column.
                actual = classify_type(column.type)
                expected, first_path = self._type_classes.setdefault(name, (actual, file.path))
                if actual != expected:
                    raise DataError(
                        f"{name!r} holds {actual} in {file.path}, but {expected} in {first_path}. "
                        "Write the files with one type for each column."
                    )

    def _verify_files(self) -> None:
        before = {file.path: file for file in self.files}
        after = {file.path: file for file in discover_files(self.paths)[0]}
        for path in before | after:
            if after.get(path) != before.get(path):
                change = (
                    "been removed" if path not in after else "changed" if path in before else "been added"
                )
                raise build_changed_error(f"The file {path} has {change}")


def diagnose_files(paths: Sequence[str | os.PathLike[str]], columns: Sequence[str]) -> str:
    """Return a sentence about a corrupt or inconsistent local file among `paths`, or "" if there is none."""
    try:
        local = [path for path in paths if os.path.exists(path) or glob.glob(str(path), recursive=True)]
        if local:
            ParquetFiles(list(map(resolve_path, local))).validate_first_batches(columns)
    except DataError as error:
        return f" {error}"
    return ""


@contextmanager
def _translate_errors(file: DataFile) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        raise DataError(
            f"{file.path} cannot be read as Parquet. Replace or exclude it. pyarrow reports: {error}"
        ) from error


def _read_footer(file: DataFile) -> _Footer:
    with _translate_errors(file), parquet.ParquetFile(file.path) as reader:
        schema, metadata = reader.schema_arrow, reader.metadata
    if len(set(schema.names)) < len(schema.names):
        raise DataError(f"{file.path} has duplicate column names. Rename or drop them.")
    pandas_metadata = schema.pandas_metadata or {}
    return _Footer(
        [name for name in schema.names if name not in pandas_metadata.get("index_columns", [])],
        metadata.num_rows,
        {field.name for field in schema if pa.types.is_floating(field.type)},
        {field.name for field in schema if _is_unordered_text(field, metadata)},
        {entry.get("field_name", entry["name"]): entry for entry in pandas_metadata.get("columns", [])},
    )


def _is_unordered_text(field: pa.Field, metadata: parquet.FileMetaData) -> bool:
    """Check whether `field` is text for which the file records no order of levels."""
    if not pa.types.is_dictionary(field.type):
        return classify_type(field.type) == "text"
    # A Polars Categorical, or a column written without a dictionary page, is read in order of appearance.
    if any(key.startswith(b"_PL_CATEGORICAL") for key in field.metadata or ()):
        return True
    if not metadata.num_rows:
        return False
    chunks = map(metadata.row_group(0).column, range(metadata.num_columns))
    return any(chunk.path_in_schema == field.name and not chunk.has_dictionary_page for chunk in chunks)
