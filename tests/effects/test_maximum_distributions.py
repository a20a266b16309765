"""The distributions behind Tukey's and Dunnett's adjustments, against scipy and closed forms."""

import math

import numpy as np
import pytest
from scipy import special, stats

from glmform.inference.effects.maximum_distributions import (
    build_dunnett_distribution,
    build_tukey_distribution,
)


@pytest.mark.parametrize("df", [1, 2.5, 30, 1e4, 1e8, math.inf])
def test_two_means_give_the_t_test_far_into_the_tail(df):
    statistics = np.array([0, 0.01, 1, 3, 8, 20, 30])
    actual = build_tukey_distribution(2).compute_tail(statistics, df)
    np.testing.assert_allclose(actual, 2 * special.stdtr(df, -statistics), rtol=1e-8)


@pytest.mark.parametrize("mean_count", [3, 12, 1000])
@pytest.mark.parametrize("df", [1, 7, 400, math.inf])
def test_tukey_tails_agree_with_adaptive_quadrature(mean_count, df):
    ranges = np.array([1.3, 4.4, 6.7])
    actual = build_tukey_distribution(mean_count).compute_tail(ranges / math.sqrt(2), df)
    np.testing.assert_allclose(actual, stats.studentized_range.sf(ranges, mean_count, df), rtol=1e-7)


@pytest.mark.parametrize("mean_count", [3, 200])
@pytest.mark.parametrize("df", [1, 20, math.inf])
@pytest.mark.parametrize("tail", [0.5, 0.05, 1e-6])
def test_the_critical_value_inverts_the_tail(mean_count, df, tail):
    distribution = build_tukey_distribution(mean_count)
    critical_value = distribution.compute_critical_value(tail, df)
    assert distribution.compute_tail(np.array([critical_value]), df)[0] == pytest.approx(tail, rel=1e-7)


def test_independent_comparisons_give_sidaks_adjustment():
    statistics = np.array([0.5, 2, 6, 20])
    expected = -np.expm1(5 * np.log1p(-2 * special.ndtr(-statistics)))
    actual = build_dunnett_distribution(np.eye(5)).compute_tail(statistics, math.inf)
    np.testing.assert_allclose(actual, expected, rtol=1e-8)


@pytest.mark.parametrize("loadings", [[0.7, 0.7], [0.3, -0.6, 0.9], [0.5, 0.6, 0.7, 0.8, 0.99]])
def test_dunnett_tails_agree_with_the_multivariate_t(loadings):
    correlation = np.outer(loadings, loadings) + np.diag(1 - np.square(loadings))
    limits = np.full(len(loadings), 2.3)
    inside = stats.multivariate_t(shape=correlation, df=9, seed=0).cdf(
        limits, lower_limit=-limits, maxpts=10**5
    )
    actual = build_dunnett_distribution(correlation).compute_tail(limits[:1], 9)[0]
    assert actual == pytest.approx(1 - inside, abs=1e-4)
