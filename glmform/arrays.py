"""The array type that every layer speaks."""

from typing import Any

from numpy.typing import NDArray

type Array = NDArray[Any]
