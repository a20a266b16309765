"""The sums over one block of rows from which `RowPasses` assembles derivatives."""

from dataclasses import dataclass
from itertools import combinations, combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from glmform.arrays import Array
from glmform.design import Matrix
from glmform.linalg.block_matrix import FactorPair
from glmform.models.laplace.coefficients import CoefficientBasis, load_matrix
from glmform.models.laplace.groups import GroupDesign, GroupedBlock, GroupStructure
from glmform.models.laplace.likelihood import LaplaceLikelihood, RowDerivatives
from glmform.optimize import Block

AUXILIARY_STEP = 1e-4
# Beyond this many columns, those of factors are multiplied by Z' as a sparse matrix.
MAX_DENSE_COLUMNS = 32

type Sums = dict[Any, Any]
"""Numbers, arrays and lists of arrays that add up over blocks."""


class LoadedBlock(NamedTuple):
    block: Block
    matrix: Matrix
    design: GroupDesign
    eta: Array


@dataclass(frozen=True, eq=False)
class PointEvaluator:
    """A point in the form that the blocks need. It is sent to the partitions, so it holds no rows."""

    likelihood: LaplaceLikelihood
    structure: GroupStructure
    basis: CoefficientBasis
    effects: list[Array]
    coefficients: Array
    auxiliary: Array

    def load_block(self, grouped: GroupedBlock) -> LoadedBlock:
        block, design = grouped.block, GroupDesign(self.structure, grouped)
        matrix = load_matrix(block, self.basis.directions)
        eta = matrix.multiply_coefficients(self.coefficients)
        if block.offset is not None:
            eta[0] += block.offset
        design.add_product(self.effects, eta[0])
        return LoadedBlock(block, matrix, design, eta)

    def get_stencils(self) -> list[tuple[Array, Array]]:
        """Return two shifts for each auxiliary parameter, within its bounds."""
        _, lower, upper = self.likelihood.get_auxiliary_range()
        steps = AUXILIARY_STEP * np.eye(len(lower))
        is_low, is_high = self.auxiliary - AUXILIARY_STEP < lower, self.auxiliary + AUXILIARY_STEP > upper
        return [
            (step, 2 * step) if low else (-step, -2 * step) if high else (step, -step)
            for step, low, high in zip(steps, is_low, is_high, strict=True)
        ]

    @np.errstate(all="ignore")
    def sum_inner(self, with_coefficients: bool, is_modified: bool, grouped: GroupedBlock) -> Sums:
        block, matrix, design, eta = loaded = self.load_block(grouped)
        deviance, score, information = self.likelihood.compute_row_derivatives(block, eta, self.auxiliary)
        weights = abs(information[0, 0]) if is_modified else information[0, 0]
        sums: Sums = {
            "deviance": deviance.sum(),
            "effect_score": design.multiply_transposed(score[0]),
            "blocks": design.compute_gram(weights),
        }
        if with_coefficients:
            sums["score", 0] = matrix.multiply_transposed(score[0])
            sums["corner", 0, 0] = matrix.compute_gram(weights, not weights.min(initial=0) >= 0)
            sums["border", 0] = self._compute_border(loaded, weights, 0)
        return sums

    @np.errstate(all="ignore")
    def sum_outer(self, request: OuterRequest, grouped: GroupedBlock) -> Sums:
        block, matrix, design, eta = loaded = self.load_block(grouped)
        rows = self.likelihood.compute_row_derivatives(block, eta, self.auxiliary)
        half_leverages = _compute_quadratic_forms(loaded, request) / 2
        slopes = half_leverages * self.likelihood.compute_information_slopes(block, eta, self.auxiliary, rows)
        sums: Sums = {"effect_slope": design.multiply_transposed(slopes[0])}
        for k in range(len(eta)):
            sums["slope", k] = matrix.multiply_transposed(slopes[k])
            if k >= request.first_predictor:
                sums["score", k] = matrix.multiply_transposed(rows.score[k])
            if k >= request.first_predictor and request.with_border:
                sums["border", k] = self._compute_border(loaded, rows.information[0, k], k)
        for j, k in combinations_with_replacement(range(len(eta)), 2):
            if request.with_corner and k >= request.first_predictor:
                weights = rows.information[j, k]
                sums["corner", j, k] = matrix.compute_gram(weights, not weights.min(initial=0) >= 0)
        if request.with_constant:
            sums["constant"] = self.likelihood.compute_constant(block, self.auxiliary)
        if len(self.auxiliary):
            sums |= self._sum_auxiliary(loaded, rows, half_leverages, sums["constant"])
        return sums

    @np.errstate(all="ignore")
    def sum_border_product(self, changes: list[Array], grouped: GroupedBlock) -> Sums:
        """Return X'W Z v for each predictor, where `changes` holds each factor's part of v."""
        block, matrix, design, eta = self.load_block(grouped)
        information = self.likelihood.compute_row_derivatives(block, eta, self.auxiliary).information[0]
        design.add_product(changes, by_row := np.zeros(block.size))
        return dict(enumerate(map(matrix.multiply_transposed, information * by_row)))

    def _sum_auxiliary(
        self, loaded: LoadedBlock, rows: RowDerivatives, half_leverages: Array, constant: float
    ) -> Sums:
        """Differentiate in the auxiliary parameters by three-point finite differences."""
        block, matrix, design, eta = loaded

        def compute_changes(shift: Array) -> tuple[float, Array, float]:
            shifted = self.likelihood.compute_row_derivatives(block, eta, self.auxiliary + shift)
            constant_change = self.likelihood.compute_constant(block, self.auxiliary + shift) - constant
            return (
                constant_change - float((shifted.deviance - rows.deviance).sum()) / 2,
                shifted.score - rows.score,
                float(half_leverages @ (shifted.information[0, 0] - rows.information[0, 0])),
            )

        stencils, sums = self.get_stencils(), dict[Any, Any]()
        changes = [(compute_changes(near), compute_changes(far)) for near, far in stencils]
        hessian = np.zeros((len(stencils), len(stencils)))
        for index, (shifts, (near, far)) in enumerate(zip(stencils, changes, strict=True)):
            a, b = shifts[0][index], shifts[1][index]
            score, slope = compute_slope(a, b, near[0], far[0]), compute_slope(a, b, near[2], far[2])
            cross = compute_slope(a, b, near[1], far[1])
            hessian[index, index] = 2 * (near[0] / a - far[0] / b) / (a - b)
            sums["auxiliary", index] = [score, slope, -design.multiply_transposed(cross[0])]
            sums |= {("cross", index, k): matrix.multiply_transposed(-cross[k]) for k in range(len(eta))}
        for i, j in combinations(range(len(stencils)), 2):
            mixed = compute_changes(stencils[i][0] + stencils[j][0])[0] - changes[i][0][0] - changes[j][0][0]
            hessian[i, j] = hessian[j, i] = mixed / (stencils[i][0][i] * stencils[j][0][j])
        return sums | {"auxiliary_information": -hessian}

    def _compute_border(self, loaded: LoadedBlock, weights: Array, predictor: int) -> Array:
        """Return Z'W X for the columns that `predictor` uses."""
        matrix, columns, width = loaded.matrix, self.basis.used_columns[predictor], self.basis.layout.width
        if not self.effects:
            return np.empty((0, len(columns)))
        rows: Array | sparse.csr_array
        if len(matrix.dense) == len(self.coefficients):
            rows = np.ascontiguousarray(matrix.dense[columns].T)
        elif len(columns) <= MAX_DENSE_COLUMNS:
            rows = np.ascontiguousarray(
                matrix.multiply_coefficients(np.eye(len(self.coefficients))[:, columns]).T
            )
        else:
            derived = matrix.dense[len(matrix.dense) + width - len(self.coefficients) :].T
            column_blocks = [matrix.select_sparse_rows(np.arange(len(weights))), sparse.csr_array(derived)]
            rows = sparse.hstack(column_blocks, format="csr")[:, columns]
        return loaded.design.compute_border(weights, rows)


