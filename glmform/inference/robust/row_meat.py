"""The heteroskedasticity-consistent meat of independent rows (MacKinnon and White 1985)."""

import operator
from functools import partial, reduce

import numpy as np

from glmform.errors import GLMError
from glmform.inference.diagnostics.influence import (
    FULL_LEVERAGE,
    compute_leverages,
    compute_working_quantities,
)
from glmform.inference.robust.meat import Meat
from glmform.inference.robust.whitening import Whitener, split_block
from glmform.models import Block, Estimate, Model


def compute_row_meat(model: Model, estimate: Estimate, whitener: Whitener, leverage_power: float) -> Meat:
    """Return the meat of independent rows, with each score divided by (1 - h)^`leverage_power`."""
    compute_meat = partial(_compute_chunk_meat, estimate, whitener, leverage_power)
    meat = model.positive_weight_blocks.map_reduce(
        lambda block: reduce(
            Meat.merge, (compute_meat(chunk) for chunk, _ in split_block(block, whitener.dense_count))
        ),
        Meat.merge,
    )
    if leverage_power and not np.isfinite(meat.trace):
        rows = model.format_row_labels(
            lambda block: compute_leverages(estimate, compute_working_quantities(estimate, block)) == 1
        )
        raise GLMError(f"HC2 and HC3 are undefined, because the leverage is 1 in {rows}. Use robust('HC1').")
    return meat


@np.errstate(all="ignore")
def _compute_chunk_meat(estimate: Estimate, whitener: Whitener, leverage_power: float, block: Block) -> Meat:
    if leverage_power:
        working = compute_working_quantities(estimate, block)
        matrix, scores = working.matrix, working.scores[None]
    else:
        matrix = block.matrix.materialize_block()
        scores = estimate.compute_row_scores(block, matrix)
    frequencies = 1.0 if block.frequencies is None else block.frequencies.astype(float)
    coordinates, total_scores = whitener.whiten_dense(matrix), scores * frequencies
    gradient = np.append(
        sum(map(operator.matmul, coordinates, total_scores, strict=True)),
        whitener.whiten_absorbed(matrix, total_scores).sum(axis=0) if whitener.level_coordinates else [],
    )
    scores = scores * np.sqrt(frequencies)
    if leverage_power:
        variances = np.einsum("ij,ij->j", coordinates[0], coordinates[0]) + matrix.multiply_coefficients(
            whitener.bread.diagonal
        )
        leverages = working.weights * variances
        scores /= np.where(leverages > FULL_LEVERAGE, np.nan, 1 - leverages) ** leverage_power
    dense = reduce(operator.iadd, map(operator.imul, coordinates, scores, strict=True))
    return Meat.from_scores(dense.T, whitener.whiten_absorbed(matrix, scores), gradient)
