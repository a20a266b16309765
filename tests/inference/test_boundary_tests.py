"""On the boundary of the mean's range, tests use the likelihood and Wald's method is rejected."""

import numpy as np
import pytest
from pytest import approx

from glmform import BoundaryWarning, GLMError, anova, glm, load

DATA = {"y": [0, 0, 1, 0, 1, 1, 1, 1], "x": list(range(8))}


@pytest.fixture(scope="module")
def fit():
    with pytest.warns(BoundaryWarning):
        return glm("y ~ x", DATA, "binomial", link="log")


def test_summary_has_likelihood_ratio_tests_and_no_standard_errors(fit):
    summary, deletion = fit.summary(), fit.drop1().to_frame().loc["x"]
    assert summary.coefficients.loc["x"].tolist() == approx(
        [fit.coef.x, np.nan, deletion["LRT"] ** 0.5, deletion["Pr(>Chi)"]], nan_ok=True
    )
    assert "signed root" in summary.notes[-1]


def test_summary_p_value_agrees_with_the_profile_interval(fit):
    p = fit.summary().coefficients.loc["x"].iloc[-1]
    assert fit.confint(1 - p, parm="x").iloc[0, 0] == approx(0, abs=1e-6)


def test_loaded_model_keeps_the_likelihood_ratio_tests(fit, tmp_path):
    fit.save(tmp_path / "model.json")
    assert str(load(tmp_path / "model.json").summary()) == str(fit.summary())


@pytest.mark.parametrize(
    "run_method",
    [
        lambda fit: fit.wald_test("x"),
        lambda fit: fit.confint(method="wald"),
        lambda fit: fit.drop1(test="Wald"),
        lambda fit: anova(fit, type=2, test="Wald"),
        lambda fit: anova(fit.update(". ~ 1"), fit, test="Wald"),
    ],
)
def test_wald_methods_are_rejected(fit, run_method):
    with pytest.raises(GLMError, match="boundary"):
        run_method(fit)


def test_wald_test_of_an_addition_that_reaches_the_boundary_is_blank():
    table = glm("y ~ 1", DATA, "binomial", link="log").add1("x", test="Wald")
    assert table["Pr(>Chi)"].isna().all()
    assert "boundary" in table.notes[-1]
