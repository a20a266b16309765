"""Functions of a model's parameters, with standard errors by the delta method."""

import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
from scipy import sparse

from glmform.arrays import Array
from glmform.models import FittedModel, compute_critical_values, compute_p_values

type AbsorbedDependence = Literal["none", "additive", "nonlinear"]
"""How a quantity depends on absorbed effects, which have no covariance. A difference cancels "additive"."""


class EstimateWithError(NamedTuple):
    """Estimates, their standard errors and the degrees of freedom of their t statistics."""

    value: Array
    se: Array
    df: Array | float = math.inf

    def compute_limits(self, critical_value: float | Array) -> tuple[Array, Array]:
        """Return the lower and upper Wald limits for a critical value."""
        return self.value - critical_value * self.se, self.value + critical_value * self.se

    def compute_interval(self, level: float) -> tuple[Array, Array]:
        """Return the lower and upper Wald limits for a confidence level."""
        return self.compute_limits(compute_critical_values(level, self.df))

    @property
    def statistic(self) -> Array:
        """The z or t statistic of the hypothesis that the quantity is zero."""
        with np.errstate(all="ignore"):
            return self.value / self.se

    @property
    def p(self) -> Array:
        """The two-sided p-value of `statistic`."""
        return compute_p_values(self.statistic, self.df)


def has_wald_errors(model: FittedModel) -> bool:
    """Return whether the model has a covariance, and an interior maximum at which Wald's method is valid."""
    return model.has_capability("covariance") and not model.on_boundary


@dataclass(frozen=True)
class Linearization:
    """Functions of the parameters: their values at the estimate, and their Jacobian there.

    Attributes:
        values: NaN where a function is undefined.
        jacobian: a row for each function and a column for each parameter.
        is_linear: whether `values` still holds arbitrary numbers for inestimable functions, which may
            cancel in a difference.
        separated_fractions: for averages, the weighted fraction of rows whose predictor is infinite.
        absorbed_dependence: standard errors are NaN unless this is "none".
    """

    values: Array
    jacobian: sparse.csr_array
    is_linear: bool = False
    separated_fractions: Array | None = None
    absorbed_dependence: AbsorbedDependence = "none"

    @np.errstate(all="ignore")
    def subtract_rows(self, first: Array, second: Array) -> Linearization:
        """Return each of the functions `first` minus the corresponding one of `second`."""
        jacobian = _build_difference_matrix(first, second, len(self.values)) @ self.jacobian
        if (fractions := self.separated_fractions) is not None:
            # A contrast that separates more rows on one side has a limit, but no standard error.
            jacobian = scale_rows(jacobian, np.where(fractions[first] == fractions[second], 1, np.nan))
        dependence: AbsorbedDependence = "nonlinear" if self.absorbed_dependence == "nonlinear" else "none"
        values = self.values[first] - self.values[second]
        return Linearization(values, jacobian, self.is_linear, absorbed_dependence=dependence)

    def mask_inestimable(self, model: FittedModel) -> Linearization:
        """Return the functions with NaN for those that depend on an aliased or separated direction."""
        if not self.is_linear:
            return self
        values = np.where(model.find_estimable_rows(self.jacobian), self.values, np.nan)
        return replace(self, values=values, is_linear=False)

    def apply_chain_rule(self, values: Array, derivatives: Array) -> Linearization:
        """Return f of each function, given its `values` and `derivatives`. Mask inestimable ones first."""
        dependence: AbsorbedDependence = "none" if self.absorbed_dependence == "none" else "nonlinear"
        jacobian = scale_rows(self.jacobian, derivatives)
        return replace(self, values=values, jacobian=jacobian, absorbed_dependence=dependence)

    @np.errstate(all="ignore")
    def evaluate(self, model: FittedModel) -> EstimateWithError:
        """Return the values with their standard errors, the roots of the diagonal of J V J'."""
        values = self.mask_inestimable(model).values
        if not has_wald_errors(model) or self.absorbed_dependence != "none":
            return EstimateWithError(values, np.full(len(values), np.nan), model.df_test)
        se = np.sqrt(model.compute_variances(self.jacobian))  # A two-way sandwich can be indefinite.
        is_limit = (se == 0) & (model.has_separation and not self.is_linear)
        se = np.where(np.isfinite(values) & ~is_limit, se, np.nan)
        return EstimateWithError(values, se, model.compute_degrees_of_freedom(self.jacobian))


@dataclass(frozen=True)
class LinearFunctions:
    """Rows of the design matrix, each with an offset, which is NaN for a row that is undefined."""

    matrix: sparse.csr_array
    offset: Array

    def subtract_rows(self, first: Array, second: Array) -> LinearFunctions:
        """Return each of the rows `first` minus the corresponding one of `second`."""
        matrix = _build_difference_matrix(first, second, len(self.offset)) @ self.matrix
        return LinearFunctions(matrix, self.offset[first] - self.offset[second])

    def linearize(self, model: FittedModel, predictor: int = 0) -> Linearization:
        """Return one of the model's linear predictors at these rows."""
        parameters = model.parameters
        values = self.matrix @ parameters.coefficient_matrix[:, predictor] + self.offset * (predictor == 0)
        jacobian = self.matrix @ parameters.build_selection(predictor)
        return Linearization(np.where(np.isfinite(self.offset), values, np.nan), jacobian, is_linear=True)

    def evaluate(self, model: FittedModel) -> EstimateWithError:
        """Return the first linear predictor at these rows; NaN where it is not estimable."""
        return self.linearize(model).evaluate(model)

    def is_estimable(self, model: FittedModel) -> Array:
        """Return a mask of the rows whose first predictor depends on no aliased or separated direction."""
        return model.find_estimable_rows(self.linearize(model).jacobian)


@np.errstate(all="ignore")
def scale_rows(matrix: sparse.csr_array, factors: Array) -> sparse.csr_array:
    """Return diag(factors) times `matrix`."""
    data = matrix.data * np.repeat(factors, np.diff(matrix.indptr))
    return sparse.csr_array((data, matrix.indices, matrix.indptr), shape=matrix.shape, copy=True)


def _build_difference_matrix(first: Array, second: Array, column_count: int) -> sparse.csr_array:
    size = len(first)
    entries = (np.tile([1.0, -1.0], size), np.stack([first, second], 1).ravel(), 2 * np.arange(size + 1))
    return sparse.csr_array(entries, shape=(size, column_count))
