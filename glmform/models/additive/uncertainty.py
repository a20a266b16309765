"""Quantities that an additive model derives from the maximum of its Laplace criterion."""

import numpy as np
from scipy import linalg

from glmform.models.laplace import LaplaceFit, LaplaceLikelihood
from glmform.models.laplace.result import Posterior

# The prior precision of log(lambda) in the second-order term, which is unbounded without one.
LOG_LAMBDA_PRECISION = 0.1
MIN_CURVATURE = 1e-10


def compute_posterior(fit: LaplaceFit, likelihood: LaplaceLikelihood) -> Posterior:
    """Return the posterior under the weights of `likelihood`, from the fit's last pass if that had them."""
    basis = fit.passes.basis
    transform = basis.remove_derived_columns(basis.transforms[0])
    is_free = transform.any(axis=1)
    has_all_coordinates = bool(fit.problem.penalties) and is_free.sum() == transform.shape[1]
    if fit.problem.factors or likelihood is not fit.problem.likelihood or not has_all_coordinates:
        return fit.compute_posterior(likelihood)
    inverse = np.zeros(transform.T.shape)
    inverse[:, is_free] = np.linalg.inv(transform[is_free])
    information = inverse.T @ fit.search.iterate.evaluation.modes.derivatives.information.corner @ inverse
    return Posterior(fit.compute_conditional_root(), information, [])


def compute_edf_correction(fit: LaplaceFit) -> float:
    """Return tr((V' + V'') X'WX), where V' + V'' is the covariance due to the estimation of lambda.

    V' = J Var(rho) J' for rho = log(lambda), and V'' comes from the derivatives of the root of the
    coefficients' covariance (Wood, Pya and Säfken 2016, section 4). The coordinates are the spherical ones.
    """
    evaluation, curvature = fit.search.iterate
    smoothing, effect_count = fit.criterion.smoothing, fit.passes.pattern.size
    if not smoothing.size:
        return 0.0
    covariance = evaluation.spherical_covariance.corner[: smoothing.size, : smoothing.size]
    eigenvalues, vectors = np.linalg.eigh(covariance)
    root = vectors * np.sqrt(eigenvalues.clip(0))
    modes = evaluation.modes.spherical[effect_count:]
    pairs = list(zip(smoothing.slices, evaluation.penalty_matrices, strict=True))
    # For the root L, d beta = -L (L' S_j beta) and d L = -L (L' S_j L) / 2; and L' X'WX L = I - L'L.
    mean_changes = np.array([modes[part] @ matrix @ root[part] for part, matrix in pairs])
    root_changes = np.array([root[part].T @ matrix @ root[part] / 2 for part, matrix in pairs])
    scales = np.sqrt((1 - eigenvalues).clip(0))
    first, second = mean_changes * scales, (root_changes * scales).reshape(len(pairs), -1)
    curvatures, directions = linalg.eigh(curvature.log_lambda_hessian)
    variances = np.where(curvatures > MIN_CURVATURE, 1 / curvatures.clip(MIN_CURVATURE), 0)
    bounded_variances = 1 / (curvatures.clip(0) + LOG_LAMBDA_PRECISION)
    return float(
        variances @ np.square(directions.T @ first).sum(axis=1)
        + bounded_variances @ np.square(directions.T @ second).sum(axis=1)
    )


def compute_conditional_log_likelihood(fit: LaplaceFit) -> float:
    """Remove the coefficients' prior and their part of the log-determinant from the criterion."""
    evaluation, effect_count = fit.search.iterate.evaluation, fit.passes.pattern.size
    modes = evaluation.modes.spherical[effect_count:][: fit.criterion.smoothing.size]
    log_determinant = np.linalg.slogdet(evaluation.spherical_covariance.corner).logabsdet
    return float(fit.log_likelihood + fit.criterion.offset + (modes @ modes - log_determinant) / 2)
