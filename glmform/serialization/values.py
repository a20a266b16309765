"""Conversions between Python values and JSON's types, and the checks that a schema cannot express."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from glmform.arrays import Array
from glmform.errors import GLMError
from glmform.formula.evaluation.levels import format_level

_NONFINITE_NAMES = ("inf", "-inf", "nan")


class MissingContextError(GLMError):
    """The file is valid, but `context` lacks a function, list or class that the model uses."""


@contextmanager
def report_corruption() -> Iterator[None]:
    """Convert any error that an invalid file causes into a `GLMError`."""
    try:
        yield
    except MissingContextError as error:
        raise GLMError(str(error)) from None
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        cause = f"{type(error).__name__}: {error!s:.500}"
        raise GLMError(f"The saved model is damaged ({cause}). Save the model again.") from error


def require_valid(condition: object, message: str) -> None:
    """Raise a `ValueError`, for `report_corruption`, unless `condition` is true."""
    if not condition:
        raise ValueError(message)


def to_array(values: Sequence[Any], key: str, *shape: int | None) -> Array:
    """Return the nested list under `key` as floats, checking its `shape`. None allows any length."""
    array = np.array(values, dtype=float) if len(values) else np.empty((0,) * len(shape))
    is_valid = all(expected in (None, actual) for expected, actual in zip(shape, array.shape, strict=True))
    require_valid(is_valid, f"{key} has the shape {array.shape}, expected {shape}")
    return array


def to_indices(values: Sequence[int], key: str, size: int) -> Array:
    """Return the list under `key` as an array, checking that it holds distinct indices below `size`."""
    is_valid = len(set(values)) == len(values) and max(values, default=-1) < size
    require_valid(is_valid, f"{key} must hold distinct indices below {size}")
    return np.array(values, dtype=np.intp)


def to_plain_value(value: Any) -> Any:
    """Return a level, a constant or nested sequences of them, with other objects as their labels."""
    if isinstance(value, tuple | list):
        return tuple(map(to_plain_value, value))
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    return value if isinstance(value, str | int | float | None) else format_level(value)


def encode_nonfinite(value: Any) -> Any:
    """Replace each NaN or infinity in nested dicts and lists by a marker such as {"number": "inf"}."""
    if isinstance(value, dict):
        return {key: encode_nonfinite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        with suppress(TypeError, OverflowError):
            if math.isfinite(sum(value)):  # A fast path for the rows of large matrices.
                return value
        return list(map(encode_nonfinite, value))
    return {"number": str(value)} if isinstance(value, float) and not math.isfinite(value) else value


def decode_nonfinite(entries: dict[str, Any]) -> Any:
    """The `object_hook` for `json.loads` that reverses `encode_nonfinite`."""
    is_marker = len(entries) == 1 and entries.get("number") in _NONFINITE_NAMES
    return float(entries["number"]) if is_marker else entries
