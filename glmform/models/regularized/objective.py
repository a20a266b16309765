"""The deviance of one training set and its derivatives, in standardised coefficients."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations_with_replacement
from operator import add
from typing import NamedTuple

import numpy as np

from glmform.arrays import Array
from glmform.data.sources import Source
from glmform.design import DesignLayout, Matrix, assemble_gram
from glmform.likelihoods import Likelihood
from glmform.models.regularized.blocks import (
    FoldBlock,
    extract_submatrix,
    multiply_transposed,
    select_dense_layout,
    sum_squared_columns,
)
from glmform.models.regularized.standardization import Standardization
from glmform.optimize import add_arrays
from glmform.optimize.active_set import HessianBuilder, SparseModel
from glmform.optimize.hessians import DenseHessian, Hessian, OperatorHessian
from glmform.optimize.penalized import QuadraticModel
from glmform.penalties import ShiftedInformation

type RowWeigher[T] = Callable[[T], tuple[Matrix, Array]]

# The Hessian on a working set is a matrix up to twice the number of rows, within these limits.
DENSE_HESSIAN_SIZES = (500, 3_000)


class BlockTerms(NamedTuple):
    """A block's matrix with its rows' weighted information, and its sums over the rows."""

    matrix: Matrix
    information: Array
    sums: list[Array | float]

    def get_sums(self) -> list[Array | float]:
        return self.sums

    def get_weighted_matrix(self) -> tuple[Matrix, Array]:
        return self.matrix, self.information


@dataclass(frozen=True, eq=False)
class RowLoss:
    """A likelihood with the range of its first predictor. It evaluates blocks at p by K coefficients."""

    likelihood: Likelihood
    eta_range: tuple[float, float] = (-math.inf, math.inf)
    uses_observed_information: bool = True
    has_constant_information: bool = False
    barrier_weight: float = 0.0
    """Adds -2 times this times the log of each row's distance from a finite end of `eta_range`."""

    @np.errstate(all="ignore")
    def compute_row_terms(self, block: FoldBlock, eta: Array, observed: bool) -> tuple[float, Array, Array]:
        """Return the block's deviance, and the unweighted K by n scores and K by K by n information."""
        count = len(eta)
        terms = self.likelihood.compute_row_terms(block.y, eta[0] if count == 1 else eta, observed)
        deviances, scores, information = terms.deviance, terms.score, terms.information
        if any(map(math.isfinite, self.eta_range)):
            deviances = np.where(
                (self.eta_range[0] <= eta[0]) & (eta[0] <= self.eta_range[1]), deviances, np.inf
            )
        for bound in filter(math.isfinite, self.eta_range) if self.barrier_weight else ():
            slack = eta[0] - bound
            deviances = deviances - 2 * self.barrier_weight * np.log(abs(slack))
            scores, information = (
                scores + self.barrier_weight / slack,
                information + self.barrier_weight / slack**2,
            )
        if not math.isfinite(deviance := block.weights.dot(deviances)):  # Perhaps from a held-out row.
            deviances, scores, information = (
                np.where(block.weights > 0, values, 0) for values in (deviances, scores, information)
            )
            deviance = block.weights.dot(deviances)
        shape = (count, count, len(block.y))
        if information.size == math.prod(shape):
            information = information.reshape(shape)
        else:
            information = np.broadcast_to(information, shape)
        return float(deviance), scores.reshape(shape[1:]), information

    @np.errstate(all="ignore")
    def sum_scores(self, coefficients: Array, block: FoldBlock) -> list[Array | float]:
        """Return the deviance, and the K by p score."""
        deviance, scores, _ = self.compute_row_terms(block, block.compute_predictors(coefficients), False)
        return [deviance, multiply_transposed(block.matrix, scores * block.weights)]

    @np.errstate(all="ignore")
    def compute_block_terms(self, coefficients: Array, block: FoldBlock) -> BlockTerms:
        """Return the results of `weigh_rows` and `sum_scores` from one evaluation."""
        eta = block.compute_predictors(coefficients)
        deviance, scores, information = self.compute_row_terms(block, eta, self.uses_observed_information)
        sums: list[Array | float] = [deviance, multiply_transposed(block.matrix, scores * block.weights)]
        return BlockTerms(block.matrix, information * block.weights, sums)

    def weigh_rows(self, coefficients: Array, block: FoldBlock) -> tuple[Matrix, Array]:
        """Return the block's matrix, and its rows' weighted K by K by n information."""
        eta = block.compute_predictors(coefficients)
        return block.matrix, self.compute_row_terms(block, eta, self.uses_observed_information)[
            2
        ] * block.weights


