"""One IRLS run for maximum likelihood: `Irls` with an evaluator, a separation detector and Hessian reuse.

It has no algorithm of its own. `firth.py` and `warm_start.py` subclass `Fitter` to replace these components.
"""

from typing import ClassVar

from glmform.arrays import Array
from glmform.optimize.evaluator import Iterate, ObjectiveEvaluator
from glmform.optimize.hessian_reuse import build_hessian_policy
from glmform.optimize.irls import Irls, IrlsResult
from glmform.optimize.problem import Problem
from glmform.optimize.separation import SeparationDetector
from glmform.optimize.start import find_cold_start


class Fitter:
    """Runs IRLS on one problem over the columns in the mask `free`. The others keep their `fixed_coef`."""

    accepts_sample_hessian: ClassVar[bool] = True
    """Whether the first step may use the information matrix of a warm start's sample."""

    def __init__(self, problem: Problem, free: Array, fixed_coef: Array) -> None:
        self.problem, self.free, self.fixed_coef = problem, free, fixed_coef
        self.evaluator = self.build_evaluator()

    def build_evaluator(self) -> ObjectiveEvaluator:
        return ObjectiveEvaluator(self.problem, self.free)

    def find_cold_start(self) -> Iterate:
        """Return a valid iterate from the data alone, or raise `InvalidStartError`."""
        return find_cold_start(self.evaluator, self.fixed_coef)

    def minimize_from(self, iterate: Iterate) -> IrlsResult:
        detector = SeparationDetector(self.evaluator) if self.problem.domain.asymptotic_bounds else None
        policy = build_hessian_policy(self.problem)
        return Irls(self.evaluator, detector=detector, policy=policy).minimize_from(iterate)
