"""Finite-difference derivatives for a user-defined link or family, and the domain of such a link."""

from collections.abc import Callable, Iterable
from math import copysign, inf, isfinite

import numpy as np

from glmform.arrays import Array
from glmform.errors import GLMError
from glmform.links.interval import Interval

Function = Callable[[Array], Array]


def select_step_size(x: Array, ends: Iterable[float], length_scale: Array | float = inf) -> Array:
    """Return a finite-difference step for a function that varies over `length_scale`, smaller near `ends`."""
    scale = np.maximum(np.fmin(np.abs(x), length_scale), 1.0)
    for end in filter(isfinite, ends):
        scale = np.minimum(scale, np.where(x == end, 1e-8, np.abs(x - end)))
    # A power of two, so that x + step is (nearly always) exact.
    return np.exp2(np.floor(np.log2(scale)) - 10)


def estimate_first_derivative(f: Function, x: Array, h: Array) -> Array:
    """The five-point central difference, good to about twelve digits."""
    return (8 * (f(x + h) - f(x - h)) - (f(x + 2 * h) - f(x - 2 * h))) / (12 * h)


def estimate_second_derivative(f: Function, x: Array, h: Array) -> Array:
    """The five-point central second difference."""
    return (16 * (f(x + h) + f(x - h)) - (f(x + 2 * h) + f(x - 2 * h)) - 30 * f(x)) / (12 * h) / h


@np.errstate(all="ignore")
def find_invertible_range(link: Function, inverse: Function) -> Interval:
    """Return the interval of means on which `link` is finite, monotone and inverted by `inverse`."""
    etas = np.array([0.5, -0.5, 2.0, -2.0, 0.01, -0.01, 10.0, -10.0])
    means = inverse(etas)
    valid_indices = np.flatnonzero(np.isclose(link(means), etas))
    if not valid_indices.size:
        raise GLMError(
            f"The link {link!r} is not undone by its inverse: link(link.inverse(eta)) must be eta."
        )
    eta, mean = etas[valid_indices[:1]], float(means[valid_indices[0]])
    direction = np.sign(inverse(eta + 1e-4) - mean)

    def is_invertible(mu: float) -> bool:
        value = link(np.array([mu]))
        ordered = np.isfinite(value) & ((value - eta) * direction * (mu - mean) >= 0)
        return bool((ordered & (np.abs(inverse(value) - mu) <= 1e-6 * (1 + abs(mu)))).all())

    length_scale = 200 * max(1.0, abs(mean))
    return Interval(
        _bisect_bound(is_invertible, mean, mean - length_scale),
        _bisect_bound(is_invertible, mean, mean + length_scale),
    )


def _bisect_bound(is_invertible: Callable[[float], bool], inside: float, outside: float) -> float:
    if is_invertible(outside):
        return copysign(inf, outside - inside)
    for _ in range(60):
        middle = (inside + outside) / 2
        inside, outside = (middle, outside) if is_invertible(middle) else (inside, middle)
    # The round trip is checked to 1e-6, so a bound that close to a round number is that number.
    return round(inside, 4) + 0.0 if abs(inside - round(inside, 4)) < 3e-6 else outside
