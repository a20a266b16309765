"""Find the rows that a combination of regressors and effects separates.

Rows are separated if some z = X b + D a is zero in all other rows, and in each of them has the sign in which
its likelihood increases (Correia, Guimarães and Zylkin 2019, Verifying the existence of maximum likelihood
estimates for generalized linear models). Newton's iterates diverge along such a z. It is recovered by
projecting their direction on the vectors that vanish in the other rows, and is verified before it is used.
"""

from typing import NamedTuple

import numpy as np
lazy from scipy import sparse
lazy from scipy.optimize import linprog

from glmform.arrays import Array
from glmform.linalg.indicator_gram import IndicatorGram, select_first_stage
from glmform.models.absorbed.optimizer import PanelOptimizer, Parameters
from glmform.models.absorbed.panel import Panel
from glmform.models.absorbed.regressors import SQUARED_ROUNDING_ERROR, WithinRegressors

# z is at least MIN_DIVERGENCE in separated rows and at most ZERO_TOLERANCE in the others.
MIN_DIVERGENCE = 0.02
ZERO_TOLERANCE = 1e-7
# A row is fitted perfectly if its score is below this fraction of the root mean square.
PERFECT_FIT_TOLERANCE = 1e-7
MAX_PROJECTIONS = 8
MAX_SAMPLED_DIRECTIONS = 30
# This bound keeps a linear program from separating rows by amplified rounding error.
MAX_MULTIPLIER = 1e4


class Certificate(NamedTuple):
    """Separated rows, a direction that separates them, and the limits of the coefficients involved."""

    is_separated: Array
    direction: Parameters
    limits: dict[int, float]


def find_separation(optimizer: PanelOptimizer, signs: Array) -> Certificate | None:
    """Try the last Newton step and, at the end, the predictor itself. `signs` are the divergence signs."""
    if (change := optimizer.method.last_change) is not None and np.isfinite(change).all():
        is_candidate = signs * optimizer.multiply_design(change) > MIN_DIVERGENCE
        if certificate := _certify_rows(
            optimizer.panel, signs, is_candidate, optimizer.convert_values(change)
        ):
            return certificate
    if not optimizer.is_finished:
        return None
    weights = optimizer.iterate.information.weights
    scale = optimizer.problem.estimate_step_dispersion(optimizer.iterate.deviance)
    is_candidate = (signs != 0) & (weights <= PERFECT_FIT_TOLERANCE * max(scale, 1e-3))
    certificate = _certify_rows(
        optimizer.panel, signs, is_candidate, optimizer.convert_values(optimizer.values)
    )
    return certificate or _search_null_space(optimizer.panel, signs, is_candidate)


def _search_null_space(panel: Panel, signs: Array, is_candidate: Array) -> Certificate | None:
    """Separate as many candidates as possible by linear programming (Konis 2007).

    It finds rows whose weights vanished before the iterates had moved along their own direction.
    """
    directions = (
        _sample_null_directions(panel, *_demean_other_rows(panel, is_candidate)) if is_candidate.any() else []
    )
    if not directions:
        return None
    slopes = np.stack([(signs * _multiply_design(panel, x))[is_candidate] for x in directions], axis=1).round(
        9
    )
    row_count, direction_count = slopes.shape
    result = linprog(
        np.repeat([0.0, -1.0], [direction_count, row_count]),
        sparse.hstack([sparse.csr_array(-slopes), sparse.eye_array(row_count)], format="csr"),
        np.zeros(row_count),
        bounds=[(-MAX_MULTIPLIER, MAX_MULTIPLIER)] * direction_count + [(0, 1)] * row_count,
    )
    if result.x is None or not result.success:
        return None
    direction = Parameters(
        *(result.x[:direction_count] @ np.array(part) for part in zip(*directions, strict=True))
    )
    return _certify_rows(panel, signs, signs * _multiply_design(panel, direction) > 0.5, direction)


def _demean_other_rows(panel: Panel, is_excluded: Array) -> tuple[IndicatorGram, WithinRegressors]:
    gram = IndicatorGram(panel.indicators, 1.0 * ~is_excluded, select_first_stage(panel.indicators))
    regressors = WithinRegressors(panel.regressors, panel.indicators.width)
    regressors.demean(gram)
    return gram, regressors


