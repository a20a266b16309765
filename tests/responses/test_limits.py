"""Likelihoods with several linear predictors that have no finite maximum, or more than one."""

import math

import numpy as np
import pandas as pd
from pytest import approx, mark, raises, warns
from response_data import DATA
from scipy import optimize, stats

from glmform import BoundaryWarning, DataError, GLMWarning, SeparationWarning, glm

UNDERDISPERSED = pd.DataFrame(
    {"y": [0, 1, 1, 1, 2, 2, 1, 2, 1, 1] * 4, "x": np.arange(40) % 4, "site": np.arange(40) % 5}
)


@mark.parametrize("level", ["a", "c"])
@mark.parametrize("link", ["logit", "probit", "cloglog", "cauchit"])
def test_a_level_in_the_top_category_gives_the_fit_of_the_other_rows(level, link):
    data = DATA.assign(grade=DATA.grade.where(DATA.g != level, 4))
    with warns(SeparationWarning, match="gc"):
        fit = glm("grade ~ x + g", data, "ordinal", link=link)
    expected = glm("grade ~ x + g", data[data.g != level], "ordinal", link=link)
    assert fit.converged and fit.coef["gc"] == (math.inf if level == "c" else -math.inf)
    assert [fit.coef["x"], fit.se["x"], fit.loglik] == approx(
        [expected.coef["x"], expected.se["x"], expected.loglik]
    )
    assert fit.fitted["4"][data.g == level].to_numpy() == approx(1)


def test_an_empty_multinomial_cell_leaves_the_other_probabilities():
    data = DATA[(DATA.g != "c") | (DATA.grade != 1)]
    with warns(SeparationWarning):
        fit = glm("grade ~ g", data, "multinomial")
    assert fit.separated == ["2:gc", "3:gc", "4:gc"]
    expected = pd.crosstab(data.g, data.grade, normalize="index").to_numpy()
    assert fit.fitted.groupby(data.g).mean().to_numpy() == approx(expected, abs=1e-9)


def test_complete_separation_predicts_nothing_between_the_categories():
    with warns(SeparationWarning):
        fit = glm("y ~ x", {"y": [1, 1, 2, 2, 3, 3], "x": [1, 2, 4, 5, 7, 8]}, "ordinal")
    assert fit.loglik == approx(0, abs=1e-12) and fit.coef["x"] == math.inf
    with warns(GLMWarning):
        probabilities = fit.predict({"x": [0, 3, 9]}).to_numpy()
    assert probabilities == approx(np.array([[1, 0, 0], [np.nan] * 3, [0, 0, 1]]), nan_ok=True)


@mark.parametrize("family", ["ordinal", "multinomial"])
def test_an_empty_category_is_named_and_left_out(family):
    expected = glm("grade ~ x", DATA[DATA.grade != 2], family)
    declared = DATA.assign(grade=pd.Categorical(DATA.grade, ordered=True))
    for arguments in ({"subset": "grade != 2"}, {"weights": (DATA.grade != 2) * 1.0}):
        with warns(GLMWarning, match="category '2'"):
            fit = glm("grade ~ x", declared, family, **arguments)
        assert fit.coef.to_dict() == approx(expected.coef.to_dict())


@mark.parametrize("family", ["poisson", "negative_binomial"])
def test_vanishing_inflation_gives_the_plain_fit_with_its_errors(family):
    with warns(BoundaryWarning) as caught:
        fit = glm("y ~ x", UNDERDISPERSED, family, zero_inflation="~ 1")
    plain = glm("y ~ x", UNDERDISPERSED, "poisson")
    assert "no excess zeros" in str(caught[0].message) and fit.coef["zero_(Intercept)"] == -math.inf
    assert family == "poisson" or fit.family.theta == math.inf
    assert fit.se.iloc[:2].tolist() == approx(plain.se.tolist())
    assert fit.predict(UNDERDISPERSED, se=True).to_numpy() == approx(
        plain.predict(UNDERDISPERSED, se=True).to_numpy()
    )
    assert fit.marginal_effects("x")["se"].item() == approx(plain.marginal_effects("x")["se"].item())
    assert fit.emmeans("x", at={"x": [1]})["se"].item() == approx(
        plain.emmeans("x", at={"x": [1]})["se"].item()
    )


