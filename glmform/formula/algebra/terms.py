"""A formula as its response, variables and terms, in R's order and with R's labels."""

import operator
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import accumulate

from glmform.errors import FormulaError, GLMWarning, emit_warning
from glmform.formula.algebra.expansion import (
    Dot,
    Expansion,
    Term,
    Terms,
    build_offset_interaction_error,
    is_offset,
    normalize_variable,
)
from glmform.formula.syntax.deparse import deparse_node
from glmform.formula.syntax.nodes import Call, Name, Node
from glmform.formula.syntax.operators import get_precedence
from glmform.formula.syntax.parser import parse_sides
from glmform.formula.syntax.tokens import build_formula_error

MAX_LABEL_LENGTH = 10_000_000
"""The maximum total number of characters in the terms' labels."""


@dataclass(frozen=True)
class Formula:
    """A parsed formula.

    `variables` holds the right side's variables by first appearance, with those that `-` removed but
    without offsets. Each of `terms` holds indices into it. `offsets` holds what is inside each offset().
    `repeats_response` says that the response was also given as a term, and left out.
    """

    text: str
    response: Node | None
    variables: tuple[Node, ...]
    terms: tuple[tuple[int, ...], ...]
    labels: tuple[str, ...]
    intercept: bool
    offsets: tuple[Node, ...]
    repeats_response: bool = False

    def __hash__(self) -> int:
        # A string caches its hash, whereas hashing the trees would traverse them at every lookup.
        return hash((self.text, len(self.variables)))


def parse_formula(text: str, columns: tuple[str, ...] = (), *, one_sided: bool = False) -> Formula:
    """Parse a formula. `.` stands for the `columns` that the response does not use.

    With `one_sided`, the response and the ~ may be left out.
    """
    validate_formula_type(text)
    formula = _parse_formula(text, columns, one_sided)
    if formula.repeats_response:
        emit_warning(
            GLMWarning("The response is also on the right side of the formula, and was left out there.")
        )
    return formula


def validate_formula_type(text: object) -> None:
    """Raise a `FormulaError` unless `text` is a string."""
    if not isinstance(text, str):
        raise FormulaError(f"The formula must be a string such as 'y ~ x', not {type(text).__name__}.")


@lru_cache(maxsize=256)
def _parse_formula(text: str, columns: tuple[str, ...], one_sided: bool) -> Formula:
    response, _, right = parse_sides(text)
    if response is None and not one_sided:
        raise build_formula_error(text, 0, "The formula has no response. Write it before a ~, as in 'y ~ x'.")
    dot = _expand_dot_columns(columns, response) if columns and "." in text else None
    return expand_formula(response, right, Expansion(text, dot))


def expand_formula(response: Node | None, right: Node, expansion: Expansion) -> Formula:
    """Build a `Formula` from its two parsed sides."""
    # R indexes the response first, which determines the label of an interaction with it.
    response_term = frozenset([] if response is None else [expansion.register_variable(response)])
    expanded = expansion.expand_terms(right)
    offsets = {index: node for index, node in enumerate(expansion.variables) if is_offset(node)}
    inner = _collect_offset_arguments(offsets, expanded, expansion)
    kept = [term for term in expanded if term != response_term and offsets.keys().isdisjoint(term)]
    repeated = response_term in expanded
    interacts = any(response_term & term for term in kept)
    if repeated and interacts:
        message = "The response is also on the right side of the formula. Remove it there."
        raise build_formula_error(expansion.text, right.position, message)
    unused = offsets.keys() | (() if interacts else response_term)
    variables, terms = _reindex_variables(expansion.variables, kept, unused)
    labels = _build_labels(variables, terms)
    return Formula(expansion.text, response, variables, terms, labels, expansion.intercept, inner, repeated)


def with_terms(formula: Formula, terms: Iterable[Iterable[int]]) -> Formula:
    """Return `formula` with other `terms`. Its variables and their indices are unchanged."""
    ordered = _sort_by_degree(terms)
    labels = _build_labels(formula.variables, ordered)
    changed = replace(formula, terms=ordered, labels=labels, repeats_response=False)
    return replace(changed, text=format_formula(changed))


def format_formula(formula: Formula) -> str:
    """Return the text of `formula` with its terms expanded, as R prints it after an update."""
    names = [
        deparse_node(node, exact=True)
        if get_precedence(node) is None
        else f"({deparse_node(node, exact=True)})"
        for node in formula.variables
    ]
    terms = [":".join(names[index] for index in term) for term in formula.terms]
    offsets = [f"offset({deparse_node(node, exact=True)})" for node in formula.offsets]
    left = "" if formula.response is None else deparse_node(formula.response, exact=True) + " "
    return f"{left}~ {' + '.join(terms + offsets) or '1'}{'' if formula.intercept else ' - 1'}"


