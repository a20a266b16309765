"""Maximum likelihood on the rows of a `Panel`."""

import math
from typing import NamedTuple

import numpy as np

from glmform.arrays import Array
from glmform.errors import GLMError
from glmform.links import Log
from glmform.models.absorbed.panel import Panel
from glmform.models.absorbed.regressors import EXACT_TOLERANCE, WithinRegressors
from glmform.models.absorbed.solver import AbsorbedNewton, AbsorbedSolver, Iterate, RowInformation
from glmform.optimize import InvalidStartError, Problem, apply_weights
from glmform.optimize.newton import minimize_objective
from glmform.optimize.penalized import QuadraticModel
from glmform.threads import map_in_order

CHUNK_ROWS = 2**15
PROPORTIONAL_FITTING_SWEEPS = 2
# Under the first weights, demeaning only has to make the Newton equations well conditioned.
INITIAL_TOLERANCE = 1e-2
# A fit that fails this close to a finite bound, relative to a typical row, has its maximum there.
BOUNDARY_SLACK = 1e-4


class Parameters(NamedTuple):
    """The coefficients of the regressors, and of the columns of `Panel.indicators`."""

    coef: Array
    effects: Array


class RowTotals(NamedTuple):
    """The rows' weighted scores and information, and their total deviance."""

    deviance: float
    scores: Array
    weights: Array


