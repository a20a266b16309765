"""Multistart optimization, for a likelihood that is not concave and so can have several maxima.

At every size, rows of extreme leverage prompt a start from the fit that omits them. A small problem also
starts from pseudo-random reweightings of its rows. No start depends on the order of the rows or on units.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from glmform.arrays import Array
from glmform.linalg import Covariance
from glmform.optimize.block import Block, apply_weights
from glmform.optimize.derivatives import EvaluationRequest, HessianKind
from glmform.optimize.domain import MeanDomain
from glmform.optimize.fitter import Fitter
from glmform.optimize.irls import IrlsResult
from glmform.optimize.leverage import drop_high_leverage_rows
from glmform.optimize.problem import Problem
from glmform.optimize.start import InvalidStartError
from glmform.optimize.warm_start import find_warm_start

# The reweighted starts are tried up to this many entries of the model matrix.
MAX_SMALL_ENTRY_COUNT = 20_000
REWEIGHTED_START_COUNT = 8
FIRTH_START_SCALES = (2, 4)
MAX_ITER = 30
# In benchmarks/stress, a reweighted start found a higher maximum only where some leverage exceeded this.
MIN_LEVERAGE = 0.25
# The relative difference below which two objectives belong to the same maximum.
OBJECTIVE_TOLERANCE = 1e-7
# Large enough that rows with nearly the same mean get unrelated weights.
HASH_FREQUENCY = 1000.0
MIN_UNIFORM = 1e-3


class MultistartResult(NamedTuple):
    """The best run, and whether another run converged to a different maximum."""

    fitter: Fitter
    result: IrlsResult
    has_multiple_maxima: bool


def run_multistart(fitter: Fitter, result: IrlsResult, has_tried_cold_start: bool) -> MultistartResult:
    """Return `result`, unless another start leads to a higher maximum."""
    problem = fitter.problem
    if (problem.likelihood.is_concave and not problem.firth) or not fitter.free.all():
        return MultistartResult(fitter, result, False)
    starts = chain(
        _iter_small_problem_starts(fitter, result) if has_tried_cold_start else (),
        () if problem.likelihood.is_concave else _iter_leverage_starts(fitter, has_tried_cold_start),
    )
    limited = replace(problem, max_iter=min(problem.max_iter, MAX_ITER))
    results = [result]
    for start in starts:
        candidate_fitter = type(fitter)(limited, fitter.free, fitter.fixed_coef)
        if (iterate := candidate_fitter.evaluator.evaluate_coefficients(start)) is None:
            continue
        results.append(candidate := candidate_fitter.minimize_from(iterate))
        if candidate.is_conclusive and candidate.iterate.objective < _compute_acceptance_threshold(result):
            fitter, result = candidate_fitter, candidate
    return MultistartResult(
        fitter, result, any(_is_lower_maximum(problem, other, result) for other in results)
    )


def _compute_acceptance_threshold(best: IrlsResult) -> float:
    """Return the objective that a candidate must be below. A tie replaces only an inconclusive run."""
    objective = best.iterate.objective
    margin = OBJECTIVE_TOLERANCE * abs(objective)
    return objective - margin if best.is_conclusive else objective + margin


def _is_lower_maximum(problem: Problem, other: IrlsResult, best: IrlsResult) -> bool:
    """Return whether `other` converged above the objective of `best` by more than its own error."""
    deviance, excess = other.iterate.sums.deviance, other.iterate.objective - best.iterate.objective
    error = max(problem.tol, 0.01) ** 2 * problem.estimate_step_dispersion(deviance)
    error += OBJECTIVE_TOLERANCE * abs(deviance) + 1e-12 * problem.deviance_scale
    return other.final_change is not None and excess > 2 * error


def _iter_leverage_starts(fitter: Fitter, has_tried_cold_start: bool) -> Iterator[Array]:
    """Yield the fit without the rows of extreme leverage, if there are any, and the cold start with them."""
    trimmed = drop_high_leverage_rows(fitter.problem)
    if trimmed is None:
        return
    trimmed_fitter = Fitter(replace(trimmed, max_iter=MAX_ITER), fitter.free, fitter.fixed_coef)
    with suppress(InvalidStartError):
        start = find_warm_start(trimmed_fitter) or trimmed_fitter.find_cold_start()
        yield trimmed_fitter.minimize_from(start).iterate.model_coef
    if not has_tried_cold_start:
        with suppress(InvalidStartError):
            yield Fitter(fitter.problem, fitter.free, fitter.fixed_coef).find_cold_start().model_coef


def _iter_small_problem_starts(fitter: Fitter, result: IrlsResult) -> Iterator[Array]:
    """Yield widely scattered valid coefficients, if the problem is small and single rows are influential."""
    problem, coef = fitter.problem, result.iterate.model_coef
    is_small = problem.totals.rows * problem.layout.width <= MAX_SMALL_ENTRY_COUNT
    if result.cone or not (is_small and (fitter.evaluator.has_seen_negative_weights or problem.firth)):
        return
    if result.is_conclusive and _compute_max_leverage(problem, result) < MIN_LEVERAGE:
        return
    if problem.firth:  # Its other maxima lie further along the direction of separation.
        yield from (scale * coef for scale in FIRTH_START_SCALES)
        return
    for seed in range(REWEIGHTED_START_COUNT):
        blocks = problem.blocks.map(partial(_reweight_block, problem.domain, coef, seed))
        reweighted_fitter = Fitter(replace(problem, blocks=blocks), fitter.free, fitter.fixed_coef)
        with suppress(InvalidStartError):
            yield reweighted_fitter.find_cold_start().model_coef


def _compute_max_leverage(problem: Problem, result: IrlsResult) -> float:
    iterate = result.iterate
    request = EvaluationRequest(problem.domain, iterate.basis, iterate.coef, HessianKind.EXPECTED)
    map_block = partial(_compute_block_max_leverage, request, iterate.factorization.compute_inverse())
    return problem.blocks.map_reduce(map_block, lambda a, b: float(np.maximum(a, b)))


@np.errstate(all="ignore")
def _compute_block_max_leverage(request: EvaluationRequest, covariance: Covariance, block: Block) -> float:
    matrix = request.basis.materialize_block(block.matrix)
    terms = request.compute_row_terms(block.y, block.compute_linear_predictor(matrix, request.coef))
    leverages = apply_weights(terms.expected, block.total_weight) * covariance.compute_row_variances(matrix)
    return leverages.max(initial=0)


@np.errstate(all="ignore")
def _reweight_block(domain: MeanDomain, coef: Array, seed: int, block: Block) -> Block:
    """Give each row a heavy-tailed weight that is a continuous hash of its fitted mean at `coef`."""
    if not seed:  # The first start targets a constant mean.
        return replace(block, response=np.full(block.size, domain.typical_mean))
    eta = block.compute_linear_predictor(block.matrix.materialize_block(), coef)
    angles = np.arctan2(domain.likelihood.link.inverse(eta), abs(domain.typical_mean))
    uniform = abs(np.nan_to_num(HASH_FREQUENCY * np.sqrt(seed + 0.5) * (1 + angles)) % 2 - 1)
    return replace(block, weights=apply_weights((uniform + MIN_UNIFORM) ** -2, block.weights))
