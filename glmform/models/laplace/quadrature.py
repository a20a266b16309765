"""Adaptive Gauss-Hermite quadrature for one scalar random effect (Liu and Pierce 1994).

With f the negative log joint density of a level, u its mode and r^2 the inverse of f''(u), the level's
likelihood is r sum_k w_k exp(z_k^2 / 2 - f(u + r z_k)). Laplace's approximation is the rule with one node.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from glmform.arrays import Array
from glmform.models.laplace.block_sums import PointEvaluator, Sums, add_sums, compute_slope
from glmform.models.laplace.groups import GroupedBlock
from glmform.models.laplace.passes import RowPasses


class PosteriorMeans(NamedTuple):
    """The terms of the criterion and its gradient that average over the nodes."""

    value: float
    """The negative log joint density, without the likelihood's constant."""
    spherical_score: Array
    score_moments: list[Array]
    """For each factor, the sum over its levels of the score in b times the spherical effect."""
    score_change: Array | float
    """The mean score in the coordinates and auxiliary parameters, less that at the modes."""
    variance_weights: Array | float
    """The derivative of the criterion in each level's -log(r)."""


def integrate_levels(
    passes: RowPasses, point: Array, modes: Array, variances: Array, scale: float, node_count: int
) -> PosteriorMeans:
    """Apply the rule at the spherical `modes` with conditional `variances`, where b is `scale` times u."""
    nodes, weights = special.roots_hermitenorm(node_count)
    shifts = nodes[:, None] * np.sqrt(variances)
    evaluator, spherical = passes.build_evaluator(point), modes + shifts
    sums = passes.blocks.map_reduce(partial(_sum_by_level, evaluator, scale * shifts), add_sums)
    log_terms = (np.log(weights / weights.sum()) + nodes**2 / 2)[:, None] - (
        sums["deviance"] + spherical**2
    ) / 2
    log_terms[np.isnan(log_terms)] = -np.inf  # The likelihood is 0 where a mean leaves its range.
    log_integrals = special.logsumexp(log_terms, axis=0)
    posterior = np.exp(log_terms - log_integrals)
    scores = np.where(posterior > 0, sums["score"], 0.0)
    weighted_scores = posterior * (scale * scores - spherical)
    changes = passes.blocks.map_reduce(
        partial(_sum_score_changes, evaluator, scale * shifts, posterior), add_sums
    )
    by_predictor = [passes.assemble_vector(changes[k], k) for k in range(len(passes.basis.slices))]
    return PosteriorMeans(
        -float(log_integrals.sum()),
        weighted_scores.sum(axis=0),
        [np.full((1, 1), np.sum(posterior * scores * spherical))],
        np.concatenate([*by_predictor, changes["auxiliary"]]),
        1 + (weighted_scores * shifts).sum(axis=0),
    )


@np.errstate(all="ignore")
def _sum_by_level(evaluator: PointEvaluator, shifts: Array, grouped: GroupedBlock) -> Sums:
    block, _, design, eta = evaluator.load_block(grouped)
    deviances, scores = np.empty(shifts.shape), np.empty(shifts.shape)
    for node, shift in enumerate(shifts):
        shifted = eta.copy()
        design.add_product([shift[None]], shifted[0])
        rows = evaluator.likelihood.compute_row_derivatives(block, shifted, evaluator.auxiliary)
        deviances[node] = design.indicators[0, 0] @ rows.deviance
        scores[node] = design.multiply_transposed(rows.score[0])
    return {"deviance": deviances, "score": scores}


@np.errstate(all="ignore")
def _sum_score_changes(
    evaluator: PointEvaluator, shifts: Array, posterior: Array, grouped: GroupedBlock
) -> Sums:
    block, matrix, design, eta = evaluator.load_block(grouped)
    evaluate_rows = partial(evaluator.likelihood.compute_row_derivatives, block)
    auxiliary, stencils = evaluator.auxiliary, evaluator.get_stencils()
    score, auxiliary_score = np.zeros(eta.shape), np.zeros(len(stencils))
    # The last term subtracts the value at the modes.
    for shift, by_level in zip(
        [*shifts, 0 * shifts[0]], [*posterior, -np.ones(shifts.shape[1])], strict=True
    ):
        shifted, weights = eta.copy(), by_level.take(design.indices[0, 0])
        design.add_product([shift[None]], shifted[0])
        rows = evaluate_rows(shifted, auxiliary)
        score += np.where(weights == 0, 0.0, weights * rows.score)
        for index, (near, far) in enumerate(stencils):
            changes = [
                evaluate_rows(shifted, auxiliary + step).deviance - rows.deviance for step in (near, far)
            ]
            slopes = compute_slope(near[index], far[index], changes[0], changes[1])
            auxiliary_score[index] -= np.sum(weights * slopes, where=weights != 0) / 2
    return {"auxiliary": auxiliary_score, **dict(enumerate(map(matrix.multiply_transposed, score)))}
