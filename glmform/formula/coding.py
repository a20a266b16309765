"""Assign each term its design columns and their names, by R's rules."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import product
from math import prod
from typing import NamedTuple

from glmform.design.terms import Factor, Numeric, Term
from glmform.errors import DataError, FormulaError
from glmform.formula.algebra.terms import Formula, uses_contrasts
from glmform.formula.functions.indicators import format_column_names
from glmform.formula.penalized_terms import PenalizedTerms
from glmform.formula.smooths.columns import code_smooth
from glmform.formula.structure import ModelStructure
from glmform.formula.variables import Variable

MAX_INDICATORS = 1_000_000
"""The maximum column count of one indicator term, perhaps times a number. Its Gram matrix is diagonal."""

MAX_COLUMNS = 12_000
"""The maximum column count of all the other terms together. Their cross-product is dense."""

MAX_PENALIZED_COLUMNS = 200_000
"""The maximum column count of a penalised model, whose solver needs no cross-product of all columns."""

MAX_CACHED_LEVELS = 100


class Coding(NamedTuple):
    terms: tuple[Term, ...]
    column_names: tuple[str, ...]
    term_columns: dict[str, range]


def plan_terms(
    formula: Formula, variables: Sequence[Variable], penalized: PenalizedTerms | None = None
) -> list[list[tuple[int, Variable, bool]]]:
    """Return each term's (index, variable, has contrasts) triples. Raises if there are too many columns."""
    flags = uses_contrasts(formula.terms, formula.intercept, [v.levels is not None for v in variables])
    flags = flags if penalized is None else penalized.filter_contrasts(formula, flags)
    members = [
        [(k, variables[k], flag) for k, flag in zip(term, has_contrasts, strict=True)]
        for term, has_contrasts in zip(formula.terms, flags, strict=True)
    ]
    if penalized is None:
        _validate_column_count(formula.labels, members)
    else:
        _validate_penalized_column_count(formula.labels, members)
    return members


def code_terms(formula: Formula, variables: Sequence[Variable]) -> Coding:
    """Code each term by R's rules. Small codings are cached, for the many fits of a simulation."""
    # As a key, a reference at position 1 would equal one at the level 1.0.
    is_plain = all(
        len(v.levels or ()) <= MAX_CACHED_LEVELS and v.contrast.reference is None for v in variables
    )
    return (_get_cached_coding if is_plain else _build_coding)(formula, tuple(variables))


def code_model(formula: Formula, variables: Sequence[Variable], structure: ModelStructure) -> Coding:
    """Code the main terms, then those of each further predictor, whose offsets are columns too."""
    if structure.absorbs_intercept:
        terms, names, columns = code_terms(replace(formula, intercept=True), variables)
        return Coding(
            terms[1:], names[1:], {label: range(r.start - 1, r.stop - 1) for label, r in columns.items()}
        )
    if structure.penalized_terms is None:
        coding = code_terms(formula, variables)
    else:
        coding = _build_coding(formula, tuple(variables), structure.penalized_terms)
    if structure.smooths:
        coding = _code_smooths(coding, formula, variables, structure)
    for predictor in structure.predictors:
        own, prefix = code_terms(predictor.build_formula(formula), variables), f"{predictor.name}_"
        for index in predictor.offsets:
            if variables[index].levels is not None or len(variables[index].suffixes) != 1:
                raise DataError(f"offset({variables[index].label}) must be one number for each row.")
        offset_terms = tuple((Numeric(index),) for index in predictor.offsets)
        offset_names = tuple(f"offset({variables[index].label})" for index in predictor.offsets)
        start = len(coding.column_names)
        coding = Coding(
            coding.terms + own.terms + offset_terms,
            coding.column_names + tuple(prefix + name for name in own.column_names + offset_names),
            coding.term_columns
            | {
                prefix + label: range(start + r.start, start + r.stop)
                for label, r in own.term_columns.items()
            },
        )
    return coding


def _code_smooths(
    coding: Coding, formula: Formula, variables: Sequence[Variable], structure: ModelStructure
) -> Coding:
    """Replace the columns of each smooth's basis by those of its whole term."""
    smooths = {(smooth.variable,): smooth for smooth in structure.smooths}
    terms, names, term_columns = list(coding.terms), ["(Intercept)"] * formula.intercept, {}
    for index, (term, label) in enumerate(zip(formula.terms, formula.labels, strict=True), formula.intercept):
        own = [coding.column_names[column] for column in coding.term_columns[label]]
        if term in smooths:
            terms[index], own = code_smooth(smooths[term], variables)
            if own[0] in names:
                raise FormulaError(f"{label} repeats an earlier smooth of the same variables. Remove one.")
        term_columns[label] = range(len(names), len(names) + len(own))
        names += own
    return Coding(tuple(terms), tuple(names), term_columns)


