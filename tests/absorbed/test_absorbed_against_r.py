"""Estimates and sandwiches agree with fixest and sandwich, from tests/reference/absorbed.R."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from glmform import glm

REFERENCE = json.loads((Path(__file__).parents[1] / "reference" / "absorbed.json").read_text())
DATA = pd.DataFrame(REFERENCE["data"])
CASE_INDICES = range(len(REFERENCE["cases"]))
SANDWICHES = {
    "rows": {},
    "firm": {"cluster": "firm"},
    "state": {"cluster": "floor((firm - 1) / 3)"},
    "product": {"cluster": "product"},
    "two_way": {"cluster": ["firm", "product"]},
    "three_way": {"cluster": "firm + year + product"},
    "combination": {"cluster": "state^year"},
    "newey_west": {"cluster": "firm", "time": "year", "lags": 2},
    "driscoll_kraay": {"time": "year", "lags": 3},
}


@cache
def fit_case(index):
    case = REFERENCE["cases"][index]
    return glm(case["formula"], DATA, case["family"], weights=case["weights"]), case


@pytest.mark.parametrize("index", CASE_INDICES)
def test_names_estimates_and_row_count_are_those_of_fixest(index):
    fit, case = fit_case(index)
    assert (list(fit.coef.index), fit.nobs) == (case["names"], case["nobs"])
    assert fit.coef.tolist() == approx(case["coef"], abs=1e-6)


@pytest.mark.parametrize("name", SANDWICHES)
@pytest.mark.parametrize("index", CASE_INDICES)
def test_sandwich_has_the_corrections_of_fixest(index, name):
    fit, case = fit_case(index)
    assert fit.robust(**SANDWICHES[name]).se.tolist() == approx(case["se"][name], rel=1e-5)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("series", {"time": "row", "lags": 4}),
        ("adjusted", {"type": "HC1", "time": "row", "lags": 4}),
        ("pooled", {"time": "year", "lags": 2}),
    ],
)
def test_newey_west_errors_of_a_shuffled_plain_fit_are_those_of_sandwich(name, arguments):
    fit = glm("y ~ x + z", DATA.assign(row=np.arange(len(DATA))).sample(frac=1, random_state=0), "poisson")
    assert fit.robust(**arguments).se.tolist() == approx(REFERENCE["serial"][name], rel=1e-6)
