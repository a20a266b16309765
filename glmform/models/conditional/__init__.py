"""Conditional logistic regression for matched sets."""

from glmform.models.conditional.model import ConditionalEstimate, ConditionalLogit

__all__ = ["ConditionalEstimate", "ConditionalLogit"]
