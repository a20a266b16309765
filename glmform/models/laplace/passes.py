"""The derivatives of the log-likelihood given the random effects, by passes over the rows.

A point holds the effects b of all factors, the coefficients' coordinates and the auxiliary parameters.
Nothing here depends on the variance parameters or the smoothing parameters.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import combinations_with_replacement
from typing import NamedTuple, Protocol

import numpy as np
from scipy import linalg

from glmform.arrays import Array
from glmform.data.sources import Source
from glmform.design import assemble_transposed_product
from glmform.linalg.block_matrix import BlockMatrix, BlockPattern
from glmform.models.laplace.block_sums import OuterRequest, PointEvaluator, Sums, add_sums
from glmform.models.laplace.coefficients import CoefficientBasis, assemble_dense_gram
from glmform.models.laplace.groups import GroupedBlock, GroupStructure
from glmform.models.laplace.likelihood import LaplaceLikelihood

# Beyond this many coefficients, a gradient alone is cheaper by a further pass than from the border.
MAX_BORDER_WIDTH = 12


class InnerDerivatives(NamedTuple):
    """What the search for the modes needs. Predictor 0's coordinates are included if any is integrated."""

    deviance: float
    score: Array
    information: BlockMatrix


class OuterDerivatives(NamedTuple):
    """The derivatives in every entry of a point."""

    constant: float
    """The log-likelihood plus half the deviance."""
    score: Array
    information: BlockMatrix
    determinant_gradient: Array
    """The gradient of half the log-determinant through the rows' weights."""
    multiply_border: Callable[[Array], Array] | None = None
    """If the coefficients' border is left 0 in `information`, its transpose times changes of the effects."""

    def multiply_information(self, direction: Array) -> Array:
        """Return the information times a vector whose entries that are not integrated are 0."""
        product = self.information.multiply(direction[:, None])[:, 0]
        if self.multiply_border is not None:
            missing = self.multiply_border(direction)
            product[self.information.pattern.size :][: len(missing)] += missing
        return product


class DerivativeSource(Protocol):
    """The rows, or a quadratic approximation to them."""

    @property
    def is_quadratic(self) -> bool: ...

    def compute_inner(self, point: Array, is_modified: bool = False) -> InnerDerivatives | None:
        """Return None where the deviance is not finite. `is_modified` takes the weights' magnitudes."""

    def compute_outer(
        self, point: Array, inner: InnerDerivatives, inverse: BlockMatrix, with_corner: bool
    ) -> OuterDerivatives:
        """Complete `inner`, given the conditional covariance `inverse` of the integrated entries.

        Without `with_corner`, the information between two entries that are not integrated may be 0.
        """


