"""Refit a plain GLM with other columns or fixed coefficients, warm-started from an estimate.

Any theta or Tweedie power stays at its estimate, so deviances remain comparable.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from glmform.arrays import Array
from glmform.data.sources import Source
from glmform.formula import Encoding, Rows
from glmform.models.estimate import Estimate
from glmform.models.fitting import fit_with_family
from glmform.models.glm import GLM
from glmform.models.model import Model
from glmform.models.predictor import Predictor
from glmform.models.protocols import RestrictedFit, SupportsLikelihood
from glmform.models.submodels import match_columns
from glmform.optimize import InvalidStartError, solve_problem
from glmform.optimize.chord import MAX_FIXED_COLUMNS, FixedHessianSolver

WALD_AGREEMENT_TOLERANCE = 0.1
"""If the signed root of the likelihood ratio is this close to Wald's statistic, one start is enough."""


class Refit(NamedTuple):
    """What a test needs of a fit. A model without feasible means has a NaN deviance and no predictor."""

    encoding: Encoding
    deviance: float
    rank: float
    converged: bool
    predictor: Predictor | None = None
    dispersion_df: float = math.nan
    """The degrees of freedom from which a dispersion is estimated, which exclude separated rows."""

    @staticmethod
    def from_estimate(estimate: Estimate) -> Refit:
        df = estimate.df_residual if estimate.family.fixed_dispersion else estimate.df_test
        return Refit(
            estimate.encoding, estimate.deviance, estimate.rank, estimate.converged, estimate.predictor, df
        )


def refit_encodings(model: Model, estimate: Estimate, encodings: Sequence[Encoding]) -> list[Refit]:
    """Fit each encoding on the rows of `model`, sharing the passes over data that is not in memory."""
    tasks = [partial(_refit_encoding, model, estimate, encoding) for encoding in encodings]
    return model.rows.run_shared_scan(tasks)


def _refit_encoding(model: Model, estimate: Estimate, encoding: Encoding, rows: Source[Rows]) -> Refit:
    if encoding.terms == estimate.encoding.terms:
        return Refit.from_estimate(estimate)._replace(encoding=encoding)
    model, start = model.with_encoding(encoding, rows), compute_warm_start(estimate, encoding)
    if (
        start is not None
        and _allows_chord_method(estimate)
        and set(encoding.terms) <= set(estimate.encoding.terms)
    ):
        indices, dropped = _match_parameters(estimate, encoding)
        solver = FixedHessianSolver(estimate.inverse_information, dropped)
        if minimum := solver.minimize_deviance(model.build_irls_problem(estimate.family), indices, start):
            predictor = Predictor(minimum.coef, None, estimate.eta_range)
            return Refit(
                encoding, minimum.objective, len(indices), True, predictor, estimate.nobs - len(indices)
            )
    try:
        return Refit.from_estimate(fit_with_family(model, estimate.family, start))
    except InvalidStartError:
        return Refit(encoding, math.nan, model.layout.width, True)


def _allows_chord_method(estimate: Estimate) -> bool:
    """Return whether the fit is an unpenalized interior maximum of full rank, as its submodels then are."""
    return estimate.solution.is_regular and not estimate.firth


def _match_parameters(estimate: Estimate, encoding: Encoding) -> tuple[Array, Array]:
    """Return each column's index in `estimate` or -1, and the estimated columns that `encoding` lacks."""
    indices, is_dropped = match_columns(encoding, estimate.encoding), ~estimate.aliased
    is_dropped[indices[indices >= 0]] = False
    return indices, np.flatnonzero(is_dropped)


