"""The directions in which a likelihood with K predictors rises without reaching a maximum.

Each `LimitConstraint` of a row is linear in the parameters, like a row of a logistic regression that is
either free to be separated or must not change. So the plain GLM's linear program finds the recession cone.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self, cast

import numpy as np
from scipy import sparse

from glmform.arrays import Array
from glmform.design import StoredMatrix
from glmform.design.layout import plan_dense_layout
from glmform.design.terms import Numeric
from glmform.families import Binomial
from glmform.likelihoods.multi_predictor import LimitConstraint, MultiPredictorLikelihood
from glmform.links import LINKS
from glmform.models.multi_predictor.problem import MultiPredictorProblem, split_row_weights
from glmform.models.multi_predictor.specification import ParameterMap
from glmform.optimize import Block
from glmform.optimize.problem import Problem
from glmform.optimize.recession_cone import RecessionCone, find_separation

MAX_CONSTRAINT_ROWS = 2**16
# The responses of a constraint that may grow without limit, and of one that must not change.
MAY_DIVERGE, MUST_NOT_CHANGE = 1.0, 0.5


@dataclass(slots=True)
class _ConstraintMatrix:
    """A row for each constraint, signed so that it may increase, and a column for each parameter.

    It has the methods of `StoredMatrix` and `Matrix` that the searches for rank and separation use. Its
    products are computed from those of the design matrix, so it is not stored.
    """

    design: StoredMatrix
    constraints: list[LimitConstraint]
    parameter_map: ParameterMap
    derived_directions: Array | None = None

    @property
    def size(self) -> int:
        return sum(len(constraint.rows) for constraint in self.constraints)

    def materialize_block(self) -> Self:
        return self

    def append_columns(self, directions: Array) -> Self:
        return replace(self, derived_directions=directions)

    def multiply_coefficients(self, coef: Array) -> Array:
        if coef.ndim > 1:
            return np.array([self.multiply_coefficients(column) for column in coef.T])
        eta = self.design.materialize_block().multiply_coefficients(self.parameter_map.to_matrix(coef))
        return np.concatenate(
            [sum(signs * eta[k][c.rows] for k, signs in _iter_terms(c)) for c in self.constraints]
        )

    def multiply_absolute(self, coef: Array) -> Array:
        if coef.ndim > 1:
            return np.array([self.multiply_absolute(column) for column in coef.T])
        sizes = self.design.materialize_block().multiply_absolute(self.parameter_map.to_matrix(coef))
        return np.concatenate([sum(sizes[k][c.rows] for k, _ in _iter_terms(c)) for c in self.constraints])

    def select_sparse_rows(self, rows: Array) -> sparse.csr_array:
        terms = np.hstack([_tabulate_terms(constraint) for constraint in self.constraints])[:, rows]
        design = self.design.materialize_block().select_sparse_rows(terms[0]).tocoo()
        values, shape = design.data * terms[1, design.row], (len(rows), len(self.parameter_map.names))
        indices = np.pad(self.parameter_map.column_indices, ((0, 1), (0, 0)), constant_values=-1)
        halves = []
        for predictors in terms[2:]:
            parameters = indices[predictors[design.row], design.col]
            is_used = parameters >= 0
            halves.append(
                sparse.csr_array((values[is_used], (design.row[is_used], parameters[is_used])), shape)
            )
        return halves[0] - halves[1]

    def compute_gram(self, weights: Array) -> list[Array]:
        rows = self.select_sparse_rows(np.flatnonzero(weights))  # The weights are 0 or 1.
        if self.derived_directions is not None:
            rows = sparse.hstack([rows, sparse.csr_array(rows @ self.derived_directions)], format="csr")
        return [(rows.T @ rows).toarray()]


def _iter_terms(constraint: LimitConstraint) -> Iterator[tuple[int, Array]]:
    """Yield each predictor of a constraint, with its sign in each row."""
    signs = np.where(constraint.signs < 0, -1.0, 1.0)
    pairs = (constraint.plus, signs), (constraint.minus, -signs)
    return ((predictor, values) for predictor, values in pairs if predictor is not None)


def _tabulate_terms(constraint: LimitConstraint) -> Array:
    """Return, for each row: its index, its sign, and the predictors added and subtracted, or -1 for none."""
    predictors = (-1 if predictor is None else predictor for predictor in (constraint.plus, constraint.minus))
    return np.array(np.broadcast_arrays(constraint.rows, np.where(constraint.signs < 0, -1, 1), *predictors))


def find_recession_cone(problem: MultiPredictorProblem, free: Array, values: Array) -> RecessionCone | None:
    """Return the directions of the `free` parameters that take rows to a limit and change no others."""
    parameter_map = problem.parameter_map
    coefficients = parameter_map.to_matrix(values) + parameter_map.offsets
    blocks = problem.blocks.flat_map(
        partial(_iter_constraint_blocks, problem.likelihood, parameter_map, coefficients)
    )
    totals = problem.totals._replace(
        weighted_sum=problem.totals.total_weight * 0.75, minimum=MUST_NOT_CHANGE, maximum=MAY_DIVERGE
    )
    layout = plan_dense_layout(((Numeric(0, len(free)),),))
    constraints = Problem(blocks, layout, Binomial(), LINKS["logit"], totals)
    return find_separation(constraints, free, _find_candidates, np.where(free, values, 0.0))


def _find_candidates(block: Block) -> Array:
    return block.response == MAY_DIVERGE


def _iter_constraint_blocks(
    likelihood: MultiPredictorLikelihood, parameter_map: ParameterMap, coefficients: Array, block: Block
) -> Iterator[Block]:
    chunk_count = block.size * likelihood.predictor_count // MAX_CONSTRAINT_ROWS + 1
    for rows in np.array_split(np.arange(block.size), chunk_count):
        chunk = block.take(rows)
        eta = chunk.matrix.materialize_block().multiply_coefficients(coefficients)
        eta[0] += 0.0 if chunk.offset is None else chunk.offset
        with np.errstate(all="ignore"):
            sizes = split_row_weights(likelihood, chunk)[0]
            constraints = list(likelihood.iter_limit_constraints(chunk.y, eta, sizes))
        signs = np.concatenate([constraint.signs for constraint in constraints])
        stored = cast(StoredMatrix, _ConstraintMatrix(chunk.matrix, constraints, parameter_map))
        yield Block(stored, np.where(signs == 0, MUST_NOT_CHANGE, MAY_DIVERGE))
