"""The observed and expected frequency of each count, for a rootogram (Kleiber and Zeileis 2016)."""

import operator
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmform.arrays import Array
from glmform.errors import GLMError
from glmform.inference.validation.rows import EvaluationSample, PredictedBlock
from glmform.models import Block
from glmform.models.distribution import ResponseDistribution, get_repeat_counts, get_sizes

MAX_COUNT = 1000
_DEFAULT_MAX_COUNT = 100
_DEFAULT_COVERAGE = 0.995
_MAX_CELL_COUNT = 4096
_MIN_BLOCK_ROWS = 250_000


class CountFrequencies(NamedTuple):
    """The frequencies of the counts 0, 1, ..., and in the last entry that of all larger counts."""

    observed: Array
    expected: Array
    omitted_count: int


def compute_count_frequencies(sample: EvaluationSample, max_count: int | None) -> CountFrequencies:
    """Return the frequencies up to `max_count`; by default, slightly beyond 99.5% of the observed counts."""
    estimate, distribution = sample.estimate, sample.estimate.distribution
    estimate.require_capability("distribution", "plot_rootogram()")
    if not distribution.is_discrete or sample.model.response_summary.has_fractions:
        raise GLMError(
            "plot_rootogram() needs integer counts and a family that gives their probabilities, such as "
            "poisson, negative_binomial or binomial. Use plot() or plot_calibration()."
        )
    if max_count is not None and not (
        isinstance(max_count, int | np.integer) and 1 <= max_count <= MAX_COUNT
    ):
        raise GLMError(f"max_count must be an integer from 1 to {MAX_COUNT:,}, not {max_count!r:.80}.")
    counts = sample.map_blocks(partial(_count_observed, distribution)).map_reduce(np.asarray, operator.add)
    histogram, omitted_count = counts[:-1], int(counts[-1])
    sample.validate_omitted_count(omitted_count, histogram.sum())
    if max_count is None:
        quantile = np.searchsorted(np.cumsum(histogram), _DEFAULT_COVERAGE * histogram.sum())
        max_count = min(int(quantile) + 2, max(int(np.flatnonzero(histogram)[-1]), 1), _DEFAULT_MAX_COUNT)
        if histogram[: max_count + 1].sum() < histogram.sum() / 2:
            raise GLMError(
                f"Most counts exceed {max_count}, and a rootogram has a bar for each count. Pass a max_count "
                f"of up to {MAX_COUNT:,}, or use plot()."
            )
    if distribution.outcomes is not None:
        max_count = len(distribution.outcomes) - 1
    blocks = sample.map_blocks(partial(_sum_probabilities, distribution, max_count), _MIN_BLOCK_ROWS)
    expected, observed = blocks.map_reduce(np.asarray, operator.add), histogram[: max_count + 1]
    observed, expected = (np.append(v, max(histogram.sum() - v.sum(), 0)) for v in (observed, expected))
    return CountFrequencies(observed, expected, omitted_count + sample.unseen_count)


def _get_sizes_and_weights(distribution: ResponseDistribution, block: Block) -> tuple[Array, Array]:
    """Return the sizes, by which a response is multiplied to give a count, and each row's multiplicity."""
    ones, repeat_counts = np.ones(block.size), get_repeat_counts(block)
    sizes, weights = ones * get_sizes(block), ones if repeat_counts is None else ones * repeat_counts
    return (sizes, weights) if distribution.depends_on_sizes else (ones, weights * sizes)


def _count_observed(distribution: ResponseDistribution, predicted: PredictedBlock) -> Array:
    """Return the frequencies of 0 to `MAX_COUNT`, of larger counts, and of rows without a valid mean."""
    is_valid = ~np.isnan(predicted.eta).any(axis=0)
    sizes, weights = _get_sizes_and_weights(distribution, predicted.block)
    counts = np.rint(predicted.block.y * sizes).clip(max=MAX_COUNT + 1).astype(np.intp)
    return np.append(np.bincount(counts, weights * is_valid, MAX_COUNT + 2), (~is_valid).sum())


def _sum_probabilities(
    distribution: ResponseDistribution, max_count: int, predicted: PredictedBlock
) -> Array:
    predicted = predicted.select_rows(~np.isnan(predicted.eta).any(axis=0))
    sizes, weights = _get_sizes_and_weights(distribution, predicted.block)
    eta = predicted.eta
    if len(weights) > _MAX_CELL_COUNT:
        eta, sizes, weights = _aggregate_rows(eta, sizes, weights, distribution.is_proportion)
    expected = np.zeros(max_count + 1)
    for count in range(max_count + 1):
        is_possible = (count <= sizes) | (not distribution.is_proportion or distribution.outcomes is not None)
        y = np.where(is_possible, count / sizes, 0)
        expected[count] = np.exp(distribution.compute_log_densities(y, eta, sizes)) @ (weights * is_possible)
    return expected


def _aggregate_rows(eta: Array, sizes: Array, weights: Array, has_trials: bool) -> tuple[Array, Array, Array]:
    """Replace the rows in each cell of a grid by their mean. The error is of second order in its spacing."""
    values = np.vstack([eta.clip(-700, 700), np.log(sizes)])
    varying = [np.arcsinh(row) for row in (values[:-1] if has_trials else values) if np.ptp(row)]
    level_count = max(_MAX_CELL_COUNT ** (1 / max(len(varying), 1)), 32)
    codes = pd.factorize(sizes)[0] if has_trials else np.zeros(len(sizes), np.intp)
    for row in varying:
        levels = ((row - row.min()) * (level_count / np.ptp(row))).astype(np.intp)
        codes = pd.factorize(codes * (levels.max() + 1) + levels)[0]
    totals = np.bincount(codes, weights)
    means = np.array([np.bincount(codes, weights * row) for row in values]) / totals
    return means[:-1], np.rint(np.exp(means[-1])) if has_trials else np.exp(means[-1]), totals
