"""What the databases do differently: column types, dates, extrema of NULL, and domain errors."""

import datetime
import math
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import count
from operator import or_

from sqlglot import exp

from glmform.data.frames.dates import resolve_time_zone
from glmform.sql.nodes import (
    NULL,
    Operand,
    Sql,
    UntranslatableError,
    apply_operator,
    build_case,
    build_string,
    call_function,
    parenthesize,
    to_node,
)

SECONDS_PER_DAY = 86_400
MAX_EXPONENT = 700
MAX_INLINE_SIZE = 24
_NULL_SENTINEL = 1e308
_NUMBER_PATTERN = "^ *[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]+)? *$"
_EPOCH_JULIAN_DAY = 2_440_587.5


class Dialect:
    """DuckDB's SQL, from which the other dialects depart."""

    name = "duckdb"
    is_case_sensitive = False
    extremum_names = ("LEAST", "GREATEST")
    regex_function = "REGEXP_MATCHES"

    def __init__(self) -> None:
        self._alias_numbers = count(1)

    def format_expression(self, expression: Sql) -> str:
        return parenthesize(expression.node).sql(self.name, copy=False)

    def quote_column(self, name: str) -> Sql:
        return Sql(exp.column(name, quoted=True))

    def read_number(self, column: Sql) -> Sql:
        """Return a double, so that no division truncates and no product overflows. NaN is missing."""
        return call_function("NULLIF", column.cast("DOUBLE"), build_string("NaN"))

    def parse_number(self, text: Sql) -> Sql:
        """Return text as a double, or NULL if it is not a decimal number."""
        is_number = call_function(self.regex_function, text, build_string(_NUMBER_PATTERN))
        return build_case([(is_number, text.cast("DOUBLE"))])

    def read_days(self, column: Sql, has_time_zone: bool) -> Sql:
        """Return a date, a timestamp or its ISO 8601 text as days since 1970."""
        timestamp = column.cast("TIMESTAMPTZ" if has_time_zone else "TIMESTAMP")
        return _extract_field("EPOCH", timestamp) / SECONDS_PER_DAY

    def convert_to_local_days(self, days: Sql, time_zone: str | None) -> Sql:
        """Return the wall-clock time of an instant, both in days since 1970."""
        if time_zone is None:
            return days
        offset = resolve_time_zone(time_zone).utcoffset(None)
        if offset is None:
            return self._convert_to_named_zone(days, time_zone)
        return (call_function("ROUND", days * SECONDS_PER_DAY) + offset / datetime.timedelta(seconds=1)) / (
            SECONDS_PER_DAY
        )

    def _convert_to_named_zone(self, days: Sql, time_zone: str) -> Sql:
        instant = call_function("TO_TIMESTAMP", days * SECONDS_PER_DAY)
        return self.read_days(call_function("TIMEZONE", build_string(time_zone), instant), False)

    def extract_date_field(self, field: str, whole_days: Sql) -> Sql:
        """Return the "year" or "month" of a day since 1970."""
        return _extract_field(field.upper(), build_string("1970-01-01").cast("DATE") + whole_days.cast("INT"))

    def build_infinity(self, sign: float) -> Sql:
        return build_string("Infinity" if sign > 0 else "-Infinity").cast("DOUBLE")

    def compute_exp(self, x: Sql) -> Sql:
        return call_function("EXP", x)

    def compute_extremum(self, operands: Sequence[Sql], is_maximum: bool, skips_null: bool) -> Sql:
        """Return the least or greatest of two or more operands."""
        result = call_function(self.extremum_names[is_maximum], *operands)
        nullable = [x.is_null() for x in operands if not isinstance(x.node, exp.Literal)]
        return result if skips_null else build_case([(reduce(or_, nullable), NULL)], result)

    def mask_outside(self, x: Sql, lower: float = -math.inf, upper: float = math.inf) -> Sql:
        """Return NULL unless lower < x < upper. Like `clip_values`, it prints `x` once."""
        for bound, name in zip((upper, lower), self.extremum_names, strict=True):
            if math.isfinite(bound):
                x = call_function("NULLIF", call_function(name, x, bound), bound)
        return x

    def clip_values(self, x: Sql, lower: float = -math.inf, upper: float = math.inf) -> Sql:
        """Return `x` limited to the bounds. A sentinel carries NULL through LEAST and GREATEST."""
        sentinels = (-_NULL_SENTINEL, _NULL_SENTINEL)
        for bound, name, sentinel in zip((upper, lower), self.extremum_names, sentinels, strict=True):
            if math.isfinite(bound):
                clipped = call_function(name, call_function("COALESCE", x, sentinel), bound)
                x = call_function("NULLIF", clipped, sentinel)
        return x

    def bind_value(self, value: Sql, function: Callable[[Sql], Operand]) -> Sql:
        """Return `function(value)`, naming a large `value` in a scalar subquery instead of repeating it."""
        if value.size <= MAX_INLINE_SIZE:
            return to_node(function(value))
        name = f"glmform_value_{next(self._alias_numbers)}"
        body = to_node(function(Sql(exp.column(name, table=name))))
        row = exp.Select(expressions=[exp.Alias(this=value.node, alias=exp.to_identifier(name))])
        source = exp.Subquery(this=self._materialize(row), alias=exp.TableAlias(this=exp.to_identifier(name)))
        query = exp.Select(expressions=[body.node]).from_(source, copy=False)
        return Sql(exp.Subquery(this=query), body.size + value.size)

    def _materialize(self, row: exp.Select) -> exp.Select:
        return row