def _sample_null_directions(
    panel: Panel, gram: IndicatorGram, regressors: WithinRegressors
) -> list[Parameters]:
    """Return random directions that vanish in the rows of positive weight, until they span all such."""
    rng, directions = np.random.default_rng(0), list[Parameters]()
    products = np.empty((0, np.count_nonzero(gram.weights == 0)))
    for count in range(1, MAX_SAMPLED_DIRECTIONS + 1):
        coef = rng.standard_normal(len(regressors.scales)) / regressors.scales
        direction = _project_direction(
            panel, gram, regressors, Parameters(coef, rng.standard_normal(panel.indicators.width))
        )
        products = np.vstack([products, _multiply_design(panel, direction)[gram.weights == 0]])
        if np.linalg.matrix_rank(products, tol=100 * ZERO_TOLERANCE) < count:
            break
        directions.append(direction)
    return directions


def _certify_rows(
    panel: Panel, signs: Array, is_candidate: Array, direction: Parameters
) -> Certificate | None:
    """Shrink the candidates to those in which the projected direction keeps its sign."""
    for _ in range(MAX_PROJECTIONS):
        if not is_candidate.any():
            break
        gram, regressors = _demean_other_rows(panel, is_candidate)
        projected = _project_direction(panel, gram, regressors, direction)
        z = _multiply_design(panel, projected)
        if abs(z[~is_candidate]).max(initial=0) > ZERO_TOLERANCE:
            break
        is_diverging = signs * z > MIN_DIVERGENCE
        if (is_diverging == is_candidate).all():
            return Certificate(
                is_candidate,
                projected,
                _find_limits(panel, signs * is_candidate, gram, regressors, projected),
            )
        is_candidate = is_diverging
    return None


def _multiply_design(panel: Panel, direction: Parameters) -> Array:
    return direction.coef @ panel.regressors + panel.indicators.multiply_effects(direction.effects)


def _project_direction(
    panel: Panel, gram: IndicatorGram, regressors: WithinRegressors, direction: Parameters
) -> Parameters:
    """Subtract the regression of the direction's predictor on the design, in the rows of positive weight."""
    slopes, _ = regressors.convert_from_original(*direction)
    coef_change, effect_change = regressors.convert_to_original(slopes, np.zeros(panel.indicators.width))
    direction = Parameters(direction.coef - coef_change, direction.effects - effect_change)
    for _ in range(2):  # The second solution refines the first.
        z = gram.weights * _multiply_design(panel, direction)
        floors = np.array([SQUARED_ROUNDING_ERROR * (z @ z)])
        effects = gram.solve(panel.indicators.sum_by_level(z)[:, None], 1e8 * floors, floors).vectors[:, 0]
        direction = Parameters(direction.coef, direction.effects - effects)
    return direction


def _find_limits(
    panel: Panel, signs: Array, gram: IndicatorGram, remaining: WithinRegressors, direction: Parameters
) -> dict[int, float]:
    """Return the limit of each coefficient that only the separated rows, which have `signs`, identify.

    It is NaN if those rows can be separated with the coefficient at 0, because it can then have either sign.
    """
    _, complete = _demean_other_rows(panel, np.zeros(len(signs), dtype=bool))
    vectors, effects = remaining.build_null_vectors(complete.is_active & ~remaining.is_active)
    if not vectors.size:
        return {}
    directions = [direction, *map(Parameters, vectors.T, effects.T, strict=True)]
    directions += _sample_null_directions(panel, gram, remaining)
    constraints = np.stack([(signs * _multiply_design(panel, x))[signs != 0] for x in directions], axis=1)
    constraints, limits = np.unique(constraints.round(9), axis=0), {}
    for column in np.flatnonzero(vectors.any(axis=1) & complete.is_active):
        entries = np.array([[x.coef[column] for x in directions]]) * remaining.scales[column]
        result = linprog(
            np.zeros(len(directions)),
            -constraints,
            -np.ones(len(constraints)),
            entries,
            [0],
            (-MAX_MULTIPLIER, MAX_MULTIPLIER),
        )
        limits[int(column)] = np.nan if result.success else float(np.copysign(np.inf, direction.coef[column]))
    return limits
