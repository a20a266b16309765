"""Find values that fail a comparison such as `sex == "male"` only by letter case or whitespace."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from typing import NamedTuple

from glmform.data.frames import CategoricalColumn, Frame
from glmform.errors import REDACTED_SUFFIX_MARKER, GLMWarning, format_truncated_list
from glmform.formula.bound_expressions import BoundExpression
from glmform.formula.evaluation.comparisons import compare_values, is_member
from glmform.formula.evaluation.expressions import (
    ColumnReference,
    Constant,
    FunctionCall,
    iter_subexpressions,
)
from glmform.formula.evaluation.levels import get_observed_mask
from glmform.formula.evaluation.logic import convert_to_text
from glmform.formula.evaluation.text import normalize_label
from glmform.formula.functions.factors import convert_to_factor, reorder_levels

_LABEL_PRESERVING = (convert_to_factor, convert_to_text, reorder_levels)


class ApproximateMatch(NamedTuple):
    """A `value` of `column` that equals `literal` only after `normalize_label`."""

    column: str
    value: str
    literal: str


def collect_string_literals(parts: Sequence[BoundExpression]) -> dict[str, set[str]]:
    """Return, for each column, the strings that `parts` compare it with."""
    literals: dict[str, set[str]] = {}
    for part in parts:
        if not isinstance(part.expression, FunctionCall):
            continue
        for call in iter_subexpressions(part.expression):
            if isinstance(call, FunctionCall) and (strings := _get_compared_strings(call)):
                for operand in call.inputs:
                    while isinstance(operand, FunctionCall) and operand.function in _LABEL_PRESERVING:
                        operand = operand.inputs[0]
                    if isinstance(operand, ColumnReference):
                        literals.setdefault(operand.name, set()).update(strings)
    return literals


def _get_compared_strings(call: FunctionCall) -> set[str]:
    values: Iterable[object] = ()
    if call.function is is_member:
        values = call.settings["table"]
    elif call.function is compare_values:
        constants = [operand.value for operand in call.inputs if isinstance(operand, Constant)]
        values = [level for one in constants if isinstance(one, CategoricalColumn) for level in one.levels]
    return {value for value in values if isinstance(value, str)}


def find_approximate_matches(literals: Mapping[str, set[str]], frame: Frame) -> set[ApproximateMatch]:
    """Search all rows of `frame`, because `subset` may have excluded a row through such a mismatch."""
    matches = set()
    for name, strings in literals.items():
        if name not in frame or not isinstance(column := frame.get_column(name), CategoricalColumn):
            continue
        normalized = {normalize_label(literal): literal for literal in sorted(strings)}
        for level in compress(column.levels, get_observed_mask(column)):
            if isinstance(level, str) and level not in strings and normalize_label(level) in normalized:
                matches.add(ApproximateMatch(name, level, normalized[normalize_label(level)]))
    return matches


def build_approximate_match_warning(matches: set[ApproximateMatch]) -> GLMWarning:
    """Return a warning that lists the first few `matches`."""
    examples = format_truncated_list(
        f"{value!r} in {column} is not {literal!r}" for column, value, literal in sorted(matches)
    )
    return GLMWarning(
        "Some values differ only in letter case, spacing or a full stop from what they are compared with. "
        f"If they are the same, clean the column first.{REDACTED_SUFFIX_MARKER}how {examples}."
    )
