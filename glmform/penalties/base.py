"""The `Penalty` extension point."""

from typing import Protocol

from glmform.arrays import Array


class Penalty[InformationT](Protocol):
    """A term that is added to the deviance, so minus twice a log prior.

    `InformationT` is the form in which the model stores its information matrix.
    """

    def compute_value(self, coef: Array, information: InformationT, /) -> float:
        """Return the whole penalty, with any non-smooth part. Only Jeffreys' prior reads `information`."""

    def add_derivatives(
        self, coef: Array, score: Array, information: InformationT, /
    ) -> tuple[Array, InformationT]:
        """Return the score and the information with the smooth part of the penalty included.

        The score loses half of that part's gradient, and the information gains half of its Hessian.
        A non-smooth part is left to the `SubproblemSolver`.
        """
