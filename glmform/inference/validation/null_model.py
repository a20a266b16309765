"""The null model that `evaluate` compares a fit with: each formula's intercept and offsets."""

import numpy as np

from glmform.arrays import Array
from glmform.inference.validation.rows import PredictedBlock
from glmform.models import GLM, Estimate


def fit_null_intercepts(model: GLM, estimate: Estimate) -> Array:
    """Return the null model's K predictors at zero offsets; NaN if it has no valid means."""
    null = model.fit_null_model(estimate) if estimate.distribution.has_means else None
    if null is None:
        return np.full(estimate.parameters.predictor_count, np.nan)
    parameters = null.parameters
    limits = np.where(np.isinf(parameters.estimates), parameters.estimates, parameters.values)
    values = limits if parameters.predictor_count == 1 else parameters.values
    return np.where(parameters.column_indices >= 0, values[parameters.column_indices], 0).sum(axis=1)


def compute_null_predictors(estimate: Estimate, intercepts: Array, predicted: PredictedBlock) -> Array:
    """Return the null model's K by n predictors."""
    parameters, block = estimate.parameters, predicted.block
    eta = np.repeat(intercepts[:, None], block.size, axis=1)
    eta[0] += predicted.fixed_offset
    # The offset of a further predictor is a design column without a parameter.
    offset_coefficients = parameters.coefficient_matrix * (parameters.column_indices.T < 0)
    if offset_coefficients.any():
        eta += block.matrix.materialize_block().multiply_coefficients(offset_coefficients)
    return estimate.distribution.clip_predictors(eta)
