"""The normal equations D'WD a = b of several factors.

The largest factor has a diagonal block and is eliminated exactly. Conjugate gradients solve for the other
effects on the Schur complement S. The more iterations they need, the more is spent on preparing S, because
a weakly connected panel has a small second eigenvalue (Jochmans and Weidner 2019, Fixed-effect regressions
on network data).
"""

from enum import IntEnum
from functools import cached_property

import numpy as np
from scipy import sparse
lazy from scipy.sparse import csgraph
lazy from scipy.sparse.linalg import splu

from glmform.arrays import Array
from glmform.linalg.conjugate_gradients import IterativeSolution, Operator, solve_conjugate_gradients
from glmform.linalg.indicators import Indicators, Table, compute_agreement

# S is singular. These fractions of the diagonal of D'WD are added to it, and to its factorized copy.
RIDGE = 1e-13
FACTORIZATION_RIDGE = 1e-10
# S is formed if that takes at most this many multiplications for each row, or MIN_OPERATION_LIMIT.
MAX_OPERATIONS_PER_ROW = 30
MIN_OPERATION_LIMIT = 2e7
MAX_FACTORIZATION_OPERATIONS = 1e10
MIN_DENSE_FRACTION = 0.1
MIN_STAYER_FRACTION = 0.6
# After the first stage, small eigenvalues are likely, and a residual understates the error by their root.
THRESHOLD_REDUCTION = 1e-4


class Stage(IntEnum):
    """How S is applied and preconditioned."""

    ROWS = 0
    """Products pass over the rows, and the preconditioner is the diagonal of D'WD."""
    MERGED = 1
    """Rows with the same levels are merged, and the preconditioner is the diagonal of S."""
    FACTORIZED = 2
    """The preconditioner is a sparse factorization of S, if its fill-in is small enough."""


MAX_ITERATIONS = {Stage.ROWS: 60, Stage.MERGED: 400, Stage.FACTORIZED: 10_000}


def select_first_stage(indicators: Indicators) -> Stage:
    """Skip the first stage if most rows are stayers, like workers who seldom move among many firms."""
    codes, counts = indicators.codes, indicators.level_counts
    is_weak = len(codes) > 1 and counts[1] > MAX_ITERATIONS[Stage.ROWS]
    is_weak = is_weak and compute_agreement(codes[0], counts[0], codes[1]) > MIN_STAYER_FRACTION
    return Stage.MERGED if is_weak else Stage.ROWS


