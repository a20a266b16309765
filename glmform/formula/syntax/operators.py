"""R's operators and their precedence, which formulaic's parser applies to a sequence of operands."""

from collections.abc import Iterator, Sequence
from typing import Any

from formulaic.parser.types import ASTNode, FormulaParser, Operator, OperatorResolver
from formulaic.parser.types import Token as FormulaicToken

from glmform.formula.syntax.nodes import Call, Node
from glmform.formula.syntax.tokens import Token, build_formula_error

MAX_NESTING = 50
"""The maximum nesting depth of brackets, and of prefix operators and powers."""
NESTING_LIMIT_MESSAGE = (
    f"The formula is nested deeper than the limit of {MAX_NESTING}. Compute this part as a column."
)

COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
INFIX = {
    "|": 1,
    "&": 2,
    **dict.fromkeys(COMPARISONS, 4),
    **dict.fromkeys(["+", "-"], 5),
    **dict.fromkeys(["*", "/"], 6),
    **dict.fromkeys(["%in%", "%%", "%/%"], 7),
    ":": 8,
    "^": 10,
}
PREFIX = {"!": 3, "+": 9, "-": 9}


class _ROperators(OperatorResolver):
    @property
    def operators(self) -> list[Operator]:
        infix = [
            Operator(symbol, arity=2, precedence=level, associativity="right" if symbol == "^" else "left")
            for symbol, level in INFIX.items()
        ]
        prefix = [
            Operator(f"prefix {symbol}", arity=1, precedence=level, fixity="prefix")
            for symbol, level in PREFIX.items()
        ]
        return infix + prefix


class _Operand(FormulaicToken):
    """A name, a constant, a call or a parenthesized expression, as one token."""

    __slots__ = ("node",)

    def __init__(self, node: Node) -> None:
        super().__init__("operand", kind=FormulaicToken.Kind.VALUE)
        self.node = node


_PARSER = FormulaParser(_ROperators())
_OPERATOR_TOKENS = {
    symbol: FormulaicToken(symbol, kind="operator") for symbol in _ROperators().operator_table
}
_OPEN, _CLOSE = FormulaicToken("(", kind="context"), FormulaicToken(")", kind="context")


def is_infix(node: Node) -> bool:
    """Whether a node is an operator between two operands."""
    return isinstance(node, Call) and node.function in INFIX and len(node.arguments) == 2


def get_precedence(node: Node) -> int | None:
    """Return the precedence of the operator at `node` (higher binds tighter), or None for other nodes."""
    if not isinstance(node, Call):
        return None
    return (INFIX if len(node.arguments) == 2 else PREFIX).get(node.function)


def apply_precedence(sequence: Sequence[Node | Token], text: str) -> Node:
    """Build the syntax tree of a well-formed sequence of operands and operators."""
    tree = _PARSER.get_ast_from_tokens(_convert_tokens(sequence, text), context={})
    return _convert_tree(tree, (item for item in sequence if isinstance(item, Token)), text)


def _convert_tokens(sequence: Sequence[Node | Token], text: str) -> Iterator[FormulaicToken]:
    """Parenthesize each prefix operation, because formulaic cannot parse `x^-1`."""
    open_precedences: list[int] = []
    after_operand = False
    for item in sequence:
        if not isinstance(item, Token):
            yield _Operand(item)
        elif after_operand:
            while open_precedences and open_precedences[-1] > INFIX[item.kind]:
                open_precedences.pop()
                yield _CLOSE
            yield _OPERATOR_TOKENS[item.kind]
            if item.kind == "^":  # Right-associative, so a chain of powers counts as nesting.
                open_precedences.append(INFIX["^"])
                yield _OPEN
        else:
            open_precedences.append(PREFIX[item.kind])
            yield from (_OPEN, _OPERATOR_TOKENS[f"prefix {item.kind}"])
        if len(open_precedences) > MAX_NESTING and isinstance(item, Token):
            raise build_formula_error(text, item.position, NESTING_LIMIT_MESSAGE)
        after_operand = not isinstance(item, Token)
    yield from [_CLOSE] * len(open_precedences)


def _convert_tree(tree: Any, operators: Iterator[Token], text: str) -> Node:
    """Convert formulaic's tree. Left operands are iterated, so a long sum cannot overflow the stack."""
    right_sides = []
    while isinstance(tree, ASTNode) and tree.operator.arity == 2:
        tree, right = tree.args
        right_sides.append(right)
    if isinstance(tree, ASTNode):
        sign, (operand,) = next(operators), tree.args
        node: Node = Call(sign.kind, (_convert_tree(operand, operators, text),), ("",), sign.position)
    else:
        node = tree.node
    for right in reversed(right_sides):
        token = next(operators)
        if token.kind in COMPARISONS and isinstance(node, Call) and node.function in COMPARISONS:
            raise build_formula_error(
                text, token.position, "Comparisons cannot be chained. Write a < x & x < b."
            )
        node = Call(token.kind, (node, _convert_tree(right, operators, text)), ("", ""), token.position)
    return node
