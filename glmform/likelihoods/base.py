"""The `Likelihood` extension point."""

from typing import Protocol

from glmform.arrays import Array
from glmform.families import RowTerms


class Likelihood(Protocol):
    """The log-likelihood of one row of unit weight, as a function of K linear predictors.

    It is sent to the partitions of the data, so it must be picklable and hold no rows.
    """

    @property
    def predictor_count(self) -> int:
        """K, the number of linear predictors."""

    def compute_row_terms(self, y: Array, eta: Array, observed: bool) -> RowTerms:
        """Return each row's deviance and its derivatives. The caller silences floating-point warnings.

        For n rows, `eta` and `score` have the shape (K, n), and `information` and `expected` have
        (K, K, n). With K = 1 they all have (n,). `deviance` is minus twice the log-likelihood up to a
        constant, and is not finite where `eta` is invalid. `score` is the gradient of the log-likelihood.
        `information` is minus its Hessian if `observed`, and otherwise equals `expected`, which is
        positive semidefinite.
        """
