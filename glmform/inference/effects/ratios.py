"""What each term compares, as treatment contrasts would have it, whichever contrasts the fit used.

A term's rows are differences of a linear predictor: a level minus the reference level, or one unit more of a
number, with the variables outside the term at their reference levels or at zero. Under treatment contrasts
with an intercept, these are the coefficients themselves.
"""

from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy import sparse

from glmform.arrays import Array
from glmform.design import Factor, Numeric, Term
from glmform.design.layout import build_level_contrasts
from glmform.design.terms import get_term_width
from glmform.errors import GLMError, format_suggestion, format_truncated_list
from glmform.formula import Encoding, Variable
from glmform.inference.combinations import LinearFunctions, Linearization
from glmform.inference.effects.arguments import Names, flatten_values
from glmform.inference.effects.source_rows import get_term_variables
from glmform.models import FittedModel

type Selections = dict[int, Array]
"""For each of a term's variables, by index, its level or column in each row."""


class TermContrasts(NamedTuple):
    """A term's log ratios in one predictor. `reference` is the row that compares a level with itself."""

    label: str
    outcome: str
    """The category, for a model that has coefficients for each; otherwise empty."""
    levels: list[str]
    log_ratios: Linearization
    reference: int | None
    given: str
    """Where the variables that interact with the term are held, such as "g = a, x = 0"."""
    is_basis: bool
    """Whether the rows are a spline's or polynomial's columns, which mean nothing one by one."""

    @property
    def compared(self) -> Array:
        """The indices of the rows other than the reference."""
        return np.delete(np.arange(len(self.levels)), [] if self.reference is None else self.reference)

    def find_parameter_indices(self) -> Array | None:
        """Return the parameter that each `compared` row equals; None unless every row equals one."""
        rows = self.log_ratios.jacobian[self.compared]
        return rows.indices if (np.diff(rows.indptr) == 1).all() and (rows.data == 1).all() else None


def get_ratio_kind(model: FittedModel) -> str:
    """Return what exp(coefficient) is a ratio of: "odds", "hazard", "rate", "risk" or "mean"."""
    name = model.link.ratio_name
    if name is None:
        raise GLMError(
            f"Coefficients under the {model.link.name} link are not logarithms of ratios. Use "
            "marginal_effects() or emmeans(), or fit with a log, logit or cloglog link."
        )
    return get_mean_noun(model) if name == "mean" else name


def get_mean_noun(model: FittedModel) -> str:
    """Return "rate", "risk" or "mean". A 0/1 response without an offset has a risk under any family."""
    has_offset = any(part.role in ("offset", "offset()") for part in model.encoding.parts)
    return "risk" if model.has_binary_response and not has_offset else model.family.mean_noun


def build_term_contrasts(model: FittedModel, names: Names | None = None) -> list[TermContrasts]:
    """Return the contrasts of the terms in `names`, or of every term but the intercepts."""
    terms = select_terms(model.encoding, names)
    if not terms:
        raise GLMError("The model has no terms, and so no ratios. For its mean, use predict().")
    return [contrasts for label, term in terms.items() for contrasts in _iter_contrasts(model, label, term)]


def select_terms(encoding: Encoding, names: Names | None) -> dict[str, Term]:
    """Return the terms in `names`, or every term but the intercepts, by label."""
    starts = np.cumsum([0, *map(get_term_width, encoding.terms)]).tolist()
    terms_by_start = {start: term for start, term in zip(starts, encoding.terms, strict=False) if term}
    terms = {
        label: terms_by_start[columns.start]
        for label, columns in encoding.term_columns.items()
        if columns.start in terms_by_start
    }
    if names is None or not terms:
        return terms
    return {label: terms[label] for label in _resolve_labels(encoding, terms, names)}


def _resolve_labels(encoding: Encoding, terms: dict[str, Term], names: Names) -> list[str]:
    """A name is a term's label, or else a column, which stands for every term that reads it."""
    labels: list[str] = []
    for name in flatten_values(names, "the terms' names", "terms"):
        matches = [label for label in terms if "".join(label.split()) == "".join(str(name).split())] or [
            label
            for label, term in terms.items()
            if any(name in encoding.variables[member.variable].columns for member in term)
        ]
        if not matches:
            raise GLMError(
                f"terms names {name!r}, which is not a term of the model.{format_suggestion(name, terms)} "
                f"Its terms are {format_truncated_list(terms, most=12)}."
            )
        labels += matches
    return list(dict.fromkeys(labels))


