"""The cold start: one IRLS step from means that are the responses shrunk towards their average.

If that step gives invalid means, constraint generation (`constraints.py`) projects it onto the valid ones.
"""

import math
from dataclasses import dataclass

import numpy as np

from glmform.arrays import Array
from glmform.errors import GLMError
from glmform.linalg import Basis
from glmform.optimize.block import Block, apply_weights
from glmform.optimize.derivatives import DerivativeSums, EvaluationRequest, HessianKind
from glmform.optimize.evaluator import Iterate, ObjectiveEvaluator
from glmform.optimize.problem import Problem
from glmform.threads import limit_blas_threads

# The weight of the average response in the initial means.
SHRINKAGE = 0.25
# The slacks to try for a start, relative to that of a typical row, in order of preference.
RELATIVE_SLACKS = (0.1, 1e-3, 1e-6, 0.0)
MAX_CONSTRAINT_ROUNDS = 50


class InvalidStartError(GLMError):
    """No coefficients give valid means, so the likelihood is zero everywhere."""


@dataclass(slots=True)
class _InitialRegression(EvaluationRequest):
    """The weighted regression of the working response on X, around means that depend on y alone."""

    shrinkage: float = SHRINKAGE

    @np.errstate(all="ignore")
    def map_block(self, block: Block) -> DerivativeSums:
        domain, matrix, y = self.domain, self.basis.materialize_block(block.matrix), block.y
        clipped = y if domain.contains_response else y.clip(domain.lower, domain.upper)
        eta = domain.likelihood.link(clipped * (1 - self.shrinkage) + self.shrinkage * domain.typical_mean)
        terms = domain.likelihood.compute_row_terms(y, eta, False)
        weights = terms.expected
        residuals = weights * (eta - block.compute_linear_predictor(matrix, self.coef))
        if self.shrinkage < 1:
            residuals += terms.score
        if not math.isfinite(residuals.sum()):
            # Omit the rows whose initial mean is at a pole of the link.
            weights, residuals = (np.where(np.isfinite(residuals), v, 0) for v in (weights, residuals))
        prior_weights = block.total_weight
        return DerivativeSums(
            0.0,
            score_sums=matrix.multiply_transposed(apply_weights(residuals, prior_weights)),
            gram_sums=matrix.compute_gram(apply_weights(weights, prior_weights)),
        )


def find_cold_start(evaluator: ObjectiveEvaluator, coef: Array) -> Iterate:
    """Return a valid iterate from the data alone. `coef` supplies the fixed coefficients."""
    problem, basis = evaluator.problem, Basis.from_mask(evaluator.get_free_mask())
    # The second attempt targets one mean for all rows, which no link overflows.
    for shrinkage in (SHRINKAGE, 1.0):
        request = _InitialRegression(problem.domain, basis, coef, HessianKind.EXPECTED, shrinkage=shrinkage)
        regression = evaluator.evaluate_quadratic_model(request)
        if regression is None:
            break
        basis, coef = regression.basis, regression.coef
        if iterate := _find_feasible_iterate(evaluator, regression):
            return iterate
    # Without an intercept to cancel an extreme offset, the offset alone may still be valid.
    offset_only = EvaluationRequest(problem.domain, basis, coef, evaluator.default_hessian_kind)
    if iterate := evaluator.evaluate_objective(offset_only):
        return iterate
    raise InvalidStartError(
        f"No coefficients give every row a valid, finite mean under the {problem.link.name} link with the "
        f"{problem.family.name} family. Check the offset, rescale columns beyond 1e150, keep the intercept, "
        "or choose another link."
    )


def _find_feasible_iterate(evaluator: ObjectiveEvaluator, regression: Iterate) -> Iterate | None:
    """Project the regression's solution onto the valid means, by constraint generation."""
    basis, factorization = regression.basis, regression.factorization
    whitened_score = factorization.whiten(regression.score)
    for relative_slack in RELATIVE_SLACKS:
        for _ in range(MAX_CONSTRAINT_ROUNDS):
            constraint_count, whitened_step = evaluator.constraint_count, whitened_score
            if (constraints := evaluator.constraints) is not None:
                slacks = constraints.compute_slacks(basis, regression.coef)
                min_changes = relative_slack * constraints.slack_scales - slacks
                projected = constraints.project_step(basis, factorization, whitened_score, min_changes)
                if projected is None:
                    break
                whitened_step = projected
            change = factorization.unwhiten(whitened_step)
            iterate = evaluator.evaluate_trial_step(regression, change, evaluator.default_hessian_kind)
            if iterate is not None or evaluator.constraint_count == constraint_count:
                return iterate
    return None


@np.errstate(all="ignore")
def select_start(problem: Problem, given: Array) -> Array:
    """Return the user's starting values `given`, unless the cold start has a smaller deviance."""
    evaluator = ObjectiveEvaluator(problem, np.ones(len(given), dtype=bool))
    request = EvaluationRequest(
        problem.domain, Basis.from_mask(evaluator.free), given, HessianKind.EXPECTED, False
    )
    with limit_blas_threads():
        cold_start = find_cold_start(evaluator, np.zeros(len(given)))
        deviance = request.compute_sums(problem).deviance
    return given if deviance < cold_start.sums.deviance else cold_start.model_coef
