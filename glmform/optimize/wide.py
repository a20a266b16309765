"""Column subset selection for a model with more columns than rows, by block Gram-Schmidt.

The rank is at most the number of rows n, so the columns that are not aliased are found from X itself and
fitted alone. That takes O(n^2 p) time, where X'WX and its factorization take O(p^3).
"""

from dataclasses import dataclass, replace

import numpy as np

from glmform.arrays import Array
from glmform.data.sources import MemorySource
from glmform.design import Numeric, store_matrix
from glmform.design.layout import plan_dense_layout
from glmform.linalg import ZERO_TOLERANCE, Covariance
from glmform.linalg.null_space import draw_combinations
from glmform.optimize.block import Block
from glmform.optimize.problem import Problem
from glmform.optimize.rank import ALIASING_TOLERANCE
from glmform.optimize.solution import Solution

# With fewer columns, the general rank detection is as fast.
MIN_COLUMN_COUNT = 100
PANEL_WIDTH = 64
# A column is orthogonalized again if its panel cancels all but this fraction of its norm.
REORTHOGONALIZATION_THRESHOLD = 1e-2


@dataclass(slots=True)
class ColumnReduction:
    """A `problem` on some `columns` of a wide one, with what is needed to map its solution back."""

    problem: Problem
    columns: Array
    aliased: Array
    matrix: Array
    """The wide model matrix, with its columns divided by `scales` to unit norm."""
    scales: Array
    independent: Array
    """The free columns among `columns`."""

    def reduce_coefficients(self, coef: Array) -> Array:
        """Return coefficients of `columns` with the same linear predictor as `coef`."""
        aliased_coef = np.where(self.aliased, coef, 0)[:, None]
        return (coef + self._express_in_independent_columns(aliased_coef)[:, 0])[self.columns]

    def expand_solution(self, solution: Solution) -> Solution:
        """Return the solution with an entry for every column of the wide problem."""
        sketch = None
        if self.aliased.any():
            sketch = draw_combinations(self.aliased / self.scales)
            sketch -= self._express_in_independent_columns(sketch)
            sketch[abs(sketch) * self.scales[:, None] < ZERO_TOLERANCE] = 0
        if solution.null_space_sketch is not None:
            sketch = self._expand_rows(solution.null_space_sketch) + (0 if sketch is None else sketch)
        covariance, separation = solution.covariance, solution.separation
        if separation is not None:
            separation = replace(
                separation,
                columns=self.columns[separation.columns],
                probes=self._expand_rows(separation.probes),
                direction=self._expand_rows(separation.direction),
            )
        return replace(
            solution,
            coef=self._expand_rows(solution.coef),
            aliased=self.aliased | self._expand_rows(solution.aliased),
            covariance=Covariance(self._expand_rows(covariance.root), self._expand_rows(covariance.diagonal)),
            null_space_sketch=sketch,
            separation=separation,
        )

    def _express_in_independent_columns(self, coef: Array) -> Array:
        """Return the coefficients of the independent columns that reproduce X @ `coef`."""
        scales, result = self.scales[:, None], np.zeros(coef.shape)
        q, r = np.linalg.qr(self.matrix[:, self.independent])
        result[self.independent] = np.linalg.solve(r, q.T @ (self.matrix @ (coef * scales)))
        return result / scales

    def _expand_rows(self, values: Array) -> Array:
        expanded = np.zeros((len(self.aliased), *values.shape[1:]), values.dtype)
        expanded[self.columns] = values
        return expanded


def is_problem_wide(problem: Problem, free: Array) -> bool:
    """Return whether `reduce_columns` applies. Penalties, and Firth's prior on fixed columns, need all."""
    dense_width = problem.layout.width - len(problem.layout.absorbed_columns)
    if dense_width <= max(problem.totals.rows, MIN_COLUMN_COUNT):
        return False
    return not problem.penalties and (not problem.firth or bool(free.all()))


def reduce_columns(problem: Problem, free: Array, fixed_coef: Array) -> ColumnReduction:
    """Keep the free columns that are not aliased, and those that are fixed at a value other than zero."""
    block = Block.stack(problem.blocks.collect_results(lambda block: block))
    matrix = block.matrix.materialize_block().select_sparse_rows(np.arange(block.size)).toarray()
    # Scaling by the largest entry first keeps the squares from overflowing.
    scales = abs(matrix).max(axis=0)
    scales[scales == 0] = 1
    scales *= np.maximum(np.linalg.norm(matrix / scales, axis=0), 1)
    normalized = matrix / scales
    independent = _select_independent_columns(normalized, np.flatnonzero(free))
    columns = np.union1d(independent, np.flatnonzero(fixed_coef))
    aliased = free.copy()
    aliased[independent] = False
    layout = plan_dense_layout(((Numeric(0, len(columns)),),))
    stored = store_matrix(layout, [tuple(matrix.T[columns])], block.size)
    reduced = replace(problem, blocks=MemorySource([replace(block, matrix=stored)]), layout=layout)
    return ColumnReduction(reduced, columns, aliased, normalized, scales, independent)


def _select_independent_columns(matrix: Array, candidates: Array) -> Array:
    """Return the `candidates` that earlier ones do not span. The columns have a norm of 1 or 0."""
    row_count, selected = len(matrix), list[int]()
    orthonormal = np.empty((row_count, row_count))
    for first in range(0, len(candidates), PANEL_WIDTH):
        columns, panel_start = candidates[first : first + PANEL_WIDTH], len(selected)
        panel = _orthogonalize_rows(matrix.T[columns], orthonormal[:panel_start])
        for column, vector in zip(columns, panel, strict=True):
            residual = _orthogonalize_rows(vector, orthonormal[panel_start : len(selected)])
            if (
                ALIASING_TOLERANCE
                < np.linalg.norm(residual)
                < REORTHOGONALIZATION_THRESHOLD * np.linalg.norm(vector)
            ):
                residual = _orthogonalize_rows(residual, orthonormal[: len(selected)])
            if (norm := np.linalg.norm(residual)) > ALIASING_TOLERANCE:
                orthonormal[len(selected)] = residual / norm
                selected.append(column)
            if len(selected) == row_count:
                return np.array(selected, dtype=np.intp)
    return np.array(selected, dtype=np.intp)


def _orthogonalize_rows(vectors: Array, orthonormal: Array) -> Array:
    """Classical Gram-Schmidt against the rows of `orthonormal`, applied twice for stability."""
    for _ in range(2):
        vectors = vectors - (vectors @ orthonormal.T) @ orthonormal
    return vectors
