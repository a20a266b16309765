"""Maximize a likelihood with K predictors from several starts, and without a maximum compute the limit."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import linalg

from glmform.arrays import Array
from glmform.data.sources import MemorySource, with_execution_context
from glmform.models.multi_predictor.limits import find_recession_cone
from glmform.models.multi_predictor.newton import Run, run_newton
from glmform.models.multi_predictor.problem import Coordinates, MultiPredictorProblem
from glmform.models.multi_predictor.starts import StartGenerator
from glmform.optimize import Block, Covariance, InvalidStartError, Solution, compute_response_totals
from glmform.optimize.recession_cone import RecessionCone
from glmform.optimize.separation_signs import describe_separation
from glmform.threads import limit_blas_threads

MAX_PARAMETERS = 10_000
"""The information matrix is dense."""
MIN_SAMPLING_STRIDE = 4
SAMPLE_ROW_COUNT = 10_000
SAMPLE_ROWS_PER_PARAMETER = 100
# A rare level can be separated in a sample. This prior precision keeps its coefficient finite.
SAMPLE_RIDGE = 0.1
SAMPLE_TOLERANCE = 0.03
# A maximum of the sample is tried on all rows if its deviance is this near the best one's.
MAX_SAMPLE_DEVIANCE_DIFFERENCE = 20.0
# Two runs with deviances this close, for rows of weight 1, have found the same maximum.
DEVIANCE_TOLERANCE = 1e-5
MAX_LIMIT_ROUNDS = 4
# Random starts are tried on few rows, if a further predictor's standard error is above this.
MAX_RANDOM_START_ROWS = 5000
MAX_DETERMINED_ERROR = 0.5


@with_execution_context
@np.errstate(all="ignore")
def solve_multi_predictor_problem(
    problem: MultiPredictorProblem,
    generator: StartGenerator,
    fixed: Mapping[int, float],
    start: Array | None = None,
) -> Solution:
    """Return the highest maximum that any start reaches, or the limit if the likelihood has none.

    Args:
        problem: The model and its rows.
        generator: Gives the default starts.
        fixed: The values of the fixed parameters, by index.
        start: A further start, such as a neighbouring solution. It suffices for a concave likelihood.

    Raises:
        InvalidStartError: If no start has a finite likelihood.
    """
    free, held = (
        np.ones(len(problem.parameter_map.names), dtype=bool),
        np.zeros(len(problem.parameter_map.names)),
    )
    free[list(fixed)], held[list(fixed)] = False, list(fixed.values())
    with limit_blas_threads():
        aliased, sketch = problem.find_aliased_parameters(free)
        free &= ~aliased
        run = _run_from_starts(problem, free, held, generator, start)
        run, cone = _resolve_divergence(problem, free, run)
        separation = None if cone is None else describe_separation(cone)
    root = np.full((run.coordinates.size,) * 2, np.nan) if run.inverse_root is None else run.inverse_root
    covariance = Covariance.from_root(run.coordinates.to_parameters(root))
    converged = run.converged and run.inverse_root is not None
    return Solution(
        run.values, aliased, int(free.sum()), run.deviance, math.nan, 0.0, covariance, converged, run.history,
        sketch, separation,
    )  # fmt: skip


def _run_from_starts(
    problem: MultiPredictorProblem,
    free: Array,
    held: Array,
    generator: StartGenerator,
    start: Array | None,
) -> Run:
    coordinates = Coordinates(problem, free)

    def run_all(starts: list[Array]) -> list[Run]:
        return [run for values in starts if (run := run_newton(coordinates, np.where(free, values, held)))]

    runs = run_all([] if start is None else [start])
    if not (runs and runs[0].is_regular and problem.likelihood.is_concave):
        sample = _draw_sample(problem)
        sample_runs = (
            [] if sample is None else run_all(_fit_sample(sample, coordinates, free, held, generator))
        )
        runs += sample_runs
        if not sample_runs:
            runs += run_all(generator.generate_starts(problem))
    if not runs:
        raise InvalidStartError(
            "No starting values give every row a finite likelihood. Give start=, or use the family's "
            "default link."
        )
    best = _select_best_run(runs)
    is_refit = start is not None and held.any()  # A step along a profile, from the neighbouring maximum.
    if not is_refit and problem.totals.rows <= MAX_RANDOM_START_ROWS and _is_poorly_determined(best):
        return _select_best_run([best, *run_all(generator.generate_random_starts(problem, best.values))])
    return best


def _is_poorly_determined(run: Run) -> bool:
    if len(run.history) >= run.coordinates.problem.max_iter:  # Other starts would fail as slowly.
        return False
    further = slice(run.coordinates.segments[0].stop, None)
    max_variance = MAX_DETERMINED_ERROR**2 * run.coordinates.problem.totals.rows
    return not run.is_regular or bool((run.compute_scaled_variances()[further] > max_variance).any())


def _select_best_run(runs: list[Run]) -> Run:
    """Return the first run that reaches the highest likelihood, and a finite maximum if one does."""
    max_deviance = (
        min(run.deviance for run in runs) + DEVIANCE_TOLERANCE * runs[0].coordinates.problem.mean_weight
    )
    return min(runs, key=lambda run: (run.deviance > max_deviance, not run.is_regular))


def _draw_sample(problem: MultiPredictorProblem) -> MultiPredictorProblem | None:
    """Return the problem on a random sample of the rows, if that is much smaller."""
    row_count = max(SAMPLE_ROW_COUNT, SAMPLE_ROWS_PER_PARAMETER * len(problem.parameter_map.names))
    stride = problem.totals.rows // row_count
    if stride < MIN_SAMPLING_STRIDE or 8 * row_count * problem.layout.width > problem.blocks.sample_bytes:
        return None
    chunks = problem.blocks.collect_results(partial(_sample_block, stride), ordered=False)
    totals = compute_response_totals(block := Block.stack(chunks))
    return replace(problem, blocks=MemorySource([block]), totals=totals, tol=SAMPLE_TOLERANCE)


def _sample_block(stride: int, block: Block) -> Block:
    return block.take(np.sort(np.random.default_rng(0).choice(block.size, -(-block.size // stride), False)))


def _fit_sample(
    sample: MultiPredictorProblem,
    coordinates: Coordinates,
    free: Array,
    held: Array,
    generator: StartGenerator,
) -> list[Array]:
    """Return the distinct maxima of the sample that could be the highest on all rows."""
    coordinates = coordinates.replace_problem(sample)
    is_shrunk = np.append(sample.is_intercept, np.zeros(coordinates.directions.shape[1], dtype=bool))
    for block in sample.layout.categorical_blocks:
        is_shrunk[block.columns] = not block.multiplier
    ridge = SAMPLE_RIDGE * sample.mean_weight * is_shrunk[np.concatenate(coordinates.columns)]
    try:
        starts = generator.generate_starts(sample)
    except InvalidStartError:
        return []
    runs = [run_newton(coordinates, np.where(free, values, held), ridge=ridge) for values in starts]
    maxima: list[Run] = []
    for run in sorted((run for run in runs if run and run.converged), key=lambda run: run.deviance):
        differences = [(run.deviance - other.deviance) / sample.mean_weight for other in maxima]
        if not differences or (differences[0] < MAX_SAMPLE_DEVIANCE_DIFFERENCE and differences[-1] > 1):
            maxima.append(run)
    return [run.values for run in maxima]


def _resolve_divergence(
    problem: MultiPredictorProblem, free: Array, run: Run
) -> tuple[Run, RecessionCone | None]:
    """Alternate between the search for a limit and Newton's method on the parameters that stay finite."""
    cone, has_finished = None, run.converged
    for _ in range(MAX_LIMIT_ROUNDS):
        if run.is_regular or len(run.history) == problem.max_iter < 10:
            break
        found = find_recession_cone(problem, free, run.values)
        is_new = found is not None and (cone is None or found.span.shape[1] > cone.span.shape[1])
        if found is not None and is_new and (limit := _run_at_limit(problem, free, run, found)):
            run, cone, has_finished = limit, found, limit.converged
        elif has_finished or len(run.history) >= problem.max_iter:
            break
        else:
            resumed = run_newton(run.coordinates, run.values, stops_when_stalled=False)
            run, has_finished = (
                replace(resumed, history=run.history + resumed.history) if resumed else run,
                True,
            )
    return run, cone


def _run_at_limit(problem: MultiPredictorProblem, free: Array, run: Run, cone: RecessionCone) -> Run | None:
    """Move far along the cone, hold one parameter for each of its dimensions, and estimate the others."""
    span = cone.span.toarray()
    pivots = linalg.qr((span / abs(span).max(axis=0)).T, mode="r", pivoting=True)[1][: span.shape[1]]
    remaining = free.copy()
    remaining[pivots] = False
    start = run.values + problem.likelihood.limit_distance * cone.direction
    limit = run_newton(Coordinates(problem, remaining), start)
    if limit is None or limit.deviance > run.deviance + DEVIANCE_TOLERANCE * problem.mean_weight:
        return None
    return replace(limit, history=run.history + limit.history)
