"""Remove the levels that their own effect fits exactly: singletons, and responses all at one bound.

Their rows carry no information about the coefficients, and would inflate the number of clusters (Correia
2015, Singletons, cluster-robust standard errors and fixed effects). One removal can cause another.
"""

from functools import cached_property
from itertools import count
from typing import NamedTuple

import numpy as np
from scipy import sparse

from glmform.arrays import Array
from glmform.models.absorbed.panel import Panel

# A chain of levels loses two rows a round, so later rounds look rows up by level instead of scanning them.
MAX_SCANNING_ROUNDS = 10


class Pruning(NamedTuple):
    """A mask of the remaining rows, and the observations removed for each reason."""

    is_kept: Array
    singleton_count: int
    constant_count: int


class _LevelTotals:
    """One factor's remaining observations by level, and the sum of their divergence signs."""

    def __init__(
        self, codes: Array, level_count: int, frequencies: Array | None, signs: Array | None
    ) -> None:
        self.codes = codes
        self.counts = np.bincount(codes, frequencies, level_count).astype(float)
        self.sign_sums = np.zeros(level_count) if signs is None else np.bincount(codes, signs, level_count)
        self.changed_levels = [np.arange(level_count)]

    def pop_removable_levels(self) -> Array:
        levels = np.concatenate([np.empty(0, np.intp), *self.changed_levels])
        counts, self.changed_levels = self.counts[levels], []
        return np.unique(levels[(counts == 1) | ((counts > 0) & (abs(self.sign_sums[levels]) == counts))])

    def find_rows(self, levels: Array, should_scan: bool) -> Array:
        if not should_scan:
            return self._rows_by_level[levels].indices
        mask = np.zeros(len(self.counts), dtype=bool)
        mask[levels] = True
        return np.flatnonzero(mask.take(self.codes))

    def remove_rows(self, rows: Array, frequencies: Array, signs: Array | None) -> None:
        levels = self.codes[rows]
        np.subtract.at(self.counts, levels, frequencies)
        if signs is not None:
            np.subtract.at(self.sign_sums, levels, signs[rows])
        self.changed_levels.append(levels)

    @cached_property
    def _rows_by_level(self) -> sparse.csr_array:
        size = len(self.codes)
        return sparse.csr_array((np.ones(size, dtype=bool), (self.codes, np.arange(size))))


def prune_levels(panel: Panel, signs: Array | None) -> Pruning:
    """Remove levels until none is left to remove. `signs` are the rows' divergence signs, if any has one."""
    if signs is not None and panel.frequencies is not None:
        signs = signs * panel.frequencies
    factors = [
        _LevelTotals(codes, level_count, panel.frequencies, signs)
        for codes, level_count in zip(panel.codes, panel.level_counts, strict=True)
    ]
    is_kept, singleton_count, removed_count = np.ones(len(panel.y), dtype=bool), 0, 0
    for round_index in count():
        if not any(factor.changed_levels for factor in factors):
            break
        for factor in factors:
            if not len(levels := factor.pop_removable_levels()):
                continue
            singleton_count += int(np.count_nonzero(factor.counts[levels] == 1))
            removed_count += int(factor.counts[levels].sum())
            rows = factor.find_rows(levels, round_index < MAX_SCANNING_ROUNDS)
            rows = rows[is_kept[rows]]
            is_kept[rows] = False
            frequencies = np.ones(len(rows)) if panel.frequencies is None else panel.frequencies[rows]
            for other in factors:
                other.remove_rows(rows, frequencies, signs)
    return Pruning(is_kept, singleton_count, removed_count - singleton_count)
