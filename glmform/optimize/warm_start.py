"""A warm start for large data: an approximate fit to a systematic subsample or to aggregated rows."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from glmform.arrays import Array
from glmform.data.sources import MemorySource
from glmform.design import StoredMatrix, build_indicator_matrix
from glmform.linalg import Cholesky
from glmform.optimize.block import Block, add_arrays, apply_weights
from glmform.optimize.derivatives import EvaluationRequest, HessianKind
from glmform.optimize.evaluator import Iterate, ObjectiveEvaluator
from glmform.optimize.fitter import Fitter
from glmform.optimize.irls import Irls, IrlsResult
from glmform.optimize.problem import Problem
from glmform.optimize.start import InvalidStartError
from glmform.penalties import QuadraticPenalty

SUBSAMPLING_STRIDE = 8
MIN_SAMPLE_ROW_COUNT = 2000
MIN_ROWS_PER_COLUMN = 40
# Runs of consecutive rows are fast to gather, and short ones still cover nearly every level of sorted data.
RUN_LENGTH = 29
# A block of a few rows has a large memory overhead until it is stacked with others.
MAX_PENDING_BLOCKS = 64
# A rare level can be absent or separated in a sample. This ridge keeps its coefficient near zero.
LEVEL_PRECISION = 1.0
# The sample's information matrix is reused only if every level has this multiple of the ridge.
MIN_LEVEL_INFORMATION = 20.0
MAX_AGGREGATED_ROW_COUNT = 2**18
MAX_ITER = 8
# A start is rejected if its mean deviance on all rows exceeds that on the sample by this factor.
MAX_DEVIANCE_RATIO = 100

type _SampleBlocks = tuple[list[Block], list[Block]]
"""The stacked blocks of a sample, and those that are not stacked yet."""


class _WarmStartEvaluator(ObjectiveEvaluator):
    """Leaves rank-deficient columns at their starting values, since the full fit determines the rank."""

    def resolve_rank_deficiency(self, request: EvaluationRequest, iterate: Iterate) -> bool:
        return False

    def is_step_conclusive(self, iterate: Iterate) -> bool:
        return True


class _WarmStartFitter(Fitter):
    """IRLS without the checks for rank and separation."""

    accepts_sample_hessian = False

    def build_evaluator(self) -> ObjectiveEvaluator:
        return _WarmStartEvaluator(self.problem, self.free)

    def minimize_from(self, iterate: Iterate) -> IrlsResult:
        return Irls(self.evaluator).minimize_from(iterate)


def find_warm_start(fitter: Fitter) -> Iterate | None:
    """Return the iterate at the solution of a smaller problem, or None if there is no useful one."""
    problem, evaluator = fitter.problem, fitter.evaluator
    reduced = build_warm_start_problem(problem)
    if reduced is None:
        return None
    reduced_fitter = _WarmStartFitter(reduced, fitter.free, fitter.fixed_coef)
    try:
        start = find_warm_start(reduced_fitter) or reduced_fitter.find_cold_start()
    except InvalidStartError:
        return None
    iterate, final_change, *_ = reduced_fitter.minimize_from(start)
    coef = iterate.coef if final_change is None else iterate.coef + final_change
    scale = problem.totals.total_weight / reduced.totals.total_weight
    if scale == 1:
        return evaluator.evaluate_coefficients(coef)
    max_objective = MAX_DEVIANCE_RATIO * scale * iterate.objective
    if not (fitter.accepts_sample_hessian and _is_hessian_representative(reduced, iterate.factorization)):
        return evaluator.evaluate_coefficients(coef, max_objective)
    factorization = Cholesky(iterate.factorization.gram.scale_by(scale), fitter.free)
    request = EvaluationRequest(problem.domain, iterate.basis, coef, HessianKind.OBSERVED)
    return evaluator.evaluate_with_factorization(factorization, request, max_objective)


def build_warm_start_problem(problem: Problem) -> Problem | None:
    """Return a problem with nearly the same solution and far fewer rows, if that saves time."""
    layout, sample_row_count = problem.layout, problem.totals.rows // SUBSAMPLING_STRIDE
    if sample_row_count < MIN_SAMPLE_ROW_COUNT or problem.likelihood.has_constant_information:
        return None
    has_only_factors = (
        layout.categorical_blocks
        and not any(layout.products or ())
        and not any(block.multiplier for block in layout.categorical_blocks)
    )
    cell_count = math.prod(layout.code_cardinalities)
    if has_only_factors and cell_count <= min(sample_row_count, MAX_AGGREGATED_ROW_COUNT):
        return _build_aggregated_problem(problem)
    if not problem.blocks.sample_bytes:
        return None
    row_bytes = 8 * (len(layout.dense_columns) + len(layout.categorical_blocks) + 2)
    stride = max(SUBSAMPLING_STRIDE, math.ceil(problem.totals.rows * row_bytes / problem.blocks.sample_bytes))
    has_enough_rows = problem.totals.rows // stride >= MIN_ROWS_PER_COLUMN * layout.width
    return _build_subsampled_problem(problem, stride) if has_enough_rows else None


def _build_subsampled_problem(problem: Problem, stride: int) -> Problem:
    """Return the problem on about one row in `stride`."""
    totals = problem.totals
    merge_samples = partial(_merge_samples, min(stride, MAX_PENDING_BLOCKS))
    stacked, pending = problem.blocks.map_reduce(partial(_subsample_block, stride), merge_samples)
    blocks = MemorySource([*stacked, Block.stack(pending)] if pending else stacked, problem.blocks.threads)
    row_count = sum(block.size for block in blocks.partitions)
    fraction = row_count / totals.rows
    penalties = [penalty.scale_by(fraction) for penalty in problem.penalties]
    if len(columns := _get_ridge_columns(problem)):
        penalties.append(QuadraticPenalty(columns, np.full(len(columns), LEVEL_PRECISION)))
    return replace(
        problem,
        blocks=blocks,
        totals=totals._replace(
            rows=row_count,
            observations=round(totals.observations * fraction),
            total_weight=totals.total_weight * fraction,
            weighted_sum=totals.weighted_sum * fraction,
        ),
        firth=False,
        # The sampling error is about sqrt(p) standard errors, so a tighter tolerance gains nothing.
        tol=max(problem.layout.width, 1) ** 0.5,
        max_iter=MAX_ITER,
        penalties=tuple(penalties),
    )


def _get_ridge_columns(problem: Problem) -> Array:
    """Return the factors' columns if separation is possible."""
    blocks = problem.layout.categorical_blocks if problem.domain.asymptotic_bounds else ()
    return np.concatenate(
        [np.empty(0, np.intp), *(block.columns for block in blocks if not block.multiplier)]
    )


