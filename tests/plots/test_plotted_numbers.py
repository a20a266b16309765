"""Plotted values equal those of the fit's tables and of the data."""

import numpy as np
import pandas as pd
import pytest
from partitioned import FORMULA, KINDS, build_sorted_data, open_source, split_rows, write_parts
from simulated import mixed_data

from glmform import SeparationWarning, boxcox, glm, load


def get_markers(ax, marker):
    return [line.get_xydata() for line in ax.lines if line.get_marker() == marker]


def get_circles(ax, index=-1):
    return np.asarray(ax.collections[index].get_offsets())


def test_leverage_panel_is_the_influence_table():
    data = mixed_data(80).rename(index="row {}".format)
    data.loc["row 2", "x"], data.loc["row 7", "count"] = np.nan, 90
    fit = glm("count ~ x + a", data, "quasipoisson", weights="w")
    axes, influence = fit.plot().axes, fit.influence()
    residual = fit.residuals("pearson") / np.sqrt(fit.dispersion * (1 - influence.hat))
    np.testing.assert_allclose(get_markers(axes[3], "o")[0], np.c_[influence.hat, residual])
    np.testing.assert_allclose(get_markers(axes[1], "o")[0][:, 1], np.sort(influence.rstandard))
    assert [text.get_text() for text in axes[3].texts] == list(influence.cooks_distance.nlargest(3).index)


def test_normal_quantiles_are_the_quantile_residuals():
    fit = glm("binary ~ x", mixed_data(200), "binomial")
    drawn = get_markers(fit.plot(seed=4).axes[1], "o")[0]
    np.testing.assert_allclose(drawn[:, 1], np.sort(fit.residuals("quantile", seed=4)))


@pytest.mark.parametrize("family", ["binomial", "quasibinomial"])
def test_binned_residuals_reveal_an_omitted_quadratic_term(family):
    rng = np.random.default_rng(0)
    x = rng.normal(size=4000)
    data = {"x": x, "y": rng.random(4000) < 1 / (1 + np.exp(1 - x - 0.6 * x**2))}

    def compute_significant_fraction(formula):
        limits = np.array(glm(formula, data, family).plot().axes[0].collections[0].get_segments())[:, :, 1]
        return np.mean(limits.prod(axis=1) > 0)

    assert compute_significant_fraction("y ~ x") > 0.4
    assert compute_significant_fraction("y ~ x + I(x^2)") < 0.2


def test_a_large_table_is_downsampled_but_keeps_its_outlier():
    data = mixed_data(100_000)
    data.loc[::7, "x"], data.loc[87_654, "count"] = np.nan, 500
    data.loc[87_654, "x"] = 0.0
    fit = glm("count ~ x + a", data, "poisson")
    ax = fit.plot().axes[0]
    assert len(get_markers(ax, "o")[0]) < 6000
    assert ax.texts[0].get_text() == "87654"


def test_curve_and_band_are_the_predictions():
    fit = glm("count ~ poly(x, 2) + z + offset(log(exposure))", mixed_data(100), "poisson").robust()
    ax = fit.plot_effects("x", at={"z": 0.2, "exposure": 1000}, level=0.9).axes[0]
    x, y = ax.lines[0].get_data()
    new = pd.DataFrame({"x": x, "z": 0.2, "exposure": 1000})
    expected = fit.predict(new, interval="confidence", level=0.9)
    np.testing.assert_allclose(y, expected.fit)
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    np.testing.assert_allclose([band.min(), band.max()], [expected.lower.min(), expected.upper.max()])
    assert "exposure = 1,000" in ax.get_ylabel()


def test_adjusted_rows_of_a_linear_model_are_partial_residuals():
    data = mixed_data(50)
    fit = glm("positive ~ x + z", data)
    expected = data.positive - fit.coef["z"] * (data.z - data.z.mean())
    np.testing.assert_allclose(get_circles(fit.plot_effects("x").axes[0]), np.c_[data.x, expected])


def test_adjusted_groups_of_a_rate_model_are_observed_over_expected():
    data = mixed_data(2000).assign(x=lambda data: data.x.round().clip(-2, 2))
    fit = glm("count ~ x + z + offset(log(exposure))", data, "poisson", weights="w")
    ratio = (data.w * data["count"]).groupby(data.x).sum() / (data.w * fit.fitted).groupby(data.x).sum()
    curve = fit.predict({"x": ratio.index.to_numpy(), "z": [0.5] * 5, "exposure": [1] * 5})
    drawn = get_circles(fit.plot_effects("x", at={"z": 0.5, "exposure": 1}).axes[0])
    np.testing.assert_allclose(drawn, np.c_[ratio.index, curve.to_numpy() * ratio.to_numpy()], atol=1e-12)


