"""Fit the bases of smooths to the encoded rows: one pass for the knots, and one for the constraints."""

import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from glmform.arrays import Array
from glmform.data.sources import Source
from glmform.design.bases import BasisColumns, FunctionBasis
from glmform.errors import DataError, FormulaError
from glmform.formula.algebra.terms import Formula
from glmform.formula.bound_expressions import BoundExpression
from glmform.formula.evaluation.expressions import CHUNK_ROWS, FunctionCall, iter_subexpressions
from glmform.formula.model_frame import ModelFrame
from glmform.formula.rows import Rows
from glmform.formula.smooths.distinct import DistinctPoints
from glmform.formula.smooths.kernels import (
    build_smooth_basis,
    collect_covariates,
    evaluate_random_intercept,
    evaluate_smooth,
)
from glmform.formula.smooths.margins import Margin, MarginRequest, fit_margin
from glmform.formula.smooths.terms import SmoothTerm
from glmform.formula.structure import ModelStructure
from glmform.formula.variables import Variable
from glmform.threads import limit_blas_threads, map_in_order

_KERNELS = (collect_covariates, evaluate_random_intercept)

type MarginKey = tuple[int, tuple[int, ...]]
"""The index of a smooth's variable, and the indices of some of its covariates."""


def select_bound_smooths(
    formula: Formula, structure: ModelStructure, parts: Sequence[BoundExpression]
) -> tuple[SmoothTerm, ...]:
    """Return the smooths, except calls of a user's own `s`. Raise for one that is not a term by itself."""
    smooths = {smooth.variable: smooth for smooth in structure.smooths}
    in_interactions = {index for term in formula.terms if len(term) > 1 for index in term}
    elsewhere, selected = structure.subformula_variables | structure.group_variables, []
    for index, part in enumerate(parts):
        calls = [
            node
            for node in iter_subexpressions(part.expression)
            if isinstance(node, FunctionCall) and node.function in _KERNELS
        ]
        if not calls or part.role == "removed":
            continue
        if calls != [part.expression] or index not in smooths or index in in_interactions | elsewhere:
            raise FormulaError(
                f"A smooth must be a term of the main formula by itself, and {part.label} is not. For an "
                "interaction write s(x, by = g) or te(x, z); elsewhere use a regression spline, such as "
                "ns(x, 4)."
            )
        if (calls[0].function is evaluate_random_intercept) != bool(smooths[index].effects):
            raise FormulaError(
                f'In {part.label}, write bs = "re" in the formula itself, not through context.'
            )
        selected.append(smooths[index])
    return tuple(selected)


def mark_ordered_factors(
    smooths: tuple[SmoothTerm, ...], frames: Source[ModelFrame]
) -> tuple[SmoothTerm, ...]:
    """Set `omits_first_level` where `by` is an ordered factor."""
    if all(smooth.by is None for smooth in smooths):
        return smooths
    ordered = frames.map_reduce(_find_ordered_values, operator.or_)
    return tuple(replace(smooth, omits_first_level=smooth.by in ordered) for smooth in smooths)


def _find_ordered_values(frame: ModelFrame) -> set[int]:
    return {index for index, value in enumerate(frame.values) if getattr(value, "ordered", False)}


def fit_smooths(
    smooths: Sequence[SmoothTerm],
    parts: Sequence[BoundExpression],
    variables: Sequence[Variable],
    rows: Source[Rows],
) -> tuple[list[BoundExpression], list[Variable], Source[Rows]]:
    """Return `parts`, `variables` and `rows` with a fitted basis in place of each smooth's covariates."""
    parts, variables = list(parts), list(variables)
    calls = {
        smooth.variable: call
        for smooth in smooths
        if isinstance(call := parts[smooth.variable].expression, FunctionCall) and not smooth.effects
    }
    if not calls:
        return parts, variables, rows
    # A numeric `by` variable identifies the constant, so mgcv leaves such a smooth unconstrained.
    unconstrained = {s.variable for s in smooths if s.by is not None and variables[s.by].levels is None}
    with limit_blas_threads():
        margins, ranges = _fit_margins(calls, parts, rows)
        requested: dict[MarginKey, FunctionBasis] = {}
        for index, call in calls.items():
            if call.settings["is_interaction"]:
                requested |= {
                    (index, (k,)): build_smooth_basis((m,), ()) for k, m in enumerate(margins[index])
                }
            elif index not in unconstrained:
                requested[index, tuple(range(len(call.inputs)))] = build_smooth_basis(margins[index], ())
        means = _compute_means(requested, rows)
        bases = {}
        for index, call in calls.items():
            settings = _apply_constraints(index, margins[index], means, ranges)
            bases[index] = build_smooth_basis(**settings)
            parts[index] = parts[index]._replace(
                expression=FunctionCall(evaluate_smooth, call.inputs, settings)
            )
            suffixes = tuple(str(k + 1) for k in range(bases[index].width))
            variables[index] = variables[index]._replace(suffixes=suffixes)
        return parts, variables, rows.map(partial(_attach_bases, bases, rows.threads))