class PostgreSQL(Dialect):
    name = "postgres"
    is_case_sensitive = True
    regex_function = "TEXTREGEXEQ"

    def compute_exp(self, x: Sql) -> Sql:
        """Overflow and underflow would abort the query."""
        return call_function("EXP", self.clip_values(x.cast("DOUBLE"), -MAX_EXPONENT, MAX_EXPONENT))

    def _materialize(self, row: exp.Select) -> exp.Select:
        """OFFSET stops the planner from copying the value to each of its uses."""
        return row.offset(0, copy=False)


class SQLite(Dialect):
    name = "sqlite"
    extremum_names = ("MIN", "MAX")

    def quote_column(self, name: str) -> Sql:
        """SQLite reads an unknown name in double quotes as a string, but rejects one in backticks."""
        return Sql(exp.Var(this=f"`{name.replace('`', '``')}`"))

    def read_number(self, column: Sql) -> Sql:
        """An empty string, which a CSV import leaves for a missing value, would be cast to 0."""
        return call_function("NULLIF", column, build_string("")).cast("DOUBLE")

    def parse_number(self, text: Sql) -> Sql:
        """A comparison with a number converts the text only if all of it is a number."""
        return build_case([(text.cast("DOUBLE").compare("==", text), text.cast("DOUBLE"))])

    def read_days(self, column: Sql, has_time_zone: bool) -> Sql:
        milliseconds = 1000 * SECONDS_PER_DAY
        days = call_function("JULIANDAY", column) - _EPOCH_JULIAN_DAY
        return call_function("ROUND", days * milliseconds) / milliseconds

    def _convert_to_named_zone(self, days: Sql, time_zone: str) -> Sql:
        raise UntranslatableError(
            f"SQLite does not know the time zone {time_zone}. Store local times instead"
        )

    def extract_date_field(self, field: str, whole_days: Sql) -> Sql:
        pattern = build_string({"year": "%Y", "month": "%m"}[field])
        return call_function("STRFTIME", pattern, whole_days + _EPOCH_JULIAN_DAY).cast("DOUBLE")

    def build_infinity(self, sign: float) -> Sql:
        return apply_operator(exp.Mul, math.copysign(_NULL_SENTINEL, sign), 10)

    def compute_extremum(self, operands: Sequence[Sql], is_maximum: bool, skips_null: bool) -> Sql:
        """MIN and MAX are NULL if any operand is."""
        if skips_null:
            operands = [call_function("COALESCE", x, *operands) for x in operands]
        return call_function(self.extremum_names[is_maximum], *operands)


DIALECTS: dict[str, type[Dialect]] = {
    "sqlite": SQLite, "duckdb": Dialect, "postgresql": PostgreSQL, "postgres": PostgreSQL,
}  # fmt: skip


def _extract_field(field: str, timestamp: Sql) -> Sql:
    return Sql(exp.Extract(this=exp.Var(this=field), expression=timestamp.node), timestamp.size).cast(
        "DOUBLE"
    )
