"""Least-distance programming: the vector of minimum norm that satisfies linear inequalities.

See Lawson and Hanson (1974), Solving Least Squares Problems, chapter 23.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg
lazy from scipy.optimize import nnls

from glmform.arrays import Array

# With more absorbed levels than this, a dense program over all of them is too slow.
DENSE_LEVELS = 200
# A level that changes its binding row this often is left to the dense program, which ends any cycle.
MAX_CHANGES = 12
TIE_TOLERANCE = 1e-13


class Normals(NamedTuple):
    """Constraint rows with at most one nonzero among their first `levels` entries (the absorbed factor)."""

    levels: int
    level: Array
    level_entries: Array
    """Each row's entry at its level."""
    dense: Array

    def multiply_vector(self, vector: Array) -> Array:
        product = self.dense @ vector[self.levels :]
        return product + self.level_entries * vector[self.level] if self.levels else product


def solve_least_distance(normals: Normals, lower_bounds: Array) -> Array | None:
    """Return the v of minimum norm with normals @ v >= lower_bounds, or None if that is infeasible."""
    if normals.levels > DENSE_LEVELS:
        return _LevelElimination(normals, lower_bounds).solve() if np.isfinite(lower_bounds).all() else None
    level_entries = (np.arange(normals.levels)[:, None] == normals.level) * normals.level_entries
    return _solve_dual(np.vstack([level_entries, normals.dense.T]), lower_bounds)


def _solve_dual(normals: Array, lower_bounds: Array) -> Array | None:
    """Solve the dual problem, which is non-negative least squares."""
    norms = np.maximum(np.linalg.norm(normals, axis=0), np.finfo(float).tiny)
    violations = lower_bounds / norms
    scale = violations.max(initial=0)
    if scale <= 0:
        return np.zeros(len(normals))
    dual, target = np.vstack([normals / norms, violations / scale]), np.zeros(len(normals) + 1)
    target[-1] = 1
    if not np.isfinite(dual).all():
        return None
    residual = dual @ nnls(dual, target, maxiter=50 * sum(dual.shape))[0] - target
    return residual[:-1] * (-scale / residual[-1]) if residual[-1] < -1e-14 else None


class _LevelElimination:
    """An active-set method that eliminates each level's entry, which its most violated row determines."""

    def __init__(self, normals: Normals, lower_bounds: Array) -> None:
        levels, self.level, self.level_entries, self.dense = normals
        self.lower_bounds = lower_bounds
        self.binding = np.full(levels, -1)
        self.changes = np.zeros(levels, dtype=int)

    def solve(self) -> Array | None:
        self._update_binding_rows(np.zeros(len(self.binding) + self.dense.shape[1]))
        while (vector := self._solve_reduced_problem()) is not None and self._update_binding_rows(vector):
            pass
        return vector

    def _update_binding_rows(self, vector: Array) -> bool:
        """Bind each level that is not optimal at `vector` to its most violated row. Return whether any is."""
        count, level = len(self.binding), self.level
        violations = self.lower_bounds - self.dense @ vector[count:]
        rounding = TIE_TOLERANCE * (abs(self.lower_bounds) + abs(self.dense) @ abs(vector[count:]))
        level_terms, has_level = self.level_entries * vector[level], self.level_entries != 0
        needs_update = (violations - level_terms > rounding) | (
            (self.binding[level] == np.arange(len(level))) & (violations < -rounding)
        )
        updated_levels = np.unique(level[needs_update & has_level & (self.changes[level] < MAX_CHANGES)])
        rows = np.flatnonzero(has_level & (violations > 0) & np.isin(level, updated_levels))
        rows = rows[np.argsort(-violations[rows] / abs(self.level_entries[rows]))]
        violated_levels, first_indices = np.unique(level[rows], return_index=True)
        self.binding[updated_levels] = -1
        self.binding[violated_levels] = rows[first_indices]
        self.changes[updated_levels] += 1
        self.binding[self.changes >= MAX_CHANGES] = -1
        return bool(len(updated_levels))

    def _solve_reduced_problem(self) -> Array | None:
        """Solve with the binding rows as equations, ignoring the other rows of their levels."""
        binding_rows, explicit_levels = (
            self.binding[self.binding >= 0],
            np.flatnonzero(self.changes >= MAX_CHANGES),
        )
        slopes, targets = (
            self.dense[binding_rows] / self.level_entries[binding_rows, None],
            self.lower_bounds[binding_rows] / self.level_entries[binding_rows],
        )
        # The squared length, |dense|^2 + |targets - slopes dense|^2, is |R dense - center|^2 + a constant.
        q, triangle = np.linalg.qr(np.vstack([slopes, np.eye(slopes.shape[1])]))
        center = targets @ q[: len(binding_rows)]
        rows = (self.level_entries == 0) | (self.changes[self.level] >= MAX_CHANGES)
        normals = linalg.solve_triangular(triangle, self.dense[rows].T, trans="T", check_finite=False)
        level_entries = (explicit_levels[:, None] == self.level[rows]) * self.level_entries[rows]
        solution = _solve_dual(
            np.vstack([level_entries, normals]), self.lower_bounds[rows] - center @ normals
        )
        if solution is None:
            return None
        dense = linalg.solve_triangular(
            triangle, center + solution[len(explicit_levels) :], check_finite=False
        )
        entries = np.zeros(len(self.binding))
        entries[explicit_levels], entries[self.level[binding_rows]] = (
            solution[: len(explicit_levels)],
            targets - slopes @ dense,
        )
        return np.concatenate([entries, dense])
