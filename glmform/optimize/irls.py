"""Iteratively reweighted least squares (IRLS): Newton's method on the deviance of a GLM.

Each iteration solves X'WX change = X'u for the working weights W and the row scores u, which is the
weighted regression of the working residuals u / W on X (McCullagh and Nelder 1989, section 2.5).
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from glmform.arrays import Array
from glmform.optimize.derivatives import HessianKind
from glmform.optimize.evaluator import Iterate, ObjectiveEvaluator
from glmform.optimize.hessian_reuse import HessianUpdatePolicy
from glmform.optimize.newton import (
    ARMIJO_COEFFICIENT,
    MAX_LINE_SEARCH_TRIALS,
    OBJECTIVE_ROUNDING,
    LineSearchResult,
    NewtonMethod,
    Status,
    Step,
    SubproblemSolver,
    minimize_objective,
    reduce_step_size,
)
from glmform.optimize.recession_cone import RecessionCone
from glmform.optimize.separation import SeparationDetector
from glmform.optimize.solution import Iteration

EPSILON = float(np.finfo(float).eps)
# The relative rounding error of a linear predictor.
ETA_ROUNDING = 500 * EPSILON
MIN_ITERATIONS_BEFORE_EXPANSION = 15
MAX_STEP_SIZE = 64


class IrlsResult(NamedTuple):
    """The end of one run of IRLS."""

    iterate: Iterate
    final_change: Array | None
    """The step from `iterate` to the minimum. None without convergence."""
    history: list[Iteration]
    cone: RecessionCone | None
    """The separation that stopped the run, if any."""

    @property
    def is_conclusive(self) -> bool:
        return self.final_change is not None or self.cone is not None


@dataclass(slots=True)
class CholeskySolver:
    """Solves the normal equations X'WX change = X'u, subject to the known constraints on the means."""

    evaluator: ObjectiveEvaluator
    history: list[Iteration]

    def compute_step(self, iterate: Iterate) -> Step:
        factorization, constraints = iterate.factorization, self.evaluator.constraints
        whitened_score = factorization.whiten(iterate.score)
        squared_decrement = float(whitened_score.dot(whitened_score))
        if constraints is not None:
            # Approach the bounds gradually while steps are long, since the minimum may be interior.
            retained_fraction = self.history[-1].step ** 2 if self.history else 1.0
            min_changes = constraints.compute_min_changes(iterate.basis, iterate.coef, retained_fraction)
            projected = constraints.project_step(iterate.basis, factorization, whitened_score, min_changes)
            if projected is not None:
                # The score does not vanish at a bound, so it magnifies the rounding error of the step.
                decrease = max(whitened_score @ projected - 1e-12 * squared_decrement, projected @ projected)
                return Step(factorization.unwhiten(projected), float(decrease))
        return Step(factorization.unwhiten(whitened_score), squared_decrement)


class Irls(NewtonMethod[Iterate]):
    """One run from a valid iterate, until convergence or the detection of separation."""

    def __init__(
        self,
        evaluator: ObjectiveEvaluator,
        solver: SubproblemSolver[Iterate] | None = None,
        detector: SeparationDetector | None = None,
        policy: HessianUpdatePolicy | None = None,
    ) -> None:
        self.history: list[Iteration] = []
        self.evaluator, self.problem = evaluator, evaluator.problem
        self.solver = solver or CholeskySolver(evaluator, self.history)
        self.detector, self.policy = detector, policy
        self.next_hessian_kind, self.reuse_factorization = evaluator.default_hessian_kind, False

    def minimize_from(self, iterate: Iterate) -> IrlsResult:
        """Run the Newton loop from `iterate`."""
        iterate, step, _ = minimize_objective(self, iterate, self.problem.max_iter)
        cone = self.detector.cone if self.detector else None
        if step is not None:
            self._record_iteration(iterate, step, 1.0)
        elif cone is None and self._is_exact_fit_on_bound(iterate):
            step = Step(np.zeros_like(iterate.coef), 0.0)
        return IrlsResult(iterate, None if step is None else step.change, self.history, cone)

    def compute_derivatives(self, origin: Iterate, change: Array, max_objective: float) -> Iterate | None:
        return self.evaluator.evaluate_trial_step(
            origin, change, self.next_hessian_kind, max_objective, self.reuse_factorization
        )

    def compute_step(self, iterate: Iterate) -> Step:
        return self.solver.compute_step(iterate)

    def check_convergence(self, iterate: Iterate, step: Step) -> Status:
        """Converge on a step of under `tol` standard errors from a current Hessian, without separation."""
        if not iterate.is_hessian_current:
            return Status.RUNNING
        is_small = self._is_step_small(iterate, step)
        if self.detector is not None and not self.detector.check_existence(iterate, step, is_small):
            return Status.RUNNING if self.detector.cone is None else Status.FAILED
        return Status.CONVERGED if is_small else Status.RUNNING

    def search_line(self, iterate: Iterate, step: Step) -> LineSearchResult[Iterate] | None:
        """Backtrack to the Armijo condition, recomputing the step where a failed trial shows a better one."""
        evaluator, step_size = self.evaluator, 1.0
        if self.detector is not None:
            step = self.detector.extrapolate_step(step)
        reference = iterate.objective + self.estimate_rounding_error(iterate)
        self._select_next_hessian(iterate, step)
        for _ in range(MAX_LINE_SEARCH_TRIALS):
            constraint_count = evaluator.constraint_count
            max_objective = reference - ARMIJO_COEFFICIENT * step_size * step.predicted_decrease
            trial = self.compute_derivatives(iterate, step_size * step.change, max_objective)
            self.next_hessian_kind, self.reuse_factorization = evaluator.default_hessian_kind, False
            if trial is not None:
                if step_size == 1 and len(self.history) >= MIN_ITERATIONS_BEFORE_EXPANSION:
                    trial, step_size = self._expand_step(iterate, step, trial)
                self._record_iteration(iterate, step, step_size)
                return LineSearchResult(trial, step_size)
            projected = self.compute_step(iterate) if evaluator.constraint_count > constraint_count else step
            is_default_hessian = iterate.hessian_kind is evaluator.default_hessian_kind
            if not math.isclose(projected.predicted_decrease, step.predicted_decrease):
                step = projected
            elif not iterate.is_hessian_current or (step_size <= 0.25 and is_default_hessian):
                iterate = evaluator.recompute_hessian(iterate)
                step, step_size = self.compute_step(iterate), 1.0
            else:
                step_size = reduce_step_size(step_size)
        return None

    def estimate_rounding_error(self, iterate: Iterate) -> float:
        summation_error = OBJECTIVE_ROUNDING * abs(iterate.objective)
        summation_error += 8 * EPSILON * self.problem.deviance_scale
        return summation_error + 2 * math.sqrt(abs(iterate.sums.deviance) * self._estimate_noise(iterate))

    def _estimate_noise(self, iterate: Iterate) -> float:
        """Return the squared Newton decrement that rounding error in eta can produce by itself."""
        return ETA_ROUNDING**2 * (iterate.squared_norm + self.problem.deviance_scale)

    def _is_step_small(self, iterate: Iterate, step: Step) -> bool:
        noise = self._estimate_noise(iterate)
        tolerance = self.problem.tol**2 * self.problem.estimate_step_dispersion(iterate.sums.deviance)
        is_exact_fit = iterate.sums.has_active_constraint and 0 <= iterate.objective <= noise
        is_small = step.predicted_decrease <= tolerance + noise or is_exact_fit
        return is_small and self.evaluator.is_step_conclusive(iterate)

    def _is_exact_fit_on_bound(self, iterate: Iterate) -> bool:
        """Return whether steps that failed at a bound have left a deviance of zero, to rounding error."""
        is_exact = abs(iterate.objective) <= EPSILON * self.problem.deviance_scale
        return is_exact and iterate.sums.has_active_constraint and bool(self.history)

    def _expand_step(self, origin: Iterate, step: Step, trial: Iterate) -> LineSearchResult[Iterate]:
        """Double the step while the objective decreases: on exp(eta), Newton's step is never below -1."""
        step_size, decrease = 1.0, origin.objective - trial.objective
        is_underestimated = decrease > 1.1 * step.predicted_decrease > self._estimate_noise(origin)
        while is_underestimated and step_size < MAX_STEP_SIZE:
            max_objective = trial.objective - self.estimate_rounding_error(trial)
            change = 2 * step_size * step.change
            expanded = self.evaluator.evaluate_trial_step(origin, change, trial.hessian_kind, max_objective)
            if expanded is None:
                break
            trial, step_size = expanded, 2 * step_size
        return LineSearchResult(trial, step_size)

    def _select_next_hessian(self, iterate: Iterate, step: Step) -> None:
        """Reuse the factorization if `policy` says so, and give the last pass the covariance's weights."""
        if self.policy is None or iterate.hessian_kind is not HessianKind.OBSERVED:
            return
        decision = self.policy.decide_update(self._measure_step(iterate, step), iterate.is_hessian_current)
        self.reuse_factorization = decision.reuse_factorization and iterate.factorization.is_full_rank
        if decision.is_last_pass and not (self.problem.likelihood.is_canonical or self.evaluator.constraints):
            self.next_hessian_kind = HessianKind.EXPECTED

    def _measure_step(self, iterate: Iterate, step: Step) -> float:
        """Return the length of the step in standard errors."""
        dispersion = self.problem.estimate_step_dispersion(iterate.sums.deviance)
        return math.sqrt(max(step.predicted_decrease, 0) / dispersion) if dispersion else 0.0

    def _record_iteration(self, iterate: Iterate, step: Step, step_size: float) -> None:
        self.history.append(Iteration(iterate.sums.deviance, self._measure_step(iterate, step), step_size))
