"""The quantities that are averaged over rows: the mean, its slope, and the response's variance."""

from dataclasses import replace
from typing import NamedTuple, override

import numpy as np
from scipy import sparse

from glmform.arrays import Array
from glmform.design import Matrix, store_matrix
from glmform.design.terms import get_term_width
from glmform.inference.effects.averages import GRADIENT, SEPARATED, VALUE, EvaluatedRows, RowQuantity
from glmform.inference.effects.grid import ReferenceGrid
from glmform.inference.effects.population import Population
from glmform.inference.effects.scenarios import Scenarios
from glmform.inference.effects.source_rows import (
    SourceRows,
    differentiate_numeric,
    get_offset_expressions,
    get_term_column_names,
    get_term_variables,
)
from glmform.inference.effects.subgroups import Subgroups
from glmform.interpolation import PiecewiseChebyshev
from glmform.models import FittedModel
from glmform.models.family_distribution import FamilyDistribution

MIN_INTERPOLATED_SCENARIO_COUNT = 50
INTERPOLATION_TOLERANCE = 1e-13
FINITE_DIFFERENCE_STEP = 1e-5


class Shifts(NamedTuple):
    """Scenarios whose predictor exceeds that of scenario `base` by the same amount `eta` in every row."""

    base: int
    indices: Array
    eta: Array
    jacobian: sparse.coo_array


class Mean(RowQuantity):
    """The mean response. With a `grid`, many scenarios that only shift the predictor share their work."""

    def __init__(
        self,
        model: FittedModel,
        population: Population,
        scenarios: Scenarios,
        grid: ReferenceGrid | None = None,
    ) -> None:
        super().__init__(model, population, scenarios)
        self.shifts = (
            None if grid is None or len(self.selections) > 1 else _find_shifts(model, grid, scenarios)
        )

    @override
    def sum_rows(self, rows: SourceRows, groups: Subgroups) -> Array:
        return self._sum_means(rows, groups, self.evaluate_rows(rows))[0]

    @override
    def sum_scenarios(self, rows: SourceRows, groups: Subgroups) -> Array:
        if self.shifts is None:
            return super().sum_scenarios(rows, groups)
        sums = np.empty((self.shape[0], len(groups.keys), *self.shape[1:]))
        sums[self.shifts.indices] = self._interpolate_sums(rows, groups, self.shifts)
        others = np.delete(np.arange(self.shape[0]), self.shifts.indices)
        for index, changed in zip(others, self.scenarios.iter_rows(rows, others), strict=True):
            sums[index] = self.sum_rows(changed, groups)
        return sums

    def _sum_means(
        self, rows: SourceRows, groups: Subgroups, evaluated: EvaluatedRows
    ) -> tuple[Array, Array]:
        """Return the sums, and the weighted derivatives of the means in the predictors."""
        derivatives = rows.weights * self.compute_mean_gradients(evaluated.eta)
        gradients = self.sum_gradients(evaluated.matrix, derivatives, groups)
        means = self.distribution.compute_means(evaluated.eta)
        return self.pack_sums(rows, groups, evaluated, means, gradients), derivatives

    def _interpolate_sums(self, rows: SourceRows, groups: Subgroups, shifts: Shifts) -> Array:
        """The sums are smooth in the shift, so a few evaluations on the rows serve all scenarios."""
        (rows,), count = self.scenarios.iter_rows(rows, np.array([shifts.base])), len(groups.keys)
        matrix, eta = self.compute_predictors(rows)

        def sum_shifted(shift: float) -> Array:
            sums, derivatives = self._sum_means(rows, groups, self.restrict_predictors(matrix, eta + shift))
            slopes = groups.sum_values(derivatives[0, 0])
            return np.concatenate([slopes, sums[:, 0, VALUE], sums.ravel()])

        def is_converged(coefficients: Array) -> bool:
            series = coefficients[:, : 2 * count]
            smaller_end = np.minimum(abs(series.sum(axis=0)), abs(series[::2].sum(0) - series[1::2].sum(0)))
            return bool((abs(series[-3:]) <= INTERPOLATION_TOLERANCE * smaller_end).all())

        interpolant = PiecewiseChebyshev(
            lambda points: np.array(list(map(sum_shifted, points))),
            MIN_INTERPOLATED_SCENARIO_COUNT,
            is_converged,
        )
        values = interpolant.evaluate_between(shifts.eta, shifts.eta.min(), shifts.eta.max())
        slopes, sums = values[:, :count], values[:, 2 * count :].reshape(-1, count, *self.shape[1:])
        sums[..., 0, SEPARATED] = groups.sum_values(rows.weights * np.isinf(eta[0]))  # compared exactly
        jacobian = shifts.jacobian
        sums[..., GRADIENT][jacobian.row, :, 0, jacobian.col] += slopes[jacobian.row] * jacobian.data[:, None]
        return sums


