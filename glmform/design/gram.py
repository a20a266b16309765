"""Assembly of X'v and X'WX from sums by code, by applying the contrasts."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from glmform.arrays import Array
from glmform.design.layout import CategoricalBlock, DesignLayout

_NO_COLUMNS = np.empty(0, dtype=np.intp)
_NO_ENTRIES = np.empty(0)


@dataclass(slots=True)
class Gram:
    """X'WX as a block arrowhead matrix: the absorbed factor's block is diagonal and is stored as a vector."""

    absorbed_indices: Array
    """The absorbed factor's columns, if there is one."""
    dense_indices: Array
    """The other columns, in the order of `dense_block`."""
    diagonal: Array
    """The absorbed columns times themselves."""
    cross_block: Array
    """The absorbed columns times the others."""
    dense_block: Array
    """The other columns times themselves."""
    is_in_order: bool = False
    """Whether `dense_block` is the whole matrix, in the order of the columns."""

    @property
    def width(self) -> int:
        return len(self.absorbed_indices) + len(self.dense_indices)

    def get_diagonal(self) -> Array:
        """Return the diagonal, in the order of the columns."""
        if self.is_in_order:
            return self.dense_block.diagonal()
        norms = np.empty(self.width)
        norms[self.absorbed_indices], norms[self.dense_indices] = self.diagonal, self.dense_block.diagonal()
        return norms

    def multiply_vectors(self, vectors: Array) -> Array:
        """Return X'WX V, for a matrix V with a row for each column of X."""
        top, bottom = vectors[self.absorbed_indices], vectors[self.dense_indices]
        product = np.empty(vectors.shape)
        product[self.absorbed_indices] = self.diagonal[:, None] * top + self.cross_block @ bottom
        product[self.dense_indices] = self.cross_block.T @ top + self.dense_block @ bottom
        return product

    def scale_by(self, factor: float) -> Gram:
        return Gram(
            self.absorbed_indices,
            self.dense_indices,
            self.diagonal * factor,
            self.cross_block * factor,
            self.dense_block * factor,
        )

    def add_submatrix(self, columns: Array, matrix: Array) -> Gram:
        """Return X'WX plus a symmetric `matrix` on `columns`. A one-dimensional `matrix` is a diagonal."""
        if matrix.ndim == 1:
            extra = np.zeros(self.width)
            extra[columns] = matrix
            return self._add_diagonal(extra)
        indices = np.full(self.width, -1)
        indices[self.dense_indices] = np.arange(len(self.dense_indices))
        if (indices[columns] < 0).any():
            raise ValueError("A penalty on the columns of an absorbed factor must be diagonal.")
        dense_block = self.dense_block.copy()
        dense_block[np.ix_(indices[columns], indices[columns])] += matrix
        return Gram(self.absorbed_indices, self.dense_indices, self.diagonal, self.cross_block, dense_block)

    def add_to_last_columns(self, values: Array) -> Gram:
        """Return the matrix with `values` added to its last columns, and symmetrically to its last rows."""
        is_last = self.dense_indices >= self.width - values.shape[1]
        cross_block, dense_block = self.cross_block.copy(), self.dense_block.copy()
        cross_block[:, is_last] += values[self.absorbed_indices]
        dense_block[:, is_last] += values[self.dense_indices]
        dense_block[is_last] = dense_block[:, is_last].T
        return Gram(self.absorbed_indices, self.dense_indices, self.diagonal, cross_block, dense_block)

    def _add_diagonal(self, extra: Array) -> Gram:
        """Return X'WX + diag(extra)."""
        dense_block = self.dense_block + np.diag(extra[self.dense_indices])
        return Gram(
            self.absorbed_indices,
            self.dense_indices,
            self.diagonal + extra[self.absorbed_indices],
            self.cross_block,
            dense_block,
        )


def assemble_transposed_product(layout: DesignLayout, sums: Sequence[Array]) -> Array:
    """Return X'v, from the sum over row blocks of `Matrix.multiply_transposed`."""
    if not layout.categorical_blocks:
        return sums[0]
    dense = _get_dense_columns(layout, len(sums[0]))
    totals = np.empty(layout.width + len(dense) - len(layout.dense_columns))
    totals[dense] = sums[0]
    for block, by_cell in zip(layout.categorical_blocks, sums[1:], strict=True):
        totals[block.columns] = block.transposed @ by_cell
    return totals


def assemble_gram(layout: DesignLayout, sums: Sequence[Array]) -> Gram:
    """Return X'WX, from the sum over row blocks of `Matrix.compute_gram`."""
    blocks, count = layout.categorical_blocks, len(layout.categorical_blocks)
    if not blocks:
        return Gram(_NO_COLUMNS, np.arange(len(sums[0])), _NO_ENTRIES, sums[0][:0], sums[0], True)
    tables = dict(
        zip(itertools.combinations_with_replacement(range(count), 2), sums[count + 1 :], strict=True)
    )
    unabsorbed_count = count - layout.has_absorbed_factor

    def build_band(b: int) -> Array:
        """Return block b's columns times the dense columns and the unabsorbed blocks up to b."""
        crossed = [
            _apply_contrasts(blocks[b], tables[a, b].T, blocks[a])
            for a in range(min(b + 1, unabsorbed_count))
        ]
        return np.hstack([blocks[b].transposed @ sums[b + 1], *crossed])

    dense_indices = np.concatenate(
        [_get_dense_columns(layout, len(sums[0])), *(p.columns for p in blocks[:unabsorbed_count])]
    )
    dense_block = _assemble_symmetric(
        [sums[0], *map(build_band, range(unabsorbed_count))], len(dense_indices)
    )
    if not layout.has_absorbed_factor:
        return Gram(_NO_COLUMNS, dense_indices, _NO_ENTRIES, dense_block[:0], dense_block)
    diagonal = blocks[-1].transposed @ tables[unabsorbed_count, unabsorbed_count]
    return Gram(blocks[-1].columns, dense_indices, diagonal, build_band(unabsorbed_count), dense_block)


def _get_dense_columns(layout: DesignLayout, count: int) -> Array:
    derived = layout.width + np.arange(count - len(layout.dense_columns))
    return np.concatenate([layout.dense_columns, derived])


def _apply_contrasts(left: CategoricalBlock, table: Array, right: CategoricalBlock) -> Array:
    """Return C_left' T C_right, where a one-dimensional table T is a diagonal."""
    product: Any
    if table.ndim == 1:
        product = left.transposed @ (right.contrasts * table[:, None])
    else:
        product = (right.transposed @ (left.transposed @ table).T).T
    return product if isinstance(product, np.ndarray) else product.toarray()


def _assemble_symmetric(bands: list[Array], size: int) -> Array:
    """Return the symmetric matrix whose rows, up to and including each diagonal block, are the `bands`."""
    matrix = np.empty((size, size))
    for build_band in bands:
        height, end = build_band.shape
        matrix[end - height : end, :end] = build_band
        matrix[: end - height, end - height : end] = build_band[:, : end - height].T
    return matrix
