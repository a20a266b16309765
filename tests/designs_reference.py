"""R's values for matched sets, GEE and surveys."""

import json
from pathlib import Path

from pytest import approx

REFERENCE = json.loads((Path(__file__).parent / "reference" / "designs.json").read_text())


def assert_matches_r(fit, case):
    assert fit.coef.to_dict() == approx(case["coef"], rel=1e-5, abs=1e-7)
    assert fit.se.tolist() == approx(case["se"], rel=1e-5)


def assert_same_estimates(actual, expected):
    assert [*actual.coef, *actual.se] == approx([*expected.coef, *expected.se], rel=1e-5)
