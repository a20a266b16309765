"""Counterfactual scenarios: the same rows with some columns set to a value or increased by one."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from glmform.arrays import Array
from glmform.data.frames import Column
from glmform.design import Values, take_values
from glmform.formula import Encoding
from glmform.formula.bound_expressions import BoundExpression
from glmform.formula.derivatives import replace_numbers
from glmform.formula.evaluation.expressions import get_referenced_columns
from glmform.formula.evaluation.values import to_float64
from glmform.inference.effects.source_rows import (
    SourceRows,
    evaluate_numeric,
    evaluate_variable,
    fill_undefined,
    get_offset_expressions,
    get_term_variable_indices,
    validate_row_wise,
)


@dataclass(frozen=True)
class Scenarios:
    """In scenario s every row has `columns[name][s]`, after which `increments[name][s]` is added."""

    encoding: Encoding
    count: int
    columns: Mapping[str, Column]
    increments: Mapping[str, Array] = field(default_factory=dict)

    def get_changed_offsets(self) -> list[BoundExpression]:
        """Return the offsets that read a changed column."""
        names = {*self.columns, *self.increments}
        offsets = get_offset_expressions(self.encoding)
        return [part for part in offsets if names.intersection(get_referenced_columns(part.expression))]

    def iter_rows(self, rows: SourceRows, indices: Array) -> Iterator[SourceRows]:
        """Yield `rows` under each scenario in `indices`. Where a term is undefined, the offset is NaN."""
        encoding, names = self.encoding, {*self.columns, *self.increments}
        changed = [
            i for i in get_term_variable_indices(encoding) if names & set(encoding.variables[i].columns)
        ]
        offsets = self.get_changed_offsets()
        for part in (*(encoding.parts[index] for index in changed), *offsets):
            validate_row_wise(part)
        # A variable that reads only fixed columns is evaluated once for each scenario, not for each row.
        constants = {
            index: self._evaluate_variable(index, self.columns, self.count)
            for index in changed
            if set(encoding.variables[index].columns) <= self.columns.keys() - self.increments.keys()
        }
        other_offset = np.zeros(rows.size) if rows.offset is None else rows.offset
        other_offset = other_offset - sum(
            evaluate_numeric(part, rows.columns, rows.size)[0] for part in offsets
        )
        for scenario in indices.tolist():
            repeated = np.full(rows.size, scenario)
            columns = rows.columns | {name: column[repeated] for name, column in self.columns.items()}
            for name, increments in self.increments.items():
                columns[name] = replace_numbers(
                    columns[name], to_float64(columns[name]) + increments[scenario]
                )
            values = list(rows.values)
            offset = other_offset + sum(evaluate_numeric(part, columns, rows.size)[0] for part in offsets)
            is_defined = np.isfinite(offset)
            for index in changed:
                values[index], mask = fill_undefined(
                    take_values(constants[index], repeated)
                    if index in constants
                    else self._evaluate_variable(index, columns, rows.size)
                )
                is_defined &= mask
            yield rows._replace(values=values, columns=columns, offset=np.where(is_defined, offset, np.nan))

    def _evaluate_variable(self, index: int, columns: Mapping[str, Column], size: int) -> Values:
        return evaluate_variable(self.encoding.parts[index], self.encoding.variables[index], columns, size)
