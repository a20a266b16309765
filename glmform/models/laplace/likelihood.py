"""The likelihood as the Laplace criterion sees it: weighted, normalized and with auxiliary parameters."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from glmform.arrays import Array
from glmform.families import Binomial, Family, Gaussian
from glmform.families.shape import AuxiliaryParameter
from glmform.links import Link
from glmform.optimize import Block

PREDICTOR_STEP = 1e-4


class RowDerivatives(NamedTuple):
    """Each row's contribution, times its weight and frequency and over the dispersion."""

    deviance: Array
    score: Array
    """K by n."""
    information: Array
    """The observed information, K by K by n."""


class LaplaceLikelihood(ABC):
    """The log-likelihood `compute_constant() - deviance / 2`. It must be picklable and hold no rows.

    Auxiliary parameters are scalars on a scale of about 1, such as log(dispersion). They are estimated with
    the variance parameters, and their derivatives are taken by finite differences.
    """

    has_dispersion: bool = False
    """Whether the last auxiliary parameter is log(phi), where the deviance is proportional to 1 / phi."""
    is_quadratic: bool = False
    """Whether the deviance is exactly quadratic in the predictor."""
    has_spurious_maxima: bool = True
    """Whether the approximation can have false maxima at huge variances, as it does for 0/1 data."""
    is_shift_invariant: bool = False
    """Whether adding a constant to every predictor changes nothing, as in an ordinal model."""

    def get_auxiliary_range(self) -> tuple[Array, Array, Array]:
        """Return the starting values and the lower and upper bounds of the auxiliary parameters."""
        return np.empty(0), np.empty(0), np.empty(0)

    @abstractmethod
    def compute_row_derivatives(self, block: Block, eta: Array, auxiliary: Array) -> RowDerivatives:
        """Evaluate the rows at the K by n predictors `eta`. The deviance is not finite where invalid."""

    def compute_constant(self, block: Block, auxiliary: Array) -> float:
        """Return the part of the block's log-likelihood that does not depend on the predictors."""
        return 0.0

    def compute_information_slopes(
        self, block: Block, eta: Array, auxiliary: Array, rows: RowDerivatives
    ) -> Array:
        """Return the K by n derivatives of `information[0, 0]` in the predictors.

        Third derivatives are symmetric, so these are the derivatives of `information[0]` in predictor 0.
        """
        step = np.zeros_like(eta)
        step[0] = PREDICTOR_STEP * self.compute_predictor_scale(eta[0])
        above, below = (
            self.compute_row_derivatives(block, shifted, auxiliary).information[0]
            for shifted in (eta + step, eta - step)
        )
        return (above - below) / (2 * step[0])

    def compute_predictor_scale(self, eta: Array) -> Array:
        """Return the distance in predictor 0 over which the information changes appreciably."""
        return np.maximum(1.0, 1e-2 * abs(eta))


