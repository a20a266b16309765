"""The beta and beta-binomial families. Their likelihoods are in `glmform.likelihoods`."""

from dataclasses import dataclass

from glmform.arrays import Array
from glmform.families.base import Family
from glmform.families.binomial import Binomial
from glmform.links import LINKS
from glmform.links.interval import CLOSED_UNIT, OPEN_UNIT


class PrecisionFamily(Family):
    """A proportion with the binomial's variance function and an estimated precision."""

    mean_domain = OPEN_UNIT
    default_link = LINKS["logit"]
    fixed_dispersion = has_likelihood = True

    def variance(self, mu: Array) -> Array:
        return Binomial().variance(mu)

    def unit_deviance(self, y: Array, mu: Array) -> Array:
        return Binomial().unit_deviance(y, mu)


@dataclass(frozen=True, eq=False, repr=False)
class Beta(PrecisionFamily):
    """A continuous proportion strictly between 0 and 1, with variance mu (1 - mu) / (1 + precision).

    Examples:
        >>> from glmform import glm
        >>> from glmform.families import Beta
        >>> list(glm("y ~ 1", {"y": [0.2, 0.5, 0.4, 0.7]}, Beta()).coef.index)
        ['(Intercept)', 'dispersion_(Intercept)']
    """

    name = "beta"
    response_domain = OPEN_UNIT
    weights_affect_distribution = False


@dataclass(frozen=True, eq=False, repr=False)
class BetaBinomial(PrecisionFamily):
    """The proportion of successes in n trials that have the correlation 1 / (1 + precision).

    Examples:
        >>> from glmform import glm
        >>> from glmform.families import BetaBinomial
        >>> fit = glm("cbind(s, 10 - s) ~ 1", {"s": [1, 9, 3, 7]}, BetaBinomial())
        >>> round(float(fit.fitted.iloc[0]), 3)
        0.5
    """

    name = "beta_binomial"
    response_domain = CLOSED_UNIT
    has_trials = discrete = True
    mean_noun = "risk"
