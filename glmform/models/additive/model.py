"""A model with smooths on its rows."""

import math
import operator
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import zip_longest
from typing import Any, ClassVar, cast

import numpy as np

from glmform.arrays import Array
from glmform.errors import DataError, GLMError
from glmform.linalg import Covariance
from glmform.models.additive.basis_check import find_small_bases
from glmform.models.additive.estimate import AdditiveEstimate
from glmform.models.additive.uncertainty import (
    compute_conditional_log_likelihood,
    compute_edf_correction,
    compute_posterior,
)
from glmform.models.estimate import Estimate
from glmform.models.laplace import FamilyLaplaceLikelihood, LaplaceFit, LaplaceLikelihood, SmoothPenalty
from glmform.models.laplace.uncertainty import JointRoot
from glmform.models.likelihood import compute_log_likelihood
from glmform.models.mixed import MixedEstimate, MixedModel
from glmform.models.protocols import RestrictedFit
from glmform.models.residuals import compute_residuals
from glmform.optimize import Block
from glmform.optimize.warm_start import build_warm_start_problem
from glmform.threads import limit_blas_threads

# The accuracy of starting values, in the sample's standard errors.
SAMPLE_TOLERANCE = 1.0


@dataclass(kw_only=True)
class AdditiveModel(MixedModel):
    """A model whose first predictor has smooths, and zero or more random-effect terms."""

    _start_lambdas: tuple[Array, ...] = field(default=(), init=False, repr=False)
    """Each smooth's smoothing parameters in `fit_sample`."""

    estimate_class: ClassVar[type[MixedEstimate]] = AdditiveEstimate

    @property
    def is_reml_default(self) -> bool:
        return True

    def fit_without_effects(self, start: Array | None, fixed: Mapping[int, float]) -> Estimate:
        """Return the fit to a sample of the rows if that is valid, or else of the unpenalized columns."""
        return (start is None and not fixed and self.fit_sample()) or self._fit_null_space(start, fixed)

    def fit_sample(self) -> Estimate | None:
        """Fit a sample of large data. Unless it is aliased or separated, neither are all the rows."""
        problem = self.build_irls_problem()
        if self.group_indices or problem.domain.finite_bounds:
            return None
        if (sample := build_warm_start_problem(problem)) is None:
            return None
        summary = self.response_summary._replace(totals=sample.totals)
        settings = self.settings._replace(tol=SAMPLE_TOLERANCE)
        model = replace(
            self, positive_weight_blocks=sample.blocks, response_summary=summary, settings=settings
        )
        with suppress(GLMError):
            base = model.fit_without_effects(None, {})
            fit = base.solution.is_regular and model._maximize_likelihood(base, {}, self.is_reml, None)
            if fit and fit.converged:
                self._start_lambdas = _split_smoothing_parameters(fit)
                solution = replace(base.solution, coef=fit.coefficients[:, 0])
                return replace(base, solution=solution, nobs=problem.totals.observations)
        return None

    def _fit_null_space(self, start: Array | None, fixed: Mapping[int, float]) -> Estimate:
        """Fit the unpenalized columns, which alone can be aliased or separated."""
        indices = {name: index for index, name in enumerate(self.parameter_names)}
        columns = [
            column for smooth in self.encoding.smooths for column in smooth.columns[smooth.is_penalized]
        ]
        held = {indices[self.encoding.column_names[column]]: 0.0 for column in columns}
        base = super().fit_without_effects(start, held | dict(fixed))
        if base.df_residual <= 0 and not base.family.fixed_dispersion:
            raise DataError(f"The model has {base.rank} unpenalised coefficients for only {base.nobs} rows.")
        return replace(base, solution=replace(base.solution, rank=base.rank + len(held.keys() - fixed)))

    def get_penalties(self, fixed: Mapping[int, float]) -> Sequence[SmoothPenalty]:
        penalties = []
        for smooth, start in zip_longest(self.encoding.smooths, self._start_lambdas):
            mask = smooth.is_penalized
            matrices = tuple(matrix[np.ix_(mask, mask)] for matrix in smooth.build_penalties())
            penalties.append(SmoothPenalty(smooth.columns[mask], matrices, start))
        return penalties

    def compute_joint_root(self, fit: LaplaceFit) -> JointRoot:
        return fit.compute_joint_root(is_marginal=False)

    def compute_log_likelihood(self, estimate: Estimate) -> float:
        """Return the log-likelihood at the estimated smooths, which is comparable with a plain GLM's."""
        if not isinstance(estimate, AdditiveEstimate):
            return super().compute_log_likelihood(estimate)
        if self._has_pearson_dispersion(estimate):
            return compute_log_likelihood(self, estimate)
        return estimate.conditional_log_likelihood

    def refit_maximum_likelihood(self, estimate: Estimate) -> Estimate:
        """Only the variances of random effects make `compute_log_likelihood` depend on the method."""
        return super().refit_maximum_likelihood(estimate) if self.group_indices else estimate

    def refit_restricted(
        self, estimate: Estimate, fixed: Mapping[int, float], start: Array | None = None
    ) -> RestrictedFit:
        raise GLMError("A model with smooths has no profile likelihood. Use Wald's method.")

    def _fit_by_method(self, is_reml: bool, start: Array | None = None) -> MixedEstimate:
        estimate, fit = cast(AdditiveEstimate, super()._fit_by_method(is_reml, start)), self._fits[is_reml]
        if fit is None:
            return estimate
        precision, likelihood = estimate.precision, fit.problem.likelihood
        is_observed = self.group_indices or estimate.family.is_canonical(self.link)
        if isinstance(likelihood, FamilyLaplaceLikelihood) and not is_observed:
            likelihood = replace(likelihood, is_observed=False)  # Fisher's weights, as in a plain GLM.
        with limit_blas_threads():
            estimate = replace(estimate, **self._collect_smooth_fields(estimate, fit, likelihood))
            _validate_residual_df(estimate)
            if self._has_pearson_dispersion(estimate):
                estimate = self._apply_pearson_dispersion(estimate)
            evaluate_rows = partial(likelihood.compute_row_derivatives, auxiliary=fit.auxiliary)
            if labels := find_small_bases(self.add_group_effects(estimate), estimate, evaluate_rows):
                estimate.notes += (
                    f"The basis dimension k may be too small for {', '.join(labels)}: the residuals vary "
                    "with the covariates more than the smooth does. Double k, and see whether edf grows.",
                )
        estimate.precision = precision
        return estimate

    def _collect_smooth_fields(
        self, estimate: AdditiveEstimate, fit: LaplaceFit, likelihood: LaplaceLikelihood
    ) -> dict[str, Any]:
        posterior, smooths = compute_posterior(fit, likelihood), self.encoding.smooths
        state: dict[str, Any] = {
            "smoothing_parameters": _split_smoothing_parameters(fit),
            "information": tuple(posterior.information[np.ix_(s.columns, s.columns)] for s in smooths),
            "effect_edf": sum(posterior.effect_degrees_of_freedom, 0.0),
            "edf_correction": compute_edf_correction(fit),
            "conditional_log_likelihood": (
                math.nan if math.isnan(estimate.log_likelihood) else compute_conditional_log_likelihood(fit)
            ),
        }
        if likelihood is not fit.problem.likelihood:
            state["covariance"] = covariance = Covariance.from_root(posterior.root)
            state["solution"] = replace(
                estimate.solution, covariance=covariance.scale_by(1 / estimate.dispersion)
            )
        return state

    def _has_pearson_dispersion(self, estimate: Estimate) -> bool:
        is_plain = not self.group_indices and estimate.parameters.predictor_count == 1
        return is_plain and not estimate.family.fixed_dispersion

    def _apply_pearson_dispersion(self, estimate: AdditiveEstimate) -> AdditiveEstimate:
        """Replace the criterion's dispersion by X^2 / (n - edf), at the same ratio of penalty to deviance."""
        predictor, family, link = estimate.predictor, estimate.family, estimate.link

        @np.errstate(all="ignore")
        def sum_squares(block: Block) -> float:
            residuals = compute_residuals("pearson", block, predictor.compute_fitted_eta(block), family, link)
            return float(
                residuals @ (residuals if block.frequencies is None else residuals * block.frequencies)
            )

        is_deviance = family.has_constant_variance
        pearson = (
            estimate.deviance
            if is_deviance
            else self.positive_weight_blocks.map_reduce(sum_squares, operator.add)
        )
        ratio = pearson / estimate.df_residual / estimate.dispersion
        return replace(
            estimate,
            solution=replace(estimate.solution, pearson=pearson),
            dispersion=estimate.dispersion * ratio,
            covariance=estimate.covariance.scale_by(ratio),
            smoothing_parameters=tuple(weights / ratio for weights in estimate.smoothing_parameters),
            information=tuple(information / ratio for information in estimate.information),
            df_override=None,
        )


def _validate_residual_df(estimate: AdditiveEstimate) -> None:
    """Reject smooths that interpolate the rows, because the dispersion then tends to 0."""
    if not estimate.family.fixed_dispersion and estimate.rank > estimate.nobs and estimate.df_residual < 1:
        raise DataError(
            f"The model has {estimate.rank} coefficients for {estimate.nobs} rows, and its smooths "
            "interpolate them, so the dispersion cannot be estimated. Reduce k, as in s(x, k = 4)."
        )


def _split_smoothing_parameters(fit: LaplaceFit) -> tuple[Array, ...]:
    ends = np.cumsum([len(penalty.matrices) for penalty in fit.problem.penalties], dtype=int)
    return tuple(np.split(fit.smoothing_parameters, ends)[:-1])
