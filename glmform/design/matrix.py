"""A row block of the model matrix X, and the three products that a fit needs: Xb, X'v and X'WX.

X'v and X'WX are lists of sums by code, which add over blocks, and `gram.py` applies the contrasts once.
Products use `dot`, because `@` does not release the GIL when its result is small.
"""

import itertools
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import cast

import numpy as np
from scipy import sparse

from glmform.arrays import Array
from glmform.design.bases import BasisColumns
from glmform.design.dense import build_model_matrix
from glmform.design.layout import Code, DesignLayout, Product
from glmform.design.terms import Values

# Up to this many dense columns, products a column at a time are faster than BLAS's blocked product.
FEW_COLUMNS = 8
# Up to this many columns, `np.stack` transposes faster than a strided copy does.
MAX_STACKED_COLUMNS = 5
# A dense indicator costs as much as this many columns of the transpose that a sparse product needs.
CELL_COST = 3


@dataclass
class Matrix:
    """A materialized block. Dense columns beyond the layout's are numbered from the layout's width."""

    layout: DesignLayout
    dense: Array
    """One row for each dense column."""
    codes: Sequence[Array] = ()
    multipliers: Sequence[Array | None] = ()

    def multiply_coefficients(self, coef: Array) -> Array:
        """Return X b. For a matrix of coefficients, the result has one row for each of its columns."""
        layout = self.layout
        if not layout.categorical_blocks:
            return coef.T.dot(self.dense)
        product = np.dot(np.concatenate([coef[layout.dense_columns], coef[layout.width :]]).T, self.dense)
        for block, multiplier in zip(layout.categorical_blocks, self.multipliers, strict=True):
            by_cell = (block.contrasts @ coef[block.columns]).T
            product += _apply_multiplier(
                by_cell.take(self.codes[block.code], axis=-1, mode="wrap"), multiplier
            )
        return product

    def multiply_transposed(self, vector: Array) -> list[Array]:
        """Return the sums from which `assemble_transposed_product` builds X'v."""
        by_block = (
            [indicators @ vector for indicators in self.indicators] if self.layout.categorical_blocks else []
        )
        return [self.dense.dot(vector), *by_block]

    def compute_gram(self, weights: Array, signed: bool = False) -> list[Array]:
        """Return the sums for `assemble_gram`: dense by dense, each categorical block by dense, pairs."""
        if not self.layout.categorical_blocks:
            return self._multiply_by_dense(weights, signed)
        if 0 < len(self.dense) <= FEW_COLUMNS:
            sums = self._multiply_by_few_columns(weights)
        else:
            sums = self._multiply_by_dense(weights, signed)
        pairs = itertools.combinations_with_replacement(range(len(self.layout.categorical_blocks)), 2)
        return sums + [self._tabulate_weights(a, b, weights, sums[b + 1]) for a, b in pairs]

    def append_columns(self, directions: Array) -> Matrix:
        """Return the block with the derived columns X V appended, where V is `directions`."""
        # The terms cancel, so a small block uses extended precision.
        derived = self.multiply_coefficients(
            directions if self.layout.products is not None else directions.astype(np.longdouble)
        )
        return replace(self, dense=np.concatenate([self.dense, derived], dtype=float))

    def multiply_absolute(self, coef: Array) -> Array:
        """Return |X| |b|, the scale of the rounding error of X b."""
        blocks = tuple(
            replace(block, contrasts=cast("Array | sparse.csr_array", abs(block.contrasts)))
            for block in self.layout.categorical_blocks
        )
        multipliers = [None if multiplier is None else abs(multiplier) for multiplier in self.multipliers]
        return Matrix(
            replace(self.layout, categorical_blocks=blocks), abs(self.dense), self.codes, multipliers
        ).multiply_coefficients(abs(coef))

    def select_sparse_rows(self, rows: Array) -> sparse.csr_array:
        """Return the given `rows` as a sparse matrix with the model's columns."""
        layout = self.layout
        chunks = [sparse.csr_array(self.dense[: len(layout.dense_columns), rows].T)]
        for block, multiplier in zip(layout.categorical_blocks, self.multipliers, strict=True):
            chunk = sparse.csr_array(block.contrasts[self.codes[block.code][rows]])
            chunks.append(chunk if multiplier is None else chunk * multiplier[rows, None])
        order = np.concatenate(
            [layout.dense_columns, *(block.columns for block in layout.categorical_blocks)]
        )
        return sparse.hstack(chunks, format="csr")[:, np.argsort(order)]

    def _multiply_by_few_columns(self, weights: Array) -> list[Array]:
        weighted = self.dense * weights
        dense_block = np.empty((len(weighted), len(weighted)))
        for j, column in enumerate(weighted):
            dense_block[j, : j + 1] = dense_block[: j + 1, j] = self.dense[: j + 1].dot(column)
        by_row = _transpose_columns(weighted)
        return [dense_block, *(indicators @ by_row for indicators in self.indicators)]

    def _multiply_by_dense(self, weights: Array, signed: bool) -> list[Array]:
        # Scaling both sides by the root lets BLAS use the symmetry, at half the work.
        left, right = (weights, self.dense) if signed else (root := np.sqrt(weights), self.dense * root)
        dense_block = (right * left if signed else right).dot(right.T)
        if not self.layout.categorical_blocks:
            return [dense_block]
        cardinalities = self.layout.code_cardinalities
        if len(self.multipliers) == 1 and CELL_COST * cardinalities[0] <= len(right):
            indicators = self.codes[0] == np.arange(cardinalities[0])[:, None]
            return [dense_block, (indicators * _apply_multiplier(left, self.multipliers[0])).dot(right.T)]
        by_row, blocks = (
            np.ascontiguousarray(right.T),
            zip(self.layout.categorical_blocks, self.multipliers, strict=True),
        )
        return [
            dense_block,
            *(self._build_indicators(block.code, _apply_multiplier(left, m)) @ by_row for block, m in blocks),
        ]

    def _tabulate_weights(self, a: int, b: int, weights: Array, b_by_dense: Array) -> Array:
        """Return the table of weights by the codes of blocks a and b, or its diagonal for one code."""
        layout, multiplier = self.layout, self.multipliers[a]
        first, second = layout.categorical_blocks[a], layout.categorical_blocks[b]
        if first.code == second.code:
            if first.multiplier in (layout.products or ()):
                return b_by_dense[:, (layout.products or ()).index(first.multiplier)]
            return self.indicators[b] @ _apply_multiplier(weights, multiplier)
        shape = (layout.code_cardinalities[first.code], layout.code_cardinalities[second.code])
        cell = self.codes[first.code] * shape[1]
        cell += self.codes[second.code]
        table = build_indicator_matrix(cell, shape[0] * shape[1], self.multipliers[b]) @ _apply_multiplier(
            weights, multiplier
        )
        return table.reshape(shape)

    def _build_indicators(self, code: int, entries: Array | None) -> sparse.csc_array:
        return build_indicator_matrix(self.codes[code], self.layout.code_cardinalities[code], entries)

    @cached_property
    def indicators(self) -> list[sparse.csc_array]:
        """For each categorical block, the sparse matrix that sums a vector times the multiplier by code."""
        blocks = zip(self.layout.categorical_blocks, self.multipliers, strict=True)
        return [self._build_indicators(block.code, multiplier) for block, multiplier in blocks]


