"""Expand the right side of a formula into terms, by R's algebra of `+ - : * / ^ %in%`."""

from collections.abc import Iterable
from typing import NamedTuple, TypeGuard

from glmform.errors import FormulaError
from glmform.formula.syntax.deparse import deparse_node
from glmform.formula.syntax.nodes import Call, Logical, Name, Node, Number, Text
from glmform.formula.syntax.operators import COMPARISONS
from glmform.formula.syntax.parser import check_depth
from glmform.formula.syntax.tokens import build_formula_error

MAX_TERMS = 30_000
"""The maximum number of terms in the expansion of a formula or of any subexpression."""
MAX_DEGREE = 32
"""The maximum number of variables in one interaction."""
MAX_PRODUCTS = 500_000
"""The maximum number of intermediate terms, including duplicates. It bounds the expansion's running time."""

type Term = frozenset[int]
type Terms = dict[Term, None]  # An ordered set.

TERM_OPERATORS = ("+", "-", ":", "*", "/", "^", "%in%")
_CONDITIONS = (*COMPARISONS, "!", "&", "%in%", "is.na")


class Dot(NamedTuple):
    """The expansion of `.`: the data's other columns, or the old right side in an update."""

    variables: tuple[Node, ...]
    terms: tuple[tuple[int, ...], ...]
    intercept: bool = True
    offsets: tuple[Node, ...] = ()


def is_offset(node: Node) -> bool:
    """Whether a variable is a call of offset()."""
    return isinstance(node, Call) and node.function in ("offset", "stats::offset")


def is_bar(node: Node) -> TypeGuard[Call]:
    """Whether `node` is a `|` that separates model terms, as in `1 | g`, and not a logical "or"."""
    return isinstance(node, Call) and node.function == "|" and not _is_condition(node)


def normalize_variable(node: Node) -> Node:
    """Replace `Q("name")` by the name, so that both notations are the same variable."""
    match node:
        case Call("Q", (Text(name),)):
            return Name(name)
    return node


