"""Queries with an unstable order or rounding, and what the pickle of a fit contains."""

import io
import pickle

import dask.dataframe
import numpy as np
import polars
import pytest
from partitioned import KINDS, assert_same, build_sorted_data, open_source, split_rows, write_parts

from glmform import DataError, GLMError, glm
from glmform.data.sources import table

DATA = build_sorted_data()
MARKER = "unused-identifier"
LABELLED = DATA.assign(name=[f"{MARKER}-{k % 9}" for k in range(len(DATA))])
SHUFFLED = {
    "polars": lambda: (
        polars.from_pandas(DATA).lazy().map_batches(lambda rows: rows.sample(fraction=1, shuffle=True))
    ),
    "dask": lambda: dask.dataframe.from_pandas(DATA, 3).map_partitions(lambda rows: rows.sample(frac=1)),
}


@pytest.mark.parametrize("kind", SHUFFLED)
@pytest.mark.parametrize("formula", ["y ~ g", "pop ~ x", "y ~ x + z"])
def test_row_results_of_an_unordered_query_are_rejected(kind, formula):
    fit = glm(formula, SHUFFLED[kind]())
    for method in (lambda: fit.fitted, fit.residuals, fit.model_matrix, fit.influence, fit.simulate):
        with pytest.raises(DataError, match="different order"):
            method()


@pytest.mark.parametrize("kind", SHUFFLED)
def test_aggregate_results_of_an_unordered_query_are_computed(kind):
    actual, expected = (glm("y ~ x + g", rows, "poisson") for rows in (SHUFFLED[kind](), DATA))
    for method in (lambda fit: fit.robust(cluster="site").se, lambda fit: [fit.drop1(), fit.emmeans("g")]):
        assert_same(method(actual), method(expected))


def test_float32_rounding_is_accepted_but_a_changed_value_is_not():
    rng, shift = np.random.default_rng(0), np.zeros(len(DATA))

    def add_noise(rows):
        noisy = rows["x"].to_numpy() * (1 + 1e-6 * rng.normal(size=len(rows))) + shift
        return rows.with_columns(x=polars.Series(noisy, dtype=polars.Float32))

    fit = glm("y ~ x", polars.from_pandas(DATA).cast({"x": polars.Float32}).lazy().map_batches(add_noise))
    assert_same(fit.fitted, glm("y ~ x", DATA).fitted, rtol=1e-4)
    shift[5] = 0.1
    with pytest.raises(DataError, match="have changed"):
        fit.residuals()


def scan_buffer(_):
    return polars.scan_parquet(io.BytesIO(LABELLED.to_parquet(compression=None)))


EMBEDDED = {
    "pandas": lambda _: LABELLED,
    "polars": lambda _: polars.from_pandas(LABELLED),
    "lazy": lambda _: polars.from_pandas(LABELLED).lazy(),
    "buffer": scan_buffer,
    "series": lambda path: open_source("polars", path).with_columns(polars.from_pandas(LABELLED["name"])),
    "dask": lambda _: dask.dataframe.from_pandas(LABELLED, 3),
    "persisted": lambda _: dask.dataframe.from_pandas(LABELLED, 3).persist(),
    "categorized": lambda path: open_source("dask", path).categorize("name"),
}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return write_parts(split_rows(LABELLED), tmp_path_factory.mktemp("rows"))


@pytest.mark.parametrize("kind", EMBEDDED)
def test_pickle_omits_unused_columns_of_embedded_data(kind, directory):
    fit = glm("y ~ x + z", EMBEDDED[kind](directory), weights="w + 1").robust(cluster="site")
    serialized = pickle.dumps(fit)
    assert MARKER.encode() not in serialized
    restored = pickle.loads(serialized)
    assert restored.fitted.index.equals(fit.fitted.index)
    assert_same([restored.residuals(), restored.se], [fit.residuals(), fit.se])


@pytest.mark.parametrize("kind", KINDS)
def test_pickle_of_a_file_scan_holds_no_rows(kind, directory):
    serialized = pickle.dumps(glm("y ~ x", open_source(kind, directory)))
    assert MARKER.encode() not in serialized
    assert DATA.x.to_numpy()[10:13].tobytes() not in serialized


def test_pickle_is_rejected_if_the_used_columns_are_too_large(directory, monkeypatch):
    monkeypatch.setattr(table, "MAX_PICKLED_BYTES", 1000)
    query = open_source("polars", directory).join(polars.LazyFrame({"k": [1, 2, 3]}), how="cross")
    with pytest.raises(GLMError, match="cannot be pickled"):
        pickle.dumps(glm("y ~ x + k", query))
