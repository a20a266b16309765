"""The row blocks of a penalised fit, and the sums over one block that it needs."""

from dataclasses import dataclass, replace
from functools import partial
from operator import add

import numpy as np

from glmform.arrays import Array
from glmform.data.sources import Source
from glmform.design import DesignLayout, Gram, Matrix, assemble_transposed_product
from glmform.formula import Rows
from glmform.models.blocks import split_partition
from glmform.models.folds import Folds
from glmform.models.model import Model
from glmform.optimize import Block

# A gathered subset of the dense columns is multiplied faster than all of them below this fraction.
MAX_GATHERED_FRACTION = 0.3
# A block's rows times its pairs of predictors are limited, down to a minimum number of rows.
MAX_BLOCK_ENTRIES = 2**22
MIN_BLOCK_ROWS = 256


@dataclass(frozen=True, eq=False)
class FoldBlock:
    """Rows of positive weight with their folds. In a training set, the held-out rows have zero weight."""

    matrix: Matrix
    """With its dense columns centred, which keeps X'WX well conditioned."""
    y: Array
    weights: Array
    offset: Array | None
    folds: Array

    def hold_out(self, fold: int) -> FoldBlock:
        return replace(self, weights=self.weights * (self.folds != fold))

    def select_fold(self, fold: int) -> FoldBlock:
        return self.select_rows(self.folds == fold)

    def select_rows(self, is_selected: Array) -> FoldBlock:
        rows, matrix = np.flatnonzero(is_selected), self.matrix
        multipliers = [None if values is None else values[rows] for values in matrix.multipliers]
        codes = [code[rows] for code in matrix.codes]
        return FoldBlock(
            Matrix(matrix.layout, matrix.dense.take(rows, axis=1), codes, multipliers),
            self.y[rows],
            self.weights[rows],
            None if self.offset is None else self.offset[rows],
            self.folds[rows],
        )

    def compute_predictors(self, coefficients: Array) -> Array:
        """Return the K by n linear predictors from p by K `coefficients`."""
        matrix, used = self.matrix, np.flatnonzero(coefficients.any(axis=1))
        if matrix.layout.categorical_blocks:
            eta = np.array([matrix.multiply_coefficients(coef) for coef in coefficients.T])
        elif len(used) < MAX_GATHERED_FRACTION * len(coefficients):
            eta = coefficients[used].T.dot(matrix.dense[used])
        else:
            eta = matrix.multiply_coefficients(coefficients)
        if self.offset is not None:
            eta[0] += self.offset
        return eta


def compute_centers(model: Model) -> Array:
    """Return the weighted mean of each dense column other than the intercept, which must be column 0."""

    def sum_columns(block: Block) -> Array:
        dense, weights = block.matrix.materialize_block().dense, block.total_weight
        return dense.dot(np.ones(block.size) if weights is None else weights)

    centers = np.zeros(model.layout.width)
    centers[model.layout.dense_columns] = model.positive_weight_blocks.map_reduce(sum_columns, add)
    centers[0] = 0
    return centers / model.response_summary.totals.total_weight


def build_fold_blocks(
    model: Model, centers: Array, folds: Folds | None, predictor_count: int
) -> Source[FoldBlock]:
    """Return the model's rows, with `centers` subtracted from the columns."""
    block_rows = min(model.layout.block_rows, max(MAX_BLOCK_ENTRIES // predictor_count**2, MIN_BLOCK_ROWS))
    return model.rows.flat_map(partial(_build_partition_blocks, model.layout, block_rows, centers, folds))


def _build_partition_blocks(
    layout: DesignLayout, block_rows: int, centers: Array, folds: Folds | None, rows: Rows
) -> list[FoldBlock]:
    row_folds, blocks = np.zeros(rows.size, np.int16) if folds is None else folds.compute_folds(rows), []
    for row_range in split_partition(rows, block_rows):
        block, block_folds = row_range.build_block(layout), row_folds[row_range.start : row_range.stop]
        if (weights := block.total_weight) is not None:
            block, block_folds = block.drop_zero_weight_rows(), block_folds[weights > 0]
        matrix, weights = block.matrix.materialize_block(), block.total_weight
        matrix = replace(
            matrix, dense=np.subtract(matrix.dense, centers[layout.dense_columns, None], order="C")
        )
        weights = np.ones(block.size) if weights is None else weights
        blocks.append(FoldBlock(matrix, block.y, weights, block.offset, block_folds))
    return blocks


def multiply_transposed(matrix: Matrix, vectors: Array) -> Array:
    """Return (X'v)' for each row v of `vectors`."""
    return np.array(
        [assemble_transposed_product(matrix.layout, matrix.multiply_transposed(v)) for v in vectors]
    )


def sum_squared_columns(matrix: Matrix, weights: Array) -> Array:
    """Return the diagonal of X'WX."""
    layout, totals = matrix.layout, np.empty(matrix.layout.width)
    totals[layout.dense_columns] = np.einsum("ji,ji,i->j", matrix.dense, matrix.dense, weights)
    blocks = zip(layout.categorical_blocks, matrix.indicators, matrix.multipliers, strict=True)
    for block, indicators, multiplier in blocks:
        by_cell = indicators @ (weights if multiplier is None else weights * multiplier)
        totals[block.columns] = (block.transposed * block.transposed) @ by_cell
    return totals


def select_dense_layout(layout: DesignLayout, columns: Array) -> tuple[DesignLayout, Array]:
    """Return the layout without the dense columns outside `columns`, and the positions of those it keeps."""
    kept = np.flatnonzero(np.isin(layout.dense_columns, columns, kind="table"))
    products = layout.products and tuple(layout.products[index] for index in kept.tolist())
    return replace(layout, dense_columns=layout.dense_columns[kept], products=products), kept


def extract_submatrix(gram: Gram, layout: DesignLayout, left: Array, right: Array) -> Array:
    """Return the entries of X'WX for the ascending design columns `left` and `right`."""
    matrix, columns = gram.dense_block, layout.dense_columns if gram.is_in_order else gram.dense_indices
    if np.array_equal(left, columns) and np.array_equal(right, columns):
        return matrix
    if (is_used := np.isin(gram.absorbed_indices, np.union1d(left, right))).any():
        cross_block, columns = gram.cross_block[is_used], np.append(columns, gram.absorbed_indices[is_used])
        matrix = np.block([[matrix, cross_block.T], [cross_block, np.diag(gram.diagonal[is_used])]])
    positions = np.empty(layout.width, dtype=np.intp)
    positions[columns] = np.arange(len(columns))
    return matrix.take(positions[left], axis=0).take(positions[right], axis=1)
