"""The mapping from data to a design matrix, which encodes new rows as the fitted ones."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from glmform.arrays import Array
from glmform.data.frames import Column, Frame
from glmform.data.frames.matrices import validate_matrix_widths
from glmform.data.sources import MemorySource
from glmform.design.terms import Term, Values
from glmform.errors import DataError, GLMError, emit_warning, validate_choice
from glmform.formula.algebra.terms import Formula, with_terms
from glmform.formula.approximate_matches import collect_string_literals
from glmform.formula.binding import Namespace
from glmform.formula.bound_expressions import BoundExpression, bind_argument, collect_column_names
from glmform.formula.coding import code_model
from glmform.formula.evaluation.contrasts import SCHEMES, Contrast
from glmform.formula.evaluation.expressions import FunctionCall, Scope, iter_subexpressions
from glmform.formula.evaluation.passes import fit_transforms
from glmform.formula.evaluation.text import format_missing_column_hint
from glmform.formula.evaluation.user_functions import UserFunction, format_not_row_wise_error
from glmform.formula.evaluation.values import get_missing_mask
from glmform.formula.model_frame import build_model_frame, evaluate_expression
from glmform.formula.new_row_warnings import collect_new_row_warnings
from glmform.formula.rows import Rows, convert_values, to_rows
from glmform.formula.smooths.columns import Smooth, split_smooth
from glmform.formula.structure import PLAIN_STRUCTURE, ModelStructure
from glmform.formula.variables import ColumnType, Variable


@dataclass(frozen=True)
class _RequiredInputs:
    """The parts that new rows must have, the variables among them, and the columns that they read."""

    parts: list[BoundExpression]
    indices: list[int]
    variables: list[Variable]
    columns: tuple[str, ...]
    literals: dict[str, set[str]]


@dataclass(frozen=True, eq=False)
class Encoding:
    """A formula with its fitted transforms and levels, but no rows.

    `column_types` has the data's columns that the model uses. `terms` starts with the intercept, if there
    is one, and `term_columns` gives each other term's indices among the `column_names`. The columns of any
    further predictor in `structure` follow those of the main formula.
    """

    formula: Formula
    parts: tuple[BoundExpression, ...]
    variables: tuple[Variable, ...]
    response: Variable | None
    column_types: dict[str, ColumnType]
    terms: tuple[Term, ...]
    column_names: tuple[str, ...]
    term_columns: dict[str, range]
    structure: ModelStructure = PLAIN_STRUCTURE

    @classmethod
    def from_variables(
        cls,
        formula: Formula,
        parts: tuple[BoundExpression, ...],
        variables: tuple[Variable, ...],
        response: Variable | None,
        column_types: dict[str, ColumnType],
        structure: ModelStructure = PLAIN_STRUCTURE,
    ) -> Encoding:
        """Code the terms of `formula` and `structure` over described variables."""
        coding = code_model(formula, variables, structure)
        return cls(formula, parts, variables, response, column_types, *coding, structure)

    @property
    def text(self) -> str:
        """The complete formula as written, on one line unless it has comments."""
        text = (self.structure.text or self.formula.text).strip()
        return text if "#" in text else " ".join(line.strip() for line in text.splitlines())

    @property
    def columns(self) -> tuple[str, ...]:
        """The data's columns that the formula and the row arguments use."""
        return tuple(self.column_types)

    @property
    def response_levels(self) -> tuple[str, ...] | None:
        """The levels of a response that is text or categorical."""
        return None if self.response is None else self.response.levels

    @cached_property
    def smooths(self) -> tuple[Smooth, ...]:
        """The functions of the smooth terms, in the order of their columns."""
        columns = dict(zip(self.formula.terms, self.term_columns.values(), strict=False))
        return tuple(
            smooth
            for term in self.structure.smooths
            if (own := columns.get((term.variable,)))
            for smooth in split_smooth(term, self.variables, self.parts[term.variable].expression, own)
        )

    def with_terms(self, terms: Iterable[Iterable[int]], contrasts: str | None = None) -> Encoding:
        """The encoding of other terms over the same variables, perhaps with one scheme for all factors."""
        variables = self.variables
        if contrasts is not None:
            validate_choice("contrasts", contrasts, SCHEMES)
            variables = tuple(variable._replace(contrast=Contrast(contrasts)) for variable in variables)
        formula = with_terms(self.formula, terms)
        return self.from_variables(
            formula, self.parts, variables, self.response, self.column_types, self.structure
        )

    def encode_new_rows(
        self, frame: Frame, *, response: bool = False, offset: Any = None, threads: int = 1
    ) -> Rows:
        """Encode new rows as the fitted ones. `offset` replaces the fit's argument of that name.

        With `response`, the rows also have the response, and any weights and frequencies given by name.
        """
        required = self._inputs_with_response if response else self._prediction_inputs
        extra = {name: self._cast_column(frame, name) for name in required.columns}
        validate_matrix_widths(extra, frame)
        parts = required.parts + self._bind_offset_argument(frame, offset, extra)
        model_frame = build_model_frame(parts, extra, threads, False, frame)
        rows = to_rows(parts, required.variables, threads, model_frame)
        for warning in collect_new_row_warnings(parts, required.literals, extra, model_frame):
            emit_warning(warning)
        if len(required.indices) < len(self.variables):
            values: dict[int, Values] = dict(zip(required.indices, rows.values, strict=True))
            rows.values = [values.get(index, ()) for index in range(len(self.variables))]
        return rows

    def encode_variables(
        self, frame: Frame, indices: Iterable[int], rows: Rows
    ) -> tuple[list[Values], Array]:
        """Evaluate variables outside the design matrix, such as groups, on the new `rows` of `frame`.

        Returns:
            `rows.values` with these variables filled in, where an unseen level has the code -1 if the
            variable only defines groups; and a mask of the rows in which any of them is missing.
        """
        parts = {index: self.parts[index] for index in indices}
        _validate_row_wise(list(parts.values()))
        scope = Scope(
            frame, {name: self._cast_column(frame, name) for name in collect_column_names(parts.values())}
        )
        values, is_missing = list(rows.values), np.zeros(rows.size, dtype=bool)
        for index, part in parts.items():
            value = evaluate_expression(part, scope)
            value = value if rows.kept is None else value[rows.kept]
            values[index] = convert_values(self.variables[index], value, part.role == "group")
            is_missing |= get_missing_mask(value)
        return values, is_missing

    @cached_property
    def _prediction_inputs(self) -> _RequiredInputs:
        return self._find_required_inputs(("offset()",))

    @cached_property
    def _inputs_with_response(self) -> _RequiredInputs:
        return self._find_required_inputs(("response", "offset()", "weights", "frequencies"))

    def _find_required_inputs(self, roles: tuple[str, ...]) -> _RequiredInputs:
        indices = sorted({variable.variable for term in self.terms for variable in term})
        parts = [self.parts[index]._replace(role="variable") for index in indices]
        parts += [part for part in self.parts if part.role in roles and not part.is_array]
        _validate_row_wise(parts)
        variables = [self.variables[index] for index in indices]
        if "response" in roles and self.response is not None:
            variables.append(self.response)
        return _RequiredInputs(
            parts, indices, variables, collect_column_names(parts), collect_string_literals(parts)
        )

    def _cast_column(self, frame: Frame, name: str) -> Column:
        known = self.column_types.get(name)
        if name not in frame:
            origin = "" if known else " The fit took it from context; new rows need it as a column."
            raise DataError(
                f"The new data has no column {name!r}.{origin}{format_missing_column_hint(name, frame.names)}"
            )
        return known.cast_new_data(frame.get_column(name), name) if known else frame.get_column(name)

    def _bind_offset_argument(
        self, frame: Frame, offset: Any, extra: dict[str, Column]
    ) -> list[BoundExpression]:
        fitted_offsets = [part for part in self.parts if part.role == "offset"]
        if offset is not None:
            if not fitted_offsets:
                raise GLMError(
                    "offset replaces the fit's offset argument, and this fit had none. "
                    "An offset() in the formula is computed from the new data's columns."
                )
            names = Namespace(frame.names, {}, frame, extra)
            return [fit_transforms(bind_argument("offset", offset, names), MemorySource([frame]), extra)]
        if not fitted_offsets:
            return []
        if fitted_offsets[0].is_array:
            raise GLMError(
                "The fit's offset was given as an array, so that of new rows is unknown. Pass offset= to "
                "predict, or fit with the offset as an expression, such as offset='log(exposure)'."
            )
        _validate_row_wise(fitted_offsets)
        extra.update({name: self._cast_column(frame, name) for name in collect_column_names(fitted_offsets)})
        return fitted_offsets


def _validate_row_wise(parts: Sequence[BoundExpression]) -> None:
    for part in parts:
        for inner in iter_subexpressions(part.expression):
            function = inner.function if isinstance(inner, FunctionCall) else None
            if isinstance(function, UserFunction) and not function.row_by_row:
                raise GLMError(format_not_row_wise_error(function.name, "new data"))
