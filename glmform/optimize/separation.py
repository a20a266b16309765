"""Detection of separation during IRLS, by a certificate from Stiemke's lemma.

At Newton's step, the vector u - W X change is orthogonal to the columns of X. If it keeps the sign of u on
every row whose response is on an asymptotic bound, no direction improves all those rows, so the maximum
exists. Only a run that stays without this certificate solves the linear program of `recession_cone.py`.
"""

import math
import operator
from collections.abc import Callable
from functools import partial

import numpy as np

from glmform.arrays import Array
from glmform.optimize.block import Block
from glmform.optimize.constraints import project_onto_bounds
from glmform.optimize.derivatives import EvaluationRequest
from glmform.optimize.evaluator import Iterate, ObjectiveEvaluator
from glmform.optimize.newton import Step
from glmform.optimize.recession_cone import RecessionCone, allow_all_rows_to_diverge, find_separation

# Under separation, some row's squared Pearson residual is below the squared Newton decrement. Its
# information exceeds that by a factor of at most about eta^2.
INFORMATION_MARGIN = 1e4
# The squared decrement converges quadratically to a maximum, but linearly, at about 1/e, without one.
MIN_LINEAR_RATE = 0.2
LINEAR_ITERATIONS_BEFORE_SEARCH = 3
# A row that loses this fraction of its u is too near a change of sign to count for the certificate.
DIVERGENCE_THRESHOLD = 0.3
# With more columns than this, the first linear program considers only the diverging rows.
MAX_FULL_SEARCH_WIDTH = 100
# A misclassified binary row has a larger deviance than this.
COMPLETE_SEPARATION_DEVIANCE = 1.0
# Newton's step changes a diverging row's eta by about 1. These extrapolations reduce its weight to 1e-100.
EXTRAPOLATION_FACTOR = 64.0
MAX_EXTRAPOLATIONS = 4


class SeparationDetector:
    """Monitors one run of IRLS, and searches for separation when the convergence is linear."""

    def __init__(self, evaluator: ObjectiveEvaluator) -> None:
        self.evaluator, self.problem = evaluator, evaluator.problem
        self.cone: RecessionCone | None = None
        self.is_ruled_out = self.is_step_small = False
        self.extrapolation_count = self.linear_iteration_count = 0
        self.previous_decrease = math.inf

    def check_existence(self, iterate: Iterate, step: Step, is_step_small: bool) -> bool:
        """Return whether a small step may end the run. Set `cone` if separation is found."""
        decrease, is_full_rank = step.predicted_decrease, iterate.factorization.is_full_rank
        is_linear = decrease > MIN_LINEAR_RATE * self.previous_decrease
        self.linear_iteration_count = self.linear_iteration_count + 1 if is_linear else 0
        self.previous_decrease, self.is_step_small = decrease, is_step_small
        if is_full_rank and iterate.sums.min_information > INFORMATION_MARGIN * decrease:
            return True
        if self._detect_complete_separation(iterate):
            return False
        is_search_due = is_linear and self.linear_iteration_count % LINEAR_ITERATIONS_BEFORE_SEARCH == 0
        if not (is_step_small or (is_search_due and not self.is_ruled_out)):
            return False
        request = EvaluationRequest(self.problem.domain, iterate.basis, iterate.coef, iterate.hessian_kind)
        find_diverging_rows = partial(_find_diverging_rows, request, step.change)
        if is_full_rank and not self.problem.blocks.map_reduce(
            lambda block: find_diverging_rows(block).any(), operator.or_
        ):
            return True
        direction = iterate.basis.to_model(step.change)
        if not self.is_ruled_out:
            is_restricted = self.problem.layout.width > MAX_FULL_SEARCH_WIDTH and not is_step_small
            self._search_cone(direction, find_diverging_rows if is_restricted else None)
            return False
        self.extrapolation_count += 1
        if self.problem.domain.is_deviance_coercive():
            return self.extrapolation_count > MAX_EXTRAPOLATIONS
        if is_step_small and 1 < self.extrapolation_count <= MAX_EXTRAPOLATIONS:
            self._detect_boundary_divergence(direction)
        return False

    def extrapolate_step(self, step: Step) -> Step:
        """Lengthen a step that is small only because one almost perfectly fitted row dominates X'WX."""
        is_due = self.is_step_small and 0 < self.extrapolation_count <= MAX_EXTRAPOLATIONS
        self.is_step_small = False
        return Step(EXTRAPOLATION_FACTOR * step.change, step.predicted_decrease) if is_due else step

    def _detect_complete_separation(self, iterate: Iterate) -> bool:
        """Search once the deviance is nearly zero, when the coefficients are a separating direction."""
        is_wide = self.problem.layout.width > MAX_FULL_SEARCH_WIDTH
        if is_wide and iterate.sums.deviance < COMPLETE_SEPARATION_DEVIANCE and not self.is_ruled_out:
            self._search_cone(iterate.model_coef, None)
        return self.cone is not None

    def _search_cone(self, direction: Array, find_candidates: Callable[[Block], Array] | None) -> None:
        domain = self.problem.domain
        self.cone = find_separation(
            self.problem,
            self.evaluator.get_free_mask(),
            find_candidates or (lambda block: domain.compute_divergence_signs(block.y) != 0),
            direction,
        )
        self.is_ruled_out = find_candidates is None

    def _detect_boundary_divergence(self, direction: Array) -> None:
        """Search among the rows that still diverge after an extrapolation, whatever their responses."""
        inward = self.problem.domain.asymptotic_bounds[0].inward

        def find_candidates(block: Block) -> Array:
            eta_changes = block.matrix.materialize_block().multiply_coefficients(direction)
            return inward * eta_changes < -DIVERGENCE_THRESHOLD

        problem = allow_all_rows_to_diverge(self.problem)
        self.cone = find_separation(problem, self.evaluator.get_free_mask(), find_candidates, direction)


@np.errstate(all="ignore")
def _find_diverging_rows(request: EvaluationRequest, change: Array, block: Block) -> Array:
    """Return the mask of the rows that invalidate the certificate."""
    matrix, domain = request.basis.materialize_block(block.matrix), request.domain
    eta = block.compute_linear_predictor(matrix, request.coef)
    project_onto_bounds(domain, block, matrix, eta)
    terms = request.compute_row_terms(block.y, eta)
    outward_changes = domain.compute_divergence_signs(block.y) * matrix.multiply_coefficients(change)
    score_losses = outward_changes * request.compute_working_weights(terms)
    return (score_losses > DIVERGENCE_THRESHOLD * abs(terms.score)) & (terms.score != 0)
