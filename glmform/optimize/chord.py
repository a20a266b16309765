"""The chord method: Newton's method with a fixed Hessian (Kelley 1995, section 5.4).

It refits a model with some coefficients fixed, using the full fit's information. X'WX is most of the cost
of a pass, and with many rows it changes little between neighbouring models.
"""

import math
from typing import NamedTuple

import numpy as np

from glmform.arrays import Array
from glmform.linalg import Basis, Covariance
from glmform.optimize.derivatives import EvaluationRequest, HessianKind
from glmform.optimize.newton import LineSearchResult, NewtonMethod, Status, Step, minimize_objective
from glmform.optimize.penalized import QuadraticModel
from glmform.optimize.problem import Problem
from glmform.threads import limit_blas_threads

# Fixing more columns than this costs more than a new X'WX.
MAX_FIXED_COLUMNS = 300
# With fewer rows, interpreter overhead dominates the cost of a pass.
MIN_ROW_COUNT = 2000
# The predicted decrease of the scaled deviance at convergence. It is subtracted from the result.
DECREASE_TOLERANCE = 1e-8
# The method is abandoned unless each predicted decrease is below this fraction of the previous one.
MAX_CONTRACTION = 0.1


class RestrictedMinimum(NamedTuple):
    """What a test or a profile needs of a refit."""

    coef: Array
    objective: float
    converged: bool = True


class FixedHessianSolver:
    """Solves with a full fit's inverse information V, subject to zeros in the `fixed_columns` S."""

    def __init__(self, inverse_information: Covariance, fixed_columns: Array) -> None:
        self.inverse_information, self.fixed_columns = inverse_information, fixed_columns
        root = inverse_information.root[fixed_columns]
        self.fixed_block = root @ root.T + np.diag(inverse_information.diagonal[fixed_columns])

    def project_vector(self, vector: Array) -> Array:
        """Return v - V[:, S] V[S, S]^-1 v[S], the nearest vector to v that is zero on S."""
        multipliers = np.zeros(len(vector))
        try:
            multipliers[self.fixed_columns] = np.linalg.solve(self.fixed_block, vector[self.fixed_columns])
        except np.linalg.LinAlgError:
            multipliers[self.fixed_columns] = math.nan
        projected = vector - self.inverse_information.multiply_vectors(multipliers)
        projected[self.fixed_columns] = 0
        return projected

    @np.errstate(all="ignore")
    def minimize_deviance(self, problem: Problem, columns: Array, start: Array) -> RestrictedMinimum | None:
        """Refit a `problem` that has these `columns` of the full fit. Return None unless that is fast.

        The full fit must be an unpenalized interior maximum of full rank.
        """
        if problem.totals.rows < MIN_ROW_COUNT:
            return None
        method = _ChordMethod(problem, self, columns)
        with limit_blas_threads():
            first = method.evaluate_coefficients(start)
            if first is None:
                return None
            last, step, _ = minimize_objective(method, first, problem.max_iter)
        if step is None:
            return None
        return RestrictedMinimum(last.coef + step.change, last.deviance - step.predicted_decrease)


class _ChordMethod(NewtonMethod[QuadraticModel[None]]):
    def __init__(self, problem: Problem, solver: FixedHessianSolver, columns: Array) -> None:
        self.problem, self.solver, self.columns = problem, solver, columns
        self.basis = Basis.from_mask(np.ones(len(columns), dtype=bool))
        self.previous_decrease = math.inf

    def evaluate_coefficients(self, coef: Array) -> QuadraticModel[None] | None:
        request = EvaluationRequest(self.problem.domain, self.basis, coef, HessianKind.EXPECTED, False)
        sums = request.compute_sums(self.problem)
        if not sums.is_valid or sums.has_active_constraint:
            return None
        return QuadraticModel(coef, sums.deviance, sums.assemble_score(self.problem.layout), None)

    def compute_derivatives(
        self, origin: QuadraticModel[None], change: Array, max_objective: float
    ) -> QuadraticModel[None] | None:
        return self.evaluate_coefficients(origin.coef + change)

    def compute_step(self, iterate: QuadraticModel[None]) -> Step:
        inverse_information = self.solver.inverse_information
        score = np.zeros(len(inverse_information.diagonal))
        score[self.columns] = iterate.score
        score[self.solver.fixed_columns] = 0
        change = self.solver.project_vector(inverse_information.multiply_vectors(score))
        return Step(change[self.columns], float(score @ change))

    def check_convergence(self, iterate: QuadraticModel[None], step: Step) -> Status:
        if not 0 <= step.predicted_decrease < MAX_CONTRACTION * self.previous_decrease:
            return Status.FAILED
        self.previous_decrease = step.predicted_decrease
        tolerance = DECREASE_TOLERANCE * self.problem.estimate_step_dispersion(iterate.deviance)
        return Status.CONVERGED if step.predicted_decrease <= tolerance else Status.RUNNING

    def search_line(
        self, iterate: QuadraticModel[None], step: Step
    ) -> LineSearchResult[QuadraticModel[None]] | None:
        """Take the full step. The contraction test takes the role of the Armijo condition."""
        trial = self.compute_derivatives(iterate, step.change, math.inf)
        return None if trial is None else LineSearchResult(trial, 1.0)
