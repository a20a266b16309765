"""Limited-memory BFGS steps (Nocedal and Wright 2006, section 7.2), from an approximate Hessian."""

import math
from collections.abc import Callable

import numpy as np

from glmform.arrays import Array
from glmform.optimize.evaluator import Iterate
from glmform.optimize.newton import Step

MAX_PAIRS = 10
# Only steps shorter than about ten standard errors describe the local curvature.
MAX_SQUARED_DECREMENT = 100.0

type CurvaturePair = tuple[Array, Array]
"""A change of the coefficients, and the change of minus the score that it caused."""


class LbfgsSolver:
    """A `SubproblemSolver` whose initial matrix is each iterate's approximate Hessian.

    The `fixed_columns` are part of that Hessian, and the step is projected so that it is zero in them.
    """

    def __init__(self, fixed_columns: Array) -> None:
        self.fixed_columns = fixed_columns
        self.squared_decrement = math.inf
        self.previous: Iterate | None = None
        self.pairs: list[CurvaturePair] = []

    def compute_step(self, iterate: Iterate) -> Step:
        self._update_pairs(iterate)
        change = _apply_inverse_hessian(self.pairs, iterate.score, self._build_initial_solver(iterate))
        self.squared_decrement = float(iterate.score @ change)
        if self.pairs and not self.squared_decrement > 0:
            self.previous = None
            return self.compute_step(iterate)
        return Step(change, self.squared_decrement)

    def _update_pairs(self, iterate: Iterate) -> None:
        previous, self.previous = self.previous, iterate
        if previous is None or not previous.basis.has_same_columns(iterate.basis):
            self.pairs = []
            return
        coefficient_change, gradient_change = iterate.coef - previous.coef, previous.score - iterate.score
        is_usable = (
            coefficient_change @ gradient_change > 0 and self.squared_decrement < MAX_SQUARED_DECREMENT
        )
        self.pairs = [*self.pairs, (coefficient_change, gradient_change)][-MAX_PAIRS:] if is_usable else []

    def _build_initial_solver(self, iterate: Iterate) -> Callable[[Array], Array]:
        factorization = iterate.step_factorization or iterate.factorization
        if not len(self.fixed_columns):
            return factorization.solve
        unit_rows = np.zeros((len(self.fixed_columns), len(iterate.basis.directions)))
        unit_rows[np.arange(len(self.fixed_columns)), self.fixed_columns] = 1
        normals = np.linalg.qr(factorization.whiten(iterate.basis.extend_rows(unit_rows).T))[0]

        def solve_projected(vector: Array) -> Array:
            whitened = factorization.whiten(vector)
            return factorization.unwhiten(whitened - normals @ (whitened @ normals))

        return solve_projected


def _apply_inverse_hessian(
    pairs: list[CurvaturePair], vector: Array, solve_initial: Callable[[Array], Array]
) -> Array:
    """The two-loop recursion."""
    if not pairs:
        return solve_initial(vector)
    coefficient_change, gradient_change = pairs[-1]
    curvature = coefficient_change @ gradient_change
    alpha = (coefficient_change @ vector) / curvature
    result = _apply_inverse_hessian(pairs[:-1], vector - alpha * gradient_change, solve_initial)
    return result + coefficient_change * (alpha - (gradient_change @ result) / curvature)
