"""Weighted averages over the rows under each scenario, with their gradients, in one map-reduce pass.

This is regression standardisation, or the parametric g-formula (Hernan and Robins 2020, "Causal Inference:
What If", chapter 13). The rows count as fixed, so standard errors reflect only the parameters' covariance.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from glmform.arrays import Array
from glmform.design import Matrix, store_matrix
from glmform.errors import DataError, GLMWarning, emit_warning
from glmform.formula.evaluation.levels import LevelSet
from glmform.inference.combinations import AbsorbedDependence, Linearization
from glmform.inference.effects.grid import validate_size
from glmform.inference.effects.population import Population
from glmform.inference.effects.scenarios import Scenarios
from glmform.inference.effects.source_rows import SourceRows
from glmform.inference.effects.subgroups import GroupedSums, Subgroups
from glmform.links import Identity
from glmform.models import Block, FittedModel

MAX_ENTRY_COUNT = 20_000_000
BOUND_TOLERANCE = 1e-9
"""A predictor that passes a bound by less than this, relative to its terms, is on the bound."""

VALUE, SEPARATED, OUT_OF_RANGE, GRADIENT = 0, 1, 2, slice(3, None)
"""The last axis of a block's sums: the quantity, the weights of two kinds of row, and the gradient."""


class EvaluatedRows(NamedTuple):
    """A block's design matrix and its K by n predictors, which are NaN where there is no valid mean."""

    matrix: Matrix
    eta: Array
    is_out_of_range: Array


class RowQuantity(ABC):
    """A function of each row and the parameters, to be summed under each of the `scenarios`."""

    def __init__(self, model: FittedModel, population: Population, scenarios: Scenarios) -> None:
        self.model, self.layout, self.scenarios = model, population.layout, scenarios
        parameters = model.parameters
        self.distribution = model.distribution
        self.selections = [parameters.build_selection(k) for k in range(parameters.predictor_count)]
        self.shape = (scenarios.count, len(self.distribution.outcomes or [None]), 3 + len(parameters.names))

    @abstractmethod
    def sum_rows(self, rows: SourceRows, groups: Subgroups) -> Array:
        """Return the sums for rows that are already in one scenario, by subgroup and outcome."""

    def sum_scenarios(self, rows: SourceRows, groups: Subgroups) -> Array:
        """Return the sums by scenario, subgroup and outcome."""
        scenarios = self.scenarios.iter_rows(rows, np.arange(self.scenarios.count))
        return np.array([self.sum_rows(changed, groups) for changed in scenarios])

    def evaluate_rows(self, rows: SourceRows) -> EvaluatedRows:
        return self.restrict_predictors(*self.compute_predictors(rows))

    def compute_predictors(self, rows: SourceRows) -> tuple[Matrix, Array]:
        stored = store_matrix(self.layout, rows.values, rows.size)
        matrix = stored.materialize_block()
        eta = self.model.compute_predictors(Block(stored, np.zeros(rows.size), offset=rows.offset), matrix)
        if rows.offset is not None and np.isnan(rows.offset).any():
            eta = np.where(np.isnan(rows.offset), np.nan, eta)
        return matrix, eta

    def restrict_predictors(self, matrix: Matrix, eta: Array) -> EvaluatedRows:
        clipped = self.distribution.clip_predictors(eta)
        is_outside = ((clipped < eta) | (clipped > eta)).any(axis=0)
        if is_outside.any():
            magnitudes = matrix.multiply_absolute(self.model.parameters.coefficient_matrix)
            is_outside = (abs(clipped - eta) > BOUND_TOLERANCE * magnitudes).any(axis=0)
            clipped = np.where(is_outside, np.nan, clipped)
        return EvaluatedRows(matrix, clipped, is_outside)

    def compute_mean_gradients(self, eta: Array) -> Array:
        """Return the M by K by n derivatives of the means; zero in a predictor that is infinite."""
        return np.where(np.isinf(eta), 0.0, self.distribution.compute_mean_gradients(eta))

    def sum_gradients(
        self, matrix: Matrix, weights: Array, groups: Subgroups, mask: Array | int = 1
    ) -> Array:
        """Return the sums of `weights[m, k]` times predictor k's gradient in the design columns in `mask`."""
        sums = np.zeros((len(groups.keys), len(weights), self.shape[2] - 3))
        for outcome, predictor in zip(*np.nonzero(weights.any(axis=2)), strict=True):
            totals = groups.sum_design_rows(matrix, weights[outcome, predictor]) * mask
            sums[:, outcome] += totals @ self.selections[predictor]
        return sums

    def pack_sums(
        self, rows: SourceRows, groups: Subgroups, evaluated: EvaluatedRows, values: Array, gradients: Array
    ) -> Array:
        """Return the sums of M by n `values`, the weights of special rows, and the summed `gradients`."""
        sums = np.zeros((len(groups.keys), *self.shape[1:]))
        sums[..., VALUE] = np.transpose([groups.sum_values(rows.weights * row) for row in values])
        for index, mask in (
            (SEPARATED, np.isinf(evaluated.eta).any(axis=0)),
            (OUT_OF_RANGE, evaluated.is_out_of_range),
        ):
            sums[..., index] = groups.sum_values(rows.weights * mask)[:, None] if mask.any() else 0
        sums[..., GRADIENT] = gradients
        return sums


