"""Penalized maximum likelihood by (proximal) Newton's method, for any structure of the information.

The objective is the deviance plus a `Penalty`, and a `SubproblemSolver` computes the step. The line search
compares values of the whole objective, so the penalty need not be smooth (Lee, Sun and Saunders 2014,
Proximal Newton-type methods for minimizing composite functions).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from glmform.arrays import Array
from glmform.linalg.spectral import decompose_equilibrated
from glmform.optimize.newton import (
    NewtonMethod,
    OptimizeResult,
    Status,
    Step,
    SubproblemSolver,
    minimize_objective,
)
from glmform.penalties import Penalty

MIN_RELATIVE_EIGENVALUE = 1e-10


@dataclass(slots=True)
class QuadraticModel[InformationT]:
    """The objective at `coef + d`, to second order: objective - 2 score'd + d' information d."""

    coef: Array
    deviance: float
    """Minus twice the log-likelihood, up to a constant."""
    score: Array
    information: InformationT
    """In the form that the `SubproblemSolver` takes: a matrix, its blocks, or only the row weights."""
    penalty: float = 0.0

    @property
    def objective(self) -> float:
        return self.deviance + self.penalty


@dataclass(slots=True)
class PenalizedNewton[InformationT](NewtonMethod[QuadraticModel[InformationT]]):
    """Newton's method composed of a likelihood, a subproblem solver and an optional penalty."""

    evaluate_likelihood: Callable[[Array], QuadraticModel[InformationT] | None]
    """Returns the unpenalized model at the given coefficients, or None where they are invalid."""
    solver: SubproblemSolver[QuadraticModel[InformationT]]
    penalty: Penalty[InformationT] | None = None
    tol: float = 1e-6
    """The length of the last step, in standard errors at a dispersion of 1."""

    def minimize_from(
        self, start: Array, max_iter: int = 100
    ) -> OptimizeResult[QuadraticModel[InformationT]] | None:
        """Run the loop from the coefficients `start`. Return None if they are invalid."""
        iterate = self.evaluate_objective(start)
        return None if iterate is None else minimize_objective(self, iterate, max_iter)

    def evaluate_objective(
        self, coef: Array, max_objective: float = math.inf
    ) -> QuadraticModel[InformationT] | None:
        """Return the penalized model at `coef`, or None if it is invalid or above `max_objective`."""
        model = self.evaluate_likelihood(coef)
        if model is None or not math.isfinite(model.deviance):
            return None
        if self.penalty is not None:
            model.penalty = self.penalty.compute_value(coef, model.information)
            if not model.objective <= max_objective:
                return None
            model.score, model.information = self.penalty.add_derivatives(
                coef, model.score, model.information
            )
        return model

    def compute_derivatives(
        self, origin: QuadraticModel[InformationT], change: Array, max_objective: float
    ) -> QuadraticModel[InformationT] | None:
        return self.evaluate_objective(origin.coef + change, max_objective)

    def compute_step(self, iterate: QuadraticModel[InformationT]) -> Step:
        return self.solver.compute_step(iterate)

    def check_convergence(self, iterate: QuadraticModel[InformationT], step: Step) -> Status:
        if not math.isfinite(step.predicted_decrease):
            return Status.FAILED
        return Status.CONVERGED if abs(step.predicted_decrease) <= self.tol**2 else Status.RUNNING


class DenseSolver:
    """Solves the Newton equations for a dense information matrix, which may be indefinite or singular."""

    def compute_step(self, iterate: QuadraticModel[Array]) -> Step:
        information, score = iterate.information, iterate.score
        if not len(score):
            return Step(score, 0.0)
        if not np.isfinite(information).all():
            return Step(np.zeros_like(score), math.nan)
        _, change, has_failed = lapack.dposv(information, score)
        if has_failed:
            change = _solve_modified_system(information, score)
        return Step(change, float(score @ change))


def _solve_modified_system(information: Array, score: Array) -> Array:
    """Equilibrate, then replace each eigenvalue by its magnitude (Nocedal and Wright, section 3.4)."""
    eigenvalues, eigenvectors, scales = decompose_equilibrated(information)
    eigenvalues = np.maximum(abs(eigenvalues), MIN_RELATIVE_EIGENVALUE)
    return eigenvectors @ (score / scales @ eigenvectors / eigenvalues) / scales
