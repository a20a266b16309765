"""A fit's scores on some rows, from one pass. Only the calibration slope is estimated from those rows."""

import operator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from glmform.arrays import Array
from glmform.errors import DataError, GLMWarning, emit_warning
from glmform.formula.evaluation.levels import LevelSet
from glmform.inference.effects.grid import MAX_ROW_COUNT
from glmform.inference.effects.subgroups import GroupedSums, GroupKey, Subgroups
from glmform.inference.validation.null_model import compute_null_predictors, fit_null_intercepts
from glmform.inference.validation.rank_statistics import compute_auc, compute_calibration_slope, compute_gini
from glmform.inference.validation.ranking import (
    MAX_ENTRY_COUNT_IN_MEMORY,
    MAX_ENTRY_COUNT_PARTITIONED,
    Ranking,
    compact_rankings,
    merge_rankings,
)
from glmform.inference.validation.rows import EvaluationSample, PredictedBlock, compute_valid_predictors
from glmform.links import Log
from glmform.models import GLM, Block, Estimate, compute_critical_values
from glmform.models.distribution import ResponseDistribution, get_repeat_counts, get_sizes
from glmform.models.likelihood import fit_likelihood_distribution
from glmform.models.multi_predictor.estimate import MultiPredictorEstimate
from glmform.models.response import find_fractional_rows


class Scores(NamedTuple):
    """The columns of `evaluate`, with a value for each group."""

    keys: list[GroupKey]
    columns: dict[str, Array]
    omitted_count: int
    """The rows that have an unseen level, or for another reason no valid mean."""
    is_binned: bool
    """Whether close predictions were merged to bound the ranking's size."""


class Baseline(NamedTuple):
    """What scoring needs from the fitted rows. `likelihood` is None if the model has none."""

    null_intercepts: Array
    likelihood: ResponseDistribution | None


class _Totals(NamedTuple):
    sums: GroupedSums
    rankings: list[Ranking]
    omitted_count: int


def fit_baseline(model: GLM | None, estimate: Estimate) -> Baseline:
    """Return the baseline of a fit or, if `model` is None, that which a saved model holds."""
    has_likelihood = estimate.has_capability("distribution") and estimate.family.has_likelihood
    if model is not None:
        intercepts = fit_null_intercepts(model, estimate)
    else:
        has_likelihood &= not estimate.family.maximises_dispersion or estimate.ml_dispersion is not None
        unknown = np.full(estimate.parameters.predictor_count, np.nan)
        intercepts = unknown if estimate.null_intercepts is None else np.array(estimate.null_intercepts)
    return Baseline(intercepts, fit_likelihood_distribution(model, estimate) if has_likelihood else None)


def is_binomial(sample: EvaluationSample) -> bool:
    """Return whether the means are probabilities of 0/1 outcomes, which may be grouped into trials."""
    estimate, summary = sample.estimate, sample.model.response_summary
    if estimate.distribution.outcomes is not None:
        return False
    if (family := estimate.family).has_trials:
        return summary.is_binary or not sample.model.positive_weight_blocks.map_reduce(
            lambda block: bool(find_fractional_rows(block, family).any()), operator.or_
        )
    return estimate.has_binary_response and summary.is_binary and not has_offset(estimate)


def has_offset(estimate: Estimate) -> bool:
    """Return whether the main formula has an offset."""
    return any(part.role in ("offset", "offset()") for part in estimate.encoding.parts)


def has_exposure_offset(estimate: Estimate) -> bool:
    """Return whether exp(offset) is an exposure, by which means are divided to give rates."""
    return isinstance(estimate.link, Log) and has_offset(estimate) and not estimate.distribution.is_proportion


def compute_ranking(sample: EvaluationSample) -> tuple[Ranking, int]:
    """Return the ranking, with a group for each category if there are any, and the omitted rows' count."""
    _, ranking, omitted_count = _sum_sample(sample, None)
    return ranking, omitted_count


