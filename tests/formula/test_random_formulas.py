"""A sample of random cases against R's results, which tests/random_formulas.py generates."""

import json

import pandas as pd
import pytest
from random_formulas import REFERENCE, check_expression, check_matrix, check_terms, check_update

R_RESULTS = json.loads((REFERENCE / "formulas.json").read_text())
DATA = pd.DataFrame(R_RESULTS["data"])


@pytest.mark.parametrize("case", R_RESULTS["expressions"], ids=lambda case: case["text"])
def test_precedence_and_deparsing_match_r(case):
    check_expression(case)


@pytest.mark.parametrize("case", R_RESULTS["updates"], ids=lambda case: f"{case['old']}, {case['new']}")
def test_updated_formula_matches_r(case):
    check_update(case)


@pytest.mark.parametrize("case", R_RESULTS["formulas"], ids=lambda case: case["formula"])
def test_terms_match_r(case):
    check_terms(case, DATA)


@pytest.mark.parametrize("case", R_RESULTS["formulas"], ids=lambda case: case["formula"])
def test_model_matrix_matches_r(case):
    check_matrix(case, DATA)
