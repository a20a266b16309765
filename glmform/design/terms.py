"""The variables of a model matrix, and the terms that multiply them."""

import math
from dataclasses import dataclass

import numpy as np

from glmform.arrays import Array
from glmform.design.bases import BasisColumns

type Values = Array | tuple[Array, ...] | BasisColumns
"""A variable on some rows: a factor's integer codes from 0, or a numeric variable's columns.

The arrays are one-dimensional, of any real dtype, and may be views of the user's data: never write to them.
"""


@dataclass(frozen=True)
class Numeric:
    """A numeric variable of `width` columns. `variable` is its index among the variables."""

    variable: int
    width: int = 1


@dataclass(frozen=True)
class Factor:
    """A factor and its coding. `variable` is its index among the variables.

    Without `contrasts` there is an indicator for each level except `omitted`. Otherwise `contrasts` is the
    coding matrix, with one row for each level.
    """

    variable: int
    levels: int
    omitted: int | None = None
    contrasts: tuple[tuple[float, ...], ...] | None = None

    @property
    def width(self) -> int:
        if self.contrasts is not None:
            return len(self.contrasts[0])
        return self.levels - (self.omitted is not None)

    @property
    def indicated(self) -> Array:
        """The levels that have an indicator."""
        levels = np.arange(self.width)
        if self.omitted is not None:
            levels[self.omitted :] += 1
        return levels


type Term = tuple[Numeric | Factor, ...]
"""All products of one column from each variable, the first varying fastest. The intercept is `()`."""


def get_term_width(term: Term) -> int:
    """Return the number of columns of a term."""
    return math.prod(variable.width for variable in term)


def take_values(values: Values, rows: Array | slice) -> Values:
    """Return a variable's values on the given `rows`."""
    if isinstance(values, BasisColumns):
        return values.select_rows(rows)
    return tuple(column[rows] for column in values) if isinstance(values, tuple) else values[rows]