@np.errstate(all="ignore")
def compute_scores(sample: EvaluationSample, baseline: Baseline, level: float) -> Scores:
    """Return the scores in each group of `sample.by`."""
    estimate, summary = sample.estimate, sample.model.response_summary
    baseline = baseline._replace(likelihood=None) if summary.has_fractions else baseline
    sums, ranking, omitted_count = _sum_sample(sample, baseline)
    nobs, deviance, null_deviance, loglik, weight, squared_error = sums.sums.T
    if np.isinf(deviance).any():
        _warn_infinite_deviance(sample)
    columns = {"nobs": nobs.round().astype(np.int64), "deviance": deviance, "null_deviance": null_deviance}
    columns["loglik"] = loglik
    # The log-likelihood of a density depends on the response's unit, so its ratios mean nothing.
    if estimate.distribution.is_discrete or not isinstance(estimate, MultiPredictorEstimate):
        columns["deviance_explained"] = 1 - deviance / null_deviance
    if estimate.distribution.outcomes is not None:
        return Scores(sums.keys, columns | {"brier": squared_error / weight}, omitted_count, False)
    exposure, observed, expected = map(ranking.sum_groups, ranking.sums[:3])
    if has_exposure_offset(estimate):
        columns["exposure"] = exposure
    columns |= {"observed": observed, "expected": expected, "ratio": observed / expected}
    columns["gini"] = compute_gini(ranking) if summary.totals.minimum >= 0 else np.full(len(nobs), np.nan)
    if is_binomial(sample):
        auc, se = compute_auc(ranking)
        margin = np.nan if estimate.has_sampling_weights else compute_critical_values(level, np.inf) * se
        columns |= {"auc": auc, "auc_lower": (auc - margin).clip(0), "auc_upper": (auc + margin).clip(max=1)}
        columns |= {"brier": squared_error / weight, "calibration_slope": compute_calibration_slope(ranking)}
    return Scores(sums.keys, columns, omitted_count, ranking.dropped_bits > 0)


def _sum_sample(sample: EvaluationSample, baseline: Baseline | None) -> tuple[GroupedSums, Ranking, int]:
    limit = MAX_ENTRY_COUNT_IN_MEMORY if sample.model.rows.in_memory else MAX_ENTRY_COUNT_PARTITIONED
    blocks = sample.map_blocks(_BlockScorer(sample.estimate, baseline))
    sums, rankings, omitted_count = blocks.map_reduce(lambda totals: totals, partial(_merge_totals, limit))
    sample.validate_omitted_count(omitted_count, sums.sums[:, 0].sum())
    sums = sums.sort_groups()
    group_keys = sums.keys if sample.estimate.distribution.outcomes is None else None
    return sums, compact_rankings(rankings, limit, group_keys), omitted_count + sample.unseen_count


def _merge_totals(max_entry_count: int, earlier: _Totals, later: _Totals) -> _Totals:
    sums = earlier.sums.merge(later.sums)
    if len(sums.keys) > MAX_ROW_COUNT:
        raise DataError(f"by gives more than {MAX_ROW_COUNT:,} groups. Bin a number with cut().")
    rankings = merge_rankings(max_entry_count, earlier.rankings, later.rankings)
    return _Totals(sums, rankings, earlier.omitted_count + later.omitted_count)


