"""Every likelihood's derivatives, and the distribution that goes with it."""

import math

import numpy as np
from pytest import approx, mark
from scipy import stats

from glmform import Binomial, Gamma, Gaussian, InverseGaussian, NegativeBinomial, Poisson, Tweedie
from glmform.likelihoods import FamilyLikelihood
from glmform.likelihoods.beta import BetaBinomialLikelihood, BetaLikelihood
from glmform.likelihoods.counts import CountLikelihood
from glmform.likelihoods.dispersion import DispersionLikelihood, TweediePowerLikelihood
from glmform.likelihoods.hurdle import HurdleLikelihood
from glmform.likelihoods.multinomial import MultinomialLikelihood
from glmform.likelihoods.ordinal import OrdinalLikelihood
from glmform.likelihoods.zero_inflated import ZeroInflatedLikelihood
from glmform.links import LINKS
from glmform.models.multi_predictor.estimate import build_distribution

LOG, LOGIT, SQRT = LINKS["log"], LINKS["logit"], LINKS["sqrt"]
PROBABILITY_LINKS = [LINKS[name] for name in ("logit", "probit", "cloglog", "loglog", "cauchit")]
COUNTS, CATEGORIES = np.array([0.0, 0, 1, 2, 5, 17, 40, 0]), np.arange(8.0) % 4
AMOUNTS, PROPORTIONS = COUNTS / 7 + 0.2, np.array([0.01, 0.2, 0.3, 0.5, 0.6, 0.7, 0.9, 0.999])
TRIALS = 10.0
COUNT_LIKELIHOODS = [CountLikelihood(link, theta) for link in (LOG, SQRT) for theta in (math.inf, 1.5, None)]
MULTI_PREDICTOR_CASES = [
    *((OrdinalLikelihood(link, 4), CATEGORIES) for link in PROBABILITY_LINKS),
    (MultinomialLikelihood(4), CATEGORIES),
    *((CountLikelihood(link, None), COUNTS) for link in (LOG, SQRT)),
    *(
        (wrap(count), COUNTS)
        for wrap in (ZeroInflatedLikelihood, HurdleLikelihood)
        for count in COUNT_LIKELIHOODS
    ),
    *((DispersionLikelihood(f, LOG), AMOUNTS) for f in (Gaussian(), Gamma(), InverseGaussian())),
    (DispersionLikelihood(Tweedie(1.4), LOG), COUNTS / 7),
    (TweediePowerLikelihood(Tweedie(), LOG), COUNTS / 7),
    (HurdleLikelihood(DispersionLikelihood(Gamma(), LINKS["inverse"])), COUNTS / 7),
    (HurdleLikelihood(BetaLikelihood(LOGIT)), COUNTS / 41),
    *((BetaLikelihood(link), PROPORTIONS) for link in PROBABILITY_LINKS),
    *((BetaBinomialLikelihood(link), PROPORTIONS.round(1)) for link in PROBABILITY_LINKS),
]
FAMILY_CASES = [
    (FamilyLikelihood(Binomial(), LINKS["cloglog"]), PROPORTIONS),
    *((FamilyLikelihood(f, SQRT), AMOUNTS) for f in (Gaussian(), Poisson(), Gamma(), NegativeBinomial(2))),
]
STEP = 1e-4


def format_id(value):
    return "" if isinstance(value, np.ndarray) else repr(value)


def draw_predictors(likelihood):
    eta = np.random.default_rng(0).uniform(-2, 4, (likelihood.predictor_count, len(COUNTS)))
    eta[0] = 0.3 + abs(eta[0]) / 3
    if isinstance(likelihood, OrdinalLikelihood):
        eta[1:] = np.sort(eta[1:], axis=0) / 2
    if isinstance(likelihood, TweediePowerLikelihood):
        eta[1], eta[2] = eta[1] / 3, 0.3
    return eta


def get_sizes(likelihood):
    return TRIALS if isinstance(likelihood, BetaBinomialLikelihood) else 1.0


def evaluate_rows(likelihood, y, eta):
    if isinstance(likelihood, FamilyLikelihood):
        deviance, score, information, _ = likelihood.compute_row_terms(y, eta[0], True)
        return deviance, score[None], information[None, None]
    return likelihood.compute_log_density(y, eta, get_sizes(likelihood)).to_row_terms()[:3]


