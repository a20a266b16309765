"""Models with absorbed fixed effects, `y ~ x | firm + year`."""

from glmform.models.absorbed.estimate import AbsorbedEstimate
from glmform.models.absorbed.model import AbsorbedModel

__all__ = ["AbsorbedEstimate", "AbsorbedModel"]
