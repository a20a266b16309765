"""Predicted means, linear predictors and zero probabilities, with standard errors and intervals."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal

import numpy as np

from glmform.arrays import Array
from glmform.design import Matrix
from glmform.inference.prediction.intervals import compute_prediction_limits
from glmform.inference.prediction.variances import PredictorVariances
from glmform.links import Link, Log, Logit
from glmform.models import Block, Estimate, compute_critical_values
from glmform.models.blocks import RowRange
from glmform.models.distribution import ResponseDistribution, Sizes, get_sizes

type PredictionType = Literal[
    "response", "link", "terms", "zero", "conditional", "structural_zero", "dispersion"
]
type IntervalType = Literal["confidence", "prediction"]

DOMAIN_TOLERANCE = 1e-9
"""How far rounding can carry a predictor across a bound of its domain, relative to its terms."""
DIFFERENCE_STEP = 1e-4
"""The step of central differences, in standard errors of the predictor."""


class RowStatus(IntEnum):
    """Whether a row has an ordinary prediction."""

    VALID = 0
    NOT_ESTIMABLE = 1
    OUTSIDE_DOMAIN = 2


@dataclass(frozen=True)
class Predictor(ABC):
    """What `predict` computes for each block of rows. It holds no rows, so it can be sent to workers."""

    estimate: Estimate
    interval: IntervalType | None
    level: float

    @property
    @abstractmethod
    def labels(self) -> tuple[str, ...] | None:
        """The names of the values predicted for each row; None for a single value."""

    @property
    def needs_sizes(self) -> bool:
        """Whether the result depends on the rows' prior weights or numbers of trials."""
        return False

    @property
    def includes_group_effects(self) -> bool:
        """Whether the rows' offset must include their random or absorbed effects."""
        return False

    @abstractmethod
    def predict_block(self, block: Block, rows: RowRange, is_fitted: bool) -> Array:
        """Return each row's values, then with an interval their se, lower and upper, then its status."""


@dataclass(frozen=True)
class MeanPredictor(Predictor):
    """Predicts the mean, the linear predictor or the probability of a zero."""

    type: PredictionType
    distribution: ResponseDistribution
    random_effects: bool

    @property
    def labels(self) -> tuple[str, ...] | None:
        return self.distribution.predictor_labels if self.type == "link" else self.distribution.outcomes

    @property
    def needs_sizes(self) -> bool:
        return self.distribution.depends_on_sizes and (self.interval == "prediction" or self.type == "zero")

    @property
    def includes_group_effects(self) -> bool:
        return self.random_effects and bool(self.estimate.group_columns)

    @np.errstate(all="ignore")
    def predict_block(self, block: Block, rows: RowRange, is_fitted: bool) -> Array:
        estimate, matrix = self.estimate, block.matrix.materialize_block()
        status = np.where(estimate.is_estimable(matrix), RowStatus.VALID.value, RowStatus.NOT_ESTIMABLE.value)
        eta = estimate.compute_predictors(block, matrix, is_fitted=is_fitted)
        if self.type != "link":
            eta, is_outside = restrict_to_domain(estimate, eta, matrix)
            status[is_outside] = RowStatus.OUTSIDE_DOMAIN
        sizes = get_sizes(block) if self.needs_sizes else 1.0
        values = self._compute_values(eta, sizes)
        if self.interval is None:
            return np.concatenate([values, status[None]]).T
        errors = np.full((3, *values.shape), np.nan)
        if not estimate.on_boundary:
            variances = PredictorVariances(estimate, matrix, rows if self.includes_group_effects else None)
            for index, gradient in enumerate(self._compute_gradients(eta, sizes, variances)):
                errors[:, index] = self._compute_errors(values[index], gradient, eta, sizes, variances)
        return np.vstack([values, *np.where(status == RowStatus.VALID, errors, np.nan), status]).T

    def _compute_values(self, eta: Array, sizes: Sizes) -> Array:
        if self.type == "link":
            return eta if self.labels else eta[:1]
        if self.type == "zero":
            probabilities = self.distribution.compute_tail_probabilities(np.zeros(eta.shape[1]), eta, sizes)[
                1
            ]
            return np.where(np.isnan(eta).any(axis=0) | np.isnan(sizes), np.nan, probabilities)[None]
        return self.distribution.compute_means(eta)

    def _compute_gradients(self, eta: Array, sizes: Sizes, variances: PredictorVariances) -> Array:
        """Return the derivatives of each value in the K predictors."""
        if self.type == "response":
            return self.distribution.compute_mean_gradients(eta)
        axes = np.eye(len(eta))[:, :, None] * np.ones(eta.shape[1])
        if self.type == "link":
            return axes if self.labels else axes[:1]
        gradient = np.empty((1, *eta.shape))
        for k, axis in enumerate(axes):
            step = DIFFERENCE_STEP * np.sqrt(variances.compute_variances(axis))
            up, down = (self._compute_values(eta + sign * step * axis, sizes)[0] for sign in (1, -1))
            gradient[0, k] = np.where(step == 0, 0.0, (up - down) / (2 * step))
        return gradient

    def _compute_errors(
        self, value: Array, gradient: Array, eta: Array, sizes: Sizes, variances: PredictorVariances
    ) -> tuple[Array, Array, Array]:
        """Return the standard error of one value, and the lower and upper limits."""
        distribution = self.distribution
        has_link = self.type == "response" and distribution.link is not None
        # Under a link the error is taken on the link scale, where it cannot underflow with the gradient.
        direction = np.eye(len(eta), 1) * np.ones_like(value) if has_link else gradient
        direction_se = np.sqrt(variances.compute_variances(direction))
        se = direction_se * abs(gradient[0]) if has_link else direction_se
        critical = compute_critical_values(self.level, variances.compute_degrees_of_freedom(direction))
        if self.interval == "prediction":
            displacement = variances.compute_displacement(gradient)
            return se, *compute_prediction_limits(distribution, eta, displacement, sizes, critical)
        if self.type == "link":
            return se, value - critical * se, value + critical * se
        if has_link:
            shifted = (eta + sign * critical * direction_se * direction for sign in (-1, 1))
            limits = [distribution.compute_means(distribution.clip_predictors(end))[0] for end in shifted]
            return se, np.minimum(*limits), np.maximum(*limits)
        scale = Logit() if self.type == "zero" or distribution.is_proportion else Log()
        return se, *_compute_transformed_limits(scale, value, critical * se)


def _compute_transformed_limits(scale: Link, value: Array, half_width: Array) -> tuple[Array, Array]:
    """Return the Wald interval built on the scale of a link, which keeps it inside the link's domain."""
    centre = scale(value)
    radius = np.where(half_width == 0, 0.0, half_width / scale.slope(centre))
    return scale.inverse(centre - radius), scale.inverse(centre + radius)


def restrict_to_domain(estimate: Estimate, eta: Array, matrix: Matrix) -> tuple[Array, Array]:
    """Return the predictors, with NaN in the rows that have no valid mean, and a mask of those rows."""
    clipped = estimate.distribution.clip_predictors(eta)
    if clipped is eta:
        return eta, np.zeros(eta.shape[1], dtype=bool)
    is_outside = abs(clipped - eta) > 0
    if is_outside.any():
        magnitudes = matrix.multiply_absolute(estimate.parameters.coefficient_matrix)
        is_outside = abs(clipped - eta) > DOMAIN_TOLERANCE * magnitudes
        clipped = np.where(is_outside, np.nan, clipped)
    return clipped, is_outside.any(axis=0)
