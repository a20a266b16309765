"""Far tails, boundaries and huge counts, against closed forms and long decimal arithmetic."""

from decimal import Decimal, localcontext

import numpy as np
from numpy.testing import assert_allclose
from pytest import approx, mark
from scipy import special, stats

from glmform.families import Binomial, Gamma, InverseGaussian, NegativeBinomial, Poisson, Quasi, Tweedie
from glmform.families.shape import FittedMeans
from glmform.families.special import log1p_minus
from glmform.links import LINKS

INVERSES = {
    "logit": lambda eta: 1 / (1 + (-eta).exp()),
    "cloglog": lambda eta: 1 - (-eta.exp()).exp(),
    "loglog": lambda eta: (-(-eta).exp()).exp(),
    "log": lambda eta: eta.exp(),
}


def compute_terms(family, link, y, eta):
    with np.errstate(all="ignore"):
        return np.array(family.row_terms(np.array([y], float), np.array([eta], float), LINKS[link], True))[
            :, 0
        ]


@mark.parametrize("y", [0, 0.25, 1])
@mark.parametrize(
    ("link", "eta"),
    [
        *[("logit", eta) for eta in (-720, -40, 40, 660, 720)],
        *[("cloglog", eta) for eta in (-800, -40, 3.7, 6.6)],
        *[("loglog", eta) for eta in (800, 40, -3.7, -6.6)],
        *[("log", eta) for eta in (-800, -1e-12)],
    ],
)
def test_binomial_terms_match_extended_precision(link, eta, y):
    with localcontext(prec=420):
        h, share = Decimal("1e-28"), Decimal(y)
        means = [INVERSES[link](Decimal(eta) + k * h) for k in (-1, 0, 1)]
        left, mid, right = (share * mu.ln() + (1 - share) * (1 - mu).ln() for mu in means)
        expected = ((means[2] - means[0]) / (2 * h)) ** 2 / (means[1] * (1 - means[1]))
        exact = [-2 * mid, (right - left) / (2 * h), (2 * mid - left - right) / h**2, expected]
    exact = np.array(exact, dtype=float)
    exact[0] += 2 * (special.xlogy(y, y) + special.xlogy(1 - y, 1 - y))
    ours = compute_terms(Binomial(), link, y, eta)
    assert_allclose(ours[[0, 1, 3]], exact[[0, 1, 3]], rtol=1e-11, atol=1e-300)
    assert ours[2] == approx(exact[2], rel=1e-10, abs=1e-15)


@mark.parametrize(
    ("link", "y", "eta", "exact"),
    [
        ("logit", 1, 2000, [0, 0, 0, 0]),
        ("logit", 0, 2000, [4000, -1, 0, 0]),
        ("logit", 1, -2000, [4000, 1, 0, 0]),
        ("cloglog", 0, 10, [2 * np.exp(10), -np.exp(10), np.exp(10), 0]),
        ("cloglog", 1, 10, [0, 0, 0, 0]),
        ("cloglog", 1, 900, [0, 0, 0, 0]),
        ("probit", 1, 60, [0, 0, 0, 0]),
        ("probit", 0, -1e6, [0, 0, 0, 0]),
        ("probit", 1, -60, [-2 * stats.norm.logcdf(-60), 60 + 1 / 60 - 2 / 60**3, 1 - 60**-2 + 6 / 60**4, 0]),
        ("cauchit", 1, 1e20, [2e-20 / np.pi, 1e-40 / np.pi, 2e-60 / np.pi, 1e-60 / np.pi]),
    ],
)
def test_binomial_beyond_the_range_of_a_float(link, y, eta, exact):
    assert_allclose(compute_terms(Binomial(), link, y, eta), exact, rtol=1e-8)


def test_rows_on_the_boundary_keep_their_score():
    assert_allclose(compute_terms(Binomial(), "log", 1, 0)[:3], [0, 1, 0])
    assert_allclose(compute_terms(Poisson(), "identity", 0, 0)[:3], [0, -1, 0])


def test_pearson_residuals_in_the_tails():
    y, eta = np.array([1.0, 1, 0, 1]), np.array([50.0, 900, 900, 2000])
    assert_allclose(
        Binomial().pearson_residual(y, eta, LINKS["logit"]), [*np.exp([-25, -450]), -np.exp(450), 0]
    )
    assert_allclose(
        Poisson().pearson_residual(y, -eta, LINKS["log"])[:3], np.exp([25, 450, -450]) * [1, 1, -1]
    )


@mark.parametrize("family", [Poisson(), NegativeBinomial(2), Tweedie(1.5)], ids=repr)
@mark.parametrize("eta", [-400, -720, -800, -3000])
def test_a_mean_that_underflows_with_a_zero(family, eta):
    assert_allclose(compute_terms(family, "log", 0, eta), 0, atol=1e-80)