@dataclass(slots=True)
class FamilyLaplaceLikelihood(LaplaceLikelihood):
    """A family with a link. The auxiliary parameters are its shape, then log(dispersion), if estimated.

    A quasi-family has the extended quasi-likelihood (Nelder and Pregibon 1987), up to a constant.
    """

    family: Family
    """With `estimates_shape` if theta or the power is to be estimated."""
    link: Link
    mean_response: float
    start_dispersion: float = 1.0
    start_shape: float | None = None
    """The starting coordinate of `shape`; by default the family's own."""
    is_observed: bool = True
    """False gives Fisher's weights, for `LaplaceFit.compute_posterior` only."""
    shape: AuxiliaryParameter | None = field(init=False)
    eta_range: tuple[float, float] = field(init=False)

    def __post_init__(self) -> None:
        family = self.family
        self.shape = family.shape_search(self.mean_response) if family.estimates_shape else None
        self.has_dispersion = not self.get_family(self.get_shape_start()).fixed_dispersion
        self.has_spurious_maxima = family.has_trials
        domain, means = self.link.domain, family.mean_domain
        with np.errstate(all="ignore"):
            ends = self.link(np.array([max(domain.lower, means.lower), min(domain.upper, means.upper)]))
        self.eta_range = float(ends.min()), float(ends.max())
        self.is_quadratic = type(family) is Gaussian and family.is_canonical(self.link)

    def get_shape_start(self) -> Array:
        if self.shape is None:
            return np.empty(0)
        return np.array([self.shape.start if self.start_shape is None else self.start_shape])

    def get_auxiliary_range(self) -> tuple[Array, Array, Array]:
        ranges = [] if self.shape is None else [(*self.get_shape_start(), *self.shape.limits)]
        if self.has_dispersion:
            ranges.append((math.log(self.start_dispersion), -math.inf, math.inf))
        start, lower, upper = np.reshape(ranges, (-1, 3)).T
        return start, lower, upper

    def get_family(self, auxiliary: Array) -> Family:
        """Return the family with its shape set from `auxiliary`."""
        return self.family if self.shape is None else self.family.with_shape(self.shape.value(auxiliary[0]))

    def get_dispersion(self, auxiliary: Array) -> float:
        return math.exp(auxiliary[-1]) if self.has_dispersion else 1.0

    def compute_row_derivatives(self, block: Block, eta: Array, auxiliary: Array) -> RowDerivatives:
        deviance, score, information, _ = self.get_family(auxiliary).row_terms(
            block.y, eta[0], self.link, self.is_observed
        )
        lower, upper = self.eta_range
        if lower > -math.inf or upper < math.inf:  # At a response on the bound, the deviance stays finite.
            deviance = np.where((eta[0] < lower) | (eta[0] > upper), np.inf, deviance)
        weight = block.total_weight
        if weight is not None or self.has_dispersion:
            scale = (1.0 if weight is None else weight) / self.get_dispersion(auxiliary)
            deviance, score, information = deviance * scale, score * scale, information * scale
        return RowDerivatives(deviance, score[None], information[None, None])

    def compute_constant(self, block: Block, auxiliary: Array) -> float:
        family, dispersion = self.get_family(auxiliary), self.get_dispersion(auxiliary)
        y, sizes, repeats = block.y, block.weights, block.frequencies
        if block.trials is not None and block.total_weight is not None:
            sizes, repeats = block.trials, block.total_weight / block.trials
        if family.has_trials and family.discrete and sizes is None and not (y * (1 - y)).any():
            return 0.0
        if not family.has_likelihood:
            saturated = np.full(len(y), -math.log(dispersion) / 2)
        else:
            row_dispersion = dispersion if sizes is None else dispersion / sizes.astype(float, copy=False)
            saturated = family.log_density(y, y, row_dispersion)
            if not np.isfinite(saturated).all():  # The density may be undefined where the mean is at a bound.
                mu = (y + self.mean_response) / 2
                saturated = family.log_density(y, mu, row_dispersion)
                saturated += family.unit_deviance(y, mu) / (2 * row_dispersion)
        return float(saturated.sum() if repeats is None else saturated @ repeats)

    def compute_information_slopes(
        self, block: Block, eta: Array, auxiliary: Array, rows: RowDerivatives
    ) -> Array:
        if type(self.family) is Binomial and self.family.is_canonical(self.link):
            # mu'' / mu' = 1 - 2 mu, and the score gives mu several times faster than the link does.
            residuals = rows.score[0] if block.total_weight is None else rows.score[0] / block.total_weight
            return rows.information[0] * (1 - 2 * (block.y - residuals))
        if self.get_family(auxiliary).is_canonical(self.link):  # The information is proportional to mu'.
            return rows.information[0] * self.link.curvature(eta[0])
        return super().compute_information_slopes(block, eta, auxiliary, rows)

    def compute_predictor_scale(self, eta: Array) -> Array:
        distances = [abs(eta - end) for end in self.eta_range if math.isfinite(end)]
        return np.min(distances, axis=0) if distances else super().compute_predictor_scale(eta)
