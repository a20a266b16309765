"""The objective on a float32 copy of many dense columns, which halves the cost of each step along a path.

The solution that a fit returns is refined in float64.
"""

from dataclasses import dataclass, replace
from functools import partial
from operator import add

import numpy as np

from glmform.arrays import Array
from glmform.data.sources import Source
from glmform.models.regularized.blocks import FoldBlock
from glmform.models.regularized.objective import BlockTerms, TrainingObjective, build_sparse_model
from glmform.optimize import add_arrays
from glmform.optimize.active_set import SparseModel
from glmform.optimize.hessians import DenseHessian, Hessian

# With fewer coefficients, the copy saves too little.
MIN_COEFFICIENT_COUNT = 100
# Columns, coefficients, the score and the diagonal of X'WX must have sizes from 1 / MAX_MAGNITUDE to this.
MAX_MAGNITUDE = 1e15
# Below this fraction of eta'W eta, the rounding error of eta would be visible in the deviance.
MIN_RELATIVE_DEVIANCE = 1e-6
# Relative to the diagonal of X'WX, and larger than its rounding error.
DAMPING = 1e-5


@dataclass(frozen=True, eq=False)
class SinglePrecisionObjective:
    """`exact` in float32, for one linear predictor. It defers to `exact` where float32 does not suffice."""

    exact: TrainingObjective
    blocks: Source[FoldBlock]
    """The training rows, with one standardised column for each coefficient."""

    def evaluate_likelihood(self, coef: Array) -> SparseModel | None:
        """Return None where `coef` is invalid."""
        terms = self.blocks.map(partial(self._compute_terms, coef))
        deviance, score, eta_norm = terms.map_reduce(BlockTerms.get_sums, add_arrays)
        magnitudes = np.array([abs(score).max(), abs(coef).max() or 1.0])
        if not (MIN_RELATIVE_DEVIANCE * eta_norm < deviance < np.inf and _is_in_range(magnitudes)):
            return self.exact.evaluate_likelihood(coef)
        return build_sparse_model(coef, deviance, score, partial(self._build_hessian, coef, terms))

    @np.errstate(all="ignore")
    def _compute_terms(self, coef: Array, block: FoldBlock) -> BlockTerms:
        """The sums are the deviance, the score and eta'W eta."""
        loss, eta = self.exact.loss, block.compute_predictors(coef.astype(np.float32)[:, None]).astype(float)
        deviance, scores, information = loss.compute_row_terms(block, eta, loss.uses_observed_information)
        scores, weights = scores[0] * block.weights, information[0, 0] * block.weights
        score = block.matrix.dense.dot(scores.astype(np.float32)).astype(float)
        return BlockTerms(block.matrix, weights, [deviance, score, abs(weights) @ eta[0] ** 2])

    def _build_hessian(self, coef: Array, terms: Source[BlockTerms], indices: Array) -> Hessian:
        if len(indices) and not self.exact.is_matrix_free(len(indices)):
            gram = terms.map_reduce(partial(_compute_gram, indices), add)
            if _is_in_range(gram.diagonal()):
                return DenseHessian(gram)
        return self.exact.build_hessian(coef, indices)


def build_path_objective(
    exact: TrainingObjective, deviations: Array
) -> TrainingObjective | SinglePrecisionObjective:
    """Return the float32 form of `exact` where it applies. `deviations` are those of the design columns."""
    columns, scales = exact.standardization.columns, exact.standardization.scales
    if (
        exact.keeps_row_weights
        and not exact.layout.categorical_blocks
        and len(columns) >= MIN_COEFFICIENT_COUNT
        and _is_in_range(deviations[columns] / scales)
    ):
        return SinglePrecisionObjective(exact, exact.blocks.map(partial(_convert_block, columns, scales)))
    return exact


@np.errstate(all="ignore")
def _convert_block(columns: Array, scales: Array, block: FoldBlock) -> FoldBlock:
    """Return the rows of positive weight, with the design `columns` over their `scales` in float32."""
    dense = block.matrix.dense if len(columns) == len(block.matrix.dense) else block.matrix.dense[columns]
    converted = np.multiply(dense, 1 / scales[:, None], out=np.empty(dense.shape, np.float32))
    return replace(block, matrix=replace(block.matrix, dense=converted)).select_rows(block.weights > 0)


@np.errstate(all="ignore")
def _compute_gram(indices: Array, terms: BlockTerms) -> Array:
    """Return the damped X'WX of the coefficients `indices`. Negative weights count as zero."""
    columns = terms.matrix.dense.take(indices, axis=0)
    columns *= np.sqrt(np.maximum(terms.information, 0), dtype=np.float32)
    gram = columns.dot(columns.T)
    gram.reshape(-1)[:: len(gram) + 1] *= 1 + DAMPING
    return gram


def _is_in_range(values: Array) -> bool:
    return bool(1 / MAX_MAGNITUDE < values.min() <= values.max() < MAX_MAGNITUDE)
