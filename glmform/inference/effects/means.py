"""Estimated marginal means: the model's mean on a reference grid, with equal weights for factors' levels."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
from scipy import sparse, special

from glmform.arrays import Array
from glmform.data.frames import Column
from glmform.inference.combinations import EstimateWithError, LinearFunctions, Linearization, scale_rows
from glmform.inference.effects.averages import BOUND_TOLERANCE, warn_out_of_range
from glmform.inference.effects.back_transform import find_response_transformation
from glmform.inference.effects.cells import add_outer_factors, build_cells
from glmform.inference.effects.grid import ReferenceGrid
from glmform.inference.effects.labels import Labels, add_outcome_labels
from glmform.models import FittedModel, compute_critical_values
from glmform.models.absorbed import AbsorbedEstimate

type MeanType = Literal["response", "link", "conditional"]


class MeanColumns(NamedTuple):
    """The numeric columns of a table of means, and their degrees of freedom."""

    estimate: Array
    se: Array
    lower: Array
    upper: Array
    df: Array | float


@dataclass(frozen=True)
class Means:
    """Means that can be compared in pairs.

    Attributes:
        labels: the values that identify each mean.
        terms: the labels that differ within a family of comparisons.
        family_sizes: the lengths of the consecutive runs of means that are compared with each other.
        response: the means as functions of the parameters.
        link: the linear predictors behind the means, if each is the function of one.
        log_slope: the constant slope of the logarithm of the mean, or of its odds, in `link`, if any.
    """

    model: FittedModel
    labels: Labels
    terms: list[str]
    family_sizes: Array
    response: Linearization
    columns: MeanColumns
    link: Linearization | None = None
    log_slope: float | None = None
    type: MeanType = "response"
    is_back_transformed: bool = False


def compute_marginal_means(
    model: FittedModel, grid: ReferenceGrid, terms: list[str], by: list[str], type: MeanType, level: float
) -> Means:
    """Return the mean at each combination of `terms` and `by`, averaged over the rest of the grid."""
    by = add_outer_factors(grid, by)
    terms = [name for name in add_outer_factors(grid, terms) if name not in by]
    columns, sizes = build_cells(grid, terms, by)
    labels = {name: grid.variables[name].get_labels(column) for name, column in columns.items()}
    distribution, size = model.distribution, int(sizes.sum())
    if type == "response" and distribution.link is None:
        response, outcomes = _average_responses(model, grid, columns, size), distribution.outcomes
        labels, sizes = add_outcome_labels(labels, outcomes), np.tile(sizes, len(outcomes or [None]))
        return Means(
            model, labels, terms, sizes, response, _compute_transformed_columns(model, response, level)
        )
    rows = grid.build_rows(columns, size)
    if isinstance(model, AbsorbedEstimate):
        rows = replace(rows, offset=rows.offset + model.mean_effect)
    predictors = distribution.predictor_labels if type == "link" else None
    link = _stack_functions([rows.linearize(model, k) for k in range(len(predictors or [None]))])
    link = replace(link, absorbed_dependence="additive" if model.has_absorbed_effects else "none")
    if type != "link":
        return _invert_link(model, labels, terms, sizes, rows, link, level)
    eta, sizes = link.evaluate(model), np.tile(sizes, len(predictors or [None]))
    columns_on_link = MeanColumns(eta.value, eta.se, *eta.compute_interval(level), eta.df)
    return Means(
        model, add_outcome_labels(labels, predictors), terms, sizes, link, columns_on_link, link, type=type
    )


@np.errstate(all="ignore")
def _invert_link(
    model: FittedModel,
    labels: Labels,
    terms: list[str],
    sizes: Array,
    rows: LinearFunctions,
    link: Linearization,
    level: float,
) -> Means:
    """Map the predictors and their limits to the response's scale, and invert any transformation of it."""
    eta = link.evaluate(model)
    clipped = eta.value.clip(*model.eta_range)
    rounding_error = BOUND_TOLERANCE * (abs(rows.matrix) @ abs(model.parameters.coefficient_matrix[:, 0]))
    if (is_outside := abs(clipped - eta.value) > rounding_error).any():
        warn_out_of_range(model)
    eta = eta._replace(value=np.where(is_outside, np.nan, clipped))
    mean, se, lower, upper = transform_to_response_scale(model, eta, compute_critical_values(level, eta.df))
    derivative = model.link.slope(eta.value)
    log_slope = 1.0 if model.link.ratio_name in ("odds", "mean") else None
    if transformation := find_response_transformation(model.encoding):
        mean, outer_derivative = transformation.compute_inverse(mean)
        lower, upper = np.sort([transformation.compute_inverse(limit)[0] for limit in (lower, upper)], axis=0)
        se, derivative = se * abs(outer_derivative), derivative * outer_derivative
        log_slope = transformation.get_log_slope(model.link)
    response = link.mask_inestimable(model).apply_chain_rule(mean, derivative)
    link = replace(link, values=np.where(is_outside, np.nan, link.values))
    columns = MeanColumns(mean, se, lower, upper, eta.df)
    return Means(
        model, labels, terms, sizes, response, columns, link, log_slope, "response", bool(transformation)
    )


