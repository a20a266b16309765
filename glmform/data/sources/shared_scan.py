"""Shared scans: one pass over the data serves several tasks.

Each task runs as a coroutine on its own thread, and is suspended whenever it requests a scan. Once all tasks
are suspended or finished, the calling thread makes one pass that computes all the requested scans.
"""

import contextvars
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future
from queue import SimpleQueue
from threading import Thread

from glmform.data.sources.scan import Scan, Scanner, ScanResult

type Outcome = ScanResult | Exception
"""A scan's result, or its exception, which is raised in the task that requested it."""


class _ScanTask[R](Scanner):
    """A task and its thread, which alternates with the calling thread, so tasks never run concurrently."""

    def __init__(self, task: Callable[[Scanner], R], parent: Scanner, task_count: int) -> None:
        # Scale by task_count so that concurrent and nested tasks stay within one memory limit.
        self._sample_bytes = parent.sample_bytes / task_count
        self.result_bytes = parent.result_bytes * task_count
        self.future: Future[R] = Future()
        self.pending_scan: Scan | None = None
        self._requests: SimpleQueue[Scan | None] = SimpleQueue()
        self._outcomes: SimpleQueue[Outcome] = SimpleQueue()
        self._is_cancelled = False
        context = contextvars.copy_context()
        self._thread = Thread(None, self._run_task, "glmform-task", [task], daemon=True, context=context)

    @property
    def sample_bytes(self) -> float:
        return self._sample_bytes

    def run_scan(self, scan: Scan) -> ScanResult:
        if self._is_cancelled:
            raise CancelledError
        self._requests.put(scan)
        if isinstance(outcome := self._outcomes.get(), Exception):
            raise outcome
        return outcome

    def start_task(self) -> None:
        self._thread.start()
        self._wait_for_request()

    def resume_task(self, outcome: Outcome) -> None:
        self._outcomes.put(outcome)
        self._wait_for_request()

    def cancel_task(self) -> None:
        self._is_cancelled = True
        self._outcomes.put(CancelledError())
        if self._thread.is_alive():
            self._thread.join()

    def _wait_for_request(self) -> None:
        """Block until the task requests a scan or finishes, and propagate its exception."""
        self.pending_scan = self._requests.get()
        if self.pending_scan is None:
            self.future.result()

    def _run_task(self, task: Callable[[Scanner], R]) -> None:
        try:
            self.future.set_result(task(self))
        except BaseException as error:
            self.future.set_exception(error)
        self._requests.put(None)


def schedule_shared_scans[R](
    tasks: Sequence[Callable[[Scanner], R]],
    parent: Scanner,
    run_scans: Callable[[list[Scan]], list[Outcome]],
    concurrency: int,
) -> list[R]:
    """Return each task's result, with at most `concurrency` tasks active. `run_scans` makes one pass."""
    started: list[_ScanTask[R]] = []
    try:
        while True:
            pending = {task: task.pending_scan for task in started if task.pending_scan is not None}
            if len(pending) < concurrency and len(started) < len(tasks):
                started.append(_ScanTask(tasks[len(started)], parent, concurrency))
                started[-1].start_task()
            elif pending:
                for task, outcome in zip(pending, run_scans(list(pending.values())), strict=True):
                    task.resume_task(outcome)
            else:
                return [task.future.result() for task in started]
    finally:
        for task in started:
            task.cancel_task()


def map_scans(scans: list[Scan], partition: object) -> list[Outcome]:
    """Return the outcome of each scan on one partition."""
    outcomes: list[Outcome] = []
    for scan in scans:
        try:
            outcomes.append(scan.reduce_partitions(scan.prepare_partitions(partition)))
        except Exception as error:
            outcomes.append(error)
    return outcomes


def merge_outcomes(scans: list[Scan], earlier: list[Outcome], later: list[Outcome]) -> list[Outcome]:
    """Merge each scan's outcomes on two adjacent partitions, keeping its first exception."""
    return [
        a if isinstance(a, Exception) else b if isinstance(b, Exception) else scan.merge_results(a, b)
        for scan, a, b in zip(scans, earlier, later, strict=True)
    ]
