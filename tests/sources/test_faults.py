"""Corrupt files, changing rows and interruptions."""

import os
import random
import signal
import sys
import tempfile
import threading
from itertools import count

import dask.dataframe
import numpy as np
import polars
import pytest
from partitioned import KINDS, build_sorted_data, open_source, requires_posix_signals, split_rows, write_parts

from glmform import DataError, GLMError, anova, glm

DATA = build_sorted_data()
PARTS = split_rows(DATA)


@pytest.fixture
def directory(tmp_path):
    return write_parts(PARTS, tmp_path / "rows")


CORRUPTIONS = {
    "truncated": lambda path: os.truncate(path, 500),
    "retyped": lambda path: PARTS[3].assign(x="text").to_parquet(path, index=False),
    "narrower": lambda path: PARTS[3].drop(columns="x").to_parquet(path, index=False),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_error_names_a_corrupt_file(kind, corruption, directory):
    rows = open_source(kind, directory)
    CORRUPTIONS[corruption](directory / "part3.parquet")
    with pytest.raises(DataError, match="Polars could not" if kind == "polars" else r"part3\.parquet"):
        glm("y ~ x", rows)


def test_error_names_a_file_with_a_corrupt_page(directory):
    path = directory / "part3.parquet"
    path.write_bytes(b"PAR1" + b"\xff" * 200 + path.read_bytes()[204:])
    with pytest.raises(DataError, match=r"part3\.parquet cannot be read"):
        glm("y ~ x", directory)


@pytest.mark.parametrize("name", ["absent.parquet", "absent*.parquet", "absent/"])
def test_a_missing_file_is_named(directory, name):
    with pytest.raises(DataError, match=r"no Parquet file.*absent"):
        glm("y ~ x", [directory / "part0.parquet", directory / name])


def test_unsupported_path_error_names_the_reader():
    with pytest.raises(DataError, match="read_csv"):
        glm("y ~ x", "rows.csv")
    with pytest.raises(DataError, match="scan_parquet"):
        glm("y ~ x", "file:///rows.parquet")


def test_a_missing_extra_says_what_to_install(directory, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(ImportError, match=r"pip install pyarrow, .* '\.\[parquet\]'"):
        glm("y ~ x", directory)


@pytest.mark.parametrize("kind", KINDS)
def test_empty_data_is_rejected(kind, tmp_path):
    with pytest.raises(DataError, match="the data is empty"):
        glm("y ~ x + g", open_source(kind, write_parts([DATA.head(0)] * 2, tmp_path)))


@pytest.mark.parametrize("kind", KINDS)
def test_rows_are_counted_across_partitions(kind, directory):
    with pytest.raises(DataError, match=r"rows 1198, 1199\b"):
        glm(f"I(y - 1000 * (x > {DATA.x[1197]})) ~ 1", open_source(kind, directory), "poisson")


def test_error_names_the_file_of_an_invalid_row(directory):
    with pytest.raises(DataError, match=r"z is missing in rows 300, 301.*part2\.parquet"):
        glm("y ~ z", directory, na_action="raise")


def test_array_weights_are_rejected(directory):
    with pytest.raises(GLMError, match="Store it as a column"):
        glm("y ~ x", directory, weights=np.ones(len(DATA)))


def test_a_dask_series_is_rejected_before_it_is_computed():
    frame = dask.dataframe.from_pandas(DATA, 2)
    with pytest.raises(DataError, match=r"weights is a Dask collection\. Store it as a column"):
        glm("y ~ x", frame, weights=frame.w.map_partitions(lambda _: 1 / 0, meta=("w", float)))


CHANGES = {
    "one value": lambda part: part.assign(x=part.x.mask(part.index == 700, 0.5)),
    "slightly": lambda part: part.assign(x=part.x + 1e-7 * (part.index == 700)),
    "one missing value": lambda part: part.assign(x=part.x.mask(part.index == 700)),
    "one level": lambda part: part.assign(g=part.g.mask(part.index == 700, "a")),
    "pairing": lambda part: part.assign(x=part.x.to_numpy()[::-1]),
    "fewer rows": lambda part: part.head(9),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_after_the_fit_is_detected(kind, change, directory):
    fit = glm("y ~ x + g", open_source(kind, directory))
    CHANGES[change](PARTS[3]).to_parquet(directory / "part3.parquet", index=False)
    for method in (anova, lambda fit: fit.fitted, lambda fit: fit.update(". ~ . + z")):
        with pytest.raises(DataError, match=r"changed|could not"):
            method(fit)


def test_a_change_that_keeps_size_and_mtime_is_detected(tmp_path):
    path, options = tmp_path / "rows.parquet", {"compression": None, "use_dictionary": False}
    DATA.to_parquet(path, **options)
    fit, status = glm("y ~ x", path), path.stat()
    CHANGES["one value"](DATA).to_parquet(path, **options)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(DataError, match=r"rows of .*rows\.parquet have changed"):
        fit.residuals()


def test_removed_and_added_files_are_detected(directory):
    fit = glm("y ~ x", directory)
    (directory / "part3.parquet").rename(directory.parent / "away")
    with pytest.raises(DataError, match=r"part3\.parquet has been removed"):
        fit.residuals()
    (directory.parent / "away").rename(directory / "part3.parquet")
    PARTS[0].to_parquet(directory / "part9.parquet")
    with pytest.raises(DataError, match=r"part9\.parquet has been added"):
        fit.residuals()


def test_a_change_between_passes_is_detected():
    query = polars.from_pandas(DATA).lazy().map_batches(lambda t: t.with_columns(x=t["x"] + random.random()))
    frame = dask.dataframe.from_pandas(DATA, 2).map_partitions(lambda t: t.assign(x=t.x + random.random()))
    for rows in (query, frame):
        with pytest.raises(DataError, match="have changed"):
            glm("y ~ x", rows)


@pytest.mark.parametrize("kind", KINDS)
@requires_posix_signals
def test_ctrl_c_releases_threads_and_temporary_files(kind, directory, tmp_path, monkeypatch):
    caches, calls, armed = [], count(), []
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    opener = tempfile.TemporaryFile
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **how: caches.append(opener(**how)) or caches[-1])

    def interrupt_once(x):
        if armed and next(calls) == (1 if kind == "polars" else 5):  # in the second pass
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return x

    fit = glm(
        "y ~ interrupt_once(x) + g",
        open_source(kind, directory),
        "poisson",
        context={"interrupt_once": interrupt_once},
    )
    expected = fit.confint()
    armed.append(True)
    with pytest.raises(KeyboardInterrupt):
        fit.confint(0.9)
    assert not [thread for thread in threading.enumerate() if thread.name == "glmform-task"]
    assert all(copy.closed for copy in caches)
    assert list(tmp_path.iterdir()) == [directory]
    assert fit.confint().equals(expected)
