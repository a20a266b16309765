"""Update a formula as R's update() does."""

from dataclasses import replace

from glmform.errors import FormulaError
from glmform.formula.algebra.expansion import Dot, Expansion
from glmform.formula.algebra.terms import (
    Formula,
    expand_formula,
    format_formula,
    iter_names,
    validate_formula_type,
)
from glmform.formula.formula_parts import FormulaParts
from glmform.formula.special_terms import TermSplitter, iter_term_operands
from glmform.formula.syntax.deparse import deparse_node
from glmform.formula.syntax.nodes import Call, Name, Node
from glmform.formula.syntax.operators import COMPARISONS, get_precedence
from glmform.formula.syntax.parser import parse_expression, parse_sides
from glmform.formula.syntax.tokens import MAX_LENGTH, build_formula_error

_DOT = Name(".")


def update_formula(old: Formula, new_text: str, old_parts: FormulaParts | None = None) -> str:
    """Return the text of the updated formula, with its terms expanded.

    On each side of `new_text`, `.` stands for that side of the old formula. On the right it includes the
    random-effect and strata() terms, as in lme4. The absorbed factors are kept unless `new_text` has a
    top-level bar, after which `.` stands for them and `0` for none, as in fixest.

    Args:
        old: The parsed fixed part of the old formula.
        new_text: The update, such as `". ~ . + x - (1 | g)"`.
        old_parts: The result of `split_formula` for the old formula, if that has special terms.
    """
    validate_formula_type(new_text)
    left, has_tilde, right = parse_sides(new_text)
    if not has_tilde:
        raise build_formula_error(new_text, 0, "The new formula has no ~. Write '. ~ . + x' to add a term.")
    splitter = TermSplitter(new_text)
    right, absorbed = splitter.split_right_side(right)
    parts = replace(old_parts or FormulaParts(""), fixed=_update_fixed_part(old, left, right, new_text))
    if _DOT not in iter_term_operands(right):
        parts = replace(parts, random_effects=(), strata=())
    if absorbed is not None:
        parts = replace(parts, absorbed=splitter.parse_absorbed(absorbed, parts.absorbed))
    return splitter.apply_terms(parts).format_formula()


def _update_fixed_part(old: Formula, left: Node | None, right: Node, new_text: str) -> str:
    response = old.response
    if left is not None:
        response = (
            left if response is None else _substitute_dots((left,), deparse_node(response, exact=True))[0]
        )
    expansion = Expansion(new_text, Dot(old.variables, old.terms, old.intercept, old.offsets))
    new = expand_formula(response, right, expansion)
    old_right = format_formula(replace(old, response=None)).removeprefix("~")
    return format_formula(replace(new, variables=_substitute_dots(new.variables, old_right)))


def _substitute_dots(nodes: tuple[Node, ...], side: str) -> tuple[Node, ...]:
    """Substitute `side` of the old formula for each `.` inside an expression, as in `log(.)`."""
    dot_count = sum(name == "." for node in nodes for name in iter_names(node))
    if not dot_count:
        return nodes
    if dot_count * len(side) > MAX_LENGTH:
        raise FormulaError(f"The new formula would be longer than the limit of {MAX_LENGTH:,} characters.")
    value = parse_expression(side)
    return tuple(_substitute_dot(node, value) for node in nodes)


def _substitute_dot(node: Node, value: Node) -> Node:
    if node == _DOT:
        return value
    if not isinstance(node, Call):
        return node
    parenthesized = Call("(", (value,), ("",))
    arguments = tuple(
        _substitute_dot(
            argument, parenthesized if argument == _DOT and _needs_parentheses(node, index, value) else value
        )
        for index, argument in enumerate(node.arguments)
    )
    return replace(node, arguments=arguments)


def _needs_parentheses(parent: Call, index: int, operand: Node) -> bool:
    """Whether `operand` needs parentheses as argument `index` of `parent`."""
    outer, inner = get_precedence(parent), get_precedence(operand)
    if outer is None or inner is None:
        return False
    binds_first = index == (parent.function == "^") and parent.function not in COMPARISONS
    return inner < outer or (inner == outer and not binds_first)
