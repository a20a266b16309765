"""Factors nested in others, as towns are in regions. A grid has only the combinations that occur."""

import itertools
from collections import Counter
from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmform.arrays import Array
from glmform.data.sources import Source
from glmform.errors import GLMError, format_truncated_list
from glmform.formula import Encoding
from glmform.formula.evaluation.levels import find_levels, recode_column
from glmform.formula.evaluation.values import to_categorical
from glmform.inference.effects.column_summary import ColumnSummary
from glmform.inference.effects.source_rows import SourceRows, get_term_column_names

type FactorLevels = Mapping[str, tuple[Hashable, ...]]


class FactorNesting(NamedTuple):
    """Factors, outermost first. `cells` has a row of level indices for each combination that occurs."""

    names: tuple[str, ...]
    cells: Array

    def select_cells(self, allowed: Mapping[str, Array]) -> FactorNesting:
        """Return the cells that have one of the `allowed` level indices of each factor."""
        masks = [np.isin(self.cells[:, k], allowed[name]) for k, name in enumerate(self.names)]
        return self._replace(cells=self.cells[np.logical_and.reduce(masks)])

    def build_empty_cell_error(self) -> GLMError:
        *outer, inner = self.names
        return GLMError(
            f"{inner} is nested in {format_truncated_list(outer)}, and no row has the requested levels."
        )

    def match_cells(self, indices: Mapping[str, Array], size: int) -> tuple[Array, Array, Array]:
        """Join `size` rows of level `indices` to the cells. Return each match's row, cell and weight."""
        keys = [k for k, name in enumerate(self.names) if name in indices]
        rows = pd.DataFrame({k: indices[self.names[k]] for k in keys} | {"row": np.arange(size)})
        cells = pd.DataFrame(self.cells).assign(cell=np.arange(len(self.cells)))
        matches = rows.merge(cells, on=keys) if keys else rows.merge(cells, how="cross")
        # Equal weights at each stage: for the regions, and then for the towns within a region.
        weights = np.ones(len(matches))
        for k in range(len(self.names)):
            weights /= matches.groupby(["row", *range(k)])[k].transform("nunique").to_numpy()
        return matches["row"].to_numpy(), self.cells[matches["cell"].to_numpy()], weights


def find_nestings(
    rows: Source[SourceRows], encoding: Encoding, variables: Mapping[str, ColumnSummary], has_aliasing: bool
) -> tuple[FactorNesting, ...]:
    """Return the factors that the formula nests, as in `a / b`, and those that the data nests."""
    levels = {name: variable.levels for name, variable in variables.items() if variable.levels}
    pairs = _find_formula_nestings(encoding, levels)
    # Nesting in the data alone always aliases some columns, so other models need no pass to look for it.
    if has_aliasing and len(levels) > 1:
        pairs |= _find_data_nestings(rows, levels)
    if not (chains := _build_chains(pairs, levels)):
        return ()

    def collect_cells(block: SourceRows) -> list[Array]:
        return [
            _get_distinct_rows(np.column_stack([_get_codes(block, name, levels[name]) for name in names]))
            for names in chains
        ]

    observed = rows.map_reduce(
        collect_cells, lambda a, b: [_get_distinct_rows(np.vstack(pair)) for pair in zip(a, b, strict=True)]
    )
    complete = [cells[(cells >= 0).all(axis=1)] for cells in observed]
    return tuple(
        FactorNesting(names, cells) for names, cells in zip(chains, complete, strict=True) if len(cells)
    )


def _get_distinct_rows(cells: Array) -> Array:
    distinct = pd.DataFrame(cells).drop_duplicates().to_numpy()
    return distinct[np.lexsort(distinct.T[::-1])]


def _find_formula_nestings(encoding: Encoding, levels: FactorLevels) -> set[tuple[str, str]]:
    """Return the (outer, inner) pairs where the terms with `inner` are a proper subset of `outer`'s."""
    term_columns = get_term_column_names(encoding)
    terms = {name: {k for k, names in enumerate(term_columns) if name in names} for name in levels}
    return {
        (outer, inner)
        for outer, inner in itertools.permutations(levels, 2)
        if set() < terms[inner] < terms[outer]
    }


def _find_data_nestings(rows: Source[SourceRows], levels: FactorLevels) -> set[tuple[str, str]]:
    """Return the (outer, inner) pairs where each inner level occurs with exactly one outer level."""
    pairs = list(itertools.combinations(sorted(levels, key=lambda name: len(levels[name])), 2))

    def collect_extremes(block: SourceRows) -> list[Array]:
        codes = {name: _get_codes(block, name, factor_levels) for name, factor_levels in levels.items()}
        return [_compute_extremes(codes[outer], codes[inner], len(levels[inner])) for outer, inner in pairs]

    extremes = rows.map_reduce(collect_extremes, lambda a, b: list(map(np.maximum, a, b, strict=True)))
    return {
        pair
        for pair, (maximum, negated_minimum) in zip(pairs, extremes, strict=True)
        if (maximum == -negated_minimum).all() and (maximum >= 0).all()
    }


def _build_chains(pairs: set[tuple[str, str]], levels: FactorLevels) -> list[tuple[str, ...]]:
    """Return each inner factor preceded by its outer factors, the most deeply nested first."""
    depths = Counter(inner for _, inner in pairs)
    outermost_first = sorted(levels, key=lambda name: (depths[name], len(levels[name])))
    return [
        (*(outer for outer in outermost_first if (outer, inner) in pairs), inner)
        for inner in reversed(outermost_first)
        if depths[inner]
    ]


def _get_codes(rows: SourceRows, name: str, levels: tuple[Hashable, ...]) -> Array:
    column = to_categorical(rows.columns[name], integer_labels=True)
    return recode_column(column, find_levels(column.levels, levels), len(levels)).astype(np.intp)


def _compute_extremes(outer: Array, inner: Array, level_count: int) -> Array:
    """Return each inner level's maximum and negated minimum outer code. Code -1 goes to a spare entry."""
    extremes = np.full((2, level_count + 1), -(2**40))
    np.maximum.at(extremes[0], inner, outer)
    np.maximum.at(extremes[1], inner, -outer)
    return extremes[:, :level_count]
