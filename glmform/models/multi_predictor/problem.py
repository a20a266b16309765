"""The estimation problem of a likelihood with K predictors, and its well-conditioned coordinates."""

from copy import copy
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from glmform.arrays import Array
from glmform.data.sources import Source
from glmform.design import DesignLayout
from glmform.design.terms import get_term_width
from glmform.likelihoods.multi_predictor import MultiPredictorLikelihood, Sizes
from glmform.linalg import Basis, NullSpace
from glmform.models.distribution import get_repeat_counts, get_sizes
from glmform.models.multi_predictor.specification import ParameterMap
from glmform.optimize import Block, ResponseTotals, find_rank


@dataclass(frozen=True, eq=False)
class MultiPredictorProblem:
    """A model on its rows of positive weight."""

    blocks: Source[Block]
    layout: DesignLayout
    likelihood: MultiPredictorLikelihood
    parameter_map: ParameterMap
    totals: ResponseTotals
    tol: float
    max_iter: int
    _ranks: dict[tuple[bytes, bool], tuple[NullSpace, Basis]] = field(default_factory=dict, init=False)

    @property
    def mean_weight(self) -> float:
        """The typical multiplier of a row's log density."""
        totals = self.totals
        return (
            totals.observations if self.likelihood.depends_on_sizes else totals.total_weight
        ) / totals.rows

    @cached_property
    def is_intercept(self) -> Array:
        """A mask of the design columns that are constant at 1."""
        terms = self.layout.terms
        return np.repeat(
            np.array([not term for term in terms], dtype=bool), [get_term_width(t) for t in terms]
        )

    @cached_property
    def thresholds(self) -> Array:
        """The indices of an ordinal model's thresholds, which act as the intercept of predictor 0."""
        return self.parameter_map.find_parameters("threshold")

    def find_column_rank(self, predictor: int, free: Array) -> tuple[NullSpace, Basis] | None:
        """Return the null space and a basis of a predictor's `free` parameters; None for a lone intercept."""
        columns = np.append(free, False)[self.parameter_map.column_indices[predictor]]
        if not (columns & ~self.is_intercept).any():
            return None
        if predictor == 0 and len(self.thresholds):
            columns[0] = free[self.thresholds].all()
        has_all_rows = self.likelihood.select_informative_rows(np.zeros(1), predictor) is None
        if (key := (columns.tobytes(), has_all_rows)) not in self._ranks:
            select_rows = partial(_compute_informative_row_weights, self.likelihood, predictor)
            self._ranks[key] = find_rank(self.blocks, self.layout, columns, select_rows)
        return self._ranks[key]

    def add_column_changes(self, changes: Array, predictor: int, by_column: Array) -> None:
        """Add to the parameters' `changes` those that change a predictor by X times `by_column`."""
        indices = self.parameter_map.column_indices[predictor]
        changes[indices[indices >= 0]] += by_column[indices >= 0]
        if predictor == 0 and len(self.thresholds):
            changes[self.thresholds] -= by_column[0]

    def find_aliased_parameters(self, free: Array) -> tuple[Array, Array | None]:
        """Return the mask of the aliased parameters among the `free` ones, and a sketch of the null space."""
        is_aliased, sketch = np.zeros(len(free), dtype=bool), np.zeros((len(free), 2))
        for predictor, indices in enumerate(self.parameter_map.column_indices):
            if (rank := self.find_column_rank(predictor, free)) and len(rank[0].aliased):
                is_aliased[indices[rank[0].aliased]] = True
                # Predictors that share columns need different multiples, or their differences would cancel.
                multiples = np.random.default_rng(predictor).uniform(1, 2, 2)
                self.add_column_changes(sketch, predictor, rank[0].build_sketch() * multiples)
        return is_aliased, sketch if is_aliased.any() else None


class Coordinates:
    """The variables of Newton's method: for each predictor, the coefficients of the columns of its `Basis`.

    Attributes:
        directions: the derived columns of all predictors, which follow the p design columns.
        columns: for each predictor, its columns among those.
        segments: for each predictor, its range of the variables.
        column_norms: the norm of each variable's column, or 0 for a derived one.
    """

    def __init__(self, problem: MultiPredictorProblem, free: Array) -> None:
        width, self.problem = problem.layout.width, problem
        self.directions = np.empty((width, 0))
        self.columns: list[Array] = []
        norms = []
        for predictor, indices in enumerate(problem.parameter_map.column_indices):
            is_free, rank = np.append(free, False)[indices], problem.find_column_rank(predictor, free)
            if rank is None:
                self.columns.append(np.flatnonzero(is_free))
                norms.append(np.full(is_free.sum(), problem.totals.rows**0.5))
                continue
            null_space, basis = rank
            plain = np.flatnonzero(is_free & basis.active[:width])
            derived = width + self.directions.shape[1] + np.arange(basis.directions.shape[1])
            self.directions = np.hstack([self.directions, basis.directions])
            self.columns.append(np.concatenate([plain, derived]))
            norms += [null_space.column_norms[plain], np.zeros(len(derived))]
        self.column_norms, stops = np.concatenate(norms), np.cumsum([len(c) for c in self.columns])
        self.segments = [slice(stop - len(c), stop) for stop, c in zip(stops, self.columns, strict=True)]
        self.size = int(stops[-1])

    def replace_problem(self, problem: MultiPredictorProblem) -> Coordinates:
        """Return the same variables for other rows of the same model."""
        other = copy(self)
        other.problem = problem
        return other

    def to_matrix(self, variables: Array) -> Array:
        """Return the coefficients of the design and derived columns, with a column for each predictor."""
        matrix = np.zeros((sum(self.directions.shape), len(self.columns)))
        for predictor, (columns, segment) in enumerate(zip(self.columns, self.segments, strict=True)):
            matrix[columns, predictor] = variables[segment]
        return matrix

    def to_parameters(self, variables: Array) -> Array:
        """Map a vector, or each column of a matrix, to changes of the parameters."""
        width = len(self.directions)
        changes = np.zeros((len(self.problem.parameter_map.names), *variables.shape[1:]))
        for predictor, (columns, segment) in enumerate(zip(self.columns, self.segments, strict=True)):
            by_column = np.zeros((sum(self.directions.shape), *variables.shape[1:]))
            by_column[columns] = variables[segment]
            by_column = by_column[:width] + self.directions @ by_column[width:]
            self.problem.add_column_changes(changes, predictor, by_column)
        return changes


def split_row_weights(likelihood: MultiPredictorLikelihood, block: Block) -> tuple[Sizes, Array | None]:
    """Return the rows' sizes, and the multipliers of their log densities."""
    if likelihood.depends_on_sizes:
        return get_sizes(block), get_repeat_counts(block)
    return 1.0, block.total_weight


def _compute_informative_row_weights(
    likelihood: MultiPredictorLikelihood, predictor: int, block: Block
) -> Array:
    is_informative = likelihood.select_informative_rows(block.y, predictor)
    return np.ones(block.size) if is_informative is None else is_informative.astype(float)
