"""Predictions and derived quantities on inputs that have no ordinary result."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from glmform import BoundaryWarning, DataError, GLMError, GLMWarning, SeparationWarning, Tweedie, glm, load


@pytest.fixture
def data():
    rng = np.random.default_rng(5)
    frame = pd.DataFrame({"x": rng.uniform(0, 2, 240), "g": np.tile(list("pqr"), 80)})
    frame["m"] = rng.integers(2, 7, 240)
    return frame.assign(
        k=rng.poisson(rng.gamma(3, np.exp(frame.x) / 3)),
        t=rng.gamma(8, (3 - frame.x) / 8),
        s=rng.binomial(frame.m, 0.2 + 0.3 * frame.x),
    )


def fit_ignoring_warnings(*arguments, **keywords):
    with warnings.catch_warnings(action="ignore", category=GLMWarning):
        return glm(*arguments, **keywords)


@pytest.mark.parametrize(
    ("formula", "family", "link"),
    [
        ("t ~ x", "gamma", "identity"),
        ("t ~ I(-x)", "gamma", "sqrt"),
        ("cbind(s, m - s) ~ x", "binomial", "identity"),
        ("cbind(s, m - s) ~ x", "binomial", "log"),
    ],
)
@pytest.mark.parametrize("interval", ["confidence", "prediction"])
def test_mean_outside_the_range_is_nan_and_limits_stay_inside(data, formula, family, link, interval):
    fit, new = glm(formula, data, family, link=link), {"x": np.linspace(0, 20, 400), "m": 4, "s": 0}
    with pytest.warns(GLMWarning, match="outside"):
        rows = fit.predict(new, interval=interval)
    assert rows.iloc[0].notna().all()
    assert rows.iloc[-1].isna().all()
    assert not (rows["lower"] < 0).any()
    assert not (rows["upper"] > fit.family.mean_domain.upper).any()
    assert fit.predict(new, type="link").notna().all()


def test_row_of_zero_weight_outside_the_range_is_nan(data):
    data.loc[7, "x"] = 50
    fit = glm("t ~ x", data, "gamma", link="identity", weights=1.0 * (data.index != 7))
    with pytest.warns(GLMWarning, match="row 7"):
        assert fit.predict().isna().tolist() == list(data.index == 7)


@pytest.mark.parametrize(
    "arguments",
    [{"se": True}, {"interval": "prediction"}, {"type": "link", "se": True}, {"type": "terms", "se": True}],
)
def test_boundary_fit_has_no_wald_errors(data, arguments):
    fit = fit_ignoring_warnings("x > 1 ~ x", data, "binomial", link="log")
    with pytest.warns(BoundaryWarning, match="Wald"):
        rows = fit.predict(data, **arguments)
    assert rows["fit"].notna().all(axis=None)
    assert rows[["se", "lower", "upper"]].isna().all(axis=None)


@pytest.mark.parametrize("level", ["p", "r"])
def test_separated_level_leaves_the_other_rows_their_terms(data, level):
    data.loc[data.g == level, "k"] = 0
    others, fit = data[data.g != level], fit_ignoring_warnings("k ~ x + g", data, "poisson")
    expected = glm("k ~ x + g", others, "poisson").predict(type="terms", se=True)
    actual = fit.predict(others, type="terms", se=True)
    assert_allclose(actual, expected, atol=1e-6)
    assert actual.attrs["constant"] == pytest.approx(expected.attrs["constant"])
    with pytest.warns(SeparationWarning):
        assert fit.predict({"x": 1, "g": level}, type="terms").iloc[0].isna().tolist() == [False, True]


def test_evaluate_names_the_row_that_makes_it_infinite(data):
    fit = fit_ignoring_warnings("k ~ g", data.assign(k=data.k * (data.g != "r")), "poisson")
    with pytest.warns(GLMWarning, match="infinite.* row 2 "):
        assert fit.evaluate({"k": [1, 0, 3], "g": list("prr")})["deviance"].item() == np.inf


def test_separated_rows_do_not_dilute_the_dispersion_test(data):
    data["k"] = (data.k + 20) * (data.g != "r")
    actual = fit_ignoring_warnings("k ~ x + g", data, "poisson").dispersion_test().to_frame()
    assert_allclose(actual, glm("k ~ x + g", data[data.g != "r"], "poisson").dispersion_test().to_frame())


class TestTweedieDispersion:
    @pytest.fixture
    def fit(self):
        rng = np.random.default_rng(2)
        amounts = rng.lognormal(3, 1.4, 3000) * (rng.random(3000) < 0.15)
        return glm("y ~ 1", {"y": amounts}, Tweedie(1.5))

    def test_distribution_reproduces_the_fraction_of_zeros(self, fit):
        pearson = fit.dispersion
        assert fit.predict({"x": 0}, type="zero").item() == pytest.approx(0.85, abs=0.02)
        assert (fit.simulate(5, seed=0) == 0).mean(axis=None) == pytest.approx(0.85, abs=0.02)
        assert fit.predict({"x": 0}, interval="prediction", level=0.8)["upper"].item() > 0
        assert fit.residuals("quantile", seed=0).mean() == pytest.approx(0, abs=0.05)
        assert fit.dispersion == pearson

    def test_fit_defers_it_and_the_summary_shows_it(self, fit):
        assert fit._estimate.ml_dispersion is None
        assert any("maximum-likelihood dispersion" in note for note in fit.summary().notes)

    def test_saved_model_keeps_it(self, fit, tmp_path):
        fit.save(tmp_path / "model.json")
        actual = load(tmp_path / "model.json").predict({"x": 0}, interval="prediction")
        assert_allclose(actual, fit.predict({"x": 0}, interval="prediction"))

    def test_model_saved_without_it_asks_for_a_refit(self, fit, tmp_path):
        fit.save(tmp_path / "model.json")
        loaded = load(tmp_path / "model.json")
        loaded._estimate = replace(loaded._estimate, ml_dispersion=None)
        assert loaded.predict({"x": 0}, se=True).notna().all(axis=None)
        with pytest.raises(GLMError, match="Refit"):
            loaded.predict({"x": 0}, interval="prediction")


@pytest.mark.parametrize("unit", [1e-9, 1e3, 1e12])
def test_link_test_does_not_depend_on_units(data, unit):
    formula = "t ~ x + offset(log(m))"
    tables = [
        glm(formula, rows, "Gamma(log)").goodness_of_fit() for rows in (data, data.assign(t=data.t * unit))
    ]
    assert tables[1]["score"]["Link"] == pytest.approx(tables[0]["score"]["Link"], rel=1e-5)


def test_pseudo_r_squared_uses_the_null_models_own_theta(data):
    fit, null = (glm(formula, data, "negative_binomial") for formula in ("k ~ x", "k ~ 1"))
    expected = 1 - np.exp(2 * (null.loglik - fit.loglik) / len(data))
    assert fit.goodness_of_fit()["R-squared"]["Cox-Snell"] == pytest.approx(expected)


def test_likelihood_r_squared_does_not_depend_on_binomial_grouping(data):
    trials = data.loc[data.index.repeat(data.m)]
    trials["y"] = trials.groupby(level=0).cumcount() < trials.s
    expected = glm("y ~ x", trials, "binomial").goodness_of_fit()["R-squared"].iloc[-3:]
    for fit in (
        glm("cbind(s, m - s) ~ x", data, "binomial"),
        glm("s / m ~ x", data, "binomial", weights="m"),
    ):
        assert_allclose(fit.goodness_of_fit()["R-squared"].iloc[-3:], expected)


def test_quasipoisson_error_points_to_quasi():
    with pytest.raises(DataError, match=r"Quasi\(variance='mu'\)"):
        glm("y ~ 1", {"y": [3, -1, 4]}, "quasipoisson")


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("level", lambda fit, data: fit.predict(level=0.9)),
        ("seed", lambda fit, data: fit.residuals("pearson", seed=1)),
        ("offset", lambda fit, data: fit.predict(offset=1)),
        ("offset", lambda fit, data: fit.predict(data, type="terms", offset=1)),
        ("weights", lambda fit, data: fit.predict(data, weights=2)),
        ("weights", lambda fit, data: fit.predict(data, interval="prediction", weights=2)),
        ("unseen", lambda fit, data: fit.predict(unseen="nan")),
        ("random_effects", lambda fit, data: fit.predict(random_effects=False)),
    ],
)
def test_argument_without_effect_is_rejected(data, name, call):
    with pytest.raises(GLMError, match=f"{name}.* no effect"):
        call(glm("k ~ x", data, "negative_binomial", offset=np.log(data.m)), data)


def test_terms_do_not_need_an_array_offset(data):
    fit = glm("k ~ x", data, "poisson", offset=np.log(data.m))
    assert_allclose(fit.predict(data, type="terms"), fit.predict(type="terms"))


@pytest.mark.parametrize(
    "term", ["g", "factor(g):x", "relevel(factor(g), 'q')", "interaction(g, m > 3)", "as.numeric(factor(g))"]
)
def test_unseen_level_gives_nan_on_request(data, term):
    fit = glm(f"k ~ {term} + factor(m)", data, "poisson", offset=np.zeros(len(data)))
    new, offset = data[:5].assign(g=["new", "q", None, "p", "p"], m=[2, 3, 4, 99, 5]), np.arange(5.0)
    with pytest.raises(DataError):
        fit.predict(new, offset=offset)
    actual = fit.predict(new, offset=offset, se=True, unseen="nan")
    assert actual.loc[[0, 2, 3]].isna().all(axis=None)
    assert_allclose(actual.loc[[1, 4]], fit.predict(new.loc[[1, 4]], offset=[1, 4], se=True))
    assert fit.predict(new[:1], offset=0, unseen="nan").isna().all()


def test_zero_probability_and_its_error_follow_from_the_mean(data):
    fit = glm("k ~ x", data, "poisson")
    mean, zero = fit.predict(data, se=True), fit.predict(data, type="zero", se=True)
    assert_allclose(zero["fit"], np.exp(-mean["fit"]))
    assert_allclose(zero["se"], zero["fit"] * mean["se"], rtol=1e-6)
    grouped = glm("cbind(s, m - s) ~ x", data, "binomial")
    assert_allclose(grouped.predict(data, type="zero"), stats.binom.pmf(0, data.m, grouped.fitted))


def test_simulated_rates_with_weights_near_one_are_not_truncated(data):
    draws = glm("k / 1.25 ~ x", data.assign(w=1.25), "poisson", weights="w").simulate(seed=0) * 1.25
    assert_allclose(draws, draws.round())
