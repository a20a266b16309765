"""The resources and settings of one public call, however many passes it makes.

The passes share a progress bar, threads and cached partitions. All are released when the call returns, so a
fit holds no file or worker memory, and the next call reads and verifies the rows again.
"""

from collections.abc import Callable, Hashable
from contextvars import ContextVar
from functools import cache, cached_property, wraps
from inspect import getattr_static, isfunction
from typing import Protocol

import numpy as np

from glmform.data.sources.progress import Progress
from glmform.errors import GLMError
from glmform.threads import ThreadPools, current_pools


class PartitionCache(Protocol):
    """Prepared partitions, stored until `close` is called."""

    def close(self) -> None: ...


class ExecutionContext:
    """`caches` maps a scan's key to its stored partitions, or to None if it ran without storing them."""

    __slots__ = ("caches", "pools", "progress")

    def __init__(self) -> None:
        self.progress = Progress()
        self.pools = ThreadPools()
        self.caches: dict[tuple[Hashable, ...], PartitionCache | None] = {}

    def close(self) -> None:
        self.pools.close()
        self.progress.close()
        while self.caches:
            if (partitions := self.caches.popitem()[1]) is not None:
                partitions.close()


current_context: ContextVar[ExecutionContext] = ContextVar("current_context")


def with_execution_context[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Run `function` in a new execution context, unless one is active.

    A new context applies numpy's default floating-point error handling, which worker threads start with too,
    so that no result depends on the caller's `np.errstate`.
    """

    @wraps(function)
    def run_in_context(*args: P.args, **kwargs: P.kwargs) -> R:
        if current_context.get(None) is not None:
            return function(*args, **kwargs)
        _allocate_large_array()
        context = ExecutionContext()
        token, pools_token = current_context.set(context), current_pools.set(context.pools)
        try:
            with np.errstate(all="warn", under="ignore"):
                return function(*args, **kwargs)
        except MemoryError as error:
            raise GLMError(f"This computation exceeds the available memory. {error}".rstrip()) from error
        finally:
            current_context.reset(token)
            current_pools.reset(pools_token)
            context.close()

    return run_in_context


@cache
def _allocate_large_array() -> None:
    """Allocate and free one array, without touching its pages or calling the allocator's own API.

    Until a process has freed a large allocation, glibc returns each block's temporaries to the system and
    faults them in again (see "dynamic mmap threshold" in mallopt(3)). That nearly doubles the time of a fit
    on 20,000 to 200,000 rows. Any array of this size has the same effect, and explicit settings override it.
    """
    np.empty(30 * 2**20, np.uint8)


def wrap_public_methods[C: type](cls: C) -> C:
    """Apply `with_execution_context` to `__repr__` and every public method and property of `cls`."""
    for name in dir(cls):
        if name.startswith("_") and name not in ("__repr__", "_repr_html_"):
            continue
        member = getattr_static(cls, name)
        if isfunction(member):
            setattr(cls, name, with_execution_context(member))
        elif isinstance(member, property) and member.fget is not None:
            setattr(cls, name, member.getter(with_execution_context(member.fget)))
        elif isinstance(member, cached_property):
            member.func = with_execution_context(member.func)
    return cls