@np.errstate(all="ignore")
def compute_warm_start(estimate: Estimate, encoding: Encoding) -> Array | None:
    """Return starting values for other columns: the constrained maximum of the quadratic approximation."""
    solution, (indices, dropped) = estimate.solution, _match_parameters(estimate, encoding)
    is_recoded = len(dropped) and (indices < 0).any()
    if estimate.has_separation or is_recoded or len(dropped) > MAX_FIXED_COLUMNS:
        return None
    coef = FixedHessianSolver(solution.covariance, dropped).project_vector(solution.coef)
    # The approximation is unreliable once it predicts that the deviance doubles.
    wald_statistics = (
        np.square(coef - solution.coef)[dropped] / solution.covariance.compute_variances()[dropped]
    )
    is_reliable = np.isfinite(coef).all() and wald_statistics.max(initial=0) <= solution.deviance
    return np.append(coef, 0.0)[indices] if is_reliable else None


class QuasiLikelihood:
    """`SupportsLikelihood` for a plain GLM: -D / (2 phi), with Firth's penalty if the fit has it.

    The dispersion phi and any auxiliary parameter stay at their estimates, as in R's profile.glm.
    """

    def __init__(self, model: Model, estimate: Estimate) -> None:
        self.problem = model.build_irls_problem(estimate.family)
        self.variances = estimate.inverse_information.compute_variances() * estimate.dispersion

    def compute_log_likelihood(self, estimate: Estimate) -> float:
        return -estimate.solution.objective / (2 * estimate.dispersion)

    def refit_maximum_likelihood(self, estimate: Estimate) -> Estimate:
        return estimate

    def refit_restricted(
        self, estimate: Estimate, fixed: Mapping[int, float], start: Array | None = None
    ) -> RestrictedFit:
        fit = self._refit_by_chord_method(estimate, fixed, start) or self._solve_problem(
            estimate, fixed, start
        )
        is_concave = self.problem.likelihood.is_canonical and not estimate.firth
        if start is None or is_concave or self._agrees_with_wald(estimate, fixed, fit):
            return fit
        # Far from the quadratic approximation, a likelihood that is not concave may have a second maximum.
        return max(fit, self._solve_problem(estimate, fixed, None), key=lambda fit: fit.log_likelihood)

    def _refit_by_chord_method(
        self, estimate: Estimate, fixed: Mapping[int, float], start: Array | None
    ) -> RestrictedFit | None:
        if start is None or not _allows_chord_method(estimate):
            return None
        solver = FixedHessianSolver(estimate.inverse_information, np.array(list(fixed)))
        if (minimum := solver.minimize_deviance(self.problem, np.arange(len(start)), start)) is None:
            return None
        log_likelihood = -minimum.objective / (2 * estimate.dispersion)
        return RestrictedFit(minimum.coef, log_likelihood, estimate.rank - len(fixed), True)

    def _solve_problem(
        self, estimate: Estimate, fixed: Mapping[int, float], start: Array | None
    ) -> RestrictedFit:
        # An aliased column must not replace a fixed one. Firth's method finds the aliased columns itself.
        aliased = np.flatnonzero(estimate.aliased & (not estimate.firth)).tolist()
        with suppress(InvalidStartError):
            solution = solve_problem(self.problem, start, dict.fromkeys(aliased, 0.0) | dict(fixed))
            log_likelihood = -solution.objective / (2 * estimate.dispersion)
            return RestrictedFit(solution.coef, log_likelihood, solution.rank, solution.converged)
        return RestrictedFit(estimate.solution.coef, -math.inf, estimate.rank - len(fixed), True)

    @np.errstate(all="ignore")
    def _agrees_with_wald(self, estimate: Estimate, fixed: Mapping[int, float], fit: RestrictedFit) -> bool:
        indices = list(fixed)
        distances = (
            np.square(list(fixed.values()) - estimate.solution.coef[indices]) / self.variances[indices]
        )
        ratio = max(2 * (self.compute_log_likelihood(estimate) - fit.log_likelihood), 0)
        return math.isclose(ratio**0.5, np.sqrt(distances.max()), rel_tol=WALD_AGREEMENT_TOLERANCE)


def select_likelihood(model: GLM, estimate: Estimate) -> SupportsLikelihood[Estimate]:
    """Return the likelihood that profiles and tests of single parameters use."""
    return QuasiLikelihood(model, estimate) if estimate.has_capability("plain_glm") else model
