"""The base class of the likelihoods with several linear predictors.

Throughout, `eta` is K by n. Callers suppress floating-point warnings.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from glmform.arrays import Array
from glmform.families import RowTerms

type Sizes = Array | float
"""The rows' numbers of trials, or the prior weights that divide their dispersion."""

MAX_LOG_PARAMETER = 300.0
"""The log of a mean or a precision is clipped here, so that a product of two stays finite."""
# A row is at a limit if moving a predictor this far changes its log density by less than the tolerance.
PROBE_DISTANCE = 40.0
LIMIT_TOLERANCE = 1e-4
MIN_DIVERGED_PREDICTOR = 5.0


class LogDensity(NamedTuple):
    """Each row's log density, constants included, and its derivatives in the predictors."""

    value: Array
    """NaN or -inf where the predictors are invalid."""
    score: Array
    """K by n."""
    information: dict[tuple[int, int], Array]
    """Minus the second derivatives, by predictors (k, m) with k <= m. An absent pair is zero."""

    def to_row_terms(self) -> RowTerms:
        """Return the same values with a dense K by K by n information."""
        information = np.zeros((len(self.score), *self.score.shape))
        for (k, m), values in self.information.items():
            information[k, m] = information[m, k] = values
        return RowTerms(-2 * self.value, self.score, information, information)


class LimitConstraint(NamedTuple):
    """How eta[plus] - eta[minus] may diverge on some rows without lowering their likelihood."""

    rows: Array
    signs: Array
    """1 or -1 for the direction in which it may diverge, and 0 where it must not change."""
    plus: int | None
    minus: int | None = None


class MultiPredictorLikelihood(ABC):
    """A `Likelihood` that is defined by its log density. It must be picklable and hold no rows."""

    depends_on_sizes: bool = False
    """Whether a prior weight is a size, rather than a multiplier of the log-likelihood."""
    limit_distance: float = 50.0
    """The change in a predictor that takes a row to its limit, to working precision."""

    @property
    @abstractmethod
    def predictor_count(self) -> int:
        """K, the number of linear predictors."""

    @property
    def is_concave(self) -> bool:
        """Whether the log density is concave in the predictors, so that there is no second maximum."""
        return False

    @abstractmethod
    def compute_log_density(self, y: Array, eta: Array, sizes: Sizes = 1.0) -> LogDensity:
        """Evaluate the rows."""

    def compute_row_terms(self, y: Array, eta: Array, observed: bool) -> RowTerms:
        """Implement `Likelihood` for rows of size 1. `information` and `expected` are one array.

        Unless it is `observed` or the density is concave, it is the outer product of the scores, which is
        unbiased for the expected information (Berndt, Hall, Hall and Hausman 1974).
        """
        is_flat = eta.ndim == 1
        terms = self.compute_log_density(y, np.atleast_2d(eta)).to_row_terms()
        score = terms.score
        information = terms.information if observed or self.is_concave else score * score[:, None]
        if is_flat:
            score, information = score[0], information[0, 0]
        return RowTerms(terms.deviance, score, information, information)

    def select_informative_rows(self, y: Array, predictor: int) -> Array | None:
        """Return a mask of the rows whose density depends on a predictor; None for all rows."""
        return None

    def can_diverge(self, predictor: int) -> bool:
        """Return whether a row's density can have a positive limit as this predictor tends to infinity."""
        return True

    def iter_limit_constraints(self, y: Array, eta: Array, sizes: Sizes) -> Iterator[LimitConstraint]:
        """Yield the constraints on a direction of divergence, near the supremum of the likelihood."""
        for predictor, axis in enumerate(np.eye(len(eta))):
            signs = self.find_limit_signs(y, eta, sizes, predictor, axis)
            rows = np.flatnonzero(~np.isnan(signs))
            yield LimitConstraint(rows, signs[rows], predictor)

    def find_limit_signs(self, y: Array, eta: Array, sizes: Sizes, predictor: int, axis: Array) -> Array:
        """Return the sign of `axis` in which each row's density is constant: 0 for neither, NaN for both."""
        signs = np.zeros(len(y))
        if self.can_diverge(predictor):
            down, centre, up = (
                self.compute_log_density(y, eta + distance * axis[:, None], sizes).value
                for distance in (-PROBE_DISTANCE, 0, PROBE_DISTANCE)
            )
            is_flat_down, is_flat_up = (abs(value - centre) < LIMIT_TOLERANCE for value in (down, up))
            # Two predictors can each make the other irrelevant. One that has diverged must not return.
            kept = np.where(abs(eta[predictor]) > MIN_DIVERGED_PREDICTOR, np.sign(eta[predictor]), np.nan)
            signs = np.where(is_flat_down & is_flat_up, kept, 1.0 * is_flat_up - is_flat_down)
        is_informative = self.select_informative_rows(y, predictor)
        return signs if is_informative is None else np.where(is_informative, signs, np.nan)


def clip_log_parameter(values: Array) -> Array:
    """Return logs whose exponentials neither overflow nor underflow."""
    return values.clip(-MAX_LOG_PARAMETER, MAX_LOG_PARAMETER)
