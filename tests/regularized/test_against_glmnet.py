"""Penalised fits with weights and an offset, against the values from tests/reference/regularized.R."""

import json
from pathlib import Path

import pandas as pd
import pytest
from pytest import approx

from glmform import ElasticNet, glm

REFERENCE = json.loads((Path(__file__).parents[1] / "reference" / "regularized.json").read_text())
pytestmark = pytest.mark.parametrize(
    "case", REFERENCE["cases"], ids=lambda case: f"{case['family']}-{case['l1_ratio']}"
)


def fit_case(case, strength, **options):
    penalty = ElasticNet(strength, case["l1_ratio"], standardize=case["standardize"], **options)
    formula, data = f"{case['response']} ~ x1 + x2 + x3 + g", pd.DataFrame(REFERENCE["data"])
    return glm(formula, data, case["family"], weights="w", offset="o", penalty=penalty)


def test_linear_predictor_equals_glmnets(case):
    assert fit_case(case, 0.03).linear_predictor[:12].tolist() == approx(case["eta"], abs=1e-5)


@pytest.mark.parametrize("rule", ["min", "1se"])
def test_cross_validation_equals_glmnets(case, rule):
    fit = fit_case(case, REFERENCE["strengths"], folds="fold", rule=rule)
    assert fit.penalty.strength == case[rule]
    for column, tolerance in {"deviance": 1e-4, "cv_deviance": 1e-4, "cv_se": 1e-3}.items():
        assert fit.path[column].tolist() == approx(case[column], rel=tolerance)


def test_automatic_path_starts_at_the_null_model(case):
    fit = fit_case(case, None, folds=2, strength_count=3)
    assert fit.path.deviance[0] == approx(fit.null_deviance, rel=1e-9 if case["l1_ratio"] else 2e-3)
    if case["l1_ratio"]:
        assert fit.path.strength[0] == approx(case["max_strength"], rel=1e-5)
        assert fit.path.nonzero_count[0] == 0
        assert fit_case(case, 0.9999 * fit.path.strength[0]).path.nonzero_count[0] > 0
