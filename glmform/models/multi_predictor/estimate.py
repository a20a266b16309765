"""A fitted model with several linear predictors, as plain data."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy import sparse

from glmform.arrays import Array
from glmform.design import Matrix
from glmform.likelihoods.hurdle import HurdleLikelihood
from glmform.likelihoods.multi_predictor import MultiPredictorLikelihood
from glmform.likelihoods.multinomial import MultinomialLikelihood
from glmform.likelihoods.ordinal import OrdinalLikelihood
from glmform.likelihoods.zero_inflated import ZeroInflatedLikelihood
from glmform.linalg import ZERO_TOLERANCE
from glmform.models.distribution import ResponseDistribution, get_sizes
from glmform.models.estimate import Estimate
from glmform.models.multi_predictor.categorical_distributions import (
    MultinomialDistribution,
    OrdinalDistribution,
)
from glmform.models.multi_predictor.distributions import build_mean_distribution
from glmform.models.multi_predictor.nesting import describe_response_model, validate_prior_weights
from glmform.models.multi_predictor.specification import (
    ParameterMap,
    ZeroModel,
    build_likelihood,
    build_parameter_map,
)
from glmform.models.multi_predictor.zero_distributions import HurdleDistribution, ZeroInflatedDistribution
from glmform.models.parameters import ParameterTable
from glmform.models.protocols import Capability, ContrastMatrix
from glmform.optimize import Block, apply_weights, find_nonorthogonal_rows

NEGLIGIBLE_GRADIENT = 1e-15
"""A relative derivative this small is that of a predictor that has reached its limit."""
MEAN_TOLERANCE = 1e-6


@dataclass(eq=False, kw_only=True)
class MultiPredictorEstimate(Estimate):
    """The maximum of a `MultiPredictorLikelihood`. `deviance` is minus twice the log-likelihood.

    Under separation `parameters.values` lie so far along the separating direction that they give the limit.
    """

    zero_model: ZeroModel | None = None

    description: ClassVar[str] = "a model with several linear predictors"
    capabilities: ClassVar[frozenset[Capability]] = frozenset(
        ["covariance", "distribution", "likelihood", "scores"]
    )
    alternatives: ClassVar[dict[Capability, str]] = {
        "plain_glm": "Its formulas assume one linear predictor. Use residuals('quantile'), simulate() or "
        "anova().",
    }

    def __post_init__(self) -> None:
        parameter_map = self.parameter_map
        if len(parameter_map.column_indices) != self.likelihood.predictor_count or (
            ("zero" in parameter_map.predictor_names) != (self.zero_model is not None)
        ):
            raise ValueError("the formulas do not match the family")

    @cached_property
    def likelihood(self) -> MultiPredictorLikelihood:
        return build_likelihood(self.encoding, self.family, self.link, self.zero_model)

    @cached_property
    def parameter_map(self) -> ParameterMap:
        return build_parameter_map(self.encoding, self.family)

    @property
    def parameter_names(self) -> tuple[str, ...]:
        return self.parameter_map.names

    @cached_property
    def parameters(self) -> ParameterTable:
        mapping, values = self.parameter_map, self.solution.coef
        coefficients = mapping.to_matrix(values) + mapping.offsets
        return ParameterTable(
            mapping.names,
            values,
            self.get_estimates(),
            mapping.term_indices,
            mapping.column_indices,
            coefficients,
        )

    @property
    def distribution(self) -> ResponseDistribution:
        return build_distribution(self.likelihood, self.encoding.response_levels or ())

    @property
    def df_test(self) -> float:
        return math.inf if self.df_override is None else self.df_override

    def count_parameters(self) -> float:
        return self.rank

    def validate_response_nesting(self, smaller: Estimate) -> int:
        zero_model = smaller.zero_model if isinstance(smaller, MultiPredictorEstimate) else None
        validate_prior_weights(smaller)
        inner = describe_response_model(smaller, zero_model)
        return describe_response_model(self, self.zero_model).count_boundary_parameters(inner)

    @np.errstate(all="ignore")
    def compute_predictors(self, block: Block, matrix: Matrix, *, is_fitted: bool = False) -> Array:
        """Return the K by n predictors: NaN where the mean depends on what the data do not determine."""
        eta = self.compute_finite_predictors(block, matrix)
        if not self.null_space_sketches:
            return eta
        is_known = np.ones(block.size, dtype=bool)
        for sketch in self.null_space_sketches:
            changes = self._compute_changes(matrix, sketch[:, 0])
            if not (is_fitted and sketch is not self.solution.null_space_sketch):
                is_known &= self._has_same_means(eta, eta + changes / abs(changes).max(axis=0).clip(1e-300))
        if self.separation is not None:
            changes = self._compute_changes(matrix, self.separation.direction)
            if not is_fitted:  # A new row can lie between the fitted rows that tend to opposite limits.
                is_known &= self._has_same_means(eta, eta + self.likelihood.limit_distance * changes)
            limits = np.where(abs(changes) > 1 - MEAN_TOLERANCE, np.copysign(np.inf, changes), eta)
            limits[1:] = eta[1:]
            # Where several predictors diverge together, their finite differences carry the limit.
            eta = np.where(self._has_same_means(eta, limits) & (changes[1:] == 0).all(axis=0), limits, eta)
        return np.where(is_known, eta, np.nan)

    def compute_finite_predictors(self, block: Block, matrix: Matrix) -> Array:
        """Return the K by n predictors at `parameters.values`."""
        eta = matrix.multiply_coefficients(self.parameters.coefficient_matrix)
        if block.offset is not None:
            eta[0] += block.offset
        return eta

    @np.errstate(all="ignore")
    def compute_row_scores(self, block: Block, matrix: Matrix) -> Array:
        likelihood, eta = self.likelihood, self.compute_finite_predictors(block, matrix)
        if not likelihood.depends_on_sizes:
            scores = apply_weights(likelihood.compute_log_density(block.y, eta).score, block.weights)
        else:
            scores = likelihood.compute_log_density(block.y, eta, sizes := get_sizes(block)).score
            scores = scores if block.trials is None else apply_weights(scores / sizes, block.weights)
        return scores if block.weights is None else np.where(block.weights > 0, scores, 0.0)

    def find_estimable_rows(self, contrast_matrix: ContrastMatrix) -> Array:
        """Ignore the parameters of a part that has vanished, such as the inflation, whose gradient is 0."""
        if self.separation is None:
            return super().find_estimable_rows(contrast_matrix)
        entries = sparse.coo_array(contrast_matrix, copy=True)
        sizes = np.bincount(entries.row, abs(entries.data), entries.shape[0])
        is_negligible = abs(entries.data) < NEGLIGIBLE_GRADIENT * sizes[entries.row]
        entries.data[is_negligible & np.isin(entries.col, self.separation.columns)] = 0
        return super().find_estimable_rows(entries.tocsr())

    @np.errstate(all="ignore")
    def is_estimable(self, matrix: Matrix) -> Array:
        is_estimable = np.ones(matrix.dense.shape[1], dtype=bool)
        if not self.null_space_sketches:
            return is_estimable
        parameters, is_relevant = self.parameters, np.ones((self.parameters.predictor_count, 1), dtype=bool)
        if self.distribution.outcomes is None:
            eta = matrix.multiply_coefficients(parameters.coefficient_matrix)
            gradients = abs(self.distribution.compute_mean_gradients(eta)[0])
            is_relevant = ~(gradients < NEGLIGIBLE_GRADIENT * gradients[0])
        for sketch in self.null_space_sketches:
            columns = [parameters.gather_columns(sketch, k) for k in range(parameters.predictor_count)]
            if isinstance(self.likelihood, OrdinalLikelihood):  # Only threshold - x'b is identified.
                columns = [threshold - columns[0] for threshold in columns[1:]]
            for predictor, by_column in enumerate(columns):
                is_estimable &= ~(is_relevant[predictor] & find_nonorthogonal_rows(matrix, by_column))
        return is_estimable

    def _compute_changes(self, matrix: Matrix, direction: Array) -> Array:
        """Return the K by n changes of the predictors along a direction, without rounding errors."""
        coefficients = self.parameter_map.to_matrix(direction)
        changes = matrix.multiply_coefficients(coefficients)
        return np.where(abs(changes) > ZERO_TOLERANCE * matrix.multiply_absolute(coefficients), changes, 0.0)

    def _has_same_means(self, eta: Array, other: Array) -> Array:
        means, other_means = map(self.distribution.compute_means, (eta, other))
        absolute_tolerance = MEAN_TOLERANCE if self.distribution.outcomes else NEGLIGIBLE_GRADIENT
        return np.isclose(means, other_means, MEAN_TOLERANCE, absolute_tolerance).all(axis=0)


def build_distribution(likelihood: MultiPredictorLikelihood, levels: tuple[str, ...]) -> ResponseDistribution:
    """Return the distribution that `likelihood` is the density of. `levels` name any categories."""
    match likelihood:
        case OrdinalLikelihood():
            return OrdinalDistribution(likelihood, levels)
        case MultinomialLikelihood():
            return MultinomialDistribution(likelihood, levels)
        case ZeroInflatedLikelihood():
            return ZeroInflatedDistribution(likelihood)
        case HurdleLikelihood():
            return HurdleDistribution(likelihood)
    return build_mean_distribution(likelihood)
