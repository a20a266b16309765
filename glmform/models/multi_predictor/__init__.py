"""Models with several linear predictors: categorical, zero-inflated, hurdle, beta and dispersion models."""

lazy from glmform.models.multi_predictor.estimate import MultiPredictorEstimate
lazy from glmform.models.multi_predictor.model import MultiPredictorModel
lazy from glmform.models.multi_predictor.validation import build_multi_predictor_model

__all__ = ["MultiPredictorEstimate", "MultiPredictorModel", "build_multi_predictor_model"]
