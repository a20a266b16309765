"""Firth's method: maximization of the likelihood times Jeffreys' prior, det(X'WX)^(1/2).

See Firth (1993), Bias reduction of maximum likelihood estimates, and Kosmidis and Firth (2021).
"""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from glmform.arrays import Array
from glmform.design import assemble_gram, assemble_transposed_product
from glmform.linalg import Basis, Cholesky, Covariance
from glmform.optimize.block import Block, add_arrays, apply_weights
from glmform.optimize.derivatives import EvaluationRequest, HessianKind
from glmform.optimize.evaluator import Iterate, ObjectiveEvaluator
from glmform.optimize.fitter import Fitter
from glmform.optimize.irls import Irls, IrlsResult
from glmform.optimize.lbfgs import LbfgsSolver
from glmform.optimize.problem import Problem
from glmform.optimize.start import InvalidStartError, find_cold_start

# For the second derivative of log W in eta, which affects the steps but not the estimate.
FINITE_DIFFERENCE_STEP = 1e-4


@dataclass(slots=True)
class JeffreysPenalty:
    """The `Penalty` -log det X'WX, for the factorized expected information in `basis`."""

    problem: Problem
    basis: Basis
    hessian_kind: HessianKind = HessianKind.OBSERVED

    def compute_value(self, coef: Array, information: Cholesky, /) -> float:
        return -information.compute_log_determinant()

    def add_derivatives(self, coef: Array, score: Array, information: Cholesky, /) -> tuple[Array, Cholesky]:
        """Add X'(h s) / 2 to the score, for the leverages h and s = d log W / d eta.

        The Hessian is approximate: it adds -h s' / 2 to the weights, which is exact for a saturated model
        and equals h W under the logit link.
        """
        problem = self.problem
        request = EvaluationRequest(problem.domain, self.basis, coef, self.hessian_kind)
        map_block = partial(_sum_prior_derivatives, request, information.compute_inverse())
        score_sums, gram_sums = problem.blocks.map_reduce(map_block, _merge_sums)
        hessian = Cholesky(assemble_gram(problem.layout, gram_sums), self.basis.active)
        prior_score = assemble_transposed_product(problem.layout, score_sums)
        return score + prior_score, hessian if hessian.is_full_rank else information


class FirthEvaluator(ObjectiveEvaluator):
    """Adds `JeffreysPenalty` to each iterate."""

    default_hessian_kind = HessianKind.EXPECTED

    def evaluate_objective(
        self, request: EvaluationRequest, max_objective: float = math.inf
    ) -> Iterate | None:
        iterate = self.evaluate_quadratic_model(request)
        if iterate is None or not iterate.factorization.is_full_rank:
            return None
        penalty = JeffreysPenalty(self.problem, iterate.basis)
        iterate.penalty = penalty.compute_value(iterate.coef, iterate.factorization)
        return self._add_derivatives(iterate, penalty) if iterate.objective <= max_objective else None

    def recompute_hessian(self, iterate: Iterate) -> Iterate:
        penalty = JeffreysPenalty(self.problem, iterate.basis, HessianKind.MODIFIED)
        return replace(self._add_derivatives(iterate, penalty), hessian_kind=HessianKind.MODIFIED)

    def _add_derivatives(self, iterate: Iterate, penalty: JeffreysPenalty) -> Iterate:
        likelihood_score = iterate.sums.assemble_score(self.problem.layout)
        score, hessian = penalty.add_derivatives(iterate.coef, likelihood_score, iterate.factorization)
        return replace(iterate, score=score, step_factorization=hessian)


class FirthFitter(Fitter):
    """IRLS with `JeffreysPenalty` and L-BFGS steps. The estimate is finite, so separation is not checked."""

    accepts_sample_hessian = False

    def build_evaluator(self) -> ObjectiveEvaluator:
        # The prior is that of the whole model, so fixed columns stay in the factorization.
        return FirthEvaluator(self.problem, np.ones_like(self.free))

    def find_cold_start(self) -> Iterate:
        if self.free.all():
            return super().find_cold_start()
        unpenalized = find_cold_start(ObjectiveEvaluator(self.problem, self.free), self.fixed_coef)
        iterate = self.evaluator.evaluate_coefficients(unpenalized.model_coef)
        if iterate is None:
            raise InvalidStartError("The penalised likelihood is zero at these fixed coefficients.")
        return iterate

    def minimize_from(self, iterate: Iterate) -> IrlsResult:
        return Irls(self.evaluator, LbfgsSolver(np.flatnonzero(~self.free))).minimize_from(iterate)


@np.errstate(all="ignore")
def _sum_prior_derivatives(
    request: EvaluationRequest, covariance: Covariance, block: Block
) -> list[list[Array]]:
    family, link = request.domain.likelihood.family, request.domain.likelihood.link
    matrix = request.basis.materialize_block(block.matrix)
    eta = block.compute_linear_predictor(matrix, request.coef)
    terms = request.compute_row_terms(block.y, eta)
    contributes = (terms.expected != 0) | (terms.score != 0)
    if 0 < np.count_nonzero(contributes) < block.size / 2:
        # Under separation on large data, the weights of nearly all rows underflow.
        return _sum_prior_derivatives(request, covariance, block.take(np.flatnonzero(contributes)))
    leverages = apply_weights(terms.expected, block.total_weight) * covariance.compute_row_variances(matrix)
    slopes = family.information_log_slope(eta, link)
    shifted_slopes = family.information_log_slope(eta + FINITE_DIFFERENCE_STEP, link)
    curvatures = ((slopes - shifted_slopes) / FINITE_DIFFERENCE_STEP).clip(0)
    if request.hessian_kind is HessianKind.MODIFIED:
        curvatures += slopes * slopes / 2  # Bounds the step where W has underflowed.
    gradient_terms, hessian_terms = (
        np.where(leverages > 0, leverages * values / 2, 0) for values in (slopes, curvatures)
    )
    weights = apply_weights(request.compute_working_weights(terms), block.total_weight) + hessian_terms
    return [
        matrix.multiply_transposed(gradient_terms),
        matrix.compute_gram(weights, bool((weights < 0).any())),
    ]


def _merge_sums(first: list[list[Array]], second: list[list[Array]]) -> list[list[Array]]:
    return list(map(add_arrays, first, second, strict=True))
