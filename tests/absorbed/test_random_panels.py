"""Seeded random panels give the estimates of the model with indicators."""

import warnings

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from glmform import DataError, SeparationWarning, glm

FAMILIES = [
    "gaussian", "poisson", "binomial", "quasipoisson", "binomial(link='probit')", "Gamma(log)",
    "binomial(link='cloglog')", "negative_binomial", "inverse_gaussian(link='log')", "tweedie",
]  # fmt: skip
STRUCTURES = ["unbalanced", "disconnected", "nested", "separated", "three_way", "one_way", "sparse"]


def simulate_panel(seed):
    """Return the data, the absorbed factors, the family and further arguments."""
    rng = np.random.default_rng(seed)
    family, structure = FAMILIES[seed % len(FAMILIES)], STRUCTURES[seed % len(STRUCTURES)]
    size = 110 if structure == "sparse" else 260
    a, b, c = rng.geometric(0.06, size) % 30, rng.integers(12, size=size), rng.integers(4, size=size)
    if structure == "disconnected":
        b = 3 * (b // 3) + a % 3
    if structure == "nested":
        c = a // 4
    x, z = rng.normal(size=size) + 0.05 * a, rng.binomial(1, 0.4, size)
    eta = 0.4 * x - 0.3 * z + rng.normal(scale=0.5, size=30)[a] + rng.normal(scale=0.5, size=12)[b] - 0.8
    if family == "gaussian":
        y = eta + rng.normal(size=size)
    elif family.startswith("binomial"):
        y = 1 * (eta > rng.logistic(size=size))
    elif family.startswith(("Gamma", "inverse")):
        y = np.exp(eta) * rng.gamma(20, 0.05, size)
    else:
        y = rng.poisson(np.exp(eta) * rng.gamma(1, 1, size))
        y = rng.gamma(y, 0.7) if family == "tweedie" else y
    data = pd.DataFrame({"y": y, "x": x, "z": z, "a": a, "b": b, "c": c, "o": rng.normal(0, 0.2, size)})
    if structure == "separated":
        data["z"] = (y == 0) * rng.binomial(1, 0.1, size) + b % 2
    factors = {"one_way": "a", "nested": "abc", "three_way": "abc", "sparse": "abc"}.get(structure, "ab")
    options = [{}, {"offset": "o"}, {"weights": "w"}, {"frequencies": "w"}][seed // 3 % 4]
    return data.assign(w=rng.integers(0, 4, size)), list(factors), family, options


def compare_with_indicators(seed):
    data, factors, family, options = simulate_panel(seed)
    indicators = f"y ~ {' + '.join(f'factor({name})' for name in factors)} + x + z"
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            fit = glm(f"y ~ x + z | {' + '.join(factors)}", data, family, **options)
        except DataError:  # Every row is separated.
            assert glm(indicators, data, family, **options).deviance == approx(0, abs=1e-6)
            return
        assert any(warning.category is SeparationWarning for warning in caught) == bool(fit.separated)
        complete = glm(indicators, data, fit.family, link=fit.link, **options)
        expected = glm(indicators, data.loc[fit.fitted.index], family, **options)
    assert fit.converged and not expected.separated
    assert fit.separated == [name for name in complete.separated if name in fit.separated]
    names = fit.coef.index[np.isfinite(fit.coef)]
    assert list(names) == [name for name in ("x", "z") if np.isfinite(expected.coef[name])]
    assert fit.coef[names].tolist() == approx(expected.coef[names].tolist(), abs=2e-5)
    assert fit.se[names].tolist() == approx(expected.se[names].tolist(), rel=2e-5)
    assert (fit.nobs, fit.df_residual, fit.df_null) == (expected.nobs, expected.df_residual, expected.df_null)
    actual, reference = ([x.deviance, x.dispersion, x.aic, x.null_deviance] for x in (fit, expected))
    assert actual == approx(reference, rel=1e-5, nan_ok=True)
    rows = fit.fitted.index[data.w[fit.fitted.index] > 0]
    assert fit.fitted[rows].tolist() == approx(expected.fitted[rows].tolist(), rel=1e-4, abs=1e-6)
    if not fit.family.shape_estimated:
        assert fit.deviance == approx(complete.deviance, rel=1e-6)  # The removed rows are fitted exactly.


def simulate_movers(seed):
    """Return a short binary panel of workers and firms, in which many rows are separated."""
    rng = np.random.default_rng(seed)
    shape, firm_count = (rng.integers(15, 70), rng.integers(2, 7)), rng.integers(3, 20)
    a, t = np.indices(shape).reshape(2, -1)
    first_firms = rng.integers(firm_count, size=(shape[0], 1))
    moves = (rng.random(shape) < 0.3) * rng.integers(-2, 3, shape)
    b = ((first_firms + moves.cumsum(axis=1)) % firm_count).ravel()
    x, z, scale = rng.standard_t(2, len(a)), 1.0 * (rng.random(len(a)) < 0.04), rng.choice([0.3, 1, 2.5])
    eta = scale * x + rng.normal(0, scale, shape[0])[a] + rng.normal(0, scale, firm_count)[b]
    return pd.DataFrame(
        {"a": a, "b": b, "t": t, "x": x, "z": z, "y": eta.clip(-12, 12) > rng.logistic(size=len(a))}
    )


@pytest.mark.filterwarnings("ignore::glmform.SeparationWarning")
@pytest.mark.parametrize(
    ("seed", "link"),
    [(1, "logit"), (170, "probit"), (267, "cloglog")],
    ids=["undetermined_sign", "row_with_vanished_weight", "row_far_in_the_tail"],
)
def test_separated_rows_and_limits_are_those_of_the_indicator_model(seed, link):
    data = simulate_movers(seed)
    fit, expected = (
        glm(f"y ~ {terms}", data, "binomial", link=link)
        for terms in ("x + z | a + b + t", "C(a) + C(b) + C(t) + x + z")
    )
    assert np.isfinite(expected.linear_predictor[fit.fitted.index]).all()
    assert fit.coef.tolist() == approx(expected.coef[["x", "z"]].tolist(), rel=1e-4, nan_ok=True)


@pytest.mark.parametrize("seed", range(70))
def test_random_panel_gives_the_indicator_model(seed):
    compare_with_indicators(seed)
