"""Remove from an encoding the data values that predictions do not need, before it is saved.

A function call sees all values of a column: unused categories, those of dropped rows, and identifiers that
it only tests. A value is kept only if it names a level of the model, or if a result depends on its order.
"""

from collections.abc import Iterable, Mapping, Set
from dataclasses import replace
from typing import Any

import numpy as np

from glmform.formula import Encoding
from glmform.formula.bound_expressions import BoundExpression, collect_column_names
from glmform.formula.evaluation.comparisons import compare_values
from glmform.formula.evaluation.contrasts import Contrast
from glmform.formula.evaluation.expressions import ColumnReference, Constant, Expression, FunctionCall
from glmform.formula.evaluation.levels import find_levels
from glmform.formula.evaluation.logic import convert_to_text
from glmform.formula.evaluation.user_functions import UserFunction
from glmform.formula.functions.factors import (
    add_missing_level,
    convert_to_factor,
    relabel_levels,
    reorder_levels,
)
from glmform.formula.functions.interactions import cross_factors
from glmform.formula.functions.lumping import lump_levels
from glmform.formula.variables import ColumnType, Variable

_PLACEHOLDER = Constant(np.zeros(1))
_ORDER_PRESERVING = (convert_to_factor, add_missing_level, reorder_levels)
_LABEL_PRESERVING = (convert_to_factor, add_missing_level, reorder_levels, convert_to_text)


def redact_encoding(encoding: Encoding) -> Encoding:
    """Return `encoding` without `subset` and without the levels that predictions do not need.

    A variable that no term or group effect uses may be an identifier, so only its label is kept.
    """
    used = {member.variable for term in encoding.terms for member in term}
    used |= encoding.structure.subformula_variables | encoding.structure.group_variables
    if weights := encoding.structure.get_argument("weights"):  # `evaluate` reads a survey's weights.
        used.update(weights.variables)
    variables = list(map(_drop_unused_contrast_rows, filter(None, (*encoding.variables, encoding.response))))
    pruner, parts = _LevelPruner(encoding.column_types), []
    for index, part in enumerate(encoding.parts):
        if part.role in ("variable", "removed") and index not in used:
            parts.append(BoundExpression("removed", part.label, _PLACEHOLDER))
            variables[index] = Variable(part.label, ())
        elif part.role != "subset":
            levels = variables[index].levels if index < len(variables) else None
            expression = pruner.prune_levels(part.expression, set(levels) if levels else None)
            parts.append(part._replace(expression=expression))
    types = {
        name: column_type if name in pruner.order_dependent_columns else column_type._replace(levels=())
        for name in collect_column_names(parts)
        if (column_type := encoding.column_types.get(name))
    }
    response = encoding.response and variables.pop()
    return replace(
        encoding, parts=tuple(parts), variables=tuple(variables), response=response, column_types=types
    )


class _LevelPruner:
    """Removes unused levels from expressions, and collects the columns whose level order matters."""

    def __init__(self, types: Mapping[str, ColumnType]) -> None:
        self.types = types
        self.order_dependent_columns: set[str] = set()

    def prune_levels(
        self, expression: Expression, used_labels: Set[str] | None, order_matters: bool = False
    ) -> Expression:
        """`used_labels` are the results that the model can use, or None if the result is not a factor."""
        if isinstance(expression, ColumnReference) and order_matters:
            self.order_dependent_columns.add(expression.name)
        if not isinstance(expression, FunctionCall):
            return expression
        if expression.function is cross_factors:
            used_labels = _split_labels(used_labels or (), expression.settings["separator"])
        settings = expression.settings | _prune_settings(expression, used_labels, order_matters)
        used_labels = used_labels if expression.function in (*_LABEL_PRESERVING, cross_factors) else None
        inputs = [
            self.prune_levels(x, used_labels, self._depends_on_order(expression, x, order_matters))
            for x in expression.inputs
        ]
        return replace(expression, inputs=tuple(inputs), settings=settings)

    def _depends_on_order(self, call: FunctionCall, operand: Expression, order_matters: bool) -> bool:
        """Whether the order of an operand's levels can change the result."""
        if call.function is compare_values and call.settings["operation"] not in ("==", "!="):
            column_type = self.types.get(operand.name) if isinstance(operand, ColumnReference) else None
            return column_type is None or column_type.ordered
        if isinstance(call.function, UserFunction):
            return call.function.reads_levels
        return order_matters and call.function in _ORDER_PRESERVING


def _prune_settings(call: FunctionCall, used_labels: Set[str] | None, order_matters: bool) -> dict[str, Any]:
    """Return the settings that list levels, keeping the levels that map to one of `used_labels`."""
    levels = call.settings.get("levels", ())
    if call.function is cross_factors:
        return {"levels": tuple(_filter_levels(levels_of_factor, used_labels) for levels_of_factor in levels)}
    if call.function is reorder_levels and not order_matters:
        return {"levels": _filter_levels(levels, used_labels)}
    if call.function is lump_levels and used_labels:
        return {"levels": _filter_levels(levels, used_labels)}
    if call.function is relabel_levels and used_labels:
        pairs = [pair for pair in zip(levels, call.settings["labels"], strict=True) if pair[1] in used_labels]
        return {"levels": tuple(level for level, _ in pairs), "labels": tuple(label for _, label in pairs)}
    return {}


def _filter_levels(levels: Iterable[str], used_labels: Set[str] | None) -> tuple[str, ...]:
    return tuple(level for level in levels if level in (used_labels or ()))


def _split_labels(used_labels: Iterable[str], separator: str) -> set[str]:
    """Return every possible component of the joined labels. One may contain `separator`, as "1.5" does."""
    split = [name.split(separator) if separator else list(name) for name in used_labels]
    spans = (
        fields[start:stop] for fields in split for stop in range(len(fields) + 1) for start in range(stop)
    )
    return set(map(separator.join, spans))


def _drop_unused_contrast_rows(variable: Variable) -> Variable:
    """Drop the named rows of a contrast matrix that belong to no level in use."""
    contrast = variable.contrast
    if not contrast.row_names:
        return variable
    indices = sorted(set(find_levels(variable.levels or (), contrast.row_names)) - {-1})
    rows, row_names = (
        tuple(contrast.matrix[k] for k in indices),
        tuple(contrast.row_names[k] for k in indices),
    )
    # With no row in use, the factor is never coded by its contrasts.
    return variable._replace(
        contrast=replace(contrast, matrix=rows, row_names=row_names) if rows else Contrast()
    )
