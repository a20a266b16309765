"""Exact quantiles of data that need not fit in memory, by multi-pass radix selection.

Floats are mapped to integer keys of the same order. Each pass builds a histogram with a bounded number of
bins over a few key ranges. The bin that holds a requested rank is the next pass's range, until a bin is a
single value. Two passes usually suffice.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from glmform.arrays import Array
from glmform.errors import DataError
from glmform.formula.evaluation.expressions import Expression
from glmform.formula.evaluation.passes import FitCoroutine, request_aggregate
from glmform.formula.evaluation.values import Value, to_float64

MAX_BIN_COUNT = 2**16
FINITE_BOUNDS = (-float(np.finfo(float).max), float(np.finfo(float).max))
_SIGN_BIT = 2**63
_ALL_BITS = 2**64 - 1

type Bounds = tuple[float, float]
type KeyRange = tuple[int, int]


class _Histogram(NamedTuple):
    """The number of keys with each value of `key >> shift`."""

    bins: Array
    counts: Array
    shift: int


def compute_quantiles(
    x: Expression, probabilities: Sequence[float], bounds: Bounds, can_sort: bool
) -> FitCoroutine[Array]:
    """Return quantiles of the values within `bounds`: R's default, type 7 of Hyndman and Fan (1996)."""
    return (
        yield from interpolate_order_statistics(
            x, lambda count: (count - 1) * np.array(probabilities, float), bounds, can_sort
        )
    )


def interpolate_order_statistics(
    x: Expression, get_positions: Callable[[int], Array], bounds: Bounds, can_sort: bool
) -> FitCoroutine[Array]:
    """Interpolate the sorted values within `bounds` at the zero-based `get_positions(value_count)`."""
    if can_sort:
        values = yield from request_aggregate(
            partial(_sort_values, bounds), lambda a, b: np.sort(np.append(a, b)), x
        )
        value_count = len(values)
    else:
        (histogram,) = yield from _request_histograms(x, bounds, [(0, _ALL_BITS)])
        value_count = int(histogram.counts.sum())
    if not value_count:
        raise DataError("There are no values to take quantiles of.")
    positions = get_positions(value_count)
    ranks = np.concatenate([np.floor(positions), np.ceil(positions)]).astype(np.int64)
    selected = values[ranks] if can_sort else (yield from _select_ranks(x, bounds, histogram, ranks.tolist()))
    lower, upper = np.split(selected, 2)
    with np.errstate(invalid="ignore"):
        return np.where(lower == upper, lower, (1 - positions % 1) * lower + positions % 1 * upper)


def _request_histograms(
    x: Expression, bounds: Bounds, ranges: list[KeyRange]
) -> FitCoroutine[list[_Histogram]]:
    return request_aggregate(
        partial(_build_histograms, bounds, ranges), _merge_histograms, x, use_frequencies=True
    )


def _select_ranks(
    x: Expression, bounds: Bounds, histogram: _Histogram, ranks: list[int]
) -> FitCoroutine[Array]:
    """Return the values with the zero-based `ranks`, starting from the `histogram` of all keys."""
    searches = [_find_bin(histogram, rank) for rank in ranks]
    while ranges := sorted({key_range for key_range, _ in searches if key_range[0] < key_range[1]}):
        refined = dict(zip(ranges, (yield from _request_histograms(x, bounds, ranges)), strict=True))
        searches = [
            _find_bin(refined[key_range], rank) if key_range in refined else (key_range, rank)
            for key_range, rank in searches
        ]
    bits = [key ^ (_SIGN_BIT if key & _SIGN_BIT else _ALL_BITS) for (key, _), _ in searches]
    return np.array(bits, np.uint64).view(float)


def _find_bin(histogram: _Histogram, rank: int) -> tuple[KeyRange, int]:
    """Return the key range of the bin that holds `rank`, and the rank within that bin."""
    cumulative = histogram.counts.cumsum()
    index = int(cumulative.searchsorted(rank, "right"))
    if index == len(cumulative):
        raise DataError("The data changed while it was being read.")
    first_key = int(histogram.bins[index]) << histogram.shift
    last_key = first_key + (1 << histogram.shift) - 1
    return (first_key, last_key), rank - int(cumulative[index] - histogram.counts[index])


def _sort_values(bounds: Bounds, value: Value) -> Array:
    values = np.sort(to_float64(value))
    return values[values.searchsorted(bounds[0]) : values.searchsorted(bounds[1], "right")]


def _build_histograms(
    bounds: Bounds, ranges: list[KeyRange], value: Value, frequencies: Array | None = None
) -> list[_Histogram]:
    sorted_values = _sort_values(bounds, value)
    if frequencies is None:
        counts = np.ones(len(sorted_values), np.int64)
    else:
        x = to_float64(value)
        is_inside = (x >= bounds[0]) & (x <= bounds[1])
        counts = frequencies[is_inside][x[is_inside].argsort()].astype(np.int64)
    bits = (sorted_values + 0.0).view(np.uint64)
    keys = np.where(bits >= _SIGN_BIT, ~bits, bits | np.uint64(_SIGN_BIT))
    slices = [
        slice(keys.searchsorted(np.uint64(a)), keys.searchsorted(np.uint64(b), "right")) for a, b in ranges
    ]
    return [_coarsen_histogram(_Histogram(keys[rows], counts[rows], 0)) for rows in slices]


def _coarsen_histogram(histogram: _Histogram) -> _Histogram:
    """Merge equal bins, after the smallest shift that leaves at most `MAX_BIN_COUNT`."""
    bins, counts, shift = histogram
    if not len(bins):
        return histogram
    differences = bins[1:] ^ bins[:-1]  # Neighbours merge once their highest differing bit is shifted out.
    extra_shift = 0
    if len(differences) >= MAX_BIN_COUNT:
        extra_shift = int(np.partition(differences, -MAX_BIN_COUNT)[-MAX_BIN_COUNT]).bit_length()
    starts = np.append(0, np.flatnonzero(differences >> extra_shift) + 1)
    return _Histogram(bins[starts] >> extra_shift, np.add.reduceat(counts, starts), shift + extra_shift)


def _merge_histograms(earlier: list[_Histogram], later: list[_Histogram]) -> list[_Histogram]:
    merged = []
    for a, b in zip(earlier, later, strict=True):
        shift = max(a.shift, b.shift)
        bins = np.append(a.bins >> (shift - a.shift), b.bins >> (shift - b.shift))
        order = bins.argsort(kind="stable")
        merged.append(
            _coarsen_histogram(_Histogram(bins[order], np.append(a.counts, b.counts)[order], shift))
        )
    return merged
