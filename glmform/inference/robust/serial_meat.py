"""The sandwich of Newey and West (1987), whose scores may be correlated over a few periods.

Scores are summed by unit and period. Without units, that is the estimator of Driscoll and Kraay (1998).
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

from glmform.arrays import Array
from glmform.errors import DataError, GLMError
from glmform.inference.robust.cluster_meat import MAX_ROOT_ENTRIES, iterate_cluster_scores, stack_sums
from glmform.inference.robust.clusters import Clustering
from glmform.inference.robust.meat import Meat, SandwichTerm, build_sandwich_term
from glmform.inference.robust.whitening import Whitener
from glmform.models import Estimate


class SerialSandwich(NamedTuple):
    """The sandwich without a small-sample factor, with the number of periods and the largest lag."""

    term: SandwichTerm
    period_count: int
    lags: int


def compute_serial_sandwich(
    estimate: Estimate, whitener: Whitener, cells: Clustering, lags: int | None, time_label: str
) -> SerialSandwich:
    """Return the sandwich with Bartlett's weights 1 - l / (lags + 1). `cells` are by unit, then by time."""
    units, periods = _split_cell_labels(cells.labels, time_label)
    period_count = int(periods.max()) + 1
    if lags is None:
        is_time_series = len(periods) == estimate.nobs and not units.any()
        lags = math.floor(4 * (period_count / 100) ** (2 / 9) if is_time_series else period_count**0.25)
    if lags >= period_count:
        raise GLMError(f"lags={lags} needs more periods than the {period_count:,} values of {time_label}.")
    if len(periods) * len(whitener.absorbed_indices) > MAX_ROOT_ENTRIES:
        raise GLMError(
            f"Newey-West errors for a factor of {len(whitener.absorbed_indices):,} levels exceed the "
            f"limit of {MAX_ROOT_ENTRIES:,} scores. Absorb that factor, as in y ~ x | firm."
        )
    scores = stack_sums(list(iterate_cluster_scores(estimate, whitener, cells)))
    positions = units * (period_count + lags) + periods
    dense, absorbed = (
        _sum_windows(x, positions, lags + 1) for x in (scores.dense, scores.absorbed.toarray())
    )
    meat = Meat.from_scores(dense, sparse.csr_array(absorbed), scores.compute_gradient())
    return SerialSandwich(build_sandwich_term(meat, whitener, estimate), period_count, lags)


def _split_cell_labels(labels: Array, time_label: str) -> tuple[Array, Array]:
    """Return each cell's unit and period, numbered from 0."""
    units, times = np.zeros(len(labels), np.int64), labels
    if labels.dtype.names:
        unit_labels, times = (labels[name] for name in labels.dtype.names)
        np.cumsum(unit_labels[1:] != unit_labels[:-1], out=units[1:])
    if times.dtype.kind == "U":
        raise DataError(
            f"time={time_label!r} holds text or categories, but needs numbers or dates. "
            f"Convert it, as in as.Date({time_label}) or as.numeric(factor({time_label}))."
        )
    return units, np.unique(times, return_inverse=True)[1]


def _sum_windows(scores: Array, positions: Array, width: int) -> Array:
    """Return U whose U'U is the meat.

    Two scores l periods apart share width - l windows of `width` periods, so the meat is the sum of the outer
    products of the windows' totals, divided by `width`. A total changes only where a score enters or leaves.
    """
    bounds = np.unique(np.concatenate([positions, positions + width]))
    cumulative = np.vstack([np.zeros((1, scores.shape[1])), np.cumsum(scores, axis=0)])
    stops, starts = (positions.searchsorted(bounds[:-1] - shift, "right") for shift in (0, width))
    return (cumulative[stops] - cumulative[starts]) * np.sqrt(np.diff(bounds) / width)[:, None]
