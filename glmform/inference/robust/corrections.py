"""The small-sample factors of a sandwich: those of R's sandwich, or with absorbed effects those of fixest."""

from collections.abc import Sequence

import numpy as np

from glmform.arrays import Array
from glmform.inference.robust.clusters import Clustering
from glmform.inference.robust.specification import LEVERAGE_POWERS, SandwichType
from glmform.linalg.indicators import compute_agreement
from glmform.linalg.spectral import compute_semidefinite_root
from glmform.models import Covariance, Estimate
from glmform.models.absorbed import AbsorbedEstimate

# An eigenvalue of a correlation matrix above minus this is rounding error.
EIGENVALUE_TOLERANCE = 1e-8


def compute_row_correction(estimate: Estimate, type: SandwichType) -> float:
    """Return n / (n - K) for HC1, and otherwise 1."""
    return estimate.nobs / _count_residual_df(estimate) if type == "HC1" else 1.0


def compute_serial_correction(estimate: Estimate, type: SandwichType, period_count: int) -> float:
    """Return the factor of independent rows or, with absorbed effects, that of a cluster for each period."""
    if type == "HC1" and estimate.has_absorbed_effects:
        return period_count / (period_count - 1) * (estimate.nobs - 1) / _count_residual_df(estimate)
    return compute_row_correction(estimate, type)


def compute_cluster_corrections(
    estimate: Estimate, type: SandwichType, clusterings: Sequence[Clustering]
) -> Array:
    """Return for each clustering G / (G - 1) for HC0, and that times (n - 1) / (n - K) for HC1.

    With absorbed effects, G is that of the smallest dimension in every term.
    """
    counts = np.array([len(clustering.labels) for clustering in clusterings])
    if estimate.has_absorbed_effects:
        counts[:] = counts.min()
    corrections = np.ones(len(counts)) if LEVERAGE_POWERS[type] else counts / (counts - 1)
    if type != "HC1":
        return corrections
    dimensions = [clustering for clustering in clusterings if clustering.dimension_count == 1]
    return corrections * (estimate.nobs - 1) / _count_residual_df(estimate, dimensions)


def _count_residual_df(estimate: Estimate, dimensions: Sequence[Clustering] = ()) -> float:
    """Return n - K, where K leaves out the absorbed factors that are nested in one of the `dimensions`."""
    if not isinstance(estimate, AbsorbedEstimate):
        return estimate.df_residual
    is_nested = np.zeros(len(estimate.level_counts), dtype=bool)
    for clustering in dimensions:
        is_nested |= _find_nested_factors(clustering, estimate)
    level_count = int((np.array(estimate.level_counts) - 1)[~is_nested].sum())
    # K exceeds the rank in a disconnected panel, where it must not leave fewer than 1 degree of freedom.
    df = estimate.nobs - int(estimate.has_estimate.sum()) - 1 - level_count
    return df if df > 0 else estimate.df_residual


def _find_nested_factors(clustering: Clustering, estimate: AbsorbedEstimate) -> list[bool]:
    chunks = clustering.blocks.collect_results(lambda block: (block.codes, *block.group_codes), ordered=False)
    clusters, *factors = map(np.concatenate, zip(*chunks, strict=True))
    return [
        level_count >= len(clustering.labels)
        and compute_agreement(codes, int(codes.max()) + 1, clusters) == 1
        for codes, level_count in zip(factors, estimate.level_counts, strict=True)
    ]


def clip_negative_eigenvalues(covariance: Covariance) -> Covariance | None:
    """Return the nearest semidefinite matrix (Cameron, Gelbach and Miller 2011), or None if it is one."""
    matrix = covariance.to_matrix()
    scales = np.sqrt(abs(matrix.diagonal()) + np.finfo(float).tiny)
    if np.linalg.eigvalsh(matrix / scales / scales[:, None]).min(initial=0) >= -EIGENVALUE_TOLERANCE:
        return None
    return Covariance.from_root(compute_semidefinite_root(matrix))
