"""Aliasing and separation in matched sets, found by the plain GLM's algorithms."""

from dataclasses import replace

import numpy as np

from glmform.arrays import Array
from glmform.data.sources import MemorySource
from glmform.design import Factor, Numeric, plan_layout, store_matrix
from glmform.design.layout import plan_dense_layout
from glmform.families import Binomial
from glmform.models.conditional.likelihood import MatchedSets, standardize_sets
from glmform.optimize import (
    Block,
    NullSpace,
    Problem,
    ResponseTotals,
    Separation,
    compute_response_totals,
    find_nonorthogonal_rows,
    find_rank,
    solve_problem,
)


def find_null_space(chunks: MemorySource[MatchedSets], is_free: Array) -> NullSpace:
    """Return the combinations of the free columns that are constant within every set."""
    layout = plan_dense_layout(((Numeric(0, len(is_free)),),))

    def build_block(sets: MatchedSets) -> Block:
        return Block(store_matrix(layout, [_get_columns(sets)], sets.cases.size), sets.cases.ravel())

    return find_rank(chunks.map(build_block), layout, is_free)[0]


def find_separation(
    chunks: MemorySource[MatchedSets], is_free: Array
) -> tuple[Separation, list[MatchedSets]] | None:
    """Return the separation, if there is any, and the sets without their separated rows.

    A direction separates if no control lies above a case of its set. That is so exactly when it separates the
    unconditional logit with an intercept for each set, whose separated rows are the same.
    """
    starts = np.cumsum([0, *(sets.cases.shape[1] for sets in chunks.partitions)])
    set_count = int(starts[-1])
    terms = (Factor(0, set_count),), (Numeric(1, len(is_free)),)
    layout = plan_layout(terms, sum(sets.cases.size for sets in chunks.partitions))
    blocks = []
    for sets, start in zip(chunks.partitions, starts, strict=False):
        codes = np.broadcast_to(start + np.arange(sets.cases.shape[1]), sets.cases.shape).ravel()
        matrix = store_matrix(layout, [codes, _get_columns(sets)], len(codes))
        blocks.append(Block(matrix, (sets.cases / sets.counts).ravel(), sets.counts.ravel()))
    source, family = MemorySource(blocks, chunks.threads), Binomial()
    totals = source.map_reduce(compute_response_totals, ResponseTotals.merge)
    fixed = dict.fromkeys((set_count + np.flatnonzero(~is_free)).tolist(), 0.0)
    separation = solve_problem(
        Problem(source, layout, family, family.default_link, totals), None, fixed
    ).separation
    if separation is None:
        return None
    remaining = []
    for sets, block in zip(chunks.partitions, blocks, strict=True):
        is_separated = find_nonorthogonal_rows(block.matrix.materialize_block(), separation.probes)
        is_kept = ~is_separated.reshape(sets.cases.shape)
        remaining += standardize_sets(sets._replace(counts=sets.counts * is_kept, cases=sets.cases * is_kept))
    is_coefficient = separation.columns >= set_count
    return replace(
        separation,
        columns=separation.columns[is_coefficient] - set_count,
        limits=separation.limits[is_coefficient],
        probes=separation.probes[set_count:],
        direction=separation.direction[set_count:],
    ), remaining


def _get_columns(sets: MatchedSets) -> tuple[Array, ...]:
    return tuple(sets.design.reshape(len(sets.design), sets.cases.size))
