"""Functions that create or recode one factor: `factor`, `relevel` and `as.numeric`."""

import operator
from typing import Any

import numpy as np

from glmform.data.frames.columns import CategoricalColumn, CategoricalKind, get_code_dtype
from glmform.data.frames.integers import has_large_integers
from glmform.data.frames.objects import map_levels_to_numbers
from glmform.errors import DataError, format_suggestion, format_truncated_list
from glmform.formula.evaluation.contrasts import Contrast
from glmform.formula.evaluation.expressions import (
    ColumnReference,
    Constant,
    Expression,
    FunctionCall,
    register_kernel,
)
from glmform.formula.evaluation.levels import (
    LevelSet,
    find_levels,
    format_level,
    get_observed_mask,
    recode_column,
    with_levels,
)
from glmform.formula.evaluation.passes import FitCoroutine, request_aggregate
from glmform.formula.evaluation.text import parse_number
from glmform.formula.evaluation.values import (
    Value,
    from_items,
    get_missing_mask,
    is_text_or_factor,
    to_categorical,
    to_float64,
)
from glmform.formula.functions.arguments import Arguments

MISSING_LABEL = "NA"
_POLYNOMIAL = Contrast("poly")


def build_factor_call(x: Expression, drop_unused: bool = False, ordered: bool = False) -> FunctionCall:
    """Return the expression that converts `x` to a factor."""
    settings = {
        "integer_labels": isinstance(x, ColumnReference),
        "drop_unused": drop_unused,
        "ordered": ordered,
    }
    return FunctionCall(convert_to_factor, (x,), settings)


@register_kernel(saved_name="to_factor", saved_parameters={"integer_labels": "whole", "drop_unused": "trim"})
def convert_to_factor(
    value: Value, integer_labels: bool, drop_unused: bool, ordered: bool
) -> CategoricalColumn:
    """`factor` without `levels`. The order of the levels is determined once all rows have been read."""
    x = to_categorical(value, integer_labels)
    kind: CategoricalKind = x.kind
    if kind in ("text", "values"):
        kind = "values"
    elif drop_unused or kind == "logical":
        kind = "trimmed"
    return CategoricalColumn(x.codes, x.levels, kind, ordered or x.ordered, x.name)


def request_levels(x: Expression, keep_unused: bool) -> FitCoroutine[tuple[str, ...]]:
    """Return the labels of the categorical expression `x`, in order."""
    level_set = yield from request_aggregate(LevelSet.from_column, LevelSet.merge, x)
    return level_set.get_names(keep_unused)


def request_factor_levels(x: Expression) -> FitCoroutine[tuple[str, ...] | None]:
    """Return the declared labels of `x` in order, or None if it is not a factor."""
    level_set = yield from request_aggregate(_summarize_factor, _merge_factor_summaries, x)
    return None if level_set is None else level_set.get_names(keep_unused=True)


def _summarize_factor(value: Value) -> LevelSet | None:
    if isinstance(value, CategoricalColumn) and value.kind not in ("text", "logical"):
        return LevelSet.from_column(value)
    return None


def _merge_factor_summaries(earlier: LevelSet | None, later: LevelSet | None) -> LevelSet | None:
    return earlier.merge(later) if earlier and later else earlier or later


def bind_levels(call: Arguments) -> FitCoroutine[Expression]:
    """`levels`"""
    return Constant(
        from_items((yield from request_levels(build_factor_call(call.inputs[0]), keep_unused=True)))
    )


def bind_factor(
    call: Arguments, ordered: bool = False, drop_unused: bool = True
) -> FitCoroutine[FunctionCall]:
    """`factor`, `ordered` and their variants."""
    x = call.inputs[0]
    inherited = x.contrast if isinstance(x, FunctionCall) else None
    if "ordered" in call.settings or (drop_unused and inherited != _POLYNOMIAL):
        inherited = None  # As in R, factor() keeps its input ordered, but drops its contrasts.
    ordered = call.get_flag("ordered", ordered)
    factor = build_factor_call(x, drop_unused, ordered)
    if call.settings.keys() & {"levels", "labels", "exclude"}:
        factor = yield from _bind_relabeling(call, factor)
    factor.contrast = _POLYNOMIAL if ordered else inherited
    return factor


def bind_add_na(call: Arguments) -> FitCoroutine[FunctionCall]:
    """`addNA`"""
    call.settings["exclude"] = ()
    return (yield from bind_factor(call))