class IndicatorGram:
    """D'WD. A method's vectors are the columns of a matrix. A level of zero weight gets the effect 0."""

    def __init__(self, indicators: Indicators, weights: Array, stage: Stage = Stage.ROWS) -> None:
        self.indicators, self.weights, self.stage = indicators, weights, stage
        self.eliminated_count = indicators.level_counts[0]
        eliminated, self._diagonal = np.split(
            indicators.sum_by_level(weights)[:, None], [self.eliminated_count]
        )
        self.eliminated_inverse = _invert_positive(eliminated, 0.0)
        self._tables = indicators.build_cross_tables(weights)
        self._factors = range(1, len(indicators.codes))
        starts = indicators.starts - self.eliminated_count
        self._slices = {k: slice(starts[k], starts[k + 1]) for k in self._factors}

    def eliminate_first_factor(self, right_sides: Array) -> Array:
        """Return the right sides of the equations in S."""
        first, others = np.split(right_sides, [self.eliminated_count])
        return others - self._multiply_cross_transposed(first * self.eliminated_inverse)

    def restore_first_factor(self, right_sides: Array, others: Array) -> Array:
        """Return all the effects by back substitution, given those of the `others` factors."""
        first = (
            right_sides[: self.eliminated_count] - self._multiply_cross(others)
        ) * self.eliminated_inverse
        return np.concatenate([first, others])

    def multiply_schur(self, vectors: Array) -> Array:
        """Return S v."""
        if self.stage and self._is_schur_small:
            return _multiply_table(self.schur, vectors) + RIDGE * self._diagonal * vectors
        products = (1 + RIDGE) * self._diagonal * vectors
        products -= self._multiply_cross_transposed(self._multiply_cross(vectors) * self.eliminated_inverse)
        if self.stage:
            return products + _multiply_table(self._off_diagonal_block, vectors)
        for (a, b), table in self._tables.items():
            if a and b:
                products[self._slices[a]] += _multiply_table(table, vectors[self._slices[b]])
        return products

    def precondition(self, residuals: Array) -> Array:
        """Return an approximation of S^-1 r."""
        if self.stage is Stage.FACTORIZED and self._factorization is not None:
            return self._factorization(residuals)
        return residuals * (self._schur_diagonal_inverse if self.stage else self._diagonal_inverse)

    def run_iterations(
        self, multiply: Operator, precondition: Operator, right_sides: Array, thresholds: Array, floors: Array
    ) -> IterativeSolution:
        """Solve equations that are built on S, advancing `stage` whenever its iterations do not suffice.

        `thresholds` bound the squared preconditioned residuals, and `floors` are their rounding errors.
        """
        solution, residuals = np.zeros_like(right_sides), right_sides
        while True:
            bounds = np.maximum(thresholds * (THRESHOLD_REDUCTION if self.stage else 1), floors)
            change, converged = solve_conjugate_gradients(
                multiply, precondition, residuals, bounds, MAX_ITERATIONS[self.stage]
            )
            solution += change
            if converged or self.stage is Stage.FACTORIZED:
                return IterativeSolution(solution, converged)
            self.stage = Stage(self.stage + 1)
            residuals = right_sides - multiply(solution)

    def solve(self, right_sides: Array, thresholds: Array, floors: Array) -> IterativeSolution:
        """Return a solution of D'WD a = b."""
        reduced = self.eliminate_first_factor(right_sides)
        others, converged = self.run_iterations(
            self.multiply_schur, self.precondition, reduced, thresholds, floors
        )
        return IterativeSolution(self.restore_first_factor(right_sides, others), converged)

    @cached_property
    def schur(self) -> sparse.csr_array:
        """S as a sparse matrix."""
        scaled = sparse.diags_array(np.sqrt(self.eliminated_inverse[:, 0])) @ self._cross_block
        if self._is_cross_block_dense:
            scaled = scaled.toarray()
        product = sparse.csr_array(scaled.T @ scaled)
        return sparse.csr_array(sparse.diags_array(self._diagonal[:, 0]) + self._off_diagonal_block - product)

    def _multiply_cross(self, others: Array) -> Array:
        if self.stage:
            return _multiply_table(self._cross_block, others)
        products = np.zeros((self.eliminated_count, others.shape[1]))
        for k in self._factors:
            products += _multiply_table(self._tables[0, k], others[self._slices[k]])
        return products

    def _multiply_cross_transposed(self, first: Array) -> Array:
        if self.stage:
            return _multiply_table(self._cross_block.T, first)
        return np.concatenate(
            [first[:0], *(_multiply_table(self._tables[k, 0], first) for k in self._factors)]
        )

    @cached_property
    def _cross_block(self) -> sparse.csr_array:
        return sparse.hstack([_merge_entries(self._tables[0, k]) for k in self._factors], format="csr")

    @cached_property
    def _off_diagonal_block(self) -> sparse.csr_array:
        counts = self.indicators.level_counts
        upper = sparse.block_array(
            [
                [
                    _merge_entries(self._tables[a, b]) if a < b else sparse.csr_array((counts[a], counts[b]))
                    for b in self._factors
                ]
                for a in self._factors
            ],
            format="csr",
        )
        return upper + upper.T

    @property
    def _is_cross_block_dense(self) -> bool:
        row_count, column_count = self._cross_block.shape
        return (
            column_count <= row_count
            and self._cross_block.nnz > MIN_DENSE_FRACTION * row_count * column_count
        )

    @cached_property
    def _is_schur_small(self) -> bool:
        operation_count = np.square(np.diff(self._cross_block.indptr), dtype=float).sum()
        limit = max(MAX_OPERATIONS_PER_ROW * self.indicators.row_count, MIN_OPERATION_LIMIT)
        return bool(operation_count <= limit) or self._is_cross_block_dense

    @cached_property
    def _diagonal_inverse(self) -> Array:
        return _invert_positive(self._diagonal, 0.0)

    @cached_property
    def _schur_diagonal_inverse(self) -> Array:
        diagonal = self._diagonal - self._cross_block.power(2).T @ self.eliminated_inverse
        return _invert_positive(diagonal, 10 * RIDGE * self._diagonal)

    @cached_property
    def _factorization(self) -> Operator | None:
        if not self._is_schur_small:
            return None
        scales = np.sqrt(self._diagonal_inverse)
        scaling = sparse.diags_array(scales[:, 0])
        matrix = sparse.csr_array(
            scaling @ self.schur @ scaling + FACTORIZATION_RIDGE * sparse.eye_array(len(scales))
        )
        solve = _factorize_within_envelope(matrix)
        return None if solve is None else lambda residuals: scales * solve(scales * residuals)


def _invert_positive(values: Array, minimum: Array | float) -> Array:
    return np.divide(1.0, values, out=np.zeros_like(values), where=values > minimum + 1e-300)


def _multiply_table(table: Table, vectors: Array) -> Array:
    # scipy's product with a matrix pays only from about four columns, and drops an axis of length 1.
    if vectors.shape[1] >= 4:
        return (table @ vectors).reshape(-1, vectors.shape[1])
    return np.array([table @ vector for vector in vectors.T]).reshape(vectors.shape[1], table.shape[0]).T


def _merge_entries(table: Table) -> sparse.csr_array:
    """Sum the entries of each cell, without sorting if there are fewer cells than entries."""
    if table.shape[0] * table.shape[1] <= table.nnz:
        return sparse.csr_array(table.toarray())
    merged = sparse.csr_array(table, copy=True)
    merged.sum_duplicates()
    return merged


def _factorize_within_envelope(matrix: sparse.csr_array) -> Operator | None:
    """Factorize in reverse Cuthill-McKee order with dense rows last, or return None if that is too costly.

    The fill-in stays within the envelope (George and Liu 1981, chapter 4), which is narrow for the long
    chains of levels on which conjugate gradients are slow.
    """
    size, degrees = matrix.shape[0], np.diff(matrix.indptr)
    is_dense = degrees > 10 * degrees.mean() + 16
    others = np.flatnonzero(~is_dense)
    order = others[csgraph.reverse_cuthill_mckee(matrix[others][:, others], symmetric_mode=True)]
    order = np.concatenate([order, np.flatnonzero(is_dense)])
    permuted = matrix[order][:, order]
    first_columns = np.minimum.reduceat(permuted.indices, permuted.indptr[:-1])
    column_heights = np.cumsum(np.bincount(first_columns, minlength=size)) - np.arange(size)
    if np.square(column_heights, dtype=float).sum() > MAX_FACTORIZATION_OPERATIONS:
        return None
    factors = splu(permuted.tocsc(), "NATURAL", diag_pivot_thresh=0, options={"SymmetricMode": True})
    inverse_order = np.argsort(order)
    return lambda vectors: factors.solve(vectors[order])[inverse_order]
