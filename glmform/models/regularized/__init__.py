"""The lasso, ridge, elastic net and group lasso, with cross-validation."""

from glmform.models.regularized.options import ElasticNet, PenaltyName, resolve_penalty
lazy from glmform.models.regularized.estimate import RegularizedCategoricalEstimate, RegularizedEstimate
lazy from glmform.models.regularized.model import RegularizedModel

__all__ = [
    "ElasticNet",
    "PenaltyName",
    "RegularizedCategoricalEstimate",
    "RegularizedEstimate",
    "RegularizedModel",
    "resolve_penalty",
]
