"""Likelihoods: each row's deviance, score and information as functions of its linear predictors."""

from glmform.likelihoods.base import Likelihood
from glmform.likelihoods.family import FamilyLikelihood

__all__ = ["FamilyLikelihood", "Likelihood"]