def _iter_contrasts(model: FittedModel, label: str, term: Term) -> Iterator[TermContrasts]:
    """Yield the term's contrasts in each predictor that has parameters of its own for it."""
    encoding, variables, parameters = model.encoding, model.encoding.variables, model.parameters
    contrasted = {member.variable for member in term if _is_contrasted(member)}
    # A term of factors alone, each with a column for every level, compares its cells with the first.
    shows_reference = not contrasted or (len(term) == 1 and isinstance(term[0], Factor))
    differenced = set() if shows_reference else contrasted
    selections = _list_selections(variables, term, differenced)
    matrix = _build_rows(encoding, contrasted, selections, differenced)
    matrix.eliminate_zeros()
    size = matrix.shape[0]
    rows, reference = LinearFunctions(matrix, np.zeros(size)), None
    if shows_reference:
        is_reference = [levels == _get_reference(variables, index) for index, levels in selections.items()]
        reference = int(np.all(is_reference, axis=0).argmax())
        rows = rows.subtract_rows(np.arange(size), np.full(size, reference))
    is_basis = any(isinstance(member, Numeric) and member.width > 1 for member in term)
    levels = _format_levels(variables, selections, size)
    column = encoding.term_columns[label].start
    indices, predictors = np.unique(parameters.column_indices[:, column], return_index=True)
    for index, predictor in zip(indices.tolist(), predictors.tolist(), strict=True):
        if index >= 0:
            outcome = parameters.names[index].removesuffix(encoding.column_names[column]).removesuffix(":")
            given = _format_given(encoding, parameters.column_indices[predictor], set(selections), contrasted)
            yield TermContrasts(
                label, outcome, levels, rows.linearize(model, predictor), reference, given, is_basis
            )


def _is_contrasted(member: Numeric | Factor) -> bool:
    return isinstance(member, Numeric) or member.contrasts is not None or member.omitted is not None


def _get_reference(variables: tuple[Variable, ...], index: int) -> int:
    """Return the level that treatment contrasts omit, or else the first."""
    variable = variables[index]
    if not (variable.levels and variable.contrast.is_indicators):
        return 0
    return variable.contrast.encode_factor(index, variable.label, variable.levels)[0].omitted or 0


def _list_selections(variables: tuple[Variable, ...], term: Term, differenced: set[int]) -> Selections:
    """Cross the levels or columns of the term's variables, the first varying fastest."""
    options = []
    for member in term:
        indices = np.arange(member.levels if isinstance(member, Factor) else member.width)
        omits_reference = isinstance(member, Factor) and member.variable in differenced
        options.append(
            np.delete(indices, _get_reference(variables, member.variable)) if omits_reference else indices
        )
    crossed = np.meshgrid(*options, indexing="ij")
    return {member.variable: indices.ravel("F") for member, indices in zip(term, crossed, strict=True)}


def _build_rows(
    encoding: Encoding, required: set[int], selections: Selections, differenced: set[int]
) -> sparse.csr_array:
    """Return the rows over all design columns. A term that lacks a `required` variable cancels out."""
    size, blocks = len(next(iter(selections.values()))), []
    for term in encoding.terms:
        is_zero = any(isinstance(member, Numeric) and member.variable not in selections for member in term)
        if is_zero or not term or not required <= {member.variable for member in term}:
            blocks.append(sparse.csr_array((size, get_term_width(term))))
            continue
        tables = [_build_coding(encoding.variables, member, selections, differenced) for member in term]
        indices = [selections.get(member.variable, np.zeros(size, np.intp)) for member in term]
        cells = np.ravel_multi_index(indices, [table.shape[0] for table in tables], order="F")
        blocks.append(reduce(lambda fast, slow: sparse.kron(slow, fast, "csr"), tables)[cells])
    return sparse.hstack(blocks, "csr")


def _build_coding(
    variables: tuple[Variable, ...], member: Numeric | Factor, selections: Selections, differenced: set[int]
) -> sparse.csr_array:
    """Return a variable's columns at each of its selections; one row if it stays at its reference level."""
    if isinstance(member, Numeric):
        return sparse.eye_array(member.width, format="csr")
    table, reference = build_level_contrasts(member), _get_reference(variables, member.variable)
    if member.variable not in selections:
        return table[[reference]]
    return table - table[np.full(member.levels, reference)] if member.variable in differenced else table


def _format_levels(variables: tuple[Variable, ...], selections: Selections, size: int) -> list[str]:
    names = [
        [levels[k] for k in indices]
        for index, indices in selections.items()
        if (levels := variables[index].levels)
    ]
    return [":".join(cell) for cell in zip(*names, strict=True)] if names else [""] * size


def _format_given(encoding: Encoding, column_indices: Array, own: set[int], contrasted: set[int]) -> str:
    """Return the other variables on which the term's differences in one predictor depend, with values."""
    variables, settings = encoding.variables, []
    starts = np.cumsum([0, *map(get_term_width, encoding.terms)])
    containing = [
        term
        for term, start, stop in zip(get_term_variables(encoding), starts[:-1], starts[1:], strict=True)
        if contrasted <= term and own & term and (column_indices[start:stop] >= 0).any()
    ]
    for index in sorted(set().union(*containing) - own):
        levels = variables[index].levels
        settings.append(
            f"{variables[index].label} = {levels[_get_reference(variables, index)] if levels else 0}"
        )
    return ", ".join(settings)
