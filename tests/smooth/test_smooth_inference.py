"""Tests, selection, notes and plots of additive models."""

import math

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from pytest import approx
from scipy import stats
from smooth_reference import DATA, NEW

from benchmarks.smooths.random_models import compute_criterion, draw_model
from glmform import GLMError, SeparationWarning, anova, glm, step
from glmform.inference.testing.quadratic_forms import compute_quadratic_form_p

LINEAR = DATA.assign(
    y=DATA.u + np.resize([0.3, -0.3], len(DATA))[DATA.u.rank(method="first").astype(int) - 1]
)


@pytest.mark.parametrize("count", [1, 2, 9, 400])
@pytest.mark.parametrize("denominator_df", [3.5, 200, math.inf])
@pytest.mark.parametrize("ratio", [1e-6, 0.5, 1, 3, 40])
def test_equal_weights_give_the_f_distribution(count, denominator_df, ratio):
    is_chi_square = math.isinf(denominator_df)
    expected = (
        stats.chi2.sf(ratio * count, count) if is_chi_square else stats.f.sf(ratio, count, denominator_df)
    )
    actual = compute_quadratic_form_p(2 * ratio * count, np.full(count, 2.0), denominator_df)
    assert actual == approx(expected, rel=1e-6, abs=1e-300)


def test_paired_weights_give_a_sum_of_exponentials():
    expected = (3 * math.exp(-50 / 6) - math.exp(-50 / 2)) / 2
    assert compute_quadratic_form_p(50, np.array([3.0, 3, 1, 1])) == approx(expected)


@pytest.mark.parametrize("suffix", ["", " + (1 | site)"])
def test_straight_smooth_has_the_likelihood_and_aic_of_the_linear_term(suffix):
    data = LINEAR.assign(y=LINEAR.y + (LINEAR.site > "s07") * bool(suffix) * 0.3)
    smooth, linear = (glm(f"y ~ {term}{suffix}", data, method="ml") for term in ("s(u, k = 3)", "u"))
    assert smooth.smooth_terms["edf"].item() == approx(1, abs=1e-4)
    assert [smooth.loglik, smooth.aic] == approx([linear.loglik, linear.aic], abs=1e-3)
    assert anova(linear, smooth).to_frame().iloc[1, -1] > 0.9


@pytest.mark.parametrize(("seed", "expected"), [(23, 205.2764), (41, 774.1759), (46, 248.374)])
def test_lower_of_two_local_minima_is_found(seed, expected):
    """The expected criteria are mgcv's. A single search ends more than 0.03 above each."""
    assert compute_criterion(draw_model(seed))[0] == approx(expected, abs=1e-3)


def test_anova_accepts_a_larger_basis_and_rejects_other_covariates():
    smaller = glm("y ~ s(x)", DATA)
    assert anova(glm("y ~ te(x, u)", DATA), smaller).to_frame().iloc[1, -1] < 1e-3
    with pytest.raises(GLMError, match="not nested"):
        anova(smaller, glm("y ~ s(z, k = 20)", DATA))


def test_step_from_a_plain_glm_penalizes_the_smooths_that_it_adds():
    selected = step(glm("y ~ u", DATA), "~ . + s(x) + s(w, k = 4)")
    assert selected.formula == "y ~ u + s(x)"
    assert selected.steps["AIC"].iloc[-1] == approx(glm("y ~ u + s(x)", DATA).aic)


@pytest.mark.parametrize(
    "call",
    [
        lambda fit: fit.confint(method="profile"),
        lambda fit: fit.drop1(test="LRT"),
        lambda fit: anova(fit, type=1),
        lambda fit: fit.robust(),
        lambda fit: fit.influence(),
    ],
)
def test_method_for_unpenalized_estimates_is_rejected(call):
    with pytest.raises(GLMError, match="smooths"):
        call(glm("y ~ s(x) + u", DATA))


def test_summary_notes_only_the_basis_that_is_too_small():
    data = DATA.assign(y=DATA.y + np.sin(25 * DATA.x))
    (note,) = glm("y ~ s(x, k = 5) + s(z)", data).summary().notes
    assert "too small for s(x):" in note
    assert glm("y ~ s(x, k = 25) + s(z)", data).summary().notes == ()


def test_summary_lists_smooths_instead_of_their_coefficients():
    fit = glm("y ~ s(x) + u", DATA)
    assert "Approximate significance of smooth terms" in str(fit.summary())
    assert "s(x).1" not in str(fit.summary()) + repr(fit)
    assert fit.tidy().dropna()["term"].tolist() == ["(Intercept)", "u"]


def test_linear_term_beside_its_smooth_changes_no_prediction():
    actual, expected = (glm(f"y ~ {terms}", DATA).predict(NEW, se=True) for terms in ("x + s(x)", "s(x)"))
    assert actual.to_numpy() == approx(expected.to_numpy(), abs=1e-5)


def test_level_with_a_constant_covariate_gets_its_mean():
    data = DATA.assign(x=DATA.x.where(DATA.g != "c", 0.5))
    fit = glm("y ~ g + s(x, by = g)", data)
    assert fit.fitted[data.g == "c"].iloc[0] == approx(data.y[data.g == "c"].mean())


def test_separated_level_leaves_the_other_levels_smooths():
    with pytest.warns(SeparationWarning):
        fit = glm("I(count * (g != 'c')) ~ g + s(x, by = g)", DATA, "poisson")
    assert fit.smooth_terms["p"].isna().tolist() == [False, False, True]


def test_two_category_ordinal_smooth_equals_the_binomial_one():
    data = DATA.assign(high=pd.Categorical(np.where(DATA.y > 0.4, "b", "a"), ordered=True))
    ordinal, binomial = (glm("high ~ s(x)", data, family) for family in ("ordinal", "binomial"))
    assert ordinal.predict(NEW)["b"].tolist() == approx(binomial.predict(NEW).tolist(), abs=1e-4)
    assert ordinal.smooth_terms["edf"].item() == approx(binomial.smooth_terms["edf"].item(), abs=1e-3)


def test_effect_plot_has_a_curve_for_each_level_and_a_surface():
    fit = glm("y ~ g + s(x, by = g) + te(z, u)", DATA)
    panels = {(ax.get_xlabel(), ax.get_ylabel()): ax for ax in fit.plot_effects().axes}
    pyplot.close("all")
    x, y = panels["x", "Mean y"].lines[1].get_data()
    assert y == approx(
        fit.predict(pd.DataFrame({"x": x, "g": "b", "z": DATA.z.mean(), "u": DATA.u.mean()})).to_numpy()
    )
    assert len(panels["z", "u"].lines[0].get_xdata()) == len(DATA)
    assert panels["z", "u"].collections[0].filled
