"""Parse linear hypotheses about the coefficients from text, which is never executed."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmform.arrays import Array
from glmform.errors import GLMError, format_suggestion, format_truncated_list

MAX_TEXT_LENGTH = 100_000
MAX_NESTING_DEPTH = 50
MAX_MATRIX_ENTRIES = 50_000_000

_NUMBER = re.compile(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_QUOTED_NAME = re.compile(r"`([^`]+)`")
_UNKNOWN_NAME = re.compile(r"[^\s=+*/,;-]+")
_DELIMITERS = frozenset(" \t\r\n=+-*/),;")
_CONSTANT_KEY = -1

type LinearExpression = dict[int, float]
"""The multiplier of each coefficient by its index, and the constant term under `_CONSTANT_KEY`."""


class Hypotheses(NamedTuple):
    """The equations L b = c, with the normalized text of each."""

    contrast_matrix: Array
    values: Array
    equations: list[str]


def parse_hypotheses(hypotheses: str | Sequence[str], names: Sequence[str]) -> Hypotheses:
    """Parse equations such as "x1 = 2 * x2, gb = gc = 0". An expression without `=` is set equal to zero."""
    texts = list(hypotheses) if isinstance(hypotheses, list | tuple | pd.Index) else [hypotheses]
    if not all(isinstance(text, str) for text in texts):
        raise GLMError("A hypothesis is a string such as 'x1 = x2', or a list of such strings.")
    if len(text := "\n".join(map(str, texts))) > MAX_TEXT_LENGTH:
        raise GLMError(f"The hypotheses are longer than the limit of {MAX_TEXT_LENGTH:,} characters.")
    equations = _Parser(text, names).parse_equations()
    if len(equations) * len(names) > MAX_MATRIX_ENTRIES:
        raise GLMError(
            f"The equations times the coefficients exceed the limit of {MAX_MATRIX_ENTRIES:,}. "
            "To test a whole term, use drop1(test='Wald')."
        )
    matrix = np.zeros((len(equations), len(names) + 1))
    for row, equation in zip(matrix, equations, strict=True):
        row[list(equation)] = list(equation.values())
    if not np.isfinite(matrix).all():
        raise GLMError("The numbers in a hypothesis must be finite.")
    return Hypotheses(matrix[:, :-1], -matrix[:, -1], [_format_equation(row, names) for row in equations])


class _Parser:
    """A recursive descent parser. Names can contain operators, so an operand is the longest matching name."""

    def __init__(self, text: str, names: Sequence[str]) -> None:
        self.text, self.names, self.position = text, names, 0
        exact: dict[str, list[int]] = {}
        unspaced: dict[str, list[int]] = {}
        for index, name in enumerate(names):
            exact.setdefault(name, []).append(index)
            unspaced.setdefault("".join(name.split()), []).append(index)
        self.indices_by_name = unspaced | exact
        self.name_lengths = sorted({len(name) for name in self.indices_by_name}, reverse=True)

    def parse_equations(self) -> list[LinearExpression]:
        equations: list[LinearExpression] = []
        while self._peek_character():
            if not self._accept_character(",;\n"):
                equations += self._parse_chain()
        if not equations:
            raise GLMError("There is no hypothesis to test. Write one such as 'x1 = x2'.")
        return equations

    def _parse_chain(self) -> list[LinearExpression]:
        sides = [self._parse_sum(0)]
        while self._accept_character("="):
            self._accept_character("=")
            sides.append(self._parse_sum(0))
        if self._peek_character() not in ",;\n":
            raise self._build_error("Expected =, +, -, * or /")
        equations = [_add_multiple(left, right, -1) for left, right in pairwise(sides)] or sides
        if any(map(_is_constant, equations)):
            raise self._build_error("The equation that ends here involves no coefficient")
        return equations

    def _parse_sum(self, depth: int) -> LinearExpression:
        total = self._parse_product(depth)
        while sign := self._accept_character("+-"):
            total = _add_multiple(total, self._parse_product(depth), -1 if sign == "-" else 1)
        return total

    def _parse_product(self, depth: int) -> LinearExpression:
        left = self._parse_operand(depth)
        while operator := self._accept_character("*/") or self._accept_implicit_product(left):
            right = self._parse_operand(depth)
            if operator == "*" and _is_constant(left):
                left, right = right, left
            if not _is_constant(right):
                raise self._build_error("A hypothesis must be linear: multiply or divide by numbers only")
            number = right.get(_CONSTANT_KEY, 0.0)
            if operator == "/" and not number:
                raise self._build_error("Division by zero")
            left = _add_multiple({}, left, number if operator == "*" else 1 / number)
        return left

    def _accept_implicit_product(self, left: LinearExpression) -> str:
        """Return "*" between a number and a name, as in "2 x1"."""
        return "*" if _is_constant(left) and self._peek_character() and self._peek_name() else ""

    def _parse_operand(self, depth: int) -> LinearExpression:
        if depth > MAX_NESTING_DEPTH:
            raise self._build_error(
                f"Brackets and signs are nested deeper than the limit of {MAX_NESTING_DEPTH}"
            )
        self._peek_character()
        if name := self._peek_name():
            self.position += len(name)
            return {self._resolve_name(name if name in self.indices_by_name else name[1:-1]): 1.0}
        if number := _NUMBER.match(self.text, self.position):
            self.position = number.end()
            return {_CONSTANT_KEY: float(number[0])}
        if sign := self._accept_character("+-"):
            return _add_multiple({}, self._parse_operand(depth + 1), -1 if sign == "-" else 1)
        if not self._accept_character("("):
            raise self._build_unknown_name_error()
        inner = self._parse_sum(depth + 1)
        if not self._accept_character(")"):
            raise self._build_error("Expected a closing bracket")
        return inner

    def _resolve_name(self, name: str) -> int:
        if len(indices := self.indices_by_name[name]) > 1:
            raise GLMError(
                f"The name {name!r} is ambiguous: the coefficients at positions "
                f"{format_truncated_list(indices)} share it. Rename a variable, or test a "
                "whole term with drop1(test='Wald')."
            )
        return indices[0]

    def _peek_name(self) -> str:
        text, start = self.text, self.position
        for length in self.name_lengths:
            name, following = text[start : start + length], text[start + length : start + length + 1]
            if name in self.indices_by_name and (following or " ") in _DELIMITERS:
                return name
        quoted = _QUOTED_NAME.match(text, start)
        return quoted[0] if quoted and quoted[1] in self.indices_by_name else ""

    def _peek_character(self) -> str:
        """Skip whitespace, and return the next character, or "" at the end of the text."""
        while self.text[self.position : self.position + 1] in (" ", "\t", "\r"):
            self.position += 1
        return self.text[self.position : self.position + 1]

    def _accept_character(self, characters: str) -> str:
        character = self._peek_character()
        if not character or character not in characters:
            return ""
        self.position += 1
        return character

    def _build_unknown_name_error(self) -> GLMError:
        match = _QUOTED_NAME.match(self.text, self.position) or _UNKNOWN_NAME.match(self.text, self.position)
        if match is None:
            return self._build_error("Expected a coefficient or a number")
        name = match[0].strip("`")[:200]
        return GLMError(
            f"The model has no coefficient {name!r}.{format_suggestion(name, self.names[:1000])} "
            f"Its coefficients are {format_truncated_list(self.names, None, 12) or 'none'}. "
            "To test a whole term, use drop1(test='Wald')."
        )

    def _build_error(self, message: str) -> GLMError:
        return GLMError(
            f"{message}, after {self.text[max(self.position - 60, 0) : self.position].strip()!r}."
        )


def _add_multiple(first: LinearExpression, second: LinearExpression, multiplier: float) -> LinearExpression:
    return first | {key: first.get(key, 0.0) + multiplier * value for key, value in second.items()}


def _is_constant(expression: LinearExpression) -> bool:
    return not any(value for key, value in expression.items() if key != _CONSTANT_KEY)


def _format_equation(equation: LinearExpression, names: Sequence[str]) -> str:
    terms = [
        f"{'-' if value < 0 else '+'} {f'{abs(value):.7g} ' * (abs(value) != 1)}{names[index]}"
        for index, value in sorted(equation.items())
        if index != _CONSTANT_KEY and value
    ]
    return f"{' '.join(terms).removeprefix('+ ')} = {0.0 - equation.get(_CONSTANT_KEY, 0.0):.7g}"
