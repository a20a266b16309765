"""Rank detection by Gram-Schmidt with reorthogonalization, with aliasing from left to right as in R."""

import operator
from collections.abc import Callable, Sequence

import numpy as np

from glmform.arrays import Array
from glmform.data.sources import Source
from glmform.design import DesignLayout, Gram, assemble_gram
from glmform.linalg import Basis, Cholesky, NullSpace
from glmform.linalg.null_space import draw_combinations
from glmform.optimize.block import Block, add_arrays
from glmform.penalties import QuadraticPenalty

# In R's glm, a column is aliased if its residual on the earlier columns has less than this relative norm.
ALIASING_TOLERANCE = 1e-11
# A residual is rounding error if it is this small relative to the terms that cancel in it.
ROUNDING_TOLERANCE = 1e-14
# Each round of orthogonalization gains about eight digits.
MAX_ROUNDS = 8


def find_rank(
    blocks: Source[Block],
    layout: DesignLayout,
    free: Array,
    compute_row_weights: Callable[[Block], Array] = lambda block: np.ones(block.size),
    penalties: Sequence[QuadraticPenalty] = (),
) -> tuple[NullSpace, Basis]:
    """Return the null space of the `free` columns, and a well-conditioned basis of the other columns.

    Rank is a property of X alone, so `compute_row_weights` gives only 0 or 1, to select rows. A direction
    that one of the `penalties` penalizes is not in the null space.
    """
    search = _RankSearch(blocks, layout, free, compute_row_weights, penalties)
    for _ in range(MAX_ROUNDS):
        if search.run_round():
            break
    null_vectors = np.hstack(search.null_vectors)
    null_space = NullSpace.from_vectors(search.empty_columns, null_vectors, search.column_norms)
    if not null_vectors.shape[1]:
        return null_space, search.basis
    # The search dropped the columns that it met last, which need not be the rightmost ones.
    remaining = free.copy()
    remaining[null_space.aliased] = False
    return null_space, Basis.from_mask(remaining)


def compute_column_norms(blocks: Source[Block], layout: DesignLayout) -> Array:
    """Return the Euclidean norm of each column of X."""
    sums = blocks.map_reduce(
        lambda block: block.matrix.materialize_block().compute_gram(np.ones(block.size)), add_arrays
    )
    return np.sqrt(assemble_gram(layout, sums).get_diagonal())


def add_penalties(gram: Gram, penalties: Sequence[QuadraticPenalty], basis: Basis) -> Gram:
    """Return X'WX + S in `basis`, whose derived columns X V gain the blocks S V and V'S V."""
    for penalty in penalties:
        gram = gram.add_submatrix(penalty.columns, penalty.matrix)
        if len(basis.source_columns):
            residuals = penalty.multiply_root(basis.directions)
            products = np.vstack([-penalty.compute_score(basis.directions), residuals.T @ residuals])
            gram = gram.add_to_last_columns(products)
    return gram


class _RankSearch:
    """Orthogonalizes the nearly dependent columns until each is clearly independent or clearly zero."""

    def __init__(
        self,
        blocks: Source[Block],
        layout: DesignLayout,
        free: Array,
        compute_row_weights: Callable[[Block], Array],
        penalties: Sequence[QuadraticPenalty],
    ) -> None:
        self.blocks, self.layout = blocks, layout
        self.compute_row_weights, self.penalties = compute_row_weights, penalties
        self.gram = self._compute_gram(Basis.from_mask(free))
        self.column_norms = np.sqrt(self.gram.get_diagonal())
        self.empty_columns = np.flatnonzero(free & (self.column_norms == 0))
        self.basis = Basis.from_mask(free & (self.column_norms > 0))
        self.null_vectors = [np.empty((layout.width, 0))]

    def run_round(self) -> bool:
        """Orthogonalize once, and return whether every column is now classified."""
        factorization = Cholesky(self.gram, self.basis.active)
        if factorization.is_full_rank:
            return True
        columns = factorization.get_deficient_columns()
        residuals = factorization.compute_residual_directions(columns)
        vectors = self.basis.to_model(residuals)
        tolerances = self._compute_tolerances(vectors, self.basis.get_source_columns(columns))
        squared_norms = np.einsum("ij,ij->j", residuals, self.gram.multiply_vectors(residuals))
        is_null = squared_norms < (1e6 * tolerances) ** 2
        is_null &= self._verify_null_vectors(vectors[:, is_null] / tolerances[is_null])
        self.null_vectors.append(vectors[:, is_null])
        basis = self.basis.replace_columns(columns, residuals)
        self.basis = basis.drop_columns(len(basis.active) - len(columns) + np.flatnonzero(is_null))
        if not is_null.all():
            self.gram = self._compute_gram(self.basis)
            self._drop_vanished_columns()
        return bool(is_null.all())

    def _compute_tolerances(self, vectors: Array, source_columns: Array) -> Array:
        """Return the norm below which each X v is treated as zero."""
        return np.maximum(
            ALIASING_TOLERANCE * self.column_norms[source_columns],
            ROUNDING_TOLERANCE * (self.column_norms @ abs(vectors)),
        )

    def _verify_null_vectors(self, vectors: Array) -> bool:
        """Return whether every X v has a norm below 1, tested on random combinations in one pass."""
        if not vectors.size:
            return False
        count, compute_row_weights = vectors.shape[1], self.compute_row_weights
        sketch = vectors @ draw_combinations(np.full(count, count**-0.5))

        def sum_squares(block: Block) -> Array:
            products = block.matrix.materialize_block().multiply_coefficients(sketch)
            return np.square(products) @ compute_row_weights(block)

        squared_norms = self.blocks.map_reduce(sum_squares, operator.add)
        for penalty in self.penalties:
            squared_norms = squared_norms + np.square(penalty.multiply_root(sketch)).sum(axis=0)
        return bool(squared_norms.max() < 1)

    def _drop_vanished_columns(self) -> None:
        basis, width = self.basis, self.layout.width
        tolerances = self._compute_tolerances(basis.directions, basis.source_columns)
        has_vanished = np.sqrt(self.gram.get_diagonal()[width:]) < tolerances
        if has_vanished.any():
            self.null_vectors.append(basis.directions[:, has_vanished])
            self.basis = basis.drop_columns(width + np.flatnonzero(has_vanished))
            self.gram = self._compute_gram(self.basis)

    def _compute_gram(self, basis: Basis) -> Gram:
        compute_row_weights = self.compute_row_weights
        sums = self.blocks.map_reduce(
            lambda block: basis.materialize_block(block.matrix).compute_gram(compute_row_weights(block)),
            add_arrays,
        )
        return add_penalties(assemble_gram(self.layout, sums), self.penalties, basis)
