"""The model classes: a formula on its encoded rows, and its estimate."""

from glmform.models.estimate import Estimate, compute_critical_values, compute_p_values
from glmform.models.fitting import compute_null_deviance, fit_model
from glmform.models.glm import GLM, build_model
from glmform.models.likelihood import compute_log_likelihood
from glmform.models.model import Model, Settings
from glmform.models.parameters import ParameterTable
from glmform.models.predictor import Predictor
from glmform.models.protocols import FittedModel, RestrictedFit, SupportsLikelihood, SupportsScores
from glmform.models.residuals import RESIDUALS, compute_residuals
from glmform.optimize import Block, Covariance, Separation, add_arrays, find_nonorthogonal_rows

__all__ = [
    "GLM",
    "RESIDUALS",
    "Block",
    "Covariance",
    "Estimate",
    "FittedModel",
    "Model",
    "ParameterTable",
    "Predictor",
    "RestrictedFit",
    "Separation",
    "Settings",
    "SupportsLikelihood",
    "SupportsScores",
    "add_arrays",
    "build_model",
    "compute_critical_values",
    "compute_log_likelihood",
    "compute_null_deviance",
    "compute_p_values",
    "compute_residuals",
    "find_nonorthogonal_rows",
    "fit_model",
]
