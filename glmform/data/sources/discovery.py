"""Discovery of the committed Parquet files under a list of paths, directories or glob patterns."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

lazy import pyarrow as pa
lazy from pyarrow import dataset

from glmform.errors import DataError

HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_PARQUET_NAME = re.compile(r"[^.]*|.*\.(parquet|parq|pqt?)(\.(gz|gzip|snappy|zstd?|lz4|br))?", re.IGNORECASE)
_TEMPORARY_NAME = re.compile(
    r".*(~|\.(te?mp|part|partial|inprogress|pending|crdownload|_copying_|bak|backup|old|orig)(\W.*)?)",
    re.IGNORECASE,
)
_DOCUMENTATION_NAME = re.compile(r"(readme|license)(\.txt)?|.*(\.(md|rst|crc)|_\$folder\$)", re.IGNORECASE)
# Table formats whose directory also holds superseded files: a marker's pattern, and the call that reads them.
_TABLE_FORMATS = {
    "a Delta": ("_delta_log", "polars.scan_delta({!r})"),
    "an Iceberg": ("metadata/*[0-9]*.metadata.json", "polars.scan_iceberg(<latest metadata file in {!r}>)"),
    "a Hudi": (".hoodie", "the list of current files that a Hudi reader gives for {!r}"),
}


class DataFile(NamedTuple):
    """A file's state at discovery. `partition_values` come from its directories named `column=value`."""

    path: str
    size: int
    modified_ns: int
    partition_values: dict[str, str | None]


def resolve_path(path: str | os.PathLike[str]) -> str:
    """Return an absolute path or pattern, which is independent of the working directory."""
    text = os.path.expanduser(path)
    if "://" in text:
        raise DataError(
            f"{text[:200]!r} is not a local path. Pass polars.scan_parquet(url) or "
            "dask.dataframe.read_parquet(url), which can take credentials."
        )
    is_pattern = glob.escape(text) != text and not os.path.exists(text)
    return os.path.normpath(os.path.join(glob.escape(os.getcwd()) if is_pattern else os.getcwd(), text))


def discover_files(paths: Sequence[str]) -> tuple[list[DataFile], list[str]]:
    """Return the Parquet files of each path in natural order, and the other files that were skipped."""
    explicit = [os.path.dirname(path) for path in paths if os.path.isfile(path)]
    files: dict[str, DataFile] = {}
    skipped: list[str] = []
    for path in paths:
        try:
            if os.path.lexists(path) and not os.path.isdir(path):
                files[path] = _inspect_file(path, os.path.commonpath(explicit or [path]))
                continue
            root = next(parent for parent in (Path(path), *Path(path).parents) if parent.is_dir())
            candidates = sorted(set(_list_committed_files(path, root)), key=_get_natural_key)
            _validate_table_format({parent for name in candidates for parent in Path(name).parents})
            is_parquet = {name: _is_parquet_file(name) for name in candidates}
            if not any(is_parquet.values()):
                raise DataError(f"There is no Parquet file at {path!r}. Check the path.")
            files |= {name: _inspect_file(name, str(root)) for name in candidates if is_parquet[name]}
            skipped += [name for name in candidates if not is_parquet[name]]
        except OSError as error:
            raise DataError(f"{error.filename or path} cannot be read: {error.strerror or error}.") from error
    return list(files.values()), [name for name in skipped if name not in files]


def _list_committed_files(path: str, root: Path) -> Iterator[str]:
    """Omit the metadata and uncommitted output below `root`, such as `_SUCCESS` and `_temporary/`."""
    matches = {path} if os.path.isdir(path) else set(glob.glob(path, recursive=True))
    for match in matches:
        for name in _list_directory(match) if os.path.isdir(match) else [match]:
            *directories, filename = Path(name).relative_to(root).parts
            components = [filename, *(directory for directory in directories if "=" not in directory)]
            is_hidden = any(component.startswith(("_", ".")) for component in components)
            if not is_hidden and not _DOCUMENTATION_NAME.fullmatch(filename):
                yield os.path.normpath(name)


def _list_directory(directory: str) -> list[str]:
    # pyarrow would also ignore the prefix "_", and with it a partition such as `_year=2020`.
    names = dataset.dataset(directory, pa.schema([]), format="parquet", ignore_prefixes=["."]).files
    # pyarrow omits a broken symbolic link, which must be an error and not fewer rows.
    matches = glob.glob(os.path.join(glob.escape(directory), "**", "*.parquet"), recursive=True)
    return [*names, *(match for match in matches if not os.path.exists(match))]


def _is_parquet_file(path: str) -> bool:
    """Decide by the name if it is conclusive, and otherwise by the format's magic number."""
    if _PARQUET_NAME.fullmatch(name := os.path.basename(path)):
        return True
    if _TEMPORARY_NAME.fullmatch(name):
        return False
    with open(path, "rb") as file:
        return file.read(4) == b"PAR1"


def _validate_table_format(directories: Iterable[Path]) -> None:
    for directory in directories:
        for table_format, (marker, reader) in _TABLE_FORMATS.items():
            if any(directory.glob(marker)):
                raise DataError(
                    f"{directory} is {table_format} table, whose Parquet files can include deleted and "
                    f"superseded rows. Pass {reader.format(str(directory))} as data."
                )


def _inspect_file(path: str, root: str) -> DataFile:
    # The values stay text here, because pyarrow's type inference would read `zip=01234` as 1234.
    pairs = [name.split("=", 1) for name in Path(os.path.relpath(path, root)).parts[:-1] if "=" in name]
    values = {unquote(key): None if value == HIVE_NULL else unquote(value) for key, value in pairs}
    status = os.stat(path)
    return DataFile(path, status.st_size, status.st_mtime_ns, values)


def _get_natural_key(path: str) -> list[str | int]:
    """Return a sort key that orders part-2 before part-10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split("([0-9]+)", path))]
