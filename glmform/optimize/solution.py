"""The result of `solve_problem`: plain arrays with an entry for every column of the model matrix."""

from dataclasses import dataclass
from typing import NamedTuple

from glmform.arrays import Array
from glmform.linalg import Covariance


@dataclass(slots=True)
class Separation:
    """The directions along which the likelihood increases without reaching a maximum."""

    columns: Array
    """The coefficients with no finite estimate."""
    limits: Array
    """Their limits: infinite, or NaN where the supremum can be approached with either sign."""
    probes: Array
    """A sketch of the directions, for which `find_nonorthogonal_rows` gives the separated rows."""
    direction: Array
    """One direction, scaled to change the linear predictor of each separated row by at least 1."""
    rows: int


class Iteration(NamedTuple):
    """One row of a fit's history."""

    deviance: float
    step: float
    """The length of the Newton step, in standard errors."""
    fraction: float
    """The step size that the line search accepted."""


@dataclass(slots=True)
class Solution:
    """A maximum of the likelihood. Under separation, it is that of the rows that are not separated."""

    coef: Array
    """Always finite: zero in aliased columns, and arbitrary along separating directions."""
    aliased: Array
    """A mask. Fixed columns are not aliased."""
    rank: int
    """The number of coefficients that are neither fixed nor aliased."""
    deviance: float
    pearson: float
    """Pearson's X^2 if the family's dispersion is estimated, otherwise NaN."""
    penalty: float
    """The value of the penalty: -log det X'WX under Firth's method, or b'Sb."""
    covariance: Covariance
    """The inverse of the expected information plus any S, at a dispersion of 1."""
    converged: bool
    history: list[Iteration]
    null_space_sketch: Array | None = None
    """For this, `find_nonorthogonal_rows` gives the rows whose prediction is not estimable."""
    separation: Separation | None = None
    on_boundary: bool = False
    finite_bounds: tuple[tuple[float, float, float], ...] = ()
    """For a boundary fit: each bound's mean, its eta, and the distance within which a row is on it."""
    has_multiple_maxima: bool = False
    """Whether another start converged to a lower local maximum."""

    @property
    def objective(self) -> float:
        """The minimized value: the deviance plus the penalty."""
        return self.deviance + self.penalty

    @property
    def is_regular(self) -> bool:
        """Whether this is a converged, finite, interior maximum of full rank."""
        return self.converged and not (self.aliased.any() or self.separation is not None or self.on_boundary)
