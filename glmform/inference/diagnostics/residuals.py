"""The residuals of the fitted rows."""

from typing import Literal

from glmform.arrays import Array
from glmform.errors import GLMError, validate_choice
from glmform.inference.diagnostics.randomised import (
    Seed,
    compute_fitted_predictors,
    compute_quantile_residuals,
)
from glmform.models import GLM, RESIDUALS, Estimate

type ResidualType = Literal["deviance", "pearson", "working", "response", "quantile"]


def compute_fitted_residuals(model: GLM, estimate: Estimate, kind: ResidualType, seed: Seed) -> Array:
    """Return a residual for each row used or, for some kinds of a categorical response, one per category."""
    validate_choice("type", kind, (*RESIDUALS, "quantile"))
    if kind == "quantile":
        return compute_quantile_residuals(model, estimate, seed)
    if seed is not None:
        raise GLMError(f"seed has no effect under type={kind!r}. Only type='quantile' is randomised.")
    distribution = estimate.distribution
    return model.add_group_effects(estimate).map_rows(
        lambda block: distribution.compute_residuals(kind, block, compute_fitted_predictors(estimate, block))
    )