def _bind_relabeling(call: Arguments, factor: FunctionCall) -> FitCoroutine[FunctionCall]:
    """Apply `levels`, `labels` and `exclude`. As in R, missing is a level where `exclude` lacks NA."""
    listed, excluded = call.settings.get("levels"), call.settings.get("exclude", (None,))
    levels: tuple[Any, ...] = (yield from request_levels(factor, False)) if listed is None else listed
    keep_missing = None not in excluded
    if listed is None and keep_missing and (yield from request_aggregate(_has_missing, operator.or_, factor)):
        levels = (*levels, None)
    if keep_missing and None in levels:
        factor = FunctionCall(add_missing_level, (factor,))
        levels = tuple(MISSING_LABEL if level is None else level for level in levels)
    excluded = [level for level in excluded if level is not None]
    indices = find_levels(levels, excluded)
    levels = tuple(
        level for level, index in zip(levels, indices, strict=True) if index < 0 and level is not None
    )
    if len(set(levels)) < len(levels):
        raise call.build_argument_error("levels", "different from each other")
    settings = {
        "levels": tuple(level if isinstance(level, int | float) else format_level(level) for level in levels),
        "labels": _build_labels(call, levels),
        "unlisted_as_missing": listed is not None or bool(excluded),
    }
    return FunctionCall(relabel_levels, (factor,), settings)


def _has_missing(x: CategoricalColumn) -> bool:
    return bool(get_missing_mask(x).any())


def _build_labels(call: Arguments, levels: tuple[Any, ...]) -> tuple[str, ...]:
    values = call.settings.get("labels", levels)
    labels = tuple(format_level(int(v) if isinstance(v, float) and v.is_integer() else v) for v in values)
    if len(labels) == 1 < len(levels):
        return tuple(f"{labels[0]}{k + 1}" for k in range(len(levels)))
    if len(labels) != len(levels):
        raise call.build_argument_error("labels", f"one name for each of the {len(levels)} levels")
    return labels


@register_kernel(saved_name="name_gaps")
def add_missing_level(x: CategoricalColumn) -> CategoricalColumn:
    """Recode missing values as a last level, NA."""
    codes = np.where(get_missing_mask(x), len(x.levels), x.codes.astype(get_code_dtype(len(x.levels) + 1)))
    return CategoricalColumn(codes, (*x.levels, MISSING_LABEL), x.kind, x.ordered, x.name)


@register_kernel(saved_name="relabel", saved_parameters={"unlisted_as_missing": "closed"})
def relabel_levels(
    x: CategoricalColumn, levels: tuple[Any, ...], labels: tuple[str, ...], unlisted_as_missing: bool
) -> CategoricalColumn:
    """Order and rename the `levels`. Any other value is an error, or missing with `unlisted_as_missing`."""
    indices = find_levels(x.levels, levels)
    if not unlisted_as_missing:
        _reject_unseen_levels(x, indices)
    label_codes = {label: code for code, label in enumerate(dict.fromkeys(labels))}
    codes = recode_column(x, [label_codes[labels[k]] if k >= 0 else -1 for k in indices], len(label_codes))
    return CategoricalColumn(codes, tuple(label_codes), "category", x.ordered, x.name)


def _reject_unseen_levels(x: CategoricalColumn, indices: list[int]) -> None:
    if -1 in indices:
        triples = zip(x.levels, indices, get_observed_mask(x), strict=True)
        if unseen := [
            repr(format_level(level)) for level, index, observed in triples if observed and index < 0
        ]:
            raise DataError(f"The fit did not see the level {format_truncated_list(unseen)}.")


def bind_relevel(call: Arguments) -> FitCoroutine[Expression]:
    """`relevel`. As in R, a numeric `ref` is a position."""
    if "ref" not in call.settings:
        raise call.build_argument_error("ref", 'given, as in relevel(g, ref = "b")')
    call.get_scalar("ref")
    (reference,), x = call.settings["ref"], build_factor_call(call.inputs[0])
    levels = yield from request_levels(x, keep_unused=True)
    if isinstance(reference, float | int) and not isinstance(reference, bool):
        index = call.get_integer("ref", 1, 1, len(levels)) - 1
    elif (index := find_levels([reference], levels)[0]) < 0:
        raise DataError(
            f"{reference!r} is not a level. The levels are {format_truncated_list(map(repr, levels))}."
            + format_suggestion(reference, levels[:1000])
        )
    return FunctionCall(
        reorder_levels, (x,), {"levels": (levels[index], *levels[:index], *levels[index + 1 :])}
    )


@register_kernel(saved_name="reorder")
def reorder_levels(x: CategoricalColumn, levels: tuple[str, ...]) -> CategoricalColumn:
    """Put `levels` first, in that order."""
    return with_levels(x, levels)


def bind_as_numeric(call: Arguments) -> FitCoroutine[Expression]:
    """`as.numeric`"""
    levels = yield from request_factor_levels(call.inputs[0])
    return FunctionCall(convert_to_numeric, (call.inputs[0],), {"levels": levels})


@register_kernel(saved_name="to_numbers")
def convert_to_numeric(value: Value, levels: tuple[str, ...] | None) -> Value:
    """Return a factor's one-based positions in `levels`, or parse text as numbers."""
    if levels is not None:
        x = to_categorical(value)
        indices = find_levels(x.levels, levels)
        _reject_unseen_levels(x, indices)
        return x.map_levels(indices, np.nan, float) + 1
    if isinstance(value, CategoricalColumn) and is_text_or_factor(value):
        return map_levels_to_numbers(value, [parse_number(format_level(level)) for level in value.levels])
    return value if has_large_integers(value) else to_float64(value)
