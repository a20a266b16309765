"""Chebyshev interpolation of smooth functions that are expensive to evaluate."""

from collections.abc import Callable

import numpy as np
from numpy.polynomial import chebyshev

from glmform.arrays import Array

DEGREE = 24
MIN_INTERVAL_WIDTH = 1e-9


def has_negligible_tail(coefficients: Array) -> bool:
    """Return whether the last Chebyshev coefficients are below 5e-14, in absolute or relative terms."""
    return bool(np.abs(coefficients[-6:]).max() < 5e-14 * max(1.0, np.abs(coefficients).max()))


class PiecewiseChebyshev:
    """A function, evaluated through Chebyshev series on adaptively bisected intervals.

    An interval is bisected until its series converges, or until it holds fewer than `min_point_count`
    points, which are then evaluated directly. Poles and kinks therefore cost time but no accuracy.
    See Pachon, Platte and Trefethen (2010), "Piecewise-smooth chebfuns".

    Args:
        function: maps n points to n values, or to an n by m array.
        min_point_count: the fewest points for which a series is worth computing.
        is_converged: whether a series is accurate, given its coefficients (by degree along the first axis).
    """

    def __init__(
        self,
        function: Callable[[Array], Array],
        min_point_count: int = 200,
        is_converged: Callable[[Array], bool] = has_negligible_tail,
    ) -> None:
        self._function, self._min_point_count, self._is_converged = function, min_point_count, is_converged
        self._coefficients: dict[tuple[float, float], Array] = {}

    def __call__(self, points: Array) -> Array:
        """Evaluate at finite points. The bounds are even integers, so that later calls reuse the series."""
        if not points.size:
            return self._function(points)
        return self.evaluate_between(points, 2 * (points.min() // 2), 2 * (points.max() // 2) + 2)

    def evaluate_between(self, points: Array, lower: float, upper: float) -> Array:
        """Evaluate at one or more points that lie in [`lower`, `upper`]."""
        if points.size < self._min_point_count or upper - lower < MIN_INTERVAL_WIDTH * max(1, abs(lower)):
            distinct, indices = np.unique(points, return_inverse=True)
            return self._function(distinct)[indices]
        middle, radius = (lower + upper) / 2, (upper - lower) / 2
        if (coefficients := self._coefficients.get((lower, upper))) is None:
            coefficients = chebyshev.chebinterpolate(lambda x: self._function(middle + radius * x), DEGREE)
            self._coefficients[lower, upper] = coefficients
        if self._is_converged(coefficients):
            scaled = (points - middle) / radius
            if coefficients.ndim == 1:
                return np.asarray(chebyshev.chebval(scaled, coefficients))
            return chebyshev.chebvander(scaled, DEGREE) @ coefficients
        values = np.empty((points.size, *coefficients.shape[1:]))
        for mask, bounds in ((points < middle, (lower, middle)), (points >= middle, (middle, upper))):
            if mask.any():
                values[mask] = self.evaluate_between(points[mask], *bounds)
        return values
