"""The specification of a generalized linear model's estimation problem."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from glmform.data.sources import Source
from glmform.design import DesignLayout
from glmform.families import Family
from glmform.likelihoods import FamilyLikelihood
from glmform.links import Link
from glmform.optimize.block import Block, ResponseTotals
from glmform.optimize.domain import MeanDomain, build_mean_domain
from glmform.penalties import QuadraticPenalty


@dataclass
class Problem:
    """A model on its rows of positive weight. `dataclasses.replace` makes a variant of it."""

    blocks: Source[Block]
    layout: DesignLayout
    family: Family
    link: Link
    totals: ResponseTotals
    firth: bool = False
    tol: float = 1e-6
    """The length of the last Newton step, in standard errors."""
    max_iter: int = 100
    penalties: tuple[QuadraticPenalty, ...] = ()
    """Added to the deviance. The rank and separation checks apply to the directions that they leave free."""
    likelihood: FamilyLikelihood = field(init=False)
    domain: MeanDomain = field(init=False)

    def __post_init__(self) -> None:
        if self.firth and self.penalties:
            raise ValueError("`firth` cannot be combined with `penalties`.")
        self.likelihood = FamilyLikelihood(self.family, self.link)
        self.domain = build_mean_domain(self.likelihood, self.totals)

    @cached_property
    def deviance_scale(self) -> float:
        """The sum of w mu^2 / V(mu) at the typical mean: the size of the terms that cancel in a deviance."""
        mean = self.domain.typical_mean
        return self.totals.total_weight * mean * mean / float(self.family.variance(np.array(mean)))

    def estimate_step_dispersion(self, deviance: float) -> float:
        """Return the dispersion that converts a Newton decrement to standard errors.

        A fixed dispersion is capped at the mean deviance, so that tiny weights or counts, which have very
        large standard errors, do not end the iterations early.
        """
        mean_deviance = abs(deviance) / self.totals.observations
        return min(mean_deviance, 1.0) if self.family.fixed_dispersion else mean_deviance
