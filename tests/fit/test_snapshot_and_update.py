"""A fit is a snapshot of its arguments, and `update` changes only what it is told to."""

import numpy as np
import pytest
from pytest import approx
from simulated import mixed_data

from glmform import FormulaError, GLMError, glm


@pytest.fixture
def data():
    return mixed_data(80)


def test_changing_the_arguments_afterwards_changes_no_result(data):
    weights, context = np.ones(len(data)), {"chosen": {"a0001"}, "k": [2.0]}
    formula = "count ~ I(k * x) + I(a %in% chosen)"
    fit = glm(formula, data, "poisson", weights=weights, context=context)
    expected = glm(formula, data.copy(), "poisson", context={"chosen": {"a0001"}, "k": [2.0]})
    data.loc[0, ["x", "z", "count"]] = 50
    weights[:5], context["k"][0] = 9, 7.0
    context["chosen"].add("a0002")
    assert fit.null_deviance == approx(expected.null_deviance)
    assert fit.update(". ~ . + z").coef.tolist() == approx(expected.update(". ~ . + z").coef.tolist())


def test_changing_a_result_changes_no_later_one(data):
    fit = glm("count ~ x", data, "poisson")
    coef, before = fit.coef, fit.coef.tolist()
    coef.iloc[0], coef.index.name = 99, "term"
    assert (fit.coef.tolist(), fit.coef.index.name) == (before, None)


def test_update_keeps_the_other_arguments(data):
    options = {"weights": "w", "offset": "log(exposure)", "subset": "z > 0.1", "contrasts": {"a": "sum"}}
    updated = glm("count ~ a", data, "poisson", **options).update(". ~ . + x")
    assert updated.formula == "count ~ a + x"
    assert updated.coef.to_dict() == approx(glm("count ~ a + x", data, "poisson", **options).coef.to_dict())
    assert updated.update(". ~ . - a").coef.index.tolist() == ["(Intercept)", "x"]


def test_a_new_family_has_its_default_link_and_a_new_link_keeps_the_family(data):
    fit = glm("binary ~ x", data, "binomial(link='probit')")
    assert fit.update(link="cloglog").link.name == "cloglog"
    assert fit.update(link="cloglog").update(family="poisson", link=None).link.name == "log"


def test_a_fit_prints_as_r_does(data):
    text = repr(glm("count ~ x", data, "poisson", weights="w"))
    assert "Call:  glm(formula = count ~ x, family = poisson, weights = w)" in text
    assert "Degrees of Freedom: 79 Total (i.e. Null);  78 Residual" in text


def test_a_misspelt_argument_of_update_gets_a_suggestion(data):
    with pytest.raises(GLMError, match="Did you mean 'family'"):
        glm("count ~ x", data).update(famly="poisson")


def test_swapped_formula_and_data_are_named(data):
    with pytest.raises(FormulaError, match="must be a string"):
        glm(data, "count ~ x")


def test_naming_a_results_columns_leaves_later_results_alone():
    data = {"y": [1, 3, 4, 8, 5], "x": [1.0, 2, 3, 4, 5]}
    fit = glm("y ~ x", data, "poisson")
    for result in (fit.influence, lambda: fit.predict(se=True), lambda: fit.summary().coefficients):
        result().columns.name = "mine"
        assert result().columns.name is None
