"""Separate random-effect terms, `strata()` and absorbed factors from the fixed part of a formula.

The notation is that of lme4 (`(x | g)`), survival (`strata(set)`) and fixest (`y ~ x | a + b^c`).
"""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache

from glmform.errors import FormulaError
from glmform.formula.algebra.expansion import TERM_OPERATORS, Expansion, is_bar, is_offset
from glmform.formula.algebra.terms import validate_formula_type
from glmform.formula.formula_parts import AbsorbedFactor, FormulaParts, RandomEffectTerm
from glmform.formula.syntax.deparse import deparse_node
from glmform.formula.syntax.nodes import Call, Name, Node, Number
from glmform.formula.syntax.operators import get_precedence
from glmform.formula.syntax.parser import check_depth, parse_sides
from glmform.formula.syntax.tokens import build_formula_error

DOT = Name(".")


def split_formula(text: str) -> FormulaParts:
    """Split a formula into its fixed part and its special terms. A plain formula's text is kept unchanged.

    Examples:
        >>> from glmform.formula import split_formula
        >>> parts = split_formula("y ~ x + (1 | a/b) | firm^year")
        >>> parts.fixed, [term.label for term in parts.random_effects], parts.absorbed[0].label
        ('y ~ x', ['b:a', 'a'], 'firm^year')
    """
    validate_formula_type(text)
    return _split_formula(text)


@lru_cache(maxsize=256)
def _split_formula(text: str) -> FormulaParts:
    if "|" not in text and "strata" not in text:
        return FormulaParts(text)
    response, has_tilde, right = parse_sides(text)
    splitter = TermSplitter(text)
    fixed, absorbed = splitter.split_right_side(right)
    if absorbed is None and not splitter.terms:
        return FormulaParts(text)
    for is_added, node in splitter.terms:
        if not is_added:
            message = "A random-effect or strata() term can be subtracted only in update(). Remove the term."
            raise build_formula_error(text, node.position, message)
    left = "" if response is None else deparse_node(response, exact=True) + " "
    parts = FormulaParts(f"{left}{'~ ' if has_tilde else ''}{deparse_node(fixed, exact=True)}")
    parts = splitter.apply_terms(parts)
    return parts if absorbed is None else replace(parts, absorbed=splitter.parse_absorbed(absorbed))


