"""The features that select a model class, and which of them combine."""

from collections.abc import Collection
from itertools import combinations
from typing import Literal

from glmform.errors import GLMError

type Feature = Literal[
    "penalty", "absorbed", "strata", "correlation", "design", "firth", "random", "smooth", "response"
]

DESCRIPTIONS: dict[Feature, str] = {
    "penalty": "penalty=",
    "absorbed": "absorbed fixed effects",
    "strata": "strata()",
    "correlation": "correlation=",
    "design": "design=",
    "firth": "method='firth'",
    "random": "random effects",
    "smooth": "smooths",
    "response": "a response model with several linear predictors",
}

SUPPORTED_PAIRS: set[frozenset[Feature]] = {
    frozenset(["random", "smooth"]),
    frozenset(["random", "response"]),
    frozenset(["smooth", "response"]),
    frozenset(["penalty", "response"]),
    frozenset(["design", "response"]),
}

# The reason why a feature excludes others. The first feature of a pair, in this order, gives the reason.
_REASONS: dict[Feature, str] = {
    "penalty": "the penalty is defined for the coefficients of independent rows",
    "absorbed": "the effects are eliminated from an unpenalised likelihood with one linear predictor",
    "strata": "the conditional likelihood is that of an unpenalised logit with independent sets",
    "correlation": "GEE solves estimating equations for one marginal mean, and has no likelihood",
    "design": "a design-based fit solves weighted score equations of fixed effects",
    "firth": "Firth's adjustment is derived for the information of a plain GLM",
}

_ALTERNATIVES: dict[Feature, str] = {
    "absorbed": "write the absorbed factors as factor() terms",
    "strata": "replace strata(set) by a random intercept, (1 | set)",
    "correlation": "replace correlation= by robust(cluster=) or by random effects",
    "design": "replace design= by weights= and robust(cluster=)",
    "firth": "use method='ml'",
    "random": "write the groups as factor() terms, or use robust(cluster=)",
    "smooth": "use a regression spline, such as ns(x, 4)",
    "response": "fit a family with one linear predictor",
}


def validate_features(features: Collection[Feature]) -> None:
    """Raise a `GLMError` with the reason and an alternative if two of `features` do not combine."""
    for first, second in combinations([feature for feature in DESCRIPTIONS if feature in features], 2):
        if frozenset([first, second]) not in SUPPORTED_PAIRS:
            raise GLMError(
                f"A model cannot have both {DESCRIPTIONS[first]} and {DESCRIPTIONS[second]}, because "
                f"{_REASONS[first]}. Remove one of them, or {_ALTERNATIVES[second]}."
            )
