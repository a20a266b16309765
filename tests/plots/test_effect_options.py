"""The scales and options of `plot_effects`, coefficient plots, and plots of every model class."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from validation_data import CLUSTERED, DATA, MODEL_CLASSES, fit_model_class

from glmform import GLMError, glm


def get_band(ax):
    heights = ax.collections[0].get_paths()[0].vertices[:, 1]
    return heights.min(), heights.max()


def test_log_axis_follows_the_formula_unless_it_is_chosen():
    data = DATA.assign(size=np.exp(2 * DATA.x))

    def get_scale(terms, **options):
        return glm(f"k ~ {terms}", data, "poisson").plot_effects("size", **options).axes[0].get_xscale()

    assert [get_scale("size"), get_scale("size + log(size)"), get_scale("log(size)", log_x=False)] == [
        "linear"
    ] * 3
    assert [get_scale("log(size)"), get_scale("ns(log2(size), 3)"), get_scale("size", log_x="size")] == [
        "log"
    ] * 3


def test_ratio_curve_is_the_contrast_with_the_reference():
    fit = glm("b ~ x + I(x^2) + g", DATA, "binomial")
    ax = fit.plot_effects(reference={"x": 0.5}).axes[0]
    x, ratios = ax.lines[0].get_data()
    names, contrasts = ["x", "I(x^2)"], np.c_[x - 0.5, x**2 - 0.25]
    assert_allclose(ratios, np.exp(contrasts @ fit.coef[names]))
    margins = 1.959964 * np.sqrt((contrasts @ fit.vcov.loc[names, names].to_numpy() * contrasts).sum(axis=1))
    assert_allclose(get_band(ax), [(ratios / np.exp(margins)).min(), (ratios * np.exp(margins)).max()], 1e-6)
    assert (ax.get_yscale(), ax.get_ylabel()) == ("log", "Odds ratio\nagainst x = 0.5")


def test_link_scale_has_working_partial_residuals():
    data = DATA[:100]
    fit = glm("t ~ x", data, "gamma", link="log")
    ax = fit.plot_effects(type="link").axes[0]
    x, eta = ax.lines[0].get_data()
    assert_allclose(eta, fit.predict({"x": x}, type="link"))
    assert_allclose(ax.collections[-1].get_offsets()[:, 1], fit.linear_predictor + fit.residuals("working"))


def test_exposure_bars_sum_the_exposure_and_panels_share_their_range():
    fit = glm("k ~ x + g + offset(log(t))", DATA, "poisson")
    number, factor, histogram, bars = fit.plot_effects(exposure=True, share_y=True).axes
    assert_allclose([bar.get_height() for bar in bars.patches], DATA.groupby("g").t.sum())
    assert_allclose(histogram.patches[0].get_data().values, np.histogram(DATA.x, 25, weights=DATA.t)[0])
    assert number.get_ylim() == factor.get_ylim()


def test_exposure_bars_of_integers_have_an_integer_width():
    fit = glm("k ~ age", DATA.assign(age=20 + DATA.index % 40), "poisson")
    assert_allclose(fit.plot_effects(exposure=True).axes[1].patches[0].get_data().values, [20] * 20)


def test_the_mean_of_a_centered_column_is_labeled_zero():
    fit = glm("k ~ z + g", DATA.assign(z=DATA.t - DATA.t.mean()), "poisson")
    assert "z = 0." in fit.plot_effects("g").get_supxlabel().replace("\n", " ")


def test_binary_data_has_fitted_values_by_response():
    fit = glm("b ~ x", DATA, "binomial")
    fractions, edges, _ = fit.plot().axes[2].patches[-1].get_data()
    assert_allclose(fractions, np.histogram(fit.fitted[DATA.b == 1], edges)[0] / DATA.b.sum())


@pytest.mark.parametrize("name", MODEL_CLASSES)
def test_every_model_class_has_plots(name):
    fit = fit_model_class(name)
    figures = [fit.plot(), fit.plot_effects(), fit.plot_effects("x", type="link", by="g")]
    for figure in (*figures, fit.plot_coefficients(), fit.plot_calibration()):
        assert all(np.isfinite(ax.dataLim.bounds).all() for ax in figure.axes)


@pytest.mark.parametrize("name", ["ordinal", "multinomial"])
def test_each_category_has_its_probability_curve_and_proportions(name):
    fit = fit_model_class(name)
    curves = fit.plot_effects("x", at={"g": "a"}).axes[0].lines
    expected = fit.predict({"x": curves[0].get_xdata(), "g": "a"})
    assert_allclose([line.get_ydata() for line in curves], expected.T)
    crosses = [line.get_ydata() for line in fit.plot_effects("g").axes[0].lines if line.get_marker() == "x"]
    assert_allclose(
        crosses, CLUSTERED.k.clip(upper=2).groupby(DATA.g).value_counts(normalize=True).unstack().T
    )


@pytest.mark.parametrize("formula", ["b ~ g + strata(site)", "b ~ g | site"])
def test_a_model_without_an_intercept_draws_ratios(formula):
    fit = glm(formula, CLUSTERED, "binomial")
    assert_allclose(fit.plot_effects().axes[0].lines[0].get_ydata(), [1, *np.exp(fit.coef)])


def test_crude_means_of_a_mixed_model_ignore_the_random_effects():
    crosses = fit_model_class("mixed").plot_effects("g").axes[0].lines[1]
    assert_allclose(crosses.get_ydata(), CLUSTERED.groupby("g").k.mean())


def test_coefficient_plot_is_the_tidy_table():
    fit = glm("b ~ x + g", DATA, "binomial")
    ax, table = fit.plot_coefficients("g", exponentiate=True, level=0.9).axes[0], fit.tidy(True, 0.9)[2:]
    assert [label.get_text() for label in ax.get_yticklabels()] == ["gb", "gc"]
    assert_allclose(np.array(ax.collections[0].get_segments())[:, :, 0], table[["lower", "upper"]])


@pytest.mark.parametrize(
    ("term", "reference"), [("i(period, ref = -1)", -1), ("i(period, b, ref = 0)", 0), ("i(period)", -2)]
)
def test_event_study_has_its_reference_at_zero(term, reference):
    fit = glm(f"t ~ x + {term} | site", CLUSTERED.assign(period=DATA.fold - 3)).robust(cluster="site")
    _, estimates, references, _ = fit.plot_coefficients().axes[0].lines
    assert_allclose(estimates.get_data(), [[x for x in range(-2, 2) if x != reference], fit.coef[1:]])
    assert_allclose(references.get_xydata(), [[reference, 0]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.plot_effects(reference=1), "must be a dict"),
        (lambda fit: fit.plot_effects("x", reference={"g": "a"}), "has no panel"),
        (lambda fit: fit.plot_effects("g", reference="z"), "not a level"),
        (lambda fit: fit.update(link="probit").plot_effects("x", reference=0), "type='link'"),
        (lambda fit: fit.plot_effects(log_x=True), "positive number"),
        (lambda fit: fit.plot_effects(type="terms"), "type must"),
        (lambda fit: fit.plot_coefficients("z"), "not a term"),
        (lambda fit: fit.update("b ~ x + strata(fold)").plot(), "needs fitted means"),
    ],
)
def test_bad_option_is_named_in_the_error(call, message):
    with pytest.raises(GLMError, match=message):
        call(glm("b ~ x + g", DATA, "binomial"))


def test_event_study_omits_the_code_of_untreated_units():
    frame = CLUSTERED.assign(period=np.where(CLUSTERED.index % 7 == 0, -1000, DATA.fold - 3))
    fit = glm("t ~ i(period, ref = c(-1, -1000)) | site", frame)
    _, estimates, references, _ = fit.plot_coefficients().axes[0].lines
    assert_allclose(estimates.get_data(), [[-2, 0, 1], fit.coef])
    assert_allclose(references.get_xydata(), [[-1, 0]])
