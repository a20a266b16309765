"""Families and links as values: their names, their saved forms, and the user's own."""

import json
import pickle

import numpy as np
from numpy.testing import assert_allclose
from pytest import approx, mark, raises

from glmform.errors import GLMError
from glmform.families import (
    FAMILIES,
    Binomial,
    Family,
    Gamma,
    InverseGaussian,
    NegativeBinomial,
    Poisson,
    Quasi,
    Tweedie,
    deserialize_family,
    resolve_family,
)
from glmform.links import LINKS, Interval, Link, Log, Logit, Power, Sqrt, deserialize_link, get_link


@mark.parametrize(
    ("family", "link", "expected", "name"),
    [
        ("POISSON", None, Poisson(), "log"),
        ("Inverse Gaussian", None, InverseGaussian(), "1/mu^2"),
        ('stats::Gamma(link = "log")', "log", Gamma(), "log"),
        ("gamma", "Power(0.5)", Gamma(), "sqrt"),
        ("negative_binomial", None, NegativeBinomial(), "log"),
        ("MASS::negative.binomial(link='sqrt', 2)", None, NegativeBinomial(2), "sqrt"),
        ("quasi(power(1/3), 'mu(1 - mu)')", None, Quasi("mu(1-mu)"), "mu^0.333"),
        ("Tweedie(power=1.5)", None, Tweedie(1.5), "log"),
        (Binomial, Log, Binomial(), "log"),
        (Quasi(variance="mu^2"), None, Quasi("mu**2"), "identity"),
    ],
)
def test_family_text_resolves_to_family_and_link(family, link, expected, name):
    found, found_link = resolve_family(family, link)
    assert (found, found_link.name) == (expected, name)


@mark.parametrize(
    ("family", "link", "message"),
    [
        ("poison", None, "Did you mean 'poisson'"),
        ("binomial", "logti", "Did you mean 'logit'"),
        ("binomial(lnk='log')", None, "Did you mean 'link'"),
        ("binomial(probit)", "logit", "Two links"),
        ("poisson(log, 3)", None, "extra or unknown"),
        ("poisson(theta=3)", None, "takes link"),
        ("negative.binomial(-1)", None, "positive"),
        ("negative.binomial(1+1)", None, "Expected a number"),
        ("tweedie(0.5)", None, "between 0 and 1"),
        ("quasi(variance='mu^4')", None, "variance must be one of"),
        (3, None, "family must be"),
        ("gamma", np.log, "link must be"),
        ("gamma", Power, "Pass an object"),
        ("gamma", "power(nan)", "finite"),
    ],
)
def test_invalid_family_or_link_is_rejected(family, link, message):
    with raises(GLMError, match=message):
        resolve_family(family, link)


FAMILY_VALUES = [
    *(cls() for cls in FAMILIES.values()),
    Quasi("mu"),
    Tweedie(2.5),
    NegativeBinomial().with_shape(np.inf),
]


@mark.parametrize("value", [*FAMILY_VALUES, *LINKS.values(), Power(0.25)], ids=repr)
def test_values_are_immutable_and_survive_saving(value):
    assert value.name
    read = deserialize_family if isinstance(value, Family) else deserialize_link
    for copy in (read(json.loads(json.dumps(value.to_dict())), {}), pickle.loads(pickle.dumps(value))):
        assert copy == value
        assert hash(copy) == hash(value)
    with raises(AttributeError):
        value.name = "other"


def test_estimated_shape_is_recorded():
    for asked in (NegativeBinomial(), Tweedie()):
        fitted = asked.with_shape(1.5)
        assert (asked.estimates_shape, fitted.estimates_shape, fitted.shape_estimated) == (True, False, True)
        with raises(GLMError, match="not known yet"):
            asked.variance(1.0)
    assert Tweedie(1.5) == Tweedie(1.5) != Tweedie(1.6)


def test_powers_with_names_are_those_links():
    assert (Power(0), Power(0.5)) == (Log(), Sqrt())
    assert get_link("mu^0.25") == Power(0.25) != Power(0.3)


def test_interval_contains_only_closed_bounds():
    interval = Interval(0, np.inf, lower_closed=True)
    assert str(interval) == "[0, inf)"
    assert interval.contains([-1, 0, 1, np.inf, np.nan]).tolist() == [False, True, True, False, False]


class Guessing(Link):
    def __init__(self, chance):
        self.floor = chance

    def __call__(self, mu):
        return np.log((mu - self.floor) / (1 - mu))

    def inverse(self, eta):
        return self.floor + (1 - self.floor) / (1 + np.exp(-eta))


class Counts(Family):
    default_link = "log"

    def variance(self, mu):
        return mu

    def unit_deviance(self, y, mu):
        return Poisson().unit_deviance(y, mu)


@mark.parametrize("name", LINKS)
@mark.parametrize("family", [Gamma(), Binomial()], ids=repr)
def test_a_link_of_two_methods_matches_the_built_in(name, family):
    class Own(Link):
        def __call__(self, mu):
            return LINKS[name](mu)

        def inverse(self, eta):
            return LINKS[name].inverse(eta)

    own, y, eta = Own(), np.full(4, 0.45), LINKS[name](np.array([1e-4, 0.2, 0.6, 0.99]))
    with np.errstate(all="ignore"):
        ours, exact = (family.row_terms(y, eta, link, True) for link in (own, LINKS[name]))
    assert (own.name, own.domain) == ("Own", LINKS[name].domain)
    assert_allclose(ours.score, exact.score, rtol=1e-9)
    assert_allclose(ours.information, exact.information, rtol=1e-5)


def test_a_users_link_finds_its_domain_and_is_saved_by_name():
    link = Guessing(0.25)
    assert link.domain == Interval(0.25, 1)
    assert deserialize_link(link.to_dict(), {"Guessing": Guessing}) == link != Guessing(0.5)
    with raises(GLMError, match=r"context=\{'Guessing': Guessing\}"):
        deserialize_link(link.to_dict(), {})


def test_a_family_of_two_methods_matches_the_built_in():
    family, link = resolve_family(Counts)
    y, eta = np.array([0.0, 3, 9]), np.array([0.1, 1.5, 2])
    assert (family.name, link, family.has_likelihood) == ("Counts", Log(), False)
    assert (family.mean_domain, family.response_domain) == (Poisson.mean_domain, Poisson.response_domain)
    assert_allclose(
        family.row_terms(y, eta, Sqrt(), True), Poisson().row_terms(y, eta, Sqrt(), True), atol=1e-9
    )
    assert deserialize_family(family.to_dict(), {"Counts": Counts}) == family
    with raises(GLMError, match="Counts family has no sample"):
        family.sample(np.random.default_rng(0), y, 1.0)


def test_redefined_functions_override_specialized_methods():
    class Doubled(Poisson):
        def variance(self, mu):
            return 2 * mu

    class Halved(Logit):
        def __call__(self, mu):
            return super().__call__(mu) / 2

        def inverse(self, eta):
            return super().inverse(2 * eta)

    assert Doubled().row_terms(np.array([3.0]), np.zeros(1), Log(), True).score == approx([1])
    assert (Halved().slope(0.0), Halved().name, Halved().ratio_name) == (approx(0.5), "Halved", None)
