"""The link g, with g(mu) = eta."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np

from glmform.arrays import Array
from glmform.links.component import Component, reset_specialized_methods
from glmform.links.elementwise import TINY, elementwise
from glmform.links.interval import Interval
from glmform.links.numerical import (
    estimate_first_derivative,
    estimate_second_derivative,
    find_invertible_range,
    select_step_size,
)

_SPECIALIZED_METHODS = ("slope", "curvature", "mean_and_slope", "probabilities", "log_mean", "log_complement")


class LogCurve(NamedTuple):
    """The logarithm of the mean (or of 1 - mean), with its first two derivatives in eta."""

    value: Array
    first: Array | float
    second: Array | float


class Link(Component, ABC):
    """A link function. To write your own, define `__call__(mu)` and `inverse(eta)` on numpy arrays.

    The derivatives and the domain are then found numerically; define `slope`, `curvature` or
    `domain` to make them exact.

    Examples:
        >>> import numpy as np
        >>> from glmform.links import Link
        >>> class Cube(Link):
        ...     def __call__(self, mu):
        ...         return np.cbrt(mu)
        ...     def inverse(self, eta):
        ...         return eta**3
        >>> print(round(Cube().slope(2.0), 6))
        12.0
    """

    ratio_name: str | None = None
    """What exp(coefficient) is a ratio of: "odds", "mean" or "hazard". None where it is no ratio."""

    def __init_subclass__(cls) -> None:
        if "inverse" in vars(cls):
            reset_specialized_methods(cls, Link, (*_SPECIALIZED_METHODS, "name", "domain", "ratio_name"))

    @abstractmethod
    def __call__(self, mu: Array) -> Array:
        """Apply the link.

        Args:
            mu: means.

        Returns:
            The linear predictors eta = g(mu).

        Examples:
            >>> from glmform.links import Sqrt
            >>> print(Sqrt()(9.0))
            3.0
        """

    @abstractmethod
    def inverse(self, eta: Array) -> Array:
        """Apply the inverse link.

        Args:
            eta: linear predictors.

        Returns:
            The means.

        Examples:
            >>> from glmform.links import Logit
            >>> print(Logit().inverse(0.0))
            0.5
        """

    @cached_property
    def name(self) -> str:
        """The name that a summary prints."""
        return type(self).__name__

    @cached_property
    def domain(self) -> Interval:
        """The means that the link covers."""
        return find_invertible_range(self, self.inverse)

    @elementwise
    def slope(self, eta: Array) -> Array:
        """Compute the derivative of the inverse link.

        Args:
            eta: linear predictors.

        Returns:
            dmu/deta.

        Examples:
            >>> from glmform.links import Logit
            >>> print(Logit().slope(0.0))
            0.25
        """
        return estimate_first_derivative(self.inverse, eta, self._select_step_size(eta))

    def curvature(self, eta: Array) -> Array | float:
        """Compute mu''/mu', the derivative of log|dmu/deta| in eta.

        Args:
            eta: linear predictors.

        Returns:
            A value for each row, or one number if it is constant.

        Examples:
            >>> from glmform.links import Log
            >>> Log().curvature(0.0)
            1.0
        """
        ratio = estimate_second_derivative(self.inverse, eta, 4 * self._select_step_size(eta)) / self.slope(
            eta
        )
        return np.where(np.isfinite(ratio), ratio, 0.0)

    def mean_and_slope(self, eta: Array) -> tuple[Array, Array]:
        """Compute the mean and its derivative together.

        Args:
            eta: linear predictors.

        Returns:
            mu and dmu/deta. Treat them as read-only: they may share memory with `eta` or each other.

        Examples:
            >>> import numpy as np
            >>> from glmform.links import Logit
            >>> Logit().mean_and_slope(np.zeros(1))
            (array([0.5]), array([0.25]))
        """
        return self.inverse(eta), self.slope(eta)

    def probabilities(self, eta: Array) -> tuple[Array, Array, Array]:
        """Compute a probability, its derivative and its complement.

        Args:
            eta: linear predictors.

        Returns:
            mu, dmu/deta and 1 - mu, the last with full relative precision where mu is near 1.

        Examples:
            >>> import numpy as np
            >>> from glmform.links import Logit
            >>> Logit().probabilities(np.zeros(1))
            (array([0.5]), array([0.25]), array([0.5]))
        """
        mean, slope = self.mean_and_slope(eta)
        return mean, slope, 1 - mean

    def log_mean(self, eta: Array) -> LogCurve:
        """Compute log(mu), which stays finite where mu underflows.

        Args:
            eta: linear predictors.

        Returns:
            The value and its first two derivatives in eta.

        Examples:
            >>> import numpy as np
            >>> from glmform.links import Log
            >>> Log().log_mean(np.array([-800.0])).value
            array([-800.])
        """
        mean, slope = self.mean_and_slope(eta)
        return self._build_log_curve(eta, mean, slope)

    def log_complement(self, eta: Array) -> LogCurve:
        """Compute log(1 - mu), which stays finite where 1 - mu underflows.

        Args:
            eta: linear predictors.

        Returns:
            The value and its first two derivatives in eta.

        Examples:
            >>> import numpy as np
            >>> from glmform.links import Logit
            >>> Logit().log_complement(np.array([100.0])).value
            array([-100.])
        """
        _, slope, complement = self.probabilities(eta)
        return self._build_log_curve(eta, complement, -slope)

    def _build_log_curve(self, eta: Array, value: Array, slope: Array) -> LogCurve:
        first = slope / np.maximum(value, TINY)
        return LogCurve(np.log(value), first, first * (self.curvature(eta) - first))

    def _select_step_size(self, eta: Array) -> Array:
        """A step in proportion to how far eta must move to change the mean by its own size."""
        ends = self(np.array([self.domain.lower, self.domain.upper]))
        pilot = select_step_size(eta, ends, 1.0)
        left, right = self.inverse(eta - pilot), self.inverse(eta + pilot)
        size = np.minimum(np.abs(left), self.domain.upper - left)
        return select_step_size(eta, ends, size * pilot / np.abs(right - left))
