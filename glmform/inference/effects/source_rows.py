"""The data's columns behind a model's variables, and the variables at other values of those columns."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from glmform.arrays import Array
from glmform.data.frames import CategoricalColumn, Column, Frame
from glmform.data.frames.matrices import expand_matrices
from glmform.data.sources import Source
from glmform.design import Values, take_values
from glmform.errors import GLMError
from glmform.formula import Encoding, Rows, Variable
from glmform.formula.bound_expressions import BoundExpression, collect_column_names
from glmform.formula.derivatives import differentiate_expression
from glmform.formula.evaluation.expressions import FunctionCall, Scope, iter_subexpressions
from glmform.formula.evaluation.levels import find_levels, recode_column
from glmform.formula.evaluation.user_functions import UserFunction, format_not_row_wise_error
from glmform.formula.evaluation.values import Matrix, Value, to_categorical, to_float64
from glmform.formula.model_frame import evaluate_expression
from glmform.models import Model


class SourceRows(NamedTuple):
    """A block of rows: the model's variables, and the data's columns that they were computed from."""

    values: list[Values]
    columns: dict[str, Column]
    offset: Array | None
    weights: Array
    """Each row's weight in an average, by default its frequency. It is never zero."""
    groups: tuple[CategoricalColumn, ...] = ()
    """The columns that divide the rows into subgroups."""

    @property
    def size(self) -> int:
        return len(self.weights)

    def select_rows(self, indices: Array | slice) -> SourceRows:
        return SourceRows(
            [take_values(variable, indices) for variable in self.values],
            {name: column[indices] for name, column in self.columns.items()},
            None if self.offset is None else self.offset[indices],
            self.weights[indices],
            tuple(column[indices] for column in self.groups),
        )

    def split_blocks(self, block_size: int) -> Iterator[SourceRows]:
        """Yield at least one block, without the rows of zero weight."""
        for start in range(0, max(self.size, 1), block_size):
            block = self.select_rows(slice(start, start + block_size))
            yield block if block.weights.all() else block.select_rows(np.flatnonzero(block.weights))


def get_term_variables(encoding: Encoding) -> list[set[int]]:
    """Return the indices of each term's variables, over all of the model's formulas."""
    return [{member.variable for member in term} for term in encoding.terms]


def get_term_variable_indices(encoding: Encoding) -> list[int]:
    """Return the indices of the variables that some term uses."""
    return sorted(set().union(*get_term_variables(encoding)))


def group_variables_by_column(encoding: Encoding) -> dict[str, list[int]]:
    """Return, for each source column, the indices of the terms' variables that read it."""
    indices: dict[str, list[int]] = {name: [] for name in get_source_column_names(encoding)}
    for index in get_term_variable_indices(encoding):
        for name in encoding.variables[index].columns:
            indices[name].append(index)
    return indices


def get_term_column_names(encoding: Encoding) -> list[set[str]]:
    """Return the data's columns that each term reads."""
    return [
        {name for index in indices for name in encoding.variables[index].columns}
        for indices in get_term_variables(encoding)
    ]


def get_offset_expressions(encoding: Encoding) -> list[BoundExpression]:
    """Return the offsets that are computed from the data's columns."""
    return [part for part in encoding.parts if part.role in ("offset()", "offset") and not part.is_array]


def get_source_column_names(encoding: Encoding) -> tuple[str, ...]:
    """Return the columns that the terms and offsets read."""
    variables = [encoding.parts[index] for index in get_term_variable_indices(encoding)]
    return collect_column_names(variables + get_offset_expressions(encoding))


def attach_source_columns(
    rows: Rows, encoding: Encoding, context_columns: Mapping[str, object]
) -> SourceRows:
    """Return fitted rows with their source columns, weighted by their frequencies."""
    frame = rows.frame.with_columns(context_columns) if context_columns else rows.frame
    kept = slice(None) if rows.kept is None else rows.kept
    columns = {name: frame.get_column(name)[kept] for name in get_source_column_names(encoding)}
    weights = np.ones(rows.size) if rows.frequencies is None else rows.frequencies
    return SourceRows(rows.values, columns, rows.offset, weights)


def get_context_columns(encoding: Encoding, context: Mapping[str, object] | None) -> dict[str, object]:
    """Return the source columns that the fit took from `context` instead of the data."""
    names = get_source_column_names(encoding)
    columns = expand_matrices(context or {})
    return {name: columns[name] for name in names if name not in encoding.column_types}


def open_source_rows(model: Model, context: Mapping[str, object] | None) -> Source[SourceRows]:
    """Return the fitted rows in blocks. `context` is the fit's."""
    encoding, block_size = model.encoding, model.layout.block_rows
    context_columns = get_context_columns(encoding, context)
    return model.rows.flat_map(
        lambda rows: list(attach_source_columns(rows, encoding, context_columns).split_blocks(block_size))
    )


def evaluate_variable(
    part: BoundExpression, variable: Variable, columns: Mapping[str, Column], size: int
) -> Values:
    """Evaluate a variable on `columns`. Where it is undefined, it is NaN or has the code -1."""
    if variable.levels is None:
        return evaluate_numeric(part, columns, size)
    column = to_categorical(_evaluate_on_columns(part, columns, size), integer_labels=True)
    return recode_column(column, find_levels(column.levels, variable.levels), len(variable.levels))


def evaluate_numeric(part: BoundExpression, columns: Mapping[str, Column], size: int) -> tuple[Array, ...]:
    """Evaluate the columns of a numeric variable or an offset on `columns`."""
    value = _evaluate_on_columns(part, columns, size)
    return value.columns if isinstance(value, Matrix) else (to_float64(value),)


def differentiate_numeric(part: BoundExpression, rows: SourceRows, column_name: str) -> Array | None:
    """Return the derivative of each column of a numeric variable or an offset; None if it is zero."""
    validate_row_wise(part)
    scope = Scope(Frame({}, [], rows.size), rows.columns)
    return differentiate_expression(part.expression, scope, column_name)[1]


def validate_row_wise(part: BoundExpression) -> None:
    """Raise a `GLMError` if `part` calls a function that is only valid on the fitted table."""
    for expression in iter_subexpressions(part.expression):
        function = expression.function if isinstance(expression, FunctionCall) else None
        if isinstance(function, UserFunction) and not function.row_by_row:
            raise GLMError(format_not_row_wise_error(function.name, "other values than the fitted ones"))


def _evaluate_on_columns(part: BoundExpression, columns: Mapping[str, Column], size: int) -> Value:
    return evaluate_expression(part, Scope(Frame({}, [], size), columns))


def fill_undefined(values: Values) -> tuple[Values, Array]:
    """Return a result of `evaluate_variable` with zeros where it is undefined, and the mask of other rows."""
    if isinstance(values, np.ndarray):
        return np.maximum(values, 0), values >= 0
    columns = tuple(values)
    is_defined = np.logical_and.reduce([np.isfinite(column) for column in columns])
    if not is_defined.all():
        columns = tuple(np.where(is_defined, column, 0.0) for column in columns)
    return columns, is_defined
