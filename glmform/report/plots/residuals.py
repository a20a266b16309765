"""The numbers behind the diagnostic plots, from two passes whose results do not grow with the rows."""

import math
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from glmform.arrays import Array
from glmform.design import DesignLayout
from glmform.errors import GLMError
from glmform.inference.diagnostics.influence import compute_leverages, compute_working_quantities
from glmform.inference.diagnostics.randomised import (
    Seed,
    build_generator,
    compute_block_quantile_residuals,
    compute_fitted_predictors,
)
from glmform.models import GLM, Block, Estimate
from glmform.models.blocks import RowRange
from glmform.models.family_distribution import FamilyDistribution
from glmform.report.plots.downsampling import (
    compute_bin_edges,
    count_copies,
    draw_sample_indices,
    get_frame_indices,
    is_mostly_extreme,
    split_conditional_rows,
    sum_by_bin,
)

_EXTREME_COUNT = 50
_HISTOGRAM_BIN_COUNT = 25


class Points(NamedTuple):
    """Rows with their standardised Pearson residuals. `hat` is 0 unless the model is a plain GLM."""

    label: Array
    response: Array
    fitted: Array
    residual: Array
    hat: Array
    cooks_distance: Array

    def select_rows(self, indices: Array) -> Points:
        return Points(*(column[indices] for column in self))

    def append_rows(self, other: Points) -> Points:
        return Points(*map(np.concatenate, zip(self, other, strict=True)))

    def select_extremes(self) -> Points:
        """Return the rows with the largest absolute residuals, leverages and Cook's distances."""
        usable = np.flatnonzero(np.isfinite(self.residual))
        if len(usable) > _EXTREME_COUNT:
            measures = [abs(self.residual), *[self.hat, self.cooks_distance] * bool(self.hat.any())]
            ranked = np.argpartition(np.array(measures)[:, usable], -_EXTREME_COUNT)
            usable = usable[np.unique(ranked[:, -_EXTREME_COUNT:])]
        return self.select_rows(usable)


class BinMeans(NamedTuple):
    """Means over all rows, in bins of the fitted values. Under sampling weights `size` is Kish's."""

    size: Array
    response: Array
    fitted: Array
    residual: Array
    squared_residual: Array


class NormalScores(NamedTuple):
    """The values of the Q-Q plot, with their rows' labels if they belong to single rows."""

    name: str
    values: Array
    labels: Array | None
    is_normal_under_model: bool


class Histogram(NamedTuple):
    """The weight of the failures, and of the successes, in equal-width bins of the fitted values."""

    edges: Array
    weights: Array


class Diagnostics(NamedTuple):
    """The contents of the four panels. `histogram` is None unless the response is 0/1."""

    sample: Points
    extremes: Points
    bins: BinMeans
    scores: NormalScores
    histogram: Histogram | None
    omitted_count: int
    is_mostly_extreme: bool


class _Totals(NamedTuple):
    extremes: Points
    bin_sums: Array
    histogram_sums: Array

    def merge(self, other: _Totals) -> _Totals:
        extremes = self.extremes.append_rows(other.extremes).select_extremes()
        return _Totals(extremes, self.bin_sums + other.bin_sums, self.histogram_sums + other.histogram_sums)


def compute_diagnostics(model: GLM, estimate: Estimate, seed: Seed) -> Diagnostics:
    """Sample the rows, and then summarise all of them in bins that the sample defines."""
    estimate.distribution.require_means("plot()")
    rng, row_ranges = build_generator(seed), split_conditional_rows(model, estimate)
    samples = row_ranges.collect_results(partial(_draw_sample, model.layout, estimate), ordered=False)
    blocks, labels = zip(*(sample for sample in samples if sample[0].size), strict=True)
    block = Block.stack(blocks)
    sample = _compute_points(estimate, block)._replace(label=np.concatenate(labels))
    usable = np.flatnonzero(np.isfinite(sample.residual))
    block, sample = block.take(usable), sample.select_rows(usable)
    is_binary = model.response_summary.is_binary and estimate.distribution.outcomes is None
    limits = sample.fitted.min(initial=1), sample.fitted.max(initial=0) + 1e-6
    edges = np.linspace(*limits, _HISTOGRAM_BIN_COUNT + 1) if is_binary else None
    summarize = partial(_summarize_rows, estimate, model.layout, compute_bin_edges(sample.fitted), edges)
    totals = row_ranges.map_reduce(summarize, _Totals.merge)
    count, squared_weight, weight, *sums = totals.bin_sums[:, totals.bin_sums[0] > 0]
    return Diagnostics(
        sample,
        totals.extremes,
        BinMeans(weight**2 / squared_weight, *(total / weight for total in sums)),
        _compute_normal_scores(model, estimate, block, sample, rng),
        None if edges is None else Histogram(edges, totals.histogram_sums),
        estimate.nobs - round(count.sum()),
        is_mostly_extreme(block.y) or estimate.distribution.outcomes is not None,
    )


