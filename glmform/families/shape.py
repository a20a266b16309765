"""How the likelihood at fixed means depends on an extra parameter, such as the negative binomial's theta."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import numpy as np

from glmform.arrays import Array

# Central differences over this step lose about as much to curvature as to the rounding of a density.
DIFFERENCE_STEP = 2e-4


class FittedMeans(NamedTuple):
    """Some rows of positive weight, with their fitted means."""

    y: Array
    mu: Array
    weights: Array | float
    frequencies: Array | float

    def total(self, values: Array) -> float:
        """Return the sum of `values`, weighted by the rows' frequencies."""
        return float(np.sum(values * self.frequencies))


class Derivatives(NamedTuple):
    """A log-likelihood with its first two derivatives."""

    value: float
    gradient: Array
    hessian: Array

    def merge(self, other: Derivatives) -> Derivatives:
        return Derivatives(
            self.value + other.value, self.gradient + other.gradient, self.hessian + other.hessian
        )


class AuxiliaryParameter(ABC):
    """A family's extra parameter, seen through a coordinate in which the likelihood is nearly a parabola.

    A point holds that coordinate, followed by log(phi) if the family estimates its dispersion.
    """

    start: float
    limits: tuple[float, float]
    """Of the coordinate."""
    competing_bound: float | None = None
    """A limit at which a small sample's likelihood can have a second, higher peak."""

    @abstractmethod
    def value(self, coordinate: float) -> float:
        """The parameter itself."""

    @abstractmethod
    def rate(self, coordinate: float) -> float:
        """How fast the parameter changes with the coordinate, which converts a standard error."""

    @abstractmethod
    def slopes(self, rows: FittedMeans, point: Array) -> Derivatives:
        """The rows' log-likelihood around a point."""


def estimate_derivatives(function: Callable[[Array], float], point: Array) -> Derivatives:
    """A function's slopes by central differences."""
    h, centre = DIFFERENCE_STEP, function(point)
    steps = h * np.eye(len(point))
    up, down = (np.array([function(point + sign * step) for step in steps]) for sign in (1, -1))
    second_differences = np.diag(up - 2 * centre + down)
    for i, j in combinations(range(len(point)), 2):
        both = function(point + steps[i] + steps[j]) - 2 * centre + function(point - steps[i] - steps[j])
        second_differences[i, j] = second_differences[j, i] = (
            both - second_differences[i, i] - second_differences[j, j]
        ) / 2
    return Derivatives(centre, (up - down) / (2 * h), second_differences / h**2)
