"""Negative binomial, Tweedie and quasi fits: against R, or a general optimiser where R has no answer."""

import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize, stats

from glmform import (
    BoundaryWarning,
    ConvergenceWarning,
    NegativeBinomial,
    Quasi,
    SeparationWarning,
    Tweedie,
    glm,
)
from glmform.models import compute_log_likelihood, fit_model

R = json.loads((Path(__file__).parents[1] / "reference" / "overdispersion.json").read_text())
DATA = pd.DataFrame(R["data"])
ESTIMATED = [("count", "negative_binomial"), ("amount", "tweedie")]


def assert_values(fit, values, rel):
    for name, value in values.items():
        assert np.asarray(getattr(fit, name)) == approx(np.asarray(value), rel=rel, abs=rel / 10), name


def get_estimates(fit):
    """Everything that depends on the extra parameter."""
    (shape,) = (v for v in fit.family.to_dict()["parameters"].values() if isinstance(v, float))
    return [shape, fit._estimate.shape_se, fit.loglik, *fit.coef.dropna()]


@pytest.mark.parametrize("case", R["negative_binomial"], ids=lambda case: case["formula"])
def test_negative_binomial_is_glm_nb(case):
    weights = "w" if case["weighted"] else None
    fit = glm(case["formula"], DATA, "negative_binomial", link=case["link"], weights=weights)
    assert fit.family.theta == approx(case["shape"], rel=2e-6)
    assert fit._estimate.shape_se == approx(case["shape_se"], rel=1e-4)
    assert_values(fit, case["values"], 2e-6)


@pytest.mark.parametrize("case", R["tweedie"], ids=lambda case: case["formula"])
def test_tweedie_is_the_profile_maximum(case):
    family = Tweedie(None if case["estimated"] else case["shape"])
    fit = glm(case["formula"], DATA, family, weights="w" if case["weighted"] else None)
    assert fit.family.power == approx(case["shape"], rel=1e-6)
    assert fit.loglik == approx(case["values"]["loglik"], rel=1e-9)
    assert_values(fit, case["values"], 2e-6)
    if case["estimated"]:
        assert fit._estimate.shape_se == approx(case["shape_se"], rel=1e-4)


@pytest.mark.parametrize("case", R["quasi"], ids=lambda case: f"{case['variance']} {case['link']}")
def test_quasi_matches_r(case):
    fit = glm(case["formula"], DATA, Quasi(case["variance"]), link=case["link"], weights="w")
    assert_values(fit, case["values"], 1e-6)
    assert math.isnan(fit.aic)


def test_quasi_zeros_with_small_means_keep_the_part_of_the_deviance_that_r_cuts_off():
    case = R["quasi_with_small_means"]
    fit = glm(case["formula"], DATA, Quasi("mu^2"), link="log", weights="w")
    assert_values(fit, {name: case["values"][name] for name in ("coef", "se", "dispersion")}, 1e-6)
    cut_off = 2 * DATA.w[DATA.amount == 0] @ np.minimum(np.log(case["fitted_zeros"]) - 1, 0)
    assert cut_off < -1 and fit.deviance == approx(case["values"]["deviance"] + cut_off)


def test_quasi_deviance_falls_when_a_term_is_added():
    # R's deviance rises here, from 4.455 to 4.690.
    data = {"y": [0, 0, 0, 1, 1, 2, 0, 0], "g": list("aaaabbbb")}
    small, large = (glm(f, data, Quasi("mu^2"), link="log") for f in ("y ~ 1", "y ~ g"))
    assert small.deviance - large.deviance == approx(16 * math.log(0.5) - 8 * math.log(0.25 * 0.75))


@pytest.mark.parametrize(("response", "family"), ESTIMATED)
class TestEstimatedShape:
    def test_frequencies_are_repeated_rows(self, response, family):
        counts = DATA["pop"] % 4
        counted = glm(f"{response} ~ x", DATA, family, weights="w", frequencies=counts)
        repeated = glm(f"{response} ~ x", DATA.loc[DATA.index.repeat(counts)], family, weights="w")
        assert get_estimates(counted) == approx(get_estimates(repeated), rel=2e-6)

    def test_zero_weights_and_aliased_columns_change_nothing(self, response, family):
        padded = glm(f"{response} ~ x + I(2 * x)", DATA, family, weights="w * (pop > 2)")
        plain = glm(f"{response} ~ x", DATA, family, weights="w", subset="pop > 2")
        assert get_estimates(padded) == approx(get_estimates(plain), rel=2e-6)

    @pytest.mark.parametrize("start", [[1, 1], [-30, 5], [40, 0], [900, 900]])
    def test_any_start_reaches_the_maximum(self, response, family, start):
        started, plain = (glm(f"{response} ~ x", DATA, family, start=s) for s in (start, None))
        assert get_estimates(started) == approx(get_estimates(plain), rel=2e-6)

    def test_a_fixed_coefficient_is_an_offset(self, response, family):
        fit = glm(f"{response} ~ x + g", DATA, family)
        held = fit_model(fit._model, fit.coef.to_numpy(), fixed={1: 0.2})
        offset = glm(f"{response} ~ g + offset(0.2 * x)", DATA, family)
        assert compute_log_likelihood(fit._model, held) == approx(offset.loglik, rel=1e-9)

    def test_separated_rows_drop_out(self, response, family):
        data = DATA.assign(y=DATA[response] * (DATA.g != "d"))
        with pytest.warns(SeparationWarning, match="gd"):
            fit = glm("y ~ x + g", data, family)
        others = glm("y ~ x + g", data, family, subset="g != 'd'")
        assert fit.converged and get_estimates(fit)[:-1] == approx(get_estimates(others), rel=2e-6)

    def test_not_converging_is_reported(self, response, family):
        with pytest.warns(ConvergenceWarning, match="max_iter"):
            assert not glm(f"{response} ~ x + g", DATA, family, max_iter=1).converged

    def test_an_update_estimates_it_again(self, response, family):
        updated = glm(f"{response} ~ 1", DATA, family).update(". ~ x")
        assert get_estimates(updated) == approx(get_estimates(glm(f"{response} ~ x", DATA, family)))

    def test_a_response_of_zeros(self, response, family):
        with pytest.warns((SeparationWarning, BoundaryWarning, ConvergenceWarning)):
            fit = glm("y ~ x", DATA.assign(y=0), family)
        assert fit.separated and fit.loglik == 0

    def test_blocks_add_up(self, response, family):
        many = glm(f"{response} ~ x", pd.concat([DATA] * 1000), family)
        one = glm(f"{response} ~ x", DATA, family, frequencies=1000)
        assert get_estimates(many) == approx(get_estimates(one), rel=1e-5)


