"""Leverages, and the one-step effect of leaving out each row."""

from typing import NamedTuple

import numpy as np

from glmform.arrays import Array
from glmform.design import Matrix
from glmform.models import Block, Estimate, compute_residuals

MEASURES = ("hat", "cooks_distance", "rstandard", "rstudent", "dffits", "covratio")
FULL_LEVERAGE = 1 - 1e-9
"""A leverage above this equals 1 up to rounding."""


class WorkingQuantities(NamedTuple):
    """A block's rows in the last least-squares step. A row with a frequency stands for one of its copies."""

    matrix: Matrix
    eta: Array
    weights: Array
    """W = w mu'^2 / V."""
    scores: Array
    """w (y - mu) mu' / V."""


def compute_working_quantities(estimate: Estimate, block: Block) -> WorkingQuantities:
    """The working weights and scores: zero for rows of zero weight, and for those fitted in the limit."""
    matrix = block.matrix.materialize_block()
    eta = estimate.predictor.compute_fitted_eta(block, matrix)
    terms = estimate.family.row_terms(block.y, eta, estimate.link, False)
    prior, is_counted = 1.0 if block.weights is None else block.weights, np.isfinite(eta)
    if block.total_weight is not None:
        is_counted &= block.total_weight > 0
    weights, scores = (np.where(is_counted, prior * term, 0.0) for term in (terms.expected, terms.score))
    return WorkingQuantities(matrix, eta, weights, scores)


def compute_leverages(estimate: Estimate, rows: WorkingQuantities) -> Array:
    """h = W x'(X'WX)^-1 x."""
    hat = rows.weights * estimate.inverse_information.compute_row_variances(rows.matrix)
    return np.where((hat > FULL_LEVERAGE) | np.isinf(rows.weights), 1.0, hat)


class _DeletionQuantities(NamedTuple):
    """The quantities from which every influence measure is computed."""

    hat: Array
    remainder: Array
    """1 - h, or NaN where the row cannot be left out."""
    deviance: Array
    pearson: Array
    sigma: Array
    """The root of the deviance for each degree of freedom, without the row."""


def _get_residual_df(estimate: Estimate) -> float:
    """Return the degrees of freedom of the dispersion, which leave out separated rows."""
    if estimate.has_separation and not estimate.family.fixed_dispersion and estimate.dispersion > 0:
        return round(estimate.pearson / estimate.dispersion)
    return estimate.df_residual


def _compute_deletion_quantities(
    estimate: Estimate, block: Block, rows: WorkingQuantities
) -> _DeletionQuantities:
    hat = compute_leverages(estimate, rows)
    remainder = np.where(hat < 1, 1 - hat, np.nan)
    deviance, pearson = (
        compute_residuals(kind, block, rows.eta, estimate.family, estimate.link)
        for kind in ("deviance", "pearson")
    )
    if block.frequencies is not None:
        deviance, pearson = (np.where(block.frequencies > 0, r, 0.0) for r in (deviance, pearson))
    df = _get_residual_df(estimate) - 1 if _get_residual_df(estimate) > 1 else np.nan
    sigma = np.sqrt((estimate.deviance - deviance**2 / remainder) / df)
    return _DeletionQuantities(hat, remainder, deviance, pearson, sigma)


def compute_influence(estimate: Estimate, block: Block) -> Array:
    """A row of `MEASURES` for each of the block's, by R's definitions."""
    hat, remainder, deviance, pearson, sigma = _compute_deletion_quantities(
        estimate, block, compute_working_quantities(estimate, block)
    )
    phi, rank, df = estimate.dispersion, estimate.rank, _get_residual_df(estimate)
    cooks_distance = (pearson / remainder) ** 2 * hat / (phi * rank)
    rstandard = deviance / np.sqrt(phi * remainder)
    rstudent = np.sign(deviance) * np.sqrt(deviance**2 + hat * pearson**2 / remainder)
    if not estimate.family.fixed_dispersion:
        rstudent /= sigma
    deleted = deviance / (sigma * np.sqrt(remainder))
    dffits = deleted * np.sqrt(hat / remainder)
    covratio = 1 / (remainder * ((df - 1 + deleted**2) / df) ** rank)
    if block.total_weight is not None:
        covratio[block.total_weight == 0] = 1
    return np.array([hat, cooks_distance, rstandard, rstudent, dffits, covratio]).T


def compute_dfbetas(estimate: Estimate, block: Block) -> Array:
    """For each row, how far it moves each coefficient, in standard errors estimated without the row."""
    rows, covariance = compute_working_quantities(estimate, block), estimate.inverse_information
    deletion = _compute_deletion_quantities(estimate, block, rows)
    scaled_residuals = np.sqrt(rows.weights) * deletion.deviance / (deletion.remainder * deletion.sigma)
    scales = np.where(estimate.has_estimate, np.sqrt(covariance.compute_variances()), np.nan)
    # Multiplying by the root avoids the cancellation that collinear columns cause in V itself.
    changes = rows.matrix.multiply_coefficients(covariance.root).T @ covariance.root.T
    if covariance.diagonal.any():
        changes += (rows.matrix.select_sparse_rows(np.arange(block.size)) * covariance.diagonal).toarray()
    changes *= scaled_residuals[:, None]
    changes /= scales
    return changes
