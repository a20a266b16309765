"""Parsing and testing linear hypotheses."""

import numpy as np
import pytest
from pytest import approx
from testing_reference import DATA, fit_reference_model

from glmform import GLMError, glm
from glmform.inference.testing.hypothesis_parser import parse_hypotheses

NAMES = [
    "(Intercept)",
    "x",
    "x1",
    "gb:x",
    "factor(w)2",
    "Age40-54",
    "Age40",
    "poly(z, 2)1",
    "a>=3",
    "`my var`",
]


@pytest.mark.parametrize(
    ("text", "expected_equations"),
    [
        ("x", ["x = 0"]),
        ("x1 == x", ["- x + x1 = 0"]),
        ("(Intercept) + 2*gb:x = -1e-1", ["(Intercept) + 2 gb:x = -0.1"]),
        ("Age40-54-Age40=1", ["Age40-54 - Age40 = 1"]),
        ("Age40 - 54", ["Age40 = 54"]),
        ("(x + x1) / 2 = factor(w)2 * 3", ["0.5 x + 0.5 x1 - 3 factor(w)2 = 0"]),
        ("2 x = 3x1", ["2 x - 3 x1 = 0"]),
        ("poly(z, 2)1 = 1, poly(z,2)1 = a>=3", ["poly(z, 2)1 = 1", "poly(z, 2)1 - a>=3 = 0"]),
        ("x = x1 = 1", ["x - x1 = 0", "x1 = 1"]),
        (["`my var`", "`gb:x`; -((Intercept))"], ["`my var` = 0", "gb:x = 0", "- (Intercept) = 0"]),
    ],
)
def test_equations_are_parsed_and_normalized(text, expected_equations):
    assert parse_hypotheses(text, NAMES).equations == expected_equations


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x * x1", "linear"),
        ("1 / x", "linear"),
        ("x / 0", "zero"),
        ("x = x", "involves no coefficient"),
        ("x > 0", "Expected ="),
        ("x +", "Expected a coefficient"),
        ("(x", "bracket"),
        ("gb:X = 0", "Did you mean 'gb:x'"),
        ("__import__('os')", "no coefficient"),
        ("x = 1e999", "finite"),
        ("", "no hypothesis"),
        (np.eye(2), "string"),
        pytest.param("(" * 500 + "x", "deeper", id="deep"),
        pytest.param("x + " * 30_000, "longer", id="long"),
    ],
)
def test_invalid_hypothesis_reports_its_cause(text, message):
    with pytest.raises(GLMError, match=message):
        parse_hypotheses(text, NAMES)


@pytest.mark.parametrize("name", ["poisson", "gamma"])
def test_single_coefficient_test_matches_the_summary(name):
    fit = fit_reference_model(name)
    assert fit.wald_test("hq").to_frame().iloc[1, -1] == approx(fit.summary().coefficients.loc["hq"].iloc[-1])


def test_redundant_equations_count_once_and_contradictions_are_rejected():
    fit = fit_reference_model("poisson")
    assert (
        fit.wald_test("gb = 1, gc = 1, gb = gc").to_frame().equals(fit.wald_test("gb = 1, gc = 1").to_frame())
    )
    with pytest.raises(GLMError, match="contradict"):
        fit.wald_test("gb = 1, gc = 2, gb = gc")


def test_hypothesis_without_estimate_or_covariance_is_rejected():
    with pytest.raises(GLMError, match="aliased"):
        glm("u ~ x + I(2 * x)", DATA).wald_test("I(2 * x) = 1")
    with pytest.raises(GLMError, match="fewer clusters"):
        glm("u ~ x + z + v", DATA).robust(cluster="g").wald_test("x = z = v = 0")
