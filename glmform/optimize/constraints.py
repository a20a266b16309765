"""Constraint generation for links that can leave the domain of the mean, such as the binomial's log.

A pass reports the rows that a trial step took beyond a finite bound. They become linear inequality
constraints on the step, which then moves along the boundary, where step halving would stall.
"""

from dataclasses import dataclass

import numpy as np

from glmform.arrays import Array
from glmform.design import Matrix
from glmform.linalg import Basis, Cholesky
from glmform.linalg.least_distance import solve_least_distance
from glmform.optimize.block import Block
from glmform.optimize.domain import BOUND_MARGIN, DomainBound, MeanDomain

# The number of violated rows to examine for each level of an absorbed factor.
ROWS_PER_LEVEL = 8
# A constraint is active within this multiple of its margin.
ACTIVE_MARGIN_MULTIPLE = 1.01
# The fraction-to-the-boundary rule: a row with an infinite deviance at a bound retains this much slack.
MAX_RETAINED_FRACTION = 0.1
# Any other row steps onto the bound from this slack, relative to that of a typical row.
FINAL_RELATIVE_SLACK = 1e-5


@dataclass(slots=True)
class Constraints:
    """Rows whose slack to a finite bound, `x'coef + constants`, must not be negative."""

    dense_columns: Array
    """The columns of X outside the absorbed factor."""
    rows: Array
    """The entries in those columns."""
    levels: Array
    entries: Array
    """Each row's column in the absorbed factor, and its entry there. Both are zero if it has none."""
    constants: Array
    is_attainable: Array
    """Whether the row's deviance is finite on the bound."""
    slack_scales: Array
    """The slack of a typical row to the same bound."""
    slacks: Array
    """The slack at which the violation was found."""

    @staticmethod
    def merge(first: Constraints | None, second: Constraints | None) -> Constraints | None:
        """Return the most violated rows of two blocks."""
        return first.append_rows(second).select_most_violated() if first and second else first or second

    def append_rows(self, other: Constraints) -> Constraints:
        pairs = zip(self._get_row_arrays(), other._get_row_arrays(), strict=True)
        return Constraints(self.dense_columns, *map(np.concatenate, pairs))

    def select_most_violated(self) -> Constraints:
        """Return the most violated rows overall, and the most violated row of each absorbed level."""
        order = np.argsort(self.slacks)
        by_level = order[np.unique(self.levels[order], return_index=True)[1]]
        rows = np.union1d(_find_smallest_slacks(self.slacks, len(self.dense_columns)), by_level)
        return Constraints(self.dense_columns, *(values[rows] for values in self._get_row_arrays()))

    def compute_slacks(self, basis: Basis, coef: Array) -> Array:
        columns, rows = self._express_in_basis(basis)
        level_terms = self.entries * coef[self.levels] if len(coef) else 0.0  # A null model has no columns.
        return rows @ coef[columns] + level_terms + self.constants

    def compute_min_changes(self, basis: Basis, coef: Array, retained_fraction: float) -> Array:
        """Return lower bounds on the slacks' changes, under which attainable rows retain that fraction."""
        attainable_fraction = min(retained_fraction, MAX_RETAINED_FRACTION)
        retained = np.where(self.is_attainable, attainable_fraction, MAX_RETAINED_FRACTION)
        slacks = self.compute_slacks(basis, coef).clip(0)
        retained[self.is_attainable & (retained * slacks < FINAL_RELATIVE_SLACK * self.slack_scales)] = 0
        return (retained - 1) * slacks

    def has_active_row(self, basis: Basis, coef: Array) -> bool:
        """Return whether a constraint is active, which rounding error in eta can hide from a pass."""
        is_zero = abs(self.compute_slacks(basis, coef)) < 1e-3 * BOUND_MARGIN * self.slack_scales
        return bool((self.is_attainable & is_zero).any())

    def project_step(
        self, basis: Basis, factorization: Cholesky, whitened_step: Array, min_changes: Array
    ) -> Array | None:
        """Return the nearest whitened step that changes the slacks by at least `min_changes`, if any."""
        columns, rows = self._express_in_basis(basis)
        dense_rows = rows[:, columns.searchsorted(factorization.dense_indices)]
        normals = factorization.whiten_rows(self.levels, self.entries, dense_rows)
        correction = solve_least_distance(normals, min_changes - normals.multiply_vector(whitened_step))
        return None if correction is None else whitened_step + correction

    def _get_row_arrays(self) -> tuple[Array, ...]:
        return (
            self.rows,
            self.levels,
            self.entries,
            self.constants,
            self.is_attainable,
            self.slack_scales,
            self.slacks,
        )

    def _express_in_basis(self, basis: Basis) -> tuple[Array, Array]:
        """Return the dense columns followed by the derived ones, and the rows' entries in them."""
        if not len(basis.source_columns):
            return self.dense_columns, self.rows
        directions = basis.directions.astype(np.longdouble)
        derived = self.rows @ directions[self.dense_columns] + self.entries[:, None] * directions[self.levels]
        columns = np.concatenate([self.dense_columns, np.arange(len(directions), len(basis.active))])
        return columns, np.hstack([self.rows, derived], dtype=float)