def test_inflation_that_random_effects_explain_gives_the_plain_mixed_fit():
    rng = np.random.default_rng(0)
    data = DATA.assign(y=rng.binomial(12, stats.logistic.cdf(rng.normal(-2, 1.2, 17)[DATA.site])))
    assert np.isfinite(glm("y ~ 1", data, "poisson", zero_inflation="~ 1").coef).all()
    with warns(BoundaryWarning, match="no excess zeros"):
        fit = glm("y ~ (1 | site)", data, "poisson", zero_inflation="~ 1")
    plain = glm("y ~ (1 | site)", data, "poisson")
    assert [fit.loglik, fit.se.iloc[0]] == approx([plain.loglik, plain.se.iloc[0]], rel=1e-4)


@mark.parametrize("group", ["", " + (1 | site)"])
@mark.parametrize("zero_model", ["zero_inflation", "hurdle"])
def test_a_reference_level_of_zeros_gives_the_fit_of_the_other_rows(zero_model, group):
    data, options = DATA.assign(count=DATA["count"] * (DATA.g != "a")), {zero_model: "~ g"}
    with warns(SeparationWarning):
        fit = glm(f"count ~ x + g{group}", data, "poisson", **options)
    expected = glm(f"count ~ x + g{group}", data[data.g != "a"], "poisson", **options)
    assert [fit.loglik, fit.coef["x"]] == approx([expected.loglik, expected.coef["x"]], rel=1e-5)
    assert fit.fitted.to_numpy() == approx(
        expected.fitted.reindex(data.index, fill_value=0).to_numpy(), rel=1e-4
    )


def test_a_hurdle_with_theta_of_zero_is_the_logarithmic_series():
    y = np.array([0] * 10 + [1] * 30 + [2, 2, 3, 5, 40, 90])
    with warns(GLMWarning) as caught:
        fit = glm("y ~ 1", {"y": y}, "negative_binomial", hurdle="~ 1")
    best = optimize.minimize_scalar(
        lambda p: -stats.logser.logpmf(y[10:], p).sum(), bounds=(0.5, 1), options={"xatol": 1e-12}
    )
    assert "logarithmic series" in str(caught[0].message)
    assert fit.loglik == approx(stats.bernoulli.logpmf(y > 0, 36 / 46).sum() - best.fun)
    assert fit.fitted.to_numpy() == approx(y.mean())


def test_a_beta_binomial_without_overdispersion_is_the_binomial():
    data = {"s": [4, 5, 5, 6, 5, 4]}
    with warns(BoundaryWarning, match="binomial fit"):
        fit = glm("cbind(s, 10 - s) ~ 1", data, "beta_binomial")
    assert fit.loglik == approx(glm("cbind(s, 10 - s) ~ 1", data, "binomial").loglik)


@mark.parametrize(
    ("response", "family"), [("level", "gaussian"), ("I(proportion + 1)", "gamma"), ("proportion", "beta")]
)
def test_a_dispersion_level_with_one_row_is_an_error(response, family):
    data = DATA.assign(g=DATA.g.where(DATA.index != 7, "d"))
    with raises(DataError, match="row 7 exactly"):
        glm(f"{response} ~ g", data, family, dispersion_formula="~ g")


def test_a_start_at_a_lower_maximum_does_not_decide_the_fit():
    arguments = {"family": "poisson", "zero_inflation": "~ z"}
    fit = glm("count ~ x", DATA, start=[1, 0.5, -60, 0], **arguments)
    assert fit.coef.tolist() == approx(glm("count ~ x", DATA, **arguments).coef.tolist())