def build_indicator_matrix(codes: Array, cells: int, entries: Array | None = None) -> sparse.csc_array:
    """Return the sparse matrix that sums rows by code. Unlike `bincount`, its product releases the GIL."""
    # scipy's constructor takes as long as the product, and holds the GIL.
    matrix = copy(_build_indicator_template(cells, len(codes)))
    matrix.indices = codes.astype(matrix.indptr.dtype, copy=False)
    if entries is not None:
        matrix.data = entries
    return matrix


@lru_cache(maxsize=32)
def _build_indicator_template(cells: int, size: int) -> sparse.csc_array:
    pointers, ones = _build_pointers_and_ones(size)
    return sparse.csc_array((ones, np.zeros(size, np.intp), pointers), shape=(cells, size))


@lru_cache(maxsize=4)
def _build_pointers_and_ones(size: int) -> tuple[Array, Array]:
    return np.arange(size + 1), np.ones(size)


@dataclass(slots=True)
class StoredMatrix:
    """A block between passes: views of the data's columns, and small integer codes."""

    layout: DesignLayout
    size: int
    numbers: dict[tuple[int, int], Array]
    codes: list[Array]
    dense_matrix: Matrix | None = None
    bases: dict[int, BasisColumns] = field(default_factory=dict)
    """The spline variables by index, which are evaluated on each pass."""

    def materialize_block(self) -> Matrix:
        """Gather the block. Doing so on each pass brings it into cache and avoids a copy of all the data."""
        if self.dense_matrix is not None:
            return self.dense_matrix
        layout, numbers = self.layout, dict(self.numbers)
        dense = np.empty((len(layout.dense_columns), self.size))
        is_filled = np.zeros(len(dense), dtype=bool)
        for variable, basis in self.bases.items():
            out = None
            if rows := layout.dense_slices.get(variable):
                out, is_filled[rows] = dense[rows], True
            numbers |= {(variable, k): column for k, column in enumerate(basis.compute_columns(out))}
        products = [self._compute_product(numbers, product) for product in layout.products or ()]
        if is_filled.any():
            for index in np.flatnonzero(~is_filled):
                dense[index] = products[index]
        elif products:
            np.concatenate(products, out=dense.reshape(-1))
        multipliers = [
            self._compute_product(numbers, block.multiplier).astype(float, copy=False)
            if block.multiplier
            else None
            for block in layout.categorical_blocks
        ]
        return Matrix(layout, dense, [code.astype(np.intp) for code in self.codes], multipliers)

    def take(self, rows: Array) -> StoredMatrix:
        """Return the block of the rows at these indices."""
        dense_matrix = self.dense_matrix and Matrix(self.layout, self.dense_matrix.dense.take(rows, axis=1))
        numbers = {key: column.take(rows) for key, column in self.numbers.items()}
        bases = {variable: basis.select_rows(rows) for variable, basis in self.bases.items()}
        return StoredMatrix(
            self.layout, len(rows), numbers, [code.take(rows) for code in self.codes], dense_matrix, bases
        )

    @staticmethod
    def stack(blocks: Sequence[StoredMatrix]) -> StoredMatrix:
        """Concatenate the rows of several blocks."""
        layout, size = blocks[0].layout, sum(block.size for block in blocks)
        if layout.products is None:
            return StoredMatrix(
                layout, size, {}, [], Matrix(layout, np.hstack([b.materialize_block().dense for b in blocks]))
            )
        if any(block.bases.keys() != blocks[0].bases.keys() for block in blocks):
            blocks = [block._store_bases() for block in blocks]  # A small partition may store a spline.
        numbers = {key: np.concatenate([block.numbers[key] for block in blocks]) for key in blocks[0].numbers}
        codes = [np.concatenate(chunks) for chunks in zip(*(block.codes for block in blocks), strict=True)]
        bases = {key: BasisColumns.stack([block.bases[key] for block in blocks]) for key in blocks[0].bases}
        return StoredMatrix(layout, size, numbers, codes, bases=bases)

    def _store_bases(self) -> StoredMatrix:
        columns = {(index, k): x for index, basis in self.bases.items() for k, x in enumerate(basis)}
        return replace(self, numbers=self.numbers | columns, bases={})

    def _compute_product(self, numbers: dict[tuple[int, int], Array], product: Product) -> Array:
        if not product:
            return _build_pointers_and_ones(self.size)[1]
        result = numbers[product[0]]
        for key in product[1:]:
            result = np.multiply(result, numbers[key], dtype=float)
        return result


