"""Generalised variance inflation factors (Fox and Monette 1992)."""

import numpy as np
from scipy import linalg

from glmform.arrays import Array
from glmform.errors import GLMError, format_truncated_list
from glmform.models import Covariance, Estimate


def compute_variance_inflation(estimate: Estimate) -> Array:
    """For each term, det(V_term) det(V_others) / det(V), where V leaves out the intercept."""
    encoding, covariance = estimate.encoding, estimate.inverse_information
    if not estimate.has_estimate.all():
        names = [encoding.column_names[column] for column in np.flatnonzero(~estimate.has_estimate)]
        raise GLMError(
            f"Variance inflation is infinite: {format_truncated_list(names)} cannot be estimated, "
            "being aliased or separated. Drop or merge the terms or levels involved."
        )
    columns = np.arange(int(encoding.formula.intercept), len(encoding.column_names))
    if len(encoding.term_columns) < 2:
        return np.ones(len(encoding.term_columns))
    triangle, log_determinant = _factorize_covariance(covariance, columns)
    inverse_root = np.zeros((len(covariance.root), len(triangle)))
    inverse_root[columns[covariance.diagonal[columns] == 0]] = linalg.solve_triangular(
        triangle, np.eye(len(triangle))
    )

    def compute_log_complement_ratio(term: Array) -> float:
        if covariance.diagonal[term].any():
            return _factorize_covariance(covariance, np.setdiff1d(columns, term))[1] - log_determinant
        return _compute_log_determinant(
            _compute_triangular_factor(inverse_root[term])
        )  # That of the term's block of V^-1.

    terms = map(np.array, encoding.term_columns.values())
    return np.exp(
        [_factorize_covariance(covariance, term)[1] + compute_log_complement_ratio(term) for term in terms]
    )


def _factorize_covariance(covariance: Covariance, columns: Array) -> tuple[Array, float]:
    """Return the triangular factor of V[columns] given the absorbed columns, and log det V[columns]."""
    root, diagonal = covariance.root[columns], covariance.diagonal[columns]
    absorbed, absorbed_log_determinant = diagonal > 0, 0.0
    dense_root = root[~absorbed]
    if absorbed.any():  # Woodbury's identity avoids forming the absorbed factor's block.
        inner = _compute_triangular_factor(
            np.hstack([root[absorbed].T / np.sqrt(diagonal[absorbed]), np.eye(root.shape[1])])
        )
        absorbed_log_determinant = np.log(diagonal[absorbed]).sum() + _compute_log_determinant(inner)
        dense_root = linalg.solve_triangular(inner, dense_root.T, trans="T").T
    triangle = _compute_triangular_factor(dense_root)
    return triangle, absorbed_log_determinant + _compute_log_determinant(triangle)


def _compute_triangular_factor(root: Array) -> Array:
    """The triangular T with T'T = root root'."""
    return np.asarray(np.linalg.qr(root.T, mode="r"))


def _compute_log_determinant(triangle: Array) -> float:
    return float(2 * np.log(abs(triangle.diagonal())).sum())
