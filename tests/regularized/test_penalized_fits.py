"""The options, coding, results and sources of penalised fits."""

import tracemalloc

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from partitioned import KINDS, assert_same, build_sorted_data, open_source, split_rows, write_parts
from pytest import approx

import glmform
from glmform import ElasticNet, GLMError, glm

SHORT_PATH = ElasticNet(strength_count=8, folds=3)


@pytest.fixture
def data():
    rng = np.random.default_rng(3)
    frame = pd.DataFrame(rng.normal(size=(240, 2)), columns=["x", "z"])
    frame = frame.assign(
        g=rng.choice(list("abc"), 240), h=rng.choice(list("pqr"), 240), fold=np.arange(240) % 3
    )
    return frame.assign(y=rng.poisson(np.exp(0.5 * frame.x + (frame.g == "a"))), f=rng.integers(1, 4, 240))


@pytest.mark.parametrize(
    ("term", "options", "contrasts", "expected"),
    [
        ("g", {}, None, ["ga", "gb", "gc"]),
        ("ordered(g)", {}, None, ["ordered(g)a", "ordered(g)b", "ordered(g)c"]),
        ("g", {"unpenalized": "g"}, None, ["gb", "gc"]),
        ("g", {}, {"g": "treatment"}, ["gb", "gc"]),
        ("C(g, sum)", {}, None, ["C(g, sum)1", "C(g, sum)2"]),
        ("x * g", {"unpenalized": ["x", "g : x"]}, None, ["x", "ga", "gb", "gc", "x:gb", "x:gc"]),
    ],
)
def test_penalized_factor_has_every_level_unless_contrasts_are_given(
    data, term, options, contrasts, expected
):
    fit = glm(f"y ~ {term}", data, "poisson", contrasts=contrasts, penalty=ElasticNet(0.02, **options))
    assert fit.coef.index[1:].tolist() == expected


@pytest.mark.parametrize(("name", "l1_ratio"), [("lasso", 1), ("ridge", 0), ("elastic_net", 0.5)])
def test_named_penalty_has_its_l1_ratio(data, name, l1_ratio):
    fit = glm("y ~ x", data[:30], penalty=name)
    assert fit.penalty == ElasticNet(fit.path.strength[fit.path.cv_deviance.idxmin()], l1_ratio)


def test_group_lasso_keeps_or_drops_whole_terms(data):
    coef = glm("y ~ g + h", data, "poisson", penalty=ElasticNet(0.15, grouped=True)).coef
    assert (coef[1:] != 0).tolist() == [True] * 3 + [False] * 3


def test_frequencies_equal_repeated_rows_in_the_folds(data):
    penalty = ElasticNet(folds="fold", strength_count=8)
    expected = glm("y ~ x + g", data.loc[data.index.repeat(data.f)], "poisson", penalty=penalty)
    assert_same(glm("y ~ x + g", data, "poisson", frequencies="f", penalty=penalty).path, expected.path)


def test_level_that_a_training_set_lacks_has_a_zero_coefficient_there(data):
    data.loc[[0, 3, 6], "g"] = "rare"
    fit = glm("y ~ x + g", data, penalty=ElasticNet([0.1], 0.5, folds="fold"))
    total = 0.0
    for fold, held_out in data.groupby("fold"):
        coef = glm("y ~ x + g", data[data.fold != fold], penalty=ElasticNet(0.1, 0.5)).coef
        levels = ("g" + held_out.g).map(coef).fillna(0)
        total += ((held_out.y - coef.iloc[0] - coef.x * held_out.x - levels) ** 2).sum()
    assert fit.path.cv_deviance[0] == approx(total / len(data))


def test_ridge_path_does_not_depend_on_the_units_of_a_gaussian_response(data):
    penalty = ElasticNet(l1_ratio=0, strength_count=8, folds=3)
    small, large = (glm("y ~ x + g", data.assign(y=scale * data.y), penalty=penalty) for scale in (1, 1e8))
    assert_same(large.coef / 1e8, small.coef)


def test_effective_df_of_ridge_is_the_trace_of_the_hat_matrix(data):
    fit = glm("y ~ x + z", data, penalty=ElasticNet(0.5, 0))
    eigenvalues = np.linalg.eigvalsh(data[["x", "z"]].corr())
    assert fit.df_residual == approx(239 - (eigenvalues / (eigenvalues + 0.5)).sum())


def test_separation_in_an_unpenalized_term_warns(data):
    data.loc[data.h == "r", "y"] = 0
    with pytest.warns(glmform.SeparationWarning, match="hr"):
        fit = glm("y ~ x + h", data, "poisson", penalty=ElasticNet(0.02, unpenalized="h"))
    assert fit.converged
    assert fit.fitted[data.h == "r"].max() < 1e-9


