"""Translate a bound expression, one formula kernel at a time."""

import datetime
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from glmform.data.frames import CategoricalColumn, DateColumn
from glmform.data.frames.integers import MAX_FLOAT_INTEGER
from glmform.formula import ColumnType
from glmform.formula.evaluation.expressions import ColumnReference, Constant, Expression
from glmform.formula.evaluation.levels import format_level
from glmform.formula.evaluation.user_functions import UserFunction
from glmform.formula.evaluation.values import Value, to_items
from glmform.sql.dialects import Dialect
from glmform.sql.nodes import FALSE, NULL, TRUE, UntranslatableError, build_integer, build_string, to_node
from glmform.sql.values import (
    Categorical,
    Date,
    Logical,
    Number,
    SqlValue,
    build_text_factor,
    to_factor,
)

type Translation = Callable[..., SqlValue]
"""Takes the dialect, then the kernel's translated inputs and its settings."""

TRANSLATIONS: dict[Callable[..., Value], Translation] = {}


def register_translation[F: Translation](kernel: Callable[..., Value]) -> Callable[[F], F]:
    """Register the SQL form of a formula kernel."""

    def register_function(function: F) -> F:
        TRANSLATIONS[kernel] = function
        return function

    return register_function


@dataclass(frozen=True)
class ExpressionTranslator:
    """Translates expressions over a table whose columns have the types of the fitted data."""

    dialect: Dialect
    column_types: Mapping[str, ColumnType]

    def translate_expression(self, expression: Expression) -> SqlValue:
        if isinstance(expression, ColumnReference):
            return self._translate_column(expression.name)
        if isinstance(expression, Constant):
            return self._translate_constant(expression.value)
        function = expression.function
        if isinstance(function, UserFunction):
            raise UntranslatableError(
                f"{function.name} is a Python function. Store its values in a column, and fit with that"
            )
        if function not in TRANSLATIONS:
            raise UntranslatableError("its function has no SQL equivalent")
        inputs = map(self.translate_expression, expression.inputs)
        return TRANSLATIONS[function](self.dialect, *inputs, **expression.settings)

    def _translate_column(self, name: str) -> SqlValue:
        if name not in self.column_types:
            raise UntranslatableError(f"{name} came from context. Make it a column of the data, and refit")
        build_string(name)  # Rejects a null character.
        column_type = self.column_types[name]
        if column_type.kind != "category":
            return self._read_column(name, column_type)
        levels = column_type.levels
        value = self._read_column(name, _infer_storage_type(levels))
        if isinstance(value, Number) and all(abs(level) <= MAX_FLOAT_INTEGER for level in levels):
            value = replace(value, exact=value.sql)  # pandas writes numeric categories as text.
        return replace(to_factor(value), levels=tuple(map(format_level, levels)))

    def _read_column(self, name: str, column_type: ColumnType) -> SqlValue:
        column, time_zone = self.dialect.quote_column(name), column_type.time_zone
        match column_type.kind:
            case "number":
                return Number(self.dialect.read_number(column), column, is_float32=column_type.is_float32)
            case "date":
                return Date(self.dialect.read_days(column, time_zone is not None), time_zone)
            case "logical":
                return Logical(column.cast("INT").compare("!=", build_integer(0)))
        return build_text_factor(column.cast("TEXT"))

    def _translate_constant(self, value: Value) -> SqlValue:
        if len(value) != 1:
            raise UntranslatableError("it uses a constant with several values")
        (item,) = to_items(value)
        if item is None:
            return Logical(NULL.cast("BOOLEAN"))
        if isinstance(item, bool):
            return Logical(TRUE if item else FALSE)
        if isinstance(value, CategoricalColumn):
            label = format_level(item)
            return Categorical(lambda lookup: to_node(lookup.get_result(label)), (label,), constant=label)
        if isinstance(value, DateColumn):
            return Date(to_node(item), value.time_zone, item)
        if math.isinf(item):
            return Number(self.dialect.build_infinity(item))
        return Number(to_node(item), build_integer(item) if isinstance(item, int) else None, item)


def _infer_storage_type(levels: tuple[object, ...]) -> ColumnType:
    """Return the type in which a database holds a categorical column with these levels."""
    if all(isinstance(level, bool) for level in levels):
        return ColumnType("logical")
    if all(isinstance(level, int | float) for level in levels):
        return ColumnType("number")
    if all(isinstance(level, datetime.date) for level in levels):
        zone = getattr(levels[0], "tzinfo", None)
        return ColumnType("date", time_zone=zone and str(zone))
    return ColumnType("text")
