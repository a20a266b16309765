"""anova, drop1, add1, step, wald_test and confint give the numbers and layout of R, car and MASS."""

import warnings

import numpy as np
import pytest
from scipy import stats
from testing_reference import DATA, MODELS, REFERENCE, fit_reference_model

from glmform import GLMWarning, anova, glm, step

parametrize_models = pytest.mark.parametrize("name", MODELS)


def assert_matches_r(frame, key):
    expected = REFERENCE["tables"][key]
    assert list(map(str, frame.index)) == expected["rows"]
    for column, values in expected["columns"].items():
        actual = frame[column.replace("Pr(>Chisq)", "Pr(>Chi)").replace("F values", "F value")]
        rtol = 1e-4 if column.startswith("Pr") else 2e-6
        np.testing.assert_allclose(actual, np.array(values, dtype=float), rtol, err_msg=column)


def build_checked_table(function, fit, test):
    """Return the table, asserting that an F test warns if and only if the dispersion is fixed."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        table = function()
    assert [w.category for w in caught] == [GLMWarning] * (test == "F" and fit.family.fixed_dispersion)
    return table


@parametrize_models
@pytest.mark.parametrize("test", ["LRT", "Rao", "F"])
@pytest.mark.parametrize("kind", ["sequential", "pair", "reversed", "drop1", "add1"])
def test_deviance_tables_match_r(name, test, kind):
    fit = fit_reference_model(name)
    small = fit.update(". ~ . - g:h - h")
    tables = {
        "sequential": lambda: anova(fit, test=test),
        "pair": lambda: anova(small, fit, test=test),
        "reversed": lambda: anova(fit, small, small.update(". ~ . - x"), test=test),
        "drop1": lambda: fit.drop1(test=test),
        "add1": lambda: small.add1("~ . + z + h + x:g + g:h", test=test),
    }
    table, key = build_checked_table(tables[kind], fit, test), f"{name} {kind} {test}"
    assert_matches_r(table.to_frame(), key)
    printed = REFERENCE["tables"][key]["printed"]
    assert [line.rstrip() for line in str(table).splitlines()] == [line.rstrip() for line in printed]


@parametrize_models
@pytest.mark.parametrize("test", ["LRT", "F"])
@pytest.mark.parametrize("kind", ["II", "III"])
@pytest.mark.parametrize("contrasts", [None, {"g": "SAS", "h": "helmert"}])
def test_type_2_and_3_tests_match_car_under_any_contrasts(name, test, kind, contrasts):
    fit = fit_reference_model(name).update(contrasts=contrasts)
    assert_matches_r(
        build_checked_table(lambda: anova(fit, type=kind, test=test), fit, test).to_frame(),
        f"{name} {kind} {test}",
    )


@parametrize_models
@pytest.mark.parametrize("test", ["Chisq", "F"])
def test_linear_hypotheses_match_car(name, test):
    table = fit_reference_model(name).wald_test("gb = 2*gc, x + gb:hq = 0.5", test=test)
    assert_matches_r(table.to_frame(), f"{name} hypothesis {test}")


@parametrize_models
def test_profile_intervals_match_r(name):
    limits = fit_reference_model(name).confint(0.9)
    assert list(limits) == ["5 %", "95 %"]
    assert_matches_r(limits.set_axis(["lower", "upper"], axis=1), f"{name} confint")


@pytest.mark.parametrize("name", ["poisson", "probit", "gamma", "gaussian"])
def test_step_takes_the_same_path(name):
    selected = step(fit_reference_model(name).update(". ~ . - g:h - x + z + v"), "~ (x + g + h)^2 + z + v")
    path = selected.steps.to_frame()
    moves = [sorted(move.replace(":", " ").split()) for move in REFERENCE["tables"][f"{name} step"]["moves"]]
    assert [sorted(move.replace(":", " ").split()) for move in path["Step"]] == moves
    assert_matches_r(path, f"{name} step")
    assert selected.aic == pytest.approx(path["AIC"].iloc[-1])


def test_robust_fits_get_wald_tests():
    fit = fit_reference_model("poisson")
    assert_matches_r(anova(fit.robust(), type=2).to_frame(), "robust II")
    assert_matches_r(anova(fit.robust(), type=3).to_frame(), "robust III")
    assert_matches_r(
        fit.robust(cluster="town").wald_test(["gb:hq", "gc:hq"]).to_frame(), "clustered hypothesis"
    )


def test_one_negative_binomial_fit_keeps_theta_fixed():
    fit = glm("k ~ x + g", DATA, "negative_binomial")
    assert_matches_r(anova(fit).to_frame(), "nb sequential")
    assert_matches_r(fit.drop1().to_frame(), "nb drop1")
    assert_matches_r(fit.confint().set_axis(["lower", "upper"], axis=1), "nb confint")
    assert "as estimated for the fit" in anova(fit).notes[0]


@pytest.mark.parametrize(
    ("formula", "family", "key", "dfs"),
    [
        ("k ~ x", "negative_binomial", "nb_small", [2]),
        ("k ~ x + g", "poisson", "poisson", [0, 1]),
        ("k ~ x", "poisson", "poisson_small", [2, 3]),
    ],
)
def test_negative_binomial_fits_are_compared_by_likelihood(formula, family, key, dfs):
    small, large = glm(formula, DATA, family), glm("k ~ x + g", DATA, "negative_binomial")
    ratio = REFERENCE["likelihoods"]["nb"] - REFERENCE["likelihoods"][key]
    p = np.mean([stats.chi2.sf(ratio, df) if df else 0 for df in dfs])
    for sign in (1, -1):
        row = anova(*[small, large][::sign]).to_frame().iloc[1]
        assert row[["Df", "LR stat."]].tolist() == pytest.approx([sign * max(dfs), ratio])
        assert row["Pr(>Chi)"] == pytest.approx(p, rel=1e-5, abs=0)
