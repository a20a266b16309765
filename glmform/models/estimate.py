"""A fitted model as plain data: everything that reports and predictions need, without the rows."""

import math
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, ClassVar, Self, cast

import numpy as np
from scipy import sparse, special

from glmform.arrays import Array
from glmform.data.frames import Frame
from glmform.design import Matrix
from glmform.errors import GLMError
from glmform.families import Family
from glmform.formula import Encoding, Rows
from glmform.linalg import ZERO_TOLERANCE
from glmform.links import Link
from glmform.models.blocks import RowRange
from glmform.models.distribution import ResponseDistribution
from glmform.models.family_distribution import FamilyDistribution
from glmform.models.nesting import (
    NotNestedError,
    is_limiting_family,
    validate_family_nesting,
    validate_structure_nesting,
)
from glmform.models.parameters import ParameterTable
from glmform.models.predictor import Predictor
from glmform.models.protocols import Capability, ContrastMatrix
from glmform.optimize import Block, Covariance, Iteration, Separation, Solution, find_nonorthogonal_rows


@dataclass(eq=False)
class Estimate:
    """The `FittedModel` of a plain GLM. Another model class extends it with its own state."""

    encoding: Encoding
    family: Family
    """With any auxiliary parameter set to its estimate."""
    link: Link
    solution: Solution
    nobs: int
    eta_range: tuple[float, float]
    dispersion: float
    covariance: Covariance
    """Of the parameters: the dispersion times the inverse information, or a sandwich."""
    firth: bool = False
    robust: str | None = None
    """The name of the sandwich covariance, if `covariance` is one."""
    shape_se: float = math.nan
    """The standard error of the family's auxiliary parameter, where that was estimated."""
    df_override: float | None = field(default=None, kw_only=True)
    """The denominator degrees of freedom of t and F statistics, if not `df_residual`."""
    cluster_count: int | None = field(default=None, kw_only=True)
    """Under a clustered sandwich, the number of clusters in its smallest dimension."""
    boundary_statistics: Array | None = field(default=None, kw_only=True)
    """In a saved boundary fit, the signed root of each parameter's likelihood ratio, for the summary."""
    null_intercepts: Array | None = field(default=None, kw_only=True)
    """In a saved fit, the K predictors of the null model at zero offsets, for `evaluate`."""
    ml_dispersion: float | None = field(default=None, kw_only=True)
    """The maximum-likelihood dispersion, for a family whose distribution uses it; None until needed."""
    notes: tuple[str, ...] = field(default=(), kw_only=True)
    """Remarks for the end of the summary, which are not warnings."""
    has_binary_response: bool = field(default=False, kw_only=True)
    """Whether every response is 0 or 1."""

    description: ClassVar[str] = "a generalised linear model"
    capabilities: ClassVar[frozenset[Capability]] = frozenset(
        ["covariance", "distribution", "likelihood", "scores", "plain_glm"]
    )
    alternatives: ClassVar[dict[Capability, str]] = {}
    """For each capability that the class lacks, the reason and the alternative."""
    has_absorbed_effects: ClassVar[bool] = False
    """Whether averages keep each row's group effects, rather than integrate over them."""
    has_sampling_weights: ClassVar[bool] = False
    """Whether the prior weights are a survey's, so that averages over the fitted rows use them."""

    def __init_subclass__(cls) -> None:
        # A subclass must not inherit the plain GLM's formulas by omission.
        if "capabilities" not in vars(cls):
            raise TypeError(f"{cls.__name__} must declare its capabilities.")

    def collect_fields(self) -> dict[str, Any]:
        """Return the constructor's arguments, from which a subclass can extend this estimate."""
        return {entry.name: getattr(self, entry.name) for entry in fields(self) if entry.init}

    def select_finite_solution(self, distance: float) -> Self:
        """Return the estimate with aliased parameters at zero, and diverging ones moved by `distance`."""
        coef = self.solution.coef + (0 if self.separation is None else distance * self.separation.direction)
        solution = replace(self.solution, coef=coef, null_space_sketch=None, separation=None)
        return replace(self, solution=solution)

    def has_capability(self, capability: Capability) -> bool:
        return capability in self.capabilities

    def require_capability(self, capability: Capability, caller: str) -> None:
        """Raise a `GLMError` that names `caller`, such as "confint()", unless the model has `capability`."""
        if not self.has_capability(capability):
            hint = self.alternatives.get(capability, "")
            raise GLMError(f"{caller} is not defined for {self.description}. {hint}".rstrip())

    @cached_property
    def parameters(self) -> ParameterTable:
        encoding, values = self.encoding, self.solution.coef
        term_indices = {label: np.arange(r.start, r.stop) for label, r in encoding.term_columns.items()}
        column_indices = np.arange(len(values))[None]
        return ParameterTable(
            encoding.column_names, values, self.get_estimates(), term_indices, column_indices, values[:, None]
        )

    @property
    def parameter_names(self) -> tuple[str, ...]:
        return self.encoding.column_names

    @property
    def distribution(self) -> ResponseDistribution:
        dispersion = self.ml_dispersion if self.family.maximises_dispersion else self.dispersion
        return FamilyDistribution(self.family, self.link, dispersion, self.eta_range)

    def build_population_model(self) -> Estimate:
        """Return the model whose means are integrated over any random effects."""
        return self

    @property
    def rank(self) -> int:
        return self.solution.rank

    @property
    def df_residual(self) -> float:
        return self.nobs - self.solution.rank

    @property
    def df_test(self) -> float:
        """The denominator degrees of freedom of Wald statistics: infinite for z and chi-square."""
        if self.df_override is not None:
            return self.df_override
        return math.inf if self.family.fixed_dispersion else self.df_residual

    @property
    def deviance(self) -> float:
        return self.solution.deviance

    @property
    def pearson(self) -> float:
        """Pearson's X^2 where the dispersion is estimated, and otherwise NaN."""
        return self.solution.pearson

    @property
    def converged(self) -> bool:
        return self.solution.converged

    @property
    def history(self) -> list[Iteration]:
        return self.solution.history

    @property
    def on_boundary(self) -> bool:
        """Whether some fitted mean lies on a bound of its domain, so that Wald's method is invalid."""
        return self.solution.on_boundary

    @property
    def aliased(self) -> Array:
        return self.solution.aliased

    @property
    def separation(self) -> Separation | None:
        return self.solution.separation

    @property
    def has_separation(self) -> bool:
        return self.solution.separation is not None

    @property
    def separated_names(self) -> list[str]:
        """The names of the parameters that separation leaves without a finite estimate."""
        return [] if self.separation is None else [self.parameter_names[j] for j in self.separation.columns]

    @property
    def has_estimate(self) -> Array:
        """A mask of the parameters that are neither aliased nor separated."""
        is_finite = ~self.aliased
        if self.separation is not None:
            is_finite[self.separation.columns] = False
        return is_finite

    @property
    def is_basis_coefficient(self) -> Array:
        """A mask of the parameters of smooths, which mean nothing by themselves."""
        mask = np.zeros(len(self.aliased), dtype=bool)
        for smooth in self.encoding.smooths:
            mask[self.parameters.column_indices[0][smooth.columns]] = True
        return mask

    @property
    def null_space_sketches(self) -> list[Array]:
        """Random combinations of the directions in which the parameters are aliased, and separated."""
        sketches = (
            self.solution.null_space_sketch,
            None if self.separation is None else self.separation.probes,
        )
        return [sketch for sketch in sketches if sketch is not None]

    @property
    def inverse_information(self) -> Covariance:
        """The inverse of the information at a dispersion of 1."""
        return self.solution.covariance

    @property
    def predictor(self) -> Predictor:
        return Predictor(self.solution.coef, self.separation, self.eta_range, self.solution.finite_bounds)

    @property
    def group_columns(self) -> tuple[str, ...]:
        """The data's columns that `add_group_effects` reads."""
        return ()

    def add_group_effects(self, rows: Rows, frame: Frame | None = None) -> Rows:
        """Return `rows` with the random or absorbed effects of their groups added to the offset.

        `frame` holds new rows' grouping columns; without it, `rows` are fitted rows.
        """
        return rows

    @property
    def bic_sample_size(self) -> int:
        return self.nobs

    def count_parameters(self) -> float:
        """Return what AIC counts: the coefficients, and an estimated dispersion or auxiliary parameter."""
        return self.rank + (not self.family.fixed_dispersion) + self.family.shape_estimated

    @property
    def is_reml(self) -> bool:
        """Whether the likelihood is REML's, which is comparable only under the same fixed effects."""
        return False

    def validate_nesting(self, smaller: Estimate) -> None:
        """Raise a `GLMError` unless `smaller` is a special case of this model, columns and rows aside."""
        if not (smaller.has_capability("plain_glm") or isinstance(self, type(smaller))):
            raise NotNestedError(f"{smaller.description} is no special case of {self.description}.")
        self.validate_response_nesting(smaller)
        validate_structure_nesting(smaller.encoding.structure, self.encoding.structure)
        if smaller.firth != self.firth:
            raise GLMError("only one has method='firth'. Fit both by the same method.")

    def count_boundary_parameters(self, smaller: Estimate) -> int:
        """Return how many of this model's parameters the nested `smaller` fixes on a bound of their range."""
        return self.validate_response_nesting(smaller)

    def validate_response_nesting(self, smaller: Estimate) -> int:
        """Check that the family and link include those of `smaller`, and count its parameters at a limit."""
        validate_family_nesting(smaller, self)
        return int(is_limiting_family(self.family, smaller.family))

    def get_estimates(self) -> Array:
        """Return the parameters, with NaN where aliased and the limit where separated."""
        estimates = np.where(self.aliased, np.nan, self.solution.coef)
        if self.separation is not None:
            estimates[self.separation.columns] = self.separation.limits
        return estimates

    def compute_standard_errors(self) -> Array:
        """Return NaN on the boundary, without an estimate, and for a sandwich's negative variance."""
        if self.on_boundary:
            return np.full(len(self.has_estimate), np.nan)
        variances = self.covariance.compute_variances()
        return np.sqrt(np.where(self.has_estimate & (variances >= 0), variances, np.nan))

    def compute_covariance(self, contrast_matrix: ContrastMatrix) -> Array:
        """Return L V L'."""
        return contrast_matrix @ self.covariance.multiply_vectors(
            sparse.csr_array(contrast_matrix).toarray().T
        )

    def compute_variances(self, contrast_matrix: ContrastMatrix) -> Array:
        """Return the diagonal of L V L'."""
        diagonal_part = (contrast_matrix * contrast_matrix) @ self.covariance.diagonal
        return self.covariance.add_root_variances(diagonal_part, lambda root: (contrast_matrix @ root).T)

    def compute_conditional_variances(
        self, jacobian: ContrastMatrix, group_slopes: Array, rows: RowRange
    ) -> Array:
        """Return the variance of J b + s u for each of `rows`, where u is the sum of its group effects.

        A class with `group_columns` overrides this to give predictions that include them standard errors.
        """
        raise GLMError(
            f"Predictions that include the group effects of {self.description} have no standard errors. "
            "Omit se and interval, or pass random_effects=False."
        )

    def compute_degrees_of_freedom(self, contrast_matrix: ContrastMatrix) -> Array | float:
        """Return the degrees of freedom of each row's t statistic; a scalar where all rows share them."""
        return self.df_test

    def compute_joint_degrees_of_freedom(self, contrast_matrix: ContrastMatrix) -> float:
        """Return the denominator degrees of freedom of the F test of L b = 0."""
        return self.df_test

    def find_estimable_rows(self, contrast_matrix: ContrastMatrix) -> Array:
        """Return a mask of the rows of L that depend on no aliased or separated direction."""
        is_estimable = np.ones(contrast_matrix.shape[0], dtype=bool)
        for sketch in self.null_space_sketches:
            rounding_error = ZERO_TOLERANCE * (cast("ContrastMatrix", abs(contrast_matrix)) @ abs(sketch))
            is_estimable &= (abs(contrast_matrix @ sketch) <= rounding_error).all(axis=1)
        return is_estimable

    def is_estimable(self, matrix: Matrix) -> Array:
        """Return a mask of the design rows whose predictors depend on no aliased or separated direction."""
        is_estimable = np.ones(matrix.dense.shape[1], dtype=bool)
        for sketch in self.null_space_sketches:
            for predictor in range(self.parameters.predictor_count):
                columns = self.parameters.gather_columns(sketch, predictor)
                is_estimable &= ~find_nonorthogonal_rows(matrix, columns)
        return is_estimable

    def compute_predictors(self, block: Block, matrix: Matrix, *, is_fitted: bool = False) -> Array:
        """Return the K by n linear predictors: the limit for a separated row, and NaN for an aliased one."""
        predictor, sketch = self.predictor, self.solution.null_space_sketch
        if is_fitted:
            eta = predictor.compute_fitted_eta(block, matrix)
        else:
            eta = predictor.apply_separation_limits(
                block.compute_linear_predictor(matrix, predictor.coef), matrix
            )
        return (eta if sketch is None else np.where(find_nonorthogonal_rows(matrix, sketch), np.nan, eta))[
            None
        ]

    def compute_row_scores(self, block: Block, matrix: Matrix) -> Array:
        """Return w (y - mu) mu' / V(mu) as a 1 by n array; zero for a separated row."""
        eta = self.predictor.compute_fitted_eta(block, matrix)
        scores = np.where(np.isfinite(eta), self.family.row_terms(block.y, eta, self.link, False).score, 0)
        return (scores if block.weights is None else scores * block.weights)[None]


def compute_critical_values(level: float, df: Array | float) -> Array:
    """Return the t quantiles for two-sided intervals; the normal quantile where `df` is infinite."""
    validate_level(level)
    return np.asarray(-special.stdtrit(df, (1 - level) / 2))


def compute_p_values(statistics: Array, df: Array | float) -> Array:
    """Return the two-sided p-values of t statistics, or of z statistics where `df` is infinite."""
    return 2 * special.stdtr(df, -abs(statistics))


def validate_level(level: float) -> None:
    """Raise a `GLMError` unless the confidence level lies strictly between 0 and 1."""
    if not (isinstance(level, float | np.floating) and 0 < level < 1):
        raise GLMError(f"level must be between 0 and 1, such as 0.95, not {level!r}.")
