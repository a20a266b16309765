"""A row block: the unit of a pass over the data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from glmform.arrays import Array
from glmform.design import Matrix, StoredMatrix


@dataclass(slots=True)
class Block:
    """Consecutive rows of a model. None means weights of 1, frequencies of 1, or no offset."""

    matrix: StoredMatrix
    response: Array
    """In the data's own dtype; `y` gives it as floats."""
    weights: Array | None = None
    frequencies: Array | None = None
    offset: Array | None = None
    trials: Array | None = None
    """Set only if the weights are trials times a row count, which the likelihood treats differently."""

    @property
    def size(self) -> int:
        return self.matrix.size

    @property
    def y(self) -> Array:
        return self.response.astype(float, copy=False)

    @property
    def total_weight(self) -> Array | None:
        """Each row's prior weight times its frequency."""
        if self.weights is not None and self.frequencies is not None:
            return np.multiply(self.weights, self.frequencies, dtype=float)
        either = self.frequencies if self.weights is None else self.weights
        return None if either is None else either.astype(float, copy=False)

    def compute_linear_predictor(self, matrix: Matrix, coef: Array) -> Array:
        """Return offset + X b, given the block's materialized `matrix`."""
        eta = matrix.multiply_coefficients(coef)
        if self.offset is not None:
            eta += self.offset
        return eta

    def take(self, rows: Array) -> Block:
        """Return the block of the rows at these indices."""
        columns = [None if column is None else column[rows] for column in self._get_optional_columns()]
        return Block(self.matrix.take(rows), self.response[rows], *columns)

    def drop_zero_weight_rows(self) -> Block:
        """Return the block without its rows of zero weight, which do not affect a fit."""
        weights = self.total_weight
        return self if weights is None or weights.all() else self.take(np.flatnonzero(weights))

    @staticmethod
    def stack(blocks: Sequence[Block]) -> Block:
        """Concatenate the rows of several blocks."""
        by_column: list[Any] = list(zip(*(block._get_optional_columns() for block in blocks), strict=True))
        columns = [None if chunks[0] is None else np.concatenate(chunks) for chunks in by_column]
        matrix = StoredMatrix.stack([block.matrix for block in blocks])
        return Block(matrix, np.concatenate([block.response for block in blocks]), *columns)

    def _get_optional_columns(self) -> tuple[Array | None, ...]:
        return self.weights, self.frequencies, self.offset, self.trials


class ResponseTotals(NamedTuple):
    """The size and range of the response, over the rows of positive weight."""

    rows: int
    observations: int
    """Rows, counted by their frequencies."""
    total_weight: float
    weighted_sum: float
    minimum: float
    maximum: float

    @property
    def mean(self) -> float:
        """The weighted mean of the response."""
        return self.weighted_sum / self.total_weight

    def merge(self, other: ResponseTotals) -> ResponseTotals:
        return ResponseTotals(
            self.rows + other.rows,
            self.observations + other.observations,
            self.total_weight + other.total_weight,
            self.weighted_sum + other.weighted_sum,
            min(self.minimum, other.minimum),
            max(self.maximum, other.maximum),
        )


def compute_response_totals(block: Block) -> ResponseTotals:
    """Return the totals of a block that has no rows of zero weight."""
    y, weights = block.y, block.total_weight
    return ResponseTotals(
        block.size,
        block.size if block.frequencies is None else int(block.frequencies.sum(dtype=float)),
        block.size if weights is None else float(weights.sum()),
        float(y.sum() if weights is None else weights @ y),
        float(y.min(initial=np.inf)),
        float(y.max(initial=-np.inf)),
    )


def apply_weights(values: Array, weights: Array | None) -> Array:
    """Return `values` times `weights`, where None means 1."""
    return values if weights is None else values * weights


def add_arrays(first: Sequence[Any], second: Sequence[Any]) -> list[Any]:
    """Add two blocks' lists of sums element by element."""
    return [a + b for a, b in zip(first, second, strict=True)]
