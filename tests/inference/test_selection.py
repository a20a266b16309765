"""Scopes, marginality and the rows that selection uses."""

import pickle

import numpy as np
import pytest
from pytest import approx
from testing_reference import DATA, assert_tables_equal

from glmform import DataError, GLMError, glm, step

INCOMPLETE_DATA = DATA.assign(v=DATA.v.where(DATA.index % 9 > 0))


def fit_poisson(formula, data=DATA, **options):
    return glm(formula, data, "poisson", offset="log(pop)", **options)


def test_scopes_respect_marginality():
    fit = fit_poisson("y ~ x + g * h")
    assert list(fit.drop1().to_frame().index) == ["<none>", "x", "g:h"]
    assert list(fit.drop1("~ h:g + g").to_frame().index) == ["<none>", "g", "g:h"]
    assert list(fit.add1("~ .^3 + z * x").to_frame().index) == ["<none>", "z", "x:g", "x:h"]


@pytest.mark.parametrize(
    "formula", ["y ~ 0 + x", "y ~ 1", "y ~ x - v", "y ~ x + offset(z)", "y ~ x:h + w", "y ~ 0"]
)
def test_added_terms_give_the_updated_models(formula):
    fit, terms = fit_poisson(formula), ["g", "poly(z, 2)", "v", "I(x > 0)"]
    assert fit.add1(terms)["Deviance"][1:].tolist() == approx(
        [fit.update(f". ~ . + {t}").deviance for t in terms]
    )


def test_a_candidate_with_missing_values_is_named():
    for run_method in (lambda fit: fit.add1("~ . + z + v"), lambda fit: step(fit, "~ . + z + v")):
        with pytest.raises(DataError, match=r"^v in the scope has missing values in 7 of the 60 "):
            run_method(fit_poisson("y ~ x", INCOMPLETE_DATA))


def test_a_candidate_is_checked_like_any_term():
    with pytest.raises(DataError, match="v"):
        fit_poisson("y ~ x", DATA.assign(v=DATA.v.astype(str))).add1("v")


def test_dropping_a_variable_with_missing_values_keeps_the_rows():
    selected = step(fit_poisson("y ~ x + g + v", INCOMPLETE_DATA), {"lower": "g"})
    assert selected.formula == "y ~ x + g - v"
    assert selected.deviance == approx(fit_poisson("y ~ x + g", INCOMPLETE_DATA.dropna()).deviance)
    assert_tables_equal(selected.add1("z"), fit_poisson("y ~ x + g", INCOMPLETE_DATA.dropna()).add1("z"))


def test_step_respects_scope_bounds_and_direction():
    fit = fit_poisson("y ~ z + v")
    assert step(fit, "~ . + x + g").formula == "y ~ x + g"
    assert step(fit, {"lower": "~ z", "upper": "~ . + x + g"}).formula == "y ~ z + x + g"
    assert step(fit, "~ . + x + g", "forward").formula == "y ~ z + v + x + g"
    assert step(fit, "~ . + x + g", "backward", k=100).formula == "y ~ 1"
    assert not hasattr(fit, "steps")


def test_step_without_improvement_returns_a_copy_with_its_path():
    fit = fit_poisson("y ~ x")
    selected = pickle.loads(pickle.dumps(step(fit, k=np.log(fit.nobs))))
    assert (selected.formula, selected.steps["AIC"].tolist()) == (fit.formula, approx([fit.bic]))
    assert not hasattr(fit, "steps")


def test_aliased_terms_are_dropped_first():
    assert step(fit_poisson("y ~ x + I(2 * x) + g")).steps["Step"].tolist() == ["", "- I(2 * x)"]


def test_theta_is_estimated_at_each_step():
    selected = step(glm("k ~ z + v", DATA, "negative_binomial"), "~ . + x + g")
    direct = glm(selected.formula, DATA, "negative_binomial")
    assert len(selected.steps) > 2
    assert [selected.steps["AIC"].iloc[-1], selected.family.theta] == approx(
        [direct.aic, direct.family.theta]
    )


@pytest.mark.parametrize(
    ("run_method", "message"),
    [
        (lambda fit: fit.drop1("~ z"), "does not have"),
        (lambda fit: fit.add1("~ x"), "no term that the model lacks"),
        (lambda fit: fit.add1("~ . + Pop"), "pop"),
        (lambda fit: fit.add1(3), "A scope is"),
        (lambda fit: fit.drop1(test="lrt"), "Did you mean 'LRT'"),
        (lambda fit: step(fit, {"lower": "~ z"}), "does not have"),
        (lambda fit: step(fit, {"uper": "~ z"}), "Did you mean 'upper'"),
        (lambda fit: step(fit, ("~ 1", "~ x + z")), "two bounds"),
        (lambda fit: step(fit, direction="up"), "direction"),
        (lambda fit: step(fit, k=-1), "penalty"),
        (lambda fit: step(fit.update(family="quasipoisson")), "no likelihood"),
        (lambda fit: step(fit.update(method="firth")), "firth"),
    ],
)
def test_invalid_argument_reports_its_cause(run_method, message):
    with pytest.raises(GLMError, match=message):
        run_method(fit_poisson("y ~ x"))
