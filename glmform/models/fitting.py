"""Fit a plain GLM, with any auxiliary parameter of its family."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from glmform.arrays import Array
from glmform.errors import DataError
from glmform.families import Family
from glmform.formula import Encoding
from glmform.models.estimate import Estimate
from glmform.models.model import Model
from glmform.optimize import (
    Block,
    InvalidStartError,
    Problem,
    ResponseTotals,
    Separation,
    Solution,
    compute_response_totals,
    find_nonorthogonal_rows,
    find_rank,
    solve_problem,
)
lazy from glmform.models.shape import AlternatingOptimizer

MULTIPLE_MAXIMA_NOTE = (
    "The likelihood has several maxima, and these estimates are at the highest one found. "
    "Check for rows with extreme predictor values."
)
MIN_RELATIVE_MEAN = 1e-6
"""A mean below this fraction of a negative response's magnitude counts as zero."""
MIN_RELATIVE_MEAN_AT_BOUND = 1e-4
"""The same under a link that reaches zero at a finite predictor, where the steps shrink with the mean."""


def fit_model(model: Model, start: Array | None = None, fixed: Mapping[int, float] | None = None) -> Estimate:
    """Estimate the coefficients, other than those `fixed` by column, and the family's auxiliary parameter."""
    if not model.family.estimates_shape:
        return fit_with_family(model, model.family, start, fixed)
    return AlternatingOptimizer(model, partial(fit_with_family, fixed=fixed)).maximize_jointly(start)


def fit_with_family(
    model: Model, family: Family, start: Array | None = None, fixed: Mapping[int, float] | None = None
) -> Estimate:
    """Estimate the coefficients under a family whose auxiliary parameter, if it has one, is known."""
    problem = model.build_irls_problem(family)
    solution = solve_problem(problem, start, fixed)
    nobs = problem.totals.observations
    dispersion, df_override = 1.0, None
    if not family.fixed_dispersion:
        df = nobs - solution.rank
        if solution.separation is not None:
            df = df_override = _count_limiting_residual_df(problem, solution, solution.separation, fixed)
        dispersion = solution.pearson / df if df > 0 else math.nan
    estimate = Estimate(
        model.encoding, family, model.link, solution, nobs, problem.domain.eta_range, dispersion,
        solution.covariance.scale_by(dispersion), model.settings.firth, df_override=df_override,
        notes=(MULTIPLE_MAXIMA_NOTE,) if solution.has_multiple_maxima else (),
        has_binary_response=model.response_summary.is_binary,
    )  # fmt: skip
    if problem.totals.minimum < 0 <= family.mean_domain.lower and not fixed:
        _validate_positive_means(model, estimate)
    return estimate


def _validate_positive_means(model: Model, estimate: Estimate) -> None:
    """Raise if the mean of a negative response tends to zero, where y log(mu) - mu is unbounded."""
    has_finite_bound = bool(np.isfinite(estimate.eta_range).any())
    threshold = MIN_RELATIVE_MEAN_AT_BOUND if has_finite_bound else MIN_RELATIVE_MEAN

    @np.errstate(all="ignore")
    def find_vanishing_means(block: Block) -> Array:
        means = estimate.link.inverse(estimate.predictor.compute_fitted_eta(block))
        return (block.y < 0) & ~(means > threshold * abs(block.y))

    blocks = model.build_irls_problem(estimate.family).blocks
    if blocks.map_reduce(lambda block: bool(find_vanishing_means(block).any()), max):
        raise DataError(
            "The quasi-likelihood has no maximum at positive means: the mean tends to zero for the negative "
            f"response in {model.format_row_labels(find_vanishing_means)}. This occurs if the responses of "
            "a level, or at one end of a predictor's range, have a total of zero or less. Merge that level "
            "with another, omit its rows with subset=, or use family='gaussian'."
            + " Under this link, one negative response can suffice: try link='log'."
            * has_finite_bound
        )


def _count_limiting_residual_df(
    problem: Problem, solution: Solution, separation: Separation, fixed: Mapping[int, float] | None
) -> int:
    """Return the residual degrees of freedom of the rows that are not separated.

    A separated row's residual is zero whatever the dispersion, so it carries no information about it.
    """

    is_coercive, bound = problem.domain.is_deviance_coercive(), problem.domain.asymptotic_bounds[0].mean

    def select_finite_rows(block: Block) -> Block:
        is_separated = find_nonorthogonal_rows(block.matrix.materialize_block(), separation.probes)
        # A separated Gaussian response that is not on the bound keeps its residual in Pearson's X^2.
        return block.take(np.flatnonzero(~(is_separated & (is_coercive | (block.y == bound)))))

    blocks, is_free = problem.blocks.map(select_finite_rows), ~solution.aliased
    is_free[list(fixed or ())] = False
    rank = np.count_nonzero(is_free) - len(find_rank(blocks, problem.layout, is_free)[0].aliased)
    return blocks.map_reduce(compute_response_totals, ResponseTotals.merge).observations - int(rank)


def has_offset(encoding: Encoding) -> bool:
    """Whether the model has an offset, in its formula or as an argument."""
    return any(part.role in ("offset", "offset()") for part in encoding.parts)


def compute_null_deviance(model: Model, family: Family) -> float:
    """The deviance of the intercept, if there is one, with the offset and weights; NaN if that is invalid."""
    null = replace(model.with_terms(()), family=family)
    start = model.link(np.full(null.layout.width, null.build_irls_problem().domain.typical_mean))
    try:
        return fit_model(null, None if has_offset(model.encoding) else start).solution.deviance
    except InvalidStartError:
        return math.nan
