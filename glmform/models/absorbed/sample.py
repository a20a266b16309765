"""The rows that have a finite maximum-likelihood estimate, and information about the coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from glmform.arrays import Array
from glmform.design import Term, build_model_matrix, take_values
from glmform.errors import DataError
from glmform.formula import Rows
from glmform.models.absorbed.optimizer import PanelOptimizer
from glmform.models.absorbed.panel import Panel
from glmform.models.absorbed.pruning import prune_levels
from glmform.models.absorbed.separation import MIN_DIVERGENCE, find_separation
from glmform.models.groups import GroupIndex
from glmform.optimize import Problem

# Most fits without separation converge within this many iterations, and so never search for it.
SEPARATION_CHECK_INTERVAL = 8
MAX_SIGN_CHECKS = 10


class RemovedCounts(NamedTuple):
    """The observations that were removed, by reason."""

    singletons: int = 0
    constant_levels: int = 0
    separated: int = 0


@dataclass(frozen=True)
class RowFilter:
    """Identifies the removed rows by their values, so that it applies to any partition of any source."""

    indices: Sequence[GroupIndex]
    observed_levels: Sequence[Array]
    terms: tuple[Term, ...]
    separating_directions: Sequence[tuple[Array, list[Array]]]

    def select_rows(self, rows: Rows) -> Rows:
        codes, is_kept = (
            [index.compute_codes(rows.values) for index in self.indices],
            np.ones(rows.size, dtype=bool),
        )
        for mask, level_codes in zip(self.observed_levels, codes, strict=True):
            is_kept &= mask.take(level_codes)
        for coef, effects in self.separating_directions:
            z = build_model_matrix(self.terms, rows.values, rows.size) @ coef + sum(
                map(np.take, effects, codes, strict=True)
            )
            is_kept &= abs(z) < MIN_DIVERGENCE / 2
        return rows if is_kept.all() else _take_rows(rows, np.flatnonzero(is_kept))


def _take_rows(rows: Rows, indices: Array) -> Rows:
    kept = np.zeros(rows.size if rows.kept is None else len(rows.kept), dtype=bool)
    kept[indices if rows.kept is None else np.flatnonzero(rows.kept)[indices]] = True
    columns = {name: getattr(rows, name) for name in ("response", "weights", "frequencies", "offset")}
    selected: dict[str, Any] = {
        name: take_values(column, indices) for name, column in columns.items() if column is not None
    }
    values = [take_values(variable, indices) for variable in rows.values]
    return replace(rows, values=values, size=len(indices), kept=kept, **selected)


class Sample(NamedTuple):
    """The finished optimization on the remaining rows, and what was removed."""

    optimizer: PanelOptimizer
    removed: RemovedCounts
    separating_directions: list[tuple[Array, list[Array]]]
    limits: dict[int, float]
    """The limit of each separated coefficient, by column."""


def select_sample(panel: Panel, problem: Problem) -> Sample:
    """Remove the rows that are fitted exactly, and find the limits of the separated coefficients."""
    sample = _remove_rows_and_fit(panel, problem)
    columns = [column for column, limit in sample.limits.items() if np.isinf(limit)]
    if len(sample.separating_directions) > 1 and len(columns) <= MAX_SIGN_CHECKS:
        # A later direction can make an earlier one's regressor unnecessary, and so its sign undetermined.
        for column in columns:
            regressors = panel.regressors.copy()
            regressors[column] = 0
            removed = _remove_rows_and_fit(replace(panel, regressors=regressors), problem).removed
            if sum(removed) == sum(sample.removed):
                sample.limits[column] = np.nan
    return sample


def _remove_rows_and_fit(panel: Panel, problem: Problem) -> Sample:
    """Alternate between removing rows and maximizing the likelihood, until no rows are separated."""
    removed, limits = RemovedCounts(), dict[int, float]()
    directions: list[tuple[Array, list[Array]]] = []
    while True:
        signs = problem.domain.compute_divergence_signs(panel.y) if problem.domain.asymptotic_bounds else None
        is_kept, singleton_count, constant_count = prune_levels(panel, signs)
        removed = RemovedCounts(*map(int, np.add(removed, (singleton_count, constant_count, 0))))
        _validate_remaining_rows(is_kept, removed)
        panel, certificate = panel.select_rows(is_kept), None
        optimizer = PanelOptimizer(panel, problem)
        while not (certificate or optimizer.is_finished):
            optimizer.run_iterations(SEPARATION_CHECK_INTERVAL)
            certificate = None if signs is None else find_separation(optimizer, signs[is_kept])
        if certificate is None:
            return Sample(optimizer, removed, directions, limits)
        directions.append((certificate.direction.coef, panel.expand_levels(certificate.direction.effects)))
        limits, previous_count = certificate.limits | limits, panel.observation_count
        panel = panel.select_rows(~certificate.is_separated)
        removed = removed._replace(separated=removed.separated + previous_count - panel.observation_count)


def _validate_remaining_rows(is_kept: Array, removed: RemovedCounts) -> None:
    if not is_kept.any():
        raise DataError(
            f"No rows are left to fit: {removed.singletons:,} are alone in a level of an absorbed factor, "
            f"{removed.constant_levels:,} are in levels whose responses are all at one end of their range, "
            f"and {removed.separated:,} others are separated. Absorb fewer or coarser factors, or drop "
            "regressors that predict the response perfectly."
        )
