"""A source whose partitions are in memory."""

from collections.abc import Callable, Iterable
from contextlib import closing
from functools import reduce

from glmform.data.sources.base import Source
from glmform.data.sources.context import current_context, with_execution_context
from glmform.threads import limit_blas_threads, map_in_order


class MemorySource[T](Source[T]):
    """A list of partitions. `map` and `flat_map` are eager."""

    in_memory = True

    def __init__(self, partitions: list[T], threads: int = 1, progress: bool | None = None) -> None:
        self.partitions = partitions
        self.threads = threads
        self.progress = progress

    def flat_map[U](self, function: Callable[[T], Iterable[U]]) -> MemorySource[U]:
        partitions = [partition for result in self.collect_results(function) for partition in result]
        return MemorySource(partitions, self.threads, self.progress)

    def map[U](self, function: Callable[[T], U]) -> MemorySource[U]:
        is_single = len(self.partitions) == 1
        partitions = [function(self.partitions[0])] if is_single else self.collect_results(function)
        return MemorySource(partitions, self.threads, self.progress)

    def map_reduce[S](self, map_partition: Callable[[T], S], merge: Callable[[S, S], S]) -> S:
        if len(self.partitions) > 1:
            return self._map_reduce_on_threads(map_partition, merge)
        if (context := current_context.get(None)) is not None:
            context.progress.begin_pass(1, self.progress)
        return map_partition(self.partitions[0])

    @with_execution_context
    def _map_reduce_on_threads[S](self, map_partition: Callable[[T], S], merge: Callable[[S, S], S]) -> S:
        progress = current_context.get().progress
        progress.begin_pass(len(self.partitions), self.progress)
        results = map_in_order(map_partition, self.partitions, self.threads)
        with limit_blas_threads(), closing(results):
            return reduce(merge, progress.track_results(results))
