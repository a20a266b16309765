"""Profile intervals on irregular fits, verified by refits with the coefficient in the offset."""

import warnings

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize, special, stats
from testing_reference import DATA, assert_tables_equal, fit_reference_model

from glmform import BoundaryWarning, GLMError, GLMWarning, SeparationWarning, glm

CRITICAL_VALUE = stats.chi2.ppf(0.95, 1)


def compute_deviance_increase(fit, data, column, value):
    """Return the increase in the scaled deviance with one coefficient fixed; infinite if infeasible."""
    matrix = fit.model_matrix().to_numpy()
    others = {f"c{k}": matrix[:, k] for k in range(matrix.shape[1]) if k != column}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", GLMWarning)
        try:
            restricted = glm(
                " + ".join(["y ~ 0", *others]),
                {"y": data.y.to_numpy()} | others,
                fit.family,
                link=fit.link,
                offset=value * matrix[:, column],
            )
        except GLMError:
            return np.inf
    return (restricted.deviance - fit.deviance) / fit.dispersion


def verify_limits(fit, data):
    critical_value = CRITICAL_VALUE if fit.family.fixed_dispersion else stats.f.ppf(0.95, 1, fit.df_residual)
    limits = fit.confint().to_numpy()
    assert not np.isnan(limits).any()
    for (column, end), limit in np.ndenumerate(limits):
        direction, estimate = 2 * end - 1, fit.coef.iloc[column]
        assert not direction * limit < direction * estimate - 1e-9
        if np.isinf(limit):
            assert (
                compute_deviance_increase(
                    fit, data, column, (estimate if np.isfinite(estimate) else 0) + 20 * direction
                )
                < critical_value
            )
        else:
            margin = direction * 1e-5 * (1 + abs(limit))
            assert (
                compute_deviance_increase(fit, data, column, limit - margin)
                < critical_value
                < compute_deviance_increase(fit, data, column, limit + margin)
            )
    return limits


def test_an_infinite_estimate_has_one_limit():
    data = DATA.assign(y=DATA.y * (DATA.g != "c"))
    with pytest.warns(SeparationWarning):
        fit = glm("y ~ g + x", data, "poisson")
    assert np.argwhere(np.isinf(verify_limits(fit, data))).tolist() == [[2, 0]]


def test_complete_separation_gives_a_one_sided_interval():
    data = DATA.assign(y=DATA.x > 0.2)
    with pytest.warns(SeparationWarning):
        fit = glm("y ~ x + z", data, "binomial")
    assert np.isfinite(verify_limits(fit, data)[1]).tolist() == [True, False]


def test_interval_stops_at_the_boundary_of_the_mean_range():
    data = pd.DataFrame({"g": list("aaaaabbbbb"), "y": [1, 1, 1, 1, 1, 0, 1, 0, 0, 1]})
    with pytest.warns(BoundaryWarning):
        fit = glm("y ~ g", data, "binomial", link="log")
    assert verify_limits(fit, data)[0] == approx([-CRITICAL_VALUE / 10, 0], abs=1e-7)


def test_a_bounded_deviance_leaves_the_interval_open():
    data = pd.DataFrame({"y": [0.1, 0.2, 9.0]})
    assert verify_limits(glm("y ~ 1", data, "inverse_gaussian", link="log"), data)[0, 1] == np.inf


FAMILY_LINKS = [
    ("binomial", "logit"),
    ("binomial", "log"),
    ("binomial", "cloglog"),
    ("poisson", "identity"),
    ("poisson", "log"),
    ("gamma", "inverse"),
    ("gamma", "log"),
]


@pytest.mark.parametrize(("family", "link"), FAMILY_LINKS)
@pytest.mark.parametrize("seed", range(3))
def test_small_sample_limits_match_offset_refits(family, link, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=12)
    draws = {
        "binomial": rng.binomial(1, 0.2 + 0.7 * x),
        "poisson": rng.poisson(3 * x),
        "gamma": rng.gamma(2, 0.2 + x),
    }
    data = pd.DataFrame({"x": x, "g": list("abc") * 4, "y": draws[family]})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", GLMWarning)
        fit = glm("y ~ x + g", data, family, link=link)
    verify_limits(fit, data)


def test_firth_limits_are_those_of_the_penalised_likelihood():
    y, matrix = (DATA.x > 0.2).to_numpy(), np.column_stack([np.ones(60), DATA.x])

    def minimize_over_intercept(slope):
        def compute_objective(intercept):
            eta = matrix @ [intercept, slope]
            information = matrix.T * (special.expit(eta) * special.expit(-eta)) @ matrix
            return 2 * np.sum(np.logaddexp(0, eta) - y * eta) - np.linalg.slogdet(information)[1]

        return optimize.minimize_scalar(compute_objective, (-0.21 * slope, -0.2 * slope)).fun

    fit = glm("x > 0.2 ~ I(x)", DATA, "binomial", method="firth")
    assert [
        minimize_over_intercept(limit) - minimize_over_intercept(fit.coef.iloc[1])
        for limit in fit.confint().iloc[1]
    ] == approx([CRITICAL_VALUE] * 2)


@pytest.mark.parametrize("method", ["ml", "firth"])
def test_aliased_columns_have_no_interval_and_change_no_other(method):
    limits = glm("y ~ x + I(2 * x) + g", DATA, "poisson", method=method).confint()
    assert limits.loc["I(2 * x)"].isna().all()
    assert_tables_equal(limits.dropna(), glm("y ~ x + g", DATA, "poisson", method=method).confint())


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_intervals_do_not_depend_on_units(unit):
    scaled = glm("y ~ x", DATA.assign(x=(DATA.x + 1e5) * unit), "poisson").confint(parm="x")
    assert_tables_equal(scaled * unit, glm("y ~ x", DATA, "poisson").confint(parm="x"))


def test_parm_selects_by_term_name_and_position():
    fit = fit_reference_model("poisson")
    assert_tables_equal(fit.confint(parm=["g", "x", 0, -1]), fit.confint().iloc[[2, 3, 1, 0, -1]])
    for invalid in ("X", 7, 1.5):
        with pytest.raises(GLMError, match="no coefficient or term"):
            fit.confint(parm=invalid)


def test_robust_fits_use_wald_intervals():
    fit = fit_reference_model("gamma")
    margins = stats.t.ppf(0.9995, fit.df_residual) * fit.se
    assert_tables_equal(
        fit.confint(0.999, "wald"),
        pd.DataFrame({"0.05 %": fit.coef - margins, "99.95 %": fit.coef + margins}),
    )
    robust = fit.robust()
    assert_tables_equal(robust.confint(), robust.confint(method="wald"))
    assert "Wald, robust (HC3)" in str(robust.confint())
    with pytest.raises(GLMError, match="robust"):
        robust.confint(method="profile")
    with pytest.raises(GLMError, match="level"):
        fit.confint(95)
