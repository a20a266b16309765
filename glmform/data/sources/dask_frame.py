"""A Dask frame. Each partition is reduced on its own worker, and the results are merged as a tree."""

import io
import math
import pickle
from collections.abc import Callable, Collection, Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import reduce
from itertools import accumulate, batched
from typing import Any
from uuid import uuid4

import cloudpickle  # type: ignore[import-untyped]
import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
from dask.delayed import Delayed

from glmform.data.frames import Frame, as_frame
from glmform.data.sources import dask_cluster
from glmform.data.sources.checksums import (
    FLOAT32_TOLERANCE,
    FLOAT64_TOLERANCE,
    Checksums,
    compute_checksum,
    merge_checksums,
)
from glmform.data.sources.context import current_context
from glmform.data.sources.parquet import diagnose_files
from glmform.data.sources.scan import Scan, ScanResult
from glmform.data.sources.table import SAMPLE_BYTES, LazyTable, RowFunction, add_error_location
from glmform.errors import DataError
from glmform.threads import limit_blas_threads

FAN_IN = 8

type _TaskResult = tuple[ScanResult, Checksums]


@dataclass
class _PersistedCache:
    """Prepared partitions, which the scheduler holds while they are referenced."""

    tasks: list[Delayed] = field(default_factory=list)

    def close(self) -> None:
        self.tasks.clear()


@dataclass
class _PreparedPartition:
    """The output of a scan's cached steps, with its checksum, so that a recomputed one is verified too."""

    partitions: list[Any]
    checksums: Checksums
    value_count: int

    def __sizeof__(self) -> int:
        """Dask would otherwise treat it as small, and transfer it to any idle worker."""
        return 8 * self.value_count


class DaskFrame(LazyTable):
    """A frame that is computed on the scheduler that is active in each pass."""

    def __init__(self, frame: dd.DataFrame) -> None:
        self.frame = frame.copy()
        self._partitions: dict[tuple[str, ...], list[Delayed]] = {}
        tolerances = {
            str(key): FLOAT64_TOLERANCE if dtype.itemsize >= 8 else FLOAT32_TOLERANCE
            for key, dtype in frame.dtypes.items()
            if dtype.kind == "f"
        }
        super().__init__([str(key) for key in frame.columns], tolerances)
        # Partitions that were read from files each have a default index from 0, which labels nothing.
        index = frame.index
        self._has_labels = frame.known_divisions or index.name is not None or index.dtype.kind != "i"

    def __getstate__(self) -> bytes:
        """Use cloudpickle, because a Dask graph often contains lambdas."""
        return cloudpickle.dumps(vars(self) | {"_partitions": {}})

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(pickle.loads(state))

    @property
    def sample_bytes(self) -> float:
        """On a cluster, rows never leave the workers."""
        return SAMPLE_BYTES if dask_cluster.get_active_client() is None else 0

    def create_cache(self, columns: tuple[str, ...]) -> _PersistedCache | None:
        byte_count = 8 * len(columns) * sum(self._get_row_counts(columns))
        fits = dask_cluster.has_capacity(byte_count) or dask_cluster.is_persisted_locally(self.frame)
        return _PersistedCache() if fits else None

    def read_partitions(
        self, scan: Scan, columns: tuple[str, ...], cache: _PersistedCache | None
    ) -> ScanResult:
        try:
            result, checksums = self._compute_scan(scan, columns, cache)
        except (OSError, KeyError, ValueError, TypeError, pa.ArrowException) as error:
            if (cause := diagnose_files(self._get_parquet_paths(), columns)) or isinstance(error, OSError):
                raise DataError(f"Dask could not use the data: {str(error).rstrip('.')}.{cause}") from error
            raise
        self.verify_checksums(columns, checksums)
        return result

    def build_lazy_result(
        self, function: RowFunction, columns: tuple[str, ...], labels: list[str]
    ) -> dd.DataFrame | dd.Series:
        meta = pd.DataFrame(columns=labels, dtype=float)
        result = self._select_columns(columns).map_partitions(_PartitionFunction(function, labels), meta=meta)
        return result[labels[0]] if labels == ["fit"] else result

    def measure_embedded_bytes(self, columns: tuple[str, ...]) -> int | None:
        sizes: list[int] = []

        class MeasuringPickler(cloudpickle.Pickler):
            def persistent_id(self, value: object) -> str | None:
                if isinstance(value, pd.DataFrame | pd.Series | np.ndarray | pa.Table):
                    sizes.append(8 * math.prod(value.shape))
                    return "omitted"
                return "omitted" if isinstance(value, pd.Index) else None

        MeasuringPickler(io.BytesIO()).dump(self.frame.expr)
        # The dtype of an unused categorical lists its values.
        unused = [dtype for key, dtype in self.frame.dtypes.items() if str(key) not in columns]
        has_levels = any(
            isinstance(dtype, pd.CategoricalDtype) and len(dtype.categories) > 1 for dtype in unused
        )
        return sum(sizes) if any(sizes) or has_levels else None

    def collect_frame(self, columns: tuple[str, ...]) -> Frame:
        table = self._select_columns(self.resolve_columns(columns)).compute()
        return as_frame(table if self._has_labels else table.reset_index(drop=True))

    def _compute_scan(
        self, scan: Scan, columns: tuple[str, ...], cache: _PersistedCache | None
    ) -> _TaskResult:
        worker = _ScanWorker(scan, self.float_tolerances)
        if cache is None:
            leaves = self._map_partitions(worker.read_partition, columns)
        else:
            if not cache.tasks:
                cache.tasks += dask_cluster.persist_tasks(
                    self._map_partitions(worker.prepare_partition, columns)
                )
            leaves = _create_tasks(worker.reduce_partition, zip(cache.tasks))
        roots = leaves
        while len(roots) > FAN_IN:  # The client merges the last level, which saves a round of scheduling.
            roots = _create_tasks(worker.merge_results, batched(roots, FAN_IN, strict=False))
        progress = current_context.get().progress
        progress.begin_pass(len(leaves), scan.progress)
        return worker.merge_results(*dask_cluster.compute_tasks(roots, leaves, progress))

    def _select_columns(self, columns: tuple[str, ...]) -> dd.DataFrame:
        return self.frame[[key for key in self.frame.columns if str(key) in columns]]

    def _map_partitions(self, function: Callable[..., object], columns: tuple[str, ...]) -> list[Delayed]:
        if columns not in self._partitions:
            self._partitions[columns] = self._select_columns(columns).to_delayed()
        partitions = self._partitions[columns]
        # Until a pass has counted the rows, an error gives a row's position within its partition.
        starts = list(accumulate(self._get_row_counts(columns) or [0] * len(partitions), initial=0))
        arguments = [(part, k, None if self._has_labels else starts[k]) for k, part in enumerate(partitions)]
        return _create_tasks(function, arguments)

    def _get_parquet_paths(self) -> list[str]:
        """Return the paths of the frame's only `read_parquet`. Two tables need not have the same schema."""
        paths = [
            node.path for node in self.frame.expr.walk() if type(node).__name__.startswith("ReadParquet")
        ]
        return [] if len(paths) != 1 else list(paths[0]) if isinstance(paths[0], list | tuple) else paths

    def _get_row_counts(self, columns: tuple[str, ...]) -> list[int]:
        return [checksum.row_count for checksum in self.checksums.get(columns, {}).values()]