@dataclass(eq=False)
class RowPasses:
    """The `DerivativeSource` that reads the rows."""

    blocks: Source[GroupedBlock]
    likelihood: LaplaceLikelihood
    structure: GroupStructure
    pattern: BlockPattern
    basis: CoefficientBasis
    with_coefficients: bool
    """Whether the inner derivatives include predictor 0's coordinates."""
    constant: float | None = None
    is_quadratic = False

    def build_evaluator(self, point: Array) -> PointEvaluator:
        coordinates, auxiliary = np.split(point[self.pattern.size :], [self.basis.size])
        effects, coefficients = (
            self.pattern.split_vectors(point),
            self.basis.compute_coefficients(coordinates),
        )
        return PointEvaluator(self.likelihood, self.structure, self.basis, effects, coefficients, auxiliary)

    def assemble_vector(self, totals: list[Array], predictor: int) -> Array:
        """Return X'v in the coordinates of `predictor`."""
        return assemble_transposed_product(self.basis.layout, totals) @ self.basis.transforms[predictor]

    def compute_inner(self, point: Array, is_modified: bool = False) -> InnerDerivatives | None:
        task = partial(self.build_evaluator(point).sum_inner, self.with_coefficients, is_modified)
        sums = self.blocks.map_reduce(task, add_sums)
        if not np.isfinite(sums["deviance"] + sums["effect_score"].sum()):
            return None
        return self.assemble_inner(sums)

    def assemble_inner(self, sums: Sums) -> InnerDerivatives:
        score, border, corner = sums["effect_score"], np.empty((self.pattern.size, 0)), np.empty((0, 0))
        if self.with_coefficients:
            score = np.concatenate([score, self.assemble_vector(sums["score", 0], 0)])
            border, corner = self._assemble_border(sums, 0), self._assemble_corner(sums, 0, 0)
        blocks = dict(zip(self.pattern.pairs, sums["blocks"], strict=True))
        return InnerDerivatives(
            float(sums["deviance"]), score, BlockMatrix(self.pattern, blocks, border, corner)
        )

    def compute_outer(
        self, point: Array, inner: InnerDerivatives, inverse: BlockMatrix, with_corner: bool
    ) -> OuterDerivatives:
        evaluator, slices = self.build_evaluator(point), self.basis.slices
        request = self._build_request(
            inverse, with_corner, bool(len(evaluator.auxiliary)) or self.constant is None
        )
        sums = self.blocks.map_reduce(partial(evaluator.sum_outer, request), add_sums)
        self.constant = constant = float(sums.get("constant", self.constant or 0.0))
        predictors, known = range(len(slices)), len(inner.information.corner)
        scores = [
            inner.score,
            *(self.assemble_vector(sums["score", k], k) for k in predictors[request.first_predictor :]),
        ]
        slopes = [sums["effect_slope"], *(self.assemble_vector(sums["slope", k], k) for k in predictors)]
        borders = [
            inner.information.border,
            *(self._assemble_border(sums, k) for k in predictors[request.first_predictor :]),
        ]
        corner = np.zeros((len(point) - self.pattern.size,) * 2)
        corner[:known, :known] = inner.information.corner
        for j, k in combinations_with_replacement(predictors, 2):
            if ("corner", j, k) in sums:
                corner[slices[j], slices[k]] = self._assemble_corner(sums, j, k)
        for index in range(len(evaluator.auxiliary)):
            score, slope, border = sums["auxiliary", index]
            scores, slopes, borders = (
                [*scores, np.array([score])],
                [*slopes, np.array([slope])],
                [*borders, border],
            )
            for k in predictors:
                corner[slices[k], self.basis.size + index] = self.assemble_vector(sums["cross", index, k], k)
            corner[self.basis.size :, self.basis.size :] = sums["auxiliary_information"]
        corner = np.triu(corner) + np.triu(corner, 1).T
        information = BlockMatrix(self.pattern, inner.information.blocks, np.column_stack(borders), corner)
        multiply_border = None if request.with_border else partial(self._multiply_border, evaluator)
        return OuterDerivatives(
            constant, np.concatenate(scores), information, np.concatenate(slopes), multiply_border
        )

    def _multiply_border(self, evaluator: PointEvaluator, direction: Array) -> Array:
        task = partial(evaluator.sum_border_product, self.pattern.split_vectors(direction))
        return np.concatenate(
            [self.assemble_vector(sums, k) for k, sums in self.blocks.map_reduce(task, add_sums).items()]
        )

    def _build_request(self, inverse: BlockMatrix, with_corner: bool, with_constant: bool) -> OuterRequest:
        root, border = inverse.corner, inverse.border
        if root.size:
            # Variances of nearly unpenalized and of fully penalized directions differ by many magnitudes.
            scales = np.sqrt(root.diagonal())
            eigenvalues, vectors = linalg.eigh(root / scales / scales[:, None], driver="evd")
            deviations = np.sqrt(np.maximum(eigenvalues, 1e-16))
            root = self.basis.transforms[0][:, : len(root)] @ (scales[:, None] * vectors * deviations)
            border = 2 * (border / scales) @ (vectors / deviations)
        with_corner = with_corner or bool(root.size)
        with_border = with_corner or self.with_coefficients or self.basis.size <= MAX_BORDER_WIDTH
        return OuterRequest(
            inverse.blocks, root, border, int(self.with_coefficients), with_border, with_corner, with_constant
        )

    def _assemble_border(self, sums: Sums, predictor: int) -> Array:
        if ("border", predictor) not in sums:
            return np.zeros((self.pattern.size, self.basis.transforms[predictor].shape[1]))
        return sums["border", predictor].dot(
            self.basis.transforms[predictor][self.basis.used_columns[predictor]]
        )

    def _assemble_corner(self, sums: Sums, first: int, second: int) -> Array:
        gram = assemble_dense_gram(self.basis.layout, sums["corner", first, second])
        return self.basis.transforms[first].T @ gram @ self.basis.transforms[second]