@pytest.mark.parametrize(("term", "name"), [("a", "a"), ("factor(w)", "w"), ("cut(z, c(0, 0.3, 1))", "z")])
def test_levels_show_marginal_means_and_crude_rates(term, name):
    data = mixed_data(500)
    fit = glm(f"count ~ x + {term} + offset(log(exposure))", data, "poisson")
    ax = fit.plot_effects(name, at={"exposure": 100}).axes[0]
    totals = data.groupby(data.z > 0.3 if name == "z" else data[name])[["count", "exposure"]].sum()
    np.testing.assert_allclose(get_markers(ax, "x")[0][:, 1], 100 * totals["count"] / totals.exposure)
    means = fit.emmeans(name, at={"exposure": 100}).to_frame()
    np.testing.assert_allclose(get_markers(ax, "s")[0][:, 1], means.estimate)


def test_by_gives_each_group_its_own_proportions():
    data = pd.DataFrame({"g": list("aaabbb"), "x": [1, 2, 4] * 2, "s": [1, 5, 9, 0, 3, 4]})
    ax = glm("cbind(s, 10 - s) ~ g + x", data, "binomial").plot_effects(by="g").axes[0]
    np.testing.assert_allclose(
        np.r_[get_circles(ax, 1), get_circles(ax, 3)], np.c_[data.x, data.s / 10], atol=1e-12
    )


@pytest.mark.parametrize("rows", [40, 400])
def test_frequencies_draw_as_repeated_rows_and_zero_weights_as_none(rows):
    data = mixed_data(rows).assign(k=np.arange(rows) % 3, u=np.arange(rows) % 5 > 0)
    counted = glm("count ~ x", data, "poisson", frequencies="k", weights="u * 1")
    repeated = glm("count ~ x", data.loc[data.index.repeat(data.k * data.u)], "poisson")
    for one, other in zip(counted.plot().axes, repeated.plot().axes, strict=True):
        np.testing.assert_allclose(get_markers(one, "o"), get_markers(other, "o"), atol=1e-6)
    np.testing.assert_allclose(
        *(get_circles(fit.plot_effects().axes[0]) for fit in (counted, repeated)), atol=1e-6
    )


@pytest.mark.parametrize("kind", KINDS)
def test_lazy_sources_draw_the_same(kind, tmp_path):
    data = build_sorted_data()
    fits = [
        glm(FORMULA, rows, "poisson")
        for rows in (data, open_source(kind, write_parts(split_rows(data), tmp_path)))
    ]
    np.testing.assert_allclose(*(get_markers(fit.plot().axes[3], "o") for fit in fits), atol=1e-6)
    first, second = (fit.plot_effects(["x", "g"]).axes for fit in fits)
    np.testing.assert_allclose(get_circles(first[0]), get_circles(second[0]), rtol=1e-6)
    np.testing.assert_allclose(get_markers(first[1], "x"), get_markers(second[1], "x"), rtol=1e-6)


def test_a_loaded_model_draws_its_curves_without_data(tmp_path):
    fit = glm("count ~ x + a", mixed_data(60), "poisson")
    fit.save(tmp_path / "fit.json")
    ax = load(tmp_path / "fit.json").plot_effects().axes[0]
    np.testing.assert_allclose(ax.lines[0].get_xydata(), fit.plot_effects().axes[0].lines[0].get_xydata())
    assert len(ax.collections) == 1


def test_a_separated_level_leaves_the_other_panels_estimable():
    data = mixed_data(200).assign(y=lambda data: data.binary * (data.a != "a0001"))
    with pytest.warns(SeparationWarning):
        fit = glm("y ~ x + a", data, "binomial")
    figure = fit.plot_effects()
    assert np.isfinite(figure.axes[0].lines[0].get_ydata()).all()
    assert "Only a0000, a0002 of a" in figure.get_supxlabel().replace("\n", " ")
    assert get_markers(figure.axes[1], "x")[0][1, 1] == pytest.approx(0, abs=1e-12)
    assert len(get_markers(fit.ratios().plot().axes[0], "<")) == 1
    assert "67 rows fitted exactly" in fit.plot().get_supxlabel()


def test_forest_shows_the_table():
    ratios = glm("binary ~ x + a", mixed_data(200), "binomial").ratios(level=0.9)
    ax, frame = ratios.plot().axes[0], ratios.to_frame().dropna(subset="se")
    np.testing.assert_allclose(get_markers(ax, "s")[0][:, 0], frame.estimate)
    limits = [segment[:, 0] for segment in ax.collections[0].get_segments() if len(segment)]
    np.testing.assert_allclose(limits, frame[["lower", "upper"]])
    assert (ax.get_xscale(), ax.get_xlabel()) == ("log", "Odds ratio (90% interval)")


def test_boxcox_cutoff_meets_the_profile_at_the_interval():
    result = boxcox("positive ~ x", mixed_data(100))
    profile, cutoff, best = result.plot().axes[0].lines
    np.testing.assert_allclose(np.interp(result.interval, *profile.get_data()), cutoff.get_ydata())
    assert best.get_xdata()[0] == result.power
