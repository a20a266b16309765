"""A penalised fit as plain data."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from glmform.arrays import Array
from glmform.models.estimate import Estimate
from glmform.models.multi_predictor import MultiPredictorEstimate
from glmform.models.protocols import Capability
from glmform.models.regularized.options import ElasticNet, SelectionRule
from glmform.models.regularized.path import CrossValidation

_REFIT_HINT = (
    "The penalty biases the estimates and selects among them, so no standard error or test is valid. "
    "Judge the model by fit.path or evaluate(), or fit the chosen terms without penalty= to independent data."
)


@dataclass(frozen=True)
class FittedPenalty:
    """An `ElasticNet` at its chosen strength, in types that a saved model can hold."""

    strength: float
    l1_ratio: float
    standardize: bool
    unpenalized: tuple[str, ...]
    grouped: bool
    fold_count: int | None
    fold_column: str | None
    cluster: str | None
    rule: SelectionRule
    seed: int
    strength_count: int

    @classmethod
    def from_options(cls, options: ElasticNet, strength: float) -> FittedPenalty:
        count, column = (
            (None, options.folds) if isinstance(options.folds, str) else (int(options.folds), None)
        )
        return cls(
            strength, float(options.l1_ratio), bool(options.standardize), tuple(options.unpenalized),
            bool(options.grouped), count, column, options.cluster, options.rule, int(options.seed),
            int(options.strength_count),
        )  # fmt: skip

    def to_options(self) -> ElasticNet:
        fields = dict(vars(self))
        fold_count, fold_column = fields.pop("fold_count"), fields.pop("fold_column")
        return ElasticNet(folds=fold_column or fold_count, **fields)


@dataclass(frozen=True)
class RegularizationPath:
    """The fits to all rows, by descending strength."""

    strengths: Array
    nonzero_counts: Array
    """Of the coefficients other than intercepts and thresholds."""
    deviances: Array
    parameter_indices: Array
    """The parameters that `coefficients` holds: those that are largest somewhere on the path."""
    coefficients: Array
    """A row for each strength, with each parameter times the standard deviation of its column."""
    cross_validation: CrossValidation | None

    def __post_init__(self) -> None:
        columns = [self.strengths, self.nonzero_counts, self.deviances]
        if self.cross_validation is not None:
            columns += [self.cross_validation.deviances, self.cross_validation.standard_errors]
        shape = (self.strengths.size, self.parameter_indices.size)
        if self.coefficients.shape != shape or any(column.shape != shape[:1] for column in columns):
            raise ValueError("the arrays of the path differ in length")


@dataclass(eq=False, kw_only=True)
class RegularizedEstimate(Estimate):
    """The minimum of the penalised deviance. `rank` counts the nonzero parameters."""

    penalty: FittedPenalty
    path: RegularizationPath
    effective_df: float
    """The trace of the hat matrix; for the lasso, the rank of the columns with nonzero coefficients."""
    diverging_names: tuple[str, ...] = ()
    """The unpenalised parameters in which the data are separated."""

    description: ClassVar[str] = "a penalised fit"
    capabilities: ClassVar[frozenset[Capability]] = frozenset(["distribution"])
    alternatives: ClassVar[dict[Capability, str]] = dict.fromkeys(
        ["covariance", "likelihood", "scores", "plain_glm"], _REFIT_HINT
    )

    def __post_init__(self) -> None:
        self.penalty.to_options()
        if not np.isin(self.path.parameter_indices, np.arange(len(self.solution.coef))).all():
            raise ValueError("the path names a parameter that the model lacks")
        if self.penalty.strength not in self.path.strengths or not math.isfinite(self.effective_df):
            raise ValueError("the penalty does not match the path")

    @property
    def df_residual(self) -> float:
        return self.nobs - self.effective_df

    def count_parameters(self) -> float:
        return super().count_parameters() - self.rank + self.effective_df


@dataclass(eq=False, kw_only=True)
class RegularizedCategoricalEstimate(RegularizedEstimate, MultiPredictorEstimate):
    """A penalised ordinal or multinomial fit."""

    capabilities: ClassVar[frozenset[Capability]] = RegularizedEstimate.capabilities

    def __post_init__(self) -> None:
        RegularizedEstimate.__post_init__(self)
        MultiPredictorEstimate.__post_init__(self)
