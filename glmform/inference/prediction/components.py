"""Predictions of one part of a model with several formulas."""

from typing import Literal

import numpy as np

from glmform.arrays import Array
from glmform.errors import GLMError
from glmform.links import Link, Log, Logit
from glmform.models import Estimate
from glmform.models.distribution import ResponseDistribution
from glmform.models.multi_predictor.zero_distributions import ZeroInflatedDistribution

type ComponentType = Literal["conditional", "structural_zero", "dispersion"]


class ComponentDistribution(ResponseDistribution):
    """Takes the inverse link of one linear predictor as the mean."""

    def __init__(self, predictor: int, link: Link) -> None:
        self.predictor, self.component_link = predictor, link
        self.link, self.is_proportion = link if predictor == 0 else None, isinstance(link, Logit)

    def compute_means(self, eta: Array) -> Array:
        return self.component_link.inverse(eta[self.predictor])[None]

    def compute_mean_gradients(self, eta: Array) -> Array:
        gradients = np.zeros((1, *eta.shape))
        gradients[0, self.predictor] = self.component_link.slope(eta[self.predictor])
        return gradients


def build_component_distribution(estimate: Estimate, type: str) -> ComponentDistribution:
    """Return the part that a `ComponentType` names. Raise a `GLMError` if the model has no such part."""
    names = ["mean", *(formula.name for formula in estimate.encoding.structure.predictors)]
    if type == "conditional" and "zero" in names:
        return ComponentDistribution(0, estimate.link)
    if type == "structural_zero" and isinstance(estimate.distribution, ZeroInflatedDistribution):
        return ComponentDistribution(names.index("zero"), Logit())
    if type == "dispersion" and "dispersion" in names:
        return ComponentDistribution(names.index("dispersion"), Log())
    requirement = {
        "conditional": "zero_inflation= or hurdle=. Use type='response'",
        "structural_zero": "zero_inflation=. Use type='zero' for the probability of any zero",
        "dispersion": "dispersion_formula=. A constant is fit.dispersion or fit.family.theta",
    }[type]
    raise GLMError(f"type={type!r} needs a model with {requirement}.")
