"""Each term's centred contribution to the linear predictor, as R's predict(type = "terms") gives it."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from glmform.arrays import Array
from glmform.design import Matrix, assemble_transposed_product
from glmform.inference.covariances import CANCELLATION_TOLERANCE
from glmform.inference.prediction.means import Predictor, RowStatus
from glmform.models import Block, Covariance, Estimate, Model, add_arrays, compute_critical_values
from glmform.models.blocks import RowRange

ORTHOGONALITY_TOLERANCE = 1e-9


@dataclass(frozen=True)
class TermPredictor(Predictor):
    """Predicts (x - m)' b over each term's columns in the first linear predictor, where m is `centre`."""

    centre: Array

    @cached_property
    def _term_columns(self) -> dict[str, range]:
        is_used = self.estimate.parameters.column_indices[0] >= 0
        return {label: r for label, r in self.estimate.encoding.term_columns.items() if is_used[r].any()}

    @cached_property
    def _separation_sketch(self) -> Array | None:
        separation = self.estimate.separation
        return None if separation is None else self.estimate.parameters.gather_columns(separation.probes)

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(self._term_columns)

    @property
    def constant(self) -> float:
        """The first predictor at `centre`, without the offset; NaN if separation leaves it undefined."""
        sketch, centre = self._separation_sketch, self.centre
        if sketch is not None and _is_nonzero(centre @ sketch, abs(centre) @ abs(sketch)):
            return np.nan
        return float(centre @ self.estimate.parameters.coefficient_matrix[:, 0])

    @np.errstate(all="ignore")
    def predict_block(self, block: Block, rows: RowRange, is_fitted: bool) -> Array:
        matrix, term_count = block.matrix.materialize_block(), len(self._term_columns)
        values = np.empty((4 if self.interval else 1, term_count, block.size))
        for index, columns in enumerate(self._term_columns.values()):
            mask = np.zeros(len(self.centre))
            mask[columns] = 1
            values[:, index] = self._predict_term(matrix, mask)
        is_estimable = self.estimate.is_estimable(matrix) & np.isfinite(values[0]).all(axis=0)
        status = np.where(is_estimable, RowStatus.VALID, RowStatus.NOT_ESTIMABLE)
        return np.vstack([*values, status]).T

    def _predict_term(self, matrix: Matrix, mask: Array) -> list[Array]:
        estimate = self.estimate
        coefficients = estimate.parameters.coefficient_matrix[:, 0] * mask
        value = matrix.multiply_coefficients(coefficients) - self.centre @ coefficients
        if self._separation_sketch is not None:
            sketch = self._separation_sketch * mask[:, None]
            changes = matrix.multiply_coefficients(sketch) - (self.centre @ sketch)[:, None]
            magnitudes = matrix.multiply_absolute(sketch) + (abs(self.centre) @ abs(sketch))[:, None]
            value[_is_nonzero(changes, magnitudes)] = np.nan
        if not self.interval:
            return [value]
        se = np.where(
            np.isnan(value) | estimate.on_boundary, np.nan, np.sqrt(self._compute_variances(matrix, mask))
        )
        half_width = compute_critical_values(self.level, estimate.df_test) * se
        return [value, se, value - half_width, value + half_width]

    def _compute_variances(self, matrix: Matrix, mask: Array) -> Array:
        """Return (x - m)' V (x - m) over one term's columns, as x'Vx - 2 x'Vm + m'Vm."""
        full, gather = self.estimate.covariance, self.estimate.parameters.gather_columns
        covariance = Covariance(
            np.where(mask[:, None], gather(full.root), 0.0), gather(full.diagonal) * mask, full.subtracted
        )
        product = covariance.multiply_vectors(self.centre)
        centre_variance = self.centre @ product
        variances = (
            covariance.compute_row_variances(matrix)
            - 2 * matrix.multiply_coefficients(product)
            + centre_variance
        )
        # Only a multiway sandwich gives a variance that is negative beyond rounding.
        is_negative = variances < -CANCELLATION_TOLERANCE * abs(centre_variance)
        return np.where(is_negative & bool(full.subtracted), np.nan, variances.clip(0))


def _is_nonzero(sums: Array, magnitudes: Array) -> Array:
    return np.asarray((abs(sums) > ORTHOGONALITY_TOLERANCE * magnitudes).any(axis=0))


def compute_column_means(model: Model, estimate: Estimate) -> Array:
    """Return the mean of each design column over the rows used; zeros without an intercept, as in R.

    Separated rows are left out unless all rows are separated, since they would make every term infinite.
    """
    if not model.encoding.formula.intercept:
        return np.zeros(model.layout.width)

    def sum_columns(excluding: Estimate | None) -> Array:
        sums = model.blocks.map_reduce(partial(_sum_block_columns, excluding), add_arrays)
        return assemble_transposed_product(model.layout, sums)

    totals = sum_columns(estimate if estimate.has_separation else None)
    if not totals[0]:
        totals = sum_columns(None)
    return totals / totals[0]


@np.errstate(all="ignore")
def _sum_block_columns(separated: Estimate | None, block: Block) -> list[Array]:
    matrix = block.matrix.materialize_block()
    counts = np.ones(block.size) if block.frequencies is None else block.frequencies.astype(float)
    if separated is not None:
        counts *= np.isfinite(separated.compute_predictors(block, matrix, is_fitted=True)).all(axis=0)
    return matrix.multiply_transposed(counts)
