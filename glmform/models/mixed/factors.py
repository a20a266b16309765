"""The estimates for one grouping factor, as plain data."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from glmform.arrays import Array
from glmform.models.groups import GroupIndex
from glmform.models.laplace import GroupingFactor, LaplaceFit
from glmform.models.laplace.uncertainty import JointRoot


@dataclass(frozen=True, eq=False)
class LevelEffects:
    """The L levels of a factor with k effects each.

    With the coefficients' error written as F e for r standard normal variables e, the effects' error is
    `sensitivities` times e plus an independent part with the `covariances`.
    """

    index: GroupIndex
    modes: Array
    """k by L."""
    covariances: Array
    """k by k by L."""
    sensitivities: Array
    """k by L by r."""

    def __post_init__(self) -> None:
        width, count = len(self.modes), self.index.level_count
        shapes = self.modes.shape, self.covariances.shape, self.sensitivities.shape[:-1]
        if shapes != ((width, count), (width, width, count), (width, count)):
            raise ValueError(f"the random effects do not match the {count} levels of their grouping factor")


@dataclass(frozen=True, eq=False)
class FactorEstimate:
    """The distribution of a grouping factor's effects."""

    factor: GroupingFactor
    root: Array
    """A k by k matrix whose product with its transpose is the effects' covariance."""
    root_sensitivities: Array
    """k by k by r: the error of `root`, in the variables e of `LevelEffects`."""
    is_singular: bool
    levels: LevelEffects | None
    """None in a model that was saved without its groups."""

    def __post_init__(self) -> None:
        width = self.factor.width
        has_levels = self.levels is None or self.levels.modes.shape == (width, self.factor.level_count)
        if not (self.root.shape == self.root_sensitivities.shape[:-1] == (width, width) and has_levels):
            raise ValueError(f"the covariance of {self.factor.label} does not match its {width} effects")

    @property
    def covariance(self) -> Array:
        return self.root @ self.root.T


def build_factor_estimates(
    fit: LaplaceFit, joint: JointRoot, indices: tuple[GroupIndex, ...]
) -> tuple[FactorEstimate, ...]:
    """Collect each factor's estimates. `joint` is the root of the covariance that the model reports."""
    estimates = []
    covariances, sensitivities = fit.compute_effect_covariances(), fit.compute_effect_sensitivities(joint)
    for number, (factor, index) in enumerate(zip(fit.problem.factors, indices, strict=True)):
        terms = [term for term in fit.term_covariances if term.factor == number]
        estimates.append(
            FactorEstimate(
                factor,
                linalg.block_diag(*(term.root for term in terms)),
                fit.compute_root_sensitivities(joint, number),
                any(term.is_singular for term in terms),
                LevelEffects(index, fit.effects[number], covariances[number], sensitivities[number]),
            )
        )
    return tuple(estimates)


def build_zero_variance_estimate(
    factor: GroupingFactor, index: GroupIndex, variable_count: int
) -> FactorEstimate:
    """Return the estimate for a factor about which the rows have no information."""
    k, count = factor.width, factor.level_count
    levels = LevelEffects(
        index, np.zeros((k, count)), np.zeros((k, k, count)), np.zeros((k, count, variable_count))
    )
    return FactorEstimate(factor, np.zeros((k, k)), np.zeros((k, k, variable_count)), True, levels)
