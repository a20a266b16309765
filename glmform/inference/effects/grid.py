"""The reference grid: rows of the design matrix at chosen values of the data's columns.

The other columns are averaged over with equal weights (Searle, Speed and Milliken 1980). That is done term by
term, over the few columns that each term reads, so the Cartesian product of all factors is never formed.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse

from glmform.arrays import Array
from glmform.data.frames import Column
from glmform.design import Term, Values, build_model_matrix, plan_layout, store_matrix
from glmform.design.terms import get_term_width
from glmform.errors import GLMError, format_suggestion, format_truncated_list
from glmform.formula import Encoding
from glmform.formula.bound_expressions import BoundExpression
from glmform.formula.evaluation.expressions import get_referenced_columns
from glmform.inference.combinations import LinearFunctions
from glmform.inference.effects.arguments import flatten_values, split_operands, validate_not_mapping
from glmform.inference.effects.column_summary import ColumnSummary, summarize_columns
from glmform.inference.effects.nesting import FactorNesting, find_nestings
from glmform.inference.effects.source_rows import (
    evaluate_numeric,
    evaluate_variable,
    fill_undefined,
    get_offset_expressions,
    open_source_rows,
    validate_row_wise,
)
from glmform.models import FittedModel, Model

MAX_ROW_COUNT = 1_000_000
MAX_ENTRY_COUNT = 50_000_000
_MAX_DENSE_ENTRY_COUNT = 20_000


@dataclass(frozen=True)
class ReferenceGrid:
    """A model's source columns, with the values that each takes unless it is given."""

    encoding: Encoding
    variables: dict[str, ColumnSummary]
    mean_offset: float
    """The mean of the fit's `offset` argument."""
    nestings: tuple[FactorNesting, ...] = ()
    fixed_values: dict[str, Column] = field(default_factory=dict)
    """The values that `at` substitutes for a variable's reference values."""

    def get_variable(self, name: object, argument: str) -> ColumnSummary:
        """Return the column `name`, or the one that a variable such as `factor(x)` reads."""
        if isinstance(name, str):
            if name in self.variables:
                return self.variables[name]
            columns_by_label = {"".join(v.label.split()): v.columns for v in self.encoding.variables}
            columns = columns_by_label.get("".join(name.split()), ())
            if len(columns) == 1 and columns[0] in self.variables:
                return self.variables[columns[0]]
        raise GLMError(
            f"{argument} names {name!r}, which is not a variable on the right side of the model. "
            f"Its variables are {format_truncated_list(self.variables, most=12) or 'none'}."
            + format_suggestion(name, self.variables)
        )

    def resolve_names(self, names: object, argument: str) -> list[str]:
        """Return the columns that a name, a string such as "a:b" or a list of names stands for."""
        validate_not_mapping(names, argument)
        if isinstance(names, str):
            names = [names] if names in self.variables else split_operands(names, "[:*+]")
            names = [name for name in names if name != "1" or name in self.variables]
        elif not isinstance(names, Iterable):
            names = [] if names is None else [names]
        return list(dict.fromkeys(self.get_variable(name, argument).name for name in names))

    def get_values(self, name: str) -> Column:
        """Return the values of one variable in the grid."""
        return self.fixed_values.get(name, self.variables[name].reference)

    def fix_values(self, at: Mapping[str, object] | None) -> ReferenceGrid:
        """Return the grid with the values in `at`."""
        if at is not None and not isinstance(at, Mapping):
            raise GLMError("at must be a dict from variables to their values, such as {'age': [40, 60]}.")
        columns: dict[str, Column] = {}
        for name, values in (at or {}).items():
            variable = self.get_valued_variable(name, "at")
            if variable.name in columns:
                raise GLMError(f"at gives values for {variable.name} twice.")
            columns[variable.name] = variable.build_column(flatten_values(values, name, "at"))
        return replace(self, fixed_values=self.fixed_values | columns)

    def get_valued_variable(self, name: str, argument: str) -> ColumnSummary:
        """Return the column for which `argument` gives values, which cannot be those of `log(x)`, say."""
        variable = self.get_variable(name, argument)
        if variable.levels is None and variable.name not in (name, name.strip("`")):
            raise GLMError(f"{argument} takes values of the column {variable.name}, not of {name}.")
        return variable

    def build_cartesian_product(self, names: Sequence[str]) -> tuple[dict[str, Column], int]:
        """Return every combination of some variables' values, the first varying fastest, and their count."""
        shape = [len(self.get_values(name)) for name in names]
        size = math.prod(shape)
        validate_size(size, MAX_ROW_COUNT, f"combinations of {format_truncated_list(names)}")
        indices = np.unravel_index(np.arange(size), shape, order="F") if names else ()
        return {name: self.get_values(name)[index] for name, index in zip(names, indices, strict=True)}, size

    def build_rows(
        self, columns: Mapping[str, Column], size: int, overrides: Mapping[int, Array] | None = None
    ) -> LinearFunctions:
        """Return a design row for each row of `columns`. `overrides` sets numeric variables, by index."""
        if self.nestings:
            return self._build_nested_rows(columns, size, overrides or {})
        offset, blocks = self.compute_offset(columns, size), []
        for term in self.encoding.terms:
            block, is_defined = self._build_term_rows(term, columns, size, overrides or {})
            if block.shape[0] < size:
                validate_size(block.size * size, MAX_ENTRY_COUNT, "entries in the grid")
                block = block[np.zeros(size, np.intp)]
            blocks.append(block)
            offset = np.where(is_defined, offset, np.nan)
        dense_blocks = [block for block in blocks if isinstance(block, np.ndarray)]
        if len(dense_blocks) < len(blocks):
            return LinearFunctions(sparse.hstack(list(map(sparse.csr_array, blocks)), "csr"), offset)
        return LinearFunctions(sparse.csr_array(np.hstack([np.empty((size, 0)), *dense_blocks])), offset)

    def _build_nested_rows(
        self, columns: Mapping[str, Column], size: int, overrides: Mapping[int, Array]
    ) -> LinearFunctions:
        """Average each row over the matching cells of one nesting. A row without any is undefined."""
        # Nestings may share an outer factor, which a given inner factor must fix before it is averaged over.
        nesting, *others = sorted(self.nestings, key=lambda nesting: nesting.names[-1] not in columns)
        names, variables = nesting.names, self.variables
        allowed = {name: variables[name].find_level_indices(self.get_values(name)) for name in names}
        given = {name: variables[name].find_level_indices(columns[name]) for name in names if name in columns}
        rows, cells, weights = nesting.select_cells(allowed | given).match_cells(given, size)
        if not len(rows):
            raise nesting.build_empty_cell_error()
        expanded = {name: column[rows] for name, column in columns.items()}
        expanded |= {name: variables[name].reference[cells[:, k]] for k, name in enumerate(names)}
        inner = replace(self, nestings=tuple(others)).build_rows(
            expanded, len(rows), {index: values[rows] for index, values in overrides.items()}
        )
        averaging = sparse.csr_array((weights, (rows, np.arange(len(rows)))), shape=(size, len(rows)))
        offset = np.where(averaging.sum(axis=1) > 0, averaging @ inner.offset, np.nan)
        return LinearFunctions(averaging @ inner.matrix, offset)

    def compute_offset(self, columns: Mapping[str, Column], size: int) -> Array:
        """Return the offsets. As in R, an `offset` argument is at its mean unless its columns are set."""
        total = np.full(size, self.mean_offset if self.is_offset_averaged(columns) else 0.0)
        for part in self.get_computed_offsets(columns):
            validate_row_wise(part)
            expanded, count = self.expand_rows(get_referenced_columns(part.expression), columns, size)
            total += evaluate_numeric(part, expanded, size * count)[0].reshape(size, count).mean(axis=1)
        return total

    def get_computed_offsets(self, names: Iterable[str]) -> list[BoundExpression]:
        """Return the offsets that are computed from the grid's values when the columns `names` are given."""
        given = {*names, *self.fixed_values}
        return [
            part
            for part in get_offset_expressions(self.encoding)
            if part.role == "offset()" or given.intersection(get_referenced_columns(part.expression))
        ]

    def is_offset_averaged(self, names: Iterable[str]) -> bool:
        """Return whether the fit has an `offset` argument that is held at its mean."""
        is_computed = any(part.role == "offset" for part in self.get_computed_offsets(names))
        return not is_computed and any(part.role == "offset" for part in self.encoding.parts)

    def expand_rows(
        self, names: Iterable[str], columns: Mapping[str, Column], size: int
    ) -> tuple[dict[str, Column], int]:
        """Repeat each row of `columns` for every combination of the other `names`; also return how often."""
        names = list(dict.fromkeys(names))
        others, count = self.build_cartesian_product([name for name in names if name not in columns])
        validate_size(size * count, MAX_ENTRY_COUNT // 10, f"combinations of {format_truncated_list(names)}")
        rows, combinations = np.divmod(np.arange(size * count), count)
        expanded = {name: columns[name][rows] for name in names if name in columns}
        return expanded | {name: column[combinations] for name, column in others.items()}, count

    def _build_term_rows(
        self, term: Term, columns: Mapping[str, Column], size: int, overrides: Mapping[int, Array]
    ) -> tuple[Array | sparse.csr_array, Array]:
        """Return a term's averaged columns and where they are defined; one row if all rows are equal."""
        encoding, indices = self.encoding, [member.variable for member in term]
        names = [name for i in indices if i not in overrides for name in encoding.variables[i].columns]
        row_count = size if columns.keys() & set(names) or overrides.keys() & set(indices) else 1
        expanded, count = self.expand_rows(names, columns, row_count)
        values: list[Values] = [()] * len(encoding.variables)
        is_defined = np.ones(row_count * count, dtype=bool)
        for index in indices:
            if index in overrides:
                values[index] = (np.repeat(overrides[index], count),)
                continue
            validate_row_wise(part := encoding.parts[index])
            variable = evaluate_variable(part, encoding.variables[index], expanded, row_count * count)
            values[index], mask = fill_undefined(variable)
            is_defined &= mask
        return average_term_rows(term, values, row_count, count), is_defined.reshape(row_count, count).all(
            axis=1
        )


def build_reference_grid(
    model: Model, estimate: FittedModel, context: Mapping[str, object] | None = None
) -> ReferenceGrid:
    """Build a model's grid, in one pass over its rows, or more if factors are nested."""
    variables, mean_offset = summarize_columns(model, context)
    has_aliasing = bool(estimate.aliased.any())
    nestings = find_nestings(open_source_rows(model, context), model.encoding, variables, has_aliasing)
    return ReferenceGrid(model.encoding, variables, mean_offset, nestings)


def average_term_rows(
    term: Term, values: list[Values], row_count: int, count: int
) -> Array | sparse.csr_array:
    """Return the mean of each run of `count` rows of a term's columns: dense if small, otherwise sparse."""
    size = row_count * count
    if get_term_width(term) * size <= _MAX_DENSE_ENTRY_COUNT:
        return build_model_matrix((term,), values, size).reshape(row_count, count, -1).mean(axis=1)
    matrix = (
        store_matrix(plan_layout((term,), size), values, size)
        .materialize_block()
        .select_sparse_rows(np.arange(size))
    )
    averaging = sparse.csr_array(
        (np.full(size, 1 / count), np.arange(size), count * np.arange(row_count + 1))
    )
    return averaging @ matrix


def validate_size(size: int, limit: int, description: str) -> None:
    """Raise a `GLMError` if a result would have more than `limit` items."""
    if size > limit:
        raise GLMError(
            f"This needs {size:,} {description}, and the limit is {limit:,}. "
            "Name fewer variables, or choose some of their levels with at=."
        )
