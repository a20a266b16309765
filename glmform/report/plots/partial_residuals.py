"""The data on an effect plot: the mean working residuals of bins of rows, and their exposure.

A bin's residual is sum(W z) / sum(W). The point drawn is mu + mu' times that, where mu is the curve's mean.
This is the curve times observed / expected in a Poisson rate model, the partial residual in a linear model,
and the observed mean where there is nothing to adjust for.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from glmform.arrays import Array
from glmform.inference.diagnostics.randomised import compute_fitted_predictors
from glmform.inference.effects.grid import ReferenceGrid
from glmform.inference.effects.source_rows import get_context_columns
from glmform.links import Link, Log, Logit
from glmform.models import Estimate, Model, add_arrays
from glmform.models.family_distribution import FamilyDistribution
from glmform.report.plots.downsampling import (
    compute_bin_edges,
    is_mostly_extreme,
    split_conditional_rows,
    sum_by_bin,
)
from glmform.report.plots.positions import LocatedBlock, RowLocator, is_discrete

MAX_DRAWN_ROW_COUNT = 300


class WorkingResiduals(NamedTuple):
    """Rows or bins. `x` is a number or a level's index, and the residuals have a row for each mean."""

    x: Array
    by_indices: Array
    total_weight: Array
    adjusted: Array
    crude: Array
    """The residuals from the null model, which has only an intercept and the offset."""


class Observations(NamedTuple):
    """One panel's bins and, if they are few and informative, its rows."""

    bins: WorkingResiduals
    rows: WorkingResiduals | None
    null_intercept: float
    exposures: Array
    """The total exposure between each pair of the panel's `bar_edges`."""


def get_working_link(estimate: Estimate) -> Link:
    """Return the link of the mean or, if it depends on several predictors, the canonical one of its range."""
    distribution = estimate.distribution
    return distribution.link or (Logit() if distribution.is_proportion else Log())


def summarize_observations(
    model: Model,
    estimate: Estimate,
    grid: ReferenceGrid,
    bar_edges: Mapping[str, Array],
    by: str | None,
    context: Mapping[str, object] | None,
) -> list[Observations]:
    """Return the observations of each column in `bar_edges`, from two passes."""
    locator = RowLocator(grid, model.layout, list(bar_edges), by, get_context_columns(grid.encoding, context))
    blocks = split_conditional_rows(model, estimate).map(locator)
    sample = LocatedBlock.stack_blocks(
        blocks.collect_results(lambda block: block.draw_sample(estimate), ordered=False)
    )
    edges = [
        (bars[1:-1] if is_discrete(grid.variables[name]) else compute_bin_edges(x), bars[1:-1])
        for (name, bars), x in zip(bar_edges.items(), sample.positions, strict=True)
    ]
    intercept = _estimate_null_intercept(model, estimate, grid)
    by_count = 1 if by is None else len(grid.get_values(by))
    sums = blocks.map_reduce(partial(_sum_block, estimate, intercept, edges, by_count), add_arrays)
    is_binned = (
        estimate.nobs > MAX_DRAWN_ROW_COUNT
        or is_mostly_extreme(sample.block.y)
        or estimate.distribution.outcomes is not None
    )
    terms = _compute_row_terms(estimate, intercept, sample)
    return [
        Observations(
            _average_bins(bin_sums, by_count),
            None if is_binned else _divide_terms(x, sample.by_indices, terms),
            intercept,
            exposures,
        )
        for bin_sums, exposures, x in zip(sums[::2], sums[1::2], sample.positions, strict=True)
    ]


def _estimate_null_intercept(model: Model, estimate: Estimate, grid: ReferenceGrid) -> float:
    """Return a starting value, from which each bin's working residual is one scoring step."""
    if not isinstance(distribution := estimate.distribution, FamilyDistribution) and (
        distribution.link is None or distribution.is_proportion
    ):
        return 0.0
    typical_offset = np.nan_to_num(replace(grid, fixed_values={}).compute_offset({}, 1)[0])
    return float(
        estimate.link(np.array([model.build_irls_problem().domain.typical_mean]))[0] - typical_offset
    )


@np.errstate(all="ignore")
def _compute_row_terms(estimate: Estimate, intercept: float, located: LocatedBlock) -> Array:
    """Return each row's weight, then for each mean its W z and W under the fit and under the null model."""
    block, distribution, link = located.block, estimate.distribution, get_working_link(estimate)
    weights = np.ones(block.size) if block.total_weight is None else block.total_weight
    if not distribution.has_means:
        return np.vstack([weights, np.zeros((4, block.size))])
    eta, null_eta = compute_fitted_predictors(estimate, block), intercept + located.fixed_offset
    if isinstance(distribution, FamilyDistribution):
        terms = [(e, estimate.family.row_terms(block.y, e, link, False)) for e in (eta[0], null_eta)]
        pairs = [np.where(np.isfinite(e), [t.score, t.expected], 0.0) for e, t in terms]
    else:  # The estimating equation sum w (y - mu) = 0 needs no variance function.
        pairs = []
        for index, means in enumerate(distribution.compute_means(eta)):
            y = block.y if distribution.outcomes is None else block.y == index
            for mean, slope in map(link.mean_and_slope, (link(means), null_eta)):
                pairs.append(np.array([y - mean, slope]))
    return np.vstack(
        [weights, *(np.where(np.isfinite(pair.sum(axis=0)), weights * pair, 0) for pair in pairs)]
    )


def _sum_block(
    estimate: Estimate,
    intercept: float,
    edges: Sequence[tuple[Array, Array]],
    by_count: int,
    located: LocatedBlock,
) -> list[Array]:
    """Return each panel's sums by bin, followed by its exposures by bar."""
    terms, sums = _compute_row_terms(estimate, intercept, located), []
    exposures = terms[0] * np.exp(located.fixed_offset) if isinstance(estimate.link, Log) else terms[0]
    for x, (bin_edges, bar_edges) in zip(located.positions, edges, strict=True):
        is_drawn = np.isfinite(x) & (located.by_indices >= 0)
        bins = np.where(is_drawn, np.searchsorted(bin_edges, x) * by_count + located.by_indices, -1)
        moments = terms[0] * np.where(is_drawn, x, 0)
        sums.append(sum_by_bin(bins, (len(bin_edges) + 1) * by_count, [moments, *terms]))
        bars = np.where(is_drawn, np.searchsorted(bar_edges, x), -1)
        sums.append(sum_by_bin(bars, len(bar_edges) + 1, [exposures])[0])
    return sums


def _average_bins(sums: Array, by_count: int) -> WorkingResiduals:
    used = np.flatnonzero(sums[1])
    return _divide_terms(sums[0, used] / sums[1, used], used % by_count, sums[1:, used])


@np.errstate(all="ignore")
def _divide_terms(x: Array, by_indices: Array, terms: Array) -> WorkingResiduals:
    is_drawn = np.isfinite(x) & (by_indices >= 0)
    terms = terms[:, is_drawn]
    adjusted, crude = terms[1::4] / terms[2::4], terms[3::4] / terms[4::4]
    return WorkingResiduals(x[is_drawn], by_indices[is_drawn], terms[0], adjusted, crude)
