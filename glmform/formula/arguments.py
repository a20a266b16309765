"""Parse the options that name columns, such as a design's weights and clusters."""

from collections.abc import Collection

from glmform.errors import FormulaError
from glmform.formula.special_terms import split_operands
from glmform.formula.syntax.deparse import deparse_node
from glmform.formula.syntax.nodes import Name, Node
from glmform.formula.syntax.parser import parse_expression

NUMERIC_ARGUMENTS = frozenset(["weights", "fpc", "time"])
"""Every other argument identifies groups of rows."""


def parse_argument(name: str, text: str, columns: Collection[str]) -> list[Node]:
    """Return the variables of the argument `name`: one, or for groups written `a:b` or `a^b`, several."""
    body = text if text in columns else text.strip().removeprefix("~").strip()
    if body in columns:
        return [Name(body)]
    tree = parse_expression(body)
    if name in NUMERIC_ARGUMENTS:
        return [tree]
    combined = list(split_operands(tree, (":", "^")))
    operands = list(split_operands(tree, (":", "^", "+", "*", "/")))
    if not all(isinstance(node, Name) and node.name in columns for node in operands):
        return list(split_operands(tree, (":",)))
    if len(operands) > len(combined):
        names = list(map(deparse_node, operands))
        raise FormulaError(
            f"The grouping {text!r} would be arithmetic on the labels, which merges unrelated groups. Write "
            f"{':'.join(names)!r} for their combinations. For nested clusters, as in multistage sampling, "
            f"give only the outermost, as in {names[0]!r}."
        )
    return combined
