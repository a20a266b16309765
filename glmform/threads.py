"""Worker threads for row blocks, and the BLAS thread limit that applies while they run."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache, partial

import scipy.linalg  # noqa: F401 (loads scipy's own BLAS before `_find_blas_libraries` caches its result)
from threadpoolctl import LibController, OpenBLASController, ThreadpoolController

type _ThreadCounts = list[tuple[LibController, int]]

_worker_state = threading.local()


def get_available_threads() -> int:
    """Return the number of CPUs that this process may use."""
    return os.process_cpu_count() or 1


class ThreadPools:
    """Worker threads that start on first use and serve every pass until `close`."""

    def __init__(self) -> None:
        self._executors: dict[tuple[int, int], ThreadPoolExecutor] = {}

    def get_executor(self, threads: int) -> ThreadPoolExecutor:
        key = os.getpid(), threads  # A forked child inherits the executors, but not their threads.
        if key not in self._executors:
            initializer = partial(setattr, _worker_state, "is_worker", True)
            self._executors[key] = _Executor(threads, "glmform", initializer)
        return self._executors[key]

    def close(self) -> None:
        while self._executors:
            self._executors.popitem()[1].shutdown(cancel_futures=True)


current_pools: ContextVar[ThreadPools] = ContextVar("current_pools")
"""The pools of the public call in progress. Starting threads for each pass would cost a tenth of a fit."""


def map_in_order[T, R](function: Callable[[T], R], items: Iterable[T], threads: int) -> Generator[R]:
    """Yield `function(item)` in order, with at most `2 * threads` results buffered.

    No task outlives the generator. A call from a worker thread runs serially, since the CPUs are in use.
    """
    if threads == 1 or getattr(_worker_state, "is_worker", False):
        yield from map(function, items)
        return
    if _find_blas_libraries(True):
        function = _limit_per_thread_blas()(function)
    pending: deque[Future[R]] = deque()
    with closing(ThreadPools()) as own_pools:
        executor = current_pools.get(own_pools).get_executor(threads)
        try:
            for item in items:
                pending.append(executor.submit(function, item))
                if len(pending) > 2 * threads:
                    yield _pop_result(pending)
            while pending:
                yield _pop_result(pending)
        finally:
            wait([future for future in pending if not future.cancel()])


def _pop_result[R](pending: deque[Future[R]]) -> R:
    """Remove the first future only once it is done, so that it is still awaited after Ctrl-C."""
    result = pending[0].result()
    pending.popleft()
    return result


class _Executor(ThreadPoolExecutor):
    """Runs a task in the calling thread once Python rejects new ones, as after the main thread has ended."""

    def submit[**P, R](self, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> Future[R]:
        try:
            return super().submit(function, *args, **kwargs)
        except RuntimeError:
            future: Future[R] = Future()
        future.set_result(function(*args, **kwargs))
        return future


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread while any caller is inside this context, then restore its setting.

    Row blocks already occupy the CPUs, and one thread makes the rounding independent of the CPU count.
    """
    token = object()
    try:
        _shared_limit.acquire(token)
        with _limit_per_thread_blas() if _find_blas_libraries(True) else nullcontext():
            yield
    finally:
        try:
            _shared_limit.release(token)
        except KeyboardInterrupt:
            _shared_limit.release(token)
            raise


@contextmanager
def _limit_per_thread_blas() -> Iterator[None]:
    """Limit the libraries whose setting belongs to the calling thread."""
    previous = _get_thread_counts(is_per_thread=True)
    try:
        for library, _ in previous:
            library.set_num_threads(1)
        yield
    finally:
        for library, count in previous:
            library.set_num_threads(count)


class _SharedBlasLimit:
    """A reference-counted limit on the libraries with a process-wide setting. `release` is idempotent."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._tokens: set[object] = set()
        self._previous: _ThreadCounts = []

    def acquire(self, token: object) -> None:
        with self._lock:
            self._tokens.add(token)
            if not self._previous:
                self._previous = _get_thread_counts(is_per_thread=False)
                _set_shared_thread_counts([(library, 1) for library, _ in self._previous])

    def release(self, token: object) -> None:
        with self._lock:
            self._tokens.discard(token)
            if not self._tokens:
                # A count other than 1 was set by the host program in the meantime, and takes precedence.
                _set_shared_thread_counts([pair for pair in self._previous if pair[0].num_threads == 1])
                self._previous = []

    def reset_after_fork(self) -> None:
        """A child process inherits the lock and the limit, but not the threads that hold them."""
        self._lock, self._tokens = threading.Lock(), set()
        self.release(None)


def _set_shared_thread_counts(counts: _ThreadCounts) -> None:
    # threadpoolctl silently ignores every thread but the first that sets OpenBLAS's count.
    OpenBLASController.clear_controlling_thread(force=True)
    for library, count in counts:
        library.set_num_threads(count)
    OpenBLASController.clear_controlling_thread()


def _get_thread_counts(*, is_per_thread: bool) -> _ThreadCounts:
    return [(library, library.num_threads) for library in _find_blas_libraries(is_per_thread)]


@cache
def _find_blas_libraries(is_per_thread: bool) -> list[LibController]:
    """threadpoolctl sets MKL, and OpenBLAS under OpenMP, per thread, and other libraries per process."""
    blas = _get_controller().select(user_api="blas")
    per_thread = [
        *blas.select(internal_api="mkl").lib_controllers,
        *blas.select(internal_api="openblas").select(threading_layer="openmp").lib_controllers,
    ]
    return [library for library in blas.lib_controllers if (library in per_thread) == is_per_thread]


_get_controller = cache(ThreadpoolController)
_shared_limit = _SharedBlasLimit()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_shared_limit.reset_after_fork)