def project_onto_bounds(domain: MeanDomain, block: Block, matrix: Matrix, eta: Array) -> Constraints | None:
    """Move `eta` to at least its margin inside each finite bound, in place. Return the violated rows."""
    constraints = None
    for bound in domain.finite_bounds:
        slacks, slack_scale = (eta - bound.eta) * bound.inward, domain.get_slack_scale(bound)
        near = np.flatnonzero(slacks < BOUND_MARGIN * slack_scale)
        if not len(near):
            continue
        margins = domain.compute_margins(bound, block.y[near])
        eta[near] = bound.eta + bound.inward * np.maximum(slacks[near], margins)
        violated = np.flatnonzero(slacks[near] <= -margins)
        if len(violated):
            is_attainable = margins[violated] > 0
            found = _build_constraints(
                block, matrix, bound, slack_scale, near[violated], slacks, is_attainable
            )
            constraints = Constraints.merge(constraints, found)
    return constraints


def _build_constraints(
    block: Block,
    matrix: Matrix,
    bound: DomainBound,
    slack_scale: float,
    violated: Array,
    slacks: Array,
    is_attainable: Array,
) -> Constraints:
    """Return the constraints of the rows in `violated` that have the smallest slacks."""
    absorbed = matrix.layout.absorbed_columns
    dense_columns = np.delete(np.arange(matrix.layout.width), absorbed)
    selected = _find_smallest_slacks(slacks[violated], len(dense_columns), ROWS_PER_LEVEL * len(absorbed))
    rows = violated[selected]
    x, levels, entries = matrix.select_sparse_rows(rows), np.zeros(len(rows), np.intp), np.zeros(len(rows))
    if len(absorbed):
        indices, columns = x[:, absorbed].nonzero()
        x, levels[indices], entries[indices] = x[:, dense_columns], absorbed[columns], bound.inward
    offsets = np.zeros(len(rows)) if block.offset is None else block.offset[rows]
    constraints = Constraints(
        dense_columns,
        bound.inward * x.toarray(),
        levels,
        entries,
        bound.inward * (offsets - bound.eta),
        is_attainable[selected],
        np.full(len(rows), slack_scale),
        slacks[rows],
    )
    return constraints.select_most_violated() if len(absorbed) else constraints


def find_active_rows(domain: MeanDomain, bound: DomainBound, y: Array, eta: Array) -> Array:
    """Return the indices of the rows that are on a finite `bound`."""
    slacks = (eta - bound.eta) * bound.inward
    near = np.flatnonzero(slacks < ACTIVE_MARGIN_MULTIPLE * BOUND_MARGIN * domain.get_slack_scale(bound))
    if not len(near):
        return near
    return near[slacks[near] < ACTIVE_MARGIN_MULTIPLE * domain.compute_margins(bound, y[near])]


def find_rows_on_bounds(domain: MeanDomain, y: Array, eta: Array) -> Array:
    """Return the mask of the rows that are on any finite bound."""
    is_active = np.zeros(len(y), dtype=bool)
    for bound in domain.finite_bounds:
        is_active[find_active_rows(domain, bound, y, eta)] = True
    return is_active


def _find_smallest_slacks(slacks: Array, width: int, extra_count: int = 0) -> Array:
    """Return the indices of the smallest distinct slacks. At most `width` constraints determine a maximum."""
    return np.unique(slacks, return_index=True)[1][: 20 + min(width, 1000) + extra_count]
