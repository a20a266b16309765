"""The lift, ROC, calibration and rootogram plots draw the values of R and of their definitions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from partitioned import build_sorted_data, split_rows, write_parts
from scipy import stats
from simulated import mixed_data
from validation_data import DATA, REFERENCE, TEST, TRAIN, fit_model_class

from glmform import GLMError, glm


def get_frequencies(figure):
    """Return a rootogram's observed and expected frequencies."""
    ax = figure.axes[0]
    return np.array([bar.get_height() for bar in ax.patches]) ** 2, ax.lines[1].get_ydata() ** 2


def test_roc_curve_matches_r():
    ax = glm("b ~ g + h", TRAIN, "binomial").plot_roc(TEST, level=0.9).axes[0]
    assert_allclose(ax.lines[1].get_data(), list(REFERENCE["roc"].values()), atol=1e-9)
    label = "AUC {auc:.3f} ({auc_lower:.3f} to {auc_upper:.3f})".format(**REFERENCE["tied"])
    assert ax.get_legend().get_texts()[0].get_text() == label


def test_a_long_roc_curve_is_downsampled_and_keeps_its_area():
    fit = glm("binary ~ x + z", mixed_data(30_000), "binomial")
    x, y = fit.plot_roc().axes[0].lines[1].get_data()
    assert len(x) <= 2000
    assert np.trapezoid(y, x) == pytest.approx(fit.evaluate()["auc"].item(), abs=1e-4)


def test_lift_chart_is_the_lift_table():
    fit = glm("k ~ x + offset(log(t))", TRAIN, "poisson")
    (ax, bars), table = fit.plot_lift(TEST, 4).axes, fit.compute_lift(TEST, 4)
    assert_allclose(
        [line.get_ydata() for line in ax.lines[:2]], [table["observed_mean"], table["expected_mean"]]
    )
    assert_allclose([bar.get_height() for bar in bars.patches], table["exposure"])


def test_calibration_has_wilson_intervals():
    fit = glm("b ~ g", TRAIN, "binomial")
    ax = fit.plot_calibration(TEST).axes[0]
    bins = TEST.b.groupby(fit.predict(TEST).round(9)).agg(["mean", "sum", "size"])
    assert_allclose(ax.lines[0].get_data(), [bins.index, bins["mean"]], atol=1e-8)
    expected = [
        stats.binomtest(s, n).proportion_ci(method="wilson") for s, n in bins[["sum", "size"]].to_numpy()
    ]
    assert_allclose(np.array(ax.collections[0].get_segments())[:, :, 1], expected)


def test_rootogram_of_a_zero_inflated_model_matches_r():
    fit = glm("k ~ x + offset(log(t))", DATA, "poisson", zero_inflation="~ 1")
    observed, expected = get_frequencies(fit.plot_rootogram(max_count=8))
    assert_allclose(observed, np.bincount(DATA.k)[:9])
    assert_allclose(expected, REFERENCE["inflated_frequencies"], rtol=1e-4)


@pytest.mark.parametrize(("row_count", "tolerance"), [(300, 1e-8), (20_000, 2e-3)])
def test_rootogram_counts_events_for_rates_and_trials(row_count, tolerance):
    data, counts = mixed_data(row_count), np.arange(7)[:, None]
    rate = glm("count / exposure ~ x + z", data, "poisson", weights="exposure")
    observed, expected = get_frequencies(rate.plot_rootogram(max_count=6))
    assert_allclose(observed, np.bincount(data["count"])[:7])
    assert_allclose(expected, stats.poisson.pmf(counts, rate.fitted * data.exposure).sum(axis=1), tolerance)
    binomial = glm("cbind(binary, w) ~ x", data, "binomial")
    probabilities = stats.binom.pmf(counts, data.binary + data.w, binomial.fitted)
    assert_allclose(
        get_frequencies(binomial.plot_rootogram(max_count=6))[1], probabilities.sum(axis=1), tolerance
    )


def test_rootogram_of_parquet_equals_that_in_memory(tmp_path):
    data = build_sorted_data()
    fit = glm("y ~ x + z", data, "negative_binomial", frequencies="w")
    figure = fit.plot_rootogram(write_parts(split_rows(data), tmp_path))
    assert_allclose(get_frequencies(figure), get_frequencies(fit.plot_rootogram()))


def test_a_categorical_response_has_a_curve_for_each_category():
    fit = fit_model_class("multinomial")
    for figure in (fit.plot_roc(), fit.plot_calibration()):
        assert len(figure.axes[0].get_legend().get_texts()) == 3
    assert_allclose(*get_frequencies(fit.plot_rootogram()), rtol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.plot_roc(), "0/1"),
        (lambda fit: fit.update("b ~ x", family="binomial").plot_roc(TEST[TEST.b == 1]), "both successes"),
        (lambda fit: fit.plot_lift(bins=2.5), "bins must"),
        (lambda fit: fit.plot_calibration(level=2), "between 0 and 1"),
        (lambda fit: fit.plot_rootogram(max_count=0), "max_count must"),
        (lambda fit: fit.update(family="quasipoisson").plot_rootogram(), "integer counts"),
        (lambda fit: fit.update("k + 500 ~ x").plot_rootogram(), "Most counts exceed"),
        (lambda _: fit_model_class("gee").plot_rootogram(), "not defined"),
    ],
)
def test_an_undefined_plot_gives_the_reason(call, message):
    with pytest.raises(GLMError, match=message):
        call(glm("k ~ x", TRAIN, "poisson"))
