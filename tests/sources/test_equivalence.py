"""Every source gives the in-memory result, however the rows are partitioned."""

import pickle
import warnings

import dask.dataframe
import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest
from partitioned import FORMULA, KINDS, assert_same, build_sorted_data, open_source, split_rows, write_parts
from pyarrow import parquet

from glmform import DataError, GLMError, SeparationWarning, anova, glm, load, step
from glmform.data.sources import stream
from glmform.optimize.warm_start import build_warm_start_problem

DATA = build_sorted_data()


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return write_parts(split_rows(DATA), tmp_path_factory.mktemp("rows"))


@pytest.fixture(scope="module", params=KINDS)
def fits(request, directory):
    return [glm(FORMULA, rows, "quasipoisson") for rows in (open_source(request.param, directory), DATA)]


METHODS = {
    "summary": lambda fit: [fit.summary().coefficients, fit.null_deviance, fit.nobs],
    "rows": lambda fit: [fit.fitted, fit.fitted.index, fit.influence()],
    "anova": lambda fit: [anova(fit), fit.drop1()],
    "confint": lambda fit: fit.confint(),
    "step": lambda fit: step(fit.update("y ~ z + w", family="poisson"), scope="~ . + pop").coef,
    "robust": lambda fit: [fit.robust().se, fit.robust(cluster="site").se],
    "effects": lambda fit: [fit.emmeans("g"), fit.marginal_effects()],
    "arguments": lambda fit: fit.update("y ~ g", weights="w", offset="log(pop)", subset="x > median(x)").se,
    "stateful": lambda fit: fit.update("y ~ poly(x, 2) + scale(pop) + cut(z, 3) + factor(w)").coef,
    "pickle": lambda fit: pickle.loads(pickle.dumps(fit)).residuals(),
}


@pytest.mark.parametrize("method", METHODS)
def test_method_result_matches_in_memory_result(fits, method):
    assert_same(*map(METHODS[method], fits))


def test_a_saved_model_predicts_as_the_in_memory_fit(fits, tmp_path):
    fits[0].save(tmp_path / "model.json")
    assert_same(load(tmp_path / "model.json").predict(DATA, se=True), fits[1].predict(DATA, se=True))


@pytest.mark.parametrize("kind", KINDS)
def test_separation_is_detected(kind, directory):
    with pytest.warns(SeparationWarning):
        assert glm("I(y * (g != 'b')) ~ g", open_source(kind, directory), "poisson").separated == ["gb"]


def test_many_batches_give_the_same_result_on_any_thread_count(tmp_path, monkeypatch):
    monkeypatch.setattr(stream, "BATCH_ROW_RANGE", (4096, 4096))
    data = build_sorted_data(50_000)
    data.to_parquet(tmp_path / "all.parquet")
    one, three = (glm(FORMULA, tmp_path / "all.parquet", "poisson", threads=k) for k in (1, 3))
    assert one.coef.equals(three.coef)
    assert_same(one.coef, glm(FORMULA, data, "poisson").coef)


def test_a_local_dask_scheduler_provides_a_warm_start_sample():
    data = build_sorted_data(50_000)
    fit = glm(FORMULA, dask.dataframe.from_pandas(data, npartitions=7), "poisson")
    assert build_warm_start_problem(fit._model.build_irls_problem()) is not None
    assert_same(fit.se, glm(FORMULA, data, "poisson").se)


@pytest.mark.parametrize("call", ["shutil.disk_usage", "tempfile.TemporaryFile", "mmap.mmap"])
def test_a_failed_spill_file_does_not_change_the_result(directory, monkeypatch, call):
    def raise_disk_full(*_, **__):
        raise OSError("No space left on device")

    monkeypatch.setattr(call, raise_disk_full)
    assert_same(glm(FORMULA, directory, "poisson").coef, glm(FORMULA, DATA, "poisson").coef)


