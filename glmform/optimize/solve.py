"""The entry point for a GLM: select a start, run IRLS, and under separation compute the limiting fit.

The limiting fit is the extended maximum likelihood estimate: the fit to the rows that are not separated
(Geyer 2009, Likelihood inference in exponential families and directions of recession).
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from glmform.arrays import Array
from glmform.data.sources import with_execution_context
from glmform.linalg import find_nonorthogonal_rows
from glmform.optimize.block import Block, add_arrays, apply_weights
from glmform.optimize.finalize import finalize_solution
from glmform.optimize.fitter import Fitter
from glmform.optimize.irls import IrlsResult
from glmform.optimize.multistart import run_multistart
from glmform.optimize.problem import Problem
from glmform.optimize.recession_cone import RecessionCone, allow_all_rows_to_diverge, find_separation
from glmform.optimize.solution import Solution
from glmform.optimize.warm_start import find_warm_start
from glmform.optimize.wide import is_problem_wide, reduce_columns
from glmform.threads import limit_blas_threads
lazy from glmform.optimize.firth import FirthFitter
lazy from glmform.optimize.separation_signs import describe_separation


@with_execution_context
@np.errstate(all="ignore")
def solve_problem(
    problem: Problem, start: Array | None = None, fixed: Mapping[int, float] | None = None
) -> Solution:
    """Maximize the likelihood, less any penalty, over the coefficients that are not fixed.

    Args:
        problem: The model and its rows.
        start: Initial coefficients, such as a neighbouring solution. If they fail, a cold start is used.
        fixed: The values of the fixed coefficients, by column index.

    Raises:
        InvalidStartError: If no coefficients give valid means.
    """
    free, fixed_coef = np.ones(problem.layout.width, dtype=bool), np.zeros(problem.layout.width)
    if fixed:
        free[list(fixed)], fixed_coef[list(fixed)] = False, list(fixed.values())
    with limit_blas_threads():
        if not is_problem_wide(problem, free):
            return _solve_all_columns(problem, free, fixed_coef, start)
        reduction = reduce_columns(problem, free, fixed_coef)
        columns, start = reduction.columns, None if start is None else reduction.reduce_coefficients(start)
        solution = _solve_all_columns(reduction.problem, free[columns], fixed_coef[columns], start)
        return reduction.expand_solution(solution)


def _solve_all_columns(problem: Problem, free: Array, fixed_coef: Array, start: Array | None) -> Solution:
    fitter = (FirthFitter if problem.firth else Fitter)(problem, free, fixed_coef)
    result, is_cold_start = _run_from_start(fitter, start)
    fitter, result, has_multiple_maxima = run_multistart(fitter, result, is_cold_start)
    solution = finalize_solution(fitter, result)
    if result.cone is not None:
        solution = _compute_limiting_solution(fitter, solution, result.cone)
    solution.has_multiple_maxima = has_multiple_maxima
    return solution


def _run_from_start(fitter: Fitter, start: Array | None) -> tuple[IrlsResult, bool]:
    """Run from `start` or a warm start, then if necessary from the cold start. Say if that was tried."""
    if start is None:
        iterate = find_warm_start(fitter)
    else:
        iterate = fitter.evaluator.evaluate_coefficients(np.where(fitter.free, start, fitter.fixed_coef))
    result = None if iterate is None else fitter.minimize_from(iterate)
    if result is not None and result.is_conclusive:
        return result, False
    cold_result = fitter.minimize_from(fitter.find_cold_start())
    if (
        result is None
        or cold_result.is_conclusive
        or cold_result.iterate.objective <= result.iterate.objective
    ):
        return cold_result, True
    return result, True


def _compute_limiting_solution(fitter: Fitter, stopped: Solution, cone: RecessionCone) -> Solution:
    """Fit the rows that are not separated. In the limit the others are on their asymptotic bounds."""
    problem, free = fitter.problem, fitter.free & ~stopped.aliased
    limit, history = stopped, stopped.history
    while True:
        remaining = replace(problem, blocks=problem.blocks.map(partial(_drop_separated_rows, cone.probes)))
        remaining_fitter = Fitter(remaining, free, fitter.fixed_coef)
        result, _ = _run_from_start(remaining_fitter, limit.coef)
        limit = finalize_solution(remaining_fitter, result)
        history = history + limit.history
        larger_cone = result.cone and _join_cones(problem, free, cone, result.cone)
        if not larger_cone:
            break
        cone = larger_cone
    is_coercive = problem.domain.is_deviance_coercive()
    deviance, pearson = (0.0, 0.0) if is_coercive else _sum_separated_residuals(problem, cone)
    return replace(
        limit,
        deviance=limit.deviance + deviance,
        pearson=limit.pearson + pearson,
        aliased=stopped.aliased,
        null_space_sketch=stopped.null_space_sketch,
        rank=stopped.rank,
        history=history,
        separation=describe_separation(cone),
    )


def _sum_separated_residuals(problem: Problem, cone: RecessionCone) -> list[float]:
    """Return the separated rows' deviance and X^2. Gaussian responses need not be on the bound."""
    family, mean, probes = problem.family, problem.domain.asymptotic_bounds[0].mean, cone.probes

    def map_block(block: Block) -> list[float]:
        block = block.take(np.flatnonzero(_find_separated_rows(probes, block) & (block.y != mean)))
        means = np.full(block.size, mean)
        terms = family.unit_deviance(block.y, means), (block.y - means) ** 2 / family.variance(means)
        return [float(apply_weights(values, block.total_weight).sum()) for values in terms]

    return problem.blocks.map_reduce(map_block, add_arrays)


def _find_separated_rows(probes: Array, block: Block) -> Array:
    return find_nonorthogonal_rows(block.matrix.materialize_block(), probes)


def _drop_separated_rows(probes: Array, block: Block) -> Block:
    is_separated = _find_separated_rows(probes, block)
    return block.take(np.flatnonzero(~is_separated)) if is_separated.any() else block


def _join_cones(
    problem: Problem, free: Array, first: RecessionCone, second: RecessionCone
) -> RecessionCone | None:
    """Return the cone that separates the rows of both, if it separates more rows than `first`."""
    find_candidates = partial(_find_separated_rows, np.hstack([first.probes, second.probes]))
    problem = problem if problem.domain.is_deviance_coercive() else allow_all_rows_to_diverge(problem)
    joined = find_separation(problem, free, find_candidates, second.direction)
    return joined if joined and joined.working_set.row_count > first.working_set.row_count else None