class Expansion:
    """The state of one traversal of a right side: its variables by first appearance, and the intercept."""

    def __init__(self, text: str, dot: Dot | None) -> None:
        self.text = text
        self.dot = dot
        self.variables: list[Node] = []
        self.intercept = True
        self.dot_terms: Terms | None = None
        self.removed_offsets: set[int] = set()
        self._indices: dict[Node, int] = {}
        self._product_count = 0

    def register_variable(self, variable: Node) -> int:
        """Return the index of `variable` in `variables`, appending it if it is new."""
        check_depth(variable, self.text)
        index = self._indices.setdefault(normalize_variable(variable), len(self.variables))
        if index == len(self.variables):
            self.variables.append(variable)
        return index

    def expand_terms(self, node: Node, is_added: bool = True) -> Terms:
        """Return the terms of `node`. `is_added` is false under a minus sign, which swaps 0 and 1."""
        chain = []
        while isinstance(node, Call) and node.function in TERM_OPERATORS and len(node.arguments) == 2:
            chain.append(node)
            node = node.arguments[0]
        terms = self._expand_operand(node, is_added)
        for operation in reversed(chain):
            terms = self._apply_operator(operation, terms, is_added)
            self._check_term_count(terms, operation)
        return terms

    def _expand_operand(self, node: Node, is_added: bool) -> Terms:
        match node:
            case Call("(" | "+", (inner,)):
                return self.expand_terms(inner, is_added)
            case Call("-", (inner,)):
                self._remove_terms({}, self.expand_terms(inner, not is_added), node)
                return {}
            case Number(0 | 1):
                self.intercept = bool(node.value) == is_added
                return {}
            case Number() | Text() | Logical():
                raise self._build_constant_error(node)
            case Name("."):
                return self._expand_dot(node, is_added)
            case Name("NULL") if self.text.startswith("NULL", node.position):
                return {}
            case Call() if is_bar(node):
                raise self._build_bar_error(node)
        return {frozenset([self.register_variable(node)]): None}

    def _expand_dot(self, node: Name, is_added: bool) -> Terms:
        if self.dot is None:
            raise build_formula_error(
                self.text, node.position, "There are no columns for . to stand for. Name them."
            )
        self._check_term_count(self.dot.terms, node)
        self._consume_budget(len(self.dot.terms), node)
        if not self.dot.intercept:
            self.intercept = not is_added
        if self.dot_terms is None:
            indices = [self.register_variable(variable) for variable in self.dot.variables]
            self.dot_terms = {frozenset(indices[index] for index in term): None for term in self.dot.terms}
        return self.dot_terms.copy()

    def _apply_operator(self, operation: Call, left: Terms, is_added: bool) -> Terms:
        symbol = operation.function
        if symbol == "^":
            return self._expand_power(left, operation)
        right = self.expand_terms(operation.arguments[1], is_added != (symbol == "-"))
        self._consume_budget(len(right), operation)
        if symbol == "+":
            left.update(right)
            return left
        if symbol == "-":
            return self._remove_terms(left, right, operation)
        self._check_interaction(left, right, operation)
        if symbol == ":":
            return self._cross_terms(left, right, operation)
        if symbol == "*":
            return left | right | self._cross_terms(left, right, operation)
        if symbol == "/":
            self._consume_budget(len(left), operation)
            return left | self._cross_terms([_merge_terms(left)], right, operation)
        return self._cross_terms(left, {_merge_terms(right): None}, operation)

    def _remove_terms(self, left: Terms, right: Terms, operation: Call) -> Terms:
        for term in right:
            if len(term) == 1 and is_offset(self.variables[min(term)]):
                self._remove_offset(min(term), operation)
            left.pop(term, None)
        return left

    def _remove_offset(self, index: int, operation: Call) -> None:
        """An update removes an old offset. R silently keeps any offset under a minus sign."""
        offset = self.variables[index]
        inherited = self.dot.offsets if self.dot and self.dot_terms is not None else ()
        if not (isinstance(offset, Call) and set(offset.arguments) & set(inherited)):
            message = (
                "- cannot remove an offset (R silently keeps it), except one that . brings into an update. "
                "Leave it out, or write + offset(-x) to subtract x."
            )
            raise build_formula_error(self.text, operation.position, message)
        self.removed_offsets.add(index)

    def _cross_terms(self, left: Iterable[Term], right: Terms, operation: Call) -> Terms:
        products: Terms = {}
        for first in left:
            self._consume_budget(len(right), operation)
            row = [first | second for second in right]
            if max(map(len, row)) > MAX_DEGREE:
                raise self._build_limit_error(
                    operation, f"joins more than the limit of {MAX_DEGREE} variables"
                )
            products.update(dict.fromkeys(row))
            self._check_term_count(products, operation)
        return products

    def _expand_power(self, base: Terms, operation: Call) -> Terms:
        power = operation.arguments[1]
        if not (isinstance(power, Number) and power.value >= 2 and power.value.is_integer()):
            message = (
                "Between terms, ^ forms interactions and needs an integer exponent of at least 2, "
                "as in (a + b)^2. For a power of a variable, write I(x^0.5)."
            )
            raise build_formula_error(self.text, operation.position, message)
        terms = base
        for _ in range(int(power.value) - 1):
            previous, terms = terms, self._cross_terms(base, terms, operation)
            if list(terms) == list(previous):
                break
        return terms

    def _check_interaction(self, left: Terms, right: Terms, operation: Call) -> None:
        """Raise where R silently drops terms, such as `1/x` and `a:offset(b)`."""
        if not (left and right):
            message = (
                f"Between terms, {operation.function} forms interactions and needs a variable on each side. "
                "For arithmetic, write I(...), as in I(1/x)."
            )
            raise build_formula_error(self.text, operation.position, message)
        for operand in operation.arguments:
            if is_offset(operand):
                raise build_offset_interaction_error(operand, self.text)

    def _check_term_count(self, terms: Terms | tuple[tuple[int, ...], ...], node: Node) -> None:
        if len(terms) > MAX_TERMS:
            raise self._build_limit_error(node, f"expands to more than the limit of {MAX_TERMS:,} terms")

    def _consume_budget(self, products: int, node: Node) -> None:
        self._product_count += products
        if self._product_count > MAX_PRODUCTS:
            raise self._build_limit_error(
                node, f"takes more than the limit of {MAX_PRODUCTS:,} steps to expand"
            )

    def _build_limit_error(self, node: Node, problem: str) -> FormulaError:
        message = (
            f"The term {_format_abbreviated(node)} {problem}. "
            "Use fewer variables, or interactions of lower order."
        )
        return build_formula_error(self.text, node.position, message)

    def _build_constant_error(self, node: Node) -> FormulaError:
        hint = (
            "Write a column's name without quotes, or in backticks if it has spaces."
            if isinstance(node, Text)
            else "Only 0 and 1 can, for the intercept. Write I(...) around arithmetic, as in I(x / 2), "
            "and backticks around a column's name."
        )
        return build_formula_error(
            self.text, node.position, f"The constant {_format_abbreviated(node)} cannot be a term. {hint}"
        )

    def _build_bar_error(self, node: Call) -> FormulaError:
        message = (
            "Random effects such as (1 | g) and absorbed factors are not allowed in this formula. "
            "Write + factor(g) for a fixed effect of each group, or I(a | b) for a logical 'or'."
        )
        return build_formula_error(self.text, node.position, message)


def build_offset_interaction_error(offset: Node, text: str) -> FormulaError:
    """Return the error for an offset that is not a term of its own."""
    message = (
        f"{_format_abbreviated(offset)} has no coefficient, so it cannot be in an interaction. Add it with +."
    )
    return build_formula_error(text, offset.position, message)


def _merge_terms(terms: Terms) -> Term:
    return frozenset().union(*terms)


def _is_condition(node: Node) -> bool:
    """Whether `node` is syntactically a logical expression, as `a > 1 | b > 1` is and `1 | g` is not."""
    stack = [node]
    while stack:
        node = stack.pop()
        if isinstance(node, Call) and node.function in ("(", "|"):
            stack += node.arguments
        elif not (isinstance(node, Call) and node.function in _CONDITIONS):
            return False
    return True


def _format_abbreviated(node: Node) -> str:
    label = deparse_node(node)
    return label if len(label) <= 70 else f"{label[:32]} ... {label[-32:]}"
