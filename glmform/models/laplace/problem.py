"""The description of a model for the Laplace criterion, and the checks of its size."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from glmform.arrays import Array
from glmform.data.sources import Source
from glmform.design import DesignLayout
from glmform.errors import DataError, GLMError
from glmform.linalg.block_matrix import BlockPattern
from glmform.linalg.elimination_plan import EliminationPlan
from glmform.models.laplace.groups import GroupedBlock, GroupingFactor
from glmform.models.laplace.likelihood import LaplaceLikelihood
from glmform.models.laplace.smoothing import SmoothPenalty

MAX_REMAINDER_SIZE = 15_000
MAX_BORDER_ENTRIES = 300_000_000
MAX_EFFECTS_PER_LEVEL = 30


@dataclass(frozen=True, eq=False)
class LaplaceProblem:
    """A likelihood of K predictors on one design matrix. Random effects and penalties enter predictor 0."""

    blocks: Source[GroupedBlock]
    """The rows of positive weight."""
    layout: DesignLayout
    likelihood: LaplaceLikelihood
    columns: Sequence[Array]
    """For each predictor, the columns whose coefficients are estimated. The others keep their start."""
    factors: tuple[GroupingFactor, ...] = ()
    penalties: Sequence[SmoothPenalty] = ()
    is_reml: bool = False
    """Whether the unpenalized coefficients of predictor 0 are integrated out too."""
    quadrature_points: int = 1
    tol: float = 1e-6
    """The accuracy in standard errors. The last step, which is applied, is shorter than its square root."""
    max_iter: int = 100

    def __post_init__(self) -> None:
        for factor in self.factors:
            if factor.width > MAX_EFFECTS_PER_LEVEL:
                raise DataError(
                    f"{factor.label} has {factor.width} random effects for each level, and the limit is "
                    f"{MAX_EFFECTS_PER_LEVEL}. For a factor f with many levels, write (1 | g/f) instead of "
                    "(f | g)."
                )
        if self.quadrature_points > 1 and (
            [factor.width for factor in self.factors] != [1] or self.penalties or self.is_reml
        ):
            raise GLMError(
                "quadrature_points > 1 needs method='ml' and exactly one scalar random effect, such as (1 "
                "| g), with no smooth. Use quadrature_points=1, which is Laplace's approximation."
            )

    @property
    def moves_intercept(self) -> bool:
        """Whether predictor 0 gains an intercept, in column 0, while that of predictor 1 is held.

        The likelihood is the same, but slopes are then centered, and REML integrates over the location.
        """
        return self.likelihood.is_shift_invariant and all(0 in columns for columns in self.columns[1:])

    @property
    def free_columns(self) -> Sequence[Array]:
        """The columns that the search varies."""
        if not self.moves_intercept:
            return self.columns
        first, second, *others = self.columns
        return [np.insert(first, 0, 0), second[1:], *others]

    def plan_elimination(self, pattern: BlockPattern, dense_count: int) -> EliminationPlan:
        """Return the plan, or raise a `DataError` before anything large is allocated."""
        plan = EliminationPlan(pattern, dense_count)
        labels = ", ".join(self.factors[factor].label for factor in plan.remainder_factors)
        if plan.remainder_size > MAX_REMAINDER_SIZE:
            raise DataError(
                f"The crossed random effects of {labels} leave a dense matrix of {plan.remainder_size:,} "
                f"columns, and the limit is {MAX_REMAINDER_SIZE:,}. Merge rare levels, or absorb a factor "
                "as fixed effects."
            )
        dense_size = plan.tail_size - dense_count + sum(map(len, self.columns))
        if pattern.size * dense_size > MAX_BORDER_ENTRIES:
            raise DataError(
                f"The model has {pattern.size:,} random effects and {dense_size:,} dense columns, whose "
                f"product exceeds the limit of {MAX_BORDER_ENTRIES:,}. Make a fixed factor with many levels "
                "random."
            )
        return plan
