"""Falling curves, lopsided links and small groups, where a lost sign or correction would show."""

import numpy as np
import pytest
from pytest import approx
from scipy import special, stats

from glmform import Link, glm


class Negated(Link):
    def __call__(self, mu):
        return -mu

    def inverse(self, eta):
        return -eta


def test_a_falling_link_gives_the_exact_prediction_interval_of_a_linear_model():
    x, y = np.arange(6.0), np.array([1.2, 1.9, 3.4, 3.8, 5.5, 5.7])
    limits = glm("y ~ x", {"y": y, "x": x}, link=Negated()).predict({"x": [9.0]}, interval="prediction")
    line = stats.linregress(x, y)
    variance = np.square(y - line.intercept - line.slope * x).sum() / 4
    reach = stats.t.ppf(0.975, 4) * np.sqrt(variance * (1 + 1 / 6 + (9 - x.mean()) ** 2 / (6 * x.var())))
    centre = line.intercept + 9 * line.slope
    assert [limits.lower.item(), limits.upper.item()] == approx([centre - reach, centre + reach])


def test_a_dose_on_a_falling_curve_has_the_delta_methods_error():
    assay = {"x": [1, 2, 3, 4, 5], "alive": [19, 15, 11, 6, 2], "dead": [1, 5, 9, 14, 18]}
    fit = glm("cbind(alive, dead) ~ x", assay, "binomial")
    a, b = fit.coef
    gradient = np.array([-1 / b, a / b**2])
    se = np.sqrt(gradient @ fit.vcov.to_numpy() @ gradient)
    dose = fit.dose(0.5).to_frame().iloc[0]
    assert [dose["estimate"], dose["se"], dose["lower"]] == approx([-a / b, se, -a / b - 1.959964 * se])


def test_the_deviance_residual_of_a_probability_that_rounds_to_one_is_positive():
    fit = glm("y ~ 0 + offset(eta)", {"y": [1, 0], "eta": [50.0, -50.0]}, "binomial")
    size = np.sqrt(2 * np.exp(-50))
    assert fit.residuals().tolist() == approx([size, -size], abs=0)


def test_stukels_test_splits_a_lopsided_link_at_a_probability_of_a_half():
    random = np.random.default_rng(0)
    x = random.normal(size=400)
    y = 1 * (random.uniform(size=400) < special.expit(2 * x))
    fit = glm("y ~ x", {"y": y, "x": x}, "binomial", link="cloglog")
    eta, mu = fit.linear_predictor.to_numpy(), fit.fitted.to_numpy()
    centred, slope = eta - np.log(np.log(2)), np.exp(eta - np.exp(eta))
    columns = np.column_stack([np.ones(400), x, centred.clip(min=0) ** 2, centred.clip(max=0) ** 2])
    ratio = np.exp(eta) / mu  # The slope over the variance.
    score, information = columns.T @ ((y - mu) * ratio), columns.T * (slope * ratio) @ columns
    table = fit.goodness_of_fit().to_frame()
    assert table.loc["Link", "score"] == approx(score @ np.linalg.solve(information, score))


@pytest.mark.parametrize("trials", [2, 5])
def test_the_dispersion_score_of_small_groups_is_centred_on_the_exact_mean_of_pearsons_statistic(trials):
    groups = 200
    k = np.random.default_rng(0).binomial(trials, 0.3, groups)
    fit = glm("cbind(k, f) ~ 1", {"k": k, "f": trials - k}, "binomial")
    p, total = k.mean() / trials, groups * trials
    pearson = np.square(k - trials * p).sum() / (trials * p * (1 - p))
    # The mean of X^2 over all tables with these margins, and its variance for many groups.
    mean, variance = (groups - 1) * total / (total - 1), 2 * (groups - 1) * (1 - 1 / trials)
    score = fit.goodness_of_fit().to_frame().loc["Dispersion score", "score"]
    assert score == approx((pearson - mean) / np.sqrt(variance), abs=2e-4)
