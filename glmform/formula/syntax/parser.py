"""A recursive-descent parser for expressions and formulas. It evaluates nothing."""

from functools import lru_cache

from glmform.errors import FormulaError
from glmform.formula.syntax.nodes import Call, Node
from glmform.formula.syntax.operators import (
    INFIX,
    MAX_NESTING,
    NESTING_LIMIT_MESSAGE,
    PREFIX,
    apply_precedence,
    is_infix,
)
from glmform.formula.syntax.tokens import (
    Token,
    build_formula_error,
    parse_name,
    parse_value,
    tokenize_formula,
    unquote_token,
)

MAX_DEPTH = 100
"""The maximum depth of one variable's syntax tree. A sum of n operands has depth n - 1."""

_VALUE_KINDS = ("name", "backticks", "number", "text")
_METHOD_HINT = "A formula has no methods or attributes. Write a function instead: mean(x), not x.mean()."
_HINTS = {
    "$": "A formula has no $. Write the column's name alone (x, not df$x), and pass the frame as data.",
    "[": "A formula has no indexing. Write the column's name alone (x, not df['x']); pick rows with subset. "
    "For a slope of x in each group, fixest's g[x], write factor(g):x before the bar.",
    "{": "A formula has no braces. Write I(...) around arithmetic.",
    "=": "= only names a function's argument. Write == to compare, and ~ after the response.",
    "~": "~ stands only once, between the response and the terms. Write ! for 'not'. "
    "Instrumental variables are not supported.",
    ",": "A comma only separates a function's arguments. Join terms with +, and write a list as c(1, 2).",
    "%": "Write %% for a remainder, and backticks around a name that has a % in it.",
    "//": "Write %/% for integer division.",
    "and": "Write & for 'and'.",
    "or": "Write | for 'or'.",
    "in": "Write %in% for 'in'.",
    "if": "Write ifelse(condition, yes, no) for a choice.",
    **dict.fromkeys(")]", "This bracket closes nothing."),
}


@lru_cache(maxsize=256)
def parse_expression(text: str) -> Node:
    """Parse an expression in R's syntax, such as `log(pop) / 2` or `age > 18 & !smoker`."""
    parser = _Parser(text)
    node = parser.parse_operations()
    parser.expect_token("end")
    check_depth(node, text)
    return node


def parse_sides(text: str) -> tuple[Node | None, bool, Node]:
    """Return a formula's left side (or None), whether it has a ~, and its right side."""
    parser = _Parser(text)
    has_tilde = parser.accept_token("~")
    left, right = None, parser.parse_operations()
    if not has_tilde and parser.accept_token("~"):
        left, has_tilde, right = right, True, parser.parse_operations()
    parser.expect_token("end")
    if left is not None:
        check_depth(left, text)
    check_depth(right, text, count_infix_chains=False)
    return left, has_tilde, right


def check_depth(node: Node, text: str, *, count_infix_chains: bool = True) -> None:
    """Raise if `node` is deeper than `MAX_DEPTH`.

    Chains of terms are traversed by iteration, so they are checked with `count_infix_chains=False`.
    """
    stack = [(node, 1)]
    while stack:
        node, depth = stack.pop()
        if not isinstance(node, Call):
            continue
        if depth > MAX_DEPTH:
            message = (
                f"This expression chains more than the limit of {MAX_DEPTH} operations. "
                "Compute it as a column of the data, or group a long sum in parentheses."
            )
            raise build_formula_error(text, node.position, message)
        is_uncounted = not count_infix_chains and is_infix(node)
        stack += [
            (part, depth + (index > 0 or not is_uncounted)) for index, part in enumerate(node.arguments)
        ]


