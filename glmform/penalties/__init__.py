"""Penalties: terms that are added to the deviance."""

from glmform.penalties.base import Penalty
from glmform.penalties.elastic_net import ElasticNetPenalty, ShiftedInformation
from glmform.penalties.quadratic import QuadraticPenalty

__all__ = ["ElasticNetPenalty", "Penalty", "QuadraticPenalty", "ShiftedInformation"]
