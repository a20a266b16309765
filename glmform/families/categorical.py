"""The families of a response with several categories. Their likelihoods are in `glmform.likelihoods`."""

from dataclasses import dataclass

from glmform.arrays import Array
from glmform.errors import GLMError
from glmform.families.base import Family
from glmform.links import LINKS
from glmform.links.interval import NON_NEGATIVE, OPEN_UNIT


class CategoricalFamily(Family):
    """A response whose values index its levels. Its means are the probabilities of the levels."""

    response_domain = NON_NEGATIVE
    mean_domain = OPEN_UNIT
    default_link = LINKS["logit"]
    fixed_dispersion = has_likelihood = discrete = True
    weights_affect_distribution = False
    mean_noun = "probability"

    def counts(self, y: Array, weights: Array | float) -> Array:
        return y

    def variance(self, mu: Array) -> Array:
        raise GLMError(f"The {self.name} family has no variance function: its response is a category.")

    def unit_deviance(self, y: Array, mu: Array) -> Array:
        raise GLMError(f"The {self.name} family has no unit deviance: its response is a category.")


@dataclass(frozen=True, eq=False, repr=False)
class Ordinal(CategoricalFamily):
    """Ordered categories: g(P(Y <= j)) = threshold_j - x'b.

    Examples:
        >>> from glmform import glm
        >>> from glmform.families import Ordinal
        >>> glm("y ~ 1", {"y": [1, 2, 2, 3]}, Ordinal()).coef.round(3).to_dict()
        {'1|2': -1.099, '2|3': 1.099}
    """

    name = "ordinal"


@dataclass(frozen=True, eq=False, repr=False)
class Multinomial(CategoricalFamily):
    """Unordered categories: log(P(Y = j) / P(Y = first level)) = x'b_j.

    Examples:
        >>> from glmform import glm
        >>> from glmform.families import Multinomial
        >>> glm("y ~ 1", {"y": list("abbccc")}, Multinomial()).coef.round(3).to_dict()
        {'b:(Intercept)': 0.693, 'c:(Intercept)': 1.099}
    """

    name = "multinomial"
