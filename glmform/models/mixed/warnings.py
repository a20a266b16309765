"""Warnings about the estimated variances."""

from functools import partial

import numpy as np

from glmform.errors import BoundaryWarning, GLMWarning
from glmform.formula import Rows
from glmform.models.laplace import LaplaceFit
from glmform.models.mixed.estimate import MixedEstimate
from glmform.models.model import Model
from glmform.optimize import add_arrays

# At this standard deviation on the link scale, most groups' probabilities are within 0.01 of 0 or 1.
MAX_BINOMIAL_DEVIATION = 10


def collect_variance_warnings(model: Model, estimate: MixedEstimate, fit: LaplaceFit) -> list[GLMWarning]:
    """Return the warnings for unidentified, singular and diverging variances."""
    warnings, factors = [], estimate.factors
    if unidentified := [factors[index].factor.label for index in fit.find_unidentified_factors()]:
        warnings.append(
            GLMWarning(
                f"The likelihood is flat in the variances of {', '.join(unidentified)}, so their estimates "
                "are arbitrary. Remove the term that repeats a fixed effect or another random effect."
            )
        )
    if singular := [factor.factor.label for factor in factors if factor.is_singular]:
        warnings.append(
            BoundaryWarning(
                f"The random effects of {', '.join(singular)} have a variance of 0 or a correlation of 1 or "
                "-1 (a singular fit). The estimates are valid, and equal those of the model with fewer "
                "effects."
            )
        )
    if factors and estimate.distribution.is_proportion:
        row_count, total = model.rows.map_reduce(partial(_sum_variances, estimate), add_arrays)
        if (deviation := (total / row_count) ** 0.5) > MAX_BINOMIAL_DEVIATION:
            warnings.append(
                GLMWarning(
                    f"The random effects have a standard deviation of {deviation:.3g} on the link scale, so "
                    "the groups nearly separate the response. The approximate likelihood is then "
                    "inaccurate and may have several maxima. Use fewer random effects, or one with a large "
                    "quadrature_points."
                )
            )
    return warnings


def _sum_variances(estimate: MixedEstimate, rows: Rows) -> list[float]:
    """Return the number of rows and the sum of the variances of their random parts."""
    pairs = zip(estimate.factors, estimate.designs, strict=True)
    return [
        rows.size,
        sum(np.square(f.root.T @ d.build_matrix(rows.values, rows.size)).sum() for f, d in pairs),
    ]
