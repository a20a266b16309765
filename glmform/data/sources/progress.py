"""The progress bar of a long call."""

import sys
import time
from collections.abc import Iterable, Iterator
from functools import cache
from threading import RLock

lazy from tqdm import tqdm

PROGRESS_DELAY_SECONDS = 2.0
"""How long a call runs before a bar appears under `progress=None`."""


class Progress:
    """Counts the passes, and the partitions or rows completed in the current pass."""

    __slots__ = ("_bar", "_pass_count", "_requested", "_start_time", "_total")

    def __init__(self) -> None:
        self._requested: bool | None = None
        self._start_time = time.monotonic()
        self._pass_count = 0
        self._total: int | None = None
        self._bar: tqdm | None = None

    @property
    def is_enabled(self) -> bool:
        """Whether a bar is drawn, now or after the delay."""
        return self._requested is not False and not self._get_bar().disable

    def begin_pass(self, total: int | None, requested: bool | None) -> None:
        """Start a pass over `total` partitions or rows, if known. `requested` is the user's `progress=`."""
        self._pass_count += 1
        self._total = total
        if requested is not None:
            self._requested = requested
        self.update_count(0)

    def track_results[T](self, results: Iterable[T]) -> Iterator[T]:
        """Yield `results`, advancing the bar for each."""
        for count, result in enumerate(results, 1):
            self.update_count(count)
            yield result

    def update_count(self, count: int) -> None:
        elapsed = time.monotonic() - self._start_time
        if (self._requested or elapsed >= PROGRESS_DELAY_SECONDS) and self.is_enabled:
            bar = self._get_bar()
            bar.desc = "glmform {}:{:02}, pass {:,}".format(*divmod(int(elapsed), 60), self._pass_count)
            bar.bar_format = "{l_bar}{bar}|" if self._total else "{desc}: {n:,} rows"
            bar.total, bar.n = self._total, count
            bar.update(0)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _get_bar(self) -> tqdm:
        if self._bar is None:
            # With disable=None, tqdm omits the bar from a stream that is not a terminal, a notebook's too.
            is_forced = self._requested or type(sys.stderr).__module__.startswith("ipykernel")
            self._bar = _get_bar_class()(
                desc="glmform",
                leave=False,
                miniters=0,
                bar_format="{desc}",
                disable=True if sys.stderr is None else False if is_forced else None,
                delay=0 if self._requested else self._start_time + PROGRESS_DELAY_SECONDS - time.monotonic(),
            )
        return self._bar


@cache
def _get_bar_class() -> type[tqdm]:
    """Omit tqdm's monitor thread, which outlives a bar, and its lock, which fixes the start method."""
    bar_class: type[tqdm] = type("ProgressBar", (tqdm,), {"monitor_interval": 0})
    bar_class.set_lock(RLock())
    return bar_class
