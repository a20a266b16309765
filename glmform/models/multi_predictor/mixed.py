"""Random effects in the first of several linear predictors."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, cast

import numpy as np

from glmform.arrays import Array
from glmform.data.sources import with_execution_context
from glmform.errors import GLMError
from glmform.families import Multinomial
from glmform.likelihoods.multi_predictor import MIN_DIVERGED_PREDICTOR, MultiPredictorLikelihood
from glmform.likelihoods.ordinal import OrdinalLikelihood
from glmform.models.estimate import Estimate
from glmform.models.laplace import LaplaceFit, LaplaceLikelihood
from glmform.models.laplace.likelihood import RowDerivatives
from glmform.models.mixed import MixedEstimate, MixedModel
from glmform.models.multi_predictor.derivatives import compute_deviance
from glmform.models.multi_predictor.estimate import MultiPredictorEstimate
from glmform.models.multi_predictor.limit_warnings import compute_predictor_ranges
from glmform.models.multi_predictor.limits import find_recession_cone
from glmform.models.multi_predictor.model import MultiPredictorModel
from glmform.models.multi_predictor.problem import split_row_weights
from glmform.models.multi_predictor.solve import DEVIANCE_TOLERANCE
from glmform.optimize import Block, Solution, apply_weights
from glmform.optimize.separation_signs import describe_separation


@dataclass
class MultiPredictorLaplaceLikelihood(LaplaceLikelihood):
    """The weighted rows of a `MultiPredictorLikelihood`, which has no auxiliary parameter."""

    likelihood: MultiPredictorLikelihood

    def __post_init__(self) -> None:
        self.is_shift_invariant = isinstance(self.likelihood, OrdinalLikelihood)

    def compute_row_derivatives(self, block: Block, eta: Array, auxiliary: Array) -> RowDerivatives:
        sizes, weights = split_row_weights(self.likelihood, block)
        terms = self.likelihood.compute_log_density(block.y, eta, sizes).to_row_terms()
        return RowDerivatives(*(apply_weights(values, weights) for values in terms[:3]))


@dataclass(eq=False, kw_only=True)
class MixedMultiPredictorEstimate(MixedEstimate, MultiPredictorEstimate):
    """A fitted model with several linear predictors and random effects."""

    capabilities = MixedEstimate.capabilities

    def __post_init__(self) -> None:
        MixedEstimate.__post_init__(self)
        MultiPredictorEstimate.__post_init__(self)


@dataclass(kw_only=True)
class MixedMultiPredictorModel(MixedModel, MultiPredictorModel):
    """The Laplace criterion, started from the fit without random effects."""

    estimate_class: ClassVar[type[MixedEstimate]] = MixedMultiPredictorEstimate

    @property
    def is_linear(self) -> bool:
        return False

    def validate_model(self) -> None:
        if isinstance(self.family, Multinomial):
            raise GLMError(
                "A multinomial model cannot have random effects or smooths, because it has a predictor for "
                "each category. Use robust(cluster=) or a regression spline, or family='ordinal' for "
                "ordered categories."
            )
        super().validate_model()

    def fit_without_effects(self, start: Array | None, fixed: Mapping[int, float]) -> Estimate:
        return self.fit_fixed_effects(start, fixed)

    def build_likelihood(self, base: Estimate) -> LaplaceLikelihood:
        return MultiPredictorLaplaceLikelihood(self.likelihood)

    def collect_estimate_fields(self, fit: LaplaceFit) -> dict[str, Any]:
        return {"dispersion": 1.0}

    def restrict_separated_columns(self, base: Estimate, masks: list[Array]) -> list[Array]:
        """Hold one parameter for each separating direction. In `base` those have no variance."""
        is_free = base.has_estimate | base.covariance.root.any(axis=1)
        return [
            mask & is_free[indices]
            for mask, indices in zip(masks, base.parameters.column_indices, strict=True)
        ]

    def _fit_by_method(self, is_reml: bool, start: Array | None = None) -> MixedEstimate:
        estimate = cast(MixedMultiPredictorEstimate, super()._fit_by_method(is_reml, start))
        solution, precision = self._move_to_limit(estimate), estimate.precision
        estimate = replace(estimate, solution=solution, **self.collect_scalar_parameters(solution))
        estimate.precision = precision
        return estimate

    @with_execution_context
    @np.errstate(all="ignore")
    def _move_to_limit(self, estimate: MixedMultiPredictorEstimate) -> Solution:
        """Find a limit that the random effects or smooths cause, as when they explain the excess zeros.

        The Laplace criterion has then reached its supremum, so the other estimates are the limiting ones.
        """
        solution, mapping = estimate.solution, estimate.parameter_map
        is_further = np.isin(mapping.predictor_names, ("zero", "dispersion", "power"))
        magnitudes = abs(np.array(compute_predictor_ranges(self, estimate))[:, is_further])
        if not (estimate.converged and (magnitudes > MIN_DIVERGED_PREDICTOR).any()):
            return solution
        free = ~estimate.aliased
        for smooth in self.encoding.smooths:
            free[mapping.column_indices[0, smooth.columns[smooth.is_penalized]]] = False
        problem = replace(
            self.build_problem(), blocks=self.add_group_effects(estimate).positive_weight_blocks
        )
        cone = find_recession_cone(problem, free, solution.coef)
        if cone is None:
            return solution
        limit = solution.coef + problem.likelihood.limit_distance * cone.direction
        increase = compute_deviance(problem, limit) - compute_deviance(problem, solution.coef)
        if not increase < DEVIANCE_TOLERANCE * problem.mean_weight:
            return solution
        return replace(solution, coef=limit, separation=describe_separation(cone))
