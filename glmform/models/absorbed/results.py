"""Turn a finished optimization into an estimate."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glmform.arrays import Array
from glmform.linalg import Covariance
from glmform.linalg.indicator_rank import compute_indicator_rank
from glmform.models.absorbed.estimate import AbsorbedEstimate, AbsorbedLevels
from glmform.models.absorbed.optimizer import PanelOptimizer
from glmform.models.absorbed.panel import Panel
from glmform.models.absorbed.sample import RemovedCounts
from glmform.models.groups import GroupIndex
from glmform.models.model import Model
from glmform.optimize import Separation, Solution


class AbsorbedFit(NamedTuple):
    """An estimate, and for each factor the levels by p coefficients of the regressors on the indicators."""

    estimate: AbsorbedEstimate
    projections: list[Array]


def build_fit(
    model: Model, optimizer: PanelOptimizer, indices: Sequence[GroupIndex], removed: RemovedCounts
) -> AbsorbedFit:
    """Compute the covariance, the rank and the dispersion."""
    panel, problem, regressors = optimizer.panel, optimizer.problem, optimizer.regressors
    pearson = math.nan if problem.family.fixed_dispersion else _compute_pearson(optimizer)
    coef, effects = optimizer.finalize_parameters()
    effect_rank, null_effects = compute_indicator_rank(panel.indicators)
    rank, nobs = effect_rank + int(regressors.is_active.sum()), panel.observation_count
    dispersion = (
        1.0 if problem.family.fixed_dispersion else pearson / (nobs - rank) if nobs > rank else math.nan
    )
    covariance = Covariance.from_root(regressors.compute_covariance_root())
    solution = Solution(
        coef, ~regressors.is_active, rank, optimizer.iterate.deviance, pearson, 0.0, covariance,
        optimizer.converged and regressors.converged, optimizer.method.history,
    )  # fmt: skip
    vectors, vector_effects = regressors.build_null_vectors(solution.aliased)
    multipliers = np.random.default_rng(0).uniform(1, 2, int(vectors.shape[1]))
    null_levels = panel.expand_levels(null_effects + vector_effects @ multipliers)
    mean_effect = float(np.average(panel.indicators.multiply_effects(effects), weights=panel.frequencies))
    levels = tuple(map(AbsorbedLevels, indices, _normalize_effects(panel, effects), null_levels, strict=True))
    estimate = AbsorbedEstimate(
        model.encoding, problem.family, model.link, solution, nobs, problem.domain.eta_range, dispersion,
        covariance.scale_by(dispersion), has_binary_response=model.response_summary.is_binary,
        level_counts=tuple(int(mask.sum()) for mask in panel.observed_levels),
        levels=levels,
        null_coefficients=vectors @ multipliers, removed=removed, mean_effect=mean_effect,
    )  # fmt: skip
    return AbsorbedFit(estimate, panel.expand_levels(regressors.compute_projections()))


def mark_separated_columns(estimate: AbsorbedEstimate, limits: Mapping[int, float]) -> AbsorbedEstimate:
    """Give the separated coefficients their limits. Their rows were removed, so no row has a direction."""
    if not limits:
        return estimate
    columns, aliased = np.array(sorted(limits)), estimate.aliased.copy()
    aliased[columns] = False
    separation = Separation(
        columns, np.array([limits[column] for column in sorted(limits)]), np.zeros((len(aliased), 2)),
        np.zeros(len(aliased)), estimate.removed.separated,
    )  # fmt: skip
    return replace(estimate, solution=replace(estimate.solution, aliased=aliased, separation=separation))


@np.errstate(all="ignore")
def _compute_pearson(optimizer: PanelOptimizer) -> float:
    panel, problem = optimizer.panel, optimizer.problem
    means = problem.link.inverse(optimizer.compute_eta(optimizer.values))
    residuals = panel.y - means
    terms = np.where(residuals == 0, 0.0, np.square(residuals) / problem.family.variance(means))
    return float(terms.sum() if panel.weights is None else terms @ panel.weights)


def _normalize_effects(panel: Panel, effects: Array) -> list[Array]:
    """Give each later factor the effect 0 at its first level in each component with the formula's first."""
    by_factor, first = panel.indicators.split_by_factor(effects), panel.factor_order.index(0)
    for pair, labels in panel.indicators.components.items():
        if first in pair:
            own = pair.index(first)
            other_effects, other_labels = by_factor[pair[1 - own]], labels[1 - own]
            references = other_effects[np.unique(other_labels, return_index=True)[1]]
            other_effects -= references[other_labels]
            by_factor[first] += references[labels[own]]
    return panel.expand_levels(effects)
