"""The prior weights, numbers of trials and frequencies of new rows."""

import numpy as np

from glmform.arrays import Array
from glmform.errors import DataError, GLMError, format_truncated_list
from glmform.formula import Encoding, Rows
from glmform.formula.bound_expressions import BoundExpression, collect_column_names
from glmform.formula.encoder import evaluate_column
from glmform.formula.evaluation.expressions import Scope
from glmform.formula.evaluation.values import Matrix, to_numeric
from glmform.formula.model_frame import evaluate_expression

_WEIGHTS_HINT = "Pass weights= with the new rows' prior weights or numbers of trials, such as weights=1."


def compute_new_sizes(encoding: Encoding, rows: Rows, weights: object) -> Array | None:
    """Return the prior weights or trials of new rows: `weights`, or else computed as the fit's were."""
    if weights is not None:
        return evaluate_weights(weights, rows, "weights")
    has_two_columns = encoding.response is not None and len(encoding.response.suffixes) == 2
    role = "response" if has_two_columns else "weights"
    part = next((part for part in encoding.parts if part.role == role), None)
    return None if part is None else _validate_weights(_evaluate_sizes(part, rows), "weights")


def evaluate_weights(argument: object, rows: Rows, name: str) -> Array:
    """Return the weights or frequencies of new rows from a column name, an expression or values."""
    return _validate_weights(evaluate_column(argument, rows, name=name), name)


def _validate_weights(weights: object, name: str) -> Array:
    if not isinstance(weights, np.ndarray) or (weights < 0).any() or np.isinf(weights).any():
        raise DataError(f"The new rows' {name} must be finite, non-negative numbers.")
    return weights


def _evaluate_sizes(part: BoundExpression, rows: Rows) -> Array:
    if part.is_array:
        raise GLMError(f"The fit's weights were given as an array. {_WEIGHTS_HINT}")
    if missing := [name for name in collect_column_names([part]) if name not in rows.frame]:
        raise DataError(
            f"The distribution of a new response depends on {part.label}, but the new data has no column "
            f"{format_truncated_list(map(repr, missing))}. {_WEIGHTS_HINT}"
        )
    value = evaluate_expression(part, Scope(rows.frame, {}))
    sizes = np.sum(value.columns, axis=0, dtype=float) if isinstance(value, Matrix) else to_numeric(value)
    return sizes if rows.kept is None else sizes[rows.kept]
