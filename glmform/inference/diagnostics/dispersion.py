"""Tests for overdispersion in the families that fix the dispersion."""

import math
import operator
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from glmform.arrays import Array
from glmform.families import Family
from glmform.inference.diagnostics.influence import compute_leverages, compute_working_quantities
from glmform.models import Block, Estimate, Model, compute_residuals

# Cochran's rule: at most a fifth of the expected counts may be under 5, and none under 1.
SMALL_COUNT, TINY_COUNT, MAX_SMALL_FRACTION = 5, 1, 0.2


class TestResult(NamedTuple):
    """A statistic, its degrees of freedom and its p-value; NaN for those that it lacks."""

    statistic: float
    df: float
    p: float


class DispersionStatistics(NamedTuple):
    """The sums that the tests need. Separated rows are fitted exactly at any dispersion, and are left out."""

    pearson: float
    df_residual: float
    rank: float
    independent_count: float
    """The number of independent counts, of which a prior weight may stand for several."""
    small_count: float
    tiny_count: float
    non_binary_count: float
    """The rows whose response is neither 0 nor 1."""
    score: float
    variance: float
    third_moment: float


def compute_dispersion_statistics(model: Model, estimate: Estimate) -> DispersionStatistics:
    """Return Pearson's X^2, the sizes of the expected counts and the score for overdispersion."""
    totals = model.positive_weight_blocks.map_reduce(partial(_sum_block_statistics, estimate), operator.add)
    pearson, row_count, leverage, *others = totals.tolist()
    # The leverages sum to the rank of the rows that are not separated.
    rank = round(leverage) if estimate.has_separation else estimate.rank
    return DispersionStatistics(pearson, row_count - rank, rank, *others)


@np.errstate(all="ignore")
def _sum_block_statistics(estimate: Estimate, block: Block) -> Array:
    family, link, rows = estimate.family, estimate.link, compute_working_quantities(estimate, block)
    ones, mu = np.ones(block.size), link.inverse(rows.eta)
    weights = block.weights if block.trials is None else block.trials
    sizes = ones if weights is None else family.counts(ones, weights)
    repeats = (ones if block.total_weight is None else block.total_weight) / sizes
    frequencies = ones if block.frequencies is None else block.frequencies
    pearson = compute_residuals("pearson", block, rows.eta, family, link) ** 2 @ frequencies
    expected = sizes * (np.minimum(mu, 1 - mu) if family.has_trials else mu)
    hat = compute_leverages(estimate, rows) * frequencies / repeats
    terms = [ones, expected < SMALL_COUNT, expected < TINY_COUNT, (block.y != 0) & (block.y != 1)]
    score_terms = np.nan_to_num(_compute_score_terms(family, block.y, mu, sizes, hat), posinf=0, neginf=0)
    is_finite = np.isfinite(rows.eta)
    return np.array(
        [pearson, is_finite @ frequencies, *(np.array([hat, *terms, *score_terms]) @ (repeats * is_finite))]
    )


def _compute_score_terms(family: Family, y: Array, mu: Array, sizes: Array, hat: Array) -> Array:
    """Return Dean's (1992) score for a random effect on the natural parameter, and two moments.

    For a count k of mean m and variance v, the score is (k - m)^2 - V'(k - m) - v. It is uncorrelated
    with the coefficients' scores, whose estimation only lowers its mean in proportion to the leverage.
    """
    # Differences over any step are exact for the quadratic variance functions of counts.
    step = np.minimum(mu - family.mean_domain.lower, family.mean_domain.upper - mu).clip(max=1 + abs(mu)) / 2
    below, at, above = (family.variance(mu + shift * step) for shift in (-1, 0, 1))
    slope, curvature = (above - below) / (2 * step), (above - 2 * at + below) / (2 * step**2 * sizes)
    residual, v = sizes * (y - mu), sizes * at
    variance = 2 * v**2 * (1 + curvature)
    score = residual**2 - slope * residual - v + hat * v * (1 + curvature)
    return np.array(
        [score, variance * (1 - hat), variance * (1 - hat) * (2 * slope**2 + 4 * v * (1 + 2 * curvature))]
    )


def is_binary(estimate: Estimate, sums: DispersionStatistics) -> bool:
    """Return whether the response is 0/1, so that its mean determines its variance."""
    return estimate.family.has_trials and not sums.non_binary_count


def has_large_counts(estimate: Estimate, sums: DispersionStatistics) -> bool:
    """Return whether the deviance and Pearson's X^2 are approximately chi-square, by Cochran's rule."""
    return (
        not is_binary(estimate, sums)
        and not sums.tiny_count
        and sums.small_count <= MAX_SMALL_FRACTION * sums.independent_count
    )


def compute_chi_square_test(statistic: float, df: float) -> TestResult:
    """Return the test that uses the upper tail of chi-square."""
    return TestResult(statistic, df, float(special.chdtrc(df, max(statistic, 0))) if df > 0 else math.nan)


def compute_score_test(sums: DispersionStatistics) -> TestResult:
    """Return the score as z, referred to the shifted chi-square that has its first three moments."""
    if not sums.variance > 0:
        return TestResult(math.nan, math.nan, math.nan)
    z, skewness = sums.score / math.sqrt(sums.variance), sums.third_moment / sums.variance**1.5
    df = 8 / max(skewness, 1e-4) ** 2
    return TestResult(z, math.nan, compute_chi_square_test(df + z * math.sqrt(2 * df), df).p)
