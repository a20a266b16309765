"""Starting values, from plain GLMs. A mixture's likelihood can have several maxima, so it gets several."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np

from glmform.arrays import Array
from glmform.families import (
    BetaBinomial,
    Binomial,
    Family,
    Gaussian,
    NegativeBinomial,
    Poisson,
    QuasiBinomial,
)
from glmform.families.beta import PrecisionFamily
from glmform.links import LINKS, Link
from glmform.models.multi_predictor.problem import MultiPredictorProblem
from glmform.models.multi_predictor.specification import ZeroModel
from glmform.optimize import Block, Problem, ResponseTotals, Solution, compute_response_totals, solve_problem

START_TOLERANCE = 0.1
START_MAX_ITER = 20
# The logits of a structural zero from which runs start: about half of the rows, and very few.
INFLATION_STARTS = (0.0, -3.0)
# The fraction of each response that is replaced by the mean, so that no start is separated.
RESPONSE_SHRINKAGE = 0.02
BETA_BINOMIAL_PRECISION = 5.0
# Random starts come in antithetic pairs, whose predictors differ from a constant by this root mean square.
# benchmarks/awkward_responses.py has samples that need them.
RANDOM_PAIR_COUNT = 4
RANDOM_DEVIATION = 4.0


class StartGenerator(Protocol):
    """Gives starting values from the rows of a problem, which may be a sample."""

    def generate_starts(self, problem: MultiPredictorProblem) -> list[Array]: ...

    def generate_random_starts(self, problem: MultiPredictorProblem, values: Array) -> list[Array]:
        """Return further starts, for when the best maximum so far, `values`, is poorly determined."""


@dataclass(frozen=True)
class CategoricalStarts:
    """The maximum without slopes, from the total weight of each category."""

    link: Link
    category_weights: Array
    fixed: Mapping[int, float]

    def generate_starts(self, problem: MultiPredictorProblem) -> list[Array]:
        parameter_map, weights = problem.parameter_map, self.category_weights
        start = np.zeros(len(parameter_map.names))
        if len(problem.thresholds):
            thresholds = self.link(weights.cumsum()[:-1] / weights.sum())
            shifts = [
                value - thresholds[index] for index, value in self.fixed.items() if index < len(thresholds)
            ]
            start[problem.thresholds] = thresholds + (shifts[0] if shifts else _compute_mean_offset(problem))
        elif problem.is_intercept.any():
            start[parameter_map.column_indices[:, 0]] = np.log(weights[1:] / weights[0])
        return [start]

    def generate_random_starts(self, problem: MultiPredictorProblem, values: Array) -> list[Array]:
        return []


@dataclass(frozen=True)
class FormulaStarts:
    """Starts for a mean, and perhaps the zeros and a dispersion, that each have a formula."""

    family: Family
    link: Link
    zero_model: ZeroModel | None
    fixed: Mapping[int, float]

    def generate_starts(self, problem: MultiPredictorProblem) -> list[Array]:
        has_zero_model = self.zero_model is not None
        mean, solution = self._fit_mean(problem, _keep_positive_rows if has_zero_model else _keep_all_rows)
        dispersions = self._build_dispersion_starts(problem, solution)
        if not has_zero_model:
            return [mean + dispersion for dispersion in dispersions]
        is_zero_event = self.zero_model == "zero_inflation"
        logit = partial(_to_binary_response, is_zero_event)
        pairs = [(mean, self._fit_predictor(problem, 1, Binomial(), LINKS["logit"], logit)[0])]
        if is_zero_event:
            half, few = (self._fit_constant(problem, 1, value) for value in INFLATION_STARTS)
            pairs += [(mean, half), (self._fit_mean(problem, _keep_all_rows)[0], few)]
        return [mean + zero + dispersion for mean, zero in pairs for dispersion in dispersions]

    def generate_random_starts(self, problem: MultiPredictorProblem, values: Array) -> list[Array]:
        """Keep the mean's `values`, and draw steep predictors of the inflation and the overdispersion."""
        names, rng = problem.parameter_map.predictor_names, np.random.default_rng(0)
        centers = {"dispersion": 2.0} | ({"zero": -3.0} if self.zero_model == "zero_inflation" else {})
        parts = [(k, centers[name]) for k, name in enumerate(names) if name in centers]
        if not self.family.discrete or all(
            len(problem.parameter_map.get_parameters(k)) < 2 for k, _ in parts
        ):
            return []
        starts = np.tile(values, (2, RANDOM_PAIR_COUNT, 1))
        for predictor, center in parts:
            to_constant, indices = (
                partial(_to_constant_response, center),
                problem.parameter_map.column_indices[predictor],
            )
            constant, solution = self._fit_predictor(
                problem, predictor, Gaussian(), LINKS["identity"], to_constant
            )
            root = solution.covariance.root[indices >= 0]  # Of (X'WX)^-1, so that units do not matter.
            draws = rng.standard_normal((RANDOM_PAIR_COUNT, root.shape[1]))
            draws *= (
                RANDOM_DEVIATION * problem.totals.total_weight**0.5 / np.linalg.norm(draws, axis=1)[:, None]
            )
            indices = indices[indices >= 0]
            starts[..., indices] = constant[indices] + np.multiply.outer([1, -1], draws @ root.T)
        return list(starts.reshape(-1, len(values)))

    def _fit_mean(
        self, problem: MultiPredictorProblem, select_rows: Callable[[Block], Block]
    ) -> tuple[Array, Solution]:
        family = self.family
        if isinstance(family, PrecisionFamily):
            family = QuasiBinomial()
        elif isinstance(family, NegativeBinomial | Poisson):
            family = NegativeBinomial(2.0)
        elif family.estimates_shape:
            family = family.with_shape(1.5)
        if not problem.likelihood.can_diverge(0) or not family.response_domain.lower_closed:
            return self._fit_predictor(problem, 0, family, self.link, select_rows)
        mean = problem.totals.mean
        return self._fit_predictor(
            problem, 0, family, self.link, partial(_shrink_response, select_rows, mean)
        )

    def _build_dispersion_starts(self, problem: MultiPredictorProblem, mean_fit: Solution) -> list[Array]:
        names = problem.parameter_map.predictor_names
        if "dispersion" not in names:
            return [np.zeros(len(problem.parameter_map.names))]
        dispersion = mean_fit.pearson / problem.totals.observations
        if isinstance(self.family, NegativeBinomial):
            values = [1.0, 20.0] if self.zero_model == "zero_inflation" else [1.0]
        elif isinstance(self.family, BetaBinomial):
            values = [BETA_BINOMIAL_PRECISION]
        elif isinstance(self.family, PrecisionFamily):
            values = [max(problem.totals.total_weight / max(mean_fit.pearson, 1e-300) - 1, 0.5)]
        else:
            values = [dispersion if dispersion > 0 else 1.0]
        return [self._fit_constant(problem, names.index("dispersion"), math.log(value)) for value in values]

    def _fit_constant(self, problem: MultiPredictorProblem, predictor: int, value: float) -> Array:
        """Return the parameters whose predictor, with its offsets, is nearest to the constant `value`."""
        parameter_map = problem.parameter_map
        indices = parameter_map.column_indices[predictor]
        intercept = indices[problem.is_intercept & (indices >= 0)]
        if len(intercept) and not parameter_map.offsets[:, predictor].any():
            return value * (np.arange(len(parameter_map.names)) == intercept[0])
        to_constant = partial(_to_constant_response, value)
        return self._fit_predictor(problem, predictor, Gaussian(), LINKS["identity"], to_constant)[0]

    def _fit_predictor(
        self,
        problem: MultiPredictorProblem,
        predictor: int,
        family: Family,
        link: Link,
        transform_block: Callable[[Block], Block],
    ) -> tuple[Array, Solution]:
        """Fit a plain GLM on one predictor's columns. All the other parameters are returned as 0."""
        parameter_map, blocks = problem.parameter_map, problem.blocks.map(transform_block)
        indices = parameter_map.column_indices[predictor]
        fixed = {
            column: self.fixed.get(index, parameter_map.offsets[column, predictor])
            for column, index in enumerate(indices.tolist())
            if index < 0 or index in self.fixed
        }
        totals = blocks.map_reduce(compute_response_totals, ResponseTotals.merge)
        plain = Problem(
            blocks, problem.layout, family, link, totals, tol=START_TOLERANCE, max_iter=START_MAX_ITER
        )
        solution, values = solve_problem(plain, None, fixed), np.zeros(len(parameter_map.names))
        values[indices[indices >= 0]] = solution.coef[indices >= 0]
        return values, solution


def _compute_mean_offset(problem: MultiPredictorProblem) -> float:
    totals = problem.blocks.collect_results(
        lambda block: np.sum(block.offset, initial=0.0) if block.offset is not None else 0.0, ordered=False
    )
    return float(sum(totals)) / problem.totals.rows


def _keep_all_rows(block: Block) -> Block:
    return block


def _keep_positive_rows(block: Block) -> Block:
    return block.take(np.flatnonzero(block.response))


def _shrink_response(select_rows: Callable[[Block], Block], mean: float, block: Block) -> Block:
    block = select_rows(block)
    return replace(block, response=block.y + RESPONSE_SHRINKAGE * (mean - block.y))


def _to_binary_response(is_zero_event: bool, block: Block) -> Block:
    is_event = (block.response == 0) == is_zero_event
    return replace(block, response=is_event + RESPONSE_SHRINKAGE * (0.5 - is_event), offset=None)


def _to_constant_response(value: float, block: Block) -> Block:
    return replace(block, response=np.full(block.size, value), offset=None)
