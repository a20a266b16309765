"""Smooths in the first of several linear predictors."""

from dataclasses import dataclass
from typing import ClassVar

from glmform.models.additive.estimate import AdditiveEstimate
from glmform.models.additive.model import AdditiveModel
from glmform.models.mixed import MixedEstimate
from glmform.models.multi_predictor.mixed import MixedMultiPredictorEstimate, MixedMultiPredictorModel


@dataclass(eq=False, kw_only=True)
class AdditiveMultiPredictorEstimate(AdditiveEstimate, MixedMultiPredictorEstimate):
    """A fitted model with several linear predictors and smooths."""

    capabilities = AdditiveEstimate.capabilities


@dataclass(kw_only=True)
class AdditiveMultiPredictorModel(AdditiveModel, MixedMultiPredictorModel):
    """An ordinal, zero-inflated, hurdle, beta or dispersion model with smooths in its mean."""

    estimate_class: ClassVar[type[MixedEstimate]] = AdditiveMultiPredictorEstimate

    def fit_sample(self) -> None:
        """A sample is drawn from the problem of one predictor, which this model does not have."""