def _fit_margins(
    calls: dict[int, FunctionCall], parts: Sequence[BoundExpression], rows: Source[Rows]
) -> tuple[dict[int, tuple[Margin, ...]], dict[MarginKey, tuple[float, float]]]:
    """Return each smooth's unconstrained margins, and the range of each margin's first covariate."""
    requests: dict[MarginKey, MarginRequest] = {
        (index, request.covariates): request
        for index, call in calls.items()
        for request in call.settings["requests"]
    }
    distinct = rows.map_reduce(partial(_find_distinct_points, list(requests), rows.threads), _merge_points)
    margins: dict[int, tuple[Margin, ...]] = dict.fromkeys(calls, ())
    for ((index, _), request), (points, _) in zip(requests.items(), distinct, strict=True):
        try:
            margins[index] += (fit_margin(request, points, len(calls[index].settings["requests"]) > 1),)
        except DataError as error:
            raise DataError(f"In {parts[index].label}: {error}") from None
    return margins, {key: (p[0, 0], p[0, -1]) for key, (p, _) in zip(requests, distinct, strict=True)}


def _apply_constraints(
    index: int,
    margins: tuple[Margin, ...],
    means: dict[MarginKey, Array],
    ranges: dict[MarginKey, tuple[float, float]],
) -> dict:
    """Return the settings of `evaluate_smooth` under which the smooth, or each margin, sums to zero."""
    if len(margins) == 1:
        key = (index, tuple(range(len(margins[0].knots))))
        return {
            "margins": (margins[0].center_functions(means[key]),) if key in means else margins,
            "means": (),
        }
    keys = [(index, (k,)) for k in range(len(margins))]
    margins = tuple(
        (margin.center_functions(means[key]) if key in means else margin).add_metric(*ranges[key])
        for margin, key in zip(margins, keys, strict=True)
    )
    overall = means.get((index, tuple(range(len(margins)))), np.empty(0))
    return {"margins": margins, "means": tuple(overall[:-1].tolist())}


def _get_covariates(rows: Rows, key: MarginKey) -> list[Array]:
    return [rows.values[key[0]][k] for k in key[1]]


def _find_distinct_points(keys: list[MarginKey], threads: int, rows: Rows) -> list[DistinctPoints]:
    columns = [_get_covariates(rows, key) for key in keys]
    return list(map_in_order(DistinctPoints.from_columns, columns, threads if rows.size > CHUNK_ROWS else 1))


def _merge_points(earlier: list[DistinctPoints], later: list[DistinctPoints]) -> list[DistinctPoints]:
    return list(map(DistinctPoints.merge, earlier, later, strict=True))


def _compute_means(bases: dict[MarginKey, FunctionBasis], rows: Source[Rows]) -> dict[MarginKey, Array]:
    if not bases:
        return {}
    sums = rows.map_reduce(partial(_sum_columns, bases, rows.threads), operator.add)
    ends = np.cumsum([basis.width for basis in bases.values()])
    return dict(zip(bases, np.split(sums[1:] / sums[0], ends[:-1]), strict=True))


def _sum_columns(bases: dict[MarginKey, FunctionBasis], threads: int, rows: Rows) -> Array:
    """Return the number of rows, followed by the sum of each column of each basis."""

    def sum_chunk(start: int) -> Array:
        chunk = slice(start, min(start + CHUNK_ROWS, rows.size))
        counts = np.ones(chunk.stop - start) if rows.frequencies is None else rows.frequencies[chunk]
        columns = (
            BasisColumns.from_covariates(basis, [x[chunk] for x in _get_covariates(rows, key)])
            for key, basis in bases.items()
        )
        return np.concatenate([[counts.sum()], *(basis.compute_columns().dot(counts) for basis in columns)])

    starts = range(0, max(rows.size, 1), CHUNK_ROWS)
    return np.sum(list(map_in_order(sum_chunk, starts, threads if len(starts) > 1 else 1)), axis=0)


def _attach_bases(bases: dict[int, FunctionBasis], threads: int, rows: Rows) -> Rows:
    def build_columns(index: int) -> BasisColumns:
        return BasisColumns.from_covariates(bases[index], list(rows.values[index]))

    built = map_in_order(build_columns, list(bases), threads if rows.size > CHUNK_ROWS else 1)
    replaced = dict(zip(bases, built, strict=True))
    return replace(rows, values=[replaced.get(index, values) for index, values in enumerate(rows.values)])
