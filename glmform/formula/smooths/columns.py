"""The design columns of smooths, with their penalty matrices."""

from collections.abc import Sequence
from functools import reduce
from math import prod
from typing import NamedTuple

import numpy as np

from glmform.arrays import Array
from glmform.design.terms import Factor, Numeric, Term
from glmform.errors import DataError
from glmform.formula.evaluation.expressions import Expression, FunctionCall
from glmform.formula.smooths.margins import Margin
from glmform.formula.smooths.terms import SmoothTerm
from glmform.formula.variables import Variable

MAX_SMOOTH_COLUMNS = 3000


class Smooth(NamedTuple):
    """One function to estimate. A term with a `by` factor has one for each level."""

    label: str
    term: SmoothTerm
    level: str | None
    columns: Array
    margins: tuple[Margin, ...]
    """Empty for a random effect."""

    def build_penalties(self) -> tuple[Array, ...]:
        """Return a matrix on `columns` for each smoothing parameter."""
        size = len(self.columns)
        if len(self.margins) < 2:
            return (np.diag(self.is_penalized.astype(float)),)
        return tuple(
            reduce(
                np.kron,
                [
                    np.diag(m.penalties) if k == index else np.array(m.metric)
                    for k, m in enumerate(self.margins)
                ],
            )[:size, :size]
            for index in range(len(self.margins))
        )

    @property
    def is_penalized(self) -> Array:
        """A mask of `columns`. The others span the null space of the penalties."""
        if not self.margins:
            return np.ones(len(self.columns), dtype=bool)
        is_null = reduce(np.kron, [np.equal(margin.penalties, 0) for margin in self.margins])
        return ~is_null[: len(self.columns)]


def code_smooth(smooth: SmoothTerm, variables: Sequence[Variable]) -> tuple[Term, list[str]]:
    """Return the term and its column names. Each level of a `by` factor has consecutive columns."""
    members: list[Numeric | Factor] = [Numeric(smooth.variable, len(variables[smooth.variable].suffixes))]
    for index in smooth.multipliers:
        variable, omitted = variables[index], 0 if index == smooth.by and smooth.omits_first_level else None
        if variable.levels is None and len(variable.suffixes) > 1:
            raise DataError(f"In {smooth.label}, {variable.label} must be one column, not a matrix.")
        if variable.levels is not None and len(variable.levels) < 2:
            raise DataError(f"In {smooth.label}, {variable.label} has only one level on the rows used.")
        members.append(
            Numeric(index) if variable.levels is None else Factor(index, len(variable.levels), omitted)
        )
    if smooth.effects and all(variables[index].levels is None for index in smooth.effects):
        raise DataError(f'{smooth.label} with bs = "re" needs a factor. Put the groups in factor().')
    width, labels = prod(member.width for member in members), get_labels(smooth, variables)
    if width > MAX_SMOOTH_COLUMNS:
        raise DataError(
            f"{smooth.label} has {width:,} columns, and the limit is {MAX_SMOOTH_COLUMNS:,}. Lower k, or "
            "write a factor with many levels as a random effect, such as (1 | g)."
        )
    return tuple(members), [f"{label}.{k + 1}" for label in labels for k in range(width // len(labels))]


def get_labels(smooth: SmoothTerm, variables: Sequence[Variable]) -> dict[str, str | None]:
    """Return mgcv's label for each function of the term, with its level of a `by` factor."""
    if smooth.by is None:
        return {smooth.label: None}
    by = variables[smooth.by]
    if by.levels is None:
        return {f"{smooth.label}:{by.label}": None}
    return {f"{smooth.label}:{by.label}{level}": level for level in by.levels[smooth.omits_first_level :]}


def split_smooth(
    smooth: SmoothTerm, variables: Sequence[Variable], call: Expression, columns: range
) -> list[Smooth]:
    """Return the functions of a term that has the design `columns` and the fitted `call`."""
    settings = call.settings if isinstance(call, FunctionCall) else {}
    margins, labels = tuple(Margin(*m) for m in settings.get("margins", ())), get_labels(smooth, variables)
    by_level = np.array(columns).reshape(len(labels), -1)
    return [
        Smooth(label, smooth, labels[label], own, margins)
        for label, own in zip(labels, by_level, strict=True)
    ]