def test_ratios_compare_levels_with_the_reference(data):
    fit = glm("y ~ x + g", data, "poisson", penalty=ElasticNet(0.05, 0))
    ratios = fit.ratios().to_frame()["estimate"].dropna()
    assert ratios.iloc[-1] == approx(np.exp(fit.coef.gc - fit.coef.ga))


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "ordinal", "multinomial"])
def test_saved_model_has_the_same_results(data, family, tmp_path):
    fit = glm("y ~ x + g", data.assign(y=data.y.clip(0, 3) ** 3), family, penalty=SHORT_PATH)
    fit.save(tmp_path / "model.json")
    loaded = glmform.load(tmp_path / "model.json")
    assert (loaded.penalty, str(loaded.summary())) == (fit.penalty, str(fit.summary()))
    assert_same([loaded.predict(data), loaded.path], [fit.fitted, fit.path])


@pytest.mark.parametrize("family", ["poisson", "ordinal", "multinomial"])
def test_evaluate_on_the_fitted_rows_gives_the_deviance(data, family):
    data["y"] = data.y.clip(0, 3)
    fit = glm("y ~ x + g", data, family, penalty=ElasticNet(0.02))
    assert fit.evaluate(data)["deviance"].tolist() == approx([fit.deviance])


def test_summary_shows_the_choice_and_the_nonzero_coefficients(data):
    fit = glm("y ~ x + z + g", data, "poisson", penalty=ElasticNet([0.2, 0.3], folds=4, rule="1se"))
    text = str(fit.summary())
    assert f"strength {fit.penalty.strength}, chosen from 2 by 4-fold cross-validation (rule '1se')" in text
    assert [f"\n{name} " in text for name in fit.coef.index] == (fit.coef != 0).tolist()
    assert fit.coef.gc == 0


@pytest.mark.parametrize("name", ["se", "vcov", "confint", "drop1", "robust"])
def test_inference_is_an_error_with_an_alternative(data, name):
    with pytest.raises(GLMError, match="without penalty="):
        getattr(glm("y ~ x", data, penalty=ElasticNet(0.1)), name)()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("strength", value) for value in (-1, np.nan, [], [1, -1], "0.1")),
        *(("l1_ratio", value) for value in (-0.1, 1.5, None)),
        *(("folds", value) for value in (1, 241, "constant")),
        ("unpenalized", ["q"]),
        ("unpenalized", "x:g"),
        ("rule", "best"),
        ("seed", -1),
    ],
)
def test_invalid_option_is_named(data, name, value):
    with pytest.raises(GLMError, match=name):
        glm("y ~ x + g", data.assign(constant=1), penalty=ElasticNet(**{name: value}))


def test_more_folds_than_clusters_is_an_error(data):
    with pytest.raises(GLMError, match="folds=4 exceeds the 3 groups"):
        glm("y ~ x", data, penalty=ElasticNet(folds=4, cluster="h"))


def test_plot_shows_the_path_and_the_validation_curve(data):
    matplotlib.use("Agg")
    fit = glm("y ~ x + z", data, "poisson", penalty=ElasticNet([1, 0.1, 0.01], folds=3))
    left, right = fit.plot_path().axes
    assert left.lines[1].get_ydata()[fit.path.cv_deviance.idxmin()] == approx(fit.coef.x * data.x.std(ddof=0))
    assert right.lines[0].get_ydata() == approx(fit.path.cv_deviance.to_numpy())
    pyplot.close("all")


@pytest.mark.parametrize("kind", KINDS)
def test_lazy_source_gives_the_fit_in_memory(kind, tmp_path):
    data = build_sorted_data()
    source = open_source(kind, write_parts(split_rows(data), tmp_path / "rows"))
    formula = "y ~ x + g + z + offset(log(pop))"
    actual, expected = (
        glm(formula, rows, "poisson", weights="w", penalty=SHORT_PATH) for rows in (source, data)
    )
    assert_same([actual.path, actual.predict(data)], [expected.path, expected.predict(data)], 1e-6)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_wide_fit_needs_no_square_matrix(l1_ratio):
    matrix = np.random.default_rng(0).normal(size=(30, 3000))
    tracemalloc.start()
    glm("y ~ X", {"X": matrix, "y": matrix[:, 0]}, penalty=ElasticNet(0.05, l1_ratio))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3000**2 * 2


def test_column_limit_allows_twenty_thousand_penalized_columns():
    matrix = np.random.default_rng(0).normal(size=(40, 20_000))
    data = {f"x{index}": column for index, column in enumerate(matrix.T)} | {"y": 3 * matrix[:, 7]}
    fit = glm("y ~ .", data, penalty=ElasticNet(0.5))
    assert fit.coef[1:].loc[lambda coef: coef != 0].index.tolist() == ["x7"]