@np.errstate(all="ignore")
def transform_to_response_scale(
    model: FittedModel, eta: EstimateWithError, critical_value: Array | float
) -> tuple[Array, Array, Array, Array]:
    """Return the mean, its standard error and its limits, all NaN where `eta` gives no valid mean."""
    link, (minimum, maximum) = model.link, model.eta_range
    eta = eta._replace(value=np.where((minimum <= eta.value) & (eta.value <= maximum), eta.value, np.nan))
    limits = [link.inverse(limit.clip(minimum, maximum)) for limit in eta.compute_limits(critical_value)]
    mean, slope = link.mean_and_slope(eta.value)
    return mean, eta.se * abs(slope), np.minimum(*limits), np.maximum(*limits)


def compute_response_columns(
    model: FittedModel, grid: ReferenceGrid, columns: dict[str, Column], size: int, level: float
) -> MeanColumns:
    """Return means that depend on several predictors at `size` rows of `columns`, category by category."""
    return _compute_transformed_columns(model, _average_responses(model, grid, columns, size), level)


def compute_mean_columns(model: FittedModel, means: Linearization, level: float) -> MeanColumns:
    """Return Wald intervals on the response's scale, clipped to the range of the mean."""
    estimates, domain = means.evaluate(model), model.family.mean_domain
    bounds = (0, 1) if model.distribution.is_proportion else (domain.lower, domain.upper)
    lower, upper = np.clip(estimates.compute_interval(level), *bounds)
    return MeanColumns(estimates.value, estimates.se, lower, upper, estimates.df)


@np.errstate(all="ignore")
def _compute_transformed_columns(model: FittedModel, means: Linearization, level: float) -> MeanColumns:
    """Return Wald intervals from the logit scale for proportions, and otherwise from the log scale."""
    mean, se, df = means.evaluate(model)
    if model.distribution.is_proportion:
        limits = special.expit(
            EstimateWithError(special.logit(mean), se / (mean * (1 - mean)), df).compute_interval(level)
        )
    else:
        limits = np.exp(EstimateWithError(np.log(mean), se / mean, df).compute_interval(level))
    return MeanColumns(mean, se, limits[0], limits[1], df)


@np.errstate(all="ignore")
def _average_responses(
    model: FittedModel, grid: ReferenceGrid, columns: dict[str, Column], size: int
) -> Linearization:
    """Average means that depend on several predictors over the full grid, as R's emmeans does."""
    nested = {name for nesting in grid.nestings for name in nesting.names}
    others = [name for name, variable in grid.variables.items() if variable.in_terms and name not in nested]
    expanded, count = grid.expand_rows([*columns, *others], columns, size)
    rows = grid.build_rows(expanded, size * count)
    predictors = [rows.linearize(model, k) for k in range(model.parameters.predictor_count)]
    eta = np.array([predictor.values for predictor in predictors])
    averaging = sparse.kron(sparse.eye_array(size), np.full((1, count), 1 / count), "csr")
    outcomes = []
    for means, gradients in zip(
        model.distribution.compute_means(eta), model.distribution.compute_mean_gradients(eta), strict=True
    ):
        first, *rest = (scale_rows(p.jacobian, g) for p, g in zip(predictors, gradients, strict=True))
        # A mean can be estimable although a predictor is not, as when zero inflation has vanished.
        jacobian = averaging @ sum(rest, first)
        outcomes.append(
            Linearization(np.where(model.find_estimable_rows(jacobian), averaging @ means, np.nan), jacobian)
        )
    return _stack_functions(outcomes)


def _stack_functions(parts: list[Linearization]) -> Linearization:
    jacobian = sparse.vstack([part.jacobian for part in parts], "csr")
    return replace(parts[0], values=np.concatenate([part.values for part in parts]), jacobian=jacobian)
