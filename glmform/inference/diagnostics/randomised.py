"""Random draws from a fit: quantile residuals and simulated responses.

The rows' values are collected first and the draws made afterwards, from one stream, so that a seed
gives the same result however the rows are split among blocks, threads or workers.
"""

from collections.abc import Sequence
from functools import partial
from numbers import Integral
from typing import NamedTuple

import numpy as np
from scipy import special

from glmform.arrays import Array
from glmform.errors import GLMError, validate_choice, validate_result_size
from glmform.models import GLM, Block, Estimate
from glmform.models.distribution import ResponseDistribution, get_sizes
from glmform.models.likelihood import fit_distribution
from glmform.models.mixed import MixedEstimate
from glmform.models.mixed.simulation import EffectSampler

type Seed = int | Sequence[int] | np.random.SeedSequence | np.random.Generator | None

MAX_DRAW_COUNT = 1_000_000_000
_BATCH_DRAW_COUNT = 1_000_000
_MIN_TAIL_PROBABILITY = 1e-300


def build_generator(seed: Seed) -> np.random.Generator:
    """Return the random generator for a seed."""
    try:
        return np.random.default_rng(seed)
    except TypeError, ValueError:
        raise GLMError(
            f"seed must be a non-negative integer, a numpy Generator or None, not {seed!r}."
        ) from None


def compute_fitted_predictors(estimate: Estimate, block: Block) -> Array:
    """Return the K by n linear predictors of fitted rows whose offset includes any group effects."""
    return estimate.compute_predictors(block, block.matrix.materialize_block(), is_fitted=True)


def compute_quantile_residuals(model: GLM, estimate: Estimate, seed: Seed) -> Array:
    """Return the normal scores of F(y), randomised within a point mass (Dunn and Smyth 1996)."""
    rng, distribution = build_generator(seed), _require_distribution(model, estimate)
    tails = model.add_group_effects(estimate).map_rows(partial(_compute_tails, estimate, distribution))
    return _draw_normal_scores(tails, rng)


@np.errstate(all="ignore")
def compute_block_quantile_residuals(
    model: GLM, estimate: Estimate, block: Block, rng: np.random.Generator
) -> Array:
    """Return the quantile residuals of a block of fitted rows whose offset includes any group effects."""
    return _draw_normal_scores(_compute_tails(estimate, _require_distribution(model, estimate), block), rng)


def _require_distribution(model: GLM, estimate: Estimate) -> ResponseDistribution:
    estimate.require_capability("distribution", "residuals('quantile')")
    if model.response_summary.has_fractions:
        raise GLMError("Quantile residuals need integer counts. Use residuals('deviance') for this response.")
    return fit_distribution(model, estimate)


def _draw_normal_scores(tails: Array, rng: np.random.Generator) -> Array:
    below, at, above, scaled_deviances = tails.T
    fraction = rng.random(len(at))
    lower, upper = below + fraction * at, above + (1 - fraction) * at
    # The smaller tail has full relative precision. Where it underflows, the deviance gives the score.
    tail = np.minimum(lower, upper)
    scores = np.where(tail < _MIN_TAIL_PROBABILITY, np.sqrt(abs(scaled_deviances)), special.ndtri(tail))
    return np.copysign(scores, lower - upper)


def _compute_tails(estimate: Estimate, distribution: ResponseDistribution, block: Block) -> Array:
    """Return P(Y < y), P(Y = y), P(Y > y) and the scaled deviance, with a row for each of the block's."""
    rows = block.y, compute_fitted_predictors(estimate, block), get_sizes(block)
    tails = np.array(
        [*distribution.compute_tail_probabilities(*rows), distribution.compute_scaled_deviances(*rows)]
    ).T
    if block.total_weight is not None:
        tails[block.total_weight == 0] = np.nan
    return tails


class Simulation(NamedTuple):
    """Responses drawn for the rows used, each repeated by its frequency."""

    row_indices: Array
    """Each row's index among the rows used."""
    responses: Array
    """A column for each simulation; NaN where the prior weight is zero."""
    sizes: Array
    """Each row's number of trials or prior weight."""


def simulate_responses(
    model: GLM, estimate: Estimate, count: int, seed: Seed, conditional: bool
) -> Simulation:
    """Draw `count` responses for each row, with new random effects unless `conditional`."""
    estimate.require_capability("distribution", "simulate()")
    if isinstance(count, bool) or not isinstance(count, Integral) or count < 1:
        raise GLMError(f"n, the number of simulations, must be a positive integer, not {count!r}.")
    rng, distribution = build_generator(seed), fit_distribution(model, estimate)
    validate_choice("conditional", conditional, (True, False))
    is_redrawn = isinstance(estimate, MixedEstimate) and estimate.factors and not conditional
    rows = (model if is_redrawn else model.add_group_effects(estimate)).map_rows(
        partial(_collect_parameters, estimate)
    )
    if (draw_count := int(rows[:, 0].sum()) * int(count)) > MAX_DRAW_COUNT:
        raise GLMError(
            f"n={count} needs {draw_count:,} draws, and the limit is {MAX_DRAW_COUNT:,}. Use a smaller n."
        )
    validate_result_size("simulate()", draw_count // count, count, "Use a smaller n.")
    row_indices = np.repeat(np.arange(len(rows)), rows[:, 0].astype(np.intp))
    sizes, eta = rows[row_indices, 1], rows[row_indices, 2:].T
    responses = np.full((count, len(row_indices)), np.nan)
    sampler = EffectSampler(model, estimate) if is_redrawn and isinstance(estimate, MixedEstimate) else None
    batch_size = 1 if sampler else max(_BATCH_DRAW_COUNT // len(row_indices), 1)
    with np.errstate(all="ignore"):
        is_known = np.isfinite(distribution.compute_means(eta).sum(axis=0) + sizes)
        for first in range(0, count, batch_size):
            batch, predictors = responses[first : first + batch_size], eta[:, is_known]
            if sampler:
                predictors[0] += sampler.draw_offsets(rng)[row_indices[is_known]]
                predictors = distribution.clip_predictors(predictors)
            batch[:, is_known] = distribution.draw_responses(rng, predictors, sizes[is_known], len(batch))
    return Simulation(row_indices, responses.T, np.nan_to_num(sizes))


def _collect_parameters(estimate: Estimate, block: Block) -> Array:
    """Return each row's frequency, size and K linear predictors."""
    ones = np.ones(block.size)
    frequencies = ones if block.frequencies is None else block.frequencies
    return np.vstack([frequencies, ones * get_sizes(block), compute_fitted_predictors(estimate, block)]).T
