"""Generalized additive models: smooths as quadratic penalties under the Laplace criterion (Wood 2011)."""

from glmform.models.additive.estimate import AdditiveEstimate
from glmform.models.additive.model import AdditiveModel

__all__ = ["AdditiveEstimate", "AdditiveModel"]
