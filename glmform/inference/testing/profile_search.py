"""Find where a profile's signed root equals a critical value, with as few refits as possible.

The search is inverse quadratic interpolation, safeguarded by bisection as in Brent (1973). Unlike scipy's
root finders it needs no initial bracket, reuses the points of the other limit, and allows for infeasible
values and for a profile that never reaches the critical value.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from glmform.arrays import Array

ROOT_TOLERANCE = 2e-6
"""From a root within this fraction of its target, one more interpolation is exact to about 1e-8."""
BRACKET_TOLERANCE = 1e-10
"""A bracket this narrow, relative to its distance from the anchor, contains a discontinuity."""
PLATEAU_TOLERANCE = 1e-7
"""A root that grows by less than this fraction while the distance doubles is bounded."""
MAX_EXPANSION_FACTOR = 10.0
MAX_EVALUATIONS = 200
MIN_EVALUATIONS_BEFORE_BISECTION = 6


class ProfilePoint(NamedTuple):
    """The restricted fit at one value of a parameter. Where none is feasible, the root is infinite."""

    value: float
    signed_root: float
    parameters: Array | None
    converged: bool = True


class ProfileSearch:
    """The search for the limits of one parameter.

    Args:
        evaluate: returns the point at a value, given the earlier points, from which it may warm-start.
        critical_value: the absolute signed root at a limit.
    """

    def __init__(
        self, evaluate: Callable[[float, Sequence[ProfilePoint]], ProfilePoint], critical_value: float
    ) -> None:
        self.evaluate, self.critical_value = evaluate, critical_value
        self.points: list[ProfilePoint] = []
        self.converged = True

    def find_interval(self, maximum: ProfilePoint, standard_error: float) -> tuple[float, float]:
        """Return both limits of a finite estimate."""
        self.points.append(maximum)
        step = self.critical_value * standard_error
        return self._find_limit(maximum, -1, step), self._find_limit(maximum, 1, step)

    def find_one_sided_interval(self, estimate: float, step: float) -> tuple[float, float]:
        """Return the interval of an infinite estimate, from an anchor that is far enough out to be inside."""
        direction = int(math.copysign(1, estimate))
        for doubling_count in range(MAX_EVALUATIONS):
            anchor = self._add_point(direction * step * (2.0**doubling_count - 1))
            if abs(anchor.signed_root) < self.critical_value:
                limit = self._find_limit(anchor, -direction, step)
                return min(limit, estimate), max(limit, estimate)
        self.converged = False
        return math.nan, math.nan

    def _add_point(self, value: float) -> ProfilePoint:
        self.points.append(self.evaluate(value, self.points))
        return self.points[-1]

    def _find_limit(self, anchor: ProfilePoint, direction: int, first_step: float) -> float:
        """Return the value in `direction` from `anchor` at which the root reaches the critical value."""
        target = direction * self.critical_value
        for count in range(MAX_EVALUATIONS):
            inner, outer = self._find_bracket(anchor, direction)
            value = _interpolate_inverse(self.points, target)
            if outer is None:
                value = _limit_expansion(anchor.value, inner.value, value, direction * first_step)
            elif abs(outer.value - inner.value) <= BRACKET_TOLERANCE * max(
                abs(outer.value - anchor.value), first_step
            ):
                self.converged &= outer.converged  # A fit that has not converged overstates the root.
                return inner.value
            else:
                # Interpolation converges slowly at a kink, so in a long search every other step bisects.
                must_bisect = count >= MIN_EVALUATIONS_BEFORE_BISECTION and count % 2 == 0
                if must_bisect or not (value - inner.value) * (outer.value - value) > 0:
                    value = (inner.value + outer.value) / 2
            point = self._add_point(value)
            if abs(point.signed_root - target) < ROOT_TOLERANCE * self.critical_value:
                self.converged &= point.converged
                refined = _interpolate_inverse(self.points, target)
                return refined if abs(refined - value) < 1e-3 * abs(value - anchor.value) else value
            if outer is None and _has_plateaued(anchor, inner, point):
                return direction * math.inf
        self.converged = False
        return math.nan

    def _find_bracket(self, anchor: ProfilePoint, direction: int) -> tuple[ProfilePoint, ProfilePoint | None]:
        """Return the last point inside the limit, and the first beyond it if there is one yet."""
        candidates = [point for point in self.points if direction * (point.value - anchor.value) > 0]
        inner = anchor
        for point in sorted(candidates, key=lambda point: direction * point.value):
            if abs(point.signed_root) >= self.critical_value:
                return inner, point
            inner = point
        return inner, None


def _interpolate_inverse(points: Sequence[ProfilePoint], target: float) -> float:
    """Return the value at which the root is `target`, by Lagrange's formula on the three nearest points."""
    values = {point.signed_root: point.value for point in points if math.isfinite(point.signed_root)}
    roots = sorted(values, key=lambda root: abs(root - target))[:3]
    if len(roots) < 2:
        return math.nan
    base = values[roots[0]]
    return base + sum(
        (values[root] - base) * math.prod((target - r) / (root - r) for r in roots if r != root)
        for root in roots[1:]
    )


def _limit_expansion(anchor: float, inner: float, extrapolated: float, first_step: float) -> float:
    """Return the next value before a bracket exists: `extrapolated`, if it is moderately beyond `inner`."""
    distance = (inner - anchor) or first_step
    ratio = (extrapolated - anchor) / distance
    if inner == anchor:
        return extrapolated if 0.5 < ratio < 2 else anchor + first_step
    return anchor + distance * (min(ratio, MAX_EXPANSION_FACTOR) if ratio > 1 else 3.0)


def _has_plateaued(anchor: ProfilePoint, inner: ProfilePoint, point: ProfilePoint) -> bool:
    """Return whether the root is bounded below the critical value, so that the interval is unbounded."""
    has_doubled = abs(point.value - anchor.value) >= 2 * abs(inner.value - anchor.value) > 0
    root = inner.signed_root
    return has_doubled and abs(root) > 0.01 and abs(point.signed_root - root) < PLATEAU_TOLERANCE * abs(root)
