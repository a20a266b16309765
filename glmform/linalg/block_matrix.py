"""Symmetric matrices with the sparsity of [Z X]'W[Z X], where Z belongs to grouping factors.

A factor with L levels and k columns for each level has k L consecutive indices, the level varying fastest.
The factors' indices come first, in order, and the dense indices last.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
from scipy import sparse

from glmform.arrays import Array

type FactorPair = tuple[int, int]
"""The indices (a, b) of two factors, with a <= b."""


@dataclass(frozen=True, eq=False)
class BlockPattern:
    """The positions of the nonzero blocks."""

    level_counts: tuple[int, ...]
    widths: tuple[int, ...]
    cells: dict[FactorPair, tuple[Array, Array]]
    """For a < b, the levels of a and of b in each combination that occurs."""

    @cached_property
    def slices(self) -> list[slice]:
        """The indices of each factor."""
        sizes = (width * count for width, count in zip(self.widths, self.level_counts, strict=True))
        return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]

    @cached_property
    def size(self) -> int:
        """The number of indices of all factors."""
        return self.slices[-1].stop if self.slices else 0

    @cached_property
    def pairs(self) -> list[FactorPair]:
        return [(a, a) for a in range(len(self.widths))] + list(self.cells)

    def get_levels(self, pair: FactorPair) -> tuple[Array, Array]:
        """Return the row level and the column level of each block of `pair`."""
        if pair[0] != pair[1]:
            return self.cells[pair]
        levels = np.arange(self.level_counts[pair[0]])
        return levels, levels

    def compute_indices(self, pair: FactorPair, starts: Sequence[int]) -> tuple[Array, Array]:
        """Return the row and the column of each entry of `pair`, if factor f begins at `starts[f]`."""
        rows, columns = (
            starts[factor] + self.level_counts[factor] * np.arange(self.widths[factor])[:, None] + levels
            for factor, levels in zip(pair, self.get_levels(pair), strict=True)
        )
        rows, columns = np.broadcast_arrays(rows[:, None], columns[None])
        return rows, columns

    def split_vectors(self, vectors: Array) -> list[Array]:
        """Return each factor's part of a vector as a k by L view, or of m columns as k by L m."""
        return [
            vectors[part].reshape(width, -1) for part, width in zip(self.slices, self.widths, strict=True)
        ]

    def multiply_factors(self, matrices: Sequence[Array], vectors: Array) -> Array:
        """Multiply each level's k entries of `vectors` by its factor's k by k matrix."""
        product = np.empty((self.size, *vectors.shape[1:]))
        parts = zip(matrices, self.split_vectors(vectors), self.split_vectors(product), strict=True)
        for matrix, part, result in parts:
            result[:] = matrix.dot(part)
        return product


@dataclass(slots=True)
class BlockMatrix:
    """A symmetric matrix, or its entries on a pattern."""

    pattern: BlockPattern
    blocks: dict[FactorPair, Array]
    """For each pair, k_a by k_b by the number of its blocks."""
    border: Array
    """The factors' indices by the dense indices."""
    corner: Array
    """The dense indices by the dense indices."""

    def multiply(self, vectors: Array) -> Array:
        """Return the product with the columns of `vectors`."""
        pattern, size = self.pattern, self.pattern.size
        head, tail = vectors[:size], vectors[size:]
        product = np.concatenate([self.border.dot(tail), self.border.T.dot(head) + self.corner.dot(tail)])
        shapes = [
            (k, count, vectors.shape[1])
            for k, count in zip(pattern.widths, pattern.level_counts, strict=True)
        ]
        inputs, outputs = (
            [array[part].reshape(shape) for part, shape in zip(pattern.slices, shapes, strict=True)]
            for array in (vectors, product)
        )
        for (a, b), block in self.blocks.items():
            for i, j in np.ndindex(block.shape[:2]):
                if a == b:
                    outputs[a][i] += block[i, j, :, None] * inputs[a][j]
                else:
                    table = sparse.coo_array((block[i, j], pattern.cells[a, b]), (shapes[a][1], shapes[b][1]))
                    outputs[a][i] += (table @ inputs[b][j]).reshape(shapes[a][1:])
                    outputs[b][j] += (table.T @ inputs[a][i]).reshape(shapes[b][1:])
        return product

    def transform(self, matrices: Sequence[Array], dense_matrix: Array) -> BlockMatrix:
        """Return T'MT, where T applies `matrices[f]` to each level of f and `dense_matrix` to the rest.

        Dense indices beyond the rows of `dense_matrix` are omitted.
        """
        width = len(dense_matrix)
        blocks = {
            (a, b): multiply_blocks(matrices[a].T, block, matrices[b])
            for (a, b), block in self.blocks.items()
        }
        border = self.border[:, :width].dot(dense_matrix)
        border = self.pattern.multiply_factors([matrix.T for matrix in matrices], border)
        corner = dense_matrix.T.dot(self.corner[:width, :width]).dot(dense_matrix)
        return BlockMatrix(self.pattern, blocks, border, corner)

    def scale(self, factor: float) -> BlockMatrix:
        blocks = {pair: block * factor for pair, block in self.blocks.items()}
        return BlockMatrix(self.pattern, blocks, self.border * factor, self.corner * factor)

    def add_identity(self, dense_count: int) -> None:
        """Add 1 to the diagonal, in place, for every factor and the first `dense_count` dense indices."""
        for factor, width in enumerate(self.pattern.widths):
            for column in range(width):
                self.blocks[factor, factor][column, column] += 1
        indices = np.arange(dense_count)
        self.corner[indices, indices] += 1


def multiply_blocks(left: Array, blocks: Array, right: Array) -> Array:
    """Return `left @ blocks[:, :, n] @ right` for every n."""
    if blocks.shape[:2] == (1, 1) and left.size == right.size == 1:
        return blocks * (left[0, 0] * right[0, 0])
    product = np.kron(left, right.T).dot(blocks.reshape(-1, blocks.shape[2]))
    return product.reshape(len(left), right.shape[1], -1)
