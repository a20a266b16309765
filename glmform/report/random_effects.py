"""Tables of a model's random effects."""

from typing import Literal

import numpy as np
import pandas as pd

from glmform.errors import GLMError, validate_choice
from glmform.models import Estimate, Model, compute_critical_values
from glmform.models.estimate import validate_level
from glmform.models.mixed import MixedEstimate, MixedModel
from glmform.models.mixed.intervals import compute_profile_limits, compute_wald_limits


def require_random_effects(estimate: Estimate, caller: str) -> MixedEstimate:
    """Return `estimate`, or raise a `GLMError` that names `caller` if it has no random effects."""
    if not (isinstance(estimate, MixedEstimate) and estimate.factors):
        raise GLMError(f"{caller} needs a model with a random effect, such as y ~ x + (1 | group).")
    return estimate


def build_covariance_frames(estimate: Estimate) -> dict[str, pd.DataFrame]:
    if not isinstance(estimate, MixedEstimate):
        return {}
    return {
        factor.factor.label: pd.DataFrame(factor.covariance, list(design.names), list(design.names))
        for factor, design in zip(estimate.factors, estimate.designs, strict=True)
    }


def build_mode_frames(estimate: Estimate) -> dict[str, pd.DataFrame]:
    if not isinstance(estimate, MixedEstimate):
        return {}
    return {
        design.grouping.label: pd.DataFrame(
            levels.modes.T, levels.index.build_labels(estimate.encoding), list(design.names), copy=True
        )
        for levels, design in zip(estimate.get_levels(), estimate.designs, strict=True)
    }


def build_mode_table(estimate: MixedEstimate, level: float) -> pd.DataFrame:
    """Return a row for each level and effect, with the conditional standard deviation as `se`."""
    quantile, frames = float(compute_critical_values(level, np.inf)), []
    for levels, design in zip(estimate.get_levels(), estimate.designs, strict=True):
        labels = levels.index.build_labels(estimate.encoding).astype(object)
        errors = np.sqrt(levels.covariances.diagonal().T.clip(0))
        for name, modes, se in zip(design.names, levels.modes, errors, strict=True):
            columns = {
                "group": design.grouping.label,
                "term": name,
                "level": labels,
                "estimate": modes,
                "se": se,
            }
            frames.append(
                pd.DataFrame(columns | {"lower": modes - quantile * se, "upper": modes + quantile * se})
            )
    return pd.concat(frames, ignore_index=True)


def build_deviation_table(
    model: Model, estimate: MixedEstimate, level: float, method: Literal["profile", "wald"]
) -> pd.DataFrame:
    """Return each standard deviation with its confidence limits."""
    validate_level(level)
    validate_choice("method", method, ("profile", "wald"))
    assert isinstance(model, MixedModel)
    fit = model.get_laplace_fit(is_reml=estimate.is_reml and method == "wald")
    if fit is None:
        raise GLMError("Every row is separated, so the data have no information on the random effects.")
    labels = [(design.grouping.label, name) for design in estimate.designs for name in design.names]
    values = [deviation for factor in estimate.factors for deviation in np.linalg.norm(factor.root, axis=1)]
    if fit.problem.likelihood.has_dispersion:
        labels, values = [*labels, ("Residual", "")], [*values, estimate.dispersion**0.5]
    limits = list((compute_profile_limits if method == "profile" else compute_wald_limits)(fit, level))
    index = pd.MultiIndex.from_tuples(labels, names=["group", "term"])
    return pd.DataFrame(np.column_stack([values, limits]), index, ["estimate", "lower", "upper"])
