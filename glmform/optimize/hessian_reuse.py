"""Shamanskii's method: reuse of a Hessian's factorization for several Newton steps (Kelley 1995, 5.4).

X'WX costs several times as much as the deviance and the score. The policy predicts the next step's length
and reuses the factorization where that reaches the tolerance as soon. A wrong prediction costs a pass but
no accuracy, because convergence is tested only with a current Hessian.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from glmform.optimize.problem import Problem

# With fewer rows, interpreter overhead dominates the cost of a pass.
MIN_ROW_COUNT = 5000
# A factorization is replaced if each reuse would leave more than this fraction of the step.
MAX_CONTRACTION = 0.15
# The contraction assumed for the Hessian of a warm start's sample.
SAMPLE_CONTRACTION = 0.05


class HessianUpdateDecision(NamedTuple):
    reuse_factorization: bool
    is_last_pass: bool


@dataclass(slots=True)
class HessianUpdatePolicy:
    """A current Hessian reduces a step of length s to about c s^2, and a reused one to a multiple of s."""

    row_count: int
    tol: float
    hessian_cost: float
    """The cost of a pass with a new factorization, relative to a pass without one."""
    previous_length: float = math.nan
    was_hessian_current: bool = False
    quadratic_rate: float = 0.0
    """The largest c observed."""

    def decide_update(self, length: float, is_hessian_current: bool) -> HessianUpdateDecision:
        """Decide on the pass that follows a step of `length` standard errors."""
        ratio = length / self.previous_length if self.previous_length else math.inf
        if self.was_hessian_current and self.previous_length > self.tol:
            self.quadratic_rate = max(self.quadratic_rate, ratio / self.previous_length)
        c = max(self.quadratic_rate, self.row_count**-0.5)
        if is_hessian_current:
            contraction = 2 * c * length
            next_length = c * length * length
        else:
            contraction = SAMPLE_CONTRACTION if math.isnan(ratio) else ratio * (1 + self.was_hessian_current)
            next_length = contraction * length
        self.previous_length, self.was_hessian_current = length, is_hessian_current
        if next_length < self.tol:
            return HessianUpdateDecision(False, True)
        # A new factorization is most useful when it and one reuse of it reach the tolerance.
        is_premature = 2 * c * c * next_length * next_length * next_length > self.tol
        is_reuse_sufficient = min(contraction, 1) ** int(self.hessian_cost - 1) * next_length < self.tol
        return HessianUpdateDecision(
            is_reuse_sufficient or (is_premature and contraction < MAX_CONTRACTION), False
        )


def build_hessian_policy(problem: Problem) -> HessianUpdatePolicy | None:
    """Return the policy for a large problem. The constants of its cost model are measured."""
    layout, row_count = problem.layout, problem.totals.rows
    if row_count < MIN_ROW_COUNT:
        return None
    dense_width = layout.width - len(layout.absorbed_columns)
    factorization_cost = dense_width**2 * (layout.width - 2 * dense_width / 3) / (400 * row_count)
    hessian_cost = min(2.5 + len(layout.dense_columns) / 50 + factorization_cost, 20)
    return HessianUpdatePolicy(row_count, problem.tol, hessian_cost)
