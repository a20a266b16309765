"""Seeded cross-validation folds, which do not depend on how a source is partitioned.

Folds are stratified by the response's class: its level if it is categorical, and otherwise whether it is
zero. So every training set keeps a rare event that occurs in at least two rows, or in two clusters.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from operator import or_
from typing import Protocol

import numpy as np
import pandas as pd

from glmform.arrays import Array
from glmform.design import plan_layout
from glmform.errors import GLMError
from glmform.formula import Grouping, Rows
from glmform.models.blocks import RowRange
from glmform.models.groups import GroupIndex
from glmform.models.model import Model

MAX_FOLD_COUNT = 10_000


class Folds(Protocol):
    """A picklable assignment of a model's rows to folds."""

    @property
    def fold_count(self) -> int: ...

    def compute_folds(self, rows: Rows) -> Array:
        """Return the fold, from 0, of each row of one partition of `model.rows`; -1 for zero weight."""


def build_folds(model: Model, folds: int | Grouping, seed: int = 0, cluster: Grouping | None = None) -> Folds:
    """Assign the rows of `model` to folds, in one to three passes.

    Args:
        model: the rows.
        folds: the number of folds, or a grouping of the model's variables whose every level is one fold.
        seed: of the random assignment.
        cluster: with a number of folds, a grouping whose levels are each kept within one fold.
    """
    class_count = max(len(model.encoding.response_levels or ()), 2)
    if isinstance(folds, Grouping):
        return _build_group_folds(model, folds, class_count, None, seed)
    validate_fold_options(folds, seed)
    if cluster is not None:
        return _build_group_folds(model, cluster, class_count, folds, seed)
    _validate_unit_count(folds, model.response_summary.totals.rows, "rows of positive weight")
    keys, counts = zip(*model.rows.collect_results(partial(_count_classes, class_count)), strict=True)
    ends = np.cumsum(counts, axis=0)
    first_ranks = dict(zip(keys, ends - np.array(counts), strict=True))
    return RowFolds(int(folds), np.random.default_rng(seed).integers(2**62), ends[-1], first_ranks)


def validate_fold_options(fold_count: object, seed: object) -> None:
    """Raise a `GLMError` unless the number of folds and the seed are integers in their ranges."""
    if not (isinstance(fold_count, Integral) and 2 <= int(fold_count) <= MAX_FOLD_COUNT):
        raise GLMError(
            f"folds must be an integer from 2 to {MAX_FOLD_COUNT:,} or a column, not {fold_count!r:.80}."
        )
    if not (isinstance(seed, Integral) and int(seed) >= 0):
        raise GLMError(f"seed must be a non-negative integer, not {seed!r:.80}.")


@dataclass(frozen=True, eq=False)
class RowFolds:
    """Each run of `fold_count` rows of one class covers all the folds, starting from a random one."""

    fold_count: int
    salt: np.int64
    class_sizes: Array
    first_ranks: dict[Hashable, Array]
    """For each partition, the number of rows of each class that precede it."""

    def compute_folds(self, rows: Rows) -> Array:
        count, class_count = self.fold_count, len(self.class_sizes)
        classes, folds = _classify_rows(rows, class_count), np.full(rows.size, -1, np.int16)
        # The incomplete last runs continue one another, so that fold sizes differ by at most 1.
        last_shifts = self.salt + np.cumsum(self.class_sizes) - self.class_sizes
        for index, first_rank in enumerate(self.first_ranks[_get_partition_key(rows)]):
            members = np.flatnonzero(classes == index)
            runs, positions = np.divmod(first_rank + np.arange(len(members)), count)
            shifts = (pd.util.hash_array(self.salt + runs * class_count + index) >> 2).astype(np.int64)
            shifts[runs == self.class_sizes[index] // count] = last_shifts[index]
            folds[members] = (positions + shifts) % count
        return folds


@dataclass(frozen=True, eq=False)
class GroupFolds:
    """A fold for each level of a grouping; -1 for a level without weight."""

    fold_count: int
    groups: GroupIndex
    group_folds: Array

    def compute_folds(self, rows: Rows) -> Array:
        folds = self.group_folds[self.groups.compute_codes(rows.values)]
        folds[_classify_rows(rows, 2) < 0] = -1
        return folds


def _build_group_folds(
    model: Model, grouping: Grouping, class_count: int, fold_count: int | None, seed: int
) -> GroupFolds:
    """Assign the groups to `fold_count` folds, or each to its own fold if that is None."""
    groups = GroupIndex.from_rows(grouping, model.rows)
    has_class = model.rows.map_reduce(partial(_find_group_classes, groups, class_count), or_)
    order = np.flatnonzero(has_class.any(axis=0))
    if fold_count is None:
        fold_count = len(order)
        if not 2 <= fold_count <= MAX_FOLD_COUNT:
            raise GLMError(
                f"folds names a column with {fold_count:,} distinct value{'s' * (fold_count != 1)}, but each "
                f"value is one fold, and there must be from 2 to {MAX_FOLD_COUNT:,}."
            )
    else:
        _validate_unit_count(fold_count, len(order), f"groups of {grouping.label}")
        order = np.random.default_rng(seed).permutation(order)
        rarest_last = np.argsort(-has_class.sum(axis=1), kind="stable")
        order = order[np.lexsort(has_class[np.ix_(rarest_last, order)])]
    group_folds = np.full(groups.level_count, -1, np.int16)
    group_folds[order] = np.arange(len(order)) % fold_count
    return GroupFolds(int(fold_count), groups, group_folds)


def _validate_unit_count(fold_count: int, unit_count: int, description: str) -> None:
    if fold_count > unit_count:
        raise GLMError(f"folds={fold_count} exceeds the {unit_count:,} {description}. Use fewer folds.")


def _classify_rows(rows: Rows, class_count: int) -> Array:
    """Return each row's response class, or -1 if its weight is zero."""
    block = RowRange(rows, 0, rows.size).build_block(plan_layout((), rows.size))
    classes = (block.response if class_count > 2 else block.response != 0).astype(np.int32)
    if (weights := block.total_weight) is not None:
        classes[weights == 0] = -1
    return classes


def _get_partition_key(rows: Rows) -> Hashable:
    """Identify a partition by its labels. Partitions with equal keys only lose exact balance."""
    index = rows.frame.index
    return len(index), rows.size, *map(str, index[:1]), *map(str, index[-1:])


def _count_classes(class_count: int, rows: Rows) -> tuple[Hashable, Array]:
    counts = np.bincount(_classify_rows(rows, class_count) + 1, minlength=class_count + 1)
    return _get_partition_key(rows), counts[1:]


def _find_group_classes(groups: GroupIndex, class_count: int, rows: Rows) -> Array:
    """Return a mask, classes by groups, of the pairs that occur with positive weight."""
    has_class = np.zeros((class_count + 1, groups.level_count), dtype=bool)
    has_class[_classify_rows(rows, class_count), groups.compute_codes(rows.values)] = True
    return has_class[:-1]
