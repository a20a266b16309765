"""The sign with which each separated coefficient diverges, by Farkas' lemma.

A coefficient diverges with one sign if it has that sign throughout the recession cone, which holds if and
only if it is a non-negative combination of the cone's rows. Non-negative least squares tests that.
"""

import numpy as np
from scipy import linalg, sparse
lazy from scipy.optimize import nnls

from glmform.arrays import Array
from glmform.linalg import ZERO_TOLERANCE
from glmform.optimize.recession_cone import RecessionCone, normalize_rows
from glmform.optimize.solution import Separation

# The budget of floating-point operations, a few seconds. An unproved sign is undetermined.
MAX_WORK = 4e9
MAX_ROUNDS = 200
SHORT_PROOF_ROUNDS = 4
SMALL_COUNT = 10
# The rounding error in the residual of a function that is a combination of the rows.
RESIDUAL_TOLERANCE = 1e-12


def describe_separation(cone: RecessionCone) -> Separation:
    """Return the coefficients that `cone` changes, and their limits."""
    span = sparse.csr_array(cone.span)
    columns = np.flatnonzero(np.diff(span.indptr))
    signs = np.sign(cone.direction[columns])
    is_proved = _SignSearch(cone, sparse.csr_array(span[columns] * signs[:, None])).prove_signs() & (
        signs != 0
    )
    limits = np.where(is_proved, signs, np.nan) * np.inf
    return Separation(columns, limits, cone.probes, cone.direction, cone.working_set.row_count)


class _SignSearch:
    """Decides which linear functions that are positive somewhere in the cone are negative nowhere in it."""

    def __init__(self, cone: RecessionCone, functions: sparse.csr_array) -> None:
        self.cone = cone
        self.rows, self.scales = cone.compute_coordinates()
        self.functions = normalize_rows(functions * self.scales)
        self.is_undecided = np.ones(functions.shape[0], dtype=bool)
        self.active_rows = np.zeros(0, dtype=np.intp)
        self.work = self.multipliers = 0.0

    def prove_signs(self) -> Array:
        # Most functions are duplicates, or equal one of the rows.
        hash_vector = np.random.default_rng(0).normal(size=len(self.scales))
        keys = (self.functions @ hash_vector).round(12)
        is_proved = np.isin(keys, (self.rows @ hash_vector).round(12))
        self.is_undecided &= ~is_proved
        self._refute_jointly()
        # The budget goes first to the columns that the most rows share, then to short proofs.
        distinct = np.unique(keys, return_index=True)[1]
        row_weights = (abs(self.functions) @ abs(self.rows).sum(axis=0))[distinct]
        distinct = distinct[np.argsort(-row_weights, kind="stable")]
        for candidates, rounds in (
            (distinct[:SMALL_COUNT], MAX_ROUNDS),
            (distinct, SHORT_PROOF_ROUNDS),
            (distinct, MAX_ROUNDS),
        ):
            for first in candidates:
                if self.is_undecided[first] and self.work < MAX_WORK:
                    is_duplicate = keys == keys[first]
                    is_proved[is_duplicate] = self._is_combination(
                        self.functions[[first]].toarray()[0], rounds
                    )
                    self.is_undecided &= ~is_proved
        return is_proved

    def _refute_jointly(self) -> None:
        """Find directions on which the undecided functions sum to a negative value, which decide many."""
        while (count := self.is_undecided.sum()) > SMALL_COUNT and self.work < MAX_WORK / 4:
            total = self.functions.T @ self.is_undecided
            self._is_combination(total / count, MAX_ROUNDS, MAX_WORK / 4)
            if self.is_undecided.sum() > count - 2:
                break

    def _is_combination(self, function: Array, rounds: int, max_work: float = MAX_WORK) -> bool:
        """Solve non-negative least squares on the active rows, adding the rows that its residual violates."""
        if len(self.active_rows) > SMALL_COUNT and np.count_nonzero(function) < len(function) / SMALL_COUNT:
            self.active_rows = self.active_rows[:0]  # A sparse function is likely to need few rows.
        norm = np.inf
        for _ in range(rounds):
            residual = self._compute_residual(function)
            previous, norm = norm, linalg.norm(residual)
            # A tiny residual that violated rows cannot reduce is rounding error from collinear columns.
            if norm < RESIDUAL_TOLERANCE * (1 + self.multipliers) or previous <= norm < ZERO_TOLERANCE:
                return True
            # The residual is a direction on which the function is negative. Test if it is in the cone.
            direction = residual / norm
            if not (self._activate_violated_rows(direction) or self._generate_violated_rows(direction)):
                self.is_undecided &= self.functions @ direction > -1e-6
                break
            if self.work > max_work:
                break
        return False

    def _compute_residual(self, function: Array) -> Array:
        if not len(self.active_rows):
            return -function
        rows = self.rows[self.active_rows]
        used_columns = np.unique(rows.indices)
        columns = rows[:, used_columns].toarray().T
        self.work += columns.size * min(columns.shape) + 1e6
        multipliers = nnls(columns, function[used_columns], maxiter=50 * sum(columns.shape))[0]
        self.multipliers = multipliers.sum()
        residual = rows.T @ multipliers - function
        if len(self.active_rows) > 3 * len(used_columns) or linalg.norm(residual) < ZERO_TOLERANCE:
            self.active_rows = self.active_rows[multipliers > ZERO_TOLERANCE]
        return residual

    def _activate_violated_rows(self, direction: Array) -> bool:
        margins = self.rows @ direction
        margins[self.active_rows] = 0
        most_violated = np.argsort(margins)[: 10 + min(len(self.active_rows), len(direction) // 2)]
        most_violated = most_violated[margins[most_violated] < -ZERO_TOLERANCE]
        self.active_rows = np.concatenate([self.active_rows, most_violated])
        return bool(len(most_violated))

    def _generate_violated_rows(self, direction: Array) -> bool:
        """Search all the rows, unless the working set already has every distinct one."""
        cone = self.cone
        if cone.working_set.is_complete:
            return False
        self.work += 200 * cone.problem.totals.rows + 1e7
        found = cone.find_smallest_margins(cone.span @ (self.scales * direction), -ZERO_TOLERANCE)
        violated = cone.compute_coordinates(found.rows[found.margins < 0], self.scales)[0]
        self.rows = sparse.vstack([self.rows, violated], format="csr")
        return self._activate_violated_rows(direction)
