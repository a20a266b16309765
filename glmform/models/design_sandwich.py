"""Sandwich covariances of GEE and survey fits, in coordinates where the plain fit's information is I."""

import numpy as np

from glmform.arrays import Array
from glmform.errors import GLMWarning, format_truncated_list, validate_result_size
from glmform.linalg.spectral import compute_semidefinite_root
from glmform.models.estimate import Estimate
from glmform.optimize import Covariance

# A sandwich variance below this fraction of the model-based one reflects only the convergence tolerance.
MIN_VARIANCE_RATIO = 1e-10


def build_whitening_basis(estimate: Estimate) -> Array:
    """Return B such that B B' is the inverse information. It has a column for each identified direction."""
    covariance = estimate.inverse_information
    indices = np.flatnonzero(covariance.diagonal)
    validate_result_size("The covariance matrix", len(covariance.diagonal), estimate.rank)
    axes = np.zeros((len(covariance.diagonal), len(indices)))
    axes[indices, np.arange(len(indices))] = np.sqrt(covariance.diagonal[indices])
    return np.hstack([covariance.root, axes])


def build_sandwich(basis: Array, meat: Array, dispersion: float) -> Covariance:
    """Return B M B', with NaN for a parameter on which the scores carry no information."""
    root = basis @ compute_semidefinite_root(meat)
    model_variances = dispersion * np.square(basis).sum(axis=1)
    root[np.square(root).sum(axis=1) < MIN_VARIANCE_RATIO * model_variances] = np.nan
    return Covariance.from_root(root)


def collect_sandwich_warnings(estimate: Estimate) -> list[GLMWarning]:
    """Return a warning if `build_sandwich` left some parameters without a standard error."""
    indices = np.flatnonzero(estimate.has_estimate & np.isnan(estimate.compute_standard_errors()))
    names = format_truncated_list(estimate.parameter_names[index] for index in indices)
    message = (
        f"There is no standard error for {names}, because no variation between clusters is left to estimate "
        "it, as when the model has a parameter for each cluster. Drop the terms that identify the clusters."
    )
    return [GLMWarning(message)] if len(indices) else []
