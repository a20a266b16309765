"""Models with random effects."""

from glmform.models.mixed.estimate import MixedEstimate
from glmform.models.mixed.model import MixedModel

__all__ = ["MixedEstimate", "MixedModel"]
