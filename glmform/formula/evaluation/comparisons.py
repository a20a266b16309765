"""Comparisons and membership tests, each at the precision of its operands."""

import datetime
import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from glmform.arrays import Array
from glmform.data.frames import CategoricalColumn, DateColumn
from glmform.data.frames.columns import build_logical_column
from glmform.data.frames.integers import MAX_FLOAT_INTEGER, has_large_integers
from glmform.errors import DataError, format_truncated_list
from glmform.formula.evaluation.dates import align_dates, parse_dates
from glmform.formula.evaluation.expressions import register_kernel
from glmform.formula.evaluation.levels import find_levels, get_collation_key, with_levels
from glmform.formula.evaluation.text import build_numeric_text_error, looks_like_numbers, parse_number
from glmform.formula.evaluation.values import (
    Value,
    get_missing_mask,
    is_text_or_factor,
    to_categorical,
    to_exact_numbers,
    to_float64,
)

COMPARISONS: dict[str, Callable[..., Array]] = {
    "==": np.equal, "!=": np.not_equal, "<": np.less, "<=": np.less_equal, ">": np.greater,
    ">=": np.greater_equal,
}  # fmt: skip

_MIN_WIDENED_FLOAT32_LENGTH = 15
_NUMERIC_DATE = re.compile(r"\s*(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d{4})(?!\d)")


@register_kernel(saved_name="compare", saved_parameters={"reject_numeric_dates": None})
def compare_values(
    left: Value, right: Value, operation: str, reject_numeric_dates: bool = False
) -> CategoricalColumn:
    """Compare numbers by size, dates with dates or their text, and factors and text by level.

    `reject_numeric_dates` is not saved: version 1 files hold a date such as `mean(day)` as a number.
    """
    if isinstance(left, DateColumn) or isinstance(right, DateColumn):
        must_be_dates = reject_numeric_dates or is_text_or_factor(left) or is_text_or_factor(right)
        are_dates = must_be_dates or type(left) is type(right)
        a, b = map(to_float64, align_dates((left, right)) if are_dates else (left, right))
    elif not (is_text_or_factor(left) or is_text_or_factor(right)):
        a, b = _align_numbers(left, right)
    elif operation in ("==", "!="):
        if not (isinstance(left, CategoricalColumn) and isinstance(right, CategoricalColumn)):
            _reject_numeric_text(left if isinstance(left, CategoricalColumn) else right)
        first = to_categorical(left, integer_labels=True)
        a, b = first.codes, with_levels(to_categorical(right, integer_labels=True), first.levels).codes
    else:
        a, b = _compute_ranks(left, right)
    missing = get_missing_mask(left) | get_missing_mask(right)
    return build_logical_column(COMPARISONS[operation](a, b), missing)


def _align_numbers(left: Value, right: Value) -> tuple[Array, Array]:
    """Return two arrays that compare as the numbers do."""
    a, b = to_float64(left), to_float64(right)
    if has_large_integers(left) or has_large_integers(right):
        # Rounding to float64 is monotonic, so only its ties need exact arithmetic.
        signs, ties = np.sign(a - b), np.flatnonzero(a == b)
        x, y = (to_exact_numbers(side if len(side) == 1 else side[ties]) for side in (left, right))
        if len(ties):
            signs[ties] = (x > y).astype(float) - (x < y)
        return signs, np.zeros(1)
    scalars = [x.item() for x in (a, b) if len(x) == 1]
    if is_single_precision(left, scalars) or is_single_precision(right, ()):
        return round_to_float32(a), round_to_float32(b)
    return a, b


def is_single_precision(value: Value, thresholds: Iterable[float]) -> bool:
    """Return whether `value` is float32, or a threshold is a float32 value such as 0.699999988079071.

    The quantiles and extrema of a float32 column are such thresholds, and new data may be float64.
    """
    if isinstance(value, np.ndarray) and value.dtype == np.float32:
        return True
    return not isinstance(value, DateColumn) and any(
        abs(x) < 2**24 and float(np.float32(x)) == x and len(repr(x)) >= _MIN_WIDENED_FLOAT32_LENGTH
        for x in thresholds
    )


