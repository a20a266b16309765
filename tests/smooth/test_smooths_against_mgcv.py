"""Additive models equal mgcv's. The new rows reach beyond the data, so they test extrapolation too."""

from functools import cache

import pytest
import smooth_reference
from pytest import approx
from smooth_reference import CASES, NEW, REFERENCE

from glmform import anova

fit_case = cache(smooth_reference.fit_case)
# mgcv reports Tweedie's REML dispersion instead of Pearson's.
PEARSON_CASES = [name for name in CASES if name != "tweedie"]
# mgcv's likelihood is conditional on random effects, and is not at the dispersion of a plain GLM's.
LIKELIHOOD_CASES = [
    n for n in CASES if n not in ("random_intercept", "quasipoisson", "gamma", "inverse_gaussian")
]


@pytest.mark.parametrize("name", CASES)
def test_fitted_functions_equal_mgcv(name):
    fit, case = fit_case(name), CASES[name]
    count = len(case["labels"]) - (name == "random_intercept")
    assert fit.converged
    assert list(fit.smooth_terms.index) == case["labels"][:count]
    assert fit.smooth_terms["edf"].tolist() == approx(case["edf"][:count], abs=1e-3)
    assert fit.predict(NEW, type="link").tolist() == approx(case["eta"], abs=1e-4)
    assert [fit.deviance, fit.df_residual] == approx([case["deviance"], case["df_residual"]], rel=1e-5)


@pytest.mark.parametrize("name", PEARSON_CASES)
def test_standard_errors_and_tests_equal_mgcv(name):
    fit, case = fit_case(name), CASES[name]
    terms = fit.smooth_terms
    assert fit.predict(NEW, type="link", se=True)["se"].tolist() == approx(case["se"], rel=1e-4)
    assert fit.dispersion == approx(case["dispersion"], rel=1e-5)
    assert terms["reference_df"].tolist() == approx(case["reference_df"][: len(terms)], abs=0.01)
    # mgcv computes p-values to within 2e-5, and its test does not integrate a (1 | g) term out.
    tolerance = 0.02 if name == "random_intercept" else 1e-3
    assert terms["p"].tolist() == approx(case["p"][: len(terms)], rel=tolerance, abs=2e-5)


@pytest.mark.parametrize("name", LIKELIHOOD_CASES)
def test_likelihood_equals_mgcv_and_aic_is_close(name):
    """The second-order part of the correction depends on the basis, through a Cholesky factor."""
    fit, case = fit_case(name), CASES[name]
    assert fit.loglik == approx(case["loglik"], abs=1e-3)
    assert fit.aic == approx(case["aic"], abs=0.6)


def test_aic_counts_more_than_the_effective_degrees_of_freedom():
    fit = fit_case("poisson")
    assert fit.aic + 2 * fit.loglik > 2 * (fit.nobs - fit.df_residual) + 0.5


def test_theta_and_power_are_estimated_with_the_smooths():
    assert fit_case("negative_binomial").family.theta == approx(REFERENCE["theta"], rel=1e-4)
    assert fit_case("tweedie").family.power == approx(REFERENCE["power"], rel=1e-4)


def test_statistic_of_a_cyclic_smooth_equals_mgcv():
    assert fit_case("cyclic_period").smooth_terms["statistic"].tolist() == approx(
        CASES["cyclic_period"]["statistic"], rel=1e-4
    )


def test_anova_between_fits_is_close_to_mgcv():
    table, expected = anova(fit_case("poisson_smaller"), fit_case("poisson")), REFERENCE["comparison"]
    row = table.to_frame().iloc[1]
    assert row["Deviance"] == approx(expected["statistic"], rel=1e-4)
    assert [row["Df"], row["Pr(>Chi)"]] == approx([expected["df"], expected["p"]], rel=0.02)


def test_every_table_of_terms_has_the_tests_of_the_summary():
    fit = fit_case("poisson")
    expected = [*fit.smooth_terms["p"], REFERENCE["parametric_p"]]
    assert anova(fit)["Pr(>Chi)"].tolist() == approx(expected, rel=1e-4)
    assert fit.drop1()["Pr(>Chi)"].tolist() == approx(expected, rel=1e-4)
    assert fit.ratios().to_frame()["term_p"].dropna().unique().tolist() == approx(expected, rel=1e-4)
