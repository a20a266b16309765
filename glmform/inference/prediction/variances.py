"""The sampling variances of functions of each row's linear predictors, by the delta method."""

from functools import cached_property

import numpy as np
from scipy import sparse

from glmform.arrays import Array
from glmform.design import Matrix
from glmform.models import Estimate
from glmform.models.blocks import RowRange


class PredictorVariances:
    """The uncertainty of the K linear predictors of a block of n rows.

    A function of the predictors is given by its K by n `gradient`. `group_rows` holds the block's rows if
    the predictors include their random or absorbed effects, whose uncertainty then counts too.
    """

    def __init__(self, estimate: Estimate, matrix: Matrix, group_rows: RowRange | None) -> None:
        self._estimate, self._matrix, self._group_rows = estimate, matrix, group_rows
        self._is_plain = estimate.has_capability("plain_glm")

    def compute_variances(self, gradient: Array) -> Array:
        """Return the variance of the function in each row."""
        if self._is_plain:
            return gradient[0] ** 2 * self._plain_variances
        jacobian = self._build_jacobian(gradient)
        if self._group_rows is None:
            return self._estimate.compute_variances(jacobian)
        return self._estimate.compute_conditional_variances(jacobian, gradient[0], self._group_rows)

    def compute_degrees_of_freedom(self, gradient: Array) -> Array | float:
        """Return the degrees of freedom of the function's t statistic."""
        if self._is_plain:
            return self._estimate.df_test
        return self._estimate.compute_degrees_of_freedom(self._build_jacobian(gradient))

    def compute_displacement(self, gradient: Array) -> Array:
        """Return the most probable change in the predictors that raises the function by one standard error.

        It is C g / sqrt(g' C g), for the covariance C of the predictors and the gradient g.
        """
        if len(gradient) == 1:
            return np.copysign(np.sqrt(self.compute_variances(np.ones_like(gradient))), gradient)
        unit = np.nan_to_num(gradient / np.sqrt(self.compute_variances(gradient)), posinf=0, neginf=0)
        # The polarisation identity: Cov(a, b) = (Var(a + b) - Var(a - b)) / 4.
        axes = np.eye(len(gradient))[:, :, None]
        return (
            np.array([self.compute_variances(unit + a) - self.compute_variances(unit - a) for a in axes]) / 4
        )

    @cached_property
    def _plain_variances(self) -> Array:
        return self._estimate.covariance.compute_row_variances(self._matrix)

    @cached_property
    def _jacobians(self) -> list[sparse.csr_array]:
        parameters = self._estimate.parameters
        rows = self._matrix.select_sparse_rows(np.arange(self._matrix.dense.shape[1]))
        return [rows @ parameters.build_selection(k) for k in range(parameters.predictor_count)]

    def _build_jacobian(self, gradient: Array) -> sparse.csr_array:
        first, *others = (sparse.diags_array(g) @ j for g, j in zip(gradient, self._jacobians, strict=True))
        return sparse.csr_array(sum(others, first))
