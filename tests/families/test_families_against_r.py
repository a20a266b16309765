"""Each family and link against R's numbers (tests/reference/families.R)."""

import json
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose
from pytest import approx, mark

from glmform.families import Tweedie, resolve_family
from glmform.links import get_link

R = json.loads((Path(__file__).parents[1] / "reference" / "families.json").read_text())


@mark.parametrize("case", R["links"], ids=lambda case: case["text"])
def test_link_matches_r(case):
    link = get_link(case["text"])
    assert link.name == case["name"]
    assert_allclose(link.inverse(case["eta"]), case["mu"], rtol=1e-13)
    assert_allclose(link.slope(case["eta"]), case["slope"], rtol=1e-13)
    assert_allclose(link(case["mu"]), case["eta"], rtol=1e-12)


@mark.parametrize("case", R["fits"], ids=lambda case: case["text"])
def test_row_terms_match_r_at_its_estimate(case):
    family, link = resolve_family(case["text"])
    x = np.column_stack([np.ones(len(R["x"])), R["x"]])
    y, eta, w = np.array(R["responses"][case["response"]], dtype=float), x @ case["coef"], case["weight"]
    with np.errstate(all="ignore"):
        terms = family.row_terms(y, eta, link, observed=True)
    unscaled = np.linalg.inv(w * (x.T * terms.expected) @ x)
    assert family.name == case["name"]
    assert w * terms.deviance.sum() == approx(case["deviance"], rel=1e-11)
    assert_allclose(unscaled, case["unscaled"], rtol=1e-9)
    assert_allclose(unscaled @ x.T @ terms.score, 0, atol=1e-10)
    assert w * np.sum(family.pearson_residual(y, eta, link) ** 2) == approx(case["pearson"], rel=1e-11)
    assert family.variance(link.inverse(eta[0])) == approx(case["variance"], rel=1e-11)
    if case["loglik"] is not None:
        phi = 1 if family.fixed_dispersion else case["deviance"] / len(y)
        assert family.log_density(y, link.inverse(eta), phi / w).sum() == approx(case["loglik"], rel=1e-11)


def test_tweedie_density_matches_r():
    ours = [Tweedie(row["power"]).log_density(row["y"], 2, row["phi"]) for row in R["tweedie"]]
    assert_allclose(ours, [row["log_density"] for row in R["tweedie"]], rtol=1e-10)
