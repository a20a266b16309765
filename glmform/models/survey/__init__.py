"""Design-based inference for complex surveys."""

from glmform.models.survey.options import SurveyDesign
lazy from glmform.models.survey.model import SurveyEstimate, SurveyModel, SurveyMultiPredictorEstimate
lazy from glmform.models.survey.sample import apply_survey_weights, summarize_sample

__all__ = [
    "SurveyDesign",
    "SurveyEstimate",
    "SurveyModel",
    "SurveyMultiPredictorEstimate",
    "apply_survey_weights",
    "summarize_sample",
]
