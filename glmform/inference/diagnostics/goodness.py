"""Score tests of the link function, and pseudo-R-squared."""

import math
import operator
from functools import partial

import numpy as np
from scipy import special

from glmform.arrays import Array
from glmform.design import assemble_transposed_product
from glmform.inference.diagnostics.dispersion import TestResult, compute_chi_square_test
from glmform.inference.diagnostics.influence import WorkingQuantities, compute_working_quantities
from glmform.models import GLM, Block, Estimate, Model, add_arrays


def compute_link_test(model: Model, estimate: Estimate) -> TestResult:
    """Return the score test for adding (X b)^2 (Pregibon 1980), or for proportions Stukel's (1988) test.

    It needs many rows, but not large counts. Where the dispersion is estimated it is an F test.
    """
    centred = _centre_coefficients(model, estimate)
    sums = model.positive_weight_blocks.map_reduce(
        partial(_sum_cross_products, estimate, centred), _add_nested_arrays
    )
    cross_products = np.array([assemble_transposed_product(model.layout, column) for column in sums]).T
    regression = estimate.inverse_information.multiply_vectors(cross_products)
    scores, information, squares = model.positive_weight_blocks.map_reduce(
        partial(_sum_scores, estimate, centred, regression), add_arrays
    )
    scales = np.sqrt(np.where(squares > 0, squares, 1))
    eigenvalues, eigenvectors = np.linalg.eigh(information / np.outer(scales, scales))
    is_positive = eigenvalues > max(1e-18, 1e-10 * eigenvalues.max())
    if not (df := int(is_positive.sum())):
        return TestResult(math.nan, 0, math.nan)
    statistic = float(
        np.sum((scores / scales @ eigenvectors[:, is_positive]) ** 2 / eigenvalues[is_positive])
    )
    if estimate.family.fixed_dispersion:
        return compute_chi_square_test(statistic, df)
    pearson, df_residual = estimate.pearson - statistic, estimate.df_test - df
    f = statistic / df / (pearson / df_residual) if pearson > 0 and df_residual > 0 else math.nan
    return TestResult(f, df, float(special.fdtrc(df, df_residual, f)))


def _centre_coefficients(model: Model, estimate: Estimate) -> Array:
    """Return b with any intercept set so that X b has mean zero, which leaves the test unchanged.

    A change of units shifts X b under the log link, and a large shift would cancel in its square.
    """
    coefficients = estimate.parameters.values.copy()
    if model.encoding.formula.intercept and not estimate.family.has_trials:
        coefficients[0] = 0
        total = model.positive_weight_blocks.map_reduce(
            lambda block: block.matrix.materialize_block().multiply_coefficients(coefficients).sum(),
            operator.add,
        )
        coefficients[0] = -total / model.response_summary.totals.rows
    return coefficients


def _add_nested_arrays(first: list[list[Array]], second: list[list[Array]]) -> list[list[Array]]:
    return list(map(add_arrays, first, second, strict=True))


def _build_added_columns(estimate: Estimate, centred: Array, block: Block) -> tuple[WorkingQuantities, Array]:
    """Return the working quantities, multiplied by the frequencies, and the columns under test.

    Pregibon's column leaves out the offset: with it, the test would depend on the units of the response.
    """
    rows = compute_working_quantities(estimate, block)
    if block.frequencies is not None:
        rows = rows._replace(weights=rows.weights * block.frequencies, scores=rows.scores * block.frequencies)
    if not estimate.family.has_trials:
        return rows, np.where(rows.weights > 0, rows.matrix.multiply_coefficients(centred), 0.0)[None] ** 2
    eta = np.where(rows.weights > 0, rows.eta - estimate.link(np.array([0.5])), 0.0)
    return rows, np.array([eta.clip(min=0), eta.clip(max=0)]) ** 2


@np.errstate(all="ignore")
def _sum_cross_products(estimate: Estimate, centred: Array, block: Block) -> list[list[Array]]:
    rows, added = _build_added_columns(estimate, centred, block)
    return [rows.matrix.multiply_transposed(rows.weights * column) for column in added]


@np.errstate(all="ignore")
def _sum_scores(estimate: Estimate, centred: Array, regression: Array, block: Block) -> list[Array]:
    """Return the score and information of the added columns' residuals on X, and their squared norms."""
    rows, added = _build_added_columns(estimate, centred, block)
    residuals = added - rows.matrix.multiply_coefficients(regression)
    return [residuals @ rows.scores, (residuals * rows.weights) @ residuals.T, added**2 @ rows.weights]


@np.errstate(all="ignore")
def compute_pseudo_r_squared(
    model: GLM, estimate: Estimate, null_deviance: float, loglik: float
) -> dict[str, float]:
    """Return the fraction of the deviance explained and, for a discrete family, the likelihood measures."""
    family, reduction = estimate.family, np.float64(null_deviance - estimate.deviance)
    measures = {"Deviance explained": reduction / null_deviance}
    if family.fixed_dispersion and family.discrete and math.isfinite(loglik):
        count: float = estimate.nobs
        if family.has_trials:
            # The likelihood of the individual trials does not depend on how they are grouped into rows.
            loglik = (
                model.positive_weight_blocks.map_reduce(_sum_saturated_trials, operator.add)
                - estimate.deviance / 2
            )
            count = model.response_summary.totals.total_weight
        null_loglik = loglik - reduction / 2
        if model.family.estimates_shape and math.isfinite(null_deviance):
            null_model = GLM.from_model(model.with_terms(()))
            null_loglik = np.float64(null_model.compute_log_likelihood(null_model.fit()))
        cox_snell = -np.expm1(2 * (null_loglik - loglik) / count)
        measures["McFadden"] = 1 - loglik / null_loglik
        measures["Cox-Snell"] = cox_snell
        measures["Nagelkerke"] = cox_snell / -np.expm1(2 * null_loglik / count)
    return {name: float(value) for name, value in measures.items()}


def _sum_saturated_trials(block: Block) -> float:
    """Return the Bernoulli log-likelihood of the trials when each row's probability is its proportion."""
    entropies = special.entr(block.y) + special.entr(1 - block.y)
    return -float(entropies.sum() if block.total_weight is None else entropies @ block.total_weight)