def _is_hessian_representative(sample: Problem, factorization: Cholesky) -> bool:
    level_information = factorization.gram.get_diagonal()[_get_ridge_columns(sample)]
    has_rare_level = (level_information < MIN_LEVEL_INFORMATION * LEVEL_PRECISION).any()
    return factorization.is_full_rank and not has_rare_level


def _subsample_block(stride: int, block: Block) -> _SampleBlocks:
    rows = (np.arange(0, block.size, RUN_LENGTH * stride)[:, None] + np.arange(RUN_LENGTH)).ravel()
    return [], [block.take(rows[: math.ceil(block.size / stride)])]


def _merge_samples(max_pending: int, first: _SampleBlocks, second: _SampleBlocks) -> _SampleBlocks:
    stacked, pending = first[0] + second[0], first[1] + second[1]
    return (stacked, pending) if len(pending) < max_pending else ([*stacked, Block.stack(pending)], [])


def _build_aggregated_problem(problem: Problem) -> Problem:
    """Return one row for each combination of levels, with its total weight and its mean response.

    The solution is that of the full problem unless an offset varies within a combination. It is exact for
    Poisson rates even then, because the offsets are averaged as exposures.
    """
    layout, link, totals = problem.layout, problem.link, problem.totals
    weights, y_sums, *exposures = problem.blocks.map_reduce(partial(_sum_by_cell, link.inverse), add_arrays)
    cells = np.flatnonzero(weights)
    matrix = StoredMatrix(layout, len(cells), {}, list(np.unravel_index(cells, layout.code_cardinalities)))
    y = (y_sums[cells] / weights[cells]).clip(totals.minimum, totals.maximum)
    offset = link(exposures[0][cells] / weights[cells]) if exposures else None
    return replace(
        problem,
        blocks=MemorySource([Block(matrix, y, weights[cells], offset=offset)]),
        totals=totals._replace(rows=len(cells), observations=len(cells)),
        max_iter=2 * MAX_ITER,
    )


@np.errstate(all="ignore")
def _sum_by_cell(inverse_link: Callable[[Array], Array], block: Block) -> list[Array]:
    cardinalities, codes = block.matrix.layout.code_cardinalities, block.matrix.codes
    cells = codes[0].astype(np.intp)
    for cardinality, code in zip(cardinalities[1:], codes[1:], strict=True):
        cells *= cardinality
        cells += code
    weights = block.total_weight
    columns = [block.y] if block.offset is None else [block.y, inverse_link(block.offset.astype(float))]
    vectors = [
        np.ones(block.size) if weights is None else weights,
        *(apply_weights(column, weights) for column in columns),
    ]
    indicators = build_indicator_matrix(cells, math.prod(cardinalities))
    return [indicators @ vector for vector in vectors]