def test_relative_paths_patterns_and_lists_select_the_same_files(directory, tmp_path, monkeypatch):
    expected = glm("y ~ x", DATA).fitted
    monkeypatch.chdir(directory)
    fits = [glm("y ~ x", rows) for rows in (".", "part*.parquet", sorted(directory.iterdir()))]
    monkeypatch.chdir(tmp_path)
    for fit in fits:
        assert_same(fit.fitted, expected)


def test_files_are_in_natural_order_and_metadata_is_skipped(tmp_path):
    write_parts([DATA.iloc[k : k + 100] for k in range(0, 1200, 100)], tmp_path)
    for filename in ("_SUCCESS", ".part0.parquet.crc", "README.md"):
        (tmp_path / filename).write_text("a note")
    assert_same(glm("y ~ x", tmp_path).fitted, glm("y ~ x", DATA).fitted)


@pytest.mark.parametrize("pattern", ["", "*/*/*.parquet", "**/*.parquet"])
def test_hive_partition_keys_become_columns(tmp_path, pattern):
    data = DATA.assign(g=DATA.g.map({"a": "x y", "b": "u/v", "c": "c", "d": "d"}))
    parquet.write_to_dataset(pyarrow.Table.from_pandas(data), tmp_path, partition_cols=["g", "w"])
    actual, expected = (glm("y ~ x + g + w", rows).coef for rows in (tmp_path / pattern, data))
    pd.testing.assert_series_equal(actual, expected)


def test_a_stored_index_is_not_a_column(tmp_path):
    data = DATA[["y", "x"]].sample(50, random_state=0)
    data.to_parquet(tmp_path / "rows.parquet")
    assert list(glm("y ~ .", tmp_path).coef.index) == ["(Intercept)", "x"]


@pytest.mark.parametrize("kind", KINDS)
def test_only_the_columns_used_are_read(kind, tmp_path):
    write_parts(split_rows(DATA.assign(unusable=[[1.0]] * len(DATA))), tmp_path)
    fit = glm("y ~ x", open_source(kind, tmp_path), weights="w + 1")
    assert set(fit._model.rows.collect_results(lambda rows: rows.frame.names)) == {("x", "y", "w")}


@pytest.mark.parametrize("kind", ["parquet", "dask"])
@pytest.mark.parametrize(
    ("declared", "order"),
    [
        (lambda g, k: list("dbeac"), "dbeac"),
        (lambda g, k: [level for level in "dbeac" if k == 3 or level in g], "dbeac"),
        (lambda g, k: sorted(g), "abcde"),
        (lambda g, k: list(np.roll(list("dbeac"), k)), "abcde"),
    ],
)
def test_level_order_is_declared_if_consistent_and_otherwise_sorted(kind, declared, order, tmp_path):
    parts = [
        p.assign(g=pd.Categorical(p.g, declared(set(p.g), k)))
        for k, p in enumerate(split_rows(DATA))
        if len(p)
    ]
    rows = (
        write_parts(parts, tmp_path)
        if kind == "parquet"
        else dask.dataframe.from_map(lambda k: parts[k], range(4))
    )
    expected = glm("y ~ g", DATA.assign(g=pd.Categorical(DATA.g, list(order)))).coef
    pd.testing.assert_series_equal(glm("y ~ g", rows).coef, expected)


def test_a_polars_categorical_is_sorted_as_in_memory(tmp_path):
    table = polars.from_pandas(DATA).cast({"g": polars.Categorical})
    table.write_parquet(tmp_path / "rows.parquet")
    for rows in (tmp_path, table.lazy()):
        pd.testing.assert_series_equal(glm("y ~ g", rows).coef, glm("y ~ g", DATA).coef)


