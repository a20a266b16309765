"""The SQL counterparts of a formula's value types, and the coercions between them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from glmform.arrays import Array
from glmform.formula.evaluation.comparisons import is_single_precision
from glmform.formula.evaluation.dates import parse_dates
from glmform.formula.evaluation.levels import format_level
from glmform.formula.evaluation.text import parse_number
from glmform.sql.dialects import SECONDS_PER_DAY
from glmform.sql.nodes import (
    FALSE,
    NULL,
    TRUE,
    Operand,
    Sql,
    UntranslatableError,
    add_all,
    build_case,
    build_integer,
    build_string,
    call_function,
    to_node,
)

LABEL_TOLERANCE = 5e-15
"""A level's label has 15 significant digits."""


@dataclass(frozen=True)
class Number:
    """A double. `exact` is the uncast column or integer, which compares without rounding."""

    sql: Sql
    exact: Sql | None = None
    constant: float | None = None
    is_float32: bool = False


@dataclass(frozen=True)
class Date:
    """Days since 1970. With a `time_zone`, they count UTC instants."""

    sql: Sql
    time_zone: str | None = None
    constant: float | None = None


@dataclass(frozen=True)
class Logical:
    sql: Sql


@dataclass(frozen=True)
class Lookup:
    """A result for each label, for any `other` value, and for a `missing` one."""

    results: Mapping[str, Operand]
    other: Operand = NULL
    missing: Operand = NULL

    def get_result(self, label: str) -> Operand:
        return self.results.get(label, self.other)


@dataclass(frozen=True)
class Categorical:
    """A factor or text, as a function from a `Lookup` to the CASE that applies it.

    A recoding then changes the lookup and adds nothing to the SQL. `levels` are in order, where the order
    is known. `text` is the label, where a value need not be one of the `levels`.
    """

    apply_lookup: Callable[[Lookup], Sql]
    levels: tuple[str, ...] | None = None
    text: Sql | None = None
    constant: str | None = None

    def build_text(self) -> Sql:
        if self.text is not None:
            return self.text
        if self.levels is None:
            raise UntranslatableError("SQL cannot format dates as their labels")
        return self.apply_lookup(Lookup({label: build_string(label) for label in self.levels}))


@dataclass(frozen=True)
class Basis:
    """Numeric columns, as a function from their coefficients to the linear combination."""

    width: int
    combine_columns: Callable[[Array], Sql]
    columns: tuple[Sql, ...] | None = None

    @classmethod
    def from_columns(cls, columns: Sequence[Sql]) -> Basis:
        def combine_columns(coefficients: Array) -> Sql:
            return add_all(value * x for value, x in zip(coefficients.tolist(), columns, strict=True))

        return cls(len(columns), combine_columns, tuple(columns))

    def build_columns(self) -> Sequence[Sql]:
        return self.columns or [self.combine_columns(unit) for unit in np.eye(self.width)]


type SqlValue = Number | Date | Logical | Categorical | Basis


def to_double(value: SqlValue) -> Sql:
    match value:
        case Number() | Date():
            return value.sql
        case Logical():
            return value.sql.cast("INT").cast("DOUBLE")
        case Basis(width=1):
            return value.build_columns()[0]
    raise UntranslatableError("it uses text, a factor or a matrix as one number")


def get_constant(value: SqlValue) -> float | None:
    return value.constant if isinstance(value, Number | Date) else None


def to_operand(value: SqlValue) -> Operand:
    """Return a constant as a Python number, and any other value as a double."""
    constant = get_constant(value)
    return to_double(value) if constant is None else constant


def to_condition(value: SqlValue) -> Sql:
    return value.sql if isinstance(value, Logical) else to_double(value).compare("!=", 0)


def to_basis(value: SqlValue) -> Basis:
    return value if isinstance(value, Basis) else Basis.from_columns([to_double(value)])


def to_label(item: Any) -> str:
    """Return the label that a constant matches. An integer is written in full."""
    return format_level(int(item) if isinstance(item, float) and item.is_integer() else item)


def build_text_factor(text: Sql, levels: tuple[str, ...] | None = None) -> Categorical:
    def apply_lookup(lookup: Lookup) -> Sql:
        branches = [(build_string(label), result) for label, result in lookup.results.items()]
        return build_case(branches, _build_default(text, lookup), text)

    return Categorical(apply_lookup, levels, text)


def to_factor(value: SqlValue) -> Categorical:
    match value:
        case Categorical():
            return value
        case Logical(condition):
            return Categorical(
                lambda lookup: build_case(
                    [(FALSE, lookup.get_result("FALSE")), (TRUE, lookup.get_result("TRUE"))],
                    lookup.missing,
                    condition,
                ),
                ("FALSE", "TRUE"),
            )
        case Date():
            return Categorical(lambda lookup: _look_up_dates(value, lookup))
    number = value if isinstance(value, Number) else Number(to_double(value))
    is_whole = number.sql.compare("==", call_function("FLOOR", number.sql))
    digits = (number.exact or number.sql).cast("BIGINT").cast("TEXT")
    text = build_case([(is_whole, digits)], number.sql.cast("TEXT"))
    return Categorical(lambda lookup: _look_up_numbers(number, lookup), text=text)


def _build_default(x: Sql, lookup: Lookup) -> Operand:
    if lookup.other is lookup.missing:
        return lookup.other
    return build_case([(x.is_null(), lookup.missing)], lookup.other)


def _look_up_dates(date: Date, lookup: Lookup) -> Sql:
    seconds = np.rint(parse_dates(list(lookup.results), date.time_zone).days * SECONDS_PER_DAY).tolist()
    branches = zip(map(to_node, seconds), lookup.results.values(), strict=True)
    subject = call_function("ROUND", date.sql * SECONDS_PER_DAY)
    return build_case(branches, _build_default(date.sql, lookup), subject)


def _look_up_numbers(number: Number, lookup: Lookup) -> Sql:
    """Match integers exactly, and fractions to the precision of their labels."""
    integers, fractions = [], []
    for label, result in lookup.results.items():
        if (key := parse_number(label)) is None or math.isinf(key):
            continue
        if key % 1 == 0 and (number.exact or key == 0):
            integers.append((build_integer(int(key)), result))
        else:
            lower, upper = get_rounding_interval(number, key)
            margin = LABEL_TOLERANCE * abs(key) if key % 1 or abs(key) < 1e13 else 0
            fractions.append(((number.sql >= lower - margin) & (number.sql <= upper + margin), result))
    default = build_case(fractions, _build_default(number.sql, lookup))
    return build_case(integers, default, number.exact or number.sql)


@np.errstate(all="ignore")
def get_rounding_interval(value: SqlValue, threshold: float) -> tuple[float, float]:
    """Return the range of doubles that equal `threshold` at the precision at which `value` is compared."""
    is_single = isinstance(value, Number) and (
        value.is_float32 or is_single_precision(np.empty(0), [threshold])
    )
    rounded = np.float32(threshold)
    if not is_single or rounded == 0 or np.isinf(rounded):
        return threshold, threshold
    lower, upper = (
        (float(rounded) + float(np.nextafter(rounded, np.float32(end)))) / 2 for end in (-np.inf, np.inf)
    )
    return lower, upper
