"""From linear predictors in SQL to the mean: inverse links, and the means of several predictors."""

import math
from collections.abc import Callable, Sequence

from glmform import links
from glmform.errors import GLMError
from glmform.likelihoods.counts import CountLikelihood
from glmform.likelihoods.zeros import ZERO_PREDICTOR
from glmform.links import Link
from glmform.links.negative_binomial import NegativeBinomialLink
from glmform.models.distribution import ResponseDistribution
from glmform.models.multi_predictor.categorical_distributions import (
    MultinomialDistribution,
    OrdinalDistribution,
)
from glmform.models.multi_predictor.zero_distributions import HurdleDistribution, ZeroInflatedDistribution
from glmform.sql import functions
from glmform.sql.dialects import Dialect
from glmform.sql.nodes import Sql, add_all, call_function, to_node

_MIN_MEAN, _MAX_LOG_THETA = 1e-20, 100

_INVERSES: dict[type[Link], Callable[[Dialect, Sql], Sql]] = {
    links.Identity: lambda _, eta: eta,
    links.Log: lambda dialect, eta: dialect.compute_exp(eta),
    links.Logit: functions.compute_expit,
    links.Probit: functions.compute_normal_cdf,
    links.CLogLog: functions.compute_cloglog_inverse,
    links.LogLog: lambda dialect, eta: dialect.compute_exp(-dialect.compute_exp(-eta)),
    links.Cauchit: lambda _, eta: call_function("ATAN2", 1, -eta) / math.pi,
    links.Inverse: lambda _, eta: 1 / eta,
    links.InverseSquare: lambda dialect, eta: functions.compute_power(dialect, eta, -0.5),
    links.Sqrt: lambda dialect, eta: functions.compute_power(dialect, eta, 2),
}


def invert_link(dialect: Dialect, link: Link, eta: Sql) -> Sql:
    """Match the exact class, because a subclass may define another inverse."""
    if type(link) in _INVERSES:
        return _INVERSES[type(link)](dialect, eta)
    if type(link) is links.Power:
        return functions.compute_power(dialect, eta, 1 / link.k)
    if type(link) is NegativeBinomialLink:
        return link.theta / functions.compute_expm1(dialect, -eta)
    raise GLMError(
        f"to_sql() cannot express the link {link.name}, which is defined in Python. "
        "Pass type='link', and apply its inverse in the query."
    )


def build_mean(dialect: Dialect, distribution: ResponseDistribution, eta: Sequence[Sql], outcome: int) -> Sql:
    """Return the mean, or the probability of the category at the index `outcome`."""
    if distribution.link is not None:
        return invert_link(dialect, distribution.link, eta[0])
    match distribution:
        case OrdinalDistribution():
            return _build_ordinal_probability(dialect, distribution.likelihood.link, eta, outcome)
        case MultinomialDistribution():
            return _build_softmax(dialect, [to_node(0), *eta], outcome)
        case ZeroInflatedDistribution():
            mean = invert_link(dialect, distribution.conditional.link, eta[0])
            return mean * functions.compute_expit(dialect, -eta[ZERO_PREDICTOR])
        case HurdleDistribution():
            mean = _build_truncated_mean(dialect, distribution, eta)
            return mean * functions.compute_expit(dialect, eta[ZERO_PREDICTOR])
    raise GLMError(
        "to_sql() cannot express the mean of this model. Pass type='link' for its linear predictor."
    )


def _build_ordinal_probability(dialect: Dialect, link: Link, eta: Sequence[Sql], outcome: int) -> Sql:
    """Return F(threshold_j - x'b) - F(threshold_(j - 1) - x'b). The thresholds follow x'b in `eta`."""
    upper = invert_link(dialect, link, eta[outcome + 1] - eta[0]) if outcome + 1 < len(eta) else to_node(1)
    return upper - invert_link(dialect, link, eta[outcome] - eta[0]) if outcome else upper


def _build_softmax(dialect: Dialect, log_odds: Sequence[Sql], outcome: int) -> Sql:
    """Divide by the outcome's own odds, so that an overflow gives 0 rather than Inf / Inf."""
    others = (x for index, x in enumerate(log_odds) if index != outcome)
    return 1 / (1 + add_all(dialect.compute_exp(x - log_odds[outcome]) for x in others))


def _build_truncated_mean(dialect: Dialect, distribution: HurdleDistribution, eta: Sequence[Sql]) -> Sql:
    """Return E(Y | Y > 0) = mu / (1 - f(0))."""
    mean, likelihood = (
        invert_link(dialect, distribution.conditional.link, eta[0]),
        distribution.conditional.likelihood,
    )
    if not isinstance(likelihood, CountLikelihood):
        return mean
    mean = dialect.clip_values(mean, _MIN_MEAN)
    if likelihood.theta == math.inf:
        return mean / functions.compute_exponential_cdf(dialect, mean)
    theta = likelihood.theta or dialect.compute_exp(
        dialect.clip_values(eta[-1], -_MAX_LOG_THETA, _MAX_LOG_THETA)
    )
    return mean / functions.compute_exponential_cdf(
        dialect, functions.compute_log1p(dialect, mean / theta) * theta
    )
