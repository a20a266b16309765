"""The terms of a penalised model, whose factors have an indicator for every level."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

from glmform.errors import FormulaError, GLMError, format_suggestion, format_truncated_list
from glmform.formula.algebra.terms import Formula, parse_formula
from glmform.formula.syntax.nodes import Call, Name


@dataclass(frozen=True)
class PenalizedTerms:
    """All terms but `exceptions` are penalised. Terms and variables are indices, as in `Formula`.

    Attributes:
        exceptions: the unpenalised terms, which are coded by R's rules.
        contrast_variables: the factors whose contrasts the user gave, which keep them.
    """

    exceptions: tuple[tuple[int, ...], ...] = ()
    contrast_variables: tuple[int, ...] = ()

    @classmethod
    def from_labels(cls, formula: Formula, unpenalized: Iterable[str]) -> PenalizedTerms:
        """Find the `unpenalized` terms, and the calls that give contrasts, such as `C(g, sum)`."""
        calls = [
            index
            for index, node in enumerate(formula.variables)
            if isinstance(node, Call) and node.function in ("C", "i") and len(node.arguments) > 1
        ]
        return cls(tuple(term for label in unpenalized for term in _find_terms(formula, label)), tuple(calls))

    def add_contrast_variables(self, indices: Iterable[int]) -> PenalizedTerms:
        return replace(self, contrast_variables=(*self.contrast_variables, *indices))

    def filter_contrasts(
        self, formula: Formula, flags: tuple[tuple[bool, ...], ...]
    ) -> tuple[tuple[bool, ...], ...]:
        """Return the result of `uses_contrasts` without the contrasts that the penalty makes unnecessary."""
        exceptions, kept = set(self.exceptions), set(self.contrast_variables)
        return tuple(
            tuple(
                flag and (term in exceptions or index in kept) for index, flag in zip(term, own, strict=True)
            )
            for term, own in zip(formula.terms, flags, strict=True)
        )


def _find_terms(formula: Formula, label: str) -> list[tuple[int, ...]]:
    """Return the terms that a label, a column's name or a formula's right side denotes."""
    indices = {node: index for index, node in enumerate(formula.variables)}
    terms: list[tuple[int, ...]] = [(indices.get(Name(label), -1),)]
    if terms[0] not in formula.terms:
        with suppress(FormulaError):
            given = parse_formula(label, one_sided=True)
            terms = [tuple(sorted(indices.get(given.variables[k], -1) for k in term)) for term in given.terms]
    if not set(terms) <= set(formula.terms):
        raise GLMError(
            f"unpenalized names {label!r}, which is not a term of the formula. The terms are "
            f"{format_truncated_list(formula.labels)}.{format_suggestion(label, formula.labels[:1000])}"
        )
    return terms
