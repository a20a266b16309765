"""Check whether a smooth's basis dimension k is too small.

The rows are divided into more cells than the smooth has coefficients, and a score test asks whether the
residuals differ between the cells. If so, the covariates explain something that the basis cannot represent.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy import special

from glmform.arrays import Array
from glmform.design import BasisColumns, DesignLayout, Values, take_values
from glmform.formula.smooths.columns import Smooth
from glmform.models.additive.estimate import AdditiveEstimate
from glmform.models.blocks import RowRange, split_row_ranges
from glmform.models.laplace.likelihood import RowDerivatives
from glmform.models.model import Model
from glmform.optimize import Block, add_arrays

CELLS_PER_COLUMN = 3
MIN_ROWS_PER_CELL = 5
MAX_SAMPLE_ROWS = 50_000
SIGNIFICANCE_LEVEL = 1e-3

type RowEvaluator = Callable[[Block, Array], RowDerivatives]


@np.errstate(all="ignore")
def find_small_bases(model: Model, estimate: AdditiveEstimate, evaluate_rows: RowEvaluator) -> list[str]:
    """Return the labels of the smooths that leave a pattern in the residuals. `model` has group effects."""
    row_count = model.response_summary.totals.rows
    stride = math.ceil(row_count / MAX_SAMPLE_ROWS)
    checked = [
        (s, indices)
        for s, indices in zip(model.encoding.smooths, estimate.smooth_indices, strict=True)
        if s.margins
    ]
    if not checked:
        return []
    grids = [_build_grid(smooth, estimate.nobs) for smooth, _ in checked]
    task = partial(_sum_scores, model.layout, estimate, evaluate_rows, stride, [s for s, _ in checked], grids)
    labels = []
    for (smooth, indices), sums in zip(
        checked, split_row_ranges(model.rows, model.layout).map_reduce(task, add_arrays), strict=True
    ):
        scores, squares, information = sums[:, sums[2] > 0]
        if len(scores) > len(indices) + 1 and squares.sum() > 0:
            scores -= information * scores.sum() / information.sum()  # A constant is no part of the basis.
            # A cell's variance is the larger of its model-based and its empirical estimate.
            variances = np.maximum(information * squares.sum() / information.sum(), squares)
            df = len(scores) - estimate.edf[indices].sum() / stride
            if special.chdtrc(df, (scores**2 / variances).sum()) < SIGNIFICANCE_LEVEL:
                labels.append(smooth.label)
    return labels


def _build_grid(smooth: Smooth, observation_count: int) -> list[Array]:
    """Return the cells' inner boundaries for each covariate, which are distributed as its knots."""
    knots = [np.unique(row) for margin in smooth.margins for row in margin.knots]
    cell_count = min(CELLS_PER_COLUMN * len(smooth.columns), observation_count / MIN_ROWS_PER_CELL)
    probabilities = np.linspace(0, 1, math.ceil(cell_count ** (1 / len(knots))) + 1)[1:-1]
    return [np.quantile(values, probabilities) for values in knots]


@np.errstate(all="ignore")
def _sum_scores(
    layout: DesignLayout,
    estimate: AdditiveEstimate,
    evaluate_rows: RowEvaluator,
    stride: int,
    smooths: Sequence[Smooth],
    grids: Sequence[list[Array]],
    row_range: RowRange,
) -> list[Array]:
    """Return for each smooth the sums by cell of the scores, their squares, and the information."""
    block, selected = row_range.build_block(layout), slice(row_range.start, row_range.stop, stride)
    block = block.take(np.arange(0, block.size, stride)) if stride > 1 else block
    values = [take_values(variable, selected) for variable in row_range.rows.values]
    rows = evaluate_rows(
        block, estimate.compute_predictors(block, block.matrix.materialize_block(), is_fitted=True)
    )
    score, frequencies = rows.score[0], 1 if block.frequencies is None else block.frequencies
    terms = np.array([score, score**2 / frequencies, abs(rows.information[0, 0])])
    terms[:, ~np.isfinite(terms).all(axis=0)] = 0
    sums = []
    for smooth, grid in zip(smooths, grids, strict=True):
        basis, shape = values[smooth.term.variable], [len(boundaries) + 1 for boundaries in grid]
        assert isinstance(basis, BasisColumns)
        cells = np.ravel_multi_index(list(map(np.searchsorted, grid, basis.covariates, strict=True)), shape)
        multiplier = _get_multiplier(estimate, smooth, values)
        weighted = terms[0] * multiplier, terms[1] * multiplier**2, terms[2] * multiplier**2
        sums.append(np.array([np.bincount(cells, weights, math.prod(shape)) for weights in weighted]))
    return sums


def _get_multiplier(estimate: AdditiveEstimate, smooth: Smooth, values: Sequence[Values]) -> Array | float:
    if smooth.term.by is None:
        return 1.0
    by, levels = values[smooth.term.by], estimate.encoding.variables[smooth.term.by].levels
    return np.asarray(by[0] if levels is None else by == levels.index(smooth.level), dtype=float)
