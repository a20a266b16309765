"""What the zero-inflated and the hurdle likelihoods share."""

from dataclasses import dataclass

import numpy as np

from glmform.arrays import Array
from glmform.likelihoods.multi_predictor import MultiPredictorLikelihood

ZERO_PREDICTOR = 1


@dataclass(frozen=True)
class ZeroModelLikelihood(MultiPredictorLikelihood):
    """Predictor 1 is a logit for the zeros. The others are those of the `conditional` likelihood."""

    conditional: MultiPredictorLikelihood

    @property
    def predictor_count(self) -> int:
        return self.conditional.predictor_count + 1

    def can_diverge(self, predictor: int) -> bool:
        return predictor == ZERO_PREDICTOR or self.conditional.can_diverge(max(predictor - 1, 0))


def select_conditional_predictors(eta: Array) -> Array:
    """Return the predictors other than that of the zeros."""
    return np.delete(eta, ZERO_PREDICTOR, axis=0)


def to_model_predictor(conditional_predictor: int) -> int:
    """Return the index in the whole model of one of the conditional likelihood's predictors."""
    return conditional_predictor + (conditional_predictor >= ZERO_PREDICTOR)
