"""Grid search for the highest mode of a Tweedie likelihood whose power is near 1.

There the distribution approaches phi times a Poisson count, so its density is multimodal, and the likelihood
has a mode at each phi that aligns the density's modes with the responses (Dunn and Smyth 2005).
"""

import math
import operator
from collections.abc import Callable
from functools import partial

import numpy as np

from glmform.data.sources import Source
from glmform.families import Family
from glmform.families.shape import AuxiliaryParameter, FittedMeans
from glmform.models.fixed_means import (
    DerivativeFunction,
    LocalMaximum,
    approximate_log_dispersion,
    compute_block_log_likelihood,
    compute_dispersion_derivatives,
    maximize_dispersion,
    maximize_likelihood,
)

MAX_MULTIMODAL_POWER = 1.2
# The half-width of the grid in log(phi).
GRID_RADIUS = 2.0
# The spacing of the grid in the transformed auxiliary parameter.
GRID_SPACING = 0.7
START_COUNT = 3


def estimate_ml_dispersion(means: Source[FittedMeans], family: Family) -> float:
    """Return the phi at the highest mode of the likelihood."""
    nearest = maximize_dispersion(means, family)
    if not (is_multimodal(family) and 0 < nearest < math.inf):
        return nearest
    starts = [[math.log(nearest)], *([log_phi] for _, log_phi in _search_dispersion_grid(means, family))]
    return math.exp(
        _run_multistart(means, partial(compute_dispersion_derivatives, family), starts).parameters[0]
    )


def find_best_mode(
    means: Source[FittedMeans], parameter: AuxiliaryParameter, build_family: Callable[[float], Family]
) -> LocalMaximum | None:
    """Return the highest mode in the auxiliary parameter and phi, where the density is multimodal."""
    candidates = [
        (log_likelihood, transformed_value, log_phi)
        for transformed_value in np.arange(parameter.limits[0], parameter.start, GRID_SPACING).tolist()
        if is_multimodal(family := build_family(transformed_value))
        for log_likelihood, log_phi in _search_dispersion_grid(means, family)
    ]
    starts = [start for _, *start in sorted(candidates, reverse=True)[:START_COUNT]]
    return _run_multistart(means, parameter.slopes, starts, parameter.limits) if starts else None


def is_multimodal(family: Family) -> bool:
    """Return whether the likelihood can have several modes in phi."""
    return family.maximises_dispersion and 1 < getattr(family, "power", math.inf) < MAX_MULTIMODAL_POWER


def _search_dispersion_grid(means: Source[FittedMeans], family: Family) -> list[tuple[float, float]]:
    """Return the log-likelihood and log(phi) at the highest local maxima on a fine grid."""
    offsets = np.arange(-GRID_RADIUS, GRID_RADIUS, 2 * (family.power - 1))
    grid = approximate_log_dispersion(means, family) + offsets
    values = means.map_reduce(
        lambda rows: np.array([compute_block_log_likelihood(family, rows, log_phi) for log_phi in grid]),
        operator.add,
    )
    padded = np.pad(values, 1, constant_values=-np.inf)
    is_mode = (values > padded[:-2]) & (values >= padded[2:])
    modes = zip(values[is_mode].tolist(), grid[is_mode].tolist(), strict=True)
    return sorted(modes, reverse=True)[:START_COUNT]


def _run_multistart(
    means: Source[FittedMeans],
    compute_derivatives: DerivativeFunction,
    starts: list[list[float]],
    limits: tuple[float, float] = (-math.inf, math.inf),
) -> LocalMaximum:
    maxima = (maximize_likelihood(means, compute_derivatives, np.array(start), limits) for start in starts)
    return max(maxima, key=lambda maximum: maximum.log_likelihood)
