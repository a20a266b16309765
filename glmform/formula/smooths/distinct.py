"""The distinct values of covariates, by a map-reduce of bounded size.

Beyond the size limit, points are thinned by their hashes: adaptive sampling (Flajolet 1990). The result
depends on neither the row order nor the partitioning.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pandas.util import hash_array

from glmform.arrays import Array

MAX_DISTINCT_VALUES = 2**21
MAX_DISTINCT_POINTS = 2**16


class DistinctPoints(NamedTuple):
    """The d by m distinct `points` in lexicographic order: the first, the last, and a sample of the rest."""

    points: Array
    level: int
    """A point is in the sample if this many of the lowest bits of its hash are 0."""

    @classmethod
    def from_columns(cls, columns: Sequence[Array] | Array, level: int = 0) -> DistinctPoints:
        points = np.array(columns, dtype=float)
        points += 0.0  # -0.0 and 0.0 must have one hash.
        if len(points) == 1:
            points.sort()
        else:
            points = points[:, np.lexsort(points[::-1])]
        is_new = np.ones(points.shape[1], dtype=bool)
        is_new[1:] = (points[:, 1:] != points[:, :-1]).any(axis=0)
        points = points if is_new.all() else points[:, is_new]
        limit = MAX_DISTINCT_VALUES if len(points) == 1 else MAX_DISTINCT_POINTS
        if level == 0 and points.shape[1] <= limit:
            return cls(points, 0)
        hashes = np.zeros(points.shape[1], np.uint64)
        for column in points:
            hashes = hash_array(hashes ^ column.view(np.uint64))
        hashes[[0, -1]] = 0
        while np.count_nonzero(is_kept := hashes & np.uint64(2**level - 1) == 0) > limit:
            level += 1
        return cls(points[:, is_kept], level)

    def merge(self, later: DistinctPoints) -> DistinctPoints:
        return self.from_columns(np.hstack([self.points, later.points]), max(self.level, later.level))
