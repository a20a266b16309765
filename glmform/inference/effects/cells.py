"""The rows of a table of marginal means: combinations of values, and of nested factors those that occur."""

import numpy as np
import pandas as pd

from glmform.arrays import Array
from glmform.data.frames import Column
from glmform.errors import format_truncated_list
from glmform.inference.effects.grid import MAX_ROW_COUNT, ReferenceGrid, validate_size
from glmform.inference.effects.nesting import FactorNesting


def add_outer_factors(grid: ReferenceGrid, names: list[str]) -> list[str]:
    """As in R, a nested factor brings the factors that it is nested in."""
    outer = [
        name for nesting in grid.nestings if nesting.names[-1] in names for name in nesting.names[-2::-1]
    ]
    return list(dict.fromkeys([*names, *outer]))


def build_cells(grid: ReferenceGrid, terms: list[str], by: list[str]) -> tuple[dict[str, Column], Array]:
    """Return the combinations of `terms` and `by`, and how many there are for each combination of `by`."""
    names = [*terms, *by]
    if not any(name in names for nesting in grid.nestings for name in nesting.names):
        (columns, size), group_count = (
            grid.build_cartesian_product(names),
            grid.build_cartesian_product(by)[1],
        )
        return columns, np.full(group_count, size // group_count)
    cells = _find_observed_cells(grid, names)
    sizes = cells.groupby(by, sort=False).size().to_numpy() if by else np.array([len(cells)])
    return {name: grid.get_values(name)[cells[name].to_numpy()] for name in names}, sizes


def _find_observed_cells(grid: ReferenceGrid, names: list[str]) -> pd.DataFrame:
    """Return the combinations that occur, as indices into the grid's values, the first varying fastest."""
    tables = [_find_nested_cells(grid, n, names) for n in grid.nestings if set(n.names) & set(names)]
    nested = {name for table in tables for name in table}
    tables += [
        pd.DataFrame({name: range(len(grid.get_values(name)))}) for name in names if name not in nested
    ]
    cells, *others = tables
    for table in others:
        shared = [name for name in table if name in cells]
        size = len(cells) * len(table) // len(table.groupby(shared) if shared else [table])
        validate_size(size, MAX_ROW_COUNT, f"combinations of {format_truncated_list(names)}")
        cells = cells.merge(table, on=shared) if shared else cells.merge(table, how="cross")
    if cells.empty:
        raise grid.nestings[0].build_empty_cell_error()
    return cells.sort_values(names[::-1])


def _find_nested_cells(grid: ReferenceGrid, nesting: FactorNesting, names: list[str]) -> pd.DataFrame:
    """Return the nesting's cells that `at` allows, as indices into the grid's values of its `names`."""
    allowed = {name: grid.variables[name].find_level_indices(grid.get_values(name)) for name in nesting.names}
    cells = pd.DataFrame(nesting.select_cells(allowed).cells)
    if cells.empty:
        raise nesting.build_empty_cell_error()
    shown = [name for name in nesting.names if name in names]
    for name in shown:
        cells = cells.merge(
            pd.DataFrame({nesting.names.index(name): allowed[name], name: range(len(allowed[name]))})
        )
    return cells[shown].drop_duplicates()