@pytest.mark.parametrize("missing", [None, np.nan])
@pytest.mark.parametrize("term", ["g", "I(g == 'a')", "relevel(factor(g), 'b')", "b", "g:x"])
def test_an_all_missing_column_is_compatible_with_any_type(tmp_path, missing, term):
    first, *others = split_rows(DATA)[::-1]
    write_parts([first.assign(g=missing, b=missing), *others], tmp_path)
    data = pd.concat([first.assign(g=None, b=None), *others])
    term = term.replace("'a'", "'d'")
    pd.testing.assert_series_equal(glm(f"y ~ {term}", tmp_path).coef, glm(f"y ~ {term}", data).coef)


def test_integers_may_be_floats_in_some_files(tmp_path):
    write_parts(
        [part.astype({"w": float if k % 2 else int}) for k, part in enumerate(split_rows(DATA))], tmp_path
    )
    pd.testing.assert_series_equal(glm("y ~ factor(w)", tmp_path).coef, glm("y ~ factor(w)", DATA).coef)


def test_a_dask_frame_keeps_its_labels_and_is_a_snapshot():
    data = DATA.set_axis(DATA.index * 3)
    frame = dask.dataframe.from_pandas(data, npartitions=20)
    fit = glm("y ~ z", frame)
    frame["z"] = 0.0
    pd.testing.assert_series_equal(fit.fitted, glm("y ~ z", data).fitted)


def test_a_query_may_shuffle_its_rows():
    query = polars.from_pandas(DATA).lazy().map_batches(lambda table: table.sample(fraction=1, shuffle=True))
    assert_same(anova(glm(FORMULA, query, "poisson")), anova(glm(FORMULA, DATA, "poisson")))


def test_a_query_may_round_differently_each_time():
    rng = np.random.default_rng(0)

    def add_rounding_noise(table):
        return table.with_columns(x=table["x"] * (1 + 3e-16 * rng.normal(size=len(table))))

    query = polars.from_pandas(DATA).lazy().map_batches(add_rounding_noise)
    assert_same(anova(glm("y ~ x + z + g", query)), anova(glm("y ~ x + z + g", DATA)))


@pytest.mark.parametrize("kind", KINDS)
def test_a_context_function_must_be_row_wise(kind, directory):
    rows, context = open_source(kind, directory), {"cube": lambda x: x**3, "centre": lambda x: x - x.mean()}
    assert_same(glm("y ~ cube(x)", rows, context=context).coef, glm("y ~ I(x^3)", DATA).coef)
    with pytest.raises(GLMError, match=r"centre\(\).*depends on the other rows"):
        glm("y ~ centre(x)", rows, context=context)


COLLECT = {
    "parquet": (pyarrow.RecordBatchReader, lambda lazy: lazy.read_pandas()),
    "polars": (polars.LazyFrame, lambda lazy: lazy.collect().to_pandas()),
    "dask": (dask.dataframe.Series | dask.dataframe.DataFrame, lambda lazy: lazy.compute()),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "options", [{}, {"se": True}, {"type": "terms", "se": True}, {"interval": "prediction"}, {"offset": "x"}]
)
def test_prediction_is_lazy(kind, options, directory):
    fit = glm("y ~ ns(x, 3) + g + z", DATA, weights="w + 1", offset="pop")
    lazy_type, collect = COLLECT[kind]
    with warnings.catch_warnings(action="error"):
        lazy = fit.predict(open_source(kind, directory), **options)
        assert isinstance(lazy, lazy_type)
        assert_same(collect(lazy), fit.predict(DATA, **options))


@pytest.mark.parametrize("kind", KINDS)
def test_lazy_prediction_validates_arguments_eagerly(kind, directory):
    fit = glm("y ~ other", DATA.assign(other=DATA.x), offset="pop")
    with pytest.raises(DataError, match="no column 'other'"):
        fit.predict(open_source(kind, directory))
    for offset in ("pop - mean(pop)", DATA["pop"]):
        with pytest.raises(GLMError, match=r"as a (named )?column"):
            fit.predict(open_source(kind, directory), offset=offset)
