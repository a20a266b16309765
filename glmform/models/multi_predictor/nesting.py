"""Whether one model of the response is a special case of another, and if so whether on a boundary."""

import math
import operator
from dataclasses import replace
from typing import NamedTuple

from glmform.errors import GLMError
from glmform.families import BetaBinomial, Binomial, Family, Gamma, NegativeBinomial, Poisson
from glmform.links import Link
from glmform.models.estimate import Estimate
from glmform.models.fixed_means import map_fitted_means
from glmform.models.glm import GLM
from glmform.models.likelihood import compute_block_log_likelihood
from glmform.models.multi_predictor.specification import ZeroModel
from glmform.models.nesting import NotNestedError
from glmform.models.shape_scan import estimate_ml_dispersion


class ResponseModel(NamedTuple):
    """A family with a link and a model for the zeros. An estimated theta or power is unset in `family`."""

    family: Family
    link: Link
    zero_model: ZeroModel | None

    def count_boundary_parameters(self, inner: ResponseModel) -> int:
        """Count the parameters that `inner` fixes at a limit. Raise a `GLMError` if it is no special case."""
        if inner.link != self.link:
            raise GLMError(f"their links differ ({inner.link.name} and {self.link.name}).")
        adds_inflation = inner.zero_model is None and self.zero_model == "zero_inflation"
        if inner.zero_model != self.zero_model and not adds_inflation:
            raise NotNestedError("their models for the zeros differ.")
        adds_overdispersion = (inner.family, self.family) in (
            (Poisson(), NegativeBinomial()),
            (NegativeBinomial(math.inf), NegativeBinomial()),
            (Binomial(), BetaBinomial()),
        )
        is_same_type = type(inner.family) is type(self.family)
        if not (
            adds_overdispersion
            or inner.family == self.family
            or (is_same_type and self.family.estimates_shape)
        ):
            raise NotNestedError(
                f"the {self.family.name} family does not include the {inner.family.name} family."
            )
        return adds_inflation + adds_overdispersion


def describe_response_model(estimate: Estimate, zero_model: ZeroModel | None) -> ResponseModel:
    """Return the model of the response that `estimate` was fitted under."""
    family = estimate.family
    return ResponseModel(type(family)() if family.shape_estimated else family, estimate.link, zero_model)


def validate_prior_weights(smaller: Estimate) -> None:
    """Raise a `GLMError` if `smaller` can only take its prior weights as exposures."""
    has_weights = any(part.role == "weights" for part in smaller.encoding.parts)
    is_rate_model = isinstance(smaller.family, Poisson) and smaller.parameters.predictor_count == 1
    if has_weights and is_rate_model and not smaller.has_capability("plain_glm"):
        raise GLMError(
            "the prior weights are exposures in one, and multiply the log-likelihood in the other."
        )


def compute_nested_log_likelihood(model: GLM, estimate: Estimate) -> float:
    """Return a plain GLM's log-likelihood as that of a special case of a model with several predictors.

    There a prior weight multiplies a count's log density, and the dispersion maximizes the likelihood.
    """
    family, link, predictor = estimate.family, estimate.link, estimate.predictor
    if isinstance(family, Poisson):
        return model.compute_log_likelihood(replace(estimate, family=NegativeBinomial(math.inf)))
    if not isinstance(family, Gamma):
        return model.compute_log_likelihood(estimate)
    dispersion = estimate_ml_dispersion(map_fitted_means(model, predictor), family)
    return model.positive_weight_blocks.map_reduce(
        lambda block: compute_block_log_likelihood(
            block, predictor.compute_fitted_eta(block), family, link, dispersion
        ),
        operator.add,
    )
