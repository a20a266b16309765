"""A table that this process reads sequentially, a few batches at a time."""

from abc import abstractmethod
from collections.abc import Generator, Sequence
from contextlib import closing
from functools import partial, reduce
from typing import NamedTuple

from glmform.data.frames import Frame
from glmform.data.sources.checksums import Checksums, compute_checksum, merge_checksums
from glmform.data.sources.context import current_context
from glmform.data.sources.scan import Scan, ScanResult
from glmform.data.sources.spill import SpillFile
from glmform.data.sources.table import LazyTable, add_error_location
from glmform.threads import limit_blas_threads, map_in_order

BATCH_VALUE_COUNT = 2**21
BATCH_ROW_RANGE = (4096, 131_072)
# These bound the memory: a thread maps one cached partition at a time, but has two source batches queued.
MAX_CACHE_THREADS, MAX_READER_THREADS = 12, 4


class Batch[B](NamedTuple):
    """Consecutive rows in their library's own table type. `location` names their file or query."""

    table: B
    first_row: int
    location: str


class StreamedTable[B](LazyTable):
    """A table that arrives in batches, which worker threads process."""

    row_count: int | None = None

    @abstractmethod
    def iter_batches(self, columns: tuple[str, ...], threads: int) -> Generator[Batch[B]]:
        """Yield the rows in order, in at least one batch."""

    @abstractmethod
    def convert_batch(self, batch: Batch[B]) -> Frame:
        """Return a frame of converted columns that holds no reference to `batch.table`."""

    def create_cache(self, columns: tuple[str, ...]) -> SpillFile | None:
        try:
            return SpillFile(self.row_count or 0)
        except OSError:  # There is no writable temporary directory.
            return None

    def read_partitions(self, scan: Scan, columns: tuple[str, ...], cache: SpillFile | None) -> ScanResult:
        with limit_blas_threads():
            if cache is not None and cache.is_complete:
                return _read_cache(scan, cache)
            fills_cache = cache is not None and cache.fill_lock.acquire(blocking=False)
            return self._read_batches(scan, columns, cache if fills_cache else None)

    def _read_batches(self, scan: Scan, columns: tuple[str, ...], cache: SpillFile | None) -> ScanResult:
        progress = current_context.get().progress
        progress.begin_pass(self.row_count, scan.progress)
        total: ScanResult = ()
        checksums: Checksums = {}
        row_count, threads = 0, min(scan.threads, MAX_READER_THREADS)
        batches = self.iter_batches(columns, threads)
        results = map_in_order(partial(self._process_batch, scan, cache), enumerate(batches), threads)
        with closing(batches), closing(results):
            for result, batch_checksums, batch_row_count in results:
                total = scan.merge_results(total, result)
                merge_checksums(checksums, batch_checksums)
                row_count += batch_row_count
                progress.update_count(row_count)
        self.verify_checksums(columns, checksums)
        self.row_count = row_count
        if cache is not None:
            cache.finish_writing()
        return total

    def _process_batch(
        self, scan: Scan, cache: SpillFile | None, indexed_batch: tuple[int, Batch[B]]
    ) -> tuple[ScanResult, Checksums, int]:
        index, batch = indexed_batch
        with add_error_location(batch.location):
            frame = self.convert_batch(batch)
            prepared = scan.prepare_partitions(frame)
            first_row = None if self.has_version_metadata else batch.first_row
            checksum = compute_checksum(frame, self.float_tolerances, first_row)
            if cache is not None:
                cache.store_partition(index, prepared, len(frame))
            return scan.reduce_partitions(prepared), {batch.location: checksum}, len(frame)


def _read_cache(scan: Scan, cache: SpillFile) -> ScanResult:
    def reduce_cached_partition(index: int) -> ScanResult:
        with cache.open_partition(index) as prepared:
            return scan.reduce_partitions(prepared)

    progress, threads = current_context.get().progress, min(scan.threads, MAX_CACHE_THREADS)
    progress.begin_pass(len(cache.extents), scan.progress)
    with closing(map_in_order(reduce_cached_partition, range(len(cache.extents)), threads)) as results:
        return reduce(scan.merge_results, progress.track_results(results))


def choose_batch_size(columns: Sequence[str]) -> int:
    """Return the rows in a batch. It is independent of threads and memory, so that rounding is too."""
    minimum, maximum = BATCH_ROW_RANGE
    # Round down so that a wide batch does not slightly exceed two blocks, which would split it into four.
    return min(max(BATCH_VALUE_COUNT // (len(columns) + 1) // 1024 * 1024, minimum), maximum)
