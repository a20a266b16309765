"""Iterative trimming of rows with extreme leverage in the numeric columns.

Leverage is the diagonal of X (X'X)^-1 X' (Belsley, Kuh and Welsch 1980, section 2.1). It is computed
without working weights, so it does not depend on which local maximum a fit has reached.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from glmform.arrays import Array
from glmform.design import DesignLayout, Matrix, Numeric, assemble_gram
from glmform.design.terms import get_term_width
from glmform.linalg import Cholesky, Covariance
from glmform.optimize.block import Block, ResponseTotals, add_arrays, apply_weights, compute_response_totals
from glmform.optimize.problem import Problem

# A leverage is extreme above this multiple of the average, or above MIN_TOTAL_LEVERAGE.
LEVERAGE_MULTIPLE = 5.0
# Extreme rows are dropped if their leverages sum to this, as when they determine half of one coefficient.
MIN_TOTAL_LEVERAGE = 0.5
# One extreme row masks those that are less extreme, so the trimming is repeated.
MAX_ROUNDS = 4


def drop_high_leverage_rows(problem: Problem) -> Problem | None:
    """Return the problem without its rows of extreme leverage, or None if it has none."""
    layout = problem.layout
    is_numeric = [any(isinstance(variable, Numeric) for variable in term) for term in layout.terms]
    if not any(is_numeric):
        return None
    is_included = np.logical_or(is_numeric, [not term for term in layout.terms])
    columns = is_included.repeat([get_term_width(term) for term in layout.terms])
    if layout.categorical_blocks and not any(block.multiplier for block in layout.categorical_blocks):
        # The included columns are exactly the dense ones, so the passes can skip the factors.
        width = len(layout.dense_columns)
        layout, columns = DesignLayout((), width, np.arange(width), layout.products), np.ones(width, bool)
    trimmed = None
    for _ in range(MAX_ROUNDS):
        if (smaller := _trim_rows(trimmed or problem, layout, columns)) is None:
            break
        trimmed = smaller
    return trimmed


@dataclass(slots=True)
class _LeverageRule:
    """Classifies rows by their leverage in the columns of `layout`, given `inverse` = (X'X)^-1."""

    layout: DesignLayout
    inverse: Covariance
    threshold: float

    def sum_extreme_rows(self, block: Block) -> list[float]:
        """Return the total leverage and the number of the extreme rows."""
        leverages = self._compute_leverages(block)
        is_extreme = leverages > self.threshold
        total = apply_weights(leverages, block.frequencies)[is_extreme].sum()
        return [float(total), float(np.count_nonzero(is_extreme))]

    def drop_extreme_rows(self, block: Block) -> Block:
        is_extreme = self._compute_leverages(block) > self.threshold
        return block.take(np.flatnonzero(~is_extreme)) if is_extreme.any() else block

    @np.errstate(all="ignore")
    def _compute_leverages(self, block: Block) -> Array:
        matrix = _materialize_columns(self.layout, block)
        return self.inverse.add_root_variances(np.zeros(block.size), matrix.multiply_coefficients)


def _trim_rows(problem: Problem, layout: DesignLayout, columns: Array) -> Problem | None:
    gram_sums = problem.blocks.map_reduce(partial(_compute_unweighted_gram, layout), add_arrays)
    factorization = Cholesky(assemble_gram(layout, gram_sums), columns)
    threshold = min(LEVERAGE_MULTIPLE * factorization.rank / problem.totals.observations, MIN_TOTAL_LEVERAGE)
    rule = _LeverageRule(layout, factorization.compute_inverse(), threshold)
    total_leverage, row_count = problem.blocks.map_reduce(rule.sum_extreme_rows, add_arrays)
    if not total_leverage >= MIN_TOTAL_LEVERAGE or 2 * row_count > problem.totals.rows:
        return None
    blocks = problem.blocks.map(rule.drop_extreme_rows)
    totals = blocks.map_reduce(compute_response_totals, ResponseTotals.merge)
    return replace(problem, blocks=blocks, totals=totals, firth=False)


@np.errstate(all="ignore")
def _compute_unweighted_gram(layout: DesignLayout, block: Block) -> list[Array]:
    matrix = _materialize_columns(layout, block)
    if block.frequencies is None and not layout.categorical_blocks:
        return [matrix.dense.dot(matrix.dense.T)]
    return matrix.compute_gram(apply_weights(np.ones(block.size), block.frequencies))


def _materialize_columns(layout: DesignLayout, block: Block) -> Matrix:
    stored = block.matrix
    return replace(stored, layout=layout, codes=stored.codes if layout.codes else []).materialize_block()