@mark.parametrize(("likelihood", "y"), MULTI_PREDICTOR_CASES + FAMILY_CASES, ids=format_id)
@np.errstate(all="ignore")
def test_derivatives_match_central_differences(likelihood, y):
    eta = draw_predictors(likelihood)
    _, score, information = evaluate_rows(likelihood, y, eta)
    for predictor, axis in enumerate(np.eye(len(eta))[:, :, None]):
        below, above = (evaluate_rows(likelihood, y, eta + step * axis) for step in (-STEP, STEP))
        assert score[predictor] == approx((below[0] - above[0]) / (4 * STEP), rel=1e-5, abs=1e-6)
        assert information[predictor] == approx((below[1] - above[1]) / (2 * STEP), rel=1e-5, abs=1e-6)


@mark.parametrize(("likelihood", "y"), MULTI_PREDICTOR_CASES, ids=format_id)
@np.errstate(all="ignore")
def test_distribution_agrees_with_its_draws_and_its_likelihood(likelihood, y):
    distribution, eta, sizes = (
        build_distribution(likelihood, tuple("abcd")),
        draw_predictors(likelihood),
        get_sizes(likelihood),
    )
    assert -2 * distribution.compute_log_densities(y, eta, sizes) == approx(
        evaluate_rows(likelihood, y, eta)[0]
    )
    for predictor, axis in enumerate(np.eye(len(eta))[:, :, None]):
        below, above = (distribution.compute_means(eta + step * axis) for step in (-STEP, STEP))
        assert distribution.compute_mean_gradients(eta)[:, predictor] == approx(
            (above - below) / (2 * STEP), abs=1e-6
        )
    below, at, above = distribution.compute_tail_probabilities(y, eta, sizes)
    assert below + at + above == approx(1)
    is_central = (np.minimum(below, above) + at > 1e-6) & ((at > 1e-6) | (at == 0))
    assert distribution.compute_quantiles(below + at / 2, eta, sizes)[is_central] == approx(y[is_central])
    draws = distribution.draw_responses(np.random.default_rng(0), np.tile(eta, 2000), sizes, 2).reshape(
        -1, len(y)
    )
    assert (draws <= y * (1 + 1e-12)).mean(axis=0) == approx(below + at, abs=0.03)
    if distribution.outcomes is None:
        errors = np.sqrt(distribution.compute_variances(eta, sizes) / len(draws))
        assert (abs(draws.mean(axis=0) - distribution.compute_means(eta)[0]) < 4.5 * errors).all()
        assert np.median(draws.var(axis=0) / (errors**2 * len(draws))) == approx(1, abs=0.12)


@mark.parametrize("sign", [-1, 1])
@mark.parametrize(("link", "distribution"), [(LOGIT, stats.logistic), (LINKS["probit"], stats.norm)])
@np.errstate(all="ignore")
def test_ordinal_tail_probabilities_keep_their_digits(link, distribution, sign):
    distances = np.array([30.0, 800.0])
    eta = np.array([sign * distances, [-1, -1], [1, 1]])
    near, far = distribution.logsf(distances - 1), distribution.logsf(distances + 1)
    density = OrdinalLikelihood(link, 3).compute_log_density(np.ones(2), eta)
    assert density.value == approx(near + np.log1p(-np.exp(far - near)), rel=1e-12)
    assert (sign * density.score[0] < 0).all()


@np.errstate(all="ignore")
def test_multinomial_score_keeps_its_digits_near_a_probability_of_one():
    density = MultinomialLikelihood(3).compute_log_density(np.ones(1), np.array([[60.0], [0.0]]))
    assert [density.value[0], density.score[0, 0]] == approx(
        np.array([-2, 2]) * math.exp(-60), rel=1e-12, abs=0
    )


@np.errstate(all="ignore")
def test_densities_reach_their_limits_at_a_huge_precision():
    eta, y = np.array([np.full(8, 0.5), np.full(8, 60.0)]), PROPORTIONS.round(1)
    counts = CountLikelihood(LOG, None).compute_log_density(COUNTS, eta).value
    assert counts == approx(stats.poisson.logpmf(COUNTS, math.exp(0.5)), rel=1e-13)
    successes = BetaBinomialLikelihood(LOGIT).compute_log_density(y, eta, TRIALS).value
    assert successes == approx(stats.binom.logpmf(np.rint(y * TRIALS), TRIALS, LOGIT.inverse(0.5)), rel=1e-13)
