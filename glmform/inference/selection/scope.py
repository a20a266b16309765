"""The terms that selection may add or drop, and the model that has the variables for all of them."""

import operator
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from glmform.errors import DataError, FormulaError, GLMError, format_suggestion, format_truncated_list
from glmform.formula import Encoded, Formula, parse_formula, update_formula
from glmform.formula.algebra.terms import format_formula, with_terms
from glmform.formula.special_terms import split_formula
from glmform.formula.structure import ModelStructure
from glmform.formula.syntax.deparse import deparse_node
from glmform.inference.testing.refitters import TermIndices
from glmform.models import GLM
from glmform.models.call import Call
from glmform.models.dispatch import build_call_model

type Scope = str | Sequence[str]
"""A formula, in which `.` is the model's own right side, or a list of terms."""


def parse_scope(scope: Scope, current: Formula) -> Formula:
    """Return the scope as a formula with its own variables."""
    is_list = isinstance(scope, list | tuple) and all(isinstance(term, str) for term in scope)
    text = (" + ".join(scope) or "1") if is_list else scope
    if not isinstance(text, str):
        raise FormulaError(
            f"A scope is a formula such as '~ . + x' or a list of terms, not {type(scope).__name__}."
        )
    expanded = update_formula(current, text if "~" in text else f"~ {text}")
    if split_formula(expanded).has_special_terms:
        raise FormulaError(
            f"The scope {text!r} has random effects, strata or absorbed factors, which every model keeps "
            "from the fit. To test one, compare two fits with anova()."
        )
    return parse_formula(expanded)


def locate_terms(scope: Formula, formula: Formula) -> dict[str, TermIndices]:
    """Return each term of `scope` by label, over the variables of `formula`; -1 is one that it lacks."""
    indices = {deparse_node(node): index for index, node in enumerate(formula.variables)}
    mapped = [indices.get(deparse_node(node), -1) for node in scope.variables]
    terms = (tuple(sorted(mapped[variable] for variable in term)) for term in scope.terms)
    return dict(zip(scope.labels, terms, strict=True))


def locate_model_terms(scope: Scope, formula: Formula) -> list[TermIndices]:
    """Return the terms of `scope`. Raise a `FormulaError` unless `formula` has all of them."""
    terms = locate_terms(parse_scope(scope, formula), formula)
    if unknown := [label for label, term in terms.items() if term not in formula.terms]:
        raise FormulaError(
            f"The scope names {format_truncated_list(unknown)}, which the model does not have."
            f"{format_suggestion(unknown[0], formula.labels[:1000])} "
            f"Its terms are {format_truncated_list(formula.labels, None, 12)}."
        )
    return list(terms.values())


def find_droppable_terms[T: Collection[object]](terms: Collection[T]) -> list[T]:
    """Return the terms that no other term contains."""
    interactions = [frozenset(term) for term in terms if len(term) > 1]
    return [term for term in terms if not any(frozenset(term) < other for other in interactions)]


def find_addable_terms(terms: Collection[TermIndices], scope: Iterable[TermIndices]) -> list[TermIndices]:
    """Return the terms of `scope` that are not in `terms`, but whose margins within `scope` all are."""
    candidates = {term: frozenset(term) for term in scope if term not in terms}
    return [term for term, own in candidates.items() if not any(other < own for other in candidates.values())]


def extend_model(call: Call, model: GLM, scope: Formula, labels: Collection[str]) -> GLM:
    """Return `model` with the variables of the scope's terms in `labels`. Its own keep their indices."""
    encoding, formula = model.encoding, model.encoding.formula
    known = {
        deparse_node(node)
        for node, part in zip(formula.variables, encoding.parts, strict=False)
        if part.role != "group"
    }
    terms = (term for label, term in zip(scope.labels, scope.terms, strict=True) if label in labels)
    required = sorted({index for term in terms for index in term})
    added = [_format_variable(scope, k) for k in required if deparse_node(scope.variables[k]) not in known]
    if not added:
        return model

    def encode_with(variables: Sequence[str]) -> Encoded:
        return call.encode(_restore_special_terms(call, _append_variables(formula, variables)))

    row_count, encoded = model.rows.map_reduce(lambda rows: rows.size, operator.add), encode_with(added)
    if encoded.used != row_count:
        incomplete = [name for name in added if encode_with([name]).used != row_count]
        raise DataError(
            f"{format_truncated_list(incomplete)} in the scope {'have' if len(incomplete) > 1 else 'has'} "
            f"missing values in {row_count - encoded.used:,} of the {row_count:,} fitted rows, and model "
            f"comparison requires identical rows. Refit with subset='!is.na({incomplete[0]})', or remove "
            f"{incomplete[0]} from the scope."
        )
    validate_further_formulas(encoded.encoding.structure, encoding.structure)
    return build_call_model(call, encoded).with_terms(formula.terms)


def validate_further_formulas(changed: ModelStructure, original: ModelStructure) -> None:
    """Raise a `GLMError` if changing the main terms has changed those of another formula."""
    if [len(formula.terms) for formula in changed.predictors] != [len(f.terms) for f in original.predictors]:
        raise GLMError(
            "Terms cannot be selected while the zero or dispersion formula uses `.`, because that formula "
            "would change too. Write out its terms."
        )


def _append_variables(formula: Formula, variables: Sequence[str]) -> str:
    """Return the text of `formula` with further terms, and with its own variables first and in order."""
    text = " + ".join([format_formula(formula), *variables])
    own = list(map(deparse_node, formula.variables))
    if list(map(deparse_node, parse_formula(text).variables[: len(own)])) == own:
        return text
    # Variables are indexed by first appearance, even in terms that are then removed.
    names = " + ".join(_format_variable(formula, index) for index in range(len(own)))
    right = " + ".join([format_formula(replace(formula, response=None)).removeprefix("~ "), *variables])
    left = format_formula(replace(formula, terms=(), offsets=(), intercept=True)).removesuffix("1")
    return f"{left}{names} - ({names}) + {right}"


def format_model(
    call: Call, formula: Formula, terms: Iterable[TermIndices], removed: Iterable[int] = ()
) -> str:
    """Return the formula with other terms. Each `removed` variable stays as `- x`, and so selects rows."""
    suffix = "".join(f" - {_format_variable(formula, index)}" for index in removed)
    parts = split_formula(call.formula)
    if parts.absorbed or parts.strata:  # The groups replace the intercept, so `- 1` would be redundant.
        formula = replace(formula, intercept=True)
    return _restore_special_terms(call, with_terms(formula, terms).text + suffix)


def _restore_special_terms(call: Call, fixed_part: str) -> str:
    return replace(split_formula(call.formula), fixed=fixed_part).format_formula()


def _format_variable(formula: Formula, index: int) -> str:
    single_term = replace(formula, response=None, terms=((index,),), offsets=(), intercept=True)
    return format_formula(single_term).removeprefix("~ ")
