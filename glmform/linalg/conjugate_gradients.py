"""Preconditioned conjugate gradients for several right sides (Saad 2003, algorithm 9.1)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from glmform.arrays import Array

type Operator = Callable[[Array], Array]


class IterativeSolution(NamedTuple):
    """The last iterate, with a column for each right side."""

    vectors: Array
    converged: bool


def solve_conjugate_gradients(
    multiply: Operator, precondition: Operator, right_sides: Array, thresholds: Array, max_iter: int
) -> IterativeSolution:
    """Solve A x = b from x = 0, until r' M^-1 r is at most each column's threshold for the residual r.

    A may be semidefinite if the equations are consistent. Nonpositive curvature ends a column's iterations,
    because only rounding error remains in its residual.
    """
    solution, columns = np.zeros_like(right_sides), np.arange(right_sides.shape[1])
    residuals, directions = right_sides, precondition(right_sides)
    norms = multiply_columns(residuals, directions)
    for _ in range(max_iter):
        if not (is_pending := norms > thresholds[columns]).all():
            columns, norms = columns[is_pending], norms[is_pending]
            residuals, directions = residuals[:, is_pending], directions[:, is_pending]
        if not len(columns):
            break
        products = multiply(directions)
        curvatures = multiply_columns(directions, products)
        step_sizes = norms / np.where(curvatures > 0, curvatures, np.inf)
        solution[:, columns] += step_sizes * directions
        residuals = residuals - step_sizes * products
        preconditioned, previous_norms = precondition(residuals), norms
        norms = multiply_columns(residuals, preconditioned) * (curvatures > 0)
        directions = preconditioned + norms / previous_norms * directions
    return IterativeSolution(solution, bool((norms <= thresholds[columns]).all()))


def multiply_columns(first: Array, second: Array) -> Array:
    """Return the inner product of each column of `first` with the same column of `second`."""
    return np.einsum("ij,ij->j", first, second)
