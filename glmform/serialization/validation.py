"""Consistency checks on a loaded encoding, so that a corrupt file fails before any prediction."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from glmform.formula import Encoding
from glmform.formula.bound_expressions import ROW_ARGUMENTS
from glmform.formula.evaluation.expressions import ColumnReference, Constant, Expression
from glmform.formula.evaluation.user_functions import UserFunction
from glmform.formula.evaluation.values import Matrix, Value
from glmform.formula.variables import COLUMN_KINDS, NUMBER, ColumnType, Variable
from glmform.serialization.values import require_valid

_TEST_ROW_COUNT = 3


def validate_encoding(encoding: Encoding) -> None:
    """Check that the parts match the formula, and that each evaluates to its variable's columns."""
    _validate_roles(encoding)
    types = encoding.column_types
    require_valid(all(column.kind in COLUMN_KINDS for column in types.values()), "a column kind is unknown")
    values = [_evaluate_on_missing_rows(part.expression, types) for part in encoding.parts]
    has_rows = all(value is None or len(value) in (1, _TEST_ROW_COUNT) for value in values)
    require_valid(has_rows, "an expression does not have one value per row")
    has_columns = all(map(_has_declared_columns, encoding.variables, values, strict=False))
    require_valid(has_columns, "an expression does not match its variable's suffixes")


def _validate_roles(encoding: Encoding) -> None:
    """The parts must be the formula's variables, response and offsets, and then the row arguments."""
    formula, roles = encoding.formula, [part.role for part in encoding.parts]
    count = len(formula.variables)
    has_variables = len(encoding.variables) == count and set(roles[:count]) <= {
        "variable",
        "group",
        "removed",
    }
    require_valid(has_variables, "variables do not match the formula")
    indices = encoding.structure.subformula_variables | encoding.structure.group_variables
    require_valid(indices <= set(range(count)), "structure has an unknown variable")
    require_valid((encoding.response is None) == (formula.response is None), "the response is missing")
    expected = ["response"] * (formula.response is not None) + ["offset()"] * len(formula.offsets)
    require_valid(roles[count : count + len(expected)] == expected, "the response or an offset is missing")
    require_valid(set(roles[count + len(expected) :]) <= set(ROW_ARGUMENTS), "a role is unknown")


def _has_declared_columns(variable: Variable, value: Value | None) -> bool:
    if isinstance(value, Matrix):
        return value.suffixes == variable.suffixes
    return value is None or bool(variable.levels) or len(variable.suffixes) == 1


def _evaluate_on_missing_rows(expression: Expression, types: Mapping[str, ColumnType]) -> Value | None:
    """Evaluate `expression` on rows of missing values. Return None if that would call a user's function."""
    if isinstance(expression, Constant):
        return expression.value
    if isinstance(expression, ColumnReference):
        return types.get(expression.name, NUMBER).cast_column(
            np.full(_TEST_ROW_COUNT, np.nan), expression.name
        )
    values: list[Any] = [_evaluate_on_missing_rows(inner, types) for inner in expression.inputs]
    _validate_label_count(expression.settings)
    for value in values:
        if isinstance(value, np.ndarray):  # A ufunc would treat a surplus operand as its `out` argument.
            value.flags.writeable = False
    if isinstance(expression.function, UserFunction) or any(value is None for value in values):
        return None
    return expression.apply_function(values)


def _validate_label_count(settings: Mapping[str, Any]) -> None:
    """Missing values index no label, so evaluation on them cannot detect a wrong number of labels."""
    if settings.get("labels") is not None:
        expected = len(settings["levels"]) if "levels" in settings else len(settings["breaks"]) - 1
        require_valid(len(settings["labels"]) == expected, "labels do not match a factor's levels")
