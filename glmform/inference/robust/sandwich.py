"""Replace an estimate's covariance by a sandwich, with the values of R's vcovHC and vcovCL."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glmform.arrays import Array
from glmform.errors import DataError, GLMError, format_truncated_list
from glmform.inference.covariances import sum_covariances
from glmform.inference.robust.cluster_meat import compute_cluster_sandwich
from glmform.inference.robust.clusters import Clustering, build_clusterings
from glmform.inference.robust.corrections import (
    clip_negative_eigenvalues,
    compute_cluster_corrections,
    compute_row_correction,
    compute_serial_correction,
)
from glmform.inference.robust.meat import SandwichTerm, build_sandwich_term
from glmform.inference.robust.row_meat import compute_row_meat
from glmform.inference.robust.serial_meat import compute_serial_sandwich
from glmform.inference.robust.specification import LEVERAGE_POWERS, Sandwich
from glmform.inference.robust.whitening import Whitener
from glmform.models import GLM, Covariance, Estimate
from glmform.models.absorbed import AbsorbedModel
from glmform.models.call import Call
from glmform.threads import limit_blas_threads

MIN_RELIABLE_CLUSTER_COUNT = 10
INDEFINITE_NOTE = "The multiway sandwich had negative eigenvalues, which were set to zero."


class RobustEstimate(NamedTuple):
    """An estimate with a sandwich covariance, and the messages of the warnings that go with it."""

    estimate: Estimate
    warnings: list[str]


def compute_robust_estimate(call: Call, model: GLM, estimate: Estimate, sandwich: Sandwich) -> RobustEstimate:
    """Return `estimate`, which has a model-based covariance, with the sandwich covariance instead."""
    _validate_estimate(estimate)
    with limit_blas_threads():
        term, robust = _compute_sandwich(call, model, estimate, sandwich)
        variances, unit_variances = (
            term.covariance.compute_variances(),
            estimate.inverse_information.compute_variances(),
        )
        is_zero = abs(variances) <= term.zero_threshold * unit_variances
        if estimate.firth:
            is_zero |= _find_uninformative_firth_parameters(call, model, sandwich)
    is_zero &= estimate.has_estimate
    is_negative = estimate.has_estimate & ~is_zero & (variances < 0)
    robust = replace(robust, covariance=_mask_parameters(term.covariance, is_zero))
    return RobustEstimate(robust, _format_warnings(estimate, is_zero, is_negative))


def _validate_estimate(estimate: Estimate) -> None:
    if estimate.on_boundary:
        raise GLMError(
            "The maximum lies on the boundary of the mean's range, where a sandwich covariance is invalid. "
            "Use a link that keeps the mean in range; for risk ratios, family='poisson' with robust()."
        )
    if estimate.df_residual < 1:
        raise GLMError(
            "A sandwich covariance is computed from residuals, and this fit has no residual degrees of "
            "freedom. Drop some terms."
        )


def _compute_sandwich(
    call: Call, model: GLM, estimate: Estimate, sandwich: Sandwich
) -> tuple[SandwichTerm, Estimate]:
    """Return the sandwich, and the estimate with its description and degrees of freedom."""
    rows = (
        model.build_score_model(estimate)
        if isinstance(model, AbsorbedModel)
        else model.add_group_effects(estimate)
    )
    whitener = Whitener(estimate.inverse_information, estimate.parameters, rows.layout)
    if not sandwich.dimensions:
        meat = compute_row_meat(rows, estimate, whitener, LEVERAGE_POWERS[sandwich.type])
        term = build_sandwich_term(meat, whitener, estimate)
        return _scale_term(term, compute_row_correction(estimate, sandwich.type)), replace(
            estimate, robust=sandwich.type
        )
    clusterings = build_clusterings(
        call, rows, sandwich, model.indices if isinstance(model, AbsorbedModel) else ()
    )
    if sandwich.is_serial:
        return _compute_newey_west(estimate, whitener, sandwich, clusterings[0])
    return _combine_clusterings(estimate, whitener, sandwich, clusterings)


def _combine_clusterings(
    estimate: Estimate, whitener: Whitener, sandwich: Sandwich, clusterings: list[Clustering]
) -> tuple[SandwichTerm, Estimate]:
    """Combine several dimensions by inclusion-exclusion (Cameron, Gelbach and Miller 2011)."""
    cluster_counts = [len(clustering.labels) for clustering in clusterings[: len(sandwich.dimensions)]]
    if 1 in cluster_counts:
        raise DataError(
            f"cluster={_format_dimensions(sandwich)[cluster_counts.index(1)]!r} has one value in the fitted "
            "rows, and at least two clusters are needed."
        )
    added: list[Covariance] = []
    subtracted: list[Covariance] = []
    zero_threshold, corrections = 0.0, compute_cluster_corrections(estimate, sandwich.type, clusterings)
    for clustering, correction in zip(clusterings, corrections, strict=True):
        term = compute_cluster_sandwich(estimate, whitener, clustering, LEVERAGE_POWERS[sandwich.type])
        term = _scale_term(term, float(correction))
        (added if clustering.dimension_count % 2 else subtracted).append(term.covariance)
        zero_threshold += term.zero_threshold
    covariance, estimate = (
        sum_covariances(added, subtracted),
        _record_clusters(estimate, sandwich, cluster_counts),
    )
    if subtracted and estimate.has_absorbed_effects and (clipped := clip_negative_eigenvalues(covariance)):
        covariance, estimate = clipped, replace(estimate, notes=(*estimate.notes, INDEFINITE_NOTE))
    return SandwichTerm(covariance, zero_threshold), estimate


def _compute_newey_west(
    estimate: Estimate, whitener: Whitener, sandwich: Sandwich, cells: Clustering
) -> tuple[SandwichTerm, Estimate]:
    *units, time = (variable.label for variable in sandwich.variables)
    term, period_count, lags = compute_serial_sandwich(estimate, whitener, cells, sandwich.lags, time)
    if period_count < 2:
        raise DataError(
            f"time={time!r} has one value in the fitted rows, and at least two periods are needed."
        )
    name = f"{sandwich.type}, Newey-West with {lags} lag{'s' * (lags != 1)} of {time}"
    estimate = replace(estimate, robust=f"{name} within {'^'.join(units)}" if units else name)
    if period_count <= estimate.df_test < math.inf:
        estimate = replace(estimate, df_override=period_count - 1)
    return _scale_term(term, compute_serial_correction(estimate, sandwich.type, period_count)), estimate


def _scale_term(term: SandwichTerm, factor: float) -> SandwichTerm:
    # The threshold is doubled to cover the variance of -threshold that a null direction is given.
    return SandwichTerm(term.covariance.scale_by(factor), 2 * factor * term.zero_threshold)


def _find_uninformative_firth_parameters(call: Call, model: GLM, sandwich: Sandwich) -> Array:
    """Return a mask of the parameters without a sandwich standard error under maximum likelihood.

    For these, as under separation, the residuals of Firth's fit measure the penalty and not the data.
    """
    unpenalized_model = replace(model, settings=model.settings._replace(firth=False))
    estimate = unpenalized_model.fit()
    term, _ = _compute_sandwich(call, unpenalized_model, estimate, sandwich._replace(type="HC0"))
    thresholds = term.zero_threshold * estimate.inverse_information.compute_variances()
    return ~estimate.has_estimate | (abs(term.covariance.compute_variances()) <= thresholds)


def _mask_parameters(covariance: Covariance, mask: Array) -> Covariance:
    """Return the covariance with NaN in the rows and columns in `mask`."""
    if not mask.any():
        return covariance
    undefined = Covariance(np.where(mask, np.nan, 0.0)[:, None], np.zeros(len(mask)))
    return sum_covariances([undefined, covariance])


def _record_clusters(estimate: Estimate, sandwich: Sandwich, cluster_counts: list[int]) -> Estimate:
    """Name the clusters, and give t and F tests G - 1 degrees of freedom for the smallest dimension."""
    names, min_count = _format_dimensions(sandwich), min(cluster_counts)
    sizes = [f"{count:,} clusters by {name}" for count, name in zip(cluster_counts, names, strict=True)]
    note = (
        f"There are only {min_count} clusters by {names[cluster_counts.index(min_count)]}. With fewer than "
        f"{MIN_RELIABLE_CLUSTER_COUNT} clusters, robust standard errors are unreliable and usually too small."
    )
    return replace(
        estimate,
        robust=f"{sandwich.type}, {' and '.join(sizes)}",
        cluster_count=min_count,
        df_override=None if math.isinf(estimate.df_test) else min_count - 1,
        notes=(*estimate.notes, note) if min_count < MIN_RELIABLE_CLUSTER_COUNT else estimate.notes,
    )


def _format_dimensions(sandwich: Sandwich) -> list[str]:
    return ["^".join(variable.label for variable in dimension) for dimension in sandwich.dimensions]


def _format_warnings(estimate: Estimate, is_zero: Array, is_negative: Array) -> list[str]:
    def format_names(mask: Array) -> str:
        return format_truncated_list(estimate.parameters.names[index] for index in np.flatnonzero(mask))

    messages = []
    if is_zero.any():
        cause = "the data are separated, or " if estimate.firth else ""
        messages.append(
            f"The sandwich has no information on {format_names(is_zero)}, and gives no standard error: "
            f"{cause}the score of every cluster or row is zero, as when the model has a parameter for each "
            "cluster. Use more clusters than the model fits exactly, or the fit without robust()."
        )
    if is_negative.any():
        messages.append(
            f"The sandwich gives {format_names(is_negative)} a negative variance, and so no standard error. "
            "This occurs with several cluster dimensions if one has few clusters or is a term of the model. "
            "Cluster in one dimension."
        )
    return messages
