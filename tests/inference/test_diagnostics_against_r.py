"""Influence, variance inflation and sandwiches against R's stats, car, statmod and sandwich."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from glmform import GLMError, glm

REFERENCE = json.loads((Path(__file__).parents[1] / "reference" / "diagnostics.json").read_text())
DATA = pd.DataFrame(REFERENCE["data"])
TYPES = ["HC0", "HC1", "HC2", "HC3"]


@pytest.fixture(params=REFERENCE["cases"], ids=lambda case: case["formula"], scope="module")
def case(request):
    return request.param


@pytest.fixture(scope="module")
def fit(case):
    weights = "w" if case["weighted"] else None
    return glm(case["formula"], DATA, case["family"], link=case["link"], weights=weights)


def first_rows(values, case):
    return (values[DATA.w > 0] if case["weighted"] else values).iloc[:8]


def test_influence(fit, case):
    assert_allclose(first_rows(fit.influence(), case), case["influence"], rtol=1e-6)


def test_dfbetas(fit, case):
    values = first_rows(fit.dfbetas(), case)
    assert values.isna().all().equals(fit.coef.isna())
    assert_allclose(values.dropna(axis=1), case["dfbetas"], rtol=1e-6, atol=1e-9)


def test_vif(fit, case):
    if case["vif"] is None:
        with pytest.raises(GLMError, match="twice"):
            fit.vif()
    else:
        assert_allclose(fit.vif()["GVIF"], case["vif"], rtol=1e-6)


@pytest.mark.parametrize("type", TYPES)
def test_sandwiches(fit, case, type):
    assert_allclose(fit.robust(type).se.dropna(), case["rows"][type], rtol=1e-6)
    assert_allclose(fit.robust(type, "firm").se.dropna(), case["firm"][type], rtol=1e-6)


@pytest.mark.parametrize("type", TYPES)
def test_two_way_clusters(fit, case, type):
    expected = np.array(case["both"][type], dtype=float)
    assert_allclose(fit.robust(type, ["firm", "year"]).se.dropna(), expected, rtol=1e-6)


def test_defaults(fit, case):
    assert_allclose(fit.robust().se.dropna(), case["rows"]["HC3"], rtol=1e-6)
    assert_allclose(fit.robust(cluster="firm").se.dropna(), case["firm"]["HC0"], rtol=1e-6)


def test_link_test(fit, case):
    assert fit.goodness_of_fit()["score"]["Link"] == pytest.approx(case["link_test"], rel=1e-5)


def test_quantile_residuals():
    case = next(case for case in REFERENCE["cases"] if case["quantile"])
    fit = glm(case["formula"], DATA, "gamma", link="log", weights="w")
    residuals = fit.residuals("quantile")
    assert_allclose(first_rows(residuals, case), case["quantile"], rtol=1e-6)
    assert residuals.isna().equals(DATA.w == 0)
