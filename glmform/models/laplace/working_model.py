"""The working linear model: a second-order expansion of the deviance, evaluated without reading the rows.

It is exact for the Gaussian family with the identity link. Otherwise minimizing its criterion is one step of
penalized quasi-likelihood (Breslow and Clayton 1993), which gives starting values.
"""

import math
from dataclasses import dataclass

import numpy as np

from glmform.arrays import Array
from glmform.linalg.block_matrix import BlockMatrix
from glmform.models.laplace.passes import InnerDerivatives, OuterDerivatives


@dataclass(eq=False)
class WorkingModel:
    """A `DerivativeSource` for one predictor. The dispersion is its only auxiliary parameter."""

    origin: Array
    expansion: InnerDerivatives
    """At `origin`, with the coefficients' coordinates."""
    constant: float
    observation_count: int
    has_dispersion: bool
    is_quadratic = True

    def compute_inner(self, point: Array, is_modified: bool = False) -> InnerDerivatives | None:
        deviance, score, information = self.expansion
        change = (point - self.origin)[: len(score)]
        new_score = score - information.multiply(change[:, None])[:, 0]
        deviance -= float((score + new_score) @ change)
        if not self.has_dispersion:
            return InnerDerivatives(deviance, new_score, information)
        scale = math.exp(self.origin[-1] - point[-1])
        return InnerDerivatives(deviance * scale, new_score * scale, information.scale(scale))

    def compute_outer(
        self, point: Array, inner: InnerDerivatives, inverse: BlockMatrix, with_corner: bool
    ) -> OuterDerivatives:
        deviance, inner_score, matrix = inner
        size, extra = matrix.pattern.size, len(point) - len(inner_score)
        score, determinant_gradient = np.zeros(len(point)), np.zeros(len(point))
        score[: len(inner_score)] = inner_score
        border = np.hstack([matrix.border, np.zeros((size, extra))])
        corner, constant = np.zeros((len(point) - size,) * 2), self.constant
        corner[: len(matrix.corner), : len(matrix.corner)] = matrix.corner
        if self.has_dispersion:
            constant -= self.observation_count * (point[-1] - self.origin[-1]) / 2
            border[:, -1], corner[-1], corner[:, -1] = score[:size], score[size:], score[size:]
            score[-1], corner[-1, -1] = (deviance - self.observation_count) / 2, deviance / 2
            determinant_gradient[-1] = -_compute_trace(inverse, matrix) / 2
        information = BlockMatrix(matrix.pattern, matrix.blocks, border, corner)
        return OuterDerivatives(constant, score, information, determinant_gradient)


def _compute_trace(inverse: BlockMatrix, matrix: BlockMatrix) -> float:
    """Return tr(C M) over the indices of C."""
    width = len(inverse.corner)
    trace = np.vdot(inverse.corner, matrix.corner[:width, :width]) + 2 * np.vdot(
        inverse.border, matrix.border[:, :width]
    )
    return float(
        trace
        + sum(
            (1 + (a != b)) * np.vdot(block, matrix.blocks[a, b]) for (a, b), block in inverse.blocks.items()
        )
    )
