"""Finding the rows of new data that have a factor level which the fit did not see."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from glmform.arrays import Array
from glmform.data.frames import Frame
from glmform.data.frames.columns import CategoricalColumn
from glmform.design import Factor, Numeric, Term
from glmform.formula.encoding import Encoding
from glmform.formula.evaluation.expressions import (
    Expression,
    FunctionCall,
    Scope,
    get_referenced_columns,
    iter_subexpressions,
)
from glmform.formula.evaluation.levels import find_levels, format_level
from glmform.formula.evaluation.values import to_categorical
from glmform.formula.functions.factors import convert_to_numeric, relabel_levels
from glmform.formula.rows import Rows


def replace_unseen_rows(encoding: Encoding, frame: Frame) -> tuple[Frame, Array]:
    """Return a frame that `encoding` accepts, and a mask of the rows that had an unseen level.

    Those rows take the factor's values from another row, so that arguments with a value for each row stay
    aligned. The caller discards their results. If the mask covers every row, the frame is of no use.
    """
    is_unseen = np.zeros(len(frame), dtype=bool)
    for expression, levels, integer_labels in _iter_factors(encoding):
        if (factor := _evaluate_factor(encoding, expression, frame, integer_labels)) is None:
            continue
        unseen_codes = np.flatnonzero(np.array(find_levels(factor.levels, levels)) < 0)
        is_new = np.isin(factor.codes, unseen_codes)
        is_unseen |= is_new
        if is_unseen.all():
            break
        if is_new.any():
            names = tuple(name for name in encoding.columns if name in frame)
            indices = np.where(is_unseen, is_unseen.argmin(), np.arange(len(frame)))
            frame = frame.with_columns({name: frame.get_column(name)[indices] for name in names})
    return frame, is_unseen


def append_unseen_levels(encoding: Encoding, frame: Frame) -> Encoding:
    """Return an encoding that accepts the new levels of each factor with an indicator for every level.

    Its terms are unchanged, so its rows are for `mask_unseen_levels` alone.
    """
    factors = [member for term in encoding.terms for member in term if isinstance(member, Factor)]
    with_contrasts = {x.variable for x in factors if x.omitted is not None or x.contrasts is not None}
    variables = list(encoding.variables)
    for index in {factor.variable for factor in factors} - with_contrasts:
        levels = variables[index].levels or ()
        if (factor := _evaluate_factor(encoding, encoding.parts[index].expression, frame, True)) is not None:
            matches = zip(factor.levels, find_levels(factor.levels, levels), strict=True)
            unseen = dict.fromkeys(format_level(level) for level, code in matches if code < 0)
            variables[index] = variables[index]._replace(levels=(*levels, *unseen))
    return replace(encoding, variables=tuple(variables))


def mask_unseen_levels(encoding: Encoding, rows: Rows) -> tuple[tuple[Term, ...], Rows]:
    """Return terms and rows with the columns of `encoding`, in which an appended level has no indicator.

    Each term of such a factor is multiplied by a new variable, which is 0 in the rows of those levels.
    """
    terms, values = encoding.terms, list(rows.values)
    for index, (variable, codes) in enumerate(zip(encoding.variables, rows.values, strict=True)):
        if variable.levels is None or not isinstance(codes, np.ndarray):
            continue
        if not (is_seen := codes < len(variable.levels)).all():
            terms = tuple(
                (*term, Numeric(len(values))) if any(x.variable == index for x in term) else term
                for term in terms
            )
            values[index] = np.where(is_seen, codes, 0)
            values.append((is_seen.astype(float),))
    return terms, replace(rows, values=values)


def _evaluate_factor(
    encoding: Encoding, expression: Expression, frame: Frame, integer_labels: bool
) -> CategoricalColumn | None:
    """Return None if `frame` lacks one of the expression's columns, which encoding reports."""
    names, types = get_referenced_columns(expression), encoding.column_types
    if not names or not all(name in frame for name in names):
        return None
    columns = {
        name: types[name].cast_new_data(frame.get_column(name), name) for name in names if name in types
    }
    return to_categorical(expression.evaluate(Scope(frame, columns)), integer_labels)


def _iter_factors(encoding: Encoding) -> Iterator[tuple[Expression, Sequence[object], bool]]:
    """Yield each expression whose levels the fit fixed, with those levels, innermost expressions first."""
    for index in sorted({variable.variable for term in encoding.terms for variable in term}):
        expression = encoding.parts[index].expression
        for call in reversed(list(iter_subexpressions(expression))):
            if (
                isinstance(call, FunctionCall)
                and call.function in (relabel_levels, convert_to_numeric)
                and call.settings["levels"] is not None
                and not call.settings.get("unlisted_as_missing")
            ):
                yield call.inputs[0], call.settings["levels"], False
        if (levels := encoding.variables[index].levels) is not None:
            yield expression, levels, True
