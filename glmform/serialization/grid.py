"""Serialize the reference grid, which marginal means and effective doses need."""

from contextlib import suppress
from dataclasses import replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from itertools import product

import numpy as np

from glmform.arrays import Array
from glmform.data.frames import CategoricalColumn
from glmform.data.frames.convert import to_column
from glmform.data.frames.integers import has_large_integers
from glmform.errors import GLMError
from glmform.formula import ColumnType, Encoding
from glmform.formula.bound_expressions import collect_column_names
from glmform.formula.evaluation.levels import format_level
from glmform.formula.evaluation.values import to_float64
from glmform.formula.variables import COLUMN_KINDS
from glmform.inference.effects.column_summary import ColumnSummary
from glmform.inference.effects.grid import ReferenceGrid
from glmform.inference.effects.nesting import FactorNesting
from glmform.inference.effects.source_rows import (
    evaluate_variable,
    get_offset_expressions,
    get_source_column_names,
    get_term_variable_indices,
)
from glmform.serialization.schema import ColumnSummaryRecord, GridRecord, NestingRecord
from glmform.serialization.values import require_valid, to_array, to_plain_value

_MAX_SIGNIFICANT_DIGITS = 16


def serialize_grid(grid: ReferenceGrid) -> GridRecord | None:
    """Return the record of `grid`, or None if it would disclose values that are not levels of the model."""
    encoding = grid.encoding
    term_variables = [encoding.variables[index] for index in get_term_variable_indices(encoding)]
    model_labels = {"TRUE", "FALSE"}.union(*(variable.levels or () for variable in term_variables))
    grid_labels = {format_level(level) for column in grid.variables.values() for level in column.levels or ()}
    # A number that several factors bin has their levels joined by colons.
    if not all(model_labels.issuperset(label.split(":")) for label in grid_labels - model_labels):
        return None
    binned = [name for name, column in grid.variables.items() if _is_binned(column)]
    if set(binned) & set(collect_column_names(get_offset_expressions(encoding))):
        return None  # The offset depends on one row's exact value, so that value cannot be rounded.
    columns = grid.variables | {name: _round_reference(grid.variables[name], encoding) for name in binned}
    return GridRecord(
        columns={name: _serialize_column(column) for name, column in columns.items()},
        mean_offset=grid.mean_offset,
        nests=[NestingRecord(nesting.names, nesting.cells.tolist()) for nesting in grid.nestings],
    )


def deserialize_grid(record: GridRecord, encoding: Encoding) -> ReferenceGrid:
    """Rebuild and validate a reference grid."""
    names = get_source_column_names(encoding)
    columns = {name: _deserialize_column(record.columns[name], name, encoding) for name in names}
    nestings = tuple(_deserialize_nesting(nesting, columns) for nesting in record.nests)
    return ReferenceGrid(encoding, columns, record.mean_offset, nestings)


def _deserialize_nesting(record: NestingRecord, columns: dict[str, ColumnSummary]) -> FactorNesting:
    level_counts = [len(columns[name].levels or ()) for name in record.names]
    cells = to_array(record.cells, "cells", None, len(record.names))
    require_valid(cells.size and (cells < level_counts).all(), "cells must hold indices of levels")
    return FactorNesting(record.names, cells.astype(np.intp))


def _is_binned(column: ColumnSummary) -> bool:
    """Whether a numeric column's levels are the bins of `cut(x)` or `x > 4`, each with one row's value."""
    is_numeric = not isinstance(column.reference, CategoricalColumn)
    return is_numeric and any(isinstance(level, str) for level in column.levels or ())


def _round_reference(column: ColumnSummary, encoding: Encoding) -> ColumnSummary:
    """Round each reference value to the fewest significant digits that keep it in its bin."""
    exact = to_float64(column.reference)
    rounded, is_pending = exact.copy(), np.ones(len(exact), bool)
    expected = _evaluate_variables(exact, column, encoding)
    for digits, rounding in product(range(1, _MAX_SIGNIFICANT_DIGITS + 1), (ROUND_FLOOR, ROUND_CEILING)):
        context = Context(digits, rounding)
        candidates = np.array([float(context.create_decimal(repr(value))) for value in exact.tolist()])
        with suppress(GLMError):  # A user's function may reject values that are not in the data.
            is_match = is_pending & (_evaluate_variables(candidates, column, encoding) == expected).all(
                axis=0
            )
            rounded[is_match], is_pending[is_match] = candidates[is_match], False
        if not is_pending.any():
            break
    return replace(column, reference=column.type.cast_column(rounded, column.name))


def _evaluate_variables(values: Array, column: ColumnSummary, encoding: Encoding) -> Array:
    """Evaluate each variable that reads `column` at `values`. One that reads others too gives `values`."""
    inputs = {column.name: column.type.cast_column(values, column.name)}
    results = [
        evaluate_variable(encoding.parts[index], variable, inputs, len(values))
        if len(variable.columns) == 1
        else values
        for index in get_term_variable_indices(encoding)
        if column.name in (variable := encoding.variables[index]).columns
    ]
    return np.vstack([np.asarray(result) for result in results])


def _serialize_column(column: ColumnSummary) -> ColumnSummaryRecord:
    # Large integers are rebuilt from the levels too, since `values` would round them.
    is_given_by_levels = isinstance(column.reference, CategoricalColumn) or (
        has_large_integers(column.reference)
        and all(isinstance(level, int) for level in column.levels or [None])
    )
    return ColumnSummaryRecord(
        kind=column.type.kind,
        in_terms=column.in_terms,
        levels=to_plain_value(column.levels),
        counts=tuple(map(float, column.counts)),
        values=None if is_given_by_levels else to_float64(column.reference).tolist(),
        mean=column.mean,
        range=(float(column.minimum), float(column.maximum)),
    )


def _deserialize_column(record: ColumnSummaryRecord, name: str, encoding: Encoding) -> ColumnSummary:
    column_type, levels = encoding.column_types.get(name, ColumnType(record.kind)), record.levels
    require_valid(column_type.kind in COLUMN_KINDS, f"the kind of {name} is unknown")
    require_valid(len(record.counts) == len(levels or ()), f"counts do not match the levels of {name}")
    values = list(levels or ()) if record.values is None else np.array(record.values)
    require_valid(len(values) > 0 if levels is None else len(values) == len(levels), f"{name} lacks values")
    reference = column_type.cast_column(to_column(values, name), name)
    return ColumnSummary(
        name, column_type, record.in_terms, reference, levels, record.counts, record.mean, *record.range
    )
