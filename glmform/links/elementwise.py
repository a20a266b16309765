"""The calling convention of the public mathematics: numbers, lists or arrays in, no numpy warning out."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from glmform.arrays import Array

TINY = float(np.finfo(float).tiny)


def elementwise[Result](method: Callable[..., Result]) -> Callable[..., Result]:
    """Give a method float arrays of at least one dimension, and return numbers where it was given numbers.

    Limits such as log(0) are part of these functions' definitions, so numpy's warnings are suppressed.
    """

    @wraps(method)
    def call_with_arrays(self: object, *args: Any, **named: Any) -> Any:
        arrays = [np.array(value, dtype=float, ndmin=1, copy=None) for value in args]
        keywords = {key: np.array(value, dtype=float, ndmin=1, copy=None) for key, value in named.items()}
        with np.errstate(all="ignore"):
            result: Any = method(self, *arrays, **keywords)
        if any(map(np.ndim, (*args, *named.values()))):
            return result
        return tuple(part[0] for part in result) if isinstance(result, tuple) else result[0]

    return call_with_arrays


def multiply_nonzero(weight: Array, value: Array | float) -> Array:
    """Return weight * value, which is zero where `weight` is zero even if `value` is infinite."""
    return np.where(weight == 0, 0.0, weight * value)
