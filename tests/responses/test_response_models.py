"""Identities, inputs and inference of the models with several linear predictors."""

import math

import numpy as np
import pandas as pd
from pytest import approx, mark, raises
from response_data import DATA
from scipy import stats

from glmform import DataError, GLMError, anova, glm, load

MODELS = {
    "ordinal": ("grade", {"family": "ordinal"}),
    "multinomial": ("grade", {"family": "multinomial"}),
    "zero_inflated": ("count", {"family": "negative_binomial", "zero_inflation": "~ z"}),
    "hurdle": ("amount", {"family": "gamma", "link": "log", "hurdle": "~ z + offset(e)"}),
    "beta_binomial": ("cbind(successes, trials - successes)", {"family": "beta_binomial"}),
    "theta": ("count", {"family": "negative_binomial", "dispersion_formula": "~ z"}),
    "variance": ("level", {"dispersion_formula": "~ z"}),
}
LABELS = np.array(["", "low", "fair", "good", "best"])[DATA.grade]


def fit_model(name, data=DATA, terms="x + g", **arguments):
    response, options = MODELS[name]
    return glm(f"{response} ~ {terms}", data, **options, **arguments)


@mark.parametrize("name", MODELS)
class TestEveryModel:
    def test_frequencies_equal_repeated_rows(self, name):
        counts = (2 * DATA.w - 1).astype(int)
        fit, expected = (
            fit_model(name, frequencies=counts),
            fit_model(name, DATA.loc[DATA.index.repeat(counts)]),
        )
        assert [*fit.coef, *fit.se, fit.bic] == approx([*expected.coef, *expected.se, expected.bic])
        assert fit.robust("HC0").se.tolist() == approx(expected.robust("HC0").se.tolist())

    def test_a_timestamp_like_column_loses_no_digits(self, name):
        fit, expected = fit_model(name, DATA.assign(x=100 * DATA.x + 1.7e9)), fit_model(name)
        assert fit.loglik == approx(expected.loglik, rel=1e-9)
        assert 100 * fit.se.filter(regex="x$").to_numpy() == approx(expected.se.filter(regex="x$").to_numpy())

    def test_an_aliased_column_changes_no_prediction(self, name):
        fit, expected = fit_model(name, terms="x + g + I(3 - x)"), fit_model(name)
        assert fit.coef.filter(like="I(3").isna().all() and fit.aic == approx(expected.aic)
        assert fit.predict(DATA, se=True).to_numpy() == approx(expected.predict(DATA, se=True).to_numpy())

    def test_many_rows_in_blocks_give_the_fit_of_their_frequencies(self, name):
        fit, expected = fit_model(name, pd.concat([DATA] * 200)), fit_model(name, frequencies=200)
        assert [*fit.coef, *fit.se] == approx([*expected.coef, *expected.se], rel=1e-6)

    def test_drop1_is_the_test_between_two_fits(self, name):
        fit, smaller = fit_model(name), fit_model(name, terms="x")
        table = fit.drop1(test="LRT")
        assert table["LRT"]["g"] == approx(2 * (fit.loglik - smaller.loglik))
        assert table["Pr(>Chi)"]["g"] == approx(anova(smaller, fit).to_frame().iloc[1, -1])

    def test_a_saved_model_predicts_and_prints_the_same(self, name, tmp_path):
        (fit := fit_model(name)).save(tmp_path / "model.json")
        loaded = load(tmp_path / "model.json")
        assert loaded.predict(DATA, se=True).equals(fit.predict(DATA, se=True))
        assert str(loaded.summary()) == str(fit.summary())

    def test_quantile_residuals_of_simulated_responses_are_normal(self, name):
        fit, (response, _) = fit_model(name), MODELS[name]
        changes = {
            "successes" if name == "beta_binomial" else response: fit.simulate(1, seed=1)
            .iloc[:, 0]
            .astype(float)
        }
        residuals = fit_model(name, DATA.assign(**changes)).residuals("quantile", seed=2)
        assert stats.kstest(residuals, "norm").pvalue > 0.05


def test_a_factor_with_many_levels_gives_the_logit():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"f": np.arange(6000) % 120, "x": rng.normal(size=6000), "y": rng.integers(2, size=6000)}
    )
    fit, plain = (glm("y ~ x + factor(f)", data, family) for family in ("ordinal", "binomial"))
    assert [*fit.coef.iloc[1:], *fit.se] == approx([*plain.coef.iloc[1:], *plain.se], rel=1e-6, abs=1e-8)


def test_a_gamma_hurdle_is_a_logit_and_a_gamma_fit():
    fit = glm("amount ~ x", DATA, "gamma", link="log", hurdle="~ z")
    parts = (
        glm("amount ~ x", DATA[DATA.amount > 0], "gamma", link="log"),
        glm("I(amount > 0) ~ z", DATA, "binomial"),
    )
    assert fit.coef.iloc[:4].tolist() == approx([*parts[0].coef, *parts[1].coef])
    assert fit.fitted.tolist() == approx((parts[0].predict(DATA) * parts[1].fitted).tolist())


def test_prior_weights_divide_a_modelled_dispersion():
    fit, plain = (
        glm("level ~ x", DATA, weights="w", dispersion_formula=formula) for formula in ("~ 1", None)
    )
    assert [fit.loglik, fit.dispersion] == approx([plain.loglik, plain.deviance / len(DATA)])
    assert fit.scaled_deviance == approx(-2 * fit.loglik)


def test_summary_names_the_event_of_each_part():
    assert "logit of a structural zero" in str(fit_model("zero_inflated").summary())
    assert "logit of amount > 0" in str(fit_model("hurdle").summary())
    assert "Log odds of '3' against '1'" in str(fit_model("multinomial").summary())


