"""Every family with every link obeys the same calculus."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from pytest import fixture, mark

from glmform.families import Family, NegativeBinomial, resolve_family
from glmform.links import LINKS, Power

NAMES = [
    "gaussian", "binomial", "poisson", "gamma", "inverse_gaussian", "quasipoisson", "quasibinomial",
    "quasi(variance='mu^2')", "negative.binomial(1.7)", "negative.binomial(Inf)", "tweedie(1.3)",
    "tweedie(2.6)", "tweedie(-1)", "tweedie(2)",
]  # fmt: skip
every_family = mark.parametrize("family", [resolve_family(name)[0] for name in NAMES], ids=NAMES)
every_link = mark.parametrize(
    "link",
    [*LINKS.values(), Power(0.3), Power(-0.5), Power(2), NegativeBinomial(1.7).canonical_link],
    ids=repr,
)
MU = np.array([0.08, 0.3, 0.55, 0.9])


@fixture(autouse=True)
def suppress_floating_point_warnings():
    with np.errstate(all="ignore"):
        yield


def estimate_derivative(f, x):
    h = 2e-4 * np.abs(x)
    return (8 * (f(x + h) - f(x - h)) - (f(x + 2 * h) - f(x - 2 * h))) / (12 * h)


def is_close(actual, expected):
    assert_allclose(actual, expected, rtol=1e-7, atol=1e-8)


@every_link
def test_link_derivatives_and_round_trip(link):
    eta = link(MU)
    assert link.domain.contains(MU).all()
    assert_allclose(link.probabilities(eta), [MU, link.slope(eta), 1 - MU], rtol=1e-12)
    is_close(link.slope(eta), estimate_derivative(link.inverse, eta))
    is_close(link.curvature(eta), estimate_derivative(link.slope, eta) / link.slope(eta))
    for curve, value in ((link.log_mean, MU), (link.log_complement, 1 - MU)):
        is_close(curve(eta).value, np.log(value))
        is_close(curve(eta).first, estimate_derivative(lambda e, curve=curve: curve(e).value, eta))
        is_close(curve(eta).second, estimate_derivative(lambda e, curve=curve: curve(e).first, eta))


@every_family
def test_a_family_follows_from_its_cumulant(family):
    theta, y = family.natural_parameter(MU), MU[::-1]
    saturated, b = family.natural_parameter(y), family.cumulant
    is_close(estimate_derivative(b, theta), MU)
    is_close(estimate_derivative(family.natural_parameter, MU), 1 / family.variance(MU))
    is_close(estimate_derivative(family.stabilize, MU), family.variance(MU) ** -0.5)
    is_close(family.unit_deviance(y, MU), 2 * (y * (saturated - theta) - b(saturated) + b(theta)))
    is_close(np.diff(family.canonical_link(MU) / theta), 0)


@every_family
@every_link
def test_row_terms_are_the_derivatives_of_the_deviance(family, link):
    eta = link(MU)
    eta.flags.writeable = False
    for y in (
        np.array([0.5, 0.1, 0.9, 0.25]),
        np.array([0.0, 1.0, 1.0, 0.0]),
        np.array([0.0, 0.4, 1.0, 0.7]),
    ):
        if family.response_domain.contains(y).all():
            y.flags.writeable = False
            check_row_terms(family, link, y, eta)


def check_row_terms(family, link, y, eta):
    def at(e):
        return family.row_terms(y, e, link, observed=True)

    terms, fisher = at(eta), family.row_terms(y, eta, link, observed=False)
    is_close(terms.deviance, family.unit_deviance(y, MU))
    is_close(terms.score, estimate_derivative(lambda e: at(e).deviance, eta) / -2)
    is_close(terms.information, -estimate_derivative(lambda e: at(e).score, eta))
    is_close(terms.expected, link.slope(eta) ** 2 / family.variance(MU))
    is_close(terms, Family.row_terms(family, y, eta, link, observed=True))
    is_close(
        family.information_log_slope(eta, link), estimate_derivative(lambda e: np.log(at(e).expected), eta)
    )
    is_close(family.pearson_residual(y, eta, link), (y - MU) / np.sqrt(family.variance(MU)))
    assert fisher.information is fisher.expected
    assert terms.information is terms.expected or not family.is_canonical(link)
    assert not any(np.shares_memory(part, given) for part in terms for given in (y, eta))


@every_family
def test_row_terms_accept_an_empty_block(family):
    assert_array_equal(family.row_terms(MU[:0], MU[:0], family.default_link, True), np.empty((4, 0)))
