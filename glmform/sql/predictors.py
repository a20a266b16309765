"""A model's linear predictors in SQL: its terms, offsets and group effects."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from operator import mul

import numpy as np

from glmform.arrays import Array
from glmform.design import Factor, Numeric, Term
from glmform.design.layout import build_level_contrasts
from glmform.design.terms import get_term_width
from glmform.errors import GLMError
from glmform.formula import Encoding
from glmform.formula.bound_expressions import BoundExpression
from glmform.inference.group_effects import GroupEffects
from glmform.sql import arithmetic, factors, smooths  # noqa: F401  They register their translations.
from glmform.sql.bases import combine_products
from glmform.sql.dialects import Dialect
from glmform.sql.kernels import ExpressionTranslator
from glmform.sql.nodes import (
    NULL,
    Operand,
    Sql,
    UntranslatableError,
    add_all,
    build_case,
    build_integer,
    to_node,
)
from glmform.sql.values import Basis, Lookup, Number, SqlValue, to_basis, to_double, to_factor


@contextmanager
def name_errors(label: str) -> Iterator[None]:
    """Report an `UntranslatableError` as a `GLMError` that names the part of the model."""
    try:
        yield
    except UntranslatableError as error:
        raise GLMError(f"to_sql() cannot express {label}: {error}.") from None


class PredictorTranslator:
    """Builds linear combinations of one encoding's design columns."""

    def __init__(self, dialect: Dialect, encoding: Encoding) -> None:
        self.encoding, self._translator = encoding, ExpressionTranslator(dialect, encoding.column_types)
        self._values: dict[int, SqlValue] = {}

    def _translate_part(self, part: BoundExpression) -> SqlValue:
        with name_errors(part.label):
            return self._translator.translate_expression(part.expression)

    def _get_value(self, index: int) -> SqlValue:
        if index not in self._values:
            self._values[index] = self._translate_part(self.encoding.parts[index])
        return self._values[index]

    def build_offsets(self) -> list[Sql]:
        parts = [part for part in self.encoding.parts if part.role in ("offset()", "offset")]
        if any(part.is_array for part in parts):
            raise GLMError(
                "to_sql() cannot express an offset that was given as an array. "
                "Fit with it as an expression, such as offset='log(exposure)'."
            )
        return [to_double(self._translate_part(part)) for part in parts]

    def build_terms(self, coefficients: Array, is_used: Array, absolute: bool = False) -> list[Sql]:
        """Return the terms of X b that have a column in `is_used`; with `absolute`, those of |X| |b|."""
        contributions, start = [], 0
        for term in self.encoding.terms:
            columns = slice(start, start := start + get_term_width(term))
            if is_used[columns].any():
                with name_errors(":".join(self.encoding.variables[member.variable].label for member in term)):
                    contributions.append(self._build_term(term, coefficients[columns], absolute))
        return contributions

    def _build_term(self, term: Term, coefficients: Array, absolute: bool = False) -> Sql:
        """Nest a CASE for each factor around the combination of the bases, and multiply by the numbers."""
        tensor = (abs(coefficients) if absolute else coefficients).reshape(
            [member.width for member in term], order="F"
        )
        for axis, member in enumerate(term):
            if isinstance(member, Factor):
                moved, coding = np.moveaxis(tensor, axis, 0), build_level_contrasts(member)
                by_level = (abs(coding) if absolute else coding) @ moved.reshape(member.width, -1)
                tensor = np.moveaxis(by_level.reshape(-1, *moved.shape[1:]), 0, axis)
        order = sorted(range(len(term)), key=lambda axis: (isinstance(term[axis], Numeric), term[axis].width))
        factor_members = [term[axis] for axis in order if isinstance(term[axis], Factor)]
        bases = [to_basis(self._get_value(term[axis].variable)) for axis in order[len(factor_members) :]]
        if absolute:
            bases = [Basis.from_columns(list(map(abs, basis.build_columns()))) for basis in bases]
        wide = [basis for basis in bases if basis.width > 1]

        def select_levels(members: Sequence[Factor | Numeric], cells: Array) -> Operand:
            if not members:
                return (
                    combine_products(wide, cells.reshape([b.width for b in wide])) if wide else cells.item()
                )
            labels = self.encoding.variables[members[0].variable].levels or ()
            results = {
                label: select_levels(members[1:], own) for label, own in zip(labels, cells, strict=True)
            }
            return to_factor(self._get_value(members[0].variable)).apply_lookup(Lookup(results))

        numbers = [basis.build_columns()[0] for basis in bases if basis.width == 1]
        return reduce(mul, numbers, to_node(select_levels(factor_members, tensor.transpose(order))))

    def build_group_effects(self, effects: GroupEffects) -> list[Sql]:
        """Return a lookup of the groups' effects times each of their design columns."""
        contributions = []
        with name_errors(f"the effects of {effects.label}"):
            columns = [
                self._build_term(term, unit) if term else None
                for term in effects.terms
                for unit in np.eye(get_term_width(term))
            ]
            keys = effects.list_level_keys()
            for column, values in zip(columns, effects.values, strict=True):
                lookup = self._look_up_groups(effects, keys, values, 0)
                contributions.append(lookup if column is None else lookup * column)
        return contributions

    def _look_up_groups(self, effects: GroupEffects, keys: list[Array], values: Array, position: int) -> Sql:
        """Nest a CASE for each grouping variable from `position`. The levels are sorted by their keys."""
        index, *inner = effects.index.grouping.variables[position:]
        distinct, starts = np.unique(keys[position], return_index=True)
        other: Operand = NULL if math.isnan(effects.new_level_value) else effects.new_level_value
        results: list[Operand] = values.tolist()
        if inner:
            groups = map(slice, starts, [*starts[1:], None], strict=True)
            results = [
                self._look_up_groups(effects, [own[rows] for own in keys], values[rows], position + 1)
                for rows in groups
            ]
        for inner_index in inner:  # A missing inner variable is NULL in a new outer group too.
            other = to_factor(self._get_value(inner_index)).apply_lookup(Lookup({}, other))
        value, levels = self._get_value(index), self.encoding.variables[index].levels
        if levels is not None:
            by_label = dict(zip((levels[key] for key in distinct.tolist()), results, strict=True))
            return to_factor(value).apply_lookup(Lookup(by_label, other))
        x = to_double(value)
        exact = value.exact if isinstance(value, Number) and not (distinct % 1).any() else None
        literals = [build_integer(int(key)) if exact else to_node(key) for key in distinct.tolist()]
        default = build_case([(x.is_null(), NULL)], other)
        return build_case(zip(literals, results, strict=True), default, exact or x)

    def build_projection(self, direction: Array, absolute: bool = False) -> Sql:
        """Return X times a sparse `direction`, without the terms in which it is zero."""
        return add_all(self.build_terms(direction, direction != 0, absolute))
