"""Partial derivatives of the formula's arithmetic, and a numerical one for users' functions."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy import special

from glmform.arrays import Array

FALLBACK_STEP = 1e-7
MAX_RELATIVE_ERROR = 1e-4
STEP_COUNT = 10


def _compute_normal_density(x: Array) -> Array:
    return np.exp(-x * x / 2) / math.sqrt(2 * math.pi)


_UNARY: dict[str, Callable[[Array], Array | float]] = {
    "log": lambda x: 1 / x,
    "log2": lambda x: 1 / (x * math.log(2)),
    "log10": lambda x: 1 / (x * math.log(10)),
    "log1p": lambda x: 1 / (1 + x),
    "exp": np.exp,
    "expm1": np.exp,
    "sqrt": lambda x: 0.5 / np.sqrt(x),
    "abs": np.sign,
    "sin": np.cos,
    "cos": lambda x: -np.sin(x),
    "tan": lambda x: np.cos(x) ** -2,
    "asin": lambda x: 1 / np.sqrt((1 - x) * (1 + x)),
    "acos": lambda x: -1 / np.sqrt((1 - x) * (1 + x)),
    "atan": lambda x: 1 / (1 + x * x),
    "sinh": np.cosh,
    "cosh": np.sinh,
    "tanh": lambda x: np.cosh(x) ** -2,
    "asinh": lambda x: 1 / np.hypot(1, x),
    "qlogis": lambda x: 1 / (x * (1 - x)),
    "plogis": lambda x: special.expit(x) * special.expit(-x),
    "qnorm": lambda x: 1 / _compute_normal_density(special.ndtri(x)),
    "pnorm": _compute_normal_density,
    "lgamma": special.digamma,
    "negative": lambda x: -1.0,
    "positive": lambda x: 1.0,
}
_BINARY: dict[str, tuple[Callable[[Array, Array], Array | float], ...]] = {
    "+": (lambda a, b: 1.0, lambda a, b: 1.0),
    "-": (lambda a, b: 1.0, lambda a, b: -1.0),
    "*": (lambda a, b: b, lambda a, b: a),
    "/": (lambda a, b: 1 / b, lambda a, b: -a / b / b),
    "^": (lambda a, b: np.where(b == 0, 0, b * a ** (b - 1)), lambda a, b: special.xlogy(a**b, a)),
    "%%": (lambda a, b: 1.0, lambda a, b: -(a // b)),
    "log_to_base": (lambda a, b: 1 / (a * np.log(b)), lambda a, b: -np.log(a) / (b * np.log(b) ** 2)),
}
_PIECEWISE_CONSTANT = ("sign", "floor", "ceiling", "trunc", "round", "%/%")
_SELECTIONS = ("pmin", "pmax", "pmin_present", "pmax_present", "clip")


def compute_partial_derivative(
    operation: str, operands: Sequence[Array], result: Array, index: int
) -> Array | float:
    """Return the derivative of `result`, the value of `operation`, in the operand at `index`.

    A jump contributes nothing. At a kink the result is the mean of the one-sided derivatives.
    """
    if operation in _PIECEWISE_CONSTANT:
        return 0.0
    if operation in _SELECTIONS:
        tie_count = sum(operand == result for operand in operands)
        return (operands[index] == result) / np.maximum(tie_count, 1)
    return _UNARY[operation](*operands) if len(operands) == 1 else _BINARY[operation][index](*operands)


@np.errstate(all="ignore")
def estimate_partial_derivative(function: Callable[[Array], Array], x: Array) -> Array:
    """Differentiate a row-wise function, which maps the n values `x` to a k by n array, numerically.

    Each row takes, among geometrically decreasing steps, the central difference that agrees best with the
    previous one, so that no step size has to suit every magnitude of `x`. Beside a jump or at the edge of
    the domain no two agree, and the row takes the one-sided difference of smaller magnitude.
    """
    magnitudes = abs(x[np.isfinite(x) & (x != 0)])
    scale = np.where(x == 0, magnitudes.min(initial=1.0), abs(x))
    largest_step = 1e-4 * np.maximum(scale, np.median(magnitudes) if len(magnitudes) else 1.0)
    step_ratio = (1e-11 * scale / largest_step) ** (1 / (STEP_COUNT - 1))

    center, below, above = function(x), x - FALLBACK_STEP * scale, x + FALLBACK_STEP * scale
    left, right = (center - function(below)) / (x - below), (function(above) - center) / (above - x)
    best = np.where((abs(left) < abs(right)) | np.isnan(right), left, right)
    best_error, previous = np.full(center.shape, MAX_RELATIVE_ERROR), np.full(center.shape, np.nan)
    for power in range(STEP_COUNT):
        step = largest_step * step_ratio**power
        below, above = x - step, x + step
        current = (function(above) - function(below)) / (above - below)
        rounding_error = np.finfo(float).eps * abs(center) / step
        error = (abs(current - previous) + rounding_error) / abs(current)
        best, best_error = np.where(error < best_error, current, best), np.fmin(error, best_error)
        previous = current
    return best
