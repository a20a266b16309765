"""A source that is read again in each pass."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np

from glmform.data.sources.base import Source
from glmform.data.sources.context import with_execution_context
from glmform.data.sources.scan import Scan, Scanner, Step
from glmform.data.sources.shared_scan import Outcome, map_scans, merge_outcomes, schedule_shared_scans

MAX_SHARED_TASKS = 64
MAX_SHARED_RESULT_BYTES = 16 * 2**20


@dataclass(eq=False)
class LazySource[T](Source[T]):
    """A scanner and a pipeline of steps. `map` and `flat_map` only append a step."""

    scanner: Scanner
    workers: int = 1
    progress: bool | None = None
    columns: tuple[str, ...] | None = None
    cached_steps: tuple[Step, ...] = ()
    uncached_steps: tuple[Step, ...] = ()
    view_steps: tuple[Step, ...] = ()
    will_be_reused: bool = False

    @property
    def sample_bytes(self) -> float:
        return self.scanner.sample_bytes

    def flat_map[U](self, function: Callable[[T], Iterable[U]]) -> LazySource[U]:
        steps = (*self.uncached_steps, *self.view_steps, function)
        return cast(LazySource[U], replace(self, uncached_steps=steps, view_steps=(), will_be_reused=False))

    def view[U](self, function: Callable[[T], U]) -> LazySource[U]:
        steps = (*self.view_steps, lambda partition: [function(partition)])
        return cast(LazySource[U], replace(self, view_steps=steps, will_be_reused=False))

    def select_columns(self, columns: Iterable[str]) -> LazySource[T]:
        return replace(self, columns=tuple(sorted({*(self.columns or ()), *columns})))

    def persist_partitions(self, now: bool = False) -> LazySource[T]:
        steps = self.cached_steps + self.uncached_steps
        return replace(self, cached_steps=steps, uncached_steps=(), will_be_reused=now)

    def map_reduce[S](self, map_partition: Callable[[T], S], merge: Callable[[S, S], S]) -> S:
        result = self._run_pass(map_partition, merge, ordered=False)
        self.scanner.result_bytes = max(self.scanner.result_bytes, _count_array_bytes(result))
        return result

    def collect_results[U](self, function: Callable[[T], U], *, ordered: bool = True) -> list[U]:
        return self._run_pass(lambda partition: [function(partition)], list.__iadd__, ordered)

    @with_execution_context
    def run_shared_scan[U](self, tasks: Sequence[Callable[[Source[T]], U]]) -> list[U]:
        capacity = MAX_SHARED_RESULT_BYTES // max(self.scanner.result_bytes, 1)
        concurrency = min(MAX_SHARED_TASKS, capacity, len(tasks))
        if concurrency <= 1:
            return [task(self) for task in tasks]
        bound_tasks = [partial(self._run_task, task) for task in tasks]
        return schedule_shared_scans(bound_tasks, self.scanner, self._run_combined_scans, concurrency)

    def _run_task[U](self, task: Callable[[Source[T]], U], scanner: Scanner) -> U:
        return task(LazySource(scanner, self.workers, self.progress))

    def _run_combined_scans(self, scans: list[Scan]) -> list[Outcome]:
        columns = [name for scan in scans for name in scan.columns or ()]
        source = self.select_columns(columns) if columns else self
        ordered = any(scan.requires_stable_order for scan in scans)
        return source._run_pass(partial(map_scans, scans), partial(merge_outcomes, scans), ordered)

    @with_execution_context
    def _run_pass[S](self, map_partition: Callable[[T], S], merge: Callable[[S, S], S], ordered: bool) -> S:
        steps = self.cached_steps, self.uncached_steps + self.view_steps
        scan = Scan(
            self.columns,
            *steps,
            map_partition,
            merge,
            self.workers,
            self.progress,
            self.will_be_reused,
            ordered,
        )
        return self.scanner.run_scan(scan)[0]


def _count_array_bytes(result: object) -> int:
    if isinstance(result, tuple | list):
        return sum(map(_count_array_bytes, result))
    return result.nbytes if isinstance(result, np.ndarray) else 0
