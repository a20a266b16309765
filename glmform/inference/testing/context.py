"""A fit as the tests see it."""

from collections.abc import Callable
from dataclasses import dataclass

from glmform.inference.robust.sandwich import compute_robust_estimate
from glmform.inference.robust.specification import Sandwich
from glmform.models import GLM, Estimate
from glmform.models.call import Call


@dataclass(frozen=True)
class FitContext:
    """An estimate with lazy access to its rows, which a loaded model lacks and Wald tests seldom need."""

    estimate: Estimate
    get_model: Callable[[], GLM]
    get_call: Callable[[], Call]
    sandwich: Sandwich | None = None

    def build_refit_context(self, model: GLM, estimate: Estimate) -> FitContext:
        """Return the context of a refit on the same rows, with the same kind of covariance as this fit."""
        if self.sandwich is not None:
            estimate = compute_robust_estimate(self.get_call(), model, estimate, self.sandwich).estimate
        return FitContext(estimate, lambda: model, self.get_call, self.sandwich)
