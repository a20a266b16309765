"""The specification of a penalised fit, and its convergence test."""

import math
from dataclasses import dataclass

from glmform.arrays import Array
from glmform.design import DesignLayout
from glmform.models.model import Settings
from glmform.models.regularized.objective import RowLoss
from glmform.models.regularized.options import ElasticNet
from glmform.optimize import Iteration, ResponseTotals
from glmform.optimize.active_set import (
    HessianBuilder,
    SparseModel,
)
from glmform.optimize.newton import OBJECTIVE_ROUNDING, LineSearchResult, Status, Step
from glmform.optimize.penalized import PenalizedNewton
from glmform.penalties import ShiftedInformation

# On a path, the last Newton step is at most this many standard errors long, and lowers the objective by at
# most this fraction. That step is taken, which leaves a small fraction of its decrease as the error.
PATH_STEP_LENGTH = 4.0
PATH_TOLERANCE = 3e-4


@dataclass(frozen=True, eq=False)
class PathProblem:
    """What all the training sets of a penalised fit share. Arrays have an entry for each design column."""

    layout: DesignLayout
    loss: RowLoss
    options: ElasticNet
    settings: Settings
    totals: ResponseTotals
    is_free: Array
    """K by p: the coefficients that are parameters, and not aliased among the unpenalised ones."""
    is_penalized: Array
    term_indices: Array
    start: Array
    """p by K: the fit of the unpenalised terms to all rows, for centred columns."""
    deviance_scale: float
    """The size of the terms that cancel in the deviance."""
    barrier_scale: float = 0.0
    """If means can lie on a finite bound, the deviance per unit of weight at `start`; otherwise 0."""


@dataclass(kw_only=True)
class ProximalNewton(PenalizedNewton[ShiftedInformation[HessianBuilder]]):
    """Measures steps in standard errors, with the mean of the objective as the dispersion."""

    problem: PathProblem
    history: list[Iteration]

    def check_convergence(self, iterate: SparseModel, step: Step) -> Status:
        if not math.isfinite(decrease := step.predicted_decrease):
            return Status.FAILED
        objective = abs(iterate.objective) + self.estimate_rounding_error(iterate)
        dispersion = objective / self.problem.totals.observations
        self.history.append(Iteration(iterate.deviance, math.sqrt(decrease / (dispersion or 1)), 1.0))
        tolerance = min(self.tol**2 * dispersion, PATH_TOLERANCE * objective)
        is_converged = decrease <= tolerance + 1e-28 * self.problem.deviance_scale
        return Status.CONVERGED if is_converged else Status.RUNNING

    def search_line(self, iterate: SparseModel, step: Step) -> LineSearchResult[SparseModel] | None:
        if (result := super().search_line(iterate, step)) is not None:
            self.history[-1] = self.history[-1]._replace(fraction=result.step_size)
        return result

    def estimate_rounding_error(self, iterate: SparseModel) -> float:
        return OBJECTIVE_ROUNDING * (abs(iterate.objective) + 0.01 * self.problem.deviance_scale)