def test_a_mean_that_underflows_still_counts():
    assert_allclose(compute_terms(Poisson(), "log", 1, -800), [1598, 1, 0, 0])
    assert_allclose(compute_terms(NegativeBinomial(1), "log", 1, -800), [1600 - 4 * np.log(2), 1, 0, 0])
    assert_allclose(compute_terms(Tweedie(1.99), "log", 0, -800), np.exp(-8) * np.array([200, -1, 0.01, 1]))


@mark.parametrize(
    "family",
    [Poisson(), Gamma(), InverseGaussian(), NegativeBinomial(3), NegativeBinomial(1e15), Tweedie(1.5)],
    ids=repr,
)
def test_deviance_of_a_huge_response_near_its_mean(family):
    y, mu = 1e12 + 1e4, 1e12
    assert family.unit_deviance(y, mu) == approx(1e8 / family.variance(mu), rel=1e-6, abs=0)


@mark.parametrize(
    ("family", "bound"),
    [(Binomial(), 0), (Binomial(), 1), (Poisson(), 0), (NegativeBinomial(2), 0), (Tweedie(1.5), 0)],
)
def test_deviance_takes_its_limit_on_a_bound(family, bound):
    assert family.unit_deviance(bound, bound) == 0
    assert family.log_density(bound, bound, 0.5) == approx(0, abs=1e-14)
    assert family.log_density(0.5, bound, 0.5) == -np.inf
    assert family.tail_probabilities(bound, bound, 0.5) == approx((0, 1, 0))
    assert family.quantile(0.7, bound, 0.5) == bound
    assert family.sample(np.random.default_rng(0), np.array([bound], float), 0.5) == bound


def test_densities_of_huge_counts_and_shapes_are_normal():
    assert Poisson().log_density(1e16 + 2e8, 1e16) == approx(stats.norm.logpdf(2e8, 0, 1e8), abs=1e-6)
    assert Binomial().log_density(0.5, 0.5, 2.0**-50) == approx(stats.norm.logpdf(0, 0, 2.0**24), abs=1e-12)
    for family in (Gamma(), Tweedie(1.5)):
        assert family.log_density(1, 1, 1e-14) == approx(stats.norm.logpdf(0, 0, 1e-7), abs=1e-8)
    assert NegativeBinomial(1e14).log_density(3, 2.5) == approx(stats.poisson.logpmf(3, 2.5), abs=1e-12)


@mark.parametrize("theta", [1e-3, 0.8, 14.9, 15.1, 400, 1e6, 1e11])
@mark.parametrize(("y", "mu"), [(0, 0.3), (1, 4.5), (7, 2.25), (60, 55.0), (0, 1e9)])
def test_negative_binomial_derivatives_in_theta(theta, y, mu):
    with localcontext(prec=80):
        t, m = Decimal(theta), Decimal(mu)
        first = sum(1 / (t + k) for k in range(y)) + (t / (t + m)).ln() + (m - y) / (t + m)
        second = -sum(1 / (t + k) ** 2 for k in range(y)) + 1 / t - 1 / (t + m) - (m - y) / (t + m) ** 2
    assert_allclose(
        NegativeBinomial(theta).theta_derivatives(y, mu), [float(first), float(second)], rtol=1e-10
    )


def test_the_squared_variance_function_takes_zeros():
    assert_allclose(compute_terms(Quasi("mu^2"), "log", 0, np.log(5)), [2 * np.log(5) - 2, -1, 0, 1])


def test_zero_dispersion_is_a_point_mass():
    assert Gamma().log_density([2, 3], 2, 0).tolist() == [np.inf, -np.inf]


@mark.parametrize("u", [-6e-3, -4.9e-3, 1e-9, 4.9e-3, 6e-3])
def test_log1p_minus_is_accurate_near_the_series_threshold(u):
    with localcontext(prec=60):
        exact = float((1 + Decimal(u)).ln() - Decimal(u))
    assert log1p_minus(np.array([u]))[0] == approx(exact, rel=1e-13, abs=0)


def test_the_slopes_in_theta_are_continuous_at_the_poisson():
    rows, search = (
        FittedMeans(np.array([0.0, 1, 4, 9]), np.array([1.5, 2, 3, 5]), 1, 1),
        NegativeBinomial().shape_search(3),
    )
    with np.errstate(all="ignore"):
        at, near = (search.slopes(rows, np.array([coordinate])) for coordinate in (0, 1e-6))
    for limit, value in zip(at, near, strict=True):
        assert_allclose(limit, value, rtol=1e-4)


def test_the_probit_information_far_in_the_tail():
    assert 1 - compute_terms(Binomial(), "probit", 1, -2000)[2] == approx(2000**-2, rel=1e-5)


def test_a_pearson_residual_whose_mean_underflows():
    y, eta = np.array([0.0, 2.0]), np.full(2, -800.0)
    assert_allclose(Tweedie(1.5).pearson_residual(y, eta, LINKS["log"]), [-np.exp(-200), 2 * np.exp(600)])
