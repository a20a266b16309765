"""The categories of an ordinal or multinomial response: their encoding, their order, and empty ones."""

from dataclasses import replace
from functools import partial

import numpy as np

from glmform.arrays import Array
from glmform.errors import DataError, GLMWarning, format_truncated_list
from glmform.formula import Encoded, Encoding, Formula, Rows
from glmform.formula.evaluation.levels import format_level, get_collation_key
from glmform.formula.evaluation.text import parse_number
from glmform.formula.syntax.deparse import deparse_node
from glmform.formula.syntax.nodes import Call, Name

MAX_CATEGORIES = 200


def convert_response_to_factor(formula: Formula) -> Formula:
    """Return the formula with factor() around its response, so that numbers are encoded as categories."""
    if formula.response is None:
        return formula
    if isinstance(formula.response, Call) and formula.response.function == "cbind":
        raise DataError(
            "A categorical response is one column with a category in each row, not a matrix of counts. "
            "Give a row for each category, with its count as frequencies=."
        )
    return replace(formula, response=Call("factor", (formula.response,), ("",)))


def restore_response_label(encoded: Encoded, formula: Formula) -> Encoded:
    """Undo the effect of `convert_response_to_factor` on the formula and the labels."""
    encoding = encoded.encoding
    if formula.response is None or encoding.response is None:
        return encoded
    label = deparse_node(formula.response)
    parts = tuple(part._replace(label=label) if part.role == "response" else part for part in encoding.parts)
    restored = replace(encoding.formula, response=formula.response)
    response = encoding.response._replace(label=label)
    return encoded._replace(encoding=replace(encoding, formula=restored, parts=parts, response=response))


def validate_category_count(label: str, levels: tuple[str, ...]) -> None:
    """Raise a `DataError` for a single category, or for so many that the response is likely a measurement."""
    if len(levels) < 2:
        raise DataError(f"The response {label} has only one category, {levels[0]!r}. It needs two or more.")
    if len(levels) > MAX_CATEGORIES:
        raise DataError(
            f"The response {label} has {len(levels):,} categories, and the limit is {MAX_CATEGORIES}. Group "
            "them with cut(), or use a family for a continuous response."
        )


def validate_category_order(encoding: Encoding) -> None:
    """Raise a `DataError` if the levels of an ordinal response are merely in alphabetical order."""
    node, levels = encoding.formula.response, encoding.response_levels or ()
    while (
        isinstance(node, Call) and node.function in ("factor", "as.factor", "C") and len(node.arguments) == 1
    ):
        node = node.arguments[0]
    column = encoding.column_types.get(node.name) if isinstance(node, Name) else None
    if node is None or column is None or column.ordered or column.kind not in ("text", "category"):
        return
    if column.kind == "category":
        is_increasing = (np.diff(np.array(list(map(parse_number, levels)), dtype=float)) > 0).all()
        declared = list(map(format_level, column.levels))
        is_alphabetical = declared in (sorted(declared), sorted(declared, key=get_collation_key))
        if is_increasing or not is_alphabetical or levels == ("FALSE", "TRUE"):
            return
    problem = "is text, which has no order" if column.kind == "text" else "has levels in alphabetical order"
    raise DataError(
        f"An ordinal response needs an order, but {deparse_node(node)} {problem} "
        f"({format_truncated_list(map(repr, levels))}). List the levels from lowest to highest: "
        f"ordered({deparse_node(node)}, levels = c('low', 'high')) in the formula, or "
        "pd.Categorical(values, ['low', 'high'], ordered=True) in the data. For categories without an order, "
        "use family='multinomial'."
    )


def drop_empty_categories(encoded: Encoded, weights: Array) -> tuple[Encoded, tuple[GLMWarning, ...]]:
    """Remove the categories of zero total weight, and warn of them and of declared levels without rows."""
    encoding, node = encoded.encoding, encoded.encoding.formula.response
    if encoding.response is None:
        return encoded, ()
    levels = encoding.response_levels or ()
    kept = tuple(level for level, weight in zip(levels, weights, strict=True) if weight > 0)
    column = encoding.column_types.get(node.name) if isinstance(node, Name) else None
    declared = map(format_level, column.levels if column else ())
    if not (empty := [level for level in dict.fromkeys([*declared, *levels]) if level not in kept]):
        return encoded, ()
    if len(kept) < len(levels):
        codes = (np.cumsum(weights > 0) - 1).clip(0)  # Any category serves for a row of zero weight.
        encoding = replace(encoding, response=encoding.response._replace(levels=kept))
        encoded = encoded._replace(encoding=encoding, rows=encoded.rows.map(partial(_recode_response, codes)))
    message = (
        f"The response has no rows in the categor{'ies' if len(empty) > 1 else 'y'} "
        f"{format_truncated_list(map(repr, empty))}. An empty category has the estimated probability 0, so "
        "it is left out of the coefficients and the predictions."
    )
    return encoded, (GLMWarning(message),)


def _recode_response(codes: Array, rows: Rows) -> Rows:
    return replace(rows, response=codes[np.asarray(rows.response)])
