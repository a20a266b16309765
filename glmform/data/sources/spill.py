"""A temporary file of encoded partitions, which is faster to read than decoding and encoding the source."""

import mmap
import pickle
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Lock
from typing import Any

# Arithmetic on unaligned arrays is slow.
ALIGNMENT_BYTES = 64
# Reading one byte of a mapped file can map a whole huge page.
HUGE_PAGE_BYTES = 2**21
# Below this, a partition's size is mostly pickle overhead and does not predict the size of the rest.
MIN_SAMPLE_ROW_COUNT = 4096


class SpillFile:
    """Partitions by index, in an unnamed file that the system removes however the process ends."""

    def __init__(self, expected_row_count: int) -> None:
        self.fill_lock = Lock()
        """Acquired, and never released, by the one pass that fills the file."""
        self.extents: dict[int, list[slice]] = {}
        """For each partition index, the byte ranges of its pickle and of its out-of-band arrays."""
        self._expected_row_count = expected_row_count
        self._byte_count = self._row_count = 0
        self._write_lock = Lock()
        # Large writes get huge pages in the page cache, which each pass maps much faster.
        self._file = tempfile.TemporaryFile(buffering=4 * HUGE_PAGE_BYTES)  # noqa: SIM115 (see `close`)
        self._mapping: mmap.mmap | None = None

    @property
    def is_complete(self) -> bool:
        return self._mapping is not None

    def store_partition(self, index: int, partition: object, row_count: int) -> None:
        """Store a partition, from any thread. Close the file if it would exceed half of the free space."""
        if self._file.closed:
            return
        arrays: list[pickle.PickleBuffer] = []
        header = pickle.dumps(partition, 5, buffer_callback=arrays.append)
        buffers = [memoryview(header), *(array.raw() for array in arrays)]
        with self._write_lock:
            try:
                if not self._file.closed:
                    self.extents[index] = list(map(self._write_aligned, buffers))
                    self._row_count += row_count
                    if not self._has_capacity():
                        self.close()
            except OSError:
                self.close()

    def finish_writing(self) -> None:
        """Map the file, so that a pass reads its arrays from the page cache without copying."""
        with suppress(OSError):  # The disk may be full, or the address space limited.
            if not self._file.closed:
                self._file.flush()
                self._mapping = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        self._close_file()

    @contextmanager
    def open_partition(self, index: int) -> Iterator[Any]:
        """Yield a stored partition, whose pages count towards the resident size only inside the context."""
        assert self._mapping is not None
        mapping, extents = self._mapping, self.extents[index]
        header, *buffers = (memoryview(mapping)[extent] for extent in extents)
        try:
            yield pickle.loads(header, buffers=buffers)
        finally:
            if sys.platform != "win32":
                start, stop = extents[0].start // HUGE_PAGE_BYTES * HUGE_PAGE_BYTES, extents[-1].stop
                mapping.madvise(mmap.MADV_DONTNEED, start, stop + -stop % HUGE_PAGE_BYTES - start)

    def close(self) -> None:
        """Release the file, which is deleted once no array refers to it."""
        self._mapping = None
        self._close_file()

    def _write_aligned(self, buffer: memoryview) -> slice:
        padding = -self._byte_count % ALIGNMENT_BYTES
        start = self._byte_count + padding
        self._byte_count += self._file.write(bytes(padding)) + self._file.write(buffer)
        return slice(start, self._byte_count)

    def _has_capacity(self) -> bool:
        growth = max(self._expected_row_count / max(self._row_count, MIN_SAMPLE_ROW_COUNT), 1)
        free_bytes = shutil.disk_usage(tempfile.gettempdir()).free
        return 2 * growth * self._byte_count <= self._byte_count + free_bytes

    def _close_file(self) -> None:
        with suppress(OSError):  # The last flush fails on a full disk.
            self._file.close()
