"""Operators over sqlglot's syntax tree, so that a formula in SQL reads as it does in numpy."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import batched

from sqlglot import exp

from glmform.errors import GLMError

MAX_NODE_COUNT = 2_000_000
MAX_CHAIN_LENGTH = 16
"""Longer sums are nested. SQLite and DuckDB limit an expression's depth to 1,000 by default."""

_COMPARISONS = {"==": exp.EQ, "!=": exp.NEQ, "<": exp.LT, "<=": exp.LTE, ">": exp.GT, ">=": exp.GTE}

type Operand = Sql | float


class UntranslatableError(GLMError):
    """Part of a model has no SQL equivalent. The message is the reason, to which the caller adds the term."""


@dataclass(frozen=True, eq=False, slots=True)
class Sql:
    """An immutable expression. Subtrees are shared, and `size` counts the nodes as they will be printed."""

    node: exp.Expr
    size: int = 1

    def __post_init__(self) -> None:
        if self.size > MAX_NODE_COUNT:
            raise UntranslatableError(
                f"it needs more than {MAX_NODE_COUNT:,} operations and values. Use fewer levels or knots, "
                "or load build_rating_table() into the database and join it"
            )

    def __add__(self, other: Operand) -> Sql:
        return apply_operator(exp.Add, self, other)

    def __radd__(self, other: float) -> Sql:
        return apply_operator(exp.Add, other, self)

    def __sub__(self, other: Operand) -> Sql:
        return apply_operator(exp.Sub, self, other)

    def __rsub__(self, other: float) -> Sql:
        return apply_operator(exp.Sub, other, self)

    def __mul__(self, other: Operand) -> Sql:
        return apply_operator(exp.Mul, self, other)

    def __rmul__(self, other: float) -> Sql:
        return apply_operator(exp.Mul, other, self)

    def __truediv__(self, other: Operand) -> Sql:
        """Divide; a zero divisor gives NULL, where PostgreSQL would abort the query."""
        is_safe = not isinstance(other, Sql) and other != 0
        return apply_operator(
            exp.Div, self, other if is_safe else call_function("NULLIF", other, 0), typed=True
        )

    def __rtruediv__(self, other: float) -> Sql:
        return to_node(other) / self

    def __neg__(self) -> Sql:
        return -1 * self

    def __abs__(self) -> Sql:
        return call_function("ABS", self)

    def __and__(self, other: Sql) -> Sql:
        return apply_operator(exp.And, self, other)

    def __or__(self, other: Sql) -> Sql:
        return apply_operator(exp.Or, self, other)

    def __invert__(self) -> Sql:
        return Sql(exp.Not(this=parenthesize(self.node)), self.size + 1)

    def __lt__(self, other: Operand) -> Sql:
        return self.compare("<", other)

    def __le__(self, other: Operand) -> Sql:
        return self.compare("<=", other)

    def __gt__(self, other: Operand) -> Sql:
        return self.compare(">", other)

    def __ge__(self, other: Operand) -> Sql:
        return self.compare(">=", other)

    def compare(self, operation: str, other: Operand) -> Sql:
        return apply_operator(_COMPARISONS[operation], self, other)

    def is_null(self) -> Sql:
        return apply_operator(exp.Is, self, NULL)

    def cast(self, type_name: str) -> Sql:
        return Sql(exp.Cast(this=self.node, to=exp.DataType.build(type_name)), self.size + 1)


NULL, TRUE, FALSE = Sql(exp.null()), Sql(exp.true()), Sql(exp.false())


def to_node(value: Operand) -> Sql:
    """Return a number as a literal. Its exponent makes it a double, rather than an integer or a decimal."""
    if isinstance(value, Sql):
        return value
    if not math.isfinite(value):
        if math.isnan(value):
            return NULL.cast("DOUBLE")
        raise UntranslatableError("it computes with an infinite constant")
    text = repr(float(value) + 0.0).removesuffix(".0")
    return Sql(exp.Literal(this=text if "e" in text else f"{text}e0", is_string=False))


def build_integer(value: int) -> Sql:
    return Sql(exp.Literal(this=str(value), is_string=False))


def build_string(text: str) -> Sql:
    if "\0" in text:
        raise UntranslatableError(f"SQL text cannot hold the null character in {text!r}")
    return Sql(exp.Literal.string(text))


def parenthesize(node: exp.Expr) -> exp.Expr:
    return exp.Paren(this=node) if isinstance(node, exp.Binary | exp.Not) else node


def apply_operator(operator: type[exp.Expr], left: Operand, right: Operand, **options: bool) -> Sql:
    a, b = to_node(left), to_node(right)
    is_chain = operator is type(a.node) and operator in (exp.Add, exp.Mul)
    first, second = a.node if is_chain else parenthesize(a.node), parenthesize(b.node)
    return Sql(operator(this=first, expression=second, **options), a.size + b.size + 1)


def call_function(name: str, *arguments: Operand) -> Sql:
    """Call a function by its name in the target dialect."""
    operands = list(map(to_node, arguments))
    node = exp.Anonymous(this=name, expressions=[operand.node for operand in operands])
    return Sql(node, 1 + sum(operand.size for operand in operands))


def build_case(
    branches: Iterable[tuple[Sql, Operand]], default: Operand = NULL, subject: Sql | None = None
) -> Sql:
    """Return CASE with a (condition, result) pair for each branch; with a `subject`, (value, result)."""
    pairs, otherwise = [(test, to_node(result)) for test, result in branches], to_node(default)
    if not pairs:
        return otherwise
    if otherwise is NULL and all(result is NULL for _, result in pairs):
        return NULL
    node = exp.Case(
        this=None if subject is None else parenthesize(subject.node),
        ifs=[exp.If(this=test.node, true=result.node) for test, result in pairs],
        default=None if otherwise is NULL else otherwise.node,
    )
    size = sum(test.size + result.size for test, result in pairs) + otherwise.size
    return Sql(node, size + (subject.size if subject else 0))


def build_search(x: Sql, operation: str, breaks: Sequence[float], results: Sequence[Operand]) -> Sql:
    """Return the result of the first break with `x < break` (or `<=`), and otherwise the last result."""
    if len(breaks) <= MAX_CHAIN_LENGTH:
        tests = (x.compare(operation, end) for end in breaks)
        return build_case(zip(tests, results, strict=False), results[-1])
    middle = len(breaks) // 2
    below = build_search(x, operation, breaks[:middle], results[: middle + 1])
    above = build_search(x, operation, breaks[middle + 1 :], results[middle + 1 :])
    return build_case([(x.compare(operation, breaks[middle]), below)], above)


def add_all(operands: Iterable[Operand]) -> Sql:
    """Return the sum, as a tree of logarithmic depth."""
    terms = list(map(to_node, operands)) or [to_node(0)]
    while len(terms) > 1:
        terms = [sum(rest, first) for first, *rest in batched(terms, MAX_CHAIN_LENGTH, strict=False)]
    return terms[0]


def evaluate_horner(coefficients: Sequence[float], x: Sql) -> Sql:
    """Return the polynomial with these coefficients, by descending power. It is NULL where `x` is."""
    start = next((k for k, value in enumerate(coefficients[:-1]) if value), len(coefficients) - 2)
    result = to_node(coefficients[start])
    for coefficient in coefficients[start + 1 :]:
        result = result * x + coefficient
    return result
