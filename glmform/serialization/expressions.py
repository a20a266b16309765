"""Serialize bound expressions. A file holds no code: a function is saved as its name."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from glmform.data.frames import DateColumn, as_frame
from glmform.data.sources import MemorySource
from glmform.formula.algebra.terms import iter_names
from glmform.formula.binding import Binder, Namespace
from glmform.formula.evaluation.expressions import (
    KERNELS,
    KERNELS_BY_FUNCTION,
    ColumnReference,
    Constant,
    Expression,
    FunctionCall,
    Scope,
)
from glmform.formula.evaluation.passes import fit_transforms
from glmform.formula.evaluation.user_functions import Slot, UserFunction
from glmform.formula.evaluation.values import from_items, to_items, to_setting
from glmform.formula.functions.registry import CONSTANTS
from glmform.formula.syntax.parser import parse_expression
from glmform.serialization.schema import ExpressionRecord
from glmform.serialization.values import MissingContextError, require_valid, to_plain_value


def serialize_expression(expression: Expression) -> ExpressionRecord:
    """Return the record of `expression`. Objects from `context` are saved by name only."""
    if isinstance(expression, ColumnReference):
        return ExpressionRecord(column=expression.name)
    if isinstance(expression, Constant):
        items = to_plain_value(to_items(expression.value))
        if isinstance(expression.value, DateColumn):
            return ExpressionRecord(date=items, time_zone=expression.value.time_zone)
        return ExpressionRecord(constant=items)
    inputs, function = list(map(serialize_expression, expression.inputs)), expression.function
    if isinstance(function, UserFunction):
        slots = list(map(_serialize_slot, function.slots))
        return ExpressionRecord(
            user=function.name, inputs=inputs, slots=slots, row_by_row=function.row_by_row
        )
    kernel = KERNELS_BY_FUNCTION[function]
    if expression.source:
        return ExpressionRecord(function=kernel.saved_name, inputs=inputs, source=expression.source)
    settings = {name: to_plain_value(value) for name, value in expression.settings.items()}
    return ExpressionRecord(
        function=kernel.saved_name, inputs=inputs, settings=kernel.serialize_settings(settings)
    )


def deserialize_expression(record: ExpressionRecord, context: Mapping[str, Any]) -> Expression:
    """Rebuild an expression, looking up the user's functions and collections in `context`."""
    if record.column is not None:
        return ColumnReference(record.column)
    if record.constant is not None:
        return Constant(from_items(record.constant))
    if record.date is not None:
        return Constant(DateColumn(np.array(record.date, float), record.time_zone))
    inputs = tuple(deserialize_expression(inner, context) for inner in record.inputs or ())
    if record.user is not None:
        function = _get_context_value(record.user, context)
        slots = tuple(_deserialize_slot(slot, context) for slot in record.slots or ())
        require_valid(sum(slot.is_column for slot in slots) == len(inputs), "slots do not match inputs")
        return FunctionCall(UserFunction(record.user, function, slots, bool(record.row_by_row)), inputs)
    kernel = KERNELS[record.function or ""]
    if record.source:
        table = _evaluate_table(record.source, context)
        return FunctionCall(kernel.function, inputs, {"table": table}, source=record.source)
    settings = {key: to_plain_value(value) for key, value in (record.settings or {}).items()}
    return FunctionCall(kernel.function, inputs, kernel.deserialize_settings(settings))


def _serialize_slot(slot: Slot) -> Slot:
    if slot.source and not isinstance(slot.constant, str | int | float):
        return slot._replace(constant=None)
    return slot._replace(constant=to_plain_value(slot.constant), source="")


def _deserialize_slot(slot: Slot, context: Mapping[str, Any]) -> Slot:
    return slot._replace(constant=_get_context_value(slot.source, context)) if slot.source else slot


def _evaluate_table(source: str, context: Mapping[str, Any]) -> tuple[Any, ...]:
    """Evaluate `source`, the right operand of `%in%`, which refers to collections in `context`."""
    node = parse_expression(source)
    for name in set(iter_names(node)) - CONSTANTS.keys():
        _get_context_value(name, context)
    binder = Binder(source, Namespace((), context, None))
    expression = fit_transforms(binder.bind(node, constant=True), MemorySource([]), {})
    return to_setting(expression.evaluate(Scope(as_frame({}), {})))


def _get_context_value(name: str, context: Mapping[str, Any]) -> Any:
    if name not in context:
        raise MissingContextError(
            f"The model uses your own {name!r}, which is not saved. Pass context={{{name!r}: ...}}."
        )
    return context[name]
