"""A model with random effects on its rows. Subclasses supply other likelihoods and penalties."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from glmform.arrays import Array
from glmform.data.sources import Source
from glmform.errors import DataError, GLMError, GLMWarning
from glmform.models.blocks import split_row_ranges
from glmform.models.estimate import Estimate
from glmform.models.fitting import fit_with_family
from glmform.models.glm import GLM
from glmform.models.groups import GroupIndex
from glmform.models.laplace import (
    FamilyLaplaceLikelihood,
    GroupedBlock,
    GroupingFactor,
    LaplaceFit,
    LaplaceLikelihood,
    LaplaceProblem,
    SmoothPenalty,
    fit_laplace,
)
from glmform.models.laplace.uncertainty import JointRoot
from glmform.models.mixed.design import (
    build_factor_designs,
    build_grouped_block,
    select_rows,
    validate_factor,
)
from glmform.models.mixed.estimate import MixedEstimate
from glmform.models.mixed.factors import build_factor_estimates, build_zero_variance_estimate
from glmform.models.mixed.warnings import collect_variance_warnings
from glmform.models.model import Model
from glmform.models.protocols import RestrictedFit
from glmform.optimize import (
    Block,
    Covariance,
    InvalidStartError,
    Iteration,
    find_nonorthogonal_rows,
    find_rank,
    select_start,
)

MAX_BLOCK_ROWS = 2**19
# Residuals smaller than this, relative to the response, are rounding errors.
EXACT_FIT_TOLERANCE = 1e-14


@dataclass(kw_only=True)
class MixedModel(GLM):
    """A model whose first predictor has zero or more random-effect terms."""

    group_indices: tuple[GroupIndex, ...]
    is_reml: bool
    quadrature_points: int = 1
    _fits: dict[bool, LaplaceFit | None] = field(default_factory=dict, init=False, repr=False)
    """The unrestricted fits by `is_reml`, from which refits start."""

    estimate_class: ClassVar[type[MixedEstimate]] = MixedEstimate

    @classmethod
    def from_options(cls, model: Model, method: str | None, quadrature_points: int, **state: Any) -> Self:
        """Index the grouping factors of `model`, and check that the data identify their variances."""
        designs = build_factor_designs(model.encoding)
        indices = tuple(GroupIndex.from_rows(design.grouping, model.rows) for design in designs)
        mixed = cls.from_model(
            model, group_indices=indices, is_reml=False, quadrature_points=quadrature_points, **state
        )
        mixed.is_reml = mixed.is_reml_default if method is None else method == "reml"
        mixed.validate_model()
        return mixed

    @property
    def is_linear(self) -> bool:
        """Whether the model is Gaussian with the identity link and one dispersion."""
        return self.family.name == "gaussian" and self.link.name == "identity"

    @property
    def is_reml_default(self) -> bool:
        return self.is_linear

    @property
    def factors(self) -> tuple[GroupingFactor, ...]:
        pairs = zip(build_factor_designs(self.encoding), self.group_indices, strict=True)
        return tuple(GroupingFactor(d.grouping.label, index.level_count, d.term_widths) for d, index in pairs)

    def validate_model(self) -> None:
        if self.group_indices and not self.family.has_likelihood:
            raise GLMError(
                f"Random effects need a likelihood, which the {self.family.name} family does not have. For "
                "overdispersion use family='negative_binomial' or 'beta_binomial', or add a random intercept "
                "with a level for each row."
            )
        nobs, is_gaussian = self.response_summary.totals.observations, self.family.name == "gaussian"
        for design, factor in zip(build_factor_designs(self.encoding), self.factors, strict=True):
            validate_factor(design, factor, nobs, is_gaussian)

    # The extension points.

    def fit_without_effects(self, start: Array | None, fixed: Mapping[int, float]) -> Estimate:
        """Return the fit that gives the starting values, the aliased parameters and the separation."""
        family = self.build_initial_family()
        if start is not None and not fixed:
            start = select_start(self.build_irls_problem(family), start)
        return fit_with_family(self, family, start, fixed or None)

    def build_likelihood(self, base: Estimate) -> LaplaceLikelihood:
        totals = self.response_summary.totals
        scale = max(abs(totals.minimum), abs(totals.maximum)) ** 2 * totals.total_weight / totals.observations
        if not base.dispersion > EXACT_FIT_TOLERANCE**2 * scale * self.is_linear:
            raise DataError("The fixed effects fit the response exactly, so no variance can be estimated.")
        return FamilyLaplaceLikelihood(self.family, self.link, totals.mean, base.dispersion)

    def get_penalties(self, fixed: Mapping[int, float]) -> Sequence[SmoothPenalty]:
        return ()

    def compute_joint_root(self, fit: LaplaceFit) -> JointRoot:
        """Return the root of the covariance to report."""
        return fit.compute_joint_root(is_marginal=not self.is_linear)

    def collect_estimate_fields(self, fit: LaplaceFit) -> dict[str, Any]:
        """Return the estimate's fields that depend on the likelihood."""
        likelihood = fit.problem.likelihood
        if not isinstance(likelihood, FamilyLaplaceLikelihood):
            return {}
        family, dispersion = likelihood.get_family(fit.auxiliary), likelihood.get_dispersion(fit.auxiliary)
        state = {
            "family": family,
            "dispersion": dispersion,
            "df_override": None if self.is_linear else math.inf,
        }
        if family.maximises_dispersion:
            state["ml_dispersion"] = dispersion
        if likelihood.shape is not None:
            state["shape_se"] = fit.compute_auxiliary_errors()[0] * abs(
                likelihood.shape.rate(fit.auxiliary[0])
            )
        if self.is_linear and not fit.problem.penalties:
            state["covariance_slopes"] = fit.compute_covariance_slopes
        return state

    # The model protocol.

    def fit(self, start: Array | None = None) -> MixedEstimate:
        return self._fit_by_method(self.is_reml, start)

    def refit_maximum_likelihood(self, estimate: Estimate) -> Estimate:
        return (
            self._fit_by_method(False)
            if isinstance(estimate, MixedEstimate) and estimate.is_reml
            else estimate
        )

    def refit_restricted(
        self, estimate: Estimate, fixed: Mapping[int, float], start: Array | None = None
    ) -> RestrictedFit:
        if self.response_summary.has_fractions:
            raise GLMError(
                "Counts that are not whole numbers have no likelihood. Use Wald tests and intervals."
            )
        try:
            base = self.fit_without_effects(start, fixed)
        except InvalidStartError:
            return RestrictedFit(estimate.parameters.values, -math.inf, estimate.rank - len(fixed), True)
        try:
            fit = self._maximize_likelihood(
                base, fixed, False, None if estimate.has_separation else self._get_previous()
            )
        except InvalidStartError:
            return RestrictedFit(base.parameters.values, math.nan, base.rank, False)
        if fit is None:
            return RestrictedFit(base.parameters.values, 0.0, base.rank, True)
        return RestrictedFit(_get_values(base, fit), self._get_log_likelihood(fit), base.rank, fit.converged)

    def compute_log_likelihood(self, estimate: Estimate) -> float:
        return (
            estimate.log_likelihood
            if isinstance(estimate, MixedEstimate)
            else super().compute_log_likelihood(estimate)
        )

    def collect_warnings(self, estimate: Estimate) -> list[GLMWarning]:
        warnings, fit = super().collect_warnings(estimate), self._fits.get(self.is_reml)
        if not isinstance(estimate, MixedEstimate) or fit is None:
            return warnings
        return warnings + collect_variance_warnings(self, estimate, fit)

    def get_laplace_fit(self, is_reml: bool) -> LaplaceFit | None:
        """Return the unrestricted fit, which is computed once; None if every row is separated."""
        if is_reml not in self._fits:
            self._fits[is_reml] = self._maximize_likelihood(
                self.fit_without_effects(None, {}), {}, is_reml, None
            )
        return self._fits[is_reml]

    def _get_previous(self) -> LaplaceFit | None:
        return self._fits.get(False) or self._fits.get(True)

    def _get_log_likelihood(self, fit: LaplaceFit) -> float:
        has_likelihood = self.family.has_likelihood and not self.response_summary.has_fractions
        return float(fit.log_likelihood) if has_likelihood else math.nan

    def _fit_by_method(self, is_reml: bool, start: Array | None = None) -> MixedEstimate:
        base = self.fit_without_effects(start, {})
        fit = self._fits[is_reml] = self._maximize_likelihood(base, {}, is_reml, None)
        state = base.collect_fields()
        state |= {"is_reml": is_reml, "quadrature_points": self.quadrature_points}
        if fit is None:
            count, pairs = base.covariance.root.shape[1], zip(self.factors, self.group_indices, strict=True)
            factors = tuple(build_zero_variance_estimate(factor, index, count) for factor, index in pairs)
            return self.estimate_class(**state, factors=factors, log_likelihood=0.0)
        state |= self.collect_estimate_fields(fit)
        joint, indices = self.compute_joint_root(fit), base.parameters.column_indices.ravel()
        root = np.zeros((len(base.parameters.values), joint.coefficients.shape[1]))
        root[indices[indices >= 0]] = joint.coefficients[indices >= 0]
        covariance = Covariance.from_root(root).scale_by(1 / state["dispersion"])
        state["covariance"] = covariance.scale_by(state["dispersion"])
        state["solution"] = replace(
            base.solution,
            coef=_get_values(base, fit),
            deviance=fit.deviance * state["dispersion"],
            pearson=math.nan,
            covariance=covariance,
            converged=fit.converged,
            history=[Iteration(*row) for row in fit.search.history],
            on_boundary=False,
            finite_bounds=(),
        )
        factors = build_factor_estimates(fit, joint, self.group_indices)
        estimate = self.estimate_class(**state, factors=factors, log_likelihood=self._get_log_likelihood(fit))
        estimate.precision = fit.build_effect_precision() if len(factors) > 1 else None
        return estimate

    def _maximize_likelihood(
        self, base: Estimate, fixed: Mapping[int, float], is_reml: bool, previous: LaplaceFit | None
    ) -> LaplaceFit | None:
        """Fit the rows that `base` does not separate, or return None if there are none."""
        parameters, is_free = base.parameters, ~base.aliased
        is_free[list(fixed)] = False
        masks = [(indices >= 0) & is_free[indices] for indices in parameters.column_indices]
        blocks = self._build_grouped_blocks()
        if base.separation is not None and len(masks) == 1:
            if base.separation.rows >= self.response_summary.totals.rows:
                return None
            blocks, previous = blocks.map(partial(_drop_separated_rows, base.separation.probes)), None
            masks[0][find_rank(blocks.map(_get_block), self.layout, masks[0])[0].aliased] = False
        elif base.separation is not None:
            masks = self.restrict_separated_columns(base, masks)
        start = parameters.coefficient_matrix.copy()
        if base.on_boundary and self.encoding.formula.intercept and not fixed:
            start /= 2  # The search for the modes must begin inside the mean's domain.
            start[0] += self.link(np.array([self.response_summary.totals.mean])) / 2
        problem = LaplaceProblem(
            blocks,
            self.layout,
            self.build_likelihood(base),
            list(map(np.flatnonzero, masks)),
            self.factors,
            self.get_penalties(fixed),
            is_reml,
            self.quadrature_points,
            self.settings.tol,
            self.settings.max_iter,
        )
        return fit_laplace(problem, start, previous)

    def restrict_separated_columns(self, base: Estimate, masks: list[Array]) -> list[Array]:
        """Return each predictor's free columns under separation with K > 1. The others are held."""
        pairs = zip(masks, base.parameters.column_indices, strict=True)
        return [mask & base.has_estimate[indices] for mask, indices in pairs]

    def _build_grouped_blocks(self) -> Source[GroupedBlock]:
        if not self.group_indices:
            return self.positive_weight_blocks.map(GroupedBlock)
        # A block's sums have an entry for each level and each pair of levels, so blocks grow with those.
        counts = sorted(index.level_count for index in self.group_indices)
        pair_count = min(math.prod(counts[-2:]), self.response_summary.totals.rows)
        min_rows = min(max(counts[-1], pair_count // 8), MAX_BLOCK_ROWS)
        ranges = split_row_ranges(self.rows, self.layout, min_rows)
        return ranges.map(
            partial(build_grouped_block, self.layout, build_factor_designs(self.encoding), self.group_indices)
        )


def _get_values(base: Estimate, fit: LaplaceFit) -> Array:
    """Return the coefficients of `fit` in the order of the parameters of `base`."""
    values, indices = base.parameters.values.copy(), base.parameters.column_indices
    values[indices[indices >= 0]] = fit.coefficients.T[indices >= 0]
    return values


def _get_block(grouped: GroupedBlock) -> Block:
    return grouped.block


def _drop_separated_rows(sketch: Array, grouped: GroupedBlock) -> GroupedBlock:
    return select_rows(
        grouped, np.flatnonzero(~find_nonorthogonal_rows(grouped.block.matrix.materialize_block(), sketch))
    )