def test_without_overdispersion_the_fit_is_poisson():
    data = DATA.assign(y=np.random.default_rng(1).binomial(10, 0.3 + 0.2 * DATA.x))
    with pytest.warns(BoundaryWarning, match="no overdispersion"):
        fit = glm("y ~ x", data, "negative_binomial")
    poisson = glm("y ~ x", data, "poisson")
    assert fit.family.theta == math.inf and fit.converged
    assert [*fit.coef, *fit.se, fit.loglik] == approx([*poisson.coef, *poisson.se, poisson.loglik])
    assert list(fit.summary().notes[:1]) == ["Theta is estimated as Inf."]


@pytest.mark.parametrize(
    ("formula", "power"), [("I(floor(x) + pop %% 3) ~ x", 1.01), ("I(size^6) ~ x", 1.99)]
)
def test_power_at_a_bound_warns(formula, power):
    with pytest.warns(BoundaryWarning, match=f"power of {power}"):
        fit = glm(formula, DATA, "tweedie")
    assert fit.family.power == power and fit.converged and math.isnan(fit._estimate.shape_se)


def test_the_power_does_not_depend_on_the_unit():
    powers = [glm(f"I(amount * {unit}) ~ x", DATA, "tweedie").family.power for unit in (1, 1e-12, 1e12)]
    assert powers == approx([powers[0]] * 3, rel=1e-6)


def test_tweedie_at_a_named_power_matches_that_family():
    assert glm("size ~ x", DATA, Tweedie(2)).loglik == approx(glm("size ~ x", DATA, "Gamma(log)").loglik)
    assert math.isnan(glm("count ~ x", DATA, Tweedie(1)).loglik)


def test_summary_describes_theta_and_power():
    case = R["negative_binomial"][0]
    expected = f"Theta is estimated as {case['shape']:.5g}, with standard error {case['shape_se']:.4g}."
    assert list(glm(case["formula"], DATA, "negative_binomial").summary().notes[:1]) == [expected]
    assert list(glm("amount ~ x", DATA, Tweedie(1.5)).summary().notes[:1]) == [
        "The variance power is fixed at 1.5."
    ]
    assert list(glm("count ~ x", DATA, NegativeBinomial(2)).summary().notes[:1]) == []


@pytest.mark.filterwarnings("ignore::glmform.BoundaryWarning", "ignore::glmform.SeparationWarning")
@pytest.mark.parametrize("seed", range(25))
def test_no_theta_has_a_higher_likelihood_on_small_samples(seed):
    rng = np.random.default_rng(seed)
    x, theta = rng.normal(size=rng.integers(4, 15)), 10 ** rng.uniform(-0.5, 2)
    data = {"x": x, "y": rng.poisson(rng.gamma(theta, np.exp(rng.uniform(0, 4) + 1.5 * x) / theta))}
    fit = glm("y ~ x", data, "negative_binomial")

    def profile(log_theta):
        size = math.exp(log_theta)
        mu = glm("y ~ x", data, NegativeBinomial(size)).fitted
        return stats.nbinom.logpmf(data["y"], size, size / (size + mu)).sum()

    best = max(np.arange(-3.0, 13), key=profile)
    peak = optimize.minimize_scalar(lambda t: -profile(t), bounds=(best - 1, best + 1), method="bounded")
    assert fit.converged and fit.loglik >= -peak.fun - 1e-7


def test_tweedie_reaches_the_highest_of_its_peaks():
    """A climb alone stops 10 units of log-likelihood lower on these data."""
    rng = np.random.default_rng(25)
    rng.choice(3)
    x = rng.normal(size=60)
    rng.choice(5), rng.choice(3)
    y = Tweedie(1.05).sample(rng, np.exp(0.5 + 0.5 * x), 3.0)
    dispersions, heights = np.geomspace(1, 9, 400)[:, None], []
    for power in (1.02, 1.04, 1.06, 1.08, 1.15):
        fit = glm("y ~ x", {"x": x, "y": y}, Tweedie(power))
        grid = (column.ravel() for column in np.broadcast_arrays(y, fit.fitted.to_numpy(), dispersions))
        heights.append(fit.family.log_density(*grid).reshape(400, 60).sum(axis=1).max())
        assert heights[-1] <= fit.loglik < heights[-1] + 0.1
    assert glm("y ~ x", {"x": x, "y": y}, "tweedie").loglik >= max(heights)
