"""Remove literals that may identify a row from the `subset` argument in a saved model's call."""

from dataclasses import replace

from glmform.errors import FormulaError
from glmform.formula.syntax.deparse import deparse_node
from glmform.formula.syntax.nodes import Call, Name, Node, Number, Text
from glmform.formula.syntax.parser import parse_expression

MAX_THRESHOLD_DIGITS = 4
_ORDER_COMPARISONS = ("<", "<=", ">", ">=")
_PLACEHOLDER = Name("...")


def redact_subset(call_text: str, subset: object) -> str:
    """Return `call_text` with `...` for each literal in `subset`, and without the comments there.

    A threshold of few significant digits, as in `age > 18` or `year >= 2015`, is kept.
    """
    if not isinstance(subset, str):
        return call_text
    try:
        node = parse_expression(subset)
    except FormulaError:  # The fit accepted it, so it is the name of a column.
        return call_text
    redacted = _redact_literals(node, is_threshold=False)
    if redacted == node and "#" not in subset:
        return call_text
    return call_text.replace(f"subset = {subset}", f"subset = {deparse_node(redacted)}")


def _redact_literals(node: Node, is_threshold: bool) -> Node:
    match node:
        case Number(value) if is_threshold and float(f"{value:.{MAX_THRESHOLD_DIGITS}g}") == value:
            return node
        case Number() | Text():
            return _PLACEHOLDER
        case Call(function, arguments) if function != "Q":
            is_sign = function == "-" and len(arguments) == 1
            is_threshold = function in _ORDER_COMPARISONS or (is_threshold and is_sign)
            return replace(
                node, arguments=tuple(_redact_literals(inner, is_threshold) for inner in arguments)
            )
    return node
