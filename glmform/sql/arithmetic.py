"""SQL for arithmetic, comparisons, logic and dates."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from glmform.data.frames import DateColumn
from glmform.formula.evaluation import arithmetic, comparisons, logic
from glmform.formula.evaluation.dates import parse_dates
from glmform.formula.functions import calendar, statistics
from glmform.sql import functions
from glmform.sql.dialects import Dialect
from glmform.sql.kernels import register_translation
from glmform.sql.nodes import (
    FALSE,
    TRUE,
    Operand,
    Sql,
    UntranslatableError,
    build_case,
    build_integer,
    build_string,
    call_function,
    to_node,
)
from glmform.sql.values import (
    Basis,
    Categorical,
    Date,
    Logical,
    Lookup,
    Number,
    SqlValue,
    get_constant,
    get_rounding_interval,
    to_basis,
    to_condition,
    to_double,
    to_factor,
    to_label,
    to_operand,
)

_OPERATORS: dict[str, Callable[[Sql, Operand], Sql]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv,
    "%/%": lambda x, y: functions.compute_divmod(x, y)[0],
    "%%": lambda x, y: functions.compute_divmod(x, y)[1],
}  # fmt: skip
_EXTREMA = ("pmin", "pmax", "pmin_present", "pmax_present", "clip")
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}
_LOGICAL_LABELS = dict.fromkeys(("TRUE", "True", "true", "T"), TRUE) | dict.fromkeys(
    ("FALSE", "False", "false", "F"), FALSE
)
_EPOCH_WEEKDAY = 3
_ISO_DATE_LENGTH = 10


@register_translation(arithmetic.apply_arithmetic)
def translate_arithmetic(dialect: Dialect, *values: SqlValue, operation: str) -> SqlValue:
    if width := max((value.width for value in values if isinstance(value, Basis)), default=0):
        by_value = [
            list(map(Number, v.build_columns())) if isinstance(v, Basis) else [v] * width for v in values
        ]
        rows = zip(*(columns * (width // len(columns)) for columns in by_value), strict=True)
        return Basis.from_columns([_apply_operation(dialect, operands, operation) for operands in rows])
    is_date = [isinstance(value, Date) for value in values]
    if any(is_date) and (operation in _EXTREMA or all(is_date)):
        values = align_dates(dialect, values)
    result = _apply_operation(dialect, values, operation)
    is_shift = (operation == "+" and sum(is_date) == 1) or (operation == "-" and is_date == [True, False])
    if is_shift or (any(is_date) and operation in _EXTREMA):
        return Date(result, next(value.time_zone for value in values if isinstance(value, Date)))
    is_selection = operation in ("negative", "positive", "abs", *_EXTREMA)
    return Number(result, is_float32=is_selection and has_float32(values))


def has_float32(values: Sequence[SqlValue]) -> bool:
    return any(isinstance(value, Number) and value.is_float32 for value in values)


def _apply_operation(dialect: Dialect, values: Sequence[SqlValue], operation: str) -> Sql:
    x, *others = operands = list(map(to_double, values))
    last = to_operand(values[-1])
    if operation in functions.UNARY_FUNCTIONS:
        return functions.UNARY_FUNCTIONS[operation](dialect, x)
    if operation in _OPERATORS:
        return _OPERATORS[operation](x, last)
    match operation:
        case "^":
            return functions.compute_power(dialect, x, last)
        case "log_to_base" if isinstance(last, Sql):
            return functions.compute_log(dialect, x) / functions.compute_log(dialect, last)
        case "log_to_base" if not isinstance(last, Sql):
            return functions.compute_log_to_base(dialect, x, last)
        case "round" if not isinstance(last, Sql):
            return functions.round_half_even(dialect, x, last)
        case "clip":
            raised = dialect.compute_extremum(operands[:2], True, False)
            return dialect.compute_extremum([raised, operands[2]], False, False)
        case _ if operation in _EXTREMA:
            is_maximum, skips_null = operation.startswith("pmax"), operation.endswith("present")
            return dialect.compute_extremum(operands, is_maximum, skips_null) if others else x
    raise UntranslatableError(f"SQL has no equivalent of this {operation}(). Store its values in a column")


@register_translation(arithmetic.bind_columns)
def translate_cbind(dialect: Dialect, *values: SqlValue, names: tuple[str, ...]) -> Basis:
    return Basis.from_columns([column for value in values for column in to_basis(value).build_columns()])


@register_translation(statistics.standardize_columns)
def translate_scale(
    dialect: Dialect, value: SqlValue, centers: tuple[float, ...], scales: tuple[float, ...]
) -> SqlValue:
    triples = zip(to_basis(value).build_columns(), centers, scales, strict=True)
    columns = [(x - center) / scale for x, center, scale in triples]
    return Basis.from_columns(columns) if len(columns) > 1 else Number(columns[0])


@register_translation(comparisons.compare_values)
def translate_comparison(
    dialect: Dialect, left: SqlValue, right: SqlValue, operation: str, reject_numeric_dates: bool = False
) -> Logical:
    if isinstance(left, Date) or isinstance(right, Date):
        left, right = align_dates(dialect, (left, right))
    elif isinstance(left, Categorical) or isinstance(right, Categorical):
        return Logical(_compare_factors(left, right, operation))
    if get_constant(left) is not None:
        left, right, operation = right, left, _MIRRORED[operation]
    x, threshold = to_double(left), get_constant(right)
    if isinstance(left, Number) and isinstance(right, Number) and left.exact and right.exact:
        is_present = ~(x + right.sql).is_null()
        return Logical(build_case([(is_present, left.exact.compare(operation, right.exact))]))
    if threshold is None:
        return Logical(x.compare(operation, to_double(right)))
    lower, upper = get_rounding_interval(left, threshold)
    if lower < upper and operation in ("==", "!="):
        is_equal = (x >= lower) & (x <= upper)
        return Logical(is_equal if operation == "==" else ~is_equal)
    return Logical(x.compare(operation, lower if operation in ("<", ">=") else upper))


def _get_constant_label(value: SqlValue) -> str | None:
    constant = value.constant if isinstance(value, Categorical) else get_constant(value)
    return None if constant is None else to_label(constant)


def _compare_factors(left: SqlValue, right: SqlValue, operation: str) -> Sql:
    if _get_constant_label(left) is not None:
        left, right, operation = right, left, _MIRRORED[operation]
    factor, label = to_factor(left), _get_constant_label(right)
    if operation in ("==", "!="):
        if label is None:
            return factor.build_text().compare(operation, to_factor(right).build_text())
        equal, unequal = (TRUE, FALSE) if operation == "==" else (FALSE, TRUE)
        return factor.apply_lookup(Lookup({label: equal}, unequal))
    if factor.levels is None:
        raise UntranslatableError("the order of text depends on the database. Use %in% or ordered()")
    ranks = Lookup({level: rank for rank, level in enumerate(factor.levels)})
    other_rank = to_factor(right).apply_lookup(ranks) if label is None else ranks.get_result(label)
    return factor.apply_lookup(ranks).compare(operation, other_rank)


@register_translation(comparisons.is_member)
def translate_membership(
    dialect: Dialect, value: SqlValue, table: tuple[Any, ...], reject_numeric_dates: bool = False
) -> Logical:
    entries = [entry for entry in table if entry is not None]
    if isinstance(value, Logical):
        entries = [bool(entry) if entry in (0, 1) else entry for entry in entries]
    elif isinstance(value, Date) and any(isinstance(entry, int | float) for entry in entries):
        value = Number(value.sql)
    lookup = Lookup(dict.fromkeys(map(to_label, entries), TRUE), FALSE, TRUE if None in table else FALSE)
    return Logical(to_factor(value).apply_lookup(lookup))


@register_translation(logic.apply_and)
def translate_and(dialect: Dialect, left: SqlValue, right: SqlValue) -> Logical:
    return Logical(to_condition(left) & to_condition(right))


@register_translation(logic.apply_or)
def translate_or(dialect: Dialect, left: SqlValue, right: SqlValue) -> Logical:
    return Logical(to_condition(left) | to_condition(right))


@register_translation(logic.apply_not)
def translate_not(dialect: Dialect, value: SqlValue) -> Logical:
    return Logical(~to_condition(value))


@register_translation(logic.is_missing)
def translate_is_missing(dialect: Dialect, value: SqlValue) -> Logical:
    if isinstance(value, Categorical):
        return Logical(value.apply_lookup(Lookup({}, FALSE, TRUE)))
    return Logical(to_double(value).is_null())


@register_translation(logic.convert_to_logical)
def translate_as_logical(dialect: Dialect, value: SqlValue) -> Logical:
    is_text = isinstance(value, Categorical)
    return Logical(to_factor(value).apply_lookup(Lookup(_LOGICAL_LABELS)) if is_text else to_condition(value))


def align_dates(dialect: Dialect, values: Sequence[SqlValue]) -> tuple[SqlValue, ...]:
    """Read the text among `values` as dates in the first time zone among them."""
    time_zone = next((v.time_zone for v in values if isinstance(v, Date) and v.time_zone), None)
    return tuple(_to_time_zone(dialect, value, time_zone) for value in values)


def _to_time_zone(dialect: Dialect, value: SqlValue, time_zone: str | None) -> SqlValue:
    if isinstance(value, Categorical) and value.constant is not None:
        days = parse_dates([value.constant], time_zone).days.item()
        return Date(to_node(days), time_zone, days)
    if isinstance(value, Categorical):
        value = Date(dialect.read_days(value.build_text(), False))
    if not isinstance(value, Date) or value.time_zone or time_zone is None:
        return value
    if value.constant is None:
        raise UntranslatableError("it combines columns of times with and without a time zone")
    days = DateColumn(np.array([value.constant])).to_time_zone(time_zone).days.item()
    return Date(to_node(days), time_zone, days)


def compute_local_days(dialect: Dialect, value: SqlValue) -> Sql:
    """Return the wall-clock time of a date, or the day of its ISO 8601 text, in days since 1970."""
    if isinstance(value, Categorical):
        date = call_function("SUBSTR", value.build_text(), build_integer(1), build_integer(_ISO_DATE_LENGTH))
        return dialect.read_days(call_function("NULLIF", date, build_string("")), False)
    return dialect.convert_to_local_days(
        to_double(value), value.time_zone if isinstance(value, Date) else None
    )


@register_translation(calendar.convert_to_date)
def translate_as_date(
    dialect: Dialect, value: SqlValue, origin: float | None = 0.0, date_format: str | None = None
) -> Date:
    if date_format not in (None, "%Y-%m-%d") and not isinstance(value, Date):
        raise UntranslatableError(f"the databases do not share the date format {date_format!r}. Store dates")
    days = compute_local_days(dialect, value)
    return Date(call_function("FLOOR", days + origin if origin and isinstance(value, Number) else days))


@register_translation(calendar.extract_date_field)
def translate_date_field(
    dialect: Dialect, value: SqlValue, field: str, names: tuple[str, ...] | None
) -> SqlValue:
    days = call_function("FLOOR", compute_local_days(dialect, value))
    if field == "weekday":
        number = functions.compute_divmod(days + _EPOCH_WEEKDAY, 7)[1] + 1
    else:
        number = dialect.extract_date_field(field, days)
    if names is None:
        return Number(number, number)

    def apply_lookup(lookup: Lookup) -> Sql:
        branches = [(build_integer(k), lookup.get_result(name)) for k, name in enumerate(names, 1)]
        return build_case(branches, lookup.missing, number)

    factor = Categorical(apply_lookup, names)
    return factor if field == "month" else replace(factor, levels=None, text=factor.build_text())
