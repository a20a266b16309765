"""A fitted mixed model as plain data."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from typing import ClassVar, Self

import numpy as np

from glmform.arrays import Array
from glmform.data.frames import Frame
from glmform.design import take_values
from glmform.errors import GLMError
from glmform.formula import Rows
from glmform.formula.bound_expressions import collect_column_names
from glmform.links import Identity
from glmform.models.blocks import RowRange
from glmform.models.estimate import Estimate
from glmform.models.laplace.uncertainty import EffectPrecision
from glmform.models.mixed.design import (
    FactorDesign,
    build_factor_designs,
    list_effect_terms,
    remove_group_variables,
)
from glmform.models.mixed.factors import FactorEstimate, LevelEffects
from glmform.models.mixed.population import build_population_estimate
from glmform.models.nesting import NotNestedError
from glmform.models.protocols import Capability, ContrastMatrix


class _DeferredArray:
    """A dataclass field that also accepts a function, which it calls on first access."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __set__(self, instance: object, value: Array | Callable[[], Array] | None) -> None:
        vars(instance)[self.name] = value

    def __get__(self, instance: object, owner: type) -> Array | None:
        value = None if instance is None else vars(instance)[self.name]
        if callable(value):
            value = vars(instance)[self.name] = value()
        return value


@dataclass(eq=False, kw_only=True)
class MixedEstimate(Estimate):
    """The fixed effects with the random effects' distribution and modes. `deviance` is given the modes."""

    factors: tuple[FactorEstimate, ...]
    log_likelihood: float
    is_reml: bool = False
    quadrature_points: int = 1
    covariance_slopes: Array | None = _DeferredArray()  # type: ignore[assignment]
    """In a linear model, the m by r by r derivatives that `LaplaceFit.compute_covariance_slopes` defines.

    They cost as much as the fit, and only degrees of freedom need them.
    """
    precision: EffectPrecision | None = field(default=None, init=False)
    """The joint precision of the effects of several factors. It is not saved."""

    description: ClassVar[str] = "a model with random effects"
    capabilities: ClassVar[frozenset[Capability]] = frozenset(["covariance", "distribution", "likelihood"])
    alternatives: ClassVar[dict[Capability, str]] = {
        "scores": "Its rows are not independent. Remove the random effects and use robust(cluster=) instead.",
        "plain_glm": "Its formulas assume independent rows. Use residuals('quantile'), simulate() or "
        "anova().",
    }

    def __post_init__(self) -> None:
        count, slopes = self.covariance.root.shape[1], vars(self)["covariance_slopes"]
        counts = [factor.root_sensitivities.shape[-1] for factor in self.factors]
        counts += [factor.levels.sensitivities.shape[-1] for factor in self.factors if factor.levels]
        if [design.term_widths for design in self.designs] != [f.factor.term_widths for f in self.factors]:
            raise ValueError("the random effects do not match the formula")
        if set(counts) - {count} or (isinstance(slopes, np.ndarray) and slopes.shape[1:] != (count, count)):
            raise ValueError("the random effects do not match the covariance of the coefficients")

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"covariance_slopes": self.covariance_slopes}

    @cached_property
    def designs(self) -> list[FactorDesign]:
        return build_factor_designs(self.encoding)

    @property
    def variance_count(self) -> int:
        """The number of variances and correlations."""
        return sum(
            width * (width + 1) // 2 for estimate in self.factors for width in estimate.factor.term_widths
        )

    @property
    def has_satterthwaite_df(self) -> bool:
        return vars(self)["covariance_slopes"] is not None

    def count_parameters(self) -> float:
        return super().count_parameters() + self.variance_count

    @property
    def df_residual(self) -> float:
        return self.nobs - round(self.count_parameters())

    def build_population_model(self) -> Estimate:
        if not self.factors or isinstance(self.distribution.link, Identity):
            return self
        return build_population_estimate(self, self.designs, self.factors)

    def validate_nesting(self, smaller: Estimate) -> None:
        """Require each random-effect term of `smaller` to be part of one term of this model."""
        if not (smaller.has_capability("plain_glm") or isinstance(self, type(smaller))):
            raise NotNestedError(f"{smaller.description} is no special case of {self.description}.")
        self.validate_response_nesting(smaller)
        if smaller.firth:
            raise GLMError("only one has method='firth'. Fit both by the same method.")
        own_terms = list_effect_terms(self.encoding)
        for grouping, names in list_effect_terms(smaller.encoding):
            if not any(grouping == other and names <= others for other, others in own_terms):
                raise NotNestedError(
                    f"only the smaller has a term with the random effects {', '.join(sorted(names))} "
                    f"of {':'.join(sorted(grouping))}."
                )

    def count_boundary_parameters(self, smaller: Estimate) -> int:
        """Add the variances that `smaller` fixes at 0. Their covariances are not on a bound."""
        own_count, other_count = (
            sum(len(names) for _, names in list_effect_terms(estimate.encoding))
            for estimate in (self, smaller)
        )
        return super().count_boundary_parameters(smaller) + own_count - other_count

    @np.errstate(all="ignore")
    def compute_degrees_of_freedom(self, contrast_matrix: ContrastMatrix) -> Array | float:
        """Return Satterthwaite's 2 v^2 / Var(v) for each row's variance v (Kuznetsova et al. 2017)."""
        if self.covariance_slopes is None:
            return self.df_test
        return self._compute_satterthwaite(contrast_matrix @ self.covariance.root, self.covariance_slopes)

    def compute_joint_degrees_of_freedom(self, contrast_matrix: ContrastMatrix) -> float:
        """Match the mean of F to that of uncorrelated squared t statistics (Fai and Cornelius 1996)."""
        if self.covariance_slopes is None:
            return self.df_test
        _, singular_values, directions = np.linalg.svd(
            contrast_matrix @ self.covariance.root, full_matrices=False
        )
        directions = directions[singular_values > 1e-12 * singular_values.max(initial=0)]
        if not len(directions):
            return math.nan
        df = self._compute_satterthwaite(directions, self.covariance_slopes)
        return float(df.min() if (df <= 2).any() else 2 + len(df) / (1 / (df - 2)).sum())

    @staticmethod
    def _compute_satterthwaite(roots: Array, slopes: Array) -> Array:
        squared_gradients = sum(np.einsum("nr,nr->n", roots @ slope, roots) ** 2 for slope in slopes)
        df = 2 * np.einsum("nr,nr->n", roots, roots) ** 2 / squared_gradients
        return np.where(roots.any(axis=1), df, math.inf)

    @cached_property
    def _group_variables(self) -> list[int]:
        return sorted({index for design in self.designs for index in design.variables})

    @property
    def group_columns(self) -> tuple[str, ...]:
        if not self.factors:
            return ()
        names = collect_column_names([self.encoding.parts[index] for index in self._group_variables])
        return names or tuple(design.grouping.label for design in self.designs)

    def omit_groups(self) -> Self:
        """Return the estimate without the groups' labels and effects."""
        factors = tuple(replace(factor, levels=None) for factor in self.factors)
        return replace(self, encoding=remove_group_variables(self.encoding), factors=factors)

    def get_levels(self) -> list[LevelEffects]:
        """Return each factor's levels, or raise a `GLMError` if they were not saved."""
        if any(factor.levels is None for factor in self.factors):
            raise GLMError(
                "The model was saved with groups=False, so it has no group labels or conditional modes. "
                "Predict with random_effects=False, or save it again with groups=True."
            )
        return [factor.levels for factor in self.factors if factor.levels is not None]

    def add_group_effects(self, rows: Rows, frame: Frame | None = None) -> Rows:
        """Add Z b to the offset. A new level has the effect 0, and a row with a missing value gets NaN."""
        levels, values = self.get_levels(), rows.values
        offset = np.zeros(rows.size) if rows.offset is None else rows.offset.astype(float)
        if frame is not None:
            values, is_missing = self.encoding.encode_variables(frame, self._group_variables, rows)
            offset[is_missing] = np.nan
        for design, effects in zip(self.designs, levels, strict=True):
            codes = effects.index.compute_codes(values)
            for modes, column in zip(effects.modes, design.build_columns(values, rows.size), strict=True):
                by_row = np.append(modes, 0.0).take(codes)
                offset += by_row if column is None else by_row * column
        return replace(rows, values=values, offset=offset)

    def compute_conditional_variances(
        self, jacobian: ContrastMatrix, group_slopes: Array, rows: RowRange
    ) -> Array:
        """Return the variance of the prediction error. A new level contributes its whole variance."""
        values = [take_values(variable, slice(rows.start, rows.stop)) for variable in rows.rows.values]
        roots, variances = jacobian @ self.covariance.root, np.zeros(len(group_slopes))
        codes = [effects.index.compute_codes(values) for effects in self.get_levels()]
        columns = [design.build_matrix(values, len(group_slopes)) * group_slopes for design in self.designs]
        for factor, effects, code, z in zip(self.factors, self.get_levels(), codes, columns, strict=True):
            roots += np.einsum("kn,knr->nr", z * (code >= 0), effects.sensitivities.take(code, axis=1))
            covariances = np.where(
                code >= 0, effects.covariances.take(code, axis=2), factor.covariance[..., None]
            )
            variances += np.einsum("in,ijn,jn->n", z, covariances, z)
        for a, b in combinations(range(len(self.factors)), 2):
            if not (is_known := (codes[a] >= 0) & (codes[b] >= 0)).any() or not self.factors[a].root.any():
                continue
            if self.precision is None:
                raise GLMError(
                    "A saved model does not hold the covariances between the effects of different grouping "
                    "factors. Omit se and interval, pass random_effects=False, or keep the fit with pickle."
                )
            cross = self.precision.compute_cross_covariances((a, b), codes[a][is_known], codes[b][is_known])
            variances[is_known] += 2 * np.einsum(
                "in,ijn,jn->n", columns[a][:, is_known], cross, columns[b][:, is_known]
            )
        variances[np.isnan(np.asarray(rows.slice_column(rows.rows.offset)))] = np.nan
        return variances + np.einsum("nr,nr->n", roots, roots)
