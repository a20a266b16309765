"""The interface of every source of partitions."""

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence

from glmform.data.sources.context import with_execution_context
from glmform.threads import limit_blas_threads


class Source[T](ABC):
    """An ordered, non-empty sequence of partitions of one table: frames, encoded rows or blocks.

    A function passed to a source may run on another thread or in another process, and more than once.
    It must be picklable, must not modify the partition, and must have no effect other than its result.
    """

    threads: int = 1
    """The number of threads that the work on one partition may use."""

    in_memory: bool = False
    """Whether this process holds the partitions, so that a pass is cheap and per-row results may be kept."""

    @property
    def sample_bytes(self) -> float:
        """The maximum size of a sample of rows collected in this process."""
        return math.inf

    @abstractmethod
    def flat_map[U](self, function: Callable[[T], Iterable[U]]) -> Source[U]:
        """Return the source of all the partitions that `function` yields."""

    @abstractmethod
    def map_reduce[S](self, map_partition: Callable[[T], S], merge: Callable[[S, S], S]) -> S:
        """Make one pass, merging adjacent results in a fixed order as `merge(earlier, later)`."""

    def map[U](self, function: Callable[[T], U]) -> Source[U]:
        """Return the source of `function(partition)`."""
        return self.flat_map(lambda partition: [function(partition)])

    def view[U](self, function: Callable[[T], U]) -> Source[U]:
        """Like `map`, for a function so cheap that `persist_partitions` stores its input instead."""
        return self.map(function)

    def collect_results[U](self, function: Callable[[T], U], *, ordered: bool = True) -> list[U]:
        """Make one pass and return each partition's result.

        Under `ordered`, a query whose row order differs between passes raises `DataError`, because per-row
        results of two passes would be misaligned. Pass False if the caller does not depend on the order.
        """
        return self.map_reduce(lambda partition: [function(partition)], operator.iadd)

    def select_columns(self, columns: Iterable[str]) -> Source[T]:
        """Return a source whose frames have `columns`, in addition to any selected before.

        After a selection, a lazy source reads no other column. Unknown names are ignored.
        """
        return self

    def persist_partitions(self, now: bool = False) -> Source[T]:
        """Return the same partitions, which a lazy source may cache until the execution context ends.

        Caching starts in the second pass, or under `now` in the first, for callers that will make more.
        """
        return self

    @with_execution_context
    def run_shared_scan[U](self, tasks: Sequence[Callable[[Source[T]], U]]) -> list[U]:
        """Run tasks that each make passes over this source. On a lazy source they share each pass."""
        with limit_blas_threads():  # Otherwise each small refit would set and restore the limit.
            return [task(self) for task in tasks]
