"""Classify why a computed value is missing: missing input, exclusion by a function, or undefined result."""

import numpy as np

from glmform.arrays import Array
from glmform.formula.evaluation.expressions import (
    ColumnReference,
    Expression,
    FunctionCall,
    Scope,
    get_referenced_columns,
    iter_subexpressions,
)
from glmform.formula.evaluation.logic import convert_to_logical, select_branch
from glmform.formula.evaluation.values import Value, get_missing_mask, to_boolean
from glmform.formula.functions.cuts import assign_intervals
from glmform.formula.functions.factors import convert_to_numeric, relabel_levels

EXCLUDED, MISSING = np.int8(1), np.int8(2)
"""Cause codes. The largest applies if a row has several. A present or undefined (0/0) value has code 0."""

EXCLUSION_REASONS = {
    assign_intervals: "outside the breaks of cut()",
    relabel_levels: "not among the levels given to factor()",
    convert_to_numeric: "text that as.numeric() cannot read",
    convert_to_logical: "text that as.logical() cannot read",
}
"""The kernels that can map a present value to a missing one, each with its phrase for the warning."""


def format_exclusion_reasons(expression: Expression) -> str:
    """Return the `EXCLUSION_REASONS` of the functions in `expression`, joined by "or"."""
    functions = [call.function for call in iter_subexpressions(expression) if isinstance(call, FunctionCall)]
    return " or ".join(reason for function, reason in EXCLUSION_REASONS.items() if function in functions)


def classify_missing_values(expression: Expression, value: Value, scope: Scope) -> Array:
    """Return the cause code for each row of `value`, the result of `expression` in `scope`."""
    is_unexplained = is_missing = get_missing_mask(value)
    if not isinstance(expression, ColumnReference):
        for name in get_referenced_columns(expression):
            is_unexplained = is_unexplained & ~get_missing_mask(scope.get_column(name))
        if is_unexplained.any():
            return np.broadcast_to(_evaluate_with_causes(expression, scope)[1], len(is_missing))
    return is_missing * MISSING


def _evaluate_with_causes(expression: Expression, scope: Scope) -> tuple[Value, Array]:
    if not isinstance(expression, FunctionCall):
        value = expression.evaluate(scope)
        return value, get_missing_mask(value) * MISSING
    values, causes = zip(*(_evaluate_with_causes(inner, scope) for inner in expression.inputs), strict=True)
    value = expression.apply_function(list(values), scope.threads)
    if expression.function is select_branch:
        condition = to_boolean(values[0]).codes
        cause = np.where(condition < 0, causes[0], np.where(condition > 0, causes[1], causes[2]))
    elif expression.function in EXCLUSION_REASONS:
        cause = np.where(get_missing_mask(values[0]), causes[0], EXCLUDED)
    else:
        cause = np.maximum.reduce(np.broadcast_arrays(*causes))
    return value, cause * get_missing_mask(value)
