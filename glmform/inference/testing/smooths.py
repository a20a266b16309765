"""Tests that a smooth is zero, which allow for its penalty.

Wood (2013), "On p-values for smooth components of an extended generalized additive model", Biometrika 100,
221-228; and for a smooth with no unpenalized part, "A simple test for random effects in regression models",
Biometrika 100, 1005-1010.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg

from glmform.arrays import Array
from glmform.inference.testing.distributions import HypothesisTests
from glmform.inference.testing.quadratic_forms import compute_quadratic_form_p
from glmform.models import Estimate
from glmform.models.additive import AdditiveEstimate

EIGENVALUE_TOLERANCE = 1e-13


class SmoothTest(NamedTuple):
    """`statistic` is on the chi-square scale, or on the F scale if the dispersion is estimated."""

    edf: float
    reference_df: float
    statistic: float
    p: float


def compute_smooth_test(estimate: AdditiveEstimate, smooth_numbers: Sequence[int]) -> SmoothTest:
    """Test the smooths at these positions in `encoding.smooths`, which must be of one term."""
    indices = np.concatenate([estimate.smooth_indices[number] for number in smooth_numbers])
    edf, df = max(float(estimate.edf[indices].sum()), 0.0), estimate.df_test
    is_finite = all(np.isfinite(matrix).all() for matrix in (estimate.covariance.root, *estimate.information))
    if not (estimate.information and is_finite and (estimate.has_estimate | estimate.aliased)[indices].all()):
        return SmoothTest(edf, math.nan, math.nan, math.nan)
    is_free = ~estimate.aliased[indices]
    if all(estimate.encoding.smooths[number].is_penalized.all() for number in smooth_numbers):
        rank, statistic, p = _test_variance_component(estimate, indices)
    else:
        information = linalg.block_diag(*(estimate.information[number] for number in smooth_numbers))
        rank = float(np.clip(estimate.reference_df[indices].sum(), 1, is_free.sum()))
        rank, statistic, p = _test_function(
            estimate, indices[is_free], information[np.ix_(is_free, is_free)], rank
        )
    return SmoothTest(edf, rank, statistic if math.isinf(df) else statistic / rank, p)


def replace_smooth_tests(
    estimate: Estimate, labels: Sequence[str], tests: HypothesisTests
) -> HypothesisTests:
    """Return the Wald `tests` of the terms in `labels`, with `compute_smooth_test` for each smooth term."""
    if not estimate.encoding.smooths:
        return tests
    results = np.array([tests.df, tests.statistic, tests.p])
    for row, label in enumerate(labels):
        if test := compute_term_test(estimate, label):
            results[:, row] = test[1:]
    return HypothesisTests(results[0], results[1], results[2], tests.denominator_df)


def compute_term_test(estimate: Estimate, label: str) -> SmoothTest | None:
    """Return the joint test of all the smooths of a term; None if the term is not a smooth."""
    if not isinstance(estimate, AdditiveEstimate):
        return None
    indices = estimate.parameters.term_indices.get(label, ())
    numbers = [number for number, own in enumerate(estimate.smooth_indices) if own[0] in indices]
    return compute_smooth_test(estimate, numbers) if numbers else None


def count_nominal_parameters(estimate: Estimate) -> float:
    """Return the number of parameters regardless of any penalty."""
    if isinstance(estimate, AdditiveEstimate):
        return super(AdditiveEstimate, estimate).count_parameters()
    return estimate.count_parameters()


def count_test_parameters(estimate: Estimate) -> float:
    """Return the number of parameters that a test between fits counts."""
    if isinstance(estimate, AdditiveEstimate):
        return estimate.count_test_parameters()
    return estimate.count_parameters()


def _test_function(
    estimate: AdditiveEstimate, indices: Array, information: Array, rank: float
) -> tuple[float, float, float]:
    """Return the rank, f' V_f^(r-) f and its p-value, for the fitted values f and a fractional rank r."""
    scales = np.sqrt(information.diagonal()).clip(1e-300)
    eigenvalues, vectors = np.linalg.eigh(information / scales / scales[:, None])
    values_root = (vectors * np.sqrt(eigenvalues.clip(0))).T * scales
    directions, deviations, _ = np.linalg.svd(
        values_root @ estimate.covariance.root[indices], full_matrices=False
    )
    rank = min(rank, int(np.count_nonzero(deviations**2 > EIGENVALUE_TOLERANCE * deviations[0] ** 2)))
    count, fraction = math.ceil(rank), rank % 1
    z = directions[:, :count].T @ values_root @ estimate.parameters.values[indices] / deviations[:count]
    statistic, weights, cross_term = float(z @ z), np.ones(count), 0.0
    if fraction:
        # The last two components have the matrix [[1, rho], [rho, nu]], which gives mean r and variance 2 r.
        statistic -= (1 - fraction) * z[-1] ** 2
        cross_term = 2 * math.sqrt(fraction * (1 - fraction) / 2) * z[-2] * z[-1]
        weights[-2:] = (1 + fraction + np.array([1, -1]) * math.sqrt(1 - fraction**2)) / 2
    # The sign of rho is arbitrary, so the p-values for both signs are averaged.
    p = [
        compute_quadratic_form_p(statistic + sign * cross_term, weights, estimate.df_test) for sign in (1, -1)
    ]
    return rank, statistic, sum(p) / 2


def _test_variance_component(estimate: AdditiveEstimate, indices: Array) -> tuple[float, float, float]:
    """Return the rank, b' V^-1 b and its p-value, for the coefficients b with Bayesian covariance V."""
    left, deviations, right = np.linalg.svd(estimate.covariance.root[indices], full_matrices=False)
    statistic = float(np.square(left.T @ estimate.parameters.values[indices] / deviations).sum())
    # Under the hypothesis Var(b) = V - V S V, where S omits the other random effects, which do vary.
    precision = estimate.prior_precision.copy()
    for smooth, own in zip(estimate.encoding.smooths, estimate.smooth_indices, strict=True):
        if not smooth.margins and own[0] not in indices:
            precision[own] = 0
    covariances = right @ estimate.covariance.root.T
    weights = np.linalg.eigvalsh(np.eye(len(right)) - covariances @ precision @ covariances.T)
    weights = weights[weights > EIGENVALUE_TOLERANCE]
    return max(len(weights), 1), statistic, compute_quadratic_form_p(statistic, weights, estimate.df_test)