class Averages(NamedTuple):
    """Each quantity's averages, ordered by outcome, then subgroup, then scenario, which varies fastest."""

    quantities: list[Linearization]
    group_labels: dict[str, list[Hashable]]
    group_weights: Array


def compute_averages(population: Population, quantities: Sequence[RowQuantity]) -> Averages:
    """Average each of the `quantities` over the population, within each subgroup."""
    sizes, first = [int(np.prod(quantity.shape)) for quantity in quantities], quantities[0]
    # A fitted row of zero prior weight, alone in its level, has no mean to average.
    may_lack_means = not population.is_new and (
        not first.model.has_estimate.all() or np.isfinite(first.model.eta_range).any()
    )

    def validate_group_count(count: int) -> None:
        validate_size(count * max(sizes), MAX_ENTRY_COUNT, "derivatives (averages times coefficients)")

    @np.errstate(all="ignore")
    def sum_block(rows: SourceRows) -> GroupedSums:
        if may_lack_means and rows.size and (is_missing := np.isnan(first.evaluate_rows(rows).eta[0])).any():
            rows = rows.select_rows(~is_missing)
        if not rows.size:
            return GroupedSums([], np.empty(0), [])
        groups = Subgroups.from_columns(rows.groups, rows.size)
        validate_group_count(count := len(groups.keys))
        sums = [
            quantity.sum_scenarios(rows, groups).swapaxes(0, 1).reshape(count, -1) for quantity in quantities
        ]
        level_sets = [LevelSet.from_column(column) for column in rows.groups]
        return GroupedSums(groups.keys, np.column_stack([groups.sum_values(rows.weights), *sums]), level_sets)

    def merge_sums(earlier: GroupedSums, later: GroupedSums) -> GroupedSums:
        validate_group_count(max(len(earlier.keys), len(later.keys)))
        return earlier.merge(later)

    validate_group_count(1)
    keys, sums, _ = population.rows.map_reduce(sum_block, merge_sums).sort_groups()
    if not keys:
        raise DataError("There are no rows of positive weight to average over.")
    with np.errstate(all="ignore"):
        means = np.split(sums[:, 1:] / sums[:, :1], np.cumsum(sizes)[:-1], axis=1)
    tables = [
        block.reshape(-1, *quantity.shape).transpose(2, 0, 1, 3).reshape(-1, quantity.shape[2])
        for quantity, block in zip(quantities, means, strict=True)
    ]
    if any(table[:, OUT_OF_RANGE].any() for table in tables):
        warn_out_of_range(first.model)
    dependence: AbsorbedDependence = "none"
    if population.is_conditional:
        dependence = "additive" if isinstance(first.distribution.link, Identity) else "nonlinear"
    results = [
        Linearization(
            table[:, VALUE], sparse.csr_array(table[:, GRADIENT]), False, table[:, SEPARATED], dependence
        )
        for table in tables
    ]
    return Averages(
        results, {name: [key[k] for key in keys] for k, name in enumerate(population.by)}, sums[:, 0]
    )


def warn_out_of_range(model: FittedModel) -> None:
    emit_warning(
        GLMWarning(
            f"Some results are NaN, because under the {model.link.name} link a mean that they depend on lies "
            f"outside the {model.family.name} family's range, {model.family.mean_domain}."
        )
    )
