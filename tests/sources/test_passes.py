"""Shared scans, the partition cache, and the progress bar."""

import io
import operator
from functools import partial

import pytest
from partitioned import FORMULA, assert_same, build_sorted_data, split_rows, write_parts

from glmform import glm
from glmform.data.sources import lazy, progress, stream, table
from glmform.data.sources.opening import open_data
from glmform.data.sources.parquet import ParquetFiles
from glmform.formula import encoder
from glmform.optimize.warm_start import build_warm_start_problem

DATA = build_sorted_data()


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return write_parts(split_rows(DATA), tmp_path_factory.mktemp("rows"))


def count_calls(monkeypatch, name):
    calls, original = [], getattr(ParquetFiles, name)
    monkeypatch.setattr(ParquetFiles, name, lambda *given: calls.append(1) or original(*given))
    return calls


def sum_lengths(passes, frames):
    return sum(frames.map(len).map_reduce(int, operator.add) for _ in range(passes))


def test_tasks_share_passes(directory, monkeypatch):
    passes = count_calls(monkeypatch, "read_partitions")
    results = open_data(directory, 2).frames.run_shared_scan([partial(sum_lengths, k) for k in (3, 0, 5, 1)])
    assert (results, len(passes)) == ([3600, 0, 6000, 1200], 5)


def test_a_queued_task_starts_when_another_finishes(directory, monkeypatch):
    monkeypatch.setattr(lazy, "MAX_SHARED_TASKS", 2)
    passes = count_calls(monkeypatch, "read_partitions")
    results = open_data(directory, 2).frames.run_shared_scan([partial(sum_lengths, k) for k in (3, 1, 1, 1)])
    assert (results, len(passes)) == ([3600, 1200, 1200, 1200], 3)


def test_nested_tasks_share_passes(directory, monkeypatch):
    passes = count_calls(monkeypatch, "read_partitions")
    results = open_data(directory, 2).frames.run_shared_scan(
        [lambda rows: rows.run_shared_scan([partial(sum_lengths, 2)] * 2)] * 3
    )
    assert (results, len(passes)) == ([[2400] * 2] * 3, 2)


def test_an_error_is_raised_in_the_task_that_caused_it(directory):
    def raise_error(frames):
        return frames.map_reduce(lambda frame: 1 / 0, max)

    def catch_error(frames):
        with pytest.raises(ZeroDivisionError):
            raise_error(frames)
        return sum_lengths(1, frames)

    frames = open_data(directory, 2).frames
    assert frames.run_shared_scan([catch_error, partial(sum_lengths, 2)]) == [1200, 2400]
    with pytest.raises(ZeroDivisionError):
        frames.run_shared_scan([partial(sum_lengths, 9), raise_error])


def test_refits_share_passes_and_read_the_files_twice(directory, monkeypatch):
    fit = glm(FORMULA, directory, "poisson")
    passes, reads = count_calls(monkeypatch, "read_partitions"), count_calls(monkeypatch, "iter_batches")
    limits = fit.confint()
    assert len(passes) < limits.size
    assert len(reads) == 2


def test_a_fit_reads_the_files_once(directory, monkeypatch):
    reads = count_calls(monkeypatch, "iter_batches")
    glm("y ~ x + g + z", directory, "poisson", weights="w", offset="log(pop)")
    assert len(reads) == 1


def test_many_levels_are_recoded_once_into_a_cache_that_replaces_the_first(directory, monkeypatch):
    monkeypatch.setattr(encoder, "_MAX_LEVELS_RECODED_PER_PASS", 0)
    recodings, open_cache_counts, caches = [], [], []
    to_rows, create_cache = encoder.to_rows, ParquetFiles.create_cache

    def record_cache(*given):
        open_cache_counts.append(sum(copy.is_complete for copy in caches))
        caches.append(create_cache(*given))
        return caches[-1]

    monkeypatch.setattr(encoder, "to_rows", lambda *given: recodings.append(1) or to_rows(*given))
    monkeypatch.setattr(ParquetFiles, "create_cache", record_cache)
    fit = glm("y ~ x + g", directory, "poisson")
    assert (len(recodings), open_cache_counts) == (4, [0, 0])
    assert_same(fit.coef, glm("y ~ x + g", DATA, "poisson").coef)


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


@pytest.mark.parametrize("in_memory", [True, False])
@pytest.mark.parametrize(
    ("stream", "requested", "delay", "shown"),
    [
        (Terminal, None, 0, True),
        (Notebook, None, 0, True),
        (Terminal, None, 1e9, False),
        (Terminal, False, 0, False),
        (io.StringIO, None, 0, False),
        (io.StringIO, True, 1e9, True),
    ],
)
def test_progress_bar_depends_on_stream_setting_and_delay(
    in_memory, stream, requested, delay, shown, directory, monkeypatch
):
    monkeypatch.setattr(progress, "PROGRESS_DELAY_SECONDS", delay)
    monkeypatch.setattr("sys.stderr", fitting := stream())
    fit = glm("y ~ x", DATA if in_memory else directory, "poisson", progress=requested)
    monkeypatch.setattr("sys.stderr", later := stream())
    fit.confint()
    for text in (fitting.getvalue(), later.getvalue()):
        assert "glmform" in text if shown else not text
        assert "\n" not in text


def test_a_sample_keeps_its_size_however_small_the_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(stream, "BATCH_ROW_RANGE", (200, 200))
    monkeypatch.setattr(table, "SAMPLE_BYTES", 32 * 400)
    build_sorted_data(40_000).to_parquet(tmp_path / "all.parquet")
    sample = build_warm_start_problem(glm("y ~ x", tmp_path, "poisson")._model.build_irls_problem())
    assert sample.totals.rows == 400
    assert len(sample.blocks.partitions) == 4
