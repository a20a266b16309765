"""The joint Wald test of linear hypotheses about the coefficients."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from scipy import linalg

from glmform.arrays import Array
from glmform.errors import GLMError, format_truncated_list, validate_choice
from glmform.inference.testing.distributions import HypothesisTests, compute_chi_square_tests, compute_f_tests
from glmform.inference.testing.hypothesis_parser import Hypotheses, parse_hypotheses
from glmform.inference.testing.methods import validate_wald_method
from glmform.inference.testing.wald import compute_wald_statistic
from glmform.models import FittedModel


def compute_linear_hypothesis_test(
    estimate: FittedModel, text: str | Sequence[str], test: Literal["Chisq", "F"] | None
) -> tuple[list[str], HypothesisTests]:
    """Return the normalized equations, and the Wald test that they all hold."""
    validate_choice("test", test, (None, "Chisq", "F"))
    validate_wald_method(estimate, "wald_test()", "Use drop1(), or anova() of two fits.")
    hypotheses = parse_hypotheses(text, estimate.parameters.names)
    _validate_estimated(hypotheses, estimate)
    contrast_matrix, values = _select_independent_equations(hypotheses)
    statistic, df = (
        np.array([compute_wald_statistic(estimate, contrast_matrix, values)]),
        np.array([len(values)]),
    )
    if np.isnan(statistic[0]):
        raise GLMError(
            "The covariance of these combinations is singular, negative or undefined, as with fewer clusters "
            "than equations, a perfect fit or no residual degrees of freedom. Test fewer at once."
        )
    denominator_df = estimate.compute_joint_degrees_of_freedom(contrast_matrix)
    if test == "Chisq" or (test is None and math.isinf(denominator_df)):
        return hypotheses.equations, compute_chi_square_tests(statistic, df)
    if math.isinf(denominator_df):
        denominator_df = estimate.cluster_count - 1 if estimate.cluster_count else estimate.df_residual
    return hypotheses.equations, compute_f_tests(statistic, df, denominator_df)


def _validate_estimated(hypotheses: Hypotheses, estimate: FittedModel) -> None:
    for index in np.flatnonzero(hypotheses.contrast_matrix.any(axis=0) & ~estimate.has_estimate):
        hint = (
            "It is aliased with other columns: leave it out."
            if estimate.aliased[index]
            else "It is not finite: use a likelihood-ratio test, or method='firth'."
        )
        raise GLMError(f"There is no estimate of {estimate.parameters.names[index]} to test. {hint}")


def _select_independent_equations(hypotheses: Hypotheses) -> tuple[Array, Array]:
    """Drop the equations that follow from the others, by QR factorization with column pivoting."""
    contrast_matrix, values, equations = hypotheses
    scaled = contrast_matrix[:, contrast_matrix.any(axis=0)]
    scaled = scaled / abs(scaled).max(axis=0)
    row_norms = np.linalg.norm(scaled, axis=1)
    scaled, scaled_values = scaled / row_norms[:, None], values / row_norms
    triangular, pivots = linalg.qr(scaled.T, mode="r", pivoting=True)
    independent = np.sort(pivots[: np.count_nonzero(abs(triangular.diagonal()) > 1e-10)])
    if len(independent) < len(values):
        implied_values = scaled @ np.linalg.lstsq(scaled[independent], scaled_values[independent])[0]
        if abs(implied_values - scaled_values).max() > 1e-8 * abs(scaled_values).max():
            raise GLMError(f"The hypotheses contradict each other: {format_truncated_list(equations)}.")
    return contrast_matrix[independent], values[independent]
