"""Newton equations on an active set: by Cholesky's method, or by conjugate gradients without a matrix."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple, Protocol

import numpy as np
from scipy.linalg import lapack

from glmform.arrays import Array
from glmform.linalg.conjugate_gradients import solve_conjugate_gradients

# Relative to the diagonal. Indicators of every level, or more columns than rows, make the Hessian singular.
DAMPING = 1e-11
MAX_CONJUGATE_GRADIENT_ITERATIONS = 500
TRACE_SAMPLE_COUNT = 10

type ConstrainedSolver = Callable[[Array, Array], Array]
"""From a mask of fixed coefficients and their changes, to the Newton step that has those changes."""


class Curvature(NamedTuple):
    """A penalty's Hessian: a diagonal, minus v_g v_g' for each group g if there are `groups`."""

    diagonal: Array
    groups: Array | None = None
    vectors: Array = np.empty(0)


class Hessian(Protocol):
    """A positive semidefinite information matrix on a working set."""

    residual_tolerance: ClassVar[float]
    """The relative residual to which a subproblem is worth solving."""

    @property
    def diagonal(self) -> Array: ...

    def multiply_vector(self, vector: Array, /) -> Array: ...

    def build_solver(self, is_active: Array, curvature: Curvature, residual: Array) -> ConstrainedSolver:
        """Prepare to solve (H + curvature) d = residual in the active coefficients. The others get 0."""

    def compute_hat_trace(self, curvature: Curvature) -> float:
        """Return the trace of (H + curvature)^-1 H."""


@dataclass(frozen=True, eq=False)
class DenseHessian:
    """A float32 or float64 matrix. Fixing coefficients reuses the factorization, by a Schur complement."""

    matrix: Array

    residual_tolerance: ClassVar[float] = 3e-2

    @property
    def diagonal(self) -> Array:
        return self.matrix.diagonal()

    def multiply_vector(self, vector: Array, /) -> Array:
        return self.matrix.dot(vector.astype(self.matrix.dtype, copy=False))

    def build_solver(self, is_active: Array, curvature: Curvature, residual: Array) -> ConstrainedSolver:
        active = np.flatnonzero(is_active)
        factorization = self._factorize(active, curvature)
        potrs = lapack.get_lapack_funcs("potrs", (factorization,))
        free_step = potrs(factorization, residual[active], lower=True)[0]

        def solve_equations(is_fixed: Array, fixed_changes: Array) -> Array:
            change, fixed = np.zeros(len(residual)), np.flatnonzero(is_fixed[active])
            change[active] = free_step
            if len(fixed):
                units = np.zeros((len(active), len(fixed)), factorization.dtype, order="F")
                units[fixed, np.arange(len(fixed))] = 1
                columns = potrs(factorization, units, lower=True, overwrite_b=True)[0]
                multipliers = lapack.dgesv(columns[fixed], (fixed_changes - change)[active[fixed]])[2]
                change[active] += columns @ multipliers
            return np.where(is_fixed, fixed_changes, change)

        return solve_equations

    def compute_hat_trace(self, curvature: Curvature) -> float:
        factorization = self._factorize(np.arange(len(self.matrix)), curvature)
        return float(lapack.dpotrs(factorization, self.matrix, lower=True)[0].trace())

    def _factorize(self, active: Array, curvature: Curvature) -> Array:
        potrf = lapack.get_lapack_funcs("potrf", (self.matrix,))
        for damping in DAMPING * 100.0 ** np.arange(7):
            matrix = self.matrix.take(active, axis=0).take(active, axis=1)
            if curvature.groups is not None:
                groups, vectors = curvature.groups[active], curvature.vectors[active]
                matrix -= (groups == groups[:, None]) * vectors * vectors[:, None]
            diagonal = matrix.reshape(-1)[:: len(active) + 1]
            diagonal += curvature.diagonal[active]
            diagonal += damping * diagonal + np.finfo(matrix.dtype).tiny
            factorization, has_failed = potrf(matrix.T, lower=True, clean=False, overwrite_a=True)
            if not has_failed:
                break
        return factorization


@dataclass(frozen=True, eq=False)
class OperatorHessian:
    """A matrix that is known by its products. Conjugate gradients use its diagonal as the preconditioner."""

    multiply: Callable[[Array], Array]
    diagonal: Array

    residual_tolerance: ClassVar[float] = 1e-2

    def multiply_vector(self, vector: Array, /) -> Array:
        return self.multiply(vector)

    def build_solver(self, is_active: Array, curvature: Curvature, residual: Array) -> ConstrainedSolver:
        shift = curvature.diagonal + DAMPING * self.diagonal + np.finfo(float).tiny
        preconditioner = is_active / (self.diagonal + shift)
        target = (self.residual_tolerance / 2) ** 2 * (residual @ (preconditioner * residual))

        def multiply_shifted(column: Array) -> Array:
            vector = column[:, 0]
            product = self.multiply(vector) + shift * vector
            if (groups := curvature.groups) is not None:
                product -= curvature.vectors * np.bincount(groups, curvature.vectors * vector)[groups]
            return product[:, None]

        def solve_equations(is_fixed: Array, fixed_changes: Array) -> Array:
            start = np.where(is_fixed, fixed_changes, 0.0)[:, None]
            remainder = residual[:, None] - (multiply_shifted(start) if start.any() else 0.0)
            precondition = partial(
                np.multiply, (preconditioner * ~is_fixed)[:, None]
            )  # 0 keeps an entry fixed.
            solution = solve_conjugate_gradients(
                multiply_shifted,
                precondition,
                remainder,
                np.array([target]),
                MAX_CONJUGATE_GRADIENT_ITERATIONS,
            )
            return (start + solution.vectors)[:, 0]

        return solve_equations

    def compute_hat_trace(self, curvature: Curvature) -> float:
        """Hutchinson's (1990) estimate from seeded random signs, or without curvature the dimension."""
        size, total = len(self.diagonal), 0.0
        if not curvature.diagonal.any():
            return float(size)
        is_active, scales = np.ones(size, dtype=bool), np.sqrt(self.diagonal + curvature.diagonal)
        for signs in np.random.default_rng(0).choice([-1.0, 1.0], (TRACE_SAMPLE_COUNT, size)):
            solve = self.build_solver(is_active, curvature, self.multiply(signs / scales))
            total += (signs * scales) @ solve(~is_active, signs)
        return float(total) / TRACE_SAMPLE_COUNT
