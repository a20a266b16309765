"""A model with several linear predictors on its rows."""

import math
import operator
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from glmform.arrays import Array
from glmform.data.sources import Source
from glmform.errors import GLMError, GLMWarning
from glmform.families import Family, NegativeBinomial
from glmform.families.categorical import CategoricalFamily
from glmform.likelihoods.dispersion import DispersionLikelihood, TweediePowerLikelihood
from glmform.likelihoods.multi_predictor import MultiPredictorLikelihood
from glmform.likelihoods.zeros import ZeroModelLikelihood
from glmform.models.estimate import Estimate
from glmform.models.fit_warnings import build_convergence_warning
from glmform.models.glm import GLM
from glmform.models.multi_predictor.estimate import MultiPredictorEstimate
from glmform.models.multi_predictor.limit_warnings import collect_limit_warnings, validate_bounded_likelihood
from glmform.models.multi_predictor.problem import MultiPredictorProblem
from glmform.models.multi_predictor.solve import solve_multi_predictor_problem
from glmform.models.multi_predictor.specification import (
    ParameterMap,
    ZeroModel,
    build_likelihood,
    build_parameter_map,
)
from glmform.models.multi_predictor.starts import CategoricalStarts, FormulaStarts, StartGenerator
from glmform.optimize import Block, Solution

MAX_BLOCK_ENTRIES = 2**22
"""The limit on a block's rows times its pairs of predictors."""


@dataclass(kw_only=True)
class MultiPredictorModel(GLM):
    """An ordinal, multinomial, zero-inflated, hurdle, beta, beta-binomial or dispersion model."""

    zero_model: ZeroModel | None = None
    response_warnings: tuple[GLMWarning, ...] = ()

    @property
    def likelihood(self) -> MultiPredictorLikelihood:
        return build_likelihood(self.encoding, self.family, self.link, self.zero_model)

    @property
    def parameter_map(self) -> ParameterMap:
        return build_parameter_map(self.encoding, self.family)

    @property
    def parameter_names(self) -> tuple[str, ...]:
        return self.parameter_map.names

    def build_problem(self) -> MultiPredictorProblem:
        """Return the estimation problem, whose blocks are small enough for the K by K information."""
        likelihood, blocks, settings = self.likelihood, self.positive_weight_blocks, self.settings
        max_rows = max(MAX_BLOCK_ENTRIES // likelihood.predictor_count**2, 1024)
        if max_rows < self.layout.block_rows:
            blocks = blocks.flat_map(partial(_split_block, max_rows))
        totals = self.response_summary.totals
        return MultiPredictorProblem(
            blocks, self.layout, likelihood, self.parameter_map, totals, settings.tol, settings.max_iter
        )

    def fit(self, start: Array | None = None) -> Estimate:
        return self.fit_fixed_effects(start, {})

    def fit_fixed_effects(self, start: Array | None, fixed: Mapping[int, float]) -> MultiPredictorEstimate:
        """Estimate the parameters other than the `fixed` ones, without random effects or penalties."""
        problem = self.build_problem()
        solution = solve_multi_predictor_problem(problem, self._build_start_generator(fixed), fixed, start)
        estimate = MultiPredictorEstimate(
            self.encoding,
            link=self.link,
            solution=solution,
            nobs=problem.totals.observations,
            eta_range=(-math.inf, math.inf),
            covariance=solution.covariance,
            zero_model=self.zero_model,
            **self.collect_scalar_parameters(solution),
        )
        if not fixed:
            validate_bounded_likelihood(self, estimate)
        return estimate

    @np.errstate(all="ignore")
    def collect_scalar_parameters(self, solution: Solution) -> dict[str, Any]:
        """Return the estimate's family and dispersion, with a theta, phi or power that is constant set."""
        mapping, likelihood = self.parameter_map, self.likelihood
        likelihood = likelihood.conditional if isinstance(likelihood, ZeroModelLikelihood) else likelihood
        values, errors = solution.coef.copy(), np.sqrt(solution.covariance.compute_variances())
        if (separation := solution.separation) is not None:
            values[separation.columns], errors[separation.columns] = separation.limits, np.nan
        part = next((part for part in self.encoding.structure.predictors if part.name == "dispersion"), None)
        is_constant = part is not None and part.intercept and not part.variables
        index = mapping.find_parameters("dispersion")[0] if is_constant else None
        value = math.nan if index is None else float(np.exp(values[index]))
        family: Family = self.family
        state: dict[str, Any] = {"dispersion": value if isinstance(likelihood, DispersionLikelihood) else 1.0}
        if isinstance(family, NegativeBinomial) and value > 0:
            family, state["shape_se"] = family.with_shape(value), value * errors[index]
        if isinstance(likelihood, TweediePowerLikelihood):
            family = likelihood.get_family(np.full((3, 1), values[-1]))
            state["shape_se"] = float(likelihood.compute_power_slope(family.power) * errors[-1])
        return state | {"family": family}

    def collect_warnings(self, estimate: Estimate) -> list[GLMWarning]:
        warnings = list(self.response_warnings)
        if isinstance(estimate, MultiPredictorEstimate):
            warnings += collect_limit_warnings(self, estimate)
        return warnings if estimate.converged else [*warnings, build_convergence_warning(self, estimate)]

    def compute_null_deviance(self, estimate: Estimate) -> float:
        null = self.fit_null_model(estimate)
        return math.nan if null is None else null.deviance

    def fit_null_model(self, estimate: Estimate) -> Estimate | None:
        """Return the fit in which every formula has only its intercept and offsets."""
        structure = self.encoding.structure
        structure = replace(structure, predictors=tuple(replace(p, terms=()) for p in structure.predictors))
        null = self.with_encoding(replace(self.encoding, structure=structure).with_terms(()), self.rows)
        try:
            return null.fit_fixed_effects(None, {})
        except GLMError:
            return None

    def compute_log_likelihood(self, estimate: Estimate) -> float:
        return -estimate.deviance / 2

    def fit_restricted(self, fixed: Mapping[int, float], start: Array | None) -> Estimate:
        return self.fit_fixed_effects(start, fixed)

    def _build_start_generator(self, fixed: Mapping[int, float]) -> StartGenerator:
        if isinstance(self.family, CategoricalFamily):
            weights = sum_category_weights(
                self.positive_weight_blocks, len(self.encoding.response_levels or ())
            )
            return CategoricalStarts(self.link, weights, fixed)
        return FormulaStarts(self.family, self.link, self.zero_model, fixed)


def sum_category_weights(blocks: Source[Block], category_count: int) -> Array:
    """Return the total weight of each category of the response."""
    return blocks.map_reduce(
        lambda block: np.bincount(block.response, block.total_weight, category_count), operator.add
    )


def _split_block(max_rows: int, block: Block) -> list[Block]:
    return [block.take(rows) for rows in np.array_split(np.arange(block.size), block.size // max_rows + 1)]
