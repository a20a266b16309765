"""Constant vectors: `c`, `rev`, `seq` and the `:` operator."""

import math
import operator

import numpy as np
import pandas as pd

from glmform.arrays import Array
from glmform.data.frames import CategoricalColumn, DateColumn
from glmform.errors import FormulaError
from glmform.formula.evaluation.expressions import Constant, Expression
from glmform.formula.evaluation.passes import FitCoroutine, gather_coroutines, request_aggregate
from glmform.formula.evaluation.values import Value, from_items, to_setting
from glmform.formula.functions.arguments import REST, Arguments
from glmform.formula.functions.interactions import bind_interaction

MAX_VECTOR_LENGTH = 100_000


def bind_vector(call: Arguments) -> Expression:
    """`c`"""
    items = call.settings.get(REST, ())
    _validate_length(len(items))
    return Constant(from_items(items))


def bind_reverse(call: Arguments) -> Expression:
    """`rev`"""
    return Constant(from_items(call.settings.get("x", ())[::-1]))


def bind_sequence(call: Arguments) -> Expression:
    """`seq`. A sequence that starts at a date is one of dates."""
    numbers, start = _build_sequence(call), call.settings["from"][0]
    if isinstance(start, pd.Timestamp):
        return Constant(DateColumn(numbers, DateColumn.from_timestamps(pd.DatetimeIndex([start])).time_zone))
    return Constant(numbers)


def _build_sequence(call: Arguments) -> Array:
    settings = {name: call.get_scalar(name) for name in call.settings}
    are_finite = all(isinstance(value, int | float) and math.isfinite(value) for value in settings.values())
    if not ({"from", "to"} <= settings.keys() and len(settings) <= 3 and are_finite):
        raise FormulaError(
            "A sequence needs finite ends, as in 1:3, seq(0, 9, by = 3) or seq(0, 1, length.out = 5)."
        )
    first, last = float(settings["from"]), float(settings["to"])
    if "length.out" in settings:
        return np.linspace(first, last, call.get_integer("length.out", 1, 1, MAX_VECTOR_LENGTH))
    step = settings.get("by", 1.0 if last >= first else -1.0)
    if step == 0 or (last - first) / step < 0:
        raise call.build_argument_error("by", "a step towards the end")
    step_count = (last - first) / step + 1e-10  # includes the end despite rounding error
    _validate_length(step_count)
    return np.clip(first + step * np.arange(int(step_count) + 1.0), min(first, last), max(first, last))


def bind_colon(call: Arguments) -> FitCoroutine[Expression]:
    """`:` inside a call: a sequence between two constants, or the interaction of two factors."""
    ends = [to_setting(end.value) for end in call.inputs if isinstance(end, Constant)]
    if len(ends) == 2:
        call.settings.update(zip(("from", "to"), ends, strict=True))
        return bind_sequence(call)
    requests = [request_aggregate(_is_categorical, operator.or_, x) for x in call.inputs]
    if ends or not all((yield from gather_coroutines(requests))):
        raise FormulaError("Inside a call, : takes two constants or two factors. For a product, write *.")
    call.settings.update({"sep": (":",), "lex.order": (True,)})
    return (yield from bind_interaction(call))


def _is_categorical(value: Value) -> bool:
    return isinstance(value, CategoricalColumn)


def _validate_length(length: float) -> None:
    if length > MAX_VECTOR_LENGTH:
        raise FormulaError(f"A vector in a formula may have at most {MAX_VECTOR_LENGTH:,} values.")
