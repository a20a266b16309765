"""The log-likelihood of an estimate."""

import math
import operator

import numpy as np

from glmform.arrays import Array
from glmform.families import Family
from glmform.links import Link
from glmform.models.distribution import ResponseDistribution, get_repeat_counts, get_sizes
from glmform.models.estimate import Estimate
from glmform.models.family_distribution import FamilyDistribution
from glmform.models.fixed_means import map_fitted_means
from glmform.models.model import Model
from glmform.models.shape_scan import estimate_ml_dispersion
from glmform.optimize import Block


def compute_log_likelihood(model: Model, estimate: Estimate) -> float:
    """The log-likelihood, with an estimated dispersion at D / n or at its maximum; NaN if there is none."""
    family, link, predictor = estimate.family, estimate.link, estimate.predictor
    if not family.has_likelihood or model.response_summary.has_fractions:
        return math.nan
    dispersion = estimate_likelihood_dispersion(model, estimate)
    return build_conditional_model(model, estimate).positive_weight_blocks.map_reduce(
        lambda block: compute_block_log_likelihood(
            block, predictor.compute_fitted_eta(block), family, link, dispersion
        ),
        operator.add,
    )


def build_conditional_model(model: Model, estimate: Estimate) -> Model:
    """Return the model whose offset includes the estimate's group effects, if it has any."""
    return model.with_rows(model.rows.map(estimate.add_group_effects)) if estimate.group_columns else model


def estimate_likelihood_dispersion(model: Model, estimate: Estimate) -> float:
    """The dispersion at which an estimate's likelihood is taken."""
    family = estimate.family
    if not family.maximises_dispersion:
        return _compute_mean_deviance(estimate)
    if estimate.ml_dispersion is None:  # Computed on first use, because it can take longer than the fit.
        means = map_fitted_means(build_conditional_model(model, estimate), estimate.predictor)
        estimate.ml_dispersion = estimate_ml_dispersion(means, family)
    return estimate.ml_dispersion


def fit_distribution(model: Model | None, estimate: Estimate) -> ResponseDistribution:
    """Return the response's distribution, with its maximum-likelihood dispersion estimated if it needs one.

    `model` is None for a saved model, which has no rows to estimate it from.
    """
    has_constant_dispersion = estimate.parameters.predictor_count == 1
    if model is not None and estimate.family.maximises_dispersion and has_constant_dispersion:
        estimate_likelihood_dispersion(model, estimate)
    return estimate.distribution


def fit_likelihood_distribution(model: Model | None, estimate: Estimate) -> ResponseDistribution:
    """Return the distribution that the log-likelihood uses: for a plain GLM, with the dispersion D / n."""
    if estimate.family.maximises_dispersion or not estimate.has_capability("plain_glm"):
        return fit_distribution(model, estimate)
    return FamilyDistribution(
        estimate.family, estimate.link, _compute_mean_deviance(estimate), estimate.eta_range
    )


def _compute_mean_deviance(estimate: Estimate) -> float:
    return 1.0 if estimate.family.fixed_dispersion else max(estimate.deviance, 0) / estimate.nobs


@np.errstate(all="ignore")
def compute_block_log_likelihood(
    block: Block, eta: Array, family: Family, link: Link, dispersion: float
) -> float:
    """Return the log-likelihood of rows of positive weight, each with dispersion phi / w."""
    distribution, repeat_counts = FamilyDistribution(family, link, dispersion), get_repeat_counts(block)
    densities = distribution.compute_log_densities(block.y, eta[None], get_sizes(block))
    return float(densities.sum() if repeat_counts is None else densities @ repeat_counts)
