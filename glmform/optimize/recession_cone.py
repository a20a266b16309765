"""Exact detection of separation by linear programming with constraint generation (Konis 2007).

A direction separates if it moves some rows towards their asymptotic bounds and changes no other row. Such
directions form the recession cone of the likelihood. Few rows determine the cone, so the linear program
has a working set of rows, and each pass adds those that its solution violates.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
lazy from scipy.optimize import linprog

from glmform.arrays import Array
from glmform.linalg import ZERO_TOLERANCE, find_nonorthogonal_rows
from glmform.linalg.null_space import compute_echelon_form, draw_combinations
from glmform.optimize.block import Block
from glmform.optimize.domain import MeanDomain
from glmform.optimize.problem import Problem
from glmform.optimize.rank import compute_column_norms, find_rank

MAX_ROUNDS = 100
MARGIN_TOLERANCE = 1e-13
# Up to this many directions are orthogonalized for the linear program; more are kept sparse.
MAX_DENSE_DIRECTIONS = 100


class WorkingSet(NamedTuple):
    """The distinct rows with the smallest margins along a direction, among those that the cone changes."""

    rows: sparse.csr_array
    keys: Array
    margins: Array
    row_count: int
    """The number of rows that the cone changes, including duplicates."""
    capacity: int

    @property
    def is_complete(self) -> bool:
        return len(self.keys) < self.capacity

    def merge(self, other: WorkingSet) -> WorkingSet:
        keys = np.concatenate([self.keys, other.keys])
        margins = np.concatenate([self.margins, other.margins])
        selected = _select_smallest_distinct(keys, margins, self.capacity)
        rows = sparse.vstack([self.rows, other.rows], format="csr")[selected]
        return WorkingSet(
            rows, keys[selected], margins[selected], self.row_count + other.row_count, self.capacity
        )


class RecessionCone:
    """The separating directions d: sparse vectors that span them, and working rows with rows @ d >= 0."""

    direction: Array
    """One direction that changes every separable row's linear predictor by at least 1."""
    working_set: WorkingSet

    def __init__(self, problem: Problem, span: sparse.csc_array, scales: Array) -> None:
        self.problem, self.span = problem, span
        self.rows = sparse.csr_array((0, span.shape[0]))
        self.probes = span @ draw_combinations(scales)

    def find_direction(self, initial_direction: Array) -> bool:
        """Reduce the span until one direction separates every row it changes. Return whether one does."""
        for _ in range(MAX_ROUNDS):
            self.working_set = self.find_smallest_margins(initial_direction, MARGIN_TOLERANCE)
            if not self.working_set.row_count:
                return False
            self.rows = sparse.vstack([self.rows, self.working_set.rows], format="csr")
            if self.working_set.margins.min() > 0:
                self.direction = initial_direction / self.working_set.margins.min()
                return True
            coordinates, scales = self.compute_coordinates()
            is_strict, point = _find_relative_interior_point(coordinates)
            initial_direction = self.span @ (scales * point)
            if not is_strict.all():
                self.span = _multiply_with_exact_zeros(
                    self.span, _compute_null_vectors(coordinates[~is_strict]) * scales[:, None]
                )
                if not self.span.shape[1]:
                    return False
                self.probes = self.span @ draw_combinations(self.compute_coordinates()[1])
        return False

    def find_smallest_margins(self, direction: Array, tolerance: float) -> WorkingSet:
        """Make one pass to find the rows with the smallest margins along `direction`."""
        capacity = 100 + 2 * self.span.shape[1]
        map_block = partial(
            _find_block_smallest_margins, self.problem.domain, self.probes, direction, tolerance, capacity
        )
        return self.problem.blocks.map_reduce(map_block, WorkingSet.merge)

    def compute_coordinates(
        self, rows: sparse.csr_array | None = None, scales: Array | None = None
    ) -> tuple[sparse.csr_array, Array]:
        """Return `rows` (by default the working rows) in scaled coordinates of the span, and the scales."""
        product = _multiply_with_exact_zeros(self.rows if rows is None else rows, self.span)
        if scales is None:
            # Geometric means, so that one extreme row does not dominate the scale.
            logs = sparse.csc_array(
                (np.log(abs(product.data)), product.indices, product.indptr), product.shape
            )
            scales = np.exp(-logs.sum(axis=0) / np.maximum(np.diff(product.indptr), 1))
        scaled = sparse.csr_array(product * scales)
        return normalize_rows(scaled[np.diff(scaled.indptr) > 0]), scales


def find_separation(
    problem: Problem, free: Array, find_candidates: Callable[[Block], Array], initial_direction: Array
) -> RecessionCone | None:
    """Return the largest cone that changes only candidate rows and no penalty, or None if it is empty."""
    null_space = find_rank(
        problem.blocks, problem.layout, free, lambda block: 1.0 - find_candidates(block), problem.penalties
    )[0]
    if not len(null_space.aliased):
        return None
    norms = compute_column_norms(problem.blocks, problem.layout)
    cone = RecessionCone(problem, null_space.vectors, 1 / (abs(null_space.vectors).T @ norms))
    return (
        cone
        if cone.find_direction(initial_direction - null_space.zero_aliased_coefficients(initial_direction))
        else None
    )