class _Parser:
    """Parses brackets and calls, and passes each sequence of operands and operators to `apply_precedence`."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = tokenize_formula(text)
        self.index = 0
        self.brackets: list[Token] = []

    @property
    def token(self) -> Token:
        return self.tokens[self.index]

    def consume_token(self) -> Token:
        self.index += 1
        return self.tokens[self.index - 1]

    def accept_token(self, kind: str) -> bool:
        found = self.token.kind == kind
        self.index += found
        return found

    def expect_token(self, kind: str) -> None:
        if not self.accept_token(kind):
            raise self.build_unexpected_token_error()

    def parse_operations(self) -> Node:
        sequence: list[Node | Token] = []
        while True:
            while self.token.kind in PREFIX:
                sequence.append(self.consume_token())
            operand = self.parse_operand()
            if self.token.kind not in INFIX:
                return apply_precedence([*sequence, operand], self.text) if sequence else operand
            sequence += (operand, self.consume_token())

    def parse_operand(self) -> Node:
        token = self.token
        if token.kind == "name" and self.tokens[self.index + 1].kind == "(":
            return self.parse_call()
        if token.kind in _VALUE_KINDS:
            return parse_value(self.consume_token(), self.text)
        if token.kind == "[":
            return Call("c", *self.parse_arguments("]"), token.position)
        if token.kind != "(":
            raise self.build_missing_operand_error()
        self.open_bracket()
        inner = self.parse_operations()
        self.close_bracket(")")
        return Call("(", (inner,), ("",), token.position)

    def parse_call(self) -> Call:
        token = self.consume_token()
        function = parse_name(token, self.text).replace("\ufb00", "ff")  # The "ff" ligature, from PDFs.
        arguments, keywords = self.parse_arguments(")")
        if "." in function and not arguments:
            raise build_formula_error(self.text, token.position, _METHOD_HINT)
        return Call(function, arguments, keywords, token.position)

    def parse_arguments(self, closing_bracket: str) -> tuple[tuple[Node, ...], tuple[str, ...]]:
        self.open_bracket()
        arguments, keywords, seen_keywords = [], [], set()
        while self.token.kind != closing_bracket:
            position, keyword = self.token.position, self.parse_keyword()
            if keyword and keyword in seen_keywords:
                raise build_formula_error(self.text, position, f"The argument {keyword!r} is given twice.")
            seen_keywords.add(keyword)
            keywords.append(keyword)
            arguments.append(self.parse_operations())
            if not self.accept_token(","):
                break
        self.close_bracket(closing_bracket)
        return tuple(arguments), tuple(keywords)

    def parse_keyword(self) -> str:
        token = self.token
        if token.kind not in ("name", "backticks", "text") or self.tokens[self.index + 1].kind != "=":
            return ""
        self.index += 2
        return parse_name(token, self.text) if token.kind == "name" else unquote_token(token, self.text)

    def open_bracket(self) -> None:
        if len(self.brackets) == MAX_NESTING:
            raise build_formula_error(self.text, self.token.position, NESTING_LIMIT_MESSAGE)
        self.brackets.append(self.consume_token())

    def close_bracket(self, closing_bracket: str) -> None:
        if self.token.kind != closing_bracket and self.token.kind in ("end", ")", "]"):
            raise build_formula_error(
                self.text, self.brackets[-1].position, f"This bracket needs a closing {closing_bracket}."
            )
        self.expect_token(closing_bracket)
        self.brackets.pop()

    def build_missing_operand_error(self) -> FormulaError:
        token = self.token
        if len(self.tokens) == 1:
            return FormulaError("The formula is empty. Write one such as 'y ~ x'.")
        if token.kind == "end" and self.tokens[self.index - 1].kind == "~":
            message = "The formula has no right side. Write y ~ 1 for a model with only an intercept."
        elif token.kind in INFIX or token.kind in ("end", ",", ")", "]"):
            message = "A name, a number or a call is missing here."
        else:
            message = _get_hint(token)
        return build_formula_error(self.text, token.position, message)

    def build_unexpected_token_error(self) -> FormulaError:
        token, previous = self.token, self.tokens[self.index - 1]
        if token.kind == "name" and token.lexeme.startswith(".") and previous.kind != "name":
            message = _METHOD_HINT
        elif previous.lexeme == "not":
            message = "Write ! for 'not'."
        elif token.kind in (*_VALUE_KINDS, "(", "!") and token.lexeme not in _HINTS:
            message = (
                "An operator such as + is missing here. "
                "Put a name in backticks if it has spaces or starts with a digit: `my var`."
            )
        else:
            message = _get_hint(token)
        return build_formula_error(self.text, token.position, message)


def _get_hint(token: Token) -> str:
    unknown = f"{token.lexeme!r} has no meaning in a formula. If it is in a name, put the name in backticks."
    return _HINTS.get(token.lexeme) or _HINTS.get(token.kind, unknown)
