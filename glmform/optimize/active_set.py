"""The `SubproblemSolver` for an `ElasticNetPenalty`: an active-set method on a working set.

The penalty is smooth on an orthant, so a Newton step there solves the subproblem once the signs are right
(Lee, Battle, Raina and Ng 2007, Efficient sparse coding algorithms). Coefficients that would change sign are
fixed at zero together, as in block principal pivoting (Kim and Park 2010, Fast active-set-type algorithms
for L1-regularized linear regression). A group's "sign" is its unit vector.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from glmform.arrays import Array
from glmform.optimize.hessians import ConstrainedSolver, Curvature, Hessian
from glmform.optimize.newton import Step
from glmform.optimize.penalized import QuadraticModel
from glmform.penalties import ElasticNetPenalty, ShiftedInformation

type HessianBuilder = Callable[[Array], Hessian]
"""Computes the information on the coefficients with the given indices."""
type SparseModel = QuadraticModel[ShiftedInformation[HessianBuilder]]

# Up to this many coefficients, the working set is all of them, so that one Hessian serves many strengths.
MAX_COMPLETE_WORKING_SET = 200
# Otherwise it has the nonzero coefficients, and those whose score exceeds this fraction of the threshold.
WORKING_SET_MARGIN = 0.9
# Of the latter it takes those with the largest scores: as many as are nonzero, and at least this many.
MIN_CANDIDATE_COUNT = 200
# If more than this many coefficients plus this fraction of the nonzero ones would enter, some are deferred.
MAX_ENTERING_COUNT = 10
MAX_ENTERING_FRACTION = 0.1
# A Hessian is reused until the squared distance from its coefficients, in its own metric, exceeds this
# fraction of the objective, or until a step's predicted decrease exceeds this fraction of the previous one.
MAX_HESSIAN_DRIFT = 1e-3
MAX_CONTRACTION = 0.02
# Computing the Hessian of a large working set dominates a path, so that one is reused over a longer distance.
MIN_LARGE_WORKING_SET = 300
MAX_LARGE_HESSIAN_DRIFT = 3e-2
MAX_SUBPROBLEM_ITERATIONS = 200
# A subproblem's squared residual is negligible below this fraction of the objective.
NEGLIGIBLE_RESIDUAL = 1e-24


@dataclass(eq=False)
class ActiveSetSolver:
    """Minimizes the quadratic model plus the penalty. It keeps its Hessian along a path of penalties."""

    has_constant_information: bool = False
    reuses_hessian: bool = True
    _penalty: ElasticNetPenalty = field(init=False)
    _previous_decrease: float = math.inf
    _hessian: Hessian | None = None
    _hessian_coef: Array = field(init=False)
    _working_set: Array = field(init=False)

    def set_penalty(self, penalty: ElasticNetPenalty) -> None:
        """Begin a run with `penalty`."""
        self._penalty, self._previous_decrease = penalty, math.inf

    def compute_step(self, iterate: SparseModel) -> Step:
        step = None
        if self.reuses_hessian and self._hessian is not None and self._is_reusable(self._hessian, iterate):
            step = self._solve_subproblem(self._hessian, iterate)
            is_slow = step.predicted_decrease > MAX_CONTRACTION * self._previous_decrease
            step = None if is_slow and not self.has_constant_information else step
        if step is None:
            self._working_set, self._hessian_coef = self._select_working_set(iterate), iterate.coef
            self._hessian = iterate.information.matrix(self._working_set)
            step = self._solve_subproblem(self._hessian, iterate)
        self._previous_decrease = step.predicted_decrease
        return step

    def _find_candidates(self, iterate: SparseModel, margin: float) -> Array:
        """Return a mask of the groups that are nonzero or have a score of `margin` times their threshold."""
        penalty = self._penalty
        is_nonzero = penalty.compute_norms(iterate.coef) > 0
        return is_nonzero | (penalty.compute_norms(iterate.score) >= margin * penalty.thresholds)

    def _select_working_set(self, iterate: SparseModel) -> Array:
        if len(iterate.coef) <= MAX_COMPLETE_WORKING_SET:
            return np.arange(len(iterate.coef))
        penalty, is_selected = self._penalty, self._find_candidates(iterate, WORKING_SET_MARGIN)
        is_zero = (penalty.compute_norms(iterate.coef) == 0) & (penalty.thresholds > 0)
        candidates = np.flatnonzero(is_selected & is_zero)
        if len(candidates) > (limit := max(int((~is_zero).sum()), MIN_CANDIDATE_COUNT)):
            ratios = penalty.compute_norms(iterate.score)[candidates] / penalty.thresholds[candidates]
            is_selected[candidates] = ratios >= np.partition(ratios, -limit)[-limit]
        return np.flatnonzero(is_selected)

    def _is_reusable(self, hessian: Hessian, iterate: SparseModel) -> bool:
        is_missing = self._find_candidates(iterate, 1.0)
        is_missing[self._working_set] = False
        if is_missing.any():
            return False
        if self.has_constant_information:
            return True
        drift = (iterate.coef - self._hessian_coef)[self._working_set]
        limit = MAX_HESSIAN_DRIFT if len(drift) < MIN_LARGE_WORKING_SET else MAX_LARGE_HESSIAN_DRIFT
        return bool(drift @ hessian.multiply_vector(drift) <= limit * iterate.objective)

    def _solve_subproblem(self, hessian: Hessian, iterate: SparseModel) -> Step:
        indices, change = self._working_set, np.zeros(len(iterate.coef))
        if not np.isfinite(hessian.diagonal).all():
            return Step(change, math.nan)
        subproblem = _Subproblem(
            hessian,
            iterate.information.diagonal[indices],
            self._penalty.select_coefficients(indices),
            iterate.coef[indices],
            iterate.score[indices],
        )
        decrease = subproblem.minimize_model(NEGLIGIBLE_RESIDUAL * abs(iterate.objective))
        change[indices] = subproblem.coef - iterate.coef[indices]
        return Step(change, decrease)


@dataclass(eq=False)
class _Subproblem:
    """The model -2 score'd + d'(H + ridge)d + the non-smooth penalty, at the current `coef`."""

    hessian: Hessian
    ridge: Array
    penalty: ElasticNetPenalty
    coef: Array
    score: Array

    @np.errstate(all="ignore")
    def minimize_model(self, negligible_residual: float) -> float:
        """Move `coef` to the minimum, and return the decrease of the model."""
        penalty, total, target = self.penalty, 0.0, None
        scales = penalty.sum_by_group(self.hessian.diagonal + self.ridge) / penalty.group_sizes
        scales = np.where(scales > 0, scales, 1.0)
        for _ in range(MAX_SUBPROBLEM_ITERATIONS):
            norms, score_norms = penalty.compute_norms(self.coef), penalty.compute_norms(self.score)
            is_nonzero = norms > 0
            is_active = is_nonzero | (score_norms > penalty.thresholds) | (penalty.thresholds == 0)
            lengths = np.where(is_nonzero, norms, score_norms)
            signs = np.where(is_nonzero, self.coef, self.score) / np.where(lengths > 0, lengths, 1)
            residual = (self.score - penalty.thresholds * signs) * is_active
            size = residual @ (residual / scales)
            if not size > (target or 0):
                break
            if (is_deferred := self._find_deferred(is_active & ~is_nonzero, residual, scales)).any():
                is_active &= ~is_deferred
                residual *= is_active
            else:
                target = target or max(self.hessian.residual_tolerance**2 * size, negligible_residual)
            # An entering group is given the norm that a coordinate descent step would give it.
            norms = np.where(is_nonzero, norms, (score_norms - penalty.thresholds) / scales)
            curvature = _build_curvature(penalty, self.ridge, signs, norms)
            solve = self.hessian.build_solver(is_active, curvature, residual)
            for change in self._iter_steps(solve, signs * (penalty.thresholds > 0), scales):
                product = self.hessian.multiply_vector(change) + self.ridge * change
                increase = penalty.compute_norm_increase(self.coef, change)
                if (decrease := (2 * self.score - product) @ change - increase) > 0:
                    break
            else:
                break
            self.coef, self.score, total = self.coef + change, self.score - product, total + decrease
        return float(total)

    def _find_deferred(self, is_entering: Array, residual: Array, scales: Array) -> Array:
        """Return a mask of the entering groups that stay at zero until the nonzero ones have been optimized.

        On correlated columns, an error in the nonzero coefficients raises every score. Most of the groups
        that then enter would leave again, after making the Hessian singular.
        """
        is_nonzero = self.penalty.compute_norms(self.coef) > 0
        limit = MAX_ENTERING_COUNT + MAX_ENTERING_FRACTION * np.count_nonzero(is_nonzero)
        if np.count_nonzero(is_entering := is_entering & (self.penalty.thresholds > 0)) <= limit:
            return np.zeros_like(is_entering)
        violations = self.penalty.sum_by_group(residual * residual / scales) / self.penalty.group_sizes
        return is_entering & (violations < violations[is_nonzero].max(initial=0))

    def _iter_steps(self, solve: ConstrainedSolver, signs: Array, scales: Array) -> Iterator[Array]:
        """Yield steps, from the longest to the safest. The first that lowers the model is taken."""
        coef, penalty = self.coef, self.penalty
        yield self._fix_sign_changes(solve, signs, True)
        # With only the entering groups fixed, the step is a descent direction up to its first sign change.
        change = self._fix_sign_changes(solve, signs, penalty.compute_norms(coef) == 0)
        slopes = penalty.sum_by_group(signs * change)
        breakpoints = np.where(slopes < 0, penalty.compute_norms(coef) / -slopes, np.inf)
        first = min(breakpoints.min(), 1.0)
        for step_size in (*(size for size in (0.5, 0.1) if size > first), first, first / 4, first / 64):
            yield np.where(breakpoints <= step_size, -coef, step_size * change)
        # A short enough proximal gradient step always lowers the model.
        for step_size in 0.25 ** np.arange(8):
            yield penalty.shrink_groups(coef + step_size * self.score / scales, step_size / scales) - coef

    def _fix_sign_changes(self, solve: ConstrainedSolver, signs: Array, can_fix: Array | bool) -> Array:
        """Return the Newton step in which the groups of `can_fix` end at zero instead of changing sign."""
        is_fixed = np.zeros(len(signs), dtype=bool)
        while True:
            change = solve(is_fixed, -self.coef)
            is_reversed = can_fix & (self.penalty.sum_by_group(signs * (self.coef + change)) < 0)
            if not is_reversed.any():
                return change
            is_fixed |= is_reversed


def _build_curvature(penalty: ElasticNetPenalty, ridge: Array, signs: Array, norms: Array) -> Curvature:
    """The Hessian of t |b| is t (I - u u') / |b|, where u is the unit vector; zero for a scalar."""
    if penalty.groups is None:
        return Curvature(ridge)
    weights = penalty.thresholds / np.where((norms > 0) & (penalty.group_sizes > 1), norms, np.inf)
    return Curvature(ridge + weights, penalty.groups, np.sqrt(weights) * signs)


def compute_effective_df(build_hessian: HessianBuilder, penalty: ElasticNetPenalty, coef: Array) -> float:
    """Return tr (H + P)^-1 H on the active set, where P is the Hessian of the penalty at `coef`.

    See Tibshirani and Taylor (2012), Degrees of freedom in lasso problems.
    """
    active = np.flatnonzero((penalty.compute_norms(coef) > 0) | (penalty.thresholds == 0))
    if not len(active):
        return 0.0
    penalty, coef = penalty.select_coefficients(active), coef[active]
    norms = penalty.compute_norms(coef)
    curvature = _build_curvature(penalty, penalty.ridge, coef / np.where(norms > 0, norms, 1), norms)
    trace = build_hessian(active).compute_hat_trace(curvature)
    return trace if curvature.diagonal.any() else float(round(trace))