def _find_shifts(model: FittedModel, grid: ReferenceGrid, scenarios: Scenarios) -> Shifts | None:
    """Return the estimable shifts; None if the scenarios are few or interact with the rows' own values."""
    names, count = set(scenarios.columns), scenarios.count
    if count < MIN_INTERPOLATED_SCENARIO_COUNT or scenarios.increments or scenarios.get_changed_offsets():
        return None
    if any(names & read and not read <= names for read in get_term_column_names(model.encoding)):
        return None
    # The other variables cancel, so any of their values will do, whether or not those occur together.
    rows = replace(grid, nestings=()).build_rows(scenarios.columns, count).linearize(model)
    base = int(np.isfinite(rows.mask_inestimable(model).values).argmax())
    differences = rows.subtract_rows(np.arange(count), np.full(count, base)).mask_inestimable(model)
    indices = np.flatnonzero(np.isfinite(differences.values))
    if not len(indices):
        return None
    return Shifts(base, indices, differences.values[indices], differences.jacobian[indices].tocoo())


class Slope(RowQuantity):
    """The derivative of the mean in the column `name`, which the variables at `indices` read.

    It is sum_k mu_k eta_k', where mu_k is the derivative in predictor k and ' is that in the column. Its
    gradient is sum_k (mu_k X' + sum_l mu_kl eta_l' X) in the parameters of predictor k.
    """

    def __init__(
        self, model: FittedModel, population: Population, scenarios: Scenarios, name: str, indices: list[int]
    ) -> None:
        super().__init__(model, population, scenarios)
        encoding, self.name = model.encoding, name
        widths, terms = [get_term_width(term) for term in encoding.terms], get_term_variables(encoding)
        self.column_masks = {
            index: np.repeat([index in variables for variables in terms], widths)
            for index in indices
            if encoding.variables[index].levels is None
        }

    @override
    def sum_rows(self, rows: SourceRows, groups: Subgroups) -> Array:
        evaluated, derivative_matrices = self.evaluate_rows(rows), self._build_derivative_matrices(rows)
        eta_slopes = np.zeros(evaluated.eta.shape)
        for part in get_offset_expressions(self.model.encoding):
            if (derivative := differentiate_numeric(part, rows, self.name)) is not None:
                eta_slopes[0] += derivative[0]
        first = self.compute_mean_gradients(evaluated.eta)
        gradients = np.zeros((len(groups.keys), self.shape[1], self.shape[2] - 3))
        for matrix, mask in derivative_matrices:
            eta_slopes += matrix.multiply_coefficients(
                self.model.parameters.coefficient_matrix * mask[:, None]
            )
            gradients += self.sum_gradients(matrix, rows.weights * first, groups, mask)
        second = self._differentiate_gradients(evaluated.eta, first, eta_slopes)
        gradients += self.sum_gradients(evaluated.matrix, rows.weights * second, groups)
        sums = self.pack_sums(rows, groups, evaluated, (first * eta_slopes).sum(axis=1), gradients)
        if not self.model.has_estimate.all():
            sums[~self._find_estimable_groups(derivative_matrices, groups), :, VALUE] = np.nan
        return sums

    def _build_derivative_matrices(self, rows: SourceRows) -> list[tuple[Matrix, Array]]:
        """Apply the product rule: a term is linear in each variable, which gives one masked summand."""
        matrices = []
        for index, mask in self.column_masks.items():
            if (
                derivative := differentiate_numeric(self.model.encoding.parts[index], rows, self.name)
            ) is not None:
                values = [*rows.values[:index], tuple(derivative), *rows.values[index + 1 :]]
                matrices.append((store_matrix(self.layout, values, rows.size).materialize_block(), mask))
        return matrices

    def _differentiate_gradients(self, eta: Array, first: Array, eta_slopes: Array) -> Array:
        """Return the derivative of `first`, the means' gradients, along `eta_slopes`."""
        if (link := self.distribution.link) is not None:
            return np.where(first == 0, 0.0, first * link.curvature(eta[0]) * eta_slopes[0])
        lengths = np.where(eta_slopes.any(axis=0), abs(eta_slopes).max(axis=0), 1.0)
        step = FINITE_DIFFERENCE_STEP * eta_slopes / lengths
        difference = self.compute_mean_gradients(eta + step) - self.compute_mean_gradients(eta - step)
        return difference * lengths / (2 * FINITE_DIFFERENCE_STEP)

    def _find_estimable_groups(self, matrices: list[tuple[Matrix, Array]], groups: Subgroups) -> Array:
        """Test a random combination of the rows' slopes, which is estimable only if they all are."""
        weights = np.random.default_rng(0).uniform(1, 2, (1, len(self.selections), len(groups.codes)))
        total = np.zeros((len(groups.keys), self.shape[2] - 3))
        for matrix, mask in matrices:
            total += self.sum_gradients(matrix, weights, groups, mask)[:, 0]
        return self.model.find_estimable_rows(total)


class ResponseVariance(RowQuantity):
    """The variance of a response, scaled so that its weighted sum is that of the weighted total."""

    @override
    def sum_rows(self, rows: SourceRows, groups: Subgroups) -> Array:
        evaluated, distribution = self.evaluate_rows(rows), self.distribution
        if distribution.outcomes:
            variances = (probabilities := distribution.compute_means(evaluated.eta)) * (1 - probabilities)
        elif isinstance(distribution, FamilyDistribution):  # Pearson's dispersion estimates the variance.
            variances = self.model.dispersion * distribution.family.variance(
                distribution.compute_means(evaluated.eta)
            )
        else:
            variances = distribution.compute_variances(evaluated.eta, rows.weights)[None]
            variances = variances * rows.weights if distribution.depends_on_sizes else variances
        return self.pack_sums(rows, groups, evaluated, variances, np.zeros(1))
