"""Ranges of responses and of means, as values."""

from dataclasses import dataclass
from math import inf

import numpy as np
from numpy.typing import ArrayLike

from glmform.arrays import Array


@dataclass(frozen=True)
class Interval:
    """The numbers between two bounds.

    Args:
        lower: the lower bound.
        upper: the upper bound.
        lower_closed: whether `lower` belongs to the interval.
        upper_closed: whether `upper` belongs to the interval.

    Examples:
        >>> from glmform.links import Interval
        >>> print(Interval(0, 1, lower_closed=True))
        [0, 1)
    """

    lower: float = -inf
    upper: float = inf
    lower_closed: bool = False
    upper_closed: bool = False

    def contains(self, values: ArrayLike) -> Array:
        """Test values for membership.

        Args:
            values: numbers.

        Returns:
            Whether each value lies in the interval. NaN does not.

        Examples:
            >>> from glmform.links import Interval
            >>> Interval(0, 1).contains([0, 0.5]).tolist()
            [False, True]
        """
        x = np.asarray(values)
        above = x >= self.lower if self.lower_closed else x > self.lower
        return above & (x <= self.upper if self.upper_closed else x < self.upper)

    def __str__(self) -> str:
        opening, closing = "[" if self.lower_closed else "(", "]" if self.upper_closed else ")"
        return f"{opening}{self.lower:g}, {self.upper:g}{closing}"


REAL = Interval()
POSITIVE = Interval(0.0, inf)
NON_NEGATIVE = Interval(0.0, inf, lower_closed=True)
OPEN_UNIT = Interval(0.0, 1.0)
CLOSED_UNIT = Interval(0.0, 1.0, lower_closed=True, upper_closed=True)
