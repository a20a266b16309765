"""The base class of tables that are read lazily, whichever library reads them."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from glmform.arrays import Array
from glmform.data.frames import Frame
from glmform.data.sources.checksums import Checksums, build_changed_error
from glmform.data.sources.context import PartitionCache, current_context, with_execution_context
from glmform.data.sources.scan import Scan, Scanner, ScanResult
from glmform.errors import DataError, GLMError

MAX_CACHE_COUNT = 2
SAMPLE_BYTES = 64 * 2**20
MAX_PICKLED_BYTES = 256 * 2**20

type RowFunction = Callable[[Frame], Array]


class LazyTable(Scanner):
    """A scanner whose partitions are frames. A scan fails if the rows differ from those of the first pass."""

    has_version_metadata = False
    """Whether a change is detectable without reading the rows. If not, a fit reads them twice to compare."""

    def __init__(self, names: Sequence[str], float_tolerances: Mapping[str, float]) -> None:
        self.names = tuple(names)
        self.float_tolerances = float_tolerances
        """The relative rounding error allowed between passes, for each float column."""
        self.checksums: dict[tuple[str, ...], Checksums] = {}
        """The checksums of the first pass over each set of columns."""
        self._has_stable_order = True

    @property
    def sample_bytes(self) -> float:
        return SAMPLE_BYTES

    def run_scan(self, scan: Scan) -> ScanResult:
        columns = self.resolve_columns(scan.columns)
        first_columns = None if columns in self.checksums else next(iter(self.checksums), None)
        result = self.read_partitions(scan, columns, self._get_cache(scan, columns))
        current_context.get().caches[self, columns] = None
        if first_columns is not None and not self.has_version_metadata:
            # New columns have no earlier checksum, so verify the columns that were read first.
            self._verify_columns(first_columns, scan.threads, scan.progress)
        if scan.requires_stable_order and not self._has_stable_order:
            raise DataError(
                "The query returns its rows in a different order each time it runs, so per-row results "
                "cannot be aligned with them. Sort it by a unique key, pass maintain_order=True to Polars' "
                "group_by or unique, or collect it first."
            )
        return result

    def verify_checksums(self, columns: tuple[str, ...], actual: Checksums) -> None:
        """Raise `DataError` if a pass read other rows than the first pass, and record a change of order."""
        expected = self.checksums.setdefault(columns, actual)
        tolerances = np.array([self.float_tolerances[n] for n in columns if n in self.float_tolerances])
        for location in expected | actual:
            before, after = expected.get(location), actual.get(location)
            if before is None or after is None or not before.has_same_rows(after, tolerances):
                raise build_changed_error(f"The rows of {location} have changed")
            self._has_stable_order &= before.has_same_order(after, tolerances)

    def resolve_columns(self, requested: Sequence[str] | None) -> tuple[str, ...]:
        """Return the `requested` columns that exist, or else the first column, which gives the row count."""
        selected = set(self.names if requested is None else requested)
        return tuple(name for name in self.names if name in selected) or self.names[:1]

    def map_lazily(self, function: RowFunction, columns: Sequence[str], labels: list[str]) -> Any:
        """Return a lazy table of this library's type. `function` gives a frame one column for each label."""
        function = partial(_call_in_context, function)  # A decorated closure could not be pickled.
        return self.build_lazy_result(function, self.resolve_columns(columns), labels)

    @with_execution_context
    def extract_embedded_rows(self, columns: tuple[str, ...]) -> Frame | None:
        """Collect `columns` if pickling the query could store the values of others, and else return None."""
        embedded_bytes = self.measure_embedded_bytes(columns)
        if embedded_bytes is None:
            return None
        row_count = self._verify_columns(self.resolve_columns(columns), 1, None)
        byte_count = 8 * row_count * len(columns)
        if byte_count > max(MAX_PICKLED_BYTES, 8 * embedded_bytes):
            raise GLMError(
                "This fit cannot be pickled: its query contains in-memory data that the model may not use, "
                f"and storing the used columns instead would take {byte_count / 1e9:,.1f} GB. "
                "Use fit.save(path), or write the in-memory data to Parquet and scan it from there."
            )
        return self.collect_frame(columns).select_columns(columns)

    def measure_embedded_bytes(self, columns: tuple[str, ...]) -> int | None:
        """Return the size of the serialized query if it can contain values outside `columns`."""
        return None

    def collect_frame(self, columns: tuple[str, ...]) -> Frame:
        """Return all rows of `columns`. Required if `measure_embedded_bytes` is overridden."""
        raise NotImplementedError

    @abstractmethod
    def create_cache(self, columns: tuple[str, ...]) -> PartitionCache | None:
        """Return an empty cache for prepared partitions, or None if there is no capacity for one."""

    @abstractmethod
    def read_partitions(self, scan: Scan, columns: tuple[str, ...], cache: Any) -> ScanResult:
        """Make a pass over `cache` if it is complete, and otherwise over the table, filling `cache`."""

    @abstractmethod
    def build_lazy_result(self, function: RowFunction, columns: tuple[str, ...], labels: list[str]) -> Any:
        """Implement `map_lazily` for resolved `columns`."""

    def _verify_columns(self, columns: tuple[str, ...], threads: int, progress: bool | None) -> int:
        """Read `columns`, which verifies their checksums, and return the row count."""
        scan = Scan(columns, (), (), len, int.__add__, threads, progress)
        return self.read_partitions(scan, columns, None)[0]

    def _get_cache(self, scan: Scan, columns: tuple[str, ...]) -> PartitionCache | None:
        """Return the cache for `scan`. It is only created once a second pass is known to occur."""
        caches, key = current_context.get().caches, (self, columns, scan.cached_steps)
        is_reused = (self, columns) in caches or (scan.will_be_reused and self.has_version_metadata)
        if scan.cached_steps and is_reused and key not in caches:
            # Evict the caches of earlier stages of this pipeline, and the oldest beyond MAX_CACHE_COUNT.
            stages = [(self, columns, scan.cached_steps[:count]) for count in range(len(scan.cached_steps))]
            active = [(old_key, cache) for old_key, cache in caches.items() if cache is not None]
            for index, (old_key, cache) in enumerate(active):
                if old_key in stages or index <= len(active) - MAX_CACHE_COUNT:
                    del caches[old_key]
                    cache.close()
            caches[key] = self.create_cache(columns)
        return caches.get(key)


@with_execution_context
def _call_in_context(function: RowFunction, frame: Frame) -> Array:
    return function(frame)


@contextmanager
def add_error_location(location: str) -> Iterator[None]:
    """Append the file or partition to the message of a `GLMError`."""
    try:
        yield
    except GLMError as error:
        raise type(error)(f"{error} (Found in {location}.)") from error.__cause__