class PanelOptimizer:
    """The state of one maximization, which can be interrupted to look for separation."""

    def __init__(self, panel: Panel, problem: Problem, start: Parameters | None = None) -> None:
        self.panel, self.problem, self.converged, self.has_failed = panel, problem, False, False
        self.regressors = WithinRegressors(panel.regressors, panel.indicators.width)
        self.solver = AbsorbedSolver(problem, panel.indicators)
        self.method = AbsorbedNewton(self.evaluate_likelihood, self.solver)
        self._is_linear = problem.likelihood.has_constant_information
        self._constant_weights: Array | None = None
        # Newton's method needs positive weights, which the observed information has only if concave.
        self._is_observed = problem.likelihood.is_concave and not problem.domain.finite_bounds
        parameters, eta, totals = self._select_start(start)
        tolerance = EXACT_TOLERANCE if self._is_linear else INITIAL_TOLERANCE
        self.regressors.demean(self.solver.build_gram(totals.weights), tolerance)
        self.solver.set_columns(self.regressors.get_active_columns())
        slopes, effects = self.regressors.convert_from_original(*parameters)
        self.iterate = self._build_iterate(np.concatenate([effects, slopes]), eta, totals)
        self.values = self.iterate.coef

    @property
    def is_finished(self) -> bool:
        return self.converged or self.has_failed or len(self.method.history) >= self.problem.max_iter

    def run_iterations(self, count: int) -> None:
        """Continue for at most `count` Newton iterations."""
        count = min(count, self.problem.max_iter - len(self.method.history))
        result = minimize_objective(self.method, self.iterate, count)
        self.has_failed = not result.converged and (
            result.iteration_count < count or result.iterate is self.iterate
        )
        self.iterate, self.converged = result.iterate, result.converged
        self.values = self.iterate.coef + (0 if result.final_step is None else result.final_step.change)

    def multiply_design(self, values: Array) -> Array:
        """Return D a + X b for the optimizer's parameters, without the offset."""
        effects, slopes = np.split(values, [self.panel.indicators.width])
        product = self.panel.indicators.multiply_effects(effects)
        product += slopes @ self.solver.columns
        return product

    def compute_eta(self, values: Array) -> Array:
        eta = self.multiply_design(values)
        return eta if self.panel.offset is None else np.add(eta, self.panel.offset, out=eta)

    def convert_values(self, values: Array) -> Parameters:
        """Return the optimizer's parameters as coefficients of the original regressors and effects."""
        effects, slopes = np.split(values, [self.panel.indicators.width])
        return Parameters(*self.regressors.convert_to_original(slopes, effects))

    def evaluate_likelihood(self, values: Array) -> Iterate | None:
        eta = self.compute_eta(values)
        totals = self.compute_row_totals(eta, self._is_observed)
        return None if totals is None else self._build_iterate(values, eta, totals)

    def compute_row_totals(self, eta: Array, observed: bool) -> RowTotals | None:
        """Return None if some predictor is invalid."""
        panel, (lower, upper) = self.panel, self.problem.domain.eta_range
        if self.problem.domain.finite_bounds and not lower < eta.min() <= eta.max() < upper:
            return None
        scores, weights = np.empty_like(eta), np.empty_like(eta)

        @np.errstate(all="ignore")
        def evaluate_chunk(start: int) -> float:
            rows = slice(start, start + CHUNK_ROWS)
            prior_weights = None if panel.weights is None else panel.weights[rows]
            terms = self.problem.likelihood.compute_row_terms(panel.y[rows], eta[rows], observed)
            scores[rows] = apply_weights(terms.score, prior_weights)
            np.maximum(apply_weights(terms.information, prior_weights), 0, out=weights[rows])
            is_finite = math.isfinite(scores[rows].sum() + weights[rows].sum())
            return float(apply_weights(terms.deviance, prior_weights).sum()) if is_finite else math.nan

        starts = range(0, len(eta), CHUNK_ROWS)
        deviance = sum(map_in_order(evaluate_chunk, starts, panel.threads if len(starts) > 2 else 1))
        if self._is_linear and self._constant_weights is None:
            self._constant_weights = weights
        if not math.isfinite(deviance):
            return None
        return RowTotals(
            deviance, scores, weights if self._constant_weights is None else self._constant_weights
        )

    def finalize_parameters(self) -> Parameters:
        """Demean the regressors under the final expected information. No iteration can follow."""
        self._validate_interior()
        parameters, weights = self.convert_values(self.values), self.iterate.information.weights
        if self._is_linear:
            return parameters
        if self._is_observed and not self.problem.likelihood.is_canonical:
            totals = self.compute_row_totals(self.compute_eta(self.values), observed=False)
            weights = weights if totals is None else totals.weights
        self.regressors.demean(self.solver.build_gram(weights))
        # The exact projection can reveal further aliased columns.
        return Parameters(
            *self.regressors.convert_to_original(*self.regressors.convert_from_original(*parameters))
        )

    def _validate_interior(self) -> None:
        domain = self.problem.domain
        for bound in domain.finite_bounds:
            slack = abs(self.compute_eta(self.values) - bound.eta).min()
            if slack < BOUNDARY_SLACK * domain.get_slack_scale(bound) and math.isfinite(bound.mean):
                raise GLMError(
                    f"Under the {self.problem.link.name} link, the maximum has means of {bound.mean:g}, "
                    "on the boundary of their range, which a model with absorbed effects does not support. "
                    f"Use the {self.problem.family.default_link.name} link, or factor() terms."
                )

    def _build_iterate(self, values: Array, eta: Array, totals: RowTotals) -> Iterate:
        deviance, scores, weights = totals
        score = np.concatenate([self.panel.indicators.sum_by_level(scores), self.solver.columns @ scores])
        information = RowInformation(weights, float(np.einsum("i,i,i", weights, eta, eta)))
        return QuadraticModel(values, deviance, score, information)

    def _select_start(self, start: Parameters | None) -> tuple[Parameters, Array, RowTotals]:
        """Return the better of `start` and the default, or else any valid constant predictor."""
        panel, zeros = self.panel, np.zeros(len(self.panel.regressors))
        offset = np.zeros(1) if panel.offset is None else panel.offset
        default = self._fit_proportionally() if type(self.problem.link) is Log else None
        default = self._build_constant_effects(offset.mean()) if default is None else default
        fallbacks = [Parameters(zeros, self._build_constant_effects(x)) for x in (offset.min(), offset.max())]
        for candidates in ([Parameters(zeros, default), start], fallbacks):
            if valid := list(filter(None, map(self._evaluate_start, filter(None, candidates)))):
                return min(valid, key=lambda evaluation: evaluation[2].deviance)
        raise InvalidStartError(
            f"No starting effects give every row a valid mean under the {self.problem.link.name} link. "
            "Check the offset, or choose another link."
        )

    def _evaluate_start(self, start: Parameters) -> tuple[Parameters, Array, RowTotals] | None:
        eta = self.panel.indicators.multiply_effects(start.effects)
        if start.coef.any():
            eta += start.coef @ self.panel.regressors
        if self.panel.offset is not None:
            eta += self.panel.offset
        totals = self.compute_row_totals(eta, self._is_observed)
        return None if totals is None else (start, eta, totals)

    def _build_constant_effects(self, offset: float) -> Array:
        effects = np.zeros(self.panel.indicators.width)
        effects[: self.panel.indicators.level_counts[0]] = self.problem.domain.typical_eta - offset
        return effects

    @np.errstate(all="ignore")
    def _fit_proportionally(self) -> Array | None:
        """Match each level's total mean to its total response (Deming and Stephan 1940), if positive."""
        panel, indicators = self.panel, self.panel.indicators
        totals = indicators.split_by_factor(indicators.sum_by_level(apply_weights(panel.y, panel.weights)))
        means = np.ones(len(panel.y)) if panel.offset is None else np.exp(panel.offset)
        means, effects = apply_weights(means, panel.weights), np.zeros(indicators.width)
        factors = list(enumerate(zip(totals, indicators.split_by_factor(effects), strict=True)))
        for factor, (level_totals, level_effects) in factors * PROPORTIONAL_FITTING_SWEEPS:
            ratios = level_totals / indicators.sum_by_factor(factor, means)
            means *= ratios.take(indicators.codes[factor])
            level_effects += np.log(ratios)
        return effects if np.isfinite(effects).all() else None