@dataclass(slots=True)
class TermSplitter:
    """Extracts the special terms of the formula `text`. `terms` collects each as (is_added, node)."""

    text: str
    terms: list[tuple[bool, Call]] = field(default_factory=list)

    def split_right_side(self, right: Node) -> tuple[Node, Node | None]:
        """Return the fixed terms, and the tree after the top-level bar if there is one."""
        absorbed = None
        if is_bar(right):
            if is_bar(right.arguments[0]):
                message = "A formula can have only one top-level |. Join absorbed factors with +."
                raise self._build_error(right, message)
            if self._is_double_bar(right):
                raise self._build_error(right, "A random-effect term needs parentheses, as in (x || g).")
            right, absorbed = right.arguments
        return self._extract_terms(right, True) or Number(1), absorbed

    def apply_terms(self, parts: FormulaParts) -> FormulaParts:
        """Return `parts` with the extracted random-effect and strata() terms added or removed."""
        random_effects = {term.key: term for term in parts.random_effects}
        strata: dict[Hashable, Node] = {variable: variable for variable in parts.strata}
        for is_added, node in self.terms:
            if node.function == "|":
                terms = {term.key: term for term in self._parse_random_effects(node)}
                self._add_or_remove(random_effects, terms, is_added, node)
            else:
                self._add_or_remove(strata, {part: part for part in self._parse_strata(node)}, is_added, node)
        return replace(parts, random_effects=tuple(random_effects.values()), strata=tuple(strata.values()))

    def parse_absorbed(
        self, tree: Node, inherited: Iterable[AbsorbedFactor] | None = None
    ) -> tuple[AbsorbedFactor, ...]:
        """Return the factors in `tree`. In an update, `.` stands for the `inherited` ones."""
        factors: dict[Hashable, AbsorbedFactor] = {}
        for is_added, node in _iter_summands(tree):
            if node == Number(0):
                continue
            if node == DOT and inherited is not None:
                operand = list(inherited)
            elif not is_added and inherited is None:
                raise self._build_error(node, "An absorbed factor can be subtracted only in update().")
            else:
                hint = (
                    "After | come the absorbed factors, as in y ~ x | a + b^c. "
                    "For a zero-inflated model, use zero_inflation='~ z'."
                )
                variables = self._parse_combination(node, ("^", ":"), hint)
                operand = [AbsorbedFactor(variables, deparse_node(node, exact=True))]
            self._add_or_remove(factors, {factor.key: factor for factor in operand}, is_added, node)
        return tuple(factors.values())

    def _extract_terms(self, tree: Node, is_added: bool) -> Node | None:
        """Return `tree` without its special terms, or None if it has nothing else."""
        remainder: Node | None = None
        for is_positive, node in _iter_summands(tree):
            operand = self._extract_operand(node, is_added == is_positive)
            if operand is None:
                continue
            if remainder is not None:
                remainder = Call("+" if is_positive else "-", (remainder, operand), ("", ""), node.position)
            elif is_positive:
                remainder = operand
            else:
                operand = operand if get_precedence(operand) is None else Call("(", (operand,), ("",))
                remainder = Call("-", (operand,), ("",), node.position)
        return remainder

    def _extract_operand(self, node: Node, is_added: bool) -> Node | None:
        if not isinstance(node, Call):
            return node
        if _is_special(node):
            self.terms.append((is_added, node))
            return None
        if node.function in ("(", "+", "-"):
            inner = self._extract_terms(node.arguments[0], is_added != (node.function == "-"))
            return None if inner is None else replace(node, arguments=(inner,))
        for operand in iter_term_operands(node):
            if _is_special(operand):
                message = "A random-effect or strata() term cannot be part of an interaction. Add it with +."
                raise self._build_error(operand, message)
        return node

    def _parse_random_effects(self, bar: Call) -> Iterator[RandomEffectTerm]:
        effects, grouping = bar.arguments
        for operand in iter_term_operands(effects):
            if _is_special(operand) or is_offset(operand) or operand == DOT:
                message = "The effects of a random-effect term cannot include |, ., offset() or strata()."
                raise self._build_error(operand, message)
        expansion = Expansion(self.text, None)
        if not expansion.expand_terms(effects) and not expansion.intercept:
            raise self._build_error(
                bar, "This random-effect term has no effects. Write (1 | g) or (0 + x | g)."
            )
        check_depth(grouping, self.text)
        effects_text = f"~ {deparse_node(effects, exact=True)}"
        hint = "A grouping factor is written g, a:b or a/b. For crossed factors, write (1 | a) + (1 | b)."
        levels = [self._parse_combination(node, (":",), hint) for node in split_operands(grouping, ("/",))]
        # lme4 expands a/b/c to c:b:a, b:a and a.
        for depth in range(len(levels), 0, -1):
            variables = tuple(dict.fromkeys(node for level in levels[:depth] for node in level))
            variables = variables[::-1] if len(levels) > 1 else variables
            label = ":".join(map(deparse_node, variables))
            yield RandomEffectTerm(effects_text, variables, not self._is_double_bar(bar), label)

    def _parse_strata(self, call: Call) -> list[Node]:
        hint = "strata() takes one or more variables and no named arguments, as in strata(a, b)."
        if not call.arguments or any(call.keywords):
            raise self._build_error(call, hint)
        return [
            node for argument in call.arguments for node in self._parse_combination(argument, (":",), hint)
        ]

    def _parse_combination(self, tree: Node, operators: tuple[str, ...], hint: str) -> tuple[Node, ...]:
        """Return the distinct variables that `operators` join in `tree`."""
        check_depth(tree, self.text)
        variables = list(split_operands(tree, operators))
        for node in variables:
            is_operator = isinstance(node, Call) and node.function in (*TERM_OPERATORS, "|")
            if not isinstance(node, Name | Call) or is_operator or node == DOT or is_offset(node):
                raise self._build_error(node, f"This is not a valid factor. {hint}")
        return tuple(dict.fromkeys(variables))

    def _add_or_remove[T](
        self, terms: dict[Hashable, T], operand: dict[Hashable, T], is_added: bool, node: Node
    ) -> None:
        for key, term in operand.items():
            if is_added:
                terms.setdefault(key, term)
            elif terms.pop(key, None) is None:
                raise self._build_error(
                    node, "This term cannot be removed, because the model does not have it."
                )

    def _is_double_bar(self, bar: Call) -> bool:
        return self.text.startswith("||", bar.position)

    def _build_error(self, node: Node, message: str) -> FormulaError:
        return build_formula_error(self.text, node.position, message)


def iter_term_operands(tree: Node) -> Iterator[Node]:
    """Yield the operands of the term operators in `tree`, from left to right."""
    return split_operands(tree, TERM_OPERATORS)


def split_operands(tree: Node, operators: tuple[str, ...]) -> Iterator[Node]:
    """Yield the operands of `operators` from left to right, looking through parentheses."""
    stack = [tree]
    while stack:
        node = stack.pop()
        if isinstance(node, Call) and (node.function == "(" or node.function in operators):
            stack += reversed(node.arguments)
        else:
            yield node


def _iter_summands(tree: Node) -> Iterator[tuple[bool, Node]]:
    """Yield (is_added, operand) for a chain of binary + and -, without recursion."""
    summands = []
    while isinstance(tree, Call) and tree.function in ("+", "-") and len(tree.arguments) == 2:
        summands.append((tree.function == "+", tree.arguments[1]))
        tree = tree.arguments[0]
    yield True, tree
    yield from reversed(summands)


def _is_special(node: Node) -> bool:
    return is_bar(node) or (isinstance(node, Call) and node.function in ("strata", "survival::strata"))
