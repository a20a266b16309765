"""Box and Cox's (1964) profile likelihood for the power that makes a response suit a linear model.

With g the geometric mean of y, and RSS the residual sum of squares of ((y / g)^power - 1) / power,
the log-likelihood of y is a constant less n log(RSS) / 2. Every power has the same model matrix and
weights, so one factorisation serves them all, and any number of them share two passes.
"""

import math
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev
from numpy.polynomial.chebyshev import chebpts1
from scipy import special

from glmform.arrays import Array
from glmform.design import assemble_transposed_product
from glmform.errors import DataError, GLMError
from glmform.models import GLM, Block, add_arrays
from glmform.models.estimate import validate_level
from glmform.models.fitting import has_offset
from glmform.models.response import get_response_label

INITIAL_RADIUS = 2.0
GRID_POINTS = 41
# No transformed response on the first grid passes exp(16). The grid widens until it holds the interval.
MAX_INITIAL_EXPONENT, MAX_EXPONENT = 16.0, 150.0
# RSS is a sum of exponentials in the power, so between grid points this degree gives it to rounding.
DEGREE = 14
_NODES = chebpts1(DEGREE + 1)
# A sum of squares of this relative size is rounding.
ROUNDING_TOLERANCE = 1e-24


class PowerProfile(NamedTuple):
    """The best power with its interval, and the log-likelihood at those and on a grid."""

    power: float
    interval: tuple[float, float]
    powers: Array
    logliks: Array


def profile_power(model: GLM, level: float) -> PowerProfile:
    """Profile the power of a Gaussian model's response."""
    validate_level(level)
    _validate_model(model)
    regressions = _Regressions(model)
    # The likelihood-ratio interval holds the powers whose RSS is within this factor of the least.
    rss_ratio = math.exp(min(special.chdtri(1, 1 - level) / regressions.size, 700))
    powers, squares = _build_enclosing_grid(regressions, rss_ratio)
    best = int(squares.argmin())
    (central_series,) = _interpolate_rss(regressions, [(powers[best - 1], powers[best + 1])])
    candidates = np.array([powers[best], *_find_real_roots(central_series.deriv())])
    candidate_rss = central_series(candidates)
    power = float(candidates[candidate_rss.argmin()])
    min_rss = min(max(candidate_rss.min(), 1e-15 * np.abs(central_series.coef).max()), squares[best])
    powers, squares = _insert_points(powers, squares, [power], [min_rss])
    interval = _find_interval(regressions, central_series, powers, squares, min_rss * rss_ratio)
    ends = [end for end in interval if math.isfinite(end)]
    powers, squares = _insert_points(powers, squares, ends, [min_rss * rss_ratio] * len(ends))
    return PowerProfile(power, interval, powers, regressions.compute_log_likelihood(squares))


def _validate_model(model: GLM) -> None:
    totals, label = model.response_summary.totals, get_response_label(model.encoding)
    if has_offset(model.encoding):
        raise GLMError(
            "boxcox cannot use an offset, whose scale would have to change with the power. "
            "Make it an ordinary term, or divide the response by it."
        )
    if totals.minimum <= 0:
        raise DataError(
            f"boxcox needs a positive response, but {label} is zero or negative in "
            f"{model.format_row_labels(lambda block: block.y <= 0)}. Shift it, as in {label} + 1 ~ ..., "
            "or use a GLM: family='tweedie' and 'poisson' allow zeros."
        )
    if totals.minimum == totals.maximum:
        raise DataError(f"{label} is the same in every row, so no power fits better than another.")


class _Regressions:
    """Least-squares fits of many transformed responses on one model matrix."""

    def __init__(self, model: GLM) -> None:
        totals, estimate = model.response_summary.totals, model.fit()
        estimate.require_capability("plain_glm", "boxcox()")
        self.model, self.inverse, self.size = model, estimate.inverse_information, totals.observations
        self.log_centre, self.log_weight = (
            model.positive_weight_blocks.map_reduce(_sum_logarithms, operator.add) / self.size
        )
        self.spread = max(abs(math.log(end) - self.log_centre) for end in (totals.minimum, totals.maximum))
        # Dividing y by g shifts its transform, which only a model that holds the constants absorbs.
        self.absorbs_shift = model.encoding.formula.intercept or (
            self._fit_responses(lambda block: np.ones((1, block.size)))[0] == 0
        )
        if not self.absorbs_shift:
            self.spread += abs(self.log_centre)

    def compute_rss(self, powers: Array) -> Array:
        """RSS at each power."""
        log_centre = self.log_centre
        shifts = _transform_responses(powers, np.array([0.0 if self.absorbs_shift else -log_centre]))
        return self._fit_responses(
            lambda block: _transform_responses(powers, np.log(block.y) - log_centre) - shifts
        )

    def compute_log_likelihood(self, squares: Array) -> Array:
        """Of y itself: the Gaussian likelihood of its transform, with the Jacobian."""
        per_row = np.log(2 * math.pi * squares / self.size) + 1 - self.log_weight + 2 * self.log_centre
        return -self.size / 2 * per_row

    def _fit_responses(self, responses: Callable[[Block], Array]) -> Array:
        """Each response's RSS, or zero for a perfect fit. The second pass is iterative refinement."""
        total_squares, scores = self._sum_residuals(responses, None)
        squares, scores = self._sum_residuals(responses, self.inverse.multiply_vectors(scores))
        squares = squares - np.einsum("ij,ij->j", scores, self.inverse.multiply_vectors(scores))
        return np.where(squares > ROUNDING_TOLERANCE * total_squares, squares, 0.0)

    def _sum_residuals(self, responses: Callable[[Block], Array], coef: Array | None) -> tuple[Array, Array]:
        """r'Wr and X'Wr, with a column for each response."""

        def sum_block(block: Block) -> list[Array]:
            matrix, residuals = block.matrix.materialize_block(), responses(block)
            if coef is not None:
                residuals -= matrix.multiply_coefficients(coef)
            weighted_residuals = residuals if block.total_weight is None else residuals * block.total_weight
            by_part = zip(*map(matrix.multiply_transposed, weighted_residuals), strict=True)
            return [np.einsum("ij,ij->i", weighted_residuals, residuals), *map(np.array, by_part)]

        squares, *by_part = self.model.positive_weight_blocks.map_reduce(sum_block, add_arrays)
        scores = [
            assemble_transposed_product(self.model.layout, list(sums)) for sums in zip(*by_part, strict=True)
        ]
        return squares, np.array(scores).T


