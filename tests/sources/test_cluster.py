"""Fits on a real cluster of worker processes, on loopback."""

import os
import pickle
import signal
import threading
import time

import dask.dataframe
import pytest
from dask.utils import key_split
from distributed import Client, LocalCluster, get_worker, wait
from partitioned import (
    FORMULA,
    assert_same,
    build_sorted_data,
    requires_posix_signals,
    split_rows,
    write_parts,
)

from glmform import DataError, Poisson, anova, cross_validate, glm
from glmform.data.sources import with_execution_context

DATA = build_sorted_data()


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    options |= {"local_directory": str(tmp_path_factory.mktemp("workers"))}
    options |= {"scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture
def frame(client):
    persisted = dask.dataframe.from_pandas(DATA, npartitions=10).persist()
    wait(persisted)
    return persisted


def wait_for_tasks(client, max_count):
    deadline = time.monotonic() + 20
    while client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)) > max_count:
        assert time.monotonic() < deadline, "Tasks or rows were left on the cluster."
        time.sleep(0.05)


def test_cluster_results_match_in_memory_results(frame):
    def compute_results(rows):
        fit = glm(FORMULA, rows, "quasipoisson")
        return [fit.se, anova(fit), fit.robust(cluster="site").se, fit.emmeans("g"), fit.fitted]

    assert_same(compute_results(frame), compute_results(DATA))


def test_cluster_validation_matches_in_memory_validation(frame):
    def compute_results(rows):
        fit = glm("b ~ x + z", rows, "binomial")
        return [fit.evaluate(rows, "g"), cross_validate(fit, 2)]

    assert_same(compute_results(frame), compute_results(DATA), 1e-5)


def test_parquet_frame_supports_progress_pickling_and_lazy_prediction(client, tmp_path, capsys):
    rows = dask.dataframe.read_parquet(write_parts(split_rows(DATA), tmp_path)).map_partitions(
        lambda part: part
    )
    fit, expected = glm("y ~ x + g", rows, progress=True), glm("y ~ x + g", DATA)
    assert "glmform" in capsys.readouterr().err
    assert_same(pickle.loads(pickle.dumps(fit)).fitted, expected.fitted)
    assert_same(fit.predict(rows).compute(), expected.fitted)


def test_rows_are_encoded_once_on_the_workers_and_then_released(client, frame, tmp_path):
    log, client_pid = tmp_path / "calls", os.getpid()

    def log_call(x):
        if len(x) == len(DATA) // 10:
            with log.open("a") as file:
                print(os.getpid() == client_pid, file=file)
        return x

    before = client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))
    fit = glm("y ~ log_call(x)", frame, "poisson", context={"log_call": log_call})
    # One further call for each partition finds out whether the function works row by row.
    assert log.read_text().split() == ["False"] * 20
    wait_for_tasks(client, before)
    assert fit.converged


@pytest.mark.parametrize("partitions", [4, 10])
def test_no_rows_are_transferred_between_workers(client, partitions):
    def get_received_keys(dask_worker):
        return {key for transfer in dask_worker.transfer_incoming_log for key in transfer["keys"]}

    async def switch_stealing(action, dask_scheduler):
        await getattr(dask_scheduler.extensions["stealing"], action)()

    frame = dask.dataframe.from_pandas(DATA, npartitions=partitions).persist()
    wait(frame)
    before = client.run(get_received_keys)
    # Stealing is the scheduler's judgement, from timings. Here the tasks must be placed well without it.
    client.run_on_scheduler(switch_stealing, "stop")
    try:
        glm(FORMULA, frame, "poisson").confint()
    finally:
        client.run_on_scheduler(switch_stealing, "start")
    moved = {
        key_split(key)
        for worker, keys in client.run(get_received_keys).items()
        for key in keys - before[worker]
    }
    assert moved <= {"read_partition", "reduce_partition"}


def test_dask_knows_the_size_of_encoded_rows(client, frame):
    @with_execution_context
    def get_task_sizes():
        glm("y ~ x + pop", frame, "poisson")
        return client.nbytes(summary=True)

    assert get_task_sizes()["prepare_partition"] >= DATA[["y", "x", "pop"]].to_numpy().nbytes


def test_a_worker_error_reaches_the_caller(frame):
    with pytest.raises(DataError, match=r"z is missing.*partition"):
        glm("y ~ z", frame, na_action="raise", progress=True)


@requires_posix_signals
def test_ctrl_c_cancels_the_tasks(client, frame, tmp_path):
    started = tmp_path / "started"

    def delay_partition(part):
        started.touch()
        time.sleep(0.3)
        return part

    def send_interrupt():
        while not started.exists():
            time.sleep(0.01)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    before = client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))
    threading.Thread(target=send_interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        glm("y ~ x", frame.map_partitions(delay_partition, meta=DATA.head(0)))
    wait_for_tasks(client, before)


def test_a_killed_worker_does_not_change_the_result(frame, tmp_path):
    token, client_pid = tmp_path / "token", os.getpid()

    class CrashingPoisson(Poisson):
        def row_terms(self, *arguments):
            if os.getpid() != client_pid and get_worker().name == 0 and token.exists():
                token.unlink()
                os._exit(1)
            return super().row_terms(*arguments)

    expected = glm("y ~ x + g", frame, CrashingPoisson()).coef
    token.touch()
    assert glm("y ~ x + g", frame, CrashingPoisson()).coef.equals(expected)
    assert not token.exists()