def _create_tasks(function: Callable[..., object], arguments: Iterable[Sequence[object]]) -> list[Delayed]:
    """Return a task for each tuple of arguments, in a new task group.

    Dask would otherwise put all passes in one group. It treats a large group with few dependencies as root
    tasks, and schedules those without regard to data locality.
    """
    delayed_function, group = dask.delayed(function), f"{function.__name__}-{uuid4().hex}"
    return [delayed_function(*args, dask_key_name=(group, index)) for index, args in enumerate(arguments)]


class _PartitionFunction:
    """A row function on pandas partitions. It has its own token, which Dask would derive by pickling it."""

    def __init__(self, function: RowFunction, labels: list[str]) -> None:
        self.function, self.labels, self.token = function, labels, uuid4().hex

    def __call__(self, table: pd.DataFrame) -> pd.DataFrame:
        return pd.DataFrame(self.function(as_frame(table)), table.index, self.labels)

    def __dask_tokenize__(self) -> str:
        return self.token


class _ScanWorker:
    """The parts of a scan that run on Dask's workers."""

    def __init__(self, scan: Scan, float_columns: Collection[str]) -> None:
        self.scan, self.float_columns = scan, float_columns

    def read_partition(self, table: pd.DataFrame, index: int, first_row: int | None) -> _TaskResult:
        return self.reduce_partition(self.prepare_partition(table, index, first_row))

    def prepare_partition(self, table: pd.DataFrame, index: int, first_row: int | None) -> _PreparedPartition:
        location = f"partition {index} of the Dask frame"
        if first_row is not None:
            table = table.set_axis(pd.RangeIndex(first_row, first_row + len(table)))
        with add_error_location(location), limit_blas_threads():
            frame = as_frame(table)
            frame = frame.select_columns(frame.names)
            checksums = {location: compute_checksum(frame, self.float_columns)}
            return _PreparedPartition(self.scan.prepare_partitions(frame), checksums, table.size)

    def reduce_partition(self, prepared: _PreparedPartition) -> _TaskResult:
        with add_error_location(*prepared.checksums), limit_blas_threads():
            return self.scan.reduce_partitions(prepared.partitions), prepared.checksums

    def merge_results(self, *task_results: _TaskResult) -> _TaskResult:
        # Copy, because a merge may work in place and Dask reuses its inputs after a worker has died.
        results, checksums = zip(*deepcopy(task_results), strict=True)
        return reduce(self.scan.merge_results, results), reduce(merge_checksums, checksums)