def allow_all_rows_to_diverge(problem: Problem) -> Problem:
    """Return the problem in which any row can tend to an asymptotic bound, as under a Gaussian likelihood."""
    relaxed = copy(problem)
    bounds = (
        bound._replace(mean=-np.inf if bound.is_upper else np.inf)
        for bound in problem.domain.asymptotic_bounds
    )
    relaxed.domain = replace(problem.domain, asymptotic_bounds=tuple(bounds))
    return relaxed


def _find_block_smallest_margins(
    domain: MeanDomain, probes: Array, direction: Array, tolerance: float, capacity: int, block: Block
) -> WorkingSet:
    matrix, signs = block.matrix.materialize_block(), domain.compute_divergence_signs(block.y)
    rows = np.flatnonzero(find_nonorthogonal_rows(matrix, probes) & (signs != 0))
    margins = (
        signs * matrix.multiply_coefficients(direction) - tolerance * matrix.multiply_absolute(direction)
    )[rows]
    keys = (signs * matrix.multiply_coefficients(probes[:, 0]))[rows]
    selected = _select_smallest_distinct(keys, margins, capacity)
    signed = sparse.csr_array(matrix.select_sparse_rows(rows[selected]) * signs[rows[selected], None])
    return WorkingSet(signed, keys[selected], margins[selected], len(rows), capacity)


def _select_smallest_distinct(keys: Array, margins: Array, capacity: int) -> Array:
    """Return the indices of the smallest margins, one for each key."""
    shortlist_size = 20 * capacity
    order = (
        np.argpartition(margins, shortlist_size)[:shortlist_size]
        if len(margins) > shortlist_size
        else np.arange(len(margins))
    )
    order = order[np.argsort(margins[order])]
    first_indices = np.unique(keys[order], return_index=True)[1]
    if len(first_indices) < capacity and len(order) < len(margins):
        order = np.argsort(margins)
        first_indices = np.unique(keys[order], return_index=True)[1]
    return order[np.sort(first_indices)[:capacity]]


def _multiply_with_exact_zeros(
    left: sparse.csr_array | sparse.csc_array, right: sparse.csc_array
) -> sparse.csc_array:
    """Return a sparse product in which entries that cancel to rounding error are exactly zero."""
    right = sparse.csc_array(right)
    product = left @ right
    product = sparse.csc_array(product * (abs(product) > ZERO_TOLERANCE * (abs(left) @ abs(right))))
    product.eliminate_zeros()
    return product


def normalize_rows(rows: sparse.csr_array) -> sparse.csr_array:
    """Return a sparse matrix with its rows scaled to unit norm."""
    return sparse.csr_array(rows * (1 / np.sqrt((rows * rows).sum(axis=1)).clip(1e-300))[:, None])


def _find_relative_interior_point(rows: sparse.csr_array) -> tuple[Array, Array]:
    """Maximize sum(t) subject to rows @ point >= t and 0 <= t <= 1, so t is 1 for each separable row."""
    count, width = rows.shape
    change = (
        _compute_whitening_transform(rows.toarray())
        if width <= MAX_DENSE_DIRECTIONS
        else sparse.eye_array(width)
    )
    # The stubs lack the sparse constraints that HiGHS accepts.
    result = linprog(  # type: ignore[call-overload]
        np.concatenate([np.zeros(width), -np.ones(count)]),
        A_ub=sparse.hstack([-normalize_rows(sparse.csr_array(rows @ change)), sparse.eye_array(count)]),
        b_ub=np.zeros(count),
        bounds=np.repeat([[-np.inf, np.inf], [0, 1]], [width, count], axis=0),
    )
    if result.x is None:
        return np.zeros(count, dtype=bool), np.zeros(width)
    return result.x[width:] > 0.5, change @ result.x[:width]


def _compute_whitening_transform(rows: Array) -> Array:
    """Return a change of variables that decorrelates columns, such as a timestamp and the intercept."""
    values, axes = np.linalg.svd(np.vstack([rows, np.zeros((rows.shape[1],) * 2)]), full_matrices=False)[1:]
    return axes.T / np.where(values > 1e-11 * values[0], values, np.inf)


def _compute_null_vectors(rows: sparse.csr_array) -> sparse.csc_array:
    """Return sparse vectors that span the null space of `rows`."""
    is_used = np.diff(sparse.csc_array(rows).indptr) > 0
    units = sparse.eye_array(len(is_used), format="csc")
    triangle = np.linalg.qr(rows[:, is_used].toarray(), mode="r")
    inner = compute_echelon_form(linalg.null_space(triangle, rcond=1e-11))[1]
    return sparse.hstack([units[:, ~is_used], units[:, is_used] @ sparse.csc_array(inner)], format="csc")
