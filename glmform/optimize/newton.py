"""Newton's method with a backtracking line search: the one optimization loop of the package.

The loop knows nothing about models. A subclass of `NewtonMethod` supplies the derivatives, the step and
the convergence test. See Nocedal and Wright (2006), Numerical Optimization, algorithms 3.1 and 3.2.
"""

from abc import ABC, abstractmethod
from enum import Enum, auto
from typing import NamedTuple, Protocol

from glmform.arrays import Array

ARMIJO_COEFFICIENT = 1e-4
MAX_LINE_SEARCH_TRIALS = 60
# The relative error of an objective that is a sum over many rows.
OBJECTIVE_ROUNDING = 1e-13


class SupportsObjective(Protocol):
    """An iterate: parameters with the objective and whichever derivatives the step needs."""

    @property
    def objective(self) -> float: ...


class Step(NamedTuple):
    """The solution of one subproblem."""

    change: Array
    """The change of the parameters."""
    predicted_decrease: float
    """The decrease of the objective that the local model predicts.

    For an objective on the scale of the deviance, Newton's step has `score @ change`: the squared Newton
    decrement, which is the squared length of the step in standard errors at a dispersion of 1.
    """


class SubproblemSolver[IterateT](Protocol):
    """Minimizes the local model of the objective, exactly or approximately. It may keep state."""

    def compute_step(self, iterate: IterateT) -> Step: ...


class Status(Enum):
    """The result of a convergence test."""

    RUNNING = auto()
    CONVERGED = auto()
    FAILED = auto()


class LineSearchResult[IterateT](NamedTuple):
    """The accepted iterate, and the multiple of the step that leads to it."""

    iterate: IterateT
    step_size: float


class NewtonMethod[IterateT: SupportsObjective](ABC):
    """The four steps of `minimize_objective`. An instance serves one run."""

    @abstractmethod
    def compute_derivatives(self, origin: IterateT, change: Array, max_objective: float) -> IterateT | None:
        """Evaluate the iterate at `origin` plus `change`, or return None if it is invalid.

        An iterate above `max_objective` is rejected, so None may be returned before its derivatives
        are computed.
        """

    @abstractmethod
    def compute_step(self, iterate: IterateT) -> Step:
        """Solve the subproblem at `iterate`."""

    @abstractmethod
    def check_convergence(self, iterate: IterateT, step: Step) -> Status:
        """Decide whether to stop at `iterate`, given the step from it."""

    def search_line(self, iterate: IterateT, step: Step) -> LineSearchResult[IterateT] | None:
        """Backtrack until the Armijo condition holds. Return None if no step size satisfies it."""
        step_size, reference = 1.0, iterate.objective + self.estimate_rounding_error(iterate)
        for _ in range(MAX_LINE_SEARCH_TRIALS):
            max_objective = reference - ARMIJO_COEFFICIENT * step_size * step.predicted_decrease
            trial = self.compute_derivatives(iterate, step_size * step.change, max_objective)
            if trial is not None and trial.objective <= max_objective:
                return LineSearchResult(trial, step_size)
            step_size = reduce_step_size(step_size)
        return None

    def estimate_rounding_error(self, iterate: IterateT) -> float:
        """Return the increase of the objective that the line search attributes to rounding."""
        return OBJECTIVE_ROUNDING * abs(iterate.objective)


class OptimizeResult[IterateT](NamedTuple):
    """The end of a run."""

    iterate: IterateT
    """The last iterate that was evaluated."""
    final_step: Step | None
    """The step from `iterate` to the minimum, which is not evaluated. None without convergence."""
    iteration_count: int

    @property
    def converged(self) -> bool:
        return self.final_step is not None


def minimize_objective[IterateT: SupportsObjective](
    method: NewtonMethod[IterateT], iterate: IterateT, max_iter: int
) -> OptimizeResult[IterateT]:
    """Run at most `max_iter` Newton iterations from a valid `iterate`."""
    for iteration_count in range(1, max_iter + 1):
        step = method.compute_step(iterate)
        status = method.check_convergence(iterate, step)
        if status is Status.CONVERGED:
            return OptimizeResult(iterate, step, iteration_count)
        accepted = method.search_line(iterate, step) if status is Status.RUNNING else None
        if accepted is None:
            return OptimizeResult(iterate, None, iteration_count)
        iterate = accepted.iterate
    return OptimizeResult(iterate, None, max_iter)


def reduce_step_size(step_size: float) -> float:
    """Halve the step size four times, then divide it by 10, which recovers quickly from overflow."""
    return step_size * (0.5 if step_size > 0.1 else 0.1)
