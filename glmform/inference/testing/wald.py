"""Wald tests and intervals for any `FittedModel`. On the boundary of the mean's range they are NaN."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from scipy import sparse

from glmform.arrays import Array
from glmform.errors import GLMWarning, emit_warning
from glmform.inference.covariances import compute_inverse_quadratic_form, transform_covariance
from glmform.inference.testing.context import FitContext
from glmform.inference.testing.distributions import HypothesisTests, compute_chi_square_tests, compute_f_tests
from glmform.models import Covariance, FittedModel, compute_critical_values
from glmform.models.column_spaces import compute_null_vectors
from glmform.models.protocols import ContrastMatrix

RANK_TOLERANCE = 1e-14
SANDWICH_RANK_TOLERANCE = 1e-7
"""A sandwich is factorized after squaring, so its root has half the significant digits."""


def build_selection_matrix(estimate: FittedModel, indices: Sequence[int] | Array) -> sparse.csr_array:
    """Return the contrast matrix whose rows select the parameters in `indices`."""
    count = len(indices)
    entries = (np.ones(count), np.asarray(indices, dtype=np.intp), np.arange(count + 1))
    return sparse.csr_array(entries, shape=(count, len(estimate.parameters.names)))


def compute_wald_intervals(estimate: FittedModel, level: float) -> Array:
    """Return the lower and upper limit b -+ q se of each parameter."""
    estimates = estimate.parameters.estimates
    df = estimate.compute_degrees_of_freedom(build_selection_matrix(estimate, np.arange(len(estimates))))
    margins = compute_critical_values(level, df) * estimate.compute_standard_errors()
    return estimates[:, None] + np.outer(margins, math.nan if estimate.on_boundary else 1) * [-1, 1]


def compute_wald_statistic(
    estimate: FittedModel, contrast_matrix: ContrastMatrix, values: Array | float = 0.0
) -> float:
    """Return (L b - c)' (L V L')^-1 (L b - c), or NaN unless L V L' is positive definite."""
    differences = contrast_matrix @ estimate.parameters.values - values
    covariance = transform_covariance(estimate.covariance, contrast_matrix)
    return _compute_quadratic_form(estimate, differences, covariance)


def _compute_quadratic_form(estimate: FittedModel, values: Array, covariance: Covariance) -> float:
    tolerance = SANDWICH_RANK_TOLERANCE if estimate.robust else RANK_TOLERANCE
    return math.nan if estimate.on_boundary else compute_inverse_quadratic_form(values, covariance, tolerance)


def compute_wald_tests(statistic: Array, df: Array, denominator_df: Array | float) -> HypothesisTests:
    """Return chi-square tests if the denominator degrees of freedom are infinite, and otherwise F tests."""
    if np.isinf(denominator_df).all():
        return compute_chi_square_tests(statistic, df)
    return compute_f_tests(statistic, df, denominator_df)


def compute_nested_wald_tests(fit: FitContext, hypotheses: Iterable[tuple[Array, Array]]) -> HypothesisTests:
    """Test that some parameters are zero, given that others are, for each pair of such index arrays.

    The statistic is the difference of two Wald statistics. The rows are read only if a column is aliased.
    """
    estimate = fit.estimate
    has_null_space = estimate.aliased.any() and estimate.has_capability("plain_glm")
    null_space = compute_null_vectors(fit.get_model()) if has_null_space else None
    results = []
    for tested, excluded in hypotheses:
        joint_statistic, joint_df = _test_parameters(fit, np.append(tested, excluded), null_space)
        excluded_statistic, excluded_df = _test_parameters(fit, excluded, null_space)
        selection = build_selection_matrix(estimate, tested[estimate.has_estimate[tested]])
        denominator_df = estimate.compute_joint_degrees_of_freedom(selection)
        results.append((joint_statistic - excluded_statistic, joint_df - excluded_df, denominator_df))
    statistic, df, denominator_dfs = np.reshape(results, (-1, 3)).T
    if estimate.robust and not estimate.has_separation and np.isnan(statistic).any():
        emit_warning(
            GLMWarning(
                "Some tests are left blank, because the sandwich covariance of their coefficients is not "
                "positive definite, as with few clusters or several cluster dimensions. Test fewer "
                "coefficients with wald_test()."
            )
        )
    return compute_wald_tests(statistic.clip(0), df, denominator_dfs if results else estimate.df_test)


def _test_parameters(
    fit: FitContext, indices: Array, null_space: tuple[Array, Array] | None
) -> tuple[float, int]:
    """Return the statistic and degrees of freedom of the hypothesis that some parameters are unnecessary."""
    estimate, full = fit.estimate, fit.estimate.covariance
    if null_space is None:
        indices = indices[~estimate.aliased[indices]]
    values = estimate.parameters.values[indices]
    covariance = Covariance(full.root[indices], full.diagonal[indices], full.subtracted)
    if null_space is not None and null_space[0][indices].any():
        # Only the functions of these parameters that are orthogonal to the null space are estimable.
        null_vectors, column_norms = null_space
        left_vectors, singular_values, _ = np.linalg.svd(null_vectors[indices])
        estimable = left_vectors[:, np.count_nonzero(singular_values > 1e-7) :].T * column_norms[indices]
        values, covariance = estimable @ values, transform_covariance(covariance, estimable)
    if estimate.separation is not None and np.isin(indices, estimate.separation.columns).any():
        return math.nan, len(values)
    return _compute_quadratic_form(estimate, values, covariance), len(values)