@dataclass(frozen=True, eq=False)
class TrainingObjective:
    """The unpenalised part of the objective. Each method makes one pass."""

    blocks: Source[FoldBlock]
    layout: DesignLayout
    loss: RowLoss
    standardization: Standardization
    row_count: int

    @property
    def keeps_row_weights(self) -> bool:
        """Whether a model stores its rows' information for the Hessian, which takes K^2 numbers a row."""
        return self.blocks.in_memory and self.standardization.shape[1] == 1

    @np.errstate(all="ignore")
    def evaluate_likelihood(self, coef: Array) -> SparseModel | None:
        """Return None where `coef` is invalid."""
        coefficients = self.standardization.scatter_coefficients(coef)
        if self.keeps_row_weights:
            terms = self.blocks.map(partial(self.loss.compute_block_terms, coefficients))
            deviance, scores = terms.map_reduce(BlockTerms.get_sums, add_arrays)
            build_hessian = partial(self._build_hessian, terms, BlockTerms.get_weighted_matrix)
        else:
            deviance, scores = self.blocks.map_reduce(partial(self.loss.sum_scores, coefficients), add_arrays)
            build_hessian = partial(self.build_hessian, coef)
        return build_sparse_model(coef, deviance, self.standardization.gather_scores(scores), build_hessian)

    def compute_information_diagonal(self, coef: Array) -> Array:
        weigh_rows = partial(self.loss.weigh_rows, self.standardization.scatter_coefficients(coef))
        return _compute_diagonal(self.blocks.map(weigh_rows), self.standardization)

    def is_matrix_free(self, size: int) -> bool:
        """Whether the Hessian of `size` coefficients is known only by its products."""
        layout, (lower, upper) = self.layout, DENSE_HESSIAN_SIZES
        coded_width = layout.width - len(layout.dense_columns) - len(layout.absorbed_columns)
        return size > min(max(2 * self.row_count, lower), upper) or coded_width > upper

    def build_hessian(self, coef: Array, indices: Array) -> Hessian:
        """Return the information at `coef` on the coefficients `indices`."""
        weigh_rows = partial(self.loss.weigh_rows, self.standardization.scatter_coefficients(coef))
        return self._build_hessian(self.blocks, weigh_rows, indices)

    def _build_hessian[T](self, blocks: Source[T], weigh_rows: RowWeigher[T], indices: Array) -> Hessian:
        selected = self.standardization.select_coefficients(indices)
        if not self.is_matrix_free(len(indices)):
            return DenseHessian(_compute_information(blocks, weigh_rows, self.layout, selected))
        weighted = blocks.map(weigh_rows)
        diagonal = _compute_diagonal(weighted, selected)
        return OperatorHessian(partial(_multiply_information, weighted, selected), diagonal)


def build_sparse_model(
    coef: Array, deviance: float, score: Array, build_hessian: HessianBuilder
) -> SparseModel | None:
    """Return None unless `deviance` and `score` are finite."""
    if not (math.isfinite(deviance) and np.isfinite(score).all()):
        return None
    return QuadraticModel(coef, deviance, score, ShiftedInformation(build_hessian, np.zeros(len(coef))))


def _compute_diagonal(weighted: Source[tuple[Matrix, Array]], selected: Standardization) -> Array:
    def sum_squares(block: tuple[Matrix, Array]) -> Array:
        matrix, information = block
        return np.array([sum_squared_columns(matrix, information[k, k]) for k in range(len(information))])

    return selected.gather_scores(weighted.map_reduce(sum_squares, add)) / selected.scales


def _multiply_information(
    weighted: Source[tuple[Matrix, Array]], selected: Standardization, vector: Array
) -> Array:
    """Return X'W(X v)."""
    direction = selected.scatter_coefficients(vector)

    def multiply_block(block: tuple[Matrix, Array]) -> Array:
        matrix, information = block
        return multiply_transposed(
            matrix, (information * matrix.multiply_coefficients(direction)).sum(axis=1)
        )

    return selected.gather_scores(weighted.map_reduce(multiply_block, add))


def _compute_information[T](
    blocks: Source[T], weigh_rows: RowWeigher[T], layout: DesignLayout, selected: Standardization
) -> Array:
    """Return X'WX on the selected coefficients, from one weighted Gram matrix for each pair of predictors."""
    starts = np.searchsorted(selected.predictors, np.arange(selected.shape[1] + 1))
    columns = np.split(selected.columns, starts[1:-1])
    pairs = list(combinations_with_replacement(np.unique(selected.predictors).tolist(), 2))
    # A predictor that is only an intercept, such as an ordinal threshold, needs X'w and no Gram matrix.
    is_constant = [layout.terms[:1] == ((),) and not indices.any() for indices in columns]
    reduced, kept = select_dense_layout(layout, selected.columns)

    def sum_products(block: T) -> list[list[Array]]:
        matrix, information = weigh_rows(block)
        submatrix = replace(matrix, layout=reduced, dense=matrix.dense[kept])
        return [
            list(multiply_transposed(matrix, information[k, m][None]))
            if is_constant[m]
            else submatrix.compute_gram(information[k, m], information[k, m].min(initial=0) < 0)
            for k, m in pairs
        ]

    sums = blocks.map_reduce(sum_products, lambda a, b: list(map(add_arrays, a, b, strict=True)))
    hessian = np.empty((starts[-1], starts[-1]))
    for (k, m), pair_sums in zip(pairs, sums, strict=True):
        first, second = slice(starts[k], starts[k + 1]), slice(starts[m], starts[m + 1])
        if is_constant[m]:
            hessian[first, second] = pair_sums[0][columns[k], None]
        else:
            gram = assemble_gram(reduced, pair_sums)
            hessian[first, second] = extract_submatrix(gram, reduced, columns[k], columns[m])
        if k != m:
            hessian[second, first] = hessian[first, second].T
    hessian *= np.outer(1 / selected.scales, 1 / selected.scales)
    return hessian
