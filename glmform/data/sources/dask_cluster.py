"""Execution of a Dask graph on the active scheduler, which is a cluster or this process."""

import sys
import threading
from collections.abc import Hashable, Sequence
from itertools import count
from typing import Any

import dask
import dask.dataframe as dd
import pandas as pd
from dask.base import get_scheduler
from dask.delayed import Delayed
lazy from distributed import Client, as_completed

from glmform.data.sources.progress import Progress

LOCAL_CACHE_BYTES = 256 * 2**20
WORKER_MEMORY_FRACTION = 0.25


def get_active_client() -> Client | None:
    """Return the cluster's client, or None under a local scheduler."""
    owner = getattr(get_scheduler(), "__self__", None)
    return owner if "distributed" in sys.modules and isinstance(owner, Client) else None


def has_capacity(byte_count: int) -> bool:
    """Check whether the scheduler's memory can hold a cache of `byte_count` bytes."""
    if byte_count <= LOCAL_CACHE_BYTES or (client := get_active_client()) is None:
        return byte_count <= LOCAL_CACHE_BYTES
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    return byte_count <= WORKER_MEMORY_FRACTION * sum(worker["memory_limit"] or 0 for worker in workers)


def is_persisted_locally(frame: dd.DataFrame) -> bool:
    """Check whether all partitions of `frame` are already in this process's memory."""
    tasks = frame.dask.values() if get_active_client() is None else ()
    return sum(isinstance(task, pd.DataFrame) for task in tasks) >= frame.npartitions


def persist_tasks(tasks: list[Delayed]) -> Sequence[Delayed]:
    """Compute `tasks` and keep their results on the scheduler."""
    return dask.persist(*tasks, optimize_graph=False, scheduler=_select_scheduler())


def compute_tasks(roots: list[Delayed], leaves: list[Delayed], progress: Progress) -> Sequence[Any]:
    """Return the values of `roots`, advancing `progress` as each of their dependencies in `leaves` ends."""
    if (client := get_active_client()) is not None:
        return _compute_on_cluster(client, roots, leaves, progress)
    leaf_keys, counter = {leaf.key for leaf in leaves}, count(1)

    def record_task(key: Hashable, *_: object) -> None:
        if key in leaf_keys:
            progress.update_count(next(counter))

    callbacks = [(None, None, None, record_task, None)]
    return dask.compute(*roots, optimize_graph=False, scheduler=_select_scheduler(), callbacks=callbacks)


def _select_scheduler() -> str | None:
    """Return None for the active scheduler. A local pool accepts no task after the main thread has ended."""
    return None if threading.main_thread().is_alive() or get_active_client() else "synchronous"


def _compute_on_cluster(
    client: Client, roots: list[Delayed], leaves: list[Delayed], progress: Progress
) -> Sequence[Any]:
    tracked = leaves if progress.is_enabled and leaves is not roots else []
    futures = client.compute([*roots, *tracked], optimize_graph=False)
    root_futures, leaf_futures = futures[: len(roots)], futures[len(roots) :]
    try:
        completed = as_completed(leaf_futures or root_futures) if progress.is_enabled else ()
        for future in progress.track_results(completed):
            if future.status == "error":
                break
            if leaf_futures:
                future.release()  # Its result can be dropped once it has been merged.
        return client.gather(root_futures)
    finally:
        for future in futures:  # The scheduler cancels tasks that have no future.
            future.release()
