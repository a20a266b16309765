"""Marginal effects of a factor with so many levels that its means are interpolated."""

import warnings

import numpy as np
import pandas as pd
import pytest

from glmform import SeparationWarning, glm

LEVELS = 120


def simulate_data():
    rng, n = np.random.default_rng(3), 20 * LEVELS
    g, x, h = np.arange(n) % LEVELS, rng.normal(size=n), rng.choice(list("uvw"), n)
    eta = 0.4 * x + np.linspace(-1, 1, LEVELS)[g]
    columns = {
        "g": g,
        "x": x,
        "h": h,
        "k": rng.integers(1, 4, n),
        "s": rng.binomial(9, 1 / (1 + np.exp(-eta))),
    }
    large_effects = np.linspace(0, 18, LEVELS)[g]
    return pd.DataFrame(
        columns | {"t": rng.gamma(9, np.exp(eta) / 9), "huge": rng.poisson(np.exp(eta + large_effects))}
    )


@pytest.mark.parametrize(
    ("formula", "family", "arguments"),
    [
        ("cbind(s, 9 - s) ~ factor(g) + h * x", "binomial", {"frequencies": "k"}),
        ("cbind(s, 9 - s) ~ factor(g) + x", "binomial(cloglog)", {"contrasts": {"factor(g)": "sum"}}),
        ("huge ~ 0 + factor(g) + x + offset(log(k))", "poisson", {}),
        ("t ~ factor(g) + h", "gamma", {}),
        ("log(t) ~ factor(g) + x + I(2 * x)", "gaussian", {}),
        ("I(s * (g != 7)) ~ factor(g) + x", "poisson", {}),
        ("I(s * (h != 'w')) ~ factor(g) + h", "poisson", {}),
        ("s ~ factor(g) + I(g > 50) + x", "poisson", {}),
    ],
)
def test_interpolated_effects_equal_those_computed_level_by_level(formula, family, arguments, monkeypatch):
    with warnings.catch_warnings(action="ignore", category=SeparationWarning):
        fit = glm(formula, simulate_data(), family, **arguments)
    actual = fit.marginal_effects("g")
    monkeypatch.setattr("glmform.inference.effects.row_quantities.MIN_INTERPOLATED_SCENARIO_COUNT", np.inf)
    expected = fit.marginal_effects("g")
    assert expected["se"].notna().sum() > 100
    for column in ("estimate", "se"):
        np.testing.assert_allclose(actual[column], expected[column], rtol=1e-8, atol=1e-11)


def test_interpolated_averages_within_subgroups_equal_direct_ones(monkeypatch):
    fit = glm("cbind(s, 9 - s) ~ factor(g) + h * x", simulate_data(), "binomial")
    actual = fit.average_predictions("g", by="h", weights="k").to_frame()
    monkeypatch.setattr("glmform.inference.effects.row_quantities.MIN_INTERPOLATED_SCENARIO_COUNT", np.inf)
    pd.testing.assert_frame_equal(
        actual, fit.average_predictions("g", by="h", weights="k").to_frame(), rtol=1e-9
    )
