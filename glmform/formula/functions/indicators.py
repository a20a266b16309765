"""fixest's `i()`: the indicators of a factor's levels, perhaps times a number, as in an event study."""

import numpy as np

from glmform.data.frames.columns import CategoricalColumn
from glmform.errors import DataError, FormulaError, format_suggestion, format_truncated_list
from glmform.formula.evaluation.expressions import Constant, Expression, FunctionCall, register_kernel
from glmform.formula.evaluation.levels import find_levels, format_level
from glmform.formula.evaluation.passes import FitCoroutine
from glmform.formula.evaluation.values import Matrix, Value, is_text_or_factor, to_float64
from glmform.formula.functions.arguments import Arguments, match_arguments
from glmform.formula.functions.factors import build_factor_call, relabel_levels, request_levels
from glmform.formula.syntax.deparse import deparse_node
from glmform.formula.syntax.nodes import Call
from glmform.formula.syntax.parser import parse_expression

INPUTS = ("factor_var", "var")
SETTINGS = ("ref", "keep")
MAX_INDICATOR_COLUMNS = 1_000


def bind_indicators(call: Arguments) -> FitCoroutine[Expression]:
    """`i`. With one argument it is a factor, which omits its first level if the model has an intercept."""
    if any(isinstance(operand, Constant) for operand in call.inputs):
        raise FormulaError(
            "The first two arguments of i() must be columns, not constants. Give a reference level "
            "with ref=, as in i(period, ref=2)."
        )
    factor = build_factor_call(call.inputs[0], drop_unused=True)
    if len(call.inputs) == 1 and not call.settings:
        return factor
    levels = yield from request_levels(factor, keep_unused=False)
    kept = _find_listed_levels(call, "keep", levels) if "keep" in call.settings else set(range(len(levels)))
    indices = sorted(kept - _find_listed_levels(call, "ref", levels))
    if not 0 < len(indices) <= MAX_INDICATOR_COLUMNS:
        raise DataError(
            f"i() gives {len(indices):,} columns, but needs from 1 to {MAX_INDICATOR_COLUMNS:,}. "
            "Change ref or keep; for more levels, use factor()."
        )
    settings = {"levels": levels, "labels": levels, "unlisted_as_missing": False}
    inputs = (FunctionCall(relabel_levels, (factor,), settings), *call.inputs[1:])
    return FunctionCall(build_indicator_columns, inputs, {"indices": tuple(indices)})


def _find_listed_levels(call: Arguments, name: str, levels: tuple[str, ...]) -> set[int]:
    values = call.settings.get(name, ())
    indices = find_levels(values, levels)
    if -1 in indices:
        label = format_level(values[indices.index(-1)])
        raise DataError(
            f"{name} has {label!r}, which is not among the levels {format_truncated_list(map(repr, levels))}."
            + format_suggestion(label, levels[:1000])
        )
    return set(indices)


@register_kernel(saved_name="indicators")
def build_indicator_columns(
    factor: CategoricalColumn, *multiplier: Value, indices: tuple[int, ...]
) -> Matrix:
    """Return a column for each of the level `indices`, with NaN where either input is missing."""
    if any(map(is_text_or_factor, multiplier)):
        raise DataError(
            "The second argument of i() must be numeric or logical. For a factor g, write i(f):g."
        )
    values = np.where(factor.codes < 0, np.nan, to_float64(*multiplier) if multiplier else 1.0)
    columns = tuple(values * (factor.codes == index) for index in indices)
    return Matrix(columns, tuple(factor.levels[index] for index in indices))


def get_indicator_levels(expression: Expression) -> tuple[list[str], list[int]] | None:
    """Return the levels of a bound `i()` with settings, and the indices of those that have a column."""
    if not (isinstance(expression, FunctionCall) and expression.function is build_indicator_columns):
        return None
    factor = expression.inputs[0]
    assert isinstance(factor, FunctionCall)
    return list(factor.settings["levels"]), list(expression.settings["indices"])


def format_column_names(label: str, suffixes: tuple[str, ...]) -> list[str]:
    """Return the column names of the variable `label`: R's, or for `i()` fixest's `f::2` and `f::2:x`."""
    call = parse_expression(label) if label.startswith("i(") and any(suffixes) else None
    if not (isinstance(call, Call) and call.function == "i"):
        return [label + suffix for suffix in suffixes]
    arguments = {name: deparse_node(node) for name, _, node in match_arguments(call, INPUTS + SETTINGS)}
    ending = f":{arguments['var']}" if "var" in arguments else ""
    return [f"{arguments['factor_var']}::{suffix}{ending}" for suffix in suffixes]
