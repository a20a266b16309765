"""One pass over the rows: the deviance, the score, and a weighted Gram matrix for each pair of predictors."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from glmform.arrays import Array
from glmform.design import DesignLayout, Gram, Matrix, assemble_gram, assemble_transposed_product
from glmform.likelihoods.multi_predictor import MultiPredictorLikelihood
from glmform.models.multi_predictor.problem import Coordinates, MultiPredictorProblem, split_row_weights
from glmform.optimize import Block, add_arrays, apply_weights
from glmform.optimize.penalized import QuadraticModel

MAX_PREDICTOR_STEP = 4.0
"""A step changes a further predictor by at most this plus half its magnitude. A longer one could jump past
the maximum to where the likelihood is flat, such as a theta of 1e20."""

type Sums = dict[tuple[int, ...], list[Array]]
"""The sums of the deviance under (), of each predictor's score under (k,), and of each pair's information."""


class BlockRequest(NamedTuple):
    """The predictors are X origin + [X, X directions] change, so a large origin adds no noise to a step."""

    likelihood: MultiPredictorLikelihood
    origin: Array
    directions: Array
    change: Array
    limited_step: Array | None
    """The further predictors' last step, if it must respect `MAX_PREDICTOR_STEP`."""
    is_constant: Array
    """For each predictor, whether it has no column but an intercept, and so needs no product with X."""
    has_only_intercept: Array
    """For each predictor, whether only an intercept is estimated."""

    @np.errstate(all="ignore")
    def compute_sums(self, block: Block) -> Sums | None:
        """Return the block's sums, or None if the predictors are invalid."""
        matrix = block.matrix.materialize_block()
        eta = self._multiply_coefficients(matrix, self.origin)
        if block.offset is not None:
            eta[0] += block.offset
        matrix = matrix.append_columns(self.directions) if self.directions.size else matrix
        eta += self._multiply_coefficients(matrix, self.change)
        if self.limited_step is not None:
            steps = self._multiply_coefficients(matrix, self.limited_step)[1:]
            if (abs(steps) > MAX_PREDICTOR_STEP + abs(eta[1:] - steps) / 2).any():
                return None
        sizes, weights = split_row_weights(self.likelihood, block)
        density = self.likelihood.compute_log_density(block.y, eta, sizes)
        deviance = -2 * apply_weights(density.value, weights).sum()
        if not math.isfinite(deviance):
            return None
        row_values = {(k,): score for k, score in enumerate(density.score)} | density.information
        sums = {key: self._sum_rows(matrix, key, apply_weights(v, weights)) for key, v in row_values.items()}
        return sums | {(): [deviance]}

    def _multiply_coefficients(self, matrix: Matrix, coefficients: Array) -> Array:
        product = np.empty((len(self.is_constant), matrix.dense.shape[1]))
        product[self.is_constant] = coefficients.sum(axis=0)[self.is_constant, None]
        product[~self.is_constant] = matrix.multiply_coefficients(coefficients[:, ~self.is_constant])
        return product

    def _sum_rows(self, matrix: Matrix, predictors: tuple[int, ...], values: Array) -> list[Array]:
        match sum(not self.has_only_intercept[k] for k in predictors):
            case 0:
                return [values.sum()]
            case 1:
                return matrix.multiply_transposed(values)
            case _:
                return matrix.compute_gram(values, signed=True)


@dataclass
class DerivativeEvaluator:
    """Evaluates the likelihood as a function of the change of the parameters from `origin`."""

    coordinates: Coordinates
    origin: Array

    def __post_init__(self) -> None:
        problem = self.coordinates.problem
        self._origin_matrix = problem.parameter_map.to_matrix(self.origin) + problem.parameter_map.offsets
        is_intercept = np.append(problem.is_intercept, np.zeros(self.coordinates.directions.shape[1], bool))
        self._has_only_intercept = np.array([is_intercept[c].all() for c in self.coordinates.columns])
        self._is_constant = self._has_only_intercept & ~self._origin_matrix[~problem.is_intercept].any(axis=0)

    def evaluate_likelihood(
        self, variables: Array, step: Array | None = None
    ) -> QuadraticModel[Array] | None:
        """Return the derivatives at `variables`, or None if they, or the `step` to them, are invalid."""
        coordinates, problem = self.coordinates, self.coordinates.problem
        is_limited = not {"zero", "dispersion"}.isdisjoint(problem.parameter_map.predictor_names)
        request = BlockRequest(
            problem.likelihood,
            self._origin_matrix,
            coordinates.directions,
            coordinates.to_matrix(variables),
            coordinates.to_matrix(step) if step is not None and is_limited else None,
            self._is_constant,
            self._has_only_intercept,
        )
        sums = problem.blocks.map_reduce(request.compute_sums, _add_sums)
        if sums is None:
            return None
        deviance = float(sums.pop(())[0])
        score, information = np.zeros(coordinates.size), np.zeros((coordinates.size, coordinates.size))
        for predictors, values in sums.items():
            total = self._assemble_sums(problem.layout, predictors, values)
            segments = tuple(coordinates.segments[k] for k in predictors)
            if len(predictors) == 1:
                score[segments] = total
            else:
                information[segments], information[segments[::-1]] = total, total.T
        is_finite = np.isfinite(score).all() and np.isfinite(information).all()
        return QuadraticModel(variables, deviance, score, information) if is_finite else None

    def _assemble_sums(self, layout: DesignLayout, predictors: tuple[int, ...], sums: list[Array]) -> Array:
        """Return the entries of one predictor's score, or the block of one pair's information."""
        columns = [self.coordinates.columns[k] for k in predictors]
        shape = [len(selected) for selected in columns]
        varying = [c for c, k in zip(columns, predictors, strict=True) if not self._has_only_intercept[k]]
        if not varying or 0 in shape:
            return np.full(shape, 0.0 if varying else sums[0])
        if len(varying) == 1:
            return assemble_transposed_product(layout, sums)[varying[0]].reshape(shape)
        return _to_dense_matrix(assemble_gram(layout, sums))[varying[0]][:, varying[1]]


def compute_deviance(problem: MultiPredictorProblem, values: Array) -> float:
    """Return minus twice the log-likelihood at the parameters `values`; infinity if they are invalid."""
    evaluator = DerivativeEvaluator(Coordinates(problem, np.zeros(len(values), dtype=bool)), values)
    model = evaluator.evaluate_likelihood(np.empty(0))
    return math.inf if model is None else model.deviance


def _add_sums(first: Sums | None, second: Sums | None) -> Sums | None:
    if first is None or second is None:
        return None
    return {key: add_arrays(values, second[key]) for key, values in first.items()}


def _to_dense_matrix(gram: Gram) -> Array:
    if gram.is_in_order:
        return gram.dense_block
    order = np.argsort(np.concatenate([gram.absorbed_indices, gram.dense_indices]))
    blocks = [[np.diag(gram.diagonal), gram.cross_block], [gram.cross_block.T, gram.dense_block]]
    return np.block(blocks)[order][:, order]
