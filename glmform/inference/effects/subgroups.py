"""Sums within the subgroups that `by` defines, for one block and merged over blocks."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from glmform.arrays import Array
from glmform.data.frames import CategoricalColumn
from glmform.design import Matrix, assemble_transposed_product
from glmform.formula.evaluation.levels import LevelSet, format_level

type GroupKey = tuple[Hashable, ...]


class Subgroups(NamedTuple):
    """Row i of a block is in the subgroup `keys[codes[i]]`, which has a value for each `by` column."""

    keys: list[GroupKey]
    codes: Array

    @classmethod
    def from_columns(cls, columns: Sequence[CategoricalColumn], row_count: int) -> Subgroups:
        codes, size = np.zeros(row_count, np.intp), 1
        for column in columns:
            codes, distinct = pd.factorize(codes * len(column.levels) + column.codes)
            size = len(distinct)
        examples = np.zeros(size, np.intp)
        examples[codes] = np.arange(row_count)
        values = [[column.levels[code] for code in column.codes[examples].tolist()] for column in columns]
        return cls(list(zip(*values, strict=True)) if values else [()], codes)

    def sum_values(self, values: Array) -> Array:
        """Return each subgroup's sum of `values`."""
        return values.sum(keepdims=True) if len(self.keys) == 1 else np.bincount(self.codes, values)

    def sum_design_rows(self, matrix: Matrix, weights: Array) -> Array:
        """Return X'w for each subgroup, as a row."""
        layout, count = matrix.layout, len(self.keys)
        if count == 1:
            return assemble_transposed_product(layout, matrix.multiply_transposed(weights))[None]
        totals = np.zeros((count, layout.width))
        for index, column in zip(layout.dense_columns, matrix.dense, strict=True):
            totals[:, index] = self.sum_values(weights * column)
        for part, multiplier in zip(layout.categorical_blocks, matrix.multipliers, strict=True):
            entries = weights if multiplier is None else weights * multiplier
            shape = (count, part.contrasts.shape[0])
            table = sparse.coo_array((entries, (self.codes, matrix.codes[part.code])), shape=shape)
            totals[:, part.columns] += table.toarray() @ part.contrasts
        return totals


class GroupedSums(NamedTuple):
    """A row of `sums` for each subgroup in `keys`. `level_sets` orders the values of each `by` column."""

    keys: list[GroupKey]
    sums: Array
    level_sets: list[LevelSet]

    def merge(self, other: GroupedSums) -> GroupedSums:
        if not (self.keys and other.keys):
            return self if self.keys else other
        indices = {key: index for index, key in enumerate(dict.fromkeys(self.keys + other.keys))}
        sums = np.zeros((len(indices), self.sums.shape[1]))
        sums[: len(self.keys)] = self.sums
        with np.errstate(all="ignore"):
            sums[[indices[key] for key in other.keys]] += other.sums
        level_sets = [a.merge(b) for a, b in zip(self.level_sets, other.level_sets, strict=True)]
        return GroupedSums(list(indices), sums, level_sets)

    def sort_groups(self) -> GroupedSums:
        """Return the subgroups in the order of their levels, the first column varying fastest."""
        if not self.level_sets:
            return self
        ranks = [{name: rank for rank, name in enumerate(levels.get_names())} for levels in self.level_sets]
        order = np.lexsort(
            [[rank[format_level(key[k])] for key in self.keys] for k, rank in enumerate(ranks)]
        )
        return GroupedSums([self.keys[index] for index in order], self.sums[order], self.level_sets)