@dataclass(frozen=True)
class _BlockScorer:
    """Sums a block's scores. Without a `baseline` only the ranking is computed."""

    estimate: Estimate
    baseline: Baseline | None

    def __call__(self, predicted: PredictedBlock) -> _Totals:
        is_valid = ~np.isnan(predicted.eta).any(axis=0)
        predicted, distribution = predicted.select_rows(is_valid), self.estimate.distribution
        block, groups = predicted.block, Subgroups.from_columns(predicted.groups, predicted.block.size)
        means, y = distribution.compute_means(predicted.eta), block.y
        responses = y[None] if distribution.outcomes is None else np.arange(len(means))[:, None] == y
        is_counted = block.frequencies is None or self.estimate.has_sampling_weights
        columns = [np.ones(block.size) if is_counted else block.frequencies]
        if self.baseline is not None:
            columns += self._compute_row_scores(predicted, self.baseline, responses, means)
        if distribution.outcomes is None:
            rankings = [self._rank_rows(predicted, groups, y, means[0])]
        else:
            rankings = [
                self._rank_rows(predicted, Subgroups([(label,)], np.zeros(block.size, np.intp)), *pair)
                for label, *pair in zip(distribution.outcomes, responses, means, strict=True)
                if self.baseline is None or label == distribution.outcomes[0]
            ]
        sums = np.column_stack([groups.sum_values(np.asarray(values, float)) for values in columns])
        level_sets = [LevelSet.from_column(column) for column in predicted.groups]
        return _Totals(GroupedSums(groups.keys, sums, level_sets), rankings, int((~is_valid).sum()))

    def _compute_row_scores(
        self, predicted: PredictedBlock, baseline: Baseline, responses: Array, means: Array
    ) -> list[Array]:
        """Return the deviances, null deviances, log densities, weights and weighted squared errors."""
        block, eta = predicted.block, predicted.eta
        y, sizes, repeat_counts = block.y, get_sizes(block), get_repeat_counts(block)
        null_eta = compute_null_predictors(self.estimate, baseline.null_intercepts, predicted)
        scores = [_compute_deviances(self.estimate, block, predictors) for predictors in (eta, null_eta)]
        if baseline.likelihood is None:
            scores.append(np.full(block.size, np.nan))
        else:
            scores.append(baseline.likelihood.compute_log_densities(y, eta, sizes))
        weights = _get_weights(block)
        # Each trial has the squared error (1 - p)^2 if it is a success, and otherwise p^2.
        squared_errors = (responses * (1 - 2 * means) + means**2).sum(axis=0)
        scores = scores if repeat_counts is None else [repeat_counts * values for values in scores]
        return [*scores, weights, weights * squared_errors]

    def _rank_rows(self, predicted: PredictedBlock, groups: Subgroups, y: Array, means: Array) -> Ranking:
        block = predicted.block
        weights, rates = _get_weights(block), means
        exposures, residuals = weights, weights * (y - means)
        if has_exposure_offset(self.estimate):
            scales = np.exp(predicted.fixed_offset)
            exposures, rates = weights * scales, means / scales
        copies = 1 if block.frequencies is None or self.estimate.has_sampling_weights else block.frequencies
        sums = np.array([exposures, weights * y, weights * means, residuals**2 / copies])
        return Ranking.from_rows(groups, rates, sums)


def _compute_deviances(estimate: Estimate, block: Block, eta: Array) -> Array:
    """With several predictors the deviance is -2 log L, as the fit's is: each has another saturated model."""
    if isinstance(estimate, MultiPredictorEstimate):
        return -2 * estimate.distribution.compute_log_densities(block.y, eta, get_sizes(block))
    return estimate.distribution.compute_deviances(block.y, eta, get_sizes(block))


def _get_weights(block: Block) -> Array:
    return np.ones(block.size) if block.total_weight is None else block.total_weight


def _warn_infinite_deviance(sample: EvaluationSample) -> None:
    estimate, is_fitted = sample.estimate, sample.is_fitted

    def has_infinite_deviance(block: Block) -> Array:
        eta = compute_valid_predictors(estimate, block, is_fitted)
        return np.isinf(_compute_deviances(estimate, block, eta))

    emit_warning(
        GLMWarning(
            "The deviance is infinite: the fit gives probability zero to the response in "
            f"{sample.model.format_row_labels(has_infinite_deviance)} of the new data, as separation or a "
            "mean on a bound of its range does. Remove such rows, merge the levels involved, or refit with "
            "method='firth'."
        )
    )
