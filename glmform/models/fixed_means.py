"""Maximum likelihood for the dispersion and the auxiliary parameter, with the means fixed."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from glmform.arrays import Array
from glmform.data.sources import Source
from glmform.families import Family
from glmform.families.shape import Derivatives, FittedMeans, estimate_derivatives
from glmform.links import Link
from glmform.models.estimate import Predictor
from glmform.models.model import Model
from glmform.optimize import Block
from glmform.optimize.hyperparameters import CriterionValue, minimize_criterion

# The parameters are logarithms, so this has no units. Newton's method leaves an error of about its square.
STEP_TOLERANCE = 1e-3

type DerivativeFunction = Callable[[FittedMeans, Array], Derivatives]
"""Returns the log-likelihood of some rows, with its derivatives, at the given parameters."""


class LocalMaximum(NamedTuple):
    """The result of `maximize_likelihood`."""

    parameters: Array
    log_likelihood: float
    information: Array
    """The observed information before the last step."""
    converged: bool

    def compute_standard_error(self) -> float:
        """Return the standard error of the first parameter, or NaN if this is not a maximum."""
        is_maximum = np.isfinite(self.information).all() and np.linalg.eigvalsh(self.information)[0] > 0
        return math.sqrt(np.linalg.inv(self.information)[0, 0]) if is_maximum else math.nan


def map_fitted_means(model: Model, predictor: Predictor) -> Source[FittedMeans]:
    """Return the rows with their means. In memory they are cached, so later passes skip the model matrix."""
    return model.positive_weight_blocks.map(partial(_compute_block_means, predictor, model.link))


@np.errstate(all="ignore")
def _compute_block_means(predictor: Predictor, link: Link, block: Block) -> FittedMeans:
    weights, frequencies = (
        1.0 if column is None else column.astype(float, copy=False)
        for column in (block.weights, block.frequencies)
    )
    return FittedMeans(block.y, link.inverse(predictor.compute_fitted_eta(block)), weights, frequencies)


@np.errstate(all="ignore")
def approximate_log_dispersion(means: Source[FittedMeans], family: Family) -> float:
    """Maximize the saddlepoint likelihood, in which a zero has its exact probability exp(-d / 2 phi)."""
    deviance, nonzero_count = means.map_reduce(partial(_sum_deviance_and_nonzeros, family), operator.add)
    return float(np.log(deviance.clip(0) / nonzero_count))


@np.errstate(all="ignore")
def _sum_deviance_and_nonzeros(family: Family, rows: FittedMeans) -> Array:
    deviance = rows.total(family.unit_deviance(rows.y, rows.mu) * rows.weights)
    return np.array([deviance, rows.total(rows.y != 0)])


@np.errstate(all="ignore")
def compute_block_log_likelihood(family: Family, rows: FittedMeans, log_dispersion: float) -> float:
    """Return the log-likelihood of some rows at a dispersion of exp(`log_dispersion`)."""
    return rows.total(family.log_density(rows.y, rows.mu, np.exp(log_dispersion) / rows.weights))


def compute_dispersion_derivatives(family: Family, rows: FittedMeans, parameters: Array) -> Derivatives:
    """Return the derivatives of the log-likelihood in log(phi), by central differences."""
    return estimate_derivatives(
        lambda point: compute_block_log_likelihood(family, rows, point[0]), parameters
    )


def maximize_dispersion(means: Source[FittedMeans], family: Family) -> float:
    """Return the local maximum in phi that is nearest to the saddlepoint approximation."""
    start = approximate_log_dispersion(means, family)
    if not math.isfinite(start):
        # The likelihood of a perfect fit increases as phi tends to 0, and that of all zeros as it diverges.
        return 0.0 if start < 0 else math.inf
    maximum = maximize_likelihood(means, partial(compute_dispersion_derivatives, family), np.array([start]))
    return math.exp(maximum.parameters[0])


@np.errstate(all="ignore")
def maximize_likelihood(
    means: Source[FittedMeans],
    compute_derivatives: DerivativeFunction,
    start: Array,
    limits: tuple[float, float] = (-math.inf, math.inf),
) -> LocalMaximum:
    """Run Newton's method with one pass for each step, keeping the first parameter within `limits`."""

    def compute_criterion(parameters: Array) -> CriterionValue:
        map_block = partial(_call_without_fp_warnings, compute_derivatives, parameters)
        value, gradient, hessian = means.map_reduce(map_block, Derivatives.merge)
        return CriterionValue(-value, -gradient, -hessian)

    lower, upper = np.full(len(start), -math.inf), np.full(len(start), math.inf)
    lower[0], upper[0] = limits
    minimum = minimize_criterion(
        compute_criterion, start, (lower, upper), step_tolerance=STEP_TOLERANCE, decrease_tolerance=0.0
    )
    return LocalMaximum(minimum.parameters, -minimum.value, minimum.hessian, minimum.converged)


@np.errstate(all="ignore")
def _call_without_fp_warnings(
    function: DerivativeFunction, parameters: Array, rows: FittedMeans
) -> Derivatives:
    return function(rows, parameters)
