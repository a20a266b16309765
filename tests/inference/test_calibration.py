"""Seeded simulations: prediction intervals cover, tests of fit keep their size, residuals are normal."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from glmform import DataError, GLMError, NegativeBinomial, Tweedie, glm

TWEEDIE = Tweedie(1.5)
DRAWS = {
    "gaussian": ("gaussian", "identity", lambda rng, x: rng.normal(x, 2)),
    "gamma": ("gamma", "log", lambda rng, x: rng.gamma(3, np.exp(x))),
    "inverse gaussian": ("inverse_gaussian", "log", lambda rng, x: rng.wald(np.exp(x / 3), 8)),
    "large counts": ("poisson", "log", lambda rng, x: rng.poisson(np.exp(6 + x))),
    "small counts": ("poisson", "log", lambda rng, x: rng.poisson(np.exp(1 + x / 2))),
    "negative binomial": (
        NegativeBinomial(3),
        "log",
        lambda rng, x: rng.poisson(rng.gamma(3, np.exp(2 + x))),
    ),
    "tweedie": (TWEEDIE, "log", lambda rng, x: TWEEDIE.sample(rng, np.exp(1 + x / 2), 0.7)),
}


def measure_coverage(name, fits, rows=20, at=2.0):
    """The share of new responses, beyond the fitted range of x, inside the 95% interval."""
    (family, link, draw), rng, x, fractions = (
        DRAWS[name],
        np.random.default_rng(0),
        np.linspace(-1, 1, rows),
        [],
    )
    for _ in range(fits):
        fit = glm("y ~ x", {"x": x, "y": draw(rng, x)}, family, link=link)
        _, _, lower, upper = fit.predict({"x": at}, interval="prediction").to_numpy()[0]
        new = draw(rng, np.full(500, at))
        fractions.append(np.mean((lower <= new) & (new <= upper)))
    return np.mean(fractions)


@pytest.mark.parametrize("name", DRAWS)
def test_prediction_intervals_cover(name):
    assert 0.92 < measure_coverage(name, 150) < 0.985


def test_a_linear_model_gets_the_exact_interval():
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(size=9), "y": rng.normal(size=9), "w": rng.uniform(1, 3, 9)}
    fit, new = glm("y ~ x", data, weights="w"), {"x": [0, 5, np.nan], "w": [1, 4, 1]}
    limits = fit.predict(new, interval="prediction", level=0.9)
    half = stats.t.ppf(0.95, 7) * np.sqrt(limits["se"] ** 2 + fit.dispersion / np.array(new["w"]))
    assert_allclose(limits[["lower", "upper"]].T, [limits["fit"] - half, limits["fit"] + half])
    assert limits.equals(fit.predict({"x": new["x"]}, interval="prediction", level=0.9, weights=new["w"]))
    with pytest.raises(DataError, match="weights="):
        fit.predict({"x": 1}, interval="prediction")
    with pytest.raises(GLMError, match="response"):
        fit.predict(type="link", interval="prediction")


def test_trials_set_the_steps_of_a_proportion():
    fit = glm("cbind(s, f) ~ 1", {"s": [30_000], "f": [70_000]}, "binomial")
    limits = fit.predict({"s": [5], "f": [15]}, interval="prediction")[["lower", "upper"]]
    assert_allclose(limits.iloc[0] * 20, stats.binom.interval(0.95, 20, 0.3))


@pytest.mark.parametrize("name", DRAWS)
def test_quantile_residuals_are_normal(name):
    (family, link, draw), rng, x = DRAWS[name], np.random.default_rng(1), np.linspace(-1, 1, 3000)
    fit = glm("y ~ x", {"x": x, "y": draw(rng, x)}, family, link=link)
    assert stats.kstest(fit.residuals("quantile", seed=0), "norm").pvalue > 0.01


def measure_rejection_rates(kind, fits, noise=0.0, curvature=0.0, rows=200):
    """How often each test of fit rejects at 5%."""
    rng, x, p_values = np.random.default_rng(2), np.linspace(-2, 2, rows), []
    for _ in range(fits):
        eta = x - 1 + curvature * x**2 + noise * rng.normal(size=rows)
        trials = {"binary": 1, "triples": 3}.get(kind)
        y = rng.binomial(trials, special.expit(eta)) if trials else rng.poisson(np.exp(eta))
        formula, family = (f"cbind(y, {trials} - y) ~ x", "binomial") if trials else ("y ~ x", "poisson")
        p_values.append(glm(formula, {"x": x, "y": y}, family).goodness_of_fit()["p"].dropna())
    return dict(zip(p_values[0].index, np.mean(np.array(p_values) < 0.05, axis=0), strict=True))


@pytest.mark.parametrize("kind", ["binary", "triples", "counts"])
def test_tests_of_fit_keep_their_size(kind):
    sizes = measure_rejection_rates(kind, 300)
    assert list(sizes) == ["Dispersion score", "Link"][kind == "binary" :]
    assert all(0.015 < size < 0.085 for size in sizes.values())


def test_tests_of_fit_have_power():
    assert measure_rejection_rates("counts", 20, noise=0.8)["Dispersion score"] > 0.8
    assert measure_rejection_rates("triples", 20, noise=1.5)["Dispersion score"] > 0.8
    assert measure_rejection_rates("binary", 20, curvature=0.5, rows=600)["Link"] > 0.8
