"""Three-valued logic and `ifelse`, with R's rules for missing values."""

import numpy as np

from glmform.data.frames import CategoricalColumn, DateColumn
from glmform.data.frames.columns import build_logical_column
from glmform.data.frames.integers import build_integer_column
from glmform.formula.evaluation.arithmetic import restore_float32, to_integer_operands
from glmform.formula.evaluation.dates import align_dates
from glmform.formula.evaluation.expressions import register_kernel
from glmform.formula.evaluation.levels import format_level, with_levels
from glmform.formula.evaluation.values import (
    Value,
    get_missing_mask,
    is_text_or_factor,
    to_boolean,
    to_categorical,
    to_float64,
)

_LOGICAL_CODES = dict.fromkeys(("TRUE", "True", "true", "T"), 1) | dict.fromkeys(
    ("FALSE", "False", "false", "F"), 0
)


@register_kernel(saved_name="both")
def apply_and(left: Value, right: Value) -> CategoricalColumn:
    """`&`: false if either side is, even where the other is missing."""
    a, b = to_boolean(left).codes, to_boolean(right).codes
    return build_logical_column((a > 0) & (b > 0), ((a < 0) | (b < 0)) & (a != 0) & (b != 0))


@register_kernel(saved_name="either")
def apply_or(left: Value, right: Value) -> CategoricalColumn:
    """`|`: true if either side is, even where the other is missing."""
    return apply_not(apply_and(apply_not(left), apply_not(right)))


@register_kernel(saved_name="negate")
def apply_not(value: Value) -> CategoricalColumn:
    """`!`"""
    codes = to_boolean(value).codes
    return build_logical_column(codes == 0, codes < 0)


@register_kernel(saved_name="is_missing")
def is_missing(value: Value) -> CategoricalColumn:
    """`is.na`"""
    return build_logical_column(get_missing_mask(value))


@register_kernel(saved_name="as_logical")
def convert_to_logical(value: Value) -> CategoricalColumn:
    """`as.logical`. Text other than R's spellings of TRUE and FALSE is missing."""
    if not (isinstance(value, CategoricalColumn) and is_text_or_factor(value)):
        return to_boolean(value)
    codes = value.map_levels(
        [_LOGICAL_CODES.get(format_level(level), -1) for level in value.levels], -1, np.int8
    )
    return build_logical_column(codes > 0, codes < 0)


@register_kernel(saved_name="as_text")
def convert_to_text(value: Value) -> CategoricalColumn:
    """`as.character`"""
    column = to_categorical(value, integer_labels=True)
    return with_levels(column, list(dict.fromkeys(map(format_level, column.levels))), "text")


@register_kernel(saved_name="choose")
def select_branch(test: Value, yes: Value, no: Value) -> Value:
    """`ifelse`. A factor gives its labels and a date stays a date, where R would give their numbers."""
    condition = to_boolean(test).codes
    if is_text_or_factor(yes) or is_text_or_factor(no):
        first = convert_to_text(yes)
        second = with_levels(convert_to_text(no), first.levels)
        codes = np.where(condition < 0, -1, np.where(condition > 0, first.codes, second.codes))
        return CategoricalColumn(codes, second.levels, "text")
    if integers := to_integer_operands((yes, no)):
        missing = (condition < 0) | np.where(condition > 0, get_missing_mask(yes), get_missing_mask(no))
        return build_integer_column(np.where(missing, 0, np.where(condition > 0, *integers)), missing)
    if _are_dates(yes, no):
        a, b = align_dates((yes, no))
        return DateColumn(to_float64(select_branch(test, a.days, b.days)), a.time_zone)
    result = np.where(condition < 0, np.nan, np.where(condition > 0, to_float64(yes), to_float64(no)))
    if isinstance(yes, CategoricalColumn) and isinstance(no, CategoricalColumn):
        return to_boolean(result)
    return restore_float32(result, (yes, no))


def _are_dates(yes: Value, no: Value) -> bool:
    """Return whether both branches are dates, or one is and the other is NA."""
    others = [branch for branch in (yes, no) if not isinstance(branch, DateColumn)]
    return len(others) < 2 and all(get_missing_mask(branch).all() for branch in others)
