"""Rows ordered by their predictions, as a mergeable table of bounded size.

Rows with equal predictions share an entry. A table with too many entries drops low bits of the predictions
until adjacent entries merge, so each entry is an interval of predictions whose rows count as ties.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from glmform.arrays import Array
from glmform.inference.effects.subgroups import GroupKey, Subgroups

MAX_ENTRY_COUNT_IN_MEMORY = 2_000_000
MAX_ENTRY_COUNT_PARTITIONED = 100_000
_MIN_ENTRIES_PER_GROUP = 1000
_TIE_BITS = 16
"""Predictions within about 2^(16 - 52) of each other differ by rounding error, and are ties."""


class Ranking(NamedTuple):
    """Entries in order of their group and then of their prediction, once `compact_rankings` has sorted them.

    Attributes:
        groups: the group of each entry.
        keys: integers in the order of the predictions, of which `dropped_bits` low bits were dropped.
        sums: for each entry its exposure, observed total, expected total and sum of squared residual totals.
    """

    groups: Subgroups
    keys: Array
    sums: Array
    dropped_bits: int = 0

    @classmethod
    def from_rows(cls, groups: Subgroups, predictions: Array, sums: Array) -> Ranking:
        """Return an unsorted table with an entry for each row."""
        bits = (predictions + 0.0).view(np.int64)
        ordered = bits ^ ((bits >> 63) & np.iinfo(np.int64).max)  # IEEE 754's totalOrder.
        return cls(groups, (ordered + (1 << (_TIE_BITS - 1))) >> _TIE_BITS, sums)

    @property
    def exposure(self) -> Array:
        return self.sums[0]

    @property
    def observed(self) -> Array:
        return self.sums[1]

    @property
    def expected(self) -> Array:
        return self.sums[2]

    def sum_groups(self, values: Array) -> Array:
        """Return each group's sum of `values`, which has one for each entry."""
        return self.groups.sum_values(values)

    def compute_midranks(self, weights: Array) -> Array:
        """Return the fraction of its group's weight that precedes each entry, counting half of its own."""
        totals, codes = self.sum_groups(weights), self.groups.codes
        return (np.cumsum(weights) - weights / 2 - (np.cumsum(totals) - totals)[codes]) / totals[codes]


def merge_rankings(max_entry_count: int, earlier: list[Ranking], later: list[Ranking]) -> list[Ranking]:
    """Concatenate two lists of tables, and compact them once they exceed twice the limit."""
    parts = earlier + later
    limit = max(max_entry_count, _MIN_ENTRIES_PER_GROUP * len(parts[0].groups.keys))
    return (
        parts if sum(len(p.keys) for p in parts) <= 2 * limit else [compact_rankings(parts, max_entry_count)]
    )


def compact_rankings(
    parts: Sequence[Ranking], max_entry_count: int, group_keys: list[GroupKey] | None = None
) -> Ranking:
    """Return one sorted table of at most `max_entry_count` entries, or 1000 for each of many groups."""
    group_keys = group_keys or list(dict.fromkeys(key for part in parts for key in part.groups.keys))
    indices, dtype = {key: i for i, key in enumerate(group_keys)}, np.min_scalar_type(len(group_keys))
    dropped_bits = max(part.dropped_bits for part in parts)
    keys = np.concatenate([part.keys >> (dropped_bits - part.dropped_bits) for part in parts])
    codes = np.concatenate(
        [np.array([indices[k] for k in p.groups.keys], dtype)[p.groups.codes] for p in parts]
    )
    order = np.argsort(keys)
    if len(group_keys) > 1:
        order = order[np.argsort(codes[order], kind="stable")]
    keys, codes = keys[order], codes[order].astype(np.intp)
    # Dropping b bits merges an entry with its predecessor if their keys differ only in the lowest b.
    differing_bits = np.full(len(keys), 64)
    differing_bits[1:] = np.where(
        codes[1:] == codes[:-1], np.frexp((keys[1:] ^ keys[:-1]).view(np.uint64))[1], 64
    )
    entry_counts = len(keys) - np.cumsum(np.bincount(differing_bits, minlength=65))
    shift = int(np.argmax(entry_counts <= max(max_entry_count, _MIN_ENTRIES_PER_GROUP * len(group_keys))))
    starts = np.flatnonzero(differing_bits > shift)
    sums = np.concatenate([part.sums for part in parts], axis=1).take(order, axis=1)
    if len(starts) < len(keys):
        sums = np.add.reduceat(sums, starts, axis=1)
    return Ranking(Subgroups(group_keys, codes[starts]), keys[starts] >> shift, sums, dropped_bits + shift)