def _transform_responses(powers: Array, log_y: Array) -> Array:
    """(y^power - 1) / power, with a row for each power."""
    values = np.expm1(np.multiply.outer(powers, log_y))
    values /= np.where(powers == 0, 1.0, powers)[:, None]
    values[powers == 0] = log_y
    return values


def _sum_logarithms(block: Block) -> Array:
    log_weights = np.zeros(block.size) if block.weights is None else np.log(block.weights, dtype=float)
    logarithms = np.array([np.log(block.y), log_weights])
    return logarithms.sum(axis=1) if block.frequencies is None else logarithms @ block.frequencies


def _build_enclosing_grid(regressions: _Regressions, rss_ratio: float) -> tuple[Array, Array]:
    """Evenly spaced powers with their RSS, reaching past both ends of the interval if floats allow."""
    radius, max_radius = INITIAL_RADIUS, MAX_EXPONENT / regressions.spread
    while radius * regressions.spread > MAX_INITIAL_EXPONENT:
        radius /= 2
    while True:
        powers = (
            np.arange(-(GRID_POINTS // 2), GRID_POINTS // 2 + 1)
            * min(radius, max_radius)
            / (GRID_POINTS // 2)
        )
        squares = regressions.compute_rss(powers)
        if np.count_nonzero(squares == 0) > 1 or (
            radius >= max_radius and squares.argmin() in (0, GRID_POINTS - 1)
        ):
            raise DataError(
                "The likelihood has no maximum, since the model can fit the transformed response exactly. "
                "Use fewer terms or more rows."
            )
        squares[squares == 0] = ROUNDING_TOLERANCE * squares[squares > 0].min()
        if radius >= max_radius or min(squares[0], squares[-1]) / rss_ratio > squares.min():
            return powers, squares
        radius *= 2


def _interpolate_rss(regressions: _Regressions, intervals: list[tuple[float, float]]) -> list[Chebyshev]:
    """RSS as a polynomial on each interval."""
    if not intervals:
        return []
    nodes = np.array([low + (high - low) * (_NODES + 1) / 2 for low, high in intervals])
    squares = regressions.compute_rss(nodes.ravel()).reshape(nodes.shape)
    return [
        Chebyshev.fit(x, y, DEGREE, bounds) for x, y, bounds in zip(nodes, squares, intervals, strict=True)
    ]


def _find_real_roots(series: Chebyshev) -> list[float]:
    """The real roots within a series' domain."""
    roots, (low, high) = series.trim(1e-14 * np.abs(series.coef).max()).roots(), series.domain
    return [float(root.real) for root in roots if root.imag == 0 and low <= root.real <= high]


def _find_interval(
    regressions: _Regressions, central_series: Chebyshev, powers: Array, squares: Array, limit: float
) -> tuple[float, float]:
    """The outermost powers at which RSS crosses a limit; infinite where the grid does not get there."""
    inside = np.flatnonzero(squares <= limit)
    brackets = {
        side: (powers[first], powers[first + 1])
        for side, first in enumerate((inside[0] - 1, inside[-1]))
        if 0 <= first < len(powers) - 1
    }
    far = [
        bracket
        for bracket in brackets.values()
        if bracket[0] < central_series.domain[0] or bracket[1] > central_series.domain[1]
    ]
    far_series = dict(zip(far, _interpolate_rss(regressions, far), strict=True))
    ends = [-math.inf, math.inf]
    for side, (low, high) in brackets.items():
        crossings = [
            root
            for root in _find_real_roots(far_series.get((low, high), central_series) - limit)
            if low <= root <= high
        ]
        ends[side] = crossings[0] if crossings else float((high, low)[side])
    return ends[0], ends[1]


def _insert_points(
    powers: Array, squares: Array, new_powers: list[float], values: list[float]
) -> tuple[Array, Array]:
    merged, first = np.unique(np.append(new_powers, powers), return_index=True)
    return merged, np.append(values, squares)[first]