def round_to_float32(x: Array) -> Array:
    """Round to the nearest float32, except where that would overflow or underflow."""
    rounded = x.astype(np.float32)
    return np.where((rounded == 0) | np.isinf(rounded), x, rounded)


def _reject_numeric_text(value: Value) -> None:
    """Raise for text such as "2,5" or "?", which would silently be unequal to every number."""
    if isinstance(value, CategoricalColumn) and value.kind == "text":
        texts = value.levels
        if None in map(parse_number, texts) and looks_like_numbers(texts, 2 * len(texts)):
            raise build_numeric_text_error(value.name or "the value", texts)


def _reject_unsortable_dates(texts: list[str]) -> None:
    """Raise for dates such as "14/03/2021", whose alphabetical order is not chronological."""
    date = next(filter(None, map(_NUMERIC_DATE.match, texts)), None)
    if date is None:
        return
    sortable = re.compile(rf"\d{{4}}({re.escape(date[2] or '-')}\d\d){{0,2}}($|[ T])|\D*$")
    if not all(map(sortable.match, texts)):
        example = next((text for text in texts if not re.match(r"\d{4}-\d\d-\d\d|\D*$", text)), date.string)
        raise DataError(
            f"The dates are text, such as {example!r}, whose alphabetical order is not chronological. "
            "Convert the column with as.Date(x, format), as in as.Date(x, '%d/%m/%Y'), and write other "
            "dates as '2024-01-31'."
        )


def _compute_ranks(left: Value, right: Value) -> tuple[Array, Array]:
    """Return numbers that are ordered as the levels of an ordered factor, or as text is."""
    ordered = next((v for v in (left, right) if isinstance(v, CategoricalColumn) and v.ordered), None)
    if ordered is not None:
        a, b = (with_levels(to_categorical(value), ordered.levels) for value in (left, right))
        if unknown := a.levels[len(ordered.levels) :] + b.levels[len(ordered.levels) :]:
            raise DataError(
                f"{format_truncated_list(map(repr, unknown))} is not among the levels "
                f"{format_truncated_list(ordered.levels)}."
            )
        return a.codes, b.codes
    match left, right:
        case CategoricalColumn(kind="text") as a, CategoricalColumn(kind="text") as b:
            levels = sorted({*a.levels, *b.levels}, key=get_collation_key)
            _reject_unsortable_dates(levels)
            return with_levels(a, levels).codes, with_levels(b, levels).codes
    return to_float64(left), to_float64(right)


@register_kernel(saved_name="member", saved_parameters={"reject_numeric_dates": None})
def is_member(value: Value, table: tuple[Any, ...], reject_numeric_dates: bool = False) -> CategoricalColumn:
    """`%in%`, which is never missing: a missing value is a member only if `table` has NA."""
    entries = [entry for entry in table if entry is not None]
    has_numbers = any(isinstance(entry, int | float) for entry in entries)
    if isinstance(value, DateColumn) and (reject_numeric_dates or not has_numbers):
        entries = parse_dates(entries, value.time_zone, "the right side of %in%").days.tolist()
    if (
        isinstance(value, CategoricalColumn)
        or has_large_integers(value)
        or any(_needs_exact_match(entry) for entry in entries)
    ):
        if any(isinstance(entry, float) for entry in entries):
            _reject_numeric_text(value)
        column = to_categorical(value, integer_labels=True)
        is_listed = [index >= 0 for index in find_levels(column.levels, entries)]
        return build_logical_column(column.map_levels(is_listed, None in table, bool))
    x, numbers = to_float64(value), np.array(entries, float)
    if is_single_precision(value, numbers.tolist()):
        x, numbers = round_to_float32(x), round_to_float32(numbers)
    return build_logical_column(np.isin(x, numbers) | (get_missing_mask(value) & (None in table)))


def _needs_exact_match(entry: object) -> bool:
    return isinstance(entry, str | datetime.date) or (
        isinstance(entry, int) and abs(entry) > MAX_FLOAT_INTEGER
    )