@mark.parametrize(
    ("smaller", "larger", "weights"),
    [
        ({"family": "poisson"}, {"family": "poisson", "zero_inflation": "~ 1"}, [0, 0.5]),
        ({"family": "poisson", "hurdle": "~ 1"}, {"family": "negative_binomial", "hurdle": "~ 1"}, [0, 0.5]),
        ({"family": "poisson"}, {"family": "negative_binomial", "zero_inflation": "~ 1"}, [0.25, 0.5]),
        (
            {"family": "negative_binomial"},
            {"family": "negative_binomial", "dispersion_formula": "~ z"},
            [0, 1],
        ),
    ],
)
def test_anova_allows_for_the_boundary(smaller, larger, weights):
    fits = [glm("count ~ x", DATA.head(40), **arguments) for arguments in (smaller, larger)]
    expected = stats.chi2.sf(2 * (fits[1].loglik - fits[0].loglik), [2, 1]) @ weights
    assert anova(*fits).to_frame().iloc[1, -1] == approx(expected, rel=1e-6, abs=0)


@mark.parametrize(
    ("formula", "family", "argument"),
    [("I(amount + 1) ~ x", "gamma", "dispersion_formula"), ("count ~ x", "poisson", "zero_inflation")],
)
def test_anova_takes_the_plain_likelihood_on_the_larger_models_terms(formula, family, argument):
    plain, larger = (
        glm(formula, DATA, family, weights="2 * w", **{argument: text}) for text in (None, "~ z")
    )
    if family == "gamma":
        expected = plain.update(dispersion_formula="~ 1").loglik
    else:
        expected = stats.poisson.logpmf(DATA["count"], plain.fitted) @ (2 * DATA.w)
    assert anova(plain, larger)["logLik"].iloc[0] == approx(expected)


@mark.parametrize(
    ("smaller", "larger"),
    [
        ({}, {"hurdle": "~ z"}),
        ({"zero_inflation": "~ z"}, {"hurdle": "~ z + x"}),
        ({"hurdle": "~ z"}, {"hurdle": "~ x", "dispersion_formula": "~ z + x"}),
        ({"hurdle": "~ offset(e)"}, {"hurdle": "~ z"}),
    ],
)
def test_anova_rejects_models_that_are_not_nested(smaller, larger):
    with raises(GLMError, match="not nested"):
        anova(*(glm("count ~ x", DATA, "negative_binomial", **arguments) for arguments in (smaller, larger)))


@mark.parametrize(
    ("response", "values"),
    [
        ("y", pd.Categorical(LABELS, ["low", "fair", "good", "best"])),
        ("y", pd.Categorical(np.array(list(" abcd"))[DATA.grade], ordered=True)),
        ("y", pd.Categorical(DATA.grade * 5)),
        ("y", DATA.grade * 2.5),
        ("ordered(y, levels = c('low', 'fair', 'good', 'best'))", LABELS),
    ],
)
def test_an_ordinal_response_takes_its_declared_or_numeric_order(response, values):
    fit = glm(f"{response} ~ x + g", DATA.assign(y=values), "ordinal")
    assert fit.coef.tolist() == approx(fit_model("ordinal").coef.tolist())
    assert fit.update(". ~ . - g").formula == fit.update(". ~ x").formula and "factor" not in fit.formula


@mark.parametrize(
    ("response", "values"),
    [
        ("y", LABELS),
        ("factor(y)", LABELS),
        ("y", pd.Categorical(LABELS)),
        ("y", pd.Categorical((DATA.grade * 5).astype(str))),
    ],
)
def test_an_alphabetical_order_is_an_error(response, values):
    with raises(DataError, match="ordered="):
        glm(f"{response} ~ x", DATA.assign(y=values), "ordinal")


@mark.parametrize(
    ("formula", "arguments", "message"),
    [
        ("pmin(2 * proportion, 1) ~ x", {"family": "beta"}, r"rows \d+.*fractional logit"),
        ("grade ~ 0 + g", {"family": "ordinal"}, "thresholds are its intercepts"),
        ("grade ~ x", {"family": "ordinal", "link": "log"}, "needs the logit"),
        ("level ~ x", {"family": "ordinal"}, "limit is 200"),
        ("I(0 * grade) ~ x", {"family": "ordinal"}, "only one category"),
        ("grade ~ offset(x)", {"family": "multinomial"}, "offset"),
        ("grade ~ (1 | site)", {"family": "multinomial"}, "random effects"),
        ("cbind(grade, count) ~ x", {"family": "multinomial"}, "frequencies="),
        ("amount ~ x", {"family": "poisson", "hurdle": "~ 1"}, "whole numbers"),
        ("level ~ x", {"family": "gamma", "hurdle": "~ 1"}, "runs from"),
        ("amount ~ x", {"family": "gamma", "zero_inflation": "~ 1"}, "Use hurdle="),
        ("count ~ x", {"family": "quasipoisson", "dispersion_formula": "~ z"}, "no likelihood"),
        ("count ~ x", {"family": "negative_binomial(2)", "dispersion_formula": "~ z"}, "fixes"),
        ("I(count > 0) ~ x", {"family": "beta_binomial"}, "one trial"),
    ],
)
def test_an_invalid_model_is_an_error_that_names_the_cause(formula, arguments, message):
    with raises(GLMError, match=message):
        glm(formula, DATA, **arguments)


def test_theta_is_unset_where_it_varies():
    assert fit_model("theta").family.theta is None
    fit = fit_model("zero_inflated")
    assert fit.family.theta == approx(math.exp(fit.coef["dispersion_(Intercept)"]))