def _draw_sample(layout: DesignLayout, estimate: Estimate, row_range: RowRange) -> tuple[Block, Array]:
    block = row_range.build_block(layout)
    indices = draw_sample_indices(block, estimate)
    return block.take(indices), _get_labels(row_range, indices)


def _get_labels(row_range: RowRange, indices: Array) -> Array:
    return row_range.rows.frame.index[get_frame_indices(row_range)][indices].to_numpy(dtype=object)


@np.errstate(all="ignore")
def _compute_points(estimate: Estimate, block: Block) -> Points:
    """Label rows by index. The residual is NaN for a row that is fitted exactly or has zero weight."""
    if estimate.has_capability("plain_glm"):
        working = compute_working_quantities(estimate, block)
        eta, hat = working.eta[None], compute_leverages(estimate, working)
    else:
        eta, hat = compute_fitted_predictors(estimate, block), np.zeros(block.size)
    means, y = estimate.distribution.compute_means(eta), block.y
    if estimate.distribution.outcomes is None:
        fitted, residual = means[0], _compute_scaled_residuals(estimate, block, eta, "pearson")
    else:  # The categories are scored 1 to M.
        scores, y = np.arange(1, len(means) + 1), y + 1
        fitted = scores @ means
        residual = (y - fitted) / np.sqrt(((scores[:, None] - fitted) ** 2 * means).sum(axis=0))
    is_usable = np.isfinite(eta[0]) & (True if block.total_weight is None else block.total_weight > 0)
    residual = np.where(is_usable, residual / np.sqrt(1 - hat), np.nan)
    distance = residual**2 * hat / ((1 - hat) * max(estimate.rank, 1))
    return Points(np.arange(block.size), y, fitted, residual, hat, distance)


def _compute_scaled_residuals(estimate: Estimate, block: Block, eta: Array, kind: str) -> Array:
    """Return residuals of variance about 1."""
    distribution = estimate.distribution
    dispersion = estimate.dispersion if isinstance(distribution, FamilyDistribution) else 1.0
    return distribution.compute_residuals(kind, block, eta) / np.sqrt(dispersion)


def _summarize_rows(
    estimate: Estimate,
    layout: DesignLayout,
    bin_edges: Array,
    histogram_edges: Array | None,
    row_range: RowRange,
) -> _Totals:
    block = row_range.build_block(layout)
    points = _compute_points(estimate, block)
    extremes, usable = points.select_extremes(), np.flatnonzero(np.isfinite(points.residual))
    _, y, fitted, residual, _, _ = points.select_rows(usable)
    counts = count_copies(block, estimate)[usable]
    weights = counts if block.frequencies is None else block.frequencies[usable].astype(float)
    columns = [
        counts,
        *(weights * value for value in (weights / counts, 1.0, y, fitted, residual, residual**2)),
    ]
    bin_sums = sum_by_bin(np.searchsorted(bin_edges, fitted), len(bin_edges) + 1, columns)
    histogram_sums = np.zeros(0)
    if histogram_edges is not None:
        weights = weights if block.total_weight is None else block.total_weight[usable]
        bins = np.searchsorted(histogram_edges[1:-1], fitted)
        histogram_sums = sum_by_bin(bins, len(histogram_edges) - 1, [weights * (1 - y), weights * y])
    return _Totals(extremes._replace(label=_get_labels(row_range, extremes.label)), bin_sums, histogram_sums)


@np.errstate(all="ignore")
def _compute_normal_scores(
    model: GLM, estimate: Estimate, block: Block, sample: Points, rng: np.random.Generator
) -> NormalScores:
    """Return the sample's quantile residuals or, if the response has no distribution, a substitute."""
    with suppress(GLMError):
        values = compute_block_quantile_residuals(model, estimate, block, rng)
        return NormalScores("Quantile residual", values, sample.label, True)
    if is_mostly_extreme(block.y):
        return NormalScores("Pearson residual of a group of rows", _sum_neighbors(sample, rng), None, True)
    deviance = _compute_scaled_residuals(
        estimate, block, compute_fitted_predictors(estimate, block), "deviance"
    )
    values = deviance / np.sqrt(1 - sample.hat)
    return NormalScores("Standardised deviance residual", values, sample.label, False)


def _sum_neighbors(sample: Points, rng: np.random.Generator) -> Array:
    """Return scaled sums of residuals of similar fitted values, which are nearly normal in any family."""
    order = np.lexsort((rng.random(len(sample.fitted)), sample.fitted))  # Ties may be sorted by response.
    groups = np.array_split(sample.residual[order], math.isqrt(len(order)))
    return np.array([group.sum() / math.sqrt(len(group)) for group in groups])
