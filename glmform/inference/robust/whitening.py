"""Coordinates in which the bread of the sandwich is the identity.

With the inverse information B B' and Z = X B, the sandwich is B (sum of u u') B' for the whitened scores
u = z s. Working with Z avoids the cancellation that collinear columns cause in a product of three matrices.
B has a dense part, and a diagonal part for an absorbed factor, whose coordinates stay sparse.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from glmform.arrays import Array
from glmform.design import DesignLayout, Matrix
from glmform.models import Block, Covariance, ParameterTable

MAX_CHUNK_ENTRIES = 2**21


class Whitener:
    """The map from design rows to whitened coordinates, for each linear predictor."""

    def __init__(self, bread: Covariance, parameters: ParameterTable, layout: DesignLayout) -> None:
        predictors = range(parameters.predictor_count)
        self.bread = bread
        self.dense_count = bread.root.shape[1]
        self.absorbed_indices = np.flatnonzero(bread.diagonal)
        self.absorbed_scales = np.sqrt(bread.diagonal[self.absorbed_indices])
        self.roots = [parameters.gather_columns(bread.root, predictor) for predictor in predictors]
        self.level_coordinates: list[sparse.csr_array] = []
        if len(self.absorbed_indices):
            factor = layout.categorical_blocks[-1]
            contrasts = sparse.csr_array(factor.contrasts)
            self.level_coordinates = [
                sparse.csr_array(
                    contrasts @ selection[factor.columns][:, self.absorbed_indices] * self.absorbed_scales
                )
                for selection in map(parameters.build_selection, predictors)
            ]

    def whiten_dense(self, matrix: Matrix) -> list[Array]:
        """Return the transpose of the dense columns of Z for each predictor."""
        return [matrix.multiply_coefficients(root) for root in self.roots]

    def whiten_absorbed(self, matrix: Matrix, multipliers: Array) -> sparse.csr_array:
        """Return the absorbed columns of Z, summed over the predictors with K by n `multipliers`."""
        total = sparse.csr_array((multipliers.shape[1], len(self.absorbed_indices)))
        for coordinates, row_multipliers in zip(self.level_coordinates, multipliers, strict=False):
            total += (
                coordinates[matrix.codes[matrix.layout.categorical_blocks[-1].code]]
                * row_multipliers[:, None]
            )
        return total

    def unwhiten_root(self, root: Array) -> Covariance:
        """Return the sandwich whose meat is root root'. Omitted rows for the absorbed columns are zero."""
        result = self.bread.root @ root[: self.dense_count]
        if len(root) > self.dense_count:
            result[self.absorbed_indices] += self.absorbed_scales[:, None] * root[self.dense_count :]
        return Covariance(result, np.zeros(len(result)))


def split_block(block: Block, width: int) -> Iterator[tuple[Block, Array | slice]]:
    """Yield at least one chunk of the block, with its row indices, so that rows times `width` is bounded."""
    if block.size * width <= MAX_CHUNK_ENTRIES:
        yield block, slice(None)
    else:
        for indices in np.array_split(np.arange(block.size), -(-block.size * width // MAX_CHUNK_ENTRIES)):
            yield block.take(indices), indices
