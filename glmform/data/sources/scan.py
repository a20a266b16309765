"""The description of one pass over a lazy source, and the interface of what executes it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import chain
from typing import Any

type Step = Callable[[Any], Iterable[Any]]
type ScanResult = tuple[Any, ...]
"""One value, or empty if the steps produced no partition."""


@dataclass(frozen=True)
class Scan:
    """Read `columns`, apply the steps to each frame, and map-reduce the resulting partitions.

    The output of `cached_steps` may be stored for later passes in the same execution context.
    """

    columns: tuple[str, ...] | None
    cached_steps: tuple[Step, ...]
    uncached_steps: tuple[Step, ...]
    map_partition: Callable[[Any], Any]
    merge_values: Callable[[Any, Any], Any]
    threads: int
    progress: bool | None
    will_be_reused: bool = False
    """Whether further passes with the same `cached_steps` are certain to follow."""
    requires_stable_order: bool = False
    """Whether the result is only valid if every pass returns the rows in the same order."""

    def prepare_partitions(self, frame: object) -> list[Any]:
        """Apply `cached_steps` to `frame`."""
        return list(_apply_steps(self.cached_steps, [frame]))

    def reduce_partitions(self, prepared: list[Any]) -> ScanResult:
        """Apply `uncached_steps` to the output of `prepare_partitions`, and map-reduce the result."""
        partitions = _apply_steps(self.uncached_steps, prepared)
        return reduce(self.merge_results, ((self.map_partition(partition),) for partition in partitions), ())

    def merge_results(self, earlier: ScanResult, later: ScanResult) -> ScanResult:
        return (self.merge_values(earlier[0], later[0]),) if earlier and later else earlier or later


class Scanner(ABC):
    """Executes scans."""

    result_bytes: int = 0
    """The size of the largest result so far, which limits how many scans share a pass."""

    @property
    @abstractmethod
    def sample_bytes(self) -> float:
        """The maximum size of a sample of rows collected in this process."""

    @abstractmethod
    def run_scan(self, scan: Scan) -> ScanResult:
        """Make one pass."""


def _apply_steps(steps: tuple[Step, ...], partitions: Iterable[Any]) -> Iterator[Any]:
    for step in steps:
        partitions = chain.from_iterable(map(step, partitions))
    return iter(partitions)