def uses_contrasts(
    terms: Sequence[Sequence[int]], intercept: bool, is_factor: Sequence[bool]
) -> tuple[tuple[bool, ...], ...]:
    """For each variable of each term, whether it is coded by contrasts rather than by indicators.

    A factor gets contrasts if the rest of its term is empty or lies within an earlier term. Without an
    intercept, the first factor gets an indicator for each level. Numeric variables give False.
    The rule is that of Chambers and Hastie (1992), Statistical Models in S, section 2.4.1.
    """
    term_masks: dict[int, int] = defaultdict(int)  # For each variable, a bit mask of its earlier terms.
    needs_dummies = not intercept
    coding = []
    for term_index, term in enumerate(terms):
        covered_margins = _find_covered_margins([term_masks[variable] for variable in term])
        flags = [
            bool(is_factor[variable]) and is_covered
            for variable, is_covered in zip(term, covered_margins, strict=True)
        ]
        for index, variable in enumerate(term):
            term_masks[variable] |= 1 << term_index
            if needs_dummies and is_factor[variable]:
                flags[index] = needs_dummies = False
        coding.append(tuple(flags))
    return tuple(coding)


def _find_covered_margins(term_masks: list[int]) -> list[bool]:
    """For each variable, whether one earlier term contains all the others. -1 has every bit set."""
    before = accumulate(term_masks[:-1], operator.and_, initial=-1)
    after = list(accumulate(reversed(term_masks[1:]), operator.and_, initial=-1))
    return [bool(first & second) for first, second in zip(before, reversed(after), strict=True)]


def _expand_dot_columns(columns: tuple[str, ...], response: Node | None) -> Dot:
    response_names = set() if response is None else set(iter_names(response))
    variables = tuple(Name(column) for column in columns if column not in response_names)
    return Dot(variables, tuple((index,) for index in range(len(variables))))


def iter_names(node: Node) -> Iterator[str]:
    """Yield each name in `node`, including duplicates."""
    node = normalize_variable(node)
    if isinstance(node, Name):
        yield node.name
    elif isinstance(node, Call):
        for argument in node.arguments:
            yield from iter_names(argument)


def _collect_offset_arguments(
    offsets: dict[int, Node], terms: Terms, expansion: Expansion
) -> tuple[Node, ...]:
    """Return the argument of each remaining offset(), starting with those inherited through `.`."""
    text, dot = expansion.text, expansion.dot
    arguments = list(dot.offsets) if dot and expansion.dot_terms is not None else []
    for index, offset in offsets.items():
        if not isinstance(offset, Call) or len(offset.arguments) != 1:
            raise build_formula_error(
                text, offset.position, "offset() takes one argument, as in offset(log(exposure))."
            )
        if frozenset([index]) in terms:
            arguments.append(offset.arguments[0])
        elif index in expansion.removed_offsets:
            arguments = [argument for argument in arguments if argument != offset.arguments[0]]
        else:
            raise build_offset_interaction_error(offset, text)
    return tuple(dict.fromkeys(arguments))


def _reindex_variables(
    variables: list[Node], terms: list[Term], unused: set[int]
) -> tuple[tuple[Node, ...], tuple[tuple[int, ...], ...]]:
    kept = [index for index in range(len(variables)) if index not in unused]
    new_indices = {old: new for new, old in enumerate(kept)}
    reindexed = _sort_by_degree([new_indices[index] for index in term] for term in terms)
    return tuple(variables[index] for index in kept), reindexed


def _sort_by_degree(terms: Iterable[Iterable[int]]) -> tuple[tuple[int, ...], ...]:
    return tuple(sorted(dict.fromkeys(tuple(sorted(term)) for term in terms), key=len))


def _build_labels(variables: tuple[Node, ...], terms: tuple[tuple[int, ...], ...]) -> tuple[str, ...]:
    names = [deparse_node(variable) for variable in variables]
    if sum(len(names[index]) for term in terms for index in term) > MAX_LABEL_LENGTH:
        raise FormulaError(
            f"The terms' names are longer in all than the limit of {MAX_LABEL_LENGTH:,} characters. "
            f"Use fewer terms, or give {max(names, key=len)[:40]}... a shorter name as a column."
        )
    return tuple(":".join(names[index] for index in term) for term in terms)