def _build_coding(
    formula: Formula, variables: tuple[Variable, ...], penalized: PenalizedTerms | None = None
) -> Coding:
    members = plan_terms(formula, variables, penalized)
    terms: list[Term] = [()] * formula.intercept
    names = ["(Intercept)"] * formula.intercept
    term_columns, coded_variables = {}, {}
    for label, term in zip(formula.labels, members, strict=True):
        for k, variable, flag in term:
            if (k, flag) not in coded_variables:
                coded_variables[k, flag] = _code_variable(k, variable, flag, penalized is not None)
        coded, name_lists = zip(*(coded_variables[k, flag] for k, _, flag in term), strict=True)
        terms.append(coded)
        start = len(names)
        names += (":".join(reversed(name_parts)) for name_parts in product(*reversed(name_lists)))
        term_columns[label] = range(start, len(names))
    return Coding(tuple(terms), tuple(names), term_columns)


_get_cached_coding = lru_cache(maxsize=32)(_build_coding)


def _code_variable(
    index: int, variable: Variable, has_contrasts: bool, is_penalized: bool
) -> tuple[Numeric | Factor, list[str]]:
    coded: Numeric | Factor
    if variable.levels is None:
        coded, suffixes = Numeric(index, len(variable.suffixes)), variable.suffixes
    elif len(variable.levels) < 2 and (has_contrasts or not is_penalized):
        raise DataError(
            f"{variable.label} has only one level, {variable.levels[0]!r}, on the rows used. "
            "A factor needs two or more: take it out of the formula."
        )
    elif has_contrasts:
        coded, suffixes = variable.contrast.encode_factor(index, variable.label, variable.levels)
    else:
        coded, suffixes = Factor(index, len(variable.levels)), variable.levels
    return coded, format_column_names(variable.label, suffixes)


def _count_columns(variable: Variable, has_contrasts: bool) -> int:
    if variable.levels is None:
        return len(variable.suffixes)
    return variable.contrast.count_columns(len(variable.levels)) if has_contrasts else len(variable.levels)


def _is_indicator_term(term: list[tuple[int, Variable, bool]]) -> bool:
    numeric = sum(len(v.suffixes) for _, v, _ in term if v.levels is None)
    return numeric <= 1 and all(v.contrast.is_indicators for _, v, has_contrasts in term if has_contrasts)


def _validate_penalized_column_count(
    labels: Sequence[str], terms: list[list[tuple[int, Variable, bool]]]
) -> None:
    widths = [prod(_count_columns(variable, flag) for _, variable, flag in term) for term in terms]
    if sum(widths) > MAX_PENALIZED_COLUMNS:
        raise DataError(
            f"The model has {sum(widths):,} columns, {max(widths):,} of them in the term "
            f"{labels[widths.index(max(widths))]}. The limit with penalty= is {MAX_PENALIZED_COLUMNS:,}. "
            "If an identifier is used as a factor, drop it or merge its levels."
        )


def _validate_column_count(labels: Sequence[str], terms: list[list[tuple[int, Variable, bool]]]) -> None:
    widths = [prod(_count_columns(variable, flag) for _, variable, flag in term) for term in terms]
    if sum(widths) <= MAX_COLUMNS:
        return
    others = sorted(range(len(terms)), key=widths.__getitem__, reverse=True)
    diagonal = next((k for k in others if _is_indicator_term(terms[k]) and widths[k] <= MAX_INDICATORS), None)
    others = [k for k in others if k != diagonal]
    if (total := sum(widths[k] for k in others)) > MAX_COLUMNS:
        raise DataError(
            f"The term {labels[others[0]]} has {widths[others[0]]:,} columns, which puts the model over the "
            f"limit: {MAX_INDICATORS:,} columns in one term of treatment-coded factors, and "
            f"{MAX_COLUMNS:,} in all others together (here {total:,}). "
            "To control for large factors, absorb them after a bar, as in y ~ x | firm + year. "
            "If an identifier is used as a factor by mistake, drop it or merge its levels."
        )
