"""Densities, tails, quantiles and samples, against scipy.stats and brute force."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx, mark, raises
from scipy import special, stats

from glmform.errors import DataError, GLMError
from glmform.families import (
    Binomial,
    Gamma,
    Gaussian,
    InverseGaussian,
    NegativeBinomial,
    Poisson,
    QuasiPoisson,
    Tweedie,
)

P = np.array([1e-12, 0.025, 0.4, 0.975, 1 - 1e-9])
CONTINUOUS = [
    (Gaussian(), stats.norm(2, 0.5)),
    (Gamma(), stats.gamma(4, scale=0.5)),
    (InverseGaussian(), stats.invgauss(0.5, scale=4)),
    (Tweedie(0), stats.norm(2, 0.5)),
    (Tweedie(2), stats.gamma(4, scale=0.5)),
    (Tweedie(3), stats.invgauss(0.5, scale=4)),
]
DISCRETE = [
    (Binomial(), 0.3, 49, stats.binom(49, 0.3)),
    (Binomial(), 0.3, 1, stats.binom(1, 0.3)),
    (Poisson(), 2.0, 3.7, stats.poisson(7.4)),
    (Tweedie(1), 2.0, 3.7, stats.poisson(7.4)),
    (NegativeBinomial(1.5), 6.0, 1, stats.nbinom(1.5, 0.2)),
    (NegativeBinomial(24), 6.0, 1, stats.nbinom(24, 0.8)),
    (NegativeBinomial(np.inf), 6.0, 1, stats.poisson(6)),
]


@mark.parametrize(("family", "expected_distribution"), CONTINUOUS)
def test_continuous_family_matches_scipy(family, expected_distribution):
    y = np.array([-1, 0.01, 0.8, 2, 5, 150])
    assert_allclose(family.log_density(y, 2, 0.25), expected_distribution.logpdf(y), rtol=1e-12)
    assert_allclose(
        family.tail_probabilities(y, 2, 0.25),
        [expected_distribution.cdf(y), 0 * y, expected_distribution.sf(y)],
        rtol=1e-10,
    )
    assert_allclose(expected_distribution.cdf(family.quantile(P, 2, 0.25)), P, rtol=1e-9)
    assert_allclose(expected_distribution.sf(family.quantile(P, 2, 0.25)), 1 - P, rtol=1e-9)
    assert_array_equal(family.quantile([0, 1, np.nan], 2, 0.25), [*expected_distribution.support(), np.nan])


@mark.parametrize(("family", "mu", "w", "expected_distribution"), DISCRETE)
def test_discrete_family_matches_scipy(family, mu, w, expected_distribution):
    k = np.tile(np.arange(-1.0, 120), 3)
    assert_allclose(family.log_density(k / w, mu, 1 / w), expected_distribution.logpmf(k), rtol=1e-11)
    assert_allclose(
        family.tail_probabilities(k / w, mu, 1 / w),
        [expected_distribution.cdf(k - 1), expected_distribution.pmf(k), expected_distribution.sf(k)],
        rtol=1e-10,
    )
    assert_allclose(family.cdf((k + 0.5) / w, mu, 1 / w), expected_distribution.cdf(k), rtol=1e-10)
    assert_allclose(family.quantile(P, mu, 1 / w) * w, expected_distribution.ppf(P))
    assert_allclose(
        family.quantile([0, 1, np.nan], mu, 1 / w) * w, [*expected_distribution.support(), np.nan]
    )
    assert_allclose(family.quantile(expected_distribution.cdf([0, 1]), mu, 1 / w) * w, [0, 1])


@mark.parametrize(
    "family",
    [Gaussian(), Binomial(), Poisson(), Gamma(), InverseGaussian(), NegativeBinomial(2), Tweedie(1.4)],
    ids=repr,
)
def test_samples_give_uniform_quantile_residuals(family):
    rng = np.random.default_rng(3)
    mu, dispersion = rng.uniform(0.1, 0.9, 5000), 1 / rng.integers(1, 9, 5000)
    below, at, above = family.tail_probabilities(family.sample(rng, mu, dispersion), mu, dispersion)
    assert_allclose(below + at + above, 1, rtol=1e-12)
    assert stats.kstest(below + at * rng.random(5000), "uniform").pvalue > 0.001


@mark.parametrize("power", [1.01, 1.3, 1.7, 1.99])
@mark.parametrize("phi", [0.01, 0.7, 30])
def test_tweedie_is_its_poisson_mixture_of_gammas(power, phi):
    family, mu, y = Tweedie(power), 2.0, np.array([1e-6, 0.3, 1.9, 2.2, 9, 60])
    rate, n = mu ** (2 - power) / (phi * (2 - power)), np.arange(1, 13_000)[:, None]
    gamma = stats.gamma(n * (2 - power) / (power - 1), scale=phi * (power - 1) * mu ** (power - 1))
    mass = stats.poisson.logpmf(n, rate)
    density = special.logsumexp(mass + gamma.logpdf(y), axis=0)
    below, above = np.exp(-rate) + (np.exp(mass) * gamma.cdf(y)).sum(0), (np.exp(mass) * gamma.sf(y)).sum(0)
    assert_allclose(family.log_density(y, mu, phi), density, rtol=1e-9, atol=1e-9)
    assert_allclose(family.tail_probabilities(y, mu, phi), [below, 0 * y, above], rtol=1e-8, atol=1e-290)
    quantiles = family.quantile(P, mu, phi)
    assert_allclose(family.cdf(quantiles, mu, phi)[quantiles > 0], P[quantiles > 0], rtol=1e-8)
    assert (P[quantiles == 0] <= family.cdf(1e-307, mu, phi)).all()


@mark.parametrize("power", [1.01, 1.1, 1.5, 1.99])
def test_tweedie_density_of_many_rows_is_that_of_each(power):
    y = np.concatenate([np.random.default_rng(1).lognormal(0, 3, 20_000), np.full(500, 7.0)])
    together = Tweedie(power).log_density(y, y, 0.5)
    assert_allclose(
        together[::150], Tweedie(power).log_density(y[::150], y[::150], 0.5), rtol=1e-11, atol=1e-10
    )


def test_negative_binomial_weights_multiply_the_log_density():
    assert NegativeBinomial(1.5).log_density(4, 6, dispersion=0.4) == approx(
        2.5 * stats.nbinom.logpmf(4, 1.5, 0.2)
    )


def test_family_without_distribution_raises():
    for family in (QuasiPoisson(), Tweedie(2.5)):
        assert not family.has_likelihood
        for method in (family.log_density, family.cdf, family.tail_probabilities, family.quantile):
            with raises(GLMError, match="has no"):
                method(0.5, 1.0, 1.0)
    with raises(DataError, match="integer number of trials"):
        Binomial().sample(np.random.default_rng(0), np.array([0.5]), 0.4)
