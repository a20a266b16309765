"""Mixed models against lmerTest, lme4 and glmmTMB. tests/reference/mixed.R makes the values."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from glmform import glm

REFERENCE = json.loads((Path(__file__).parents[1] / "reference" / "mixed.json").read_text())
DATA = pd.DataFrame(REFERENCE["data"])


@pytest.fixture(scope="module")
def linear_fit():
    return glm("y ~ x + f + (x | g) + (1 | h)", DATA)


@pytest.mark.parametrize(
    "expected", REFERENCE["fits"], ids=lambda case: f"{case['family']}: {case['formula']}"
)
def test_estimates_match_r(expected):
    fit = glm(expected["formula"], DATA, expected["family"], **expected["options"])
    deviations = np.sqrt(np.concatenate([np.diag(matrix) for matrix in fit.random_covariances.values()]))
    assert_allclose((fit.coef - expected["coef"]) / fit.se, 0, atol=1e-3)
    assert_allclose(fit.se, expected["se"], rtol=1e-3)
    assert_allclose([fit.loglik, fit.aic], [expected["loglik"], expected["aic"]], atol=1e-4, rtol=0)
    assert_allclose(np.sort(deviations), expected["deviations"], rtol=1e-3)
    assert fit.dispersion == pytest.approx(expected["dispersion"], rel=1e-4)
    if "df" in expected:
        assert_allclose(fit.summary().coefficients["df"], expected["df"], rtol=5e-3)


def test_modes_and_their_errors_match_lme4(linear_fit):
    table = linear_fit.tidy_random_effects()
    assert_allclose(table["estimate"], REFERENCE["modes"], atol=1e-4)
    assert_allclose(table["se"], REFERENCE["mode_errors"], rtol=1e-3)


def test_profile_intervals_match_lme4(linear_fit):
    assert_allclose(linear_fit.confint_random()[["lower", "upper"]], REFERENCE["deviation_limits"], atol=1e-3)
    assert_allclose(linear_fit.confint(), REFERENCE["coefficient_limits"], atol=1e-3)


def test_f_test_of_a_factor_matches_lmertest(linear_fit):
    row = linear_fit.drop1(test="Wald").to_frame().loc["f"]
    assert_allclose(row[["Den.Df", "F", "Pr(>F)"]], REFERENCE["factor_test"], rtol=5e-3)


def test_quadrature_matches_glmer():
    fit = glm("cbind(successes, w - successes) ~ x + f + (1 | g)", DATA, "binomial", quadrature_points=15)
    expected = REFERENCE["quadrature"]
    assert_allclose(fit.coef, expected["coef"], atol=1e-4)
    assert_allclose(fit.se, expected["se"], rtol=1e-3)
    assert fit.random_covariances["g"].iloc[0, 0] ** 0.5 == pytest.approx(expected["deviation"], rel=1e-4)


def test_errors_of_conditional_predictions_match_glmmtmb():
    fit = glm("count ~ x + (1 | g) + (1 | h)", DATA, "poisson")
    actual = fit.predict(pd.DataFrame(REFERENCE["new_rows"]), type="link", se=True)
    assert_allclose(actual["fit"], REFERENCE["predictions"]["fit"], atol=1e-4)
    assert_allclose(actual["se"], REFERENCE["predictions"]["se.fit"], rtol=1e-3)
