"""The Cholesky factorization of a `BlockMatrix`, and the entries of its inverse on the same pattern.

Each stage partitions the matrix as [[A, B], [B', D]] with A block-diagonal, and continues with the Schur
complement D - V'V, where V = R B and R'R is the inverse of A. The inverse follows in reverse order by the
recurrence of Takahashi, Fagan and Chen (1973).
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from glmform.arrays import Array
from glmform.linalg.block_matrix import BlockMatrix
from glmform.linalg.elimination_plan import EliminationPlan, Stage


class _StageFactor(NamedTuple):
    stage: Stage
    inverse_root: Array
    """R, k by k by L."""
    sparse_values: Array
    """The sparse entries of V, k by E."""
    sparse_matrix: sparse.csr_array | None
    dense_matrix: Array
    """The tail's columns of V."""


class BlockCholesky:
    """A factorization. The constructor raises `LinAlgError` if the matrix is not positive definite."""

    def __init__(self, plan: EliminationPlan, matrix: BlockMatrix) -> None:
        self.plan, self.log_determinant = plan, 0.0
        storage = np.zeros(plan.storage_size)
        tail, remainder = plan.get_tail(storage), plan.get_remainder(storage)
        for pair, block in matrix.blocks.items():
            storage[plan.positions[pair]] = block
        if plan.dense_count:
            tail[:, -plan.dense_count :] = np.concatenate([matrix.border, matrix.corner])[plan.permutation]
        self.factors = [self._eliminate_stage(stage, storage) for stage in plan.stages]
        remainder[:, plan.remainder_size - plan.tail_size :] = tail[plan.remainder_start :]
        self.triangle = remainder.T
        if plan.remainder_size:
            self.triangle, has_failed = lapack.dpotrf(remainder.T, lower=True, clean=False, overwrite_a=True)
            if has_failed:
                raise np.linalg.LinAlgError("The Schur complement is not positive definite.")
            self.log_determinant += 2 * float(np.log(self.triangle.diagonal()).sum())

    def solve(self, vectors: Array) -> Array:
        """Return the inverse times a vector, or times the columns of a matrix."""
        if not vectors.size:
            return vectors
        plan = self.plan
        work = vectors.reshape(len(vectors), -1)[plan.permutation]
        for stage, inverse_root, _, sparse_matrix, dense_matrix in self.factors:
            work[stage.indices] = part = _multiply_levels(inverse_root, work[stage.indices])
            work[plan.tail_start :] -= dense_matrix.T.dot(part)
            if sparse_matrix is not None:
                work -= sparse_matrix.T @ part
        if plan.remainder_size:
            remainder = work[plan.remainder_start :]
            remainder[:] = lapack.dpotrs(self.triangle, remainder, lower=True)[0]
        for stage, inverse_root, _, sparse_matrix, dense_matrix in reversed(self.factors):
            part = work[stage.indices] - dense_matrix.dot(work[plan.tail_start :])
            if sparse_matrix is not None:
                part -= sparse_matrix @ work
            work[stage.indices] = _multiply_levels(inverse_root.swapaxes(0, 1), part)
        solution = np.empty_like(work)
        solution[plan.permutation] = work
        return solution.reshape(vectors.shape)

    def compute_selected_inverse(self) -> BlockMatrix:
        """Return the entries of the inverse on the pattern of the matrix."""
        plan = self.plan
        storage = np.empty(plan.storage_size)
        tail, remainder = plan.get_tail(storage), plan.get_remainder(storage)
        if plan.remainder_size:
            remainder[:] = self.triangle.T
            remainder[:] = lapack.dpotri(remainder.T, lower=True, overwrite_c=True)[0].T
            tail[plan.remainder_start :] = remainder[:, plan.remainder_size - plan.tail_size :]
            upper = np.triu(tail[plan.tail_start :])
            tail[plan.tail_start :] = upper + np.triu(upper, 1).T
        for factor in reversed(self.factors):
            self._invert_stage(factor, storage)
        dense = np.empty((plan.size, plan.dense_count))
        dense[plan.permutation] = tail[:, plan.tail_size - plan.dense_count :]
        blocks = {pair: storage.take(positions) for pair, positions in plan.positions.items()}
        return BlockMatrix(plan.pattern, blocks, dense[: plan.pattern.size], dense[plan.pattern.size :])

    def _eliminate_stage(self, stage: Stage, storage: Array) -> _StageFactor:
        plan, tail = self.plan, self.plan.get_tail(storage)
        inverse_root = _compute_inverse_roots(stage.get_diagonal(storage))
        self.log_determinant -= 2 * float(np.log(inverse_root.diagonal()).sum())
        dense_matrix = _multiply_levels(inverse_root, tail[stage.indices])
        tail[plan.tail_start :] -= dense_matrix.T.dot(dense_matrix)
        if not len(stage.levels):
            return _StageFactor(stage, inverse_root, np.empty((stage.width, 0)), None, dense_matrix)
        values = np.einsum("ije,je->ie", inverse_root.take(stage.levels, axis=2), stage.get_sparse(storage))
        pointers = stage.pointers[:-1] + len(stage.levels) * np.arange(stage.width)[:, None]
        sparse_matrix = sparse.csr_array(
            (values.ravel(), np.tile(stage.columns, stage.width), np.append(pointers, values.size)),
            shape=(len(dense_matrix), plan.size),
        )
        if plan.tail_size:
            tail -= sparse_matrix.T @ dense_matrix
        for entries, pointers, partners, positions in plan.iter_product_chunks(stage):
            for row in values[:, entries]:
                products = row.take(partners)
                products *= np.repeat(row, np.diff(pointers))
                np.subtract.at(storage, positions, products)
        return _StageFactor(stage, inverse_root, values, sparse_matrix, dense_matrix)

    def _invert_stage(self, factor: _StageFactor, storage: Array) -> None:
        """With Y = V C for the inverse C of the Schur complement, the rows are R'(I + Y V')R and -R'Y."""
        plan, tail = self.plan, self.plan.get_tail(storage)
        stage, inverse_root, values, sparse_matrix, dense_matrix = factor
        shape = (stage.width, stage.level_count, plan.tail_size)
        dense_product = dense_matrix.dot(tail[plan.tail_start :])
        middle = np.zeros(inverse_root.shape)
        if sparse_matrix is not None:
            if plan.tail_size:
                dense_product += sparse_matrix @ tail
            sparse_product = self._multiply_sparse_entries(factor, storage)
            for i, j in np.ndindex(stage.width, stage.width):
                middle[i, j] = np.bincount(stage.levels, sparse_product[i] * values[j], stage.level_count)
            roots = inverse_root.take(stage.levels, axis=2)
            stage.get_sparse(storage)[:] = -np.einsum("jie,je->ie", roots, sparse_product)
        middle += np.einsum("igd,jgd->ijg", dense_product.reshape(shape), dense_matrix.reshape(shape))
        middle += np.eye(stage.width)[:, :, None]
        half = np.einsum("ijg,jkg->ikg", middle, inverse_root)
        stage.get_diagonal(storage)[:] = np.einsum("jig,jkg->ikg", inverse_root, half)
        tail[stage.indices] = -_multiply_levels(inverse_root.swapaxes(0, 1), dense_product)

    def _multiply_sparse_entries(self, factor: _StageFactor, storage: Array) -> Array:
        """Return V C on the pattern of the sparse entries."""
        stage, tail = factor.stage, self.plan.get_tail(storage)
        dense = factor.dense_matrix.reshape(stage.width, stage.level_count, self.plan.tail_size)
        product = np.empty_like(factor.sparse_values)
        for entries, pointers, partners, positions in self.plan.iter_product_chunks(stage):
            inverse = storage.take(positions)
            inverse[pointers[:-1]] /= 2  # The diagonal belongs to both triangles.
            triangle = sparse.csr_array((inverse, partners, pointers), shape=(len(pointers) - 1,) * 2)
            tail_rows = tail.take(stage.columns[entries], axis=0)
            for component, row in enumerate(factor.sparse_values[:, entries]):
                by_tail = np.einsum(
                    "ed,ed->e", dense[component].take(stage.levels[entries], axis=0), tail_rows
                )
                product[component, entries] = triangle @ row + triangle.T @ row + by_tail
        return product


def _multiply_levels(matrices: Array, vectors: Array) -> Array:
    """Multiply each level's k rows of `vectors` by that level's k by k matrix."""
    by_level = vectors.reshape(*matrices.shape[1:], vectors.shape[1])
    return np.einsum("ijg,jgm->igm", matrices, by_level).reshape(vectors.shape)


def _compute_inverse_roots(matrices: Array) -> Array:
    """Return the inverses of the lower Cholesky factors of k by k by L matrices, from their upper triangles.

    The loops run over k, because LAPACK's overhead for each small matrix exceeds the arithmetic.
    """
    inverse = np.zeros(matrices.shape)
    for j in range(len(matrices)):
        row = np.einsum("ikg,kg->ig", inverse[:j, :j], matrices[:j, j])
        pivot = matrices[j, j] - np.einsum("ig,ig->g", row, row)
        if not (pivot > 0).all():
            raise np.linalg.LinAlgError("A diagonal block is not positive definite.")
        inverse[j, j] = 1 / np.sqrt(pivot)
        inverse[j, :j] = np.einsum("ig,ikg->kg", row, inverse[:j, :j]) * -inverse[j, j]
    return inverse
