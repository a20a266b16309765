"""Predictions and ratios of the parts of a model, and the invariance of ordinal models to a shift."""

import numpy as np
from numpy.testing import assert_allclose
from pytest import approx, fixture, mark, raises
from response_data import DATA
from scipy import special

from glmform import GLMError, glm


@fixture(scope="module")
def inflated_fit():
    return glm("count ~ x", DATA, "negative_binomial", zero_inflation="~ z", dispersion_formula="~ x")


@mark.parametrize(
    ("type", "prefix", "column", "inverse"),
    [
        ("conditional", "", "x", np.exp),
        ("structural_zero", "zero_", "z", special.expit),
        ("dispersion", "dispersion_", "x", np.exp),
    ],
)
def test_a_component_is_the_inverse_link_of_its_predictor(inflated_fit, type, prefix, column, inverse):
    names, matrix = [f"{prefix}(Intercept)", prefix + column], np.vander(DATA[column], 2, increasing=True)
    eta = matrix @ inflated_fit.coef[names]
    se = np.sqrt(((matrix @ inflated_fit.vcov.loc[names, names].to_numpy()) * matrix).sum(axis=1))
    expected = inverse(eta[:, None] + special.ndtri(0.975) * se[:, None] * [0, -1, 1])
    assert_allclose(inflated_fit.predict(DATA, type, se=True)[["fit", "lower", "upper"]], expected)


@mark.parametrize("type", ["conditional", "structural_zero", "dispersion"])
def test_a_missing_component_is_an_error(type):
    with raises(GLMError, match=f"type='{type}' needs a model with"):
        glm("count ~ x", DATA, "poisson").predict(type=type)


def test_conditional_marginal_means_omit_the_inflation(inflated_fit):
    means = inflated_fit.emmeans("x", at={"x": [0, 1]}, type="conditional")
    expected = inflated_fit.predict({"x": [0, 1], "z": 0}, "conditional", se=True)
    assert_allclose(means.to_frame()[["estimate", "se", "lower", "upper"]], expected)
    assert means.pairs(scale="ratio")["estimate"].item() == approx(np.exp(-inflated_fit.coef["x"]))
    with raises(GLMError, match="type='conditional' needs a model with"):
        glm("count ~ x", DATA, "poisson").emmeans("x", type="conditional")


def test_a_hurdle_has_no_structural_zero():
    with raises(GLMError, match="type='zero'"):
        glm("count ~ x", DATA, "poisson", hurdle="~ z").predict(type="structural_zero")


def test_an_interaction_conditions_only_the_ratios_of_its_own_formula():
    table = glm("count ~ x * z", DATA, "poisson", zero_inflation="~ x").ratios().to_frame()
    given = table.set_index("term")["given"]
    assert (given["x"], given["zero_x"]) == ("z = 0", "")


@mark.parametrize(
    ("term", "method"), [("(1 | cluster)", "ml"), ("(1 | cluster)", "reml"), ("s(z, k = 5)", "reml")]
)
def test_a_penalized_ordinal_model_does_not_depend_on_the_origin_of_a_predictor(term, method):
    data = DATA.assign(cluster=np.argsort(np.argsort(DATA.grade + 9 * np.sin(DATA.index))) // 40)
    fit, expected = (
        glm(f"grade ~ x + {term}", data.assign(x=data.x + shift), "ordinal", method=method)
        for shift in (2000, 0)
    )
    assert [fit.coef["x"], fit.se["x"], fit.aic] == approx(
        [expected.coef["x"], expected.se["x"], expected.aic], rel=1e-5
    )
    assert_allclose(fit.predict(se=True), expected.predict(se=True), rtol=1e-4)
