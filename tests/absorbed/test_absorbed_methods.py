"""The methods of a fit with absorbed effects, and `i()`."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from glmform import DataError, GLMError, GLMWarning, anova, glm, load


@pytest.fixture(scope="module")
def data():
    rng, (firm, year) = np.random.default_rng(3), np.indices((30, 6)).reshape(2, -1)
    frame = pd.DataFrame({"firm": [f"f{k}" for k in firm], "year": year + 2000, "state": firm // 10})
    frame = frame.assign(x=rng.normal(size=180), g=rng.choice(list("abc"), 180), treated=firm % 2)
    eta = 0.4 * frame.x + rng.normal(size=30)[firm]
    return frame.assign(
        v=rng.normal(eta), y=rng.poisson(np.exp(eta + 1)) * (firm != 4), b=eta > rng.logistic(size=180)
    )


def fit_both(response, data, family="gaussian"):
    fit = glm(f"{response} ~ x + g | firm + year", data, family)
    return fit, glm(f"{response} ~ 0 + firm + factor(year) + x + g", data.loc[fit.fitted.index], family)


def test_effects_are_the_coefficients_of_indicators(data):
    fit, expected = fit_both("y", data, "poisson")
    effects = fit.absorbed_effects
    assert effects["firm"].add_prefix("firm").to_dict() == approx(expected.coef.filter(like="firm").to_dict())
    assert effects["year"].tolist() == approx([0, *expected.coef.filter(like="year")], abs=1e-7)
    assert fit.residuals("pearson").to_dict() == approx(expected.residuals("pearson").to_dict(), abs=1e-6)


@pytest.mark.parametrize(("response", "family"), [("v", "gaussian"), ("y", "poisson")])
def test_default_tests_and_intervals_are_those_of_the_indicator_model(data, response, family):
    fit, expected = fit_both(response, data, family)
    assert fit.confint().to_numpy() == approx(expected.confint(parm=["x", "g"]).to_numpy(), abs=1e-5)
    actual, reference = (x.drop1().to_frame().iloc[-2:, -1].tolist() for x in (fit, expected))
    assert actual == approx(reference, rel=1e-5)


@pytest.mark.parametrize(
    ("smaller", "indicators"),
    [("x", "x"), ("x | firm", "x + firm"), ("x | firm + year", "x + firm + factor(year)")],
)
def test_anova_tests_the_effects_by_f(data, smaller, indicators):
    actual = anova(glm(f"v ~ {smaller}", data), glm("v ~ x + g | firm + state^year", data))
    larger = glm("v ~ x + g + firm + factor(state):factor(year)", data)
    expected = anova(glm(f"v ~ {indicators}", data), larger)
    assert actual.to_frame().iloc[1].to_dict() == approx(expected.to_frame().iloc[1].to_dict())


def test_anova_rejects_factors_that_are_not_nested(data):
    with pytest.raises(GLMError, match="not nested"):
        anova(glm("v ~ x | year", data), glm("v ~ x | firm", data))


def test_marginal_means_have_standard_errors_only_in_contrasts(data):
    means, expected = (fit.emmeans("g") for fit in fit_both("v", data))
    assert means.to_frame()["estimate"].tolist() == approx(expected.to_frame()["estimate"].tolist())
    assert means.to_frame()["se"].isna().all()
    assert means.pairs().to_frame()["se"].tolist() == approx(expected.pairs().to_frame()["se"].tolist())


def test_the_standard_error_of_a_prediction_is_refused(data):
    with pytest.raises(GLMError, match="covariance of the absorbed effects"):
        glm("v ~ x | firm", data).predict(data, se=True)


def test_an_unseen_level_is_an_error_or_nan(data):
    fit, new_rows = (
        glm("v ~ x | firm + year", data),
        {"x": [0, 0, 0], "firm": ["f1", "new", None], "year": [2001] * 3},
    )
    with pytest.raises(DataError, match="firm"):
        fit.predict(new_rows)
    assert fit.predict(new_rows, unseen="nan").isna().tolist() == [False, True, True]


def test_a_removed_level_predicts_nan_with_a_warning(data):
    with pytest.warns(GLMWarning, match="removed"):
        predictions = glm("y ~ x | firm", data, "poisson").predict(data)
    assert predictions.isna().tolist() == (data.groupby("firm").y.transform("sum") == 0).tolist()


def test_the_summary_lists_factors_and_notes_the_bias_of_a_binary_model(data):
    summary = glm("b ~ x | firm", data, "binomial").summary()
    assert "Absorbed fixed effects" in str(summary) and "f12" not in str(summary)
    assert "strata(firm)" in " ".join(summary.notes)
    assert not glm("b ~ x | year", data, "binomial").summary().notes


def test_a_fractional_column_after_the_bar_is_rejected(data):
    with pytest.raises(DataError, match="zero_inflation"):
        glm("y ~ g | x", data, "poisson")


def test_a_formula_over_the_column_limit_is_told_to_use_the_bar():
    levels = np.arange(13_000)
    with pytest.raises(DataError, match=r"x \| firm"):
        glm("y ~ factor(a) + factor(b)", {"y": levels, "a": levels, "b": levels})


def test_saved_and_pickled_fits_keep_their_results(data):
    fit, file = glm("y ~ x + i(year, treated, ref=2002) | firm + year", data, "poisson"), io.BytesIO()
    robust, rows = fit.robust(cluster="firm"), data.loc[fit.fitted.index]
    robust.save(file)
    loaded = load(io.BytesIO(file.getvalue()))
    assert str(loaded.summary()) == str(robust.summary())
    assert loaded.predict(rows).tolist() == approx(fit.fitted.tolist())
    assert pickle.loads(pickle.dumps(fit)).robust(cluster="firm").se.tolist() == approx(robust.se.tolist())


def test_a_model_saved_without_groups_holds_no_labels(data):
    fit, file = glm("v ~ x | firm", data), io.BytesIO()
    fit.save(file, groups=False)
    loaded = load(io.BytesIO(file.getvalue()))
    assert b"f12" not in file.getvalue() and str(loaded.summary()) == str(fit.summary())
    with pytest.raises(GLMError, match="groups=False"):
        loaded.predict(data)


def test_parquet_gives_the_clustered_fit_in_memory(data, tmp_path):
    pytest.importorskip("pyarrow")
    for index, chunk in data.groupby(data.index % 4):
        chunk.to_parquet(tmp_path / f"{index}.parquet")
    fits = [glm("y ~ x | firm + year", source, "poisson") for source in (str(tmp_path), data)]
    for arguments in ({"cluster": ["firm", "g"]}, {"cluster": "firm", "time": "year"}):
        assert fits[0].robust(**arguments).se["x"] == approx(fits[1].robust(**arguments).se["x"])
    assert fits[0].aic == approx(fits[1].aic)


@pytest.mark.parametrize(
    ("terms", "expected_names"),
    [
        ("i(g)", ["(Intercept)", "g::b", "g::c"]),
        ("0 + i(g)", ["g::a", "g::b", "g::c"]),
        ("0 + i(g, ref='b')", ["g::a", "g::c"]),
        ("0 + i(g, exp(x))", ["g::a:exp(x)", "g::b:exp(x)", "g::c:exp(x)"]),
        (
            "0 + i(year - 2003, treated == 1, ref=-1, keep=-2:0)",
            ["year - 2003::-2:treated == 1", "year - 2003::0:treated == 1"],
        ),
        ("0 + i(state, ref=c(0, 2)):x", ["state::1:x"]),
    ],
)
def test_i_names_its_columns_as_fixest_does(data, terms, expected_names):
    assert list(glm(f"v ~ {terms}", data).coef.index) == expected_names


def test_i_drops_missing_rows_and_rejects_unknown_levels(data):
    fit = glm("v ~ i(year, x, ref=2000)", data.assign(year=data.year.where(data.index != 7)))
    assert fit.nobs == 179
    with pytest.raises(GLMError, match="2050"):
        fit.predict({"year": [2050], "x": [1]})
    assert fit.predict({"year": [2050, 2001], "x": [1, 1]}, unseen="nan").isna().tolist() == [True, False]
    with pytest.raises(GLMError, match="1999"):
        glm("v ~ i(year, ref=1999)", data)


def test_newey_west_without_lags_is_the_sandwich_of_independent_rows(data):
    fit = glm("v ~ x + g", data)
    assert fit.robust(cluster="firm", time="year", lags=0).se.tolist() == approx(
        fit.robust("HC0").se.tolist()
    )


def test_newey_west_is_the_same_with_indicators_of_many_levels():
    rng, (unit, time) = np.random.default_rng(0), np.indices((150, 8)).reshape(2, -1)
    frame = pd.DataFrame({"unit": unit, "time": time, "x": rng.normal(size=1200), "v": rng.normal(size=1200)})
    fits = glm("v ~ x + factor(unit)", frame), glm("v ~ x | unit", frame)
    actual, expected = (fit.robust("HC0", "unit", time="time", lags=2).se["x"] for fit in fits)
    assert actual == approx(expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"lags": 2}, "time="),
        ({"type": "NW"}, "time="),
        ({"time": "g"}, "numbers or dates"),
        ({"time": "year", "lags": 6}, "more periods"),
        ({"time": "year", "lags": 1.5}, "integer"),
        ({"time": "year", "type": "HC3"}, "HC3"),
        ({"time": "year", "cluster": ["firm", "g"]}, "one dimension"),
    ],
)
def test_invalid_newey_west_arguments_are_named(data, arguments, message):
    with pytest.raises(GLMError, match=message):
        glm("v ~ x", data).robust(**arguments)


def test_a_prediction_cannot_leave_out_the_absorbed_effects(data):
    with pytest.raises(GLMError, match="no random effects"):
        glm("v ~ x | firm", data).predict(data, random_effects=False)
