"""From the end of IRLS to a `Solution`: the last Newton step, and the inverse expected information."""

import math

import numpy as np

from glmform.arrays import Array
from glmform.errors import DataError
from glmform.linalg import Covariance
from glmform.optimize.derivatives import HessianKind
from glmform.optimize.domain import BOUND_MARGIN
from glmform.optimize.evaluator import Iterate, ObjectiveEvaluator
from glmform.optimize.fitter import Fitter
from glmform.optimize.irls import IrlsResult
from glmform.optimize.solution import Solution

# A last step that changes each row by fewer standard deviations affects only the covariance's ninth digit.
NEGLIGIBLE_ROW_CHANGE = 4e-9
MIN_COLUMN_NORM = 1e-150


def finalize_solution(fitter: Fitter, result: IrlsResult) -> Solution:
    """Return the solution at which a run of `fitter` ended."""
    evaluator, domain, last = fitter.evaluator, fitter.problem.domain, result.iterate
    on_boundary = last.sums.has_active_constraint or bool(
        evaluator.constraints and evaluator.constraints.has_active_row(last.basis, last.coef)
    )
    final, coef = _evaluate_estimate(evaluator, result)
    on_boundary = on_boundary or final.sums.has_active_constraint
    aliased, null_space = evaluator.get_aliased_mask(), evaluator.null_space
    covariance = _compute_covariance(final)
    _validate_column_scales(evaluator, covariance)
    return Solution(
        coef=coef,
        aliased=aliased,
        rank=int(np.count_nonzero(fitter.free & ~aliased)),
        deviance=min(final.sums.deviance, last.sums.deviance) if on_boundary else final.sums.deviance,
        pearson=final.sums.pearson,
        penalty=final.penalty,
        covariance=covariance,
        converged=result.final_change is not None,
        history=result.history,
        null_space_sketch=null_space.build_sketch() if null_space is not None and aliased.any() else None,
        on_boundary=on_boundary,
        finite_bounds=tuple(
            (bound.mean, bound.eta, BOUND_MARGIN * domain.get_slack_scale(bound))
            for bound in domain.finite_bounds
            if on_boundary
        ),
    )


def _evaluate_estimate(evaluator: ObjectiveEvaluator, result: IrlsResult) -> tuple[Iterate, Array]:
    """Return an iterate with the expected information at the estimate, and the estimate."""
    last, problem = result.iterate, evaluator.problem
    is_converged = result.final_change is not None
    change = 0.0 if result.final_change is None else result.final_change
    has_expected_information = last.hessian_kind is HessianKind.EXPECTED or (
        problem.likelihood.is_canonical and last.hessian_kind is HessianKind.OBSERVED
    )
    has_moved = is_converged and result.history[-1].step > NEGLIGIBLE_ROW_CHANGE * math.sqrt(
        problem.totals.rows
    )
    # The penalized score vanishes but the deviance's gradient does not, so any step changes the deviance.
    has_moved = has_moved or (is_converged and bool(problem.penalties))
    if result.cone or (has_expected_information and last.is_hessian_current and not has_moved):
        return last, last.basis.to_model(last.coef + change)
    final = evaluator.evaluate_trial_step(last, change, HessianKind.EXPECTED)
    if final is None and is_converged:
        final, change = evaluator.evaluate_trial_step(last, 0.0, HessianKind.EXPECTED), 0.0
    # If `final` changed the basis, its own coefficients have additional rounding error.
    coef = last.basis.to_model(last.coef + change)
    if evaluator.null_space is not None:
        coef = evaluator.null_space.zero_aliased_coefficients(coef)
    return final or last, coef


def _compute_covariance(iterate: Iterate) -> Covariance:
    """Return the inverse information for the model's own columns."""
    factorization, basis = iterate.factorization, iterate.basis
    inverse = factorization.compute_inverse()
    diagonal = inverse.diagonal[: len(basis.directions)]
    if not factorization.is_full_rank:  # The information on these columns has underflowed.
        diagonal[basis.get_source_columns(factorization.get_deficient_columns())] = np.inf
    return Covariance(basis.to_model(inverse.root), diagonal)


def _validate_column_scales(evaluator: ObjectiveEvaluator, covariance: Covariance) -> None:
    """Reject a column whose squares underflow, which would otherwise appear empty or uninformative."""
    is_candidate = np.vecdot(covariance.root, covariance.root) > MIN_COLUMN_NORM**-2
    if evaluator.null_space is not None:
        is_candidate |= evaluator.free & (evaluator.null_space.column_norms < MIN_COLUMN_NORM)
    if not is_candidate.any():
        return
    magnitude = evaluator.problem.blocks.map_reduce(
        lambda block: block.matrix.materialize_block().multiply_absolute(1.0 * is_candidate).max(initial=0),
        max,
    )
    if 0 < magnitude < 1e10 * MIN_COLUMN_NORM:
        raise DataError(
            f"A column of the model has no value beyond {magnitude:.0e}, which is too small to square. "
            "Rescale it."
        )
