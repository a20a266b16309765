"""Warnings for new rows: complete rows that get no prediction, and labels that nearly match a literal."""

from collections.abc import Mapping, Sequence

import numpy as np

from glmform.data.frames import Column
from glmform.errors import GLMWarning
from glmform.formula.approximate_matches import build_approximate_match_warning, find_approximate_matches
from glmform.formula.bound_expressions import BoundExpression
from glmform.formula.evaluation.expressions import FunctionCall, Scope, get_referenced_columns
from glmform.formula.evaluation.values import get_missing_mask
from glmform.formula.missing_values import format_exclusion_reasons
from glmform.formula.model_frame import ModelFrame, evaluate_expression, format_row_labels


def collect_new_row_warnings(
    parts: Sequence[BoundExpression],
    literals: Mapping[str, set[str]],
    columns: Mapping[str, Column],
    rows: ModelFrame,
) -> list[GLMWarning]:
    """Return the warnings for `rows`, evaluated from `columns`. `parts` compare them with `literals`."""
    matches = find_approximate_matches(literals, rows.frame)
    warnings = [build_approximate_match_warning(matches)] if matches else []
    for part in parts:
        if rows.kept is None or not (
            isinstance(part.expression, FunctionCall) and rows.missing_by_label.get(part.label)
        ):
            continue
        scope, is_affected = Scope(rows.frame, columns), np.logical_not(rows.kept)
        for name in get_referenced_columns(part.expression):
            is_affected &= ~get_missing_mask(scope.get_column(name))
        if (
            is_affected.any()
            and (is_affected := is_affected & get_missing_mask(evaluate_expression(part, scope))).any()
        ):
            reasons = format_exclusion_reasons(part.expression) or "one that the expression maps to NA"
            warnings.append(
                GLMWarning(
                    f"{part.label} is missing in {format_row_labels(rows.frame, is_affected)} "
                    f"of the new data, where the value is {reasons}. The model gives no prediction there."
                )
            )
    return warnings