def store_matrix(layout: DesignLayout, values: Sequence[Values], size: int) -> StoredMatrix:
    """Return the block of the model matrix for these `values` of the variables."""
    if layout.products is None:
        return StoredMatrix(
            layout, size, {}, [], Matrix(layout, build_model_matrix(layout.terms, values, size).T)
        )
    products = itertools.chain(layout.products, (block.multiplier for block in layout.categorical_blocks))
    keys = [key for product in products for key in product]
    bases = {index: basis for index, _ in keys if isinstance(basis := values[index], BasisColumns)}
    numbers = {(index, column): values[index][column] for index, column in keys if index not in bases}
    codes = [
        _compute_joint_code(code, cells, values)
        for code, cells in zip(layout.codes, layout.code_cardinalities, strict=True)
    ]
    return StoredMatrix(layout, size, numbers, codes, bases=bases)


def _compute_joint_code(code: Code, cells: int, values: Sequence[Values]) -> Array:
    *faster, (slowest, _) = code
    joint = np.asarray(values[slowest])
    for variable, levels in reversed(faster):
        joint = joint.astype(np.min_scalar_type(cells - 1)) * levels
        np.add(joint, np.asarray(values[variable]), out=joint, casting="unsafe")
    return joint


def _transpose_columns(columns: Array) -> Array:
    """Return the C-contiguous transpose, which a sparse product needs."""
    is_stacked = 1 < len(columns) <= MAX_STACKED_COLUMNS
    return np.stack(list(columns), axis=1) if is_stacked else np.ascontiguousarray(columns.T)


def _apply_multiplier(vector: Array, multiplier: Array | None) -> Array:
    return vector if multiplier is None else vector * multiplier