class OuterRequest(NamedTuple):
    """The conditional covariance in the form that the blocks need, and which sums to compute."""

    blocks: dict[FactorPair, Array]
    root: Array
    """F such that F F' is the conditional covariance of predictor 0's coefficients."""
    border: Array
    """Twice the covariance between the effects and those coefficients, times the inverse of F'."""
    first_predictor: int
    with_border: bool
    with_corner: bool
    with_constant: bool


def _compute_quadratic_forms(loaded: LoadedBlock, request: OuterRequest) -> Array:
    """Return the conditional variance of each row's predictor 0."""
    variances = np.zeros(loaded.block.size)
    loaded.design.add_quadratic_forms(request.blocks, variances)
    if request.root.size:
        rows = loaded.matrix.multiply_coefficients(request.root)
        variances += np.einsum("pn,pn->n", rows, rows)
        loaded.design.add_bilinear_forms(request.border, rows, variances)
    return variances


def compute_slope[T: (float, Array)](a: float, b: float, change_at_a: T, change_at_b: T) -> T:
    """Return the derivative at 0 of the parabola through (0, 0) and the changes at `a` and `b`."""
    return (b / a * change_at_a - a / b * change_at_b) / (b - a)


def add_sums(first: Sums, second: Sums) -> Sums:
    return {
        key: [a + b for a, b in zip(value, second[key], strict=True)]
        if isinstance(value, list)
        else value + second[key]
        for key, value in first.items()
    }
