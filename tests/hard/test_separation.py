"""Separation: what is named, what the limits are, and what is not separation."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize, special, stats

from glmform import GLMWarning, SeparationWarning, anova, glm

X = np.arange(1.0, 11)
OVERLAPPING = [0, 0, 1, 0, 0, 1, 1, 0, 1, 1]
LINKS = ["logit", "probit", "cloglog", "loglog", "cauchit"]


def fit_with_separation(*arguments, **options):
    with pytest.warns(SeparationWarning, match="no finite estimate"):
        return glm(*arguments, **options)


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("x", [X, X * 1e15, X * 1e-15, X + 1e6], ids=["plain", "huge", "tiny", "shifted"])
def test_complete_separation_gives_infinite_coefficients(link, x):
    fit = fit_with_separation("y ~ x", {"x": x, "y": X > 5}, "binomial", link=link)
    assert fit.coef.tolist() == [-np.inf, np.inf]
    assert fit.se.isna().all()
    assert [fit.deviance, fit.loglik, fit.rank, fit.converged] == [0, 0, 2, True]
    assert fit.fitted.tolist() == (X > 5).tolist()


def test_quasi_complete_separation_leaves_the_tied_rows_their_mean():
    fit = fit_with_separation("y ~ x", {"x": [1, 2, 3, 3, 3, 4, 5], "y": [0, 0, 0, 1, 1, 1, 1]}, "binomial")
    assert fit.fitted.tolist() == approx([0, 0, 2 / 3, 2 / 3, 2 / 3, 1, 1])
    assert fit.deviance == approx(-2 * (2 * np.log(2 / 3) + np.log(1 / 3)))


def test_a_sign_that_the_data_leaves_open_is_undetermined():
    fit = fit_with_separation("y ~ x", {"x": X - 5.5, "y": X > 5}, "binomial")
    assert np.isnan(fit.coef["(Intercept)"])
    assert fit.coef["x"] == np.inf
    table = str(fit.summary())
    assert "undetermined" in table
    assert "*" not in table
    assert "firth" in table


def test_a_combination_of_columns_separates():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.integers(0, 4, (400, 2)), columns=["u", "v"]).assign(x=rng.normal(size=400))
    data["y"] = np.where(data.u == data.v, rng.binomial(1, special.expit(data.x)), data.u > data.v)
    fit, tied = fit_with_separation("y ~ u + v + x", data, "binomial"), data[data.u == data.v]
    limit = glm("y ~ u + x", tied, "binomial")
    assert fit.coef[["u", "v"]].tolist() == [np.inf, -np.inf]
    assert fit.separated == ["u", "v"]
    assert [fit.coef["x"], fit.se["x"], fit.deviance] == approx(
        [limit.coef["x"], limit.se["x"], limit.deviance]
    )


def test_reference_level_of_zeros_makes_every_coefficient_infinite():
    data = {"g": list("aabbcc"), "y": [0, 0, 1, 3, 4, 6]}
    fit = fit_with_separation("y ~ g", data, "poisson")
    assert fit.coef.tolist() == [-np.inf, np.inf, np.inf]
    assert fit.fitted.tolist() == approx([0, 0, 2, 2, 5, 5])
    null = glm("y ~ 1", data, "poisson")
    assert anova(null, fit).to_frame()["Deviance"].iloc[1] == approx(null.deviance - fit.deviance)


def test_a_prediction_along_a_separated_direction_is_flagged():
    fit = fit_with_separation("y ~ x", {"x": X, "y": X > 5}, "binomial")
    with pytest.warns(SeparationWarning, match="rows 0, 1, 2"):
        predicted = fit.predict({"x": [0, 5.5, 20]}, se=True)
    np.testing.assert_equal(predicted["fit"].to_numpy(), [0, np.nan, 1])
    assert predicted[["se", "lower", "upper"]].isna().all(axis=None)


def test_a_prediction_for_an_empty_cell_is_flagged():
    data = pd.DataFrame({"a": list("ppqqpp"), "b": list("uuuuvv"), "y": [1, 3, 4, 6, 2, 4]})
    with pytest.warns(GLMWarning, match="row 1 is NaN"):
        predicted = glm("y ~ a * b", data, "poisson").predict({"a": ["p", "q"], "b": ["v", "v"]})
    np.testing.assert_allclose(predicted, [3, np.nan])


def test_separation_is_found_among_many_rows():
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.normal(size=(100_000, 4)), columns=list("abcd"))
    fit = fit_with_separation("a + 2 * b - c + d > 1 ~ a + b + c + d", data, "binomial")
    assert np.sign(fit.coef).tolist() == [-1, 1, 1, -1, 1]


@pytest.mark.parametrize("link", LINKS[:4])
@pytest.mark.parametrize("extreme", [1e3, 1e8, 1e14])
def test_an_extreme_row_is_not_separation(link, extreme):
    plain = glm("y ~ x", {"x": X, "y": OVERLAPPING}, "binomial", link=link)
    fit = glm("y ~ x", {"x": [*X, extreme], "y": [*OVERLAPPING, 1]}, "binomial", link=link)
    assert [*fit.coef, *fit.se] == approx([*plain.coef, *plain.se])


def test_a_single_event_is_not_separation():
    x = np.linspace(-1, 1, 50_001)
    fit = glm("y ~ x", {"x": x, "y": x == 0}, "binomial")
    assert fit.coef.tolist() == approx([np.log(1 / 50_000), 0], abs=1e-9)


def test_the_slightest_overlap_is_not_separation():
    fit = glm("y ~ x", {"x": [-2, -1, 1e-7, 0, 1, 2], "y": [0, 0, 0, 1, 1, 1]}, "binomial")
    assert fit.separated == []
    assert fit.coef["x"] == approx(optimize.brentq(lambda b: 2 * special.expit(-b) - 0.5e-7, 1, 50), rel=1e-5)


def test_a_maximum_among_weights_that_underflow_is_still_reached():
    data = {"g": list("aabb"), "y": [0, 1, 0, 1], "shift": [0, 0, -60, 60]}
    fit = glm("y ~ g + offset(shift)", data, "binomial", link="probit")
    assert fit.converged
    assert fit.deviance == approx(4 * np.log(2))


@pytest.mark.parametrize("level", [[0.5, -1.5], [-1.0, -2.0], [0.0, 0.0]])
def test_gaussian_mean_that_tends_to_zero_gives_the_limiting_fit(level):
    data = {"g": list("aabb"), "y": [2.0, 3.0, *level], "w": [1, 1, 1, 2]}
    with pytest.warns(SeparationWarning, match="gb"):
        fit = glm("y ~ g", data, link="log", weights="w")
    squares = 0.5 + level[0] ** 2 + 2 * level[1] ** 2
    assert fit.coef.tolist() == approx([np.log(2.5), -np.inf])
    residual_df = 2 if any(level) else 1  # Separated rows with residuals of zero are not counted.
    assert [fit.deviance, fit.dispersion] == approx([squares, squares / residual_df])


def test_a_gaussian_mean_that_is_barely_positive_is_finite():
    fit = glm("y ~ g", {"g": list("aabb"), "y": [2.0, 3.0, 1.0002, -1.0]}, link="log")
    assert fit.fitted.tolist() == approx([2.5, 2.5, 1e-4, 1e-4], rel=1e-4)


def test_firth_returns_the_higher_of_two_maxima():
    rng = np.random.default_rng(3)
    n = rng.choice([8, 25])
    x, w, offset = rng.normal(size=n), rng.integers(1, 4, n), rng.normal(size=n) / 2
    columns = np.c_[np.ones(n), x, np.arange(n) % 3 == 0]

    def compute_loss(coef):
        eta = columns @ coef + offset
        success, failure = stats.gumbel_l.logcdf(eta), stats.gumbel_l.logsf(eta)
        information = w * np.exp(2 * stats.gumbel_l.logpdf(eta) - success - failure)
        prior = np.linalg.slogdet(columns.T * information @ columns)[1] / 2
        return -w @ np.where(x > 0, success, failure) - prior

    lower, higher = (
        optimize.minimize(compute_loss, start, method="Nelder-Mead", tol=1e-9)
        for start in ([-1, 6, -1], [0, 15, -4])
    )
    assert lower.fun - higher.fun > 1
    data = {"y": x > 0, "x": x, "k": columns[:, 2]}
    fit = glm("y ~ x + k", data, "binomial", link="cloglog", weights=w, offset=offset, method="firth")
    assert fit.coef.tolist() == approx(higher.x, abs=1e-4)
