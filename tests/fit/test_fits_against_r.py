"""Whole fits against R's glm and brglm2."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from glmform import GLMError, glm

REFERENCE = Path(__file__).parents[1] / "reference"
FITS, FIRTH = (json.loads((REFERENCE / name).read_text()) for name in ("fits.json", "firth.json"))


def each_case(reference):
    return pytest.mark.parametrize(
        "case", reference["cases"], ids=lambda case: f"{case['family']}-{case['link']}"
    )


def close(values):
    return approx(np.ravel(np.array(values, dtype=float)), rel=1e-7, abs=1e-11, nan_ok=True)


@each_case(FITS)
def test_a_fit_has_rs_numbers(case):
    weights = "w" if case["weighted"] else None
    fit = glm(case["formula"], pd.DataFrame(FITS["data"]), case["family"], link=case["link"], weights=weights)
    numbers = [
        fit.deviance,
        fit.null_deviance,
        fit.dispersion,
        fit.df_residual,
        fit.df_null,
        fit.aic,
        fit.bic,
    ]
    residuals = [fit.residuals(kind)[:2] for kind in ("deviance", "pearson", "working", "response")]
    terms = fit.predict(type="terms", se=True).iloc[1]
    assert fit.coef.index.tolist() == case["names"]
    assert fit.coef.to_numpy() == close(case["coef"])
    assert fit.se.to_numpy() == close(case["se"])
    assert np.sqrt(np.diag(fit.vcov)) == close(case["se"])
    assert np.array(numbers) == close(case["numbers"])
    assert np.transpose(residuals).ravel() == close(case["residuals"])
    assert fit.predict(se=True).iloc[0, :2].to_numpy() == close(case["prediction"])
    assert np.array([*terms["fit"], *terms["se"]]) == close(case["terms"])


@each_case(FIRTH)
def test_firth_has_brglm2s_numbers(case):
    fit = glm(case["formula"], FIRTH["data"], case["family"], link=case["link"], method="firth")
    expected = [*case["coef"], *case["se"], case["deviance"]]
    assert [*fit.coef, *fit.se, fit.deviance] == approx(expected, rel=1e-6)
    assert "Firth" in str(fit.summary())


@pytest.mark.parametrize(
    ("family", "link"), [("gaussian", None), ("quasipoisson", None), ("poisson", "identity")]
)
def test_firth_is_refused_where_it_is_not_defined(family, link):
    with pytest.raises(GLMError, match="firth"):
        glm("count ~ x", FIRTH["data"], family, link=link, method="firth")
