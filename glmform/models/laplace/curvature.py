"""An approximate Hessian of the Laplace criterion, and the derivatives of the modes.

The Hessian of the penalized deviance, profiled over the modes, is exact and costs one solve for each
parameter. In variance parameters, half of it is the average information (Gilmour, Thompson and Cullis 1995),
which accounts for the log-determinant. In smoothing parameters the log-determinant's second derivatives are
taken at constant weights (Wood 2011).
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from glmform.arrays import Array
from glmform.models.laplace.criterion import Evaluation, LaplaceCriterion


class Curvature(NamedTuple):
    hessian: Array
    jacobian: Array
    """The derivatives of the point, at the modes, in the parameters."""
    log_lambda_jacobian: Array
    """Its derivatives in log(lambda)."""
    log_lambda_hessian: Array


def compute_curvature(criterion: LaplaceCriterion, evaluation: Evaluation, has_dispersion: bool) -> Curvature:
    """Return the curvature at `evaluation`. With `has_dispersion`, the last parameter is log(phi)."""
    scaling, information = evaluation.scaling, evaluation.derivatives.information
    covariance, smoothing = slice(criterion.covariances.size), criterion.smoothing_slice
    tail, dense_count = slice(smoothing.stop, None), criterion.plan.dense_count
    changes, mixed = _differentiate_at_constant_modes(criterion, evaluation)
    prior_products = mixed[:, covariance].T @ mixed[:, covariance]
    products = np.zeros(changes.shape)
    products[:, covariance] = information.multiply(np.ascontiguousarray(changes[:, covariance]))
    products[:, tail] = np.concatenate([information.border, information.corner])[:, dense_count:]
    mixed += scaling.multiply_transposed(products)
    mode_changes = -evaluation.modes.factorization.solve(mixed)
    hessian = changes.T @ products + mixed.T @ mode_changes
    changes[: scaling.size] += scaling.multiply(mode_changes)

    log_lambda_hessian = hessian[smoothing, smoothing] + _compute_penalty_curvature(criterion, evaluation)
    is_variance = np.arange(len(hessian)) < smoothing.stop
    if has_dispersion:
        is_variance[-1] = True
        hessian[-1, -1] += information.corner[-1, -1] + evaluation.gradient[-1]
    hessian[covariance, covariance] += prior_products
    hessian[np.ix_(is_variance, is_variance)] /= 2
    _add_triangle_curvature(criterion, evaluation, hessian)
    hessian[smoothing, smoothing] = log_lambda_hessian

    slopes = np.ones(len(hessian))
    slopes[smoothing], second = criterion.smoothing.compute_log_derivatives(evaluation.parameters[smoothing])
    hessian *= slopes * slopes[:, None]
    hessian[smoothing, smoothing] += np.diag(second * evaluation.log_lambda_gradient)
    return Curvature((hessian + hessian.T) / 2, changes * slopes, changes[:, smoothing], log_lambda_hessian)


def _differentiate_at_constant_modes(
    criterion: LaplaceCriterion, evaluation: Evaluation
) -> tuple[Array, Array]:
    """Return the derivatives of the point, and those of the inner gradient at a constant score."""
    pattern, modes, count = criterion.plan.pattern, evaluation.modes, len(evaluation.parameters)
    changes, mixed = np.zeros((count, len(modes.point))), np.zeros((count, len(modes.spherical)))
    effects, scores = pattern.split_vectors(modes.spherical), pattern.split_vectors(modes.derivatives.score)
    for term in criterion.covariances.terms:
        entries = zip(term.rows, term.cols, term.compute_slopes(evaluation.parameters), strict=True)
        for index, (row, col, slope) in enumerate(entries, term.parameters.start):
            loading, column = term.loading[:, row] * slope, term.columns.start + col
            pattern.split_vectors(changes[index])[term.factor][:] = (
                loading[:, None] * effects[term.factor][column]
            )
            pattern.split_vectors(mixed[index])[term.factor][column] = -loading @ scores[term.factor]
    penalties = zip(criterion.smoothing.slices, evaluation.penalty_matrices, strict=True)
    for index, (part, matrix) in enumerate(penalties, criterion.covariances.size):
        mixed[index, pattern.size :][part] = matrix @ modes.spherical[pattern.size :][part]
    np.fill_diagonal(changes[criterion.variance_count :, len(modes.spherical) :], 1)
    return changes.T.copy(), mixed.T.copy()


def _add_triangle_curvature(criterion: LaplaceCriterion, evaluation: Evaluation, hessian: Array) -> None:
    """Add the gradient in L L' times the second derivatives of L L' in the entries of L.

    The second derivative of sinh is omitted. For a large variance the Hessian is then the mean of the
    observed and the expected one, for which the step in a balanced design is accurate to third order.
    """
    for term, gradient in zip(criterion.covariances.terms, evaluation.triangle_gradients, strict=True):
        doubled = gradient @ np.linalg.inv(term.build_triangle(evaluation.parameters))
        slopes = term.compute_slopes(evaluation.parameters)
        curvature = (
            (doubled + doubled.T)[np.ix_(term.rows, term.rows)] / 2 * (term.cols == term.cols[:, None])
        )
        hessian[term.parameters, term.parameters] += curvature * slopes * slopes[:, None]


def _compute_penalty_curvature(criterion: LaplaceCriterion, evaluation: Evaluation) -> Array:
    """Return diag(gradient) + (tr(S_i S_j) - tr(H^-1 S_i H^-1 S_j)) / 2."""
    slices, matrices = criterion.smoothing.slices, evaluation.penalty_matrices
    covariance = evaluation.spherical_covariance.corner
    scaled = [covariance[:, part] @ matrix for part, matrix in zip(slices, matrices, strict=True)]
    curvature = np.diag(evaluation.log_lambda_gradient)
    for i, j in product(range(len(slices)), repeat=2):
        overlap = np.vdot(matrices[i], matrices[j]) if slices[i] == slices[j] else 0.0
        curvature[i, j] += (overlap - np.vdot(scaled[i][slices[j]].T, scaled[j][slices[i]])) / 2
    return curvature
