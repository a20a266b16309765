"""The path of strengths, and the choice of one of them by cross-validation."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import add, methodcaller
from typing import NamedTuple

import numpy as np
from scipy import sparse

from glmform.arrays import Array
from glmform.data.sources import MemorySource, Source
from glmform.errors import GLMError
from glmform.models.regularized.blocks import FoldBlock
from glmform.models.regularized.objective import RowLoss
from glmform.models.regularized.options import SelectionRule
from glmform.models.regularized.problem import PathProblem
from glmform.models.regularized.training import PathPoint, TrainingSet
from glmform.threads import map_in_order

# An automatic path ends at this fraction of its start, as in Friedman, Hastie and Tibshirani (2010).
MIN_STRENGTH_FRACTIONS = {"tall": 1e-4, "wide": 1e-2}
# No ridge strength gives the null model, so its path starts where coefficients shrink by this factor.
RIDGE_SHRINKAGE = 1e3
# Below this many matrix entries, threads only contend for the interpreter.
MIN_THREADED_ENTRIES = 200_000
MAX_PREDICTOR_ENTRIES = 2**19


class FoldResult(NamedTuple):
    total_weight: float
    """Of the held-out rows."""
    deviances: Array
    """Of the held-out rows, for each strength."""
    converged: bool


@dataclass(frozen=True)
class CrossValidation:
    """The held-out deviance for each strength, over the total weight, and its standard error."""

    deviances: Array
    standard_errors: Array
    fold_count: int
    converged: bool

    @classmethod
    @np.errstate(invalid="ignore")
    def from_folds(cls, results: Sequence[FoldResult]) -> CrossValidation:
        weights, deviances, converged = map(np.array, zip(*results, strict=True))
        means = deviances.sum(axis=0) / weights.sum()
        variances = np.average((deviances / weights[:, None] - means) ** 2, axis=0, weights=weights)
        return cls(means, np.sqrt(variances / (len(results) - 1)), len(results), bool(converged.all()))

    def select_index(self, rule: SelectionRule) -> int:
        """Return the position of the chosen strength among the descending strengths."""
        best = int(self.deviances.argmin())
        if not math.isfinite(self.deviances[best]):
            raise GLMError(
                "At every strength some held-out mean lies outside the family's range, so cross-validation "
                "cannot choose one. Give strength as a number, or use a link that keeps the mean in range."
            )
        limit = self.deviances[best] + (self.standard_errors[best] if rule == "1se" else 0)
        return int(np.argmax(self.deviances <= limit))


def select_strengths(training: TrainingSet, null: PathPoint) -> Array:
    """Return the requested strengths in descending order, or a geometric sequence from the null model."""
    problem, options = training.problem, training.problem.options
    if options.strength is not None:
        return np.array(options.strength, ndmin=1)
    aspect_ratio = training.is_penalized.sum() / problem.totals.rows
    first = last = null.strength
    if options.l1_ratio < 1 and training.is_penalized.any():
        # A ridge strength acts relative to a column's information, whatever the size of its score.
        diagonal = training.objective.compute_information_diagonal(null.coef)[training.is_penalized]
        diagonal /= training.total_weight * (1 - options.l1_ratio)
        first = first if options.l1_ratio else RIDGE_SHRINKAGE * max(aspect_ratio, 1) * diagonal.max()
        last = min(last, diagonal.min())
    if not last > 0:  # No penalised column changes the fit.
        return np.ones(1)
    last *= MIN_STRENGTH_FRACTIONS["wide" if aspect_ratio > 1 else "tall"]
    return np.geomspace(first, last, options.strength_count)


def fit_fold(problem: PathProblem, strengths: Array, fold: int, blocks: Source[FoldBlock]) -> FoldResult:
    """Fit the path without the rows of `fold`, and evaluate it on them."""
    training = TrainingSet(problem, blocks.map(methodcaller("hold_out", fold)))
    points = list(training.iter_path(training.solve_null_model(False), strengths))
    held_out = blocks.map(methodcaller("select_fold", fold))
    weight = held_out.map_reduce(lambda block: block.weights.sum(), add)
    deviances = compute_path_deviances(training, points, held_out)
    return FoldResult(weight, deviances, all(point.converged for point in points))


def compute_path_deviances(
    training: TrainingSet, points: Sequence[PathPoint], blocks: Source[FoldBlock]
) -> Array:
    """Return the deviance of `blocks` at each of `points`, from one pass."""
    coefficients = np.hstack([training.standardization.scatter_coefficients(point.coef) for point in points])
    summing = partial(_sum_path_deviances, training.problem.loss, sparse.csc_array(coefficients))
    return blocks.map_reduce(summing, add)


@np.errstate(all="ignore")
def _sum_path_deviances(loss: RowLoss, coefficients: sparse.csc_array, block: FoldBlock) -> Array:
    """`coefficients` has K adjacent columns for each strength."""
    count, deviances = loss.likelihood.predictor_count, []
    width = count * max(MAX_PREDICTOR_ENTRIES // (count * len(block.y) + 1), 1)
    for start in range(0, coefficients.shape[1], width):
        predictors = block.matrix.multiply_coefficients(coefficients[:, start : start + width].toarray())
        for eta in np.split(predictors, len(predictors) // count):
            eta[0] = (eta[0] if block.offset is None else eta[0] + block.offset).clip(*loss.eta_range)
            deviances.append(loss.compute_row_terms(block, eta, False)[0])
    return np.nan_to_num(deviances, nan=np.inf, posinf=np.inf)


def run_fold_tasks[T](
    blocks: Source[FoldBlock], tasks: Sequence[Callable[[Source[FoldBlock]], T]], entry_count: int
) -> list[T]:
    """Run the tasks so that they share each pass over a lazy source, or a single block between threads."""
    if (
        isinstance(blocks, MemorySource)
        and len(blocks.partitions) == 1
        and entry_count >= MIN_THREADED_ENTRIES
    ):
        return list(map_in_order(lambda task: task(blocks), tasks, blocks.threads))
    return blocks.run_shared_scan(tasks)
