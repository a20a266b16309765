"""One pass of IRLS over the row blocks: the deviance, the score X'u and the information X'WX.

u is each row's score and W its working weight (McCullagh and Nelder 1989, section 2.5).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from glmform.arrays import Array
from glmform.design import DesignLayout, Gram, assemble_gram, assemble_transposed_product
from glmform.families import RowTerms
from glmform.linalg import Basis
from glmform.optimize.block import Block, add_arrays, apply_weights
from glmform.optimize.constraints import Constraints, find_active_rows, project_onto_bounds
from glmform.optimize.domain import MeanDomain
from glmform.optimize.problem import Problem

# A row on a finite bound can have no observed information. This fraction of the expected keeps a step finite.
BOUND_INFORMATION_FRACTION = 1e-8
# Replaces an infinite mean, at which the deviance of some families has a finite limit.
MAX_MEAN = 1e100


class HessianKind(Enum):
    """The working weights W of a pass."""

    OBSERVED = auto()
    """Newton's method: quadratic convergence under any link, but weights can be negative."""
    EXPECTED = auto()
    """Fisher scoring, and the covariance."""
    MODIFIED = auto()
    """The observed weights with a floor, so that no row's quadratic model predicts a negative deviance."""


class DerivativeSums(NamedTuple):
    """Sums over blocks. A block with an invalid mean makes the deviance infinite and has no other sums."""

    deviance: float
    pearson: float = 0.0
    min_information: float = math.inf
    has_negative_weights: bool = False
    score_sums: Sequence[Array] = ()
    gram_sums: Sequence[Array] = ()
    has_active_constraint: bool = False
    violated: Constraints | None = None

    @property
    def is_valid(self) -> bool:
        return bool(self.score_sums)

    def merge(self, other: DerivativeSums) -> DerivativeSums:
        if not (self.is_valid and other.is_valid):
            return DerivativeSums(math.inf, violated=Constraints.merge(self.violated, other.violated))
        return DerivativeSums(
            self.deviance + other.deviance,
            self.pearson + other.pearson,
            min(self.min_information, other.min_information),
            self.has_negative_weights or other.has_negative_weights,
            add_arrays(self.score_sums, other.score_sums),
            add_arrays(self.gram_sums, other.gram_sums),
            self.has_active_constraint or other.has_active_constraint,
        )

    def assemble_score(self, layout: DesignLayout) -> Array:
        """Return X'u, the gradient of the log-likelihood at a dispersion of 1."""
        return assemble_transposed_product(layout, self.score_sums)

    def assemble_information(self, layout: DesignLayout) -> Gram:
        """Return X'WX."""
        return assemble_gram(layout, self.gram_sums)


@dataclass(slots=True)
class EvaluationRequest:
    """The parameters of one pass. It is sent to the partitions of the data, so it holds no rows."""

    domain: MeanDomain
    basis: Basis
    coef: Array
    hessian_kind: HessianKind
    with_information: bool = True

    @property
    def uses_expected_information(self) -> bool:
        return self.hessian_kind is HessianKind.EXPECTED or self.domain.likelihood.is_canonical

    def compute_sums(self, problem: Problem) -> DerivativeSums:
        """Make the pass over the blocks of `problem`."""
        return problem.blocks.map_reduce(self.map_block, DerivativeSums.merge)

    @np.errstate(all="ignore")
    def map_block(self, block: Block) -> DerivativeSums:
        domain, y, prior_weights = self.domain, block.y, block.total_weight
        matrix = self.basis.materialize_block(block.matrix)
        eta = block.compute_linear_predictor(matrix, self.coef)
        if domain.finite_bounds and (violated := project_onto_bounds(domain, block, matrix, eta)):
            return DerivativeSums(math.inf, violated=violated)
        terms = self.compute_row_terms(y, eta)
        deviance = _sum_rows(terms.deviance, prior_weights)
        if not math.isfinite(deviance):
            return DerivativeSums(math.inf)
        has_negative_weights, gram_sums = False, []
        if self.with_information:
            weights = apply_weights(self.compute_working_weights(terms), prior_weights)
            has_negative_weights = not self.uses_expected_information and _find_minimum(weights) < 0
            gram_sums = matrix.compute_gram(weights, has_negative_weights)
        return DerivativeSums(
            deviance,
            self._compute_pearson(terms, y, eta, prior_weights),
            _find_minimum(apply_weights(terms.expected, prior_weights))
            if domain.asymptotic_bounds
            else math.inf,
            has_negative_weights,
            matrix.multiply_transposed(apply_weights(terms.score, prior_weights)),
            gram_sums,
            bool(domain.finite_bounds)
            and any(len(find_active_rows(domain, bound, y, eta)) for bound in domain.finite_bounds),
        )

    def compute_row_terms(self, y: Array, eta: Array) -> RowTerms:
        """Return the likelihood's terms, with the exact deviance for rows on a finite bound."""
        likelihood = self.domain.likelihood
        terms = likelihood.compute_row_terms(y, eta, self.hessian_kind is not HessianKind.EXPECTED)
        for bound in self.domain.finite_bounds:
            if len(rows := find_active_rows(self.domain, bound, y, eta)):
                # Only the derivatives need the margin, and negative curvature cannot move a constrained row.
                means = np.full(len(rows), bound.mean).clip(-MAX_MEAN, MAX_MEAN)
                terms.deviance[rows] = likelihood.family.unit_deviance(y[rows], means)
                terms.information[rows] = terms.information[rows].clip(0)
        return terms

    def compute_working_weights(self, terms: RowTerms) -> Array:
        """Return W for rows of unit prior weight."""
        weights = terms.information
        if self.domain.finite_bounds and not self.uses_expected_information:
            weights = weights + BOUND_INFORMATION_FRACTION * terms.expected
        if self.hessian_kind is not HessianKind.MODIFIED:
            return weights
        # u^2 / d is the smallest W for which a row's quadratic model, d - 2 u t + W t^2, is non-negative.
        floor = np.nan_to_num(terms.score / terms.deviance * terms.score, posinf=0, neginf=0)
        # For a row that is fitted exactly, both terms of that ratio are rounding error.
        floor *= terms.deviance > 1e-9 * abs(terms.deviance).sum() / max(len(floor), 1)
        return np.maximum(weights, floor)

    def _compute_pearson(self, terms: RowTerms, y: Array, eta: Array, prior_weights: Array | None) -> float:
        """Return Pearson's X^2 if the dispersion is estimated and this pass can be the last, else NaN."""
        likelihood = self.domain.likelihood
        if likelihood.family.fixed_dispersion or not self.uses_expected_information:
            return math.nan
        pearson = _sum_rows(terms.score / terms.expected * terms.score, prior_weights)
        if math.isfinite(pearson):
            return pearson
        return _sum_rows(
            np.square(likelihood.family.pearson_residual(y, eta, likelihood.link)), prior_weights
        )


def _sum_rows(values: Array, weights: Array | None) -> float:
    return float(np.add.reduce(values) if weights is None else weights.dot(values))


def _find_minimum(values: Array) -> float:
    return float(values[values.argmin()]) if len(values) else math.inf
