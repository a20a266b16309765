"""Compare the column spaces of two designs, and find the null space of one."""

import operator
from collections.abc import Callable

import numpy as np

from glmform.arrays import Array
from glmform.data.sources import Source
from glmform.design import DesignLayout, plan_layout
from glmform.families import Gaussian
from glmform.formula import Encoding, Rows
from glmform.formula.smooths.terms import SmoothTerm
from glmform.models.estimate import Estimate
from glmform.models.model import Model
from glmform.models.nesting import NotNestedError
from glmform.models.pairs import ModelPair
from glmform.models.submodels import match_columns
from glmform.optimize import (
    Block,
    Problem,
    ResponseTotals,
    Solution,
    compute_response_totals,
    find_rank,
    solve_problem,
)

RESIDUAL_TOLERANCE = 1e-6
"""A vector lies in a column space if its residual is below this fraction of its norm."""
ROUNDING_TOLERANCE = 1e-13
"""The further residual that is allowed, as a fraction of the terms that it was computed from."""


def has_shared_columns(pair: ModelPair) -> bool:
    """Return whether each column of the smaller model is a column of the larger one."""
    used = {variable.variable for term in pair.smaller.terms for variable in term}
    return used <= pair.shared_variables.keys() and bool(
        (match_columns(pair.smaller, pair.larger) >= 0).all()
    )


def has_shared_offset(pair: ModelPair) -> bool:
    """Return whether the two offsets are equal up to rounding."""
    return pair.rows.map_reduce(
        lambda rows: bool(
            np.allclose(_get_offset(rows[0]), _get_offset(rows[1]), ROUNDING_TOLERANCE, atol=0)
        ),
        operator.and_,
    )


def _get_offset(rows: Rows | Block) -> Array:
    return np.zeros(rows.size) if rows.offset is None else rows.offset.astype(float, copy=False)


def validate_column_spaces(pair: ModelPair, smaller: Estimate, larger: Estimate) -> None:
    """Raise a `NotNestedError` unless the larger model can give every linear predictor of the smaller one.

    The first predictors correspond, as do those of the further formulas with the same name.
    """
    smaller_masks, larger_masks = (estimate.parameters.column_indices >= 0 for estimate in (smaller, larger))
    smaller_masks[0, _find_contained_smooths(smaller.encoding, larger.encoding)] = False
    if not has_shared_columns(pair):
        for inner, outer in _match_predictors(pair):
            if not _spans_columns(pair, smaller_masks[inner], larger_masks[outer]):
                raise NotNestedError("neither model's columns span the other's.")
    if _collect_secondary_offsets(pair.smaller) != _collect_secondary_offsets(pair.larger):
        raise NotNestedError("the offsets of their further formulas differ.")
    if not has_shared_offset(pair) and not _is_in_span(
        pair, larger_masks[0], lambda first, second: _get_offset(first) - _get_offset(second)
    ):
        raise NotNestedError("their offsets differ by more than the larger model's columns.")


def _match_predictors(pair: ModelPair) -> list[tuple[int, int]]:
    """Return the index of each of the smaller model's formulas among its predictors and the larger one's."""
    inner, outer = (
        ["", *(part.name for part in e.structure.predictors)] for e in (pair.smaller, pair.larger)
    )
    return [(index, outer.index(name)) for index, name in enumerate(inner)]


def _collect_secondary_offsets(encoding: Encoding) -> set[tuple[str, str]]:
    parts = encoding.structure.predictors
    return {(part.name, encoding.variables[index].label) for part in parts for index in part.offsets}


def _find_contained_smooths(smaller: Encoding, larger: Encoding) -> list[int]:
    """Return the columns of each smooth whose covariates all belong to one smooth of the larger model.

    Bases of different dimensions approximate nested function spaces, but are not nested themselves.
    """

    def get_covariates(encoding: Encoding, term: SmoothTerm) -> set[str]:
        return {name for k in (term.variable, *term.multipliers) for name in encoding.variables[k].columns}

    candidates = [get_covariates(larger, smooth.term) for smooth in larger.smooths]
    return [
        column
        for smooth in smaller.smooths
        if any(get_covariates(smaller, smooth.term) <= candidate for candidate in candidates)
        for column in smooth.columns
    ]


def _spans_columns(pair: ModelPair, smaller_mask: Array, larger_mask: Array) -> bool:
    """Return whether the masked columns of the larger model span those of the smaller one.

    A random vector of one space lies in another only if the whole space does. The coefficients are drawn
    from N(0, (X'X)^-1), so that X b favours no direction however the columns are scaled.
    """
    layout = plan_layout(pair.smaller.terms, pair.row_count)
    blocks = pair.build_blocks().map(lambda blocks: Block(blocks[0].matrix, np.zeros(blocks[0].size)))
    covariance, rng = _solve_least_squares(blocks, layout, smaller_mask).covariance, np.random.default_rng(0)
    coef = covariance.root @ rng.standard_normal(int(covariance.root.shape[1]))
    coef += np.sqrt(covariance.diagonal) * rng.standard_normal(layout.width)
    return _is_in_span(
        pair, larger_mask, lambda smaller, _: smaller.matrix.materialize_block().multiply_coefficients(coef)
    )


def _is_in_span(pair: ModelPair, mask: Array, compute_vector: Callable[[Block, Block], Array]) -> bool:
    """Return whether the masked columns of the larger model fit a vector exactly."""
    blocks = pair.build_blocks().map(lambda blocks: Block(blocks[1].matrix, compute_vector(*blocks)))
    solution = _solve_least_squares(blocks, pair.model.layout, mask)
    coef = solution.coef

    def compute_tolerance(block: Block) -> float:
        rounding_error = ROUNDING_TOLERANCE * block.matrix.materialize_block().multiply_absolute(coef)
        return float(np.square(RESIDUAL_TOLERANCE * abs(block.y) + rounding_error).sum())

    return solution.deviance <= blocks.map_reduce(compute_tolerance, operator.add)


def _solve_least_squares(blocks: Source[Block], layout: DesignLayout, mask: Array) -> Solution:
    family, totals = Gaussian(), blocks.map_reduce(compute_response_totals, ResponseTotals.merge)
    problem = Problem(blocks, layout, family, family.default_link, totals)
    return solve_problem(problem, None, dict.fromkeys(np.flatnonzero(~mask).tolist(), 0.0))


def compute_null_vectors(model: Model) -> tuple[Array, Array]:
    """Return unit null vectors of the design matrix with its columns normalized, and the column norms."""
    null_space = find_rank(
        model.positive_weight_blocks, model.layout, np.ones(model.layout.width, dtype=bool)
    )[0]
    norms = np.where(null_space.column_norms > 0, null_space.column_norms, 1.0)
    vectors = null_space.vectors.toarray() * norms[:, None]
    return vectors / np.linalg.norm(vectors, axis=0), norms
