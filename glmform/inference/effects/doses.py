"""The dose at which the mean reaches a given value, such as the median effective dose.

With eta = a + b u, where u is the dose as the formula has it, the mean is p at u = (g(p) - a) / b. By the
delta method, its standard error is that of the linear predictor there, over |b| (Venables and Ripley 2002,
"Modern Applied Statistics with S", section 7.2).
"""

from dataclasses import dataclass

import numpy as np
lazy from scipy.optimize import elementwise

from glmform.arrays import Array
from glmform.errors import GLMError, format_truncated_list
from glmform.formula.derivatives import replace_numbers
from glmform.formula.evaluation.expressions import ColumnReference, get_referenced_columns
from glmform.inference.combinations import EstimateWithError, LinearFunctions
from glmform.inference.effects.column_summary import ColumnSummary
from glmform.inference.effects.grid import ReferenceGrid
from glmform.inference.effects.source_rows import (
    evaluate_numeric,
    get_offset_expressions,
    group_variables_by_column,
)
from glmform.models import FittedModel


@dataclass(frozen=True)
class DoseVariable:
    """A numeric column that enters the model through one variable, such as `dose` or `log(dose)`."""

    grid: ReferenceGrid
    column: ColumnSummary
    index: int

    @classmethod
    def from_name(cls, grid: ReferenceGrid, name: str | None) -> DoseVariable:
        """Return the column `name`, or by default the model's only numeric one."""
        encoding = grid.encoding
        column = _find_only_number(grid) if name is None else grid.get_variable(name, "variable")
        indices = group_variables_by_column(encoding)[column.name]
        offsets = get_offset_expressions(encoding)
        labels = [encoding.variables[index].label for index in indices]
        labels += [part.label for part in offsets if column.name in get_referenced_columns(part.expression)]
        only = encoding.variables[indices[0]] if len(labels) == len(indices) == 1 else None
        if column.levels or not only or only.levels or len(only.suffixes) > 1 or len(only.columns) > 1:
            raise GLMError(
                f"dose() needs a linear predictor that is a straight line in the number {column.name}, or "
                f"in one function of it such as log({column.name}). Here it enters as "
                f"{format_truncated_list(labels)}. Read the dose from predict() over a range of doses."
            )
        return cls(grid, column, indices[0])

    @property
    def label(self) -> str:
        return self.grid.encoding.variables[self.index].label

    @property
    def is_transformed(self) -> bool:
        return not isinstance(self.grid.encoding.parts[self.index].expression, ColumnReference)

    @np.errstate(all="ignore")
    def estimate_effective_dose(self, model: FittedModel, means: Array, by: list[str]) -> EstimateWithError:
        """Return the transformed dose for each of `means`, within each combination of `by`."""
        columns, size = self.grid.build_cartesian_product(by)

        def build_rows(groups: Array, doses: Array) -> LinearFunctions:
            selected = {name: column[groups] for name, column in columns.items()}
            return self.grid.build_rows(selected, len(doses), {self.index: doses})

        groups = np.repeat(np.arange(size), len(means))
        line = build_rows(np.tile(np.arange(size), 2), np.repeat([0.0, 1.0], size)).linearize(model)
        slope = line.subtract_rows(size + groups, groups).mask_inestimable(model).values
        dose = (np.tile(model.link(means), size) - line.values[groups]) / slope
        eta = build_rows(groups, np.where(np.isfinite(dose), dose, 0)).evaluate(model)
        dose = np.where(np.isfinite(dose + eta.value), dose, np.nan)
        return EstimateWithError(dose, np.where(np.isnan(dose), np.nan, eta.se / abs(slope)), eta.df)

    @np.errstate(all="ignore")
    def invert_transformation(self, values: Array) -> Array:
        """Return the doses that the transformation maps to `values`; NaN where there is not exactly one."""
        doses, function_values = self._build_bracketing_grid()
        if not len(doses):
            return np.full(len(values), np.nan)
        indices = np.searchsorted(function_values, values).clip(1, len(doses) - 1)
        lower, upper = np.sort([doses[indices - 1], doses[indices]], axis=0)

        def compute_error(x: Array, target: Array) -> Array:
            return self._transform_doses(x) - target

        root = elementwise.find_root(compute_error, (lower, upper), args=(values,))
        return np.where(root.success, root.x, np.nan)

    def _transform_doses(self, doses: Array) -> Array:
        columns = {self.column.name: replace_numbers(self.column.reference, doses)}
        return evaluate_numeric(self.grid.encoding.parts[self.index], columns, len(doses))[0]

    def _build_bracketing_grid(self) -> tuple[Array, Array]:
        """Return doses by increasing function value: of both signs if monotone, else of the data's."""
        magnitudes = np.geomspace(1e-150, 1e150, 2001)
        doses, column = np.concatenate([-magnitudes[::-1], [0.0], magnitudes]), self.column
        function_values = self._transform_doses(doses)
        is_finite = np.isfinite(function_values)
        for mask in (is_finite, is_finite & (doses * column.minimum >= 0) & (doses * column.maximum >= 0)):
            for step in (1, -1):
                if mask.sum() > 1 and (np.diff(function_values[mask][::step]) >= 0).all():
                    return doses[mask][::step], function_values[mask][::step]
        return np.empty(0), np.empty(0)


def _find_only_number(grid: ReferenceGrid) -> ColumnSummary:
    numbers = [v for v in grid.variables.values() if v.in_terms and v.levels is None]
    numbers = [v for v in numbers if not v.is_indicator] or numbers
    if not numbers:
        raise GLMError("dose() needs a numeric variable to be the dose, and the model has none.")
    if len(numbers) > 1:
        raise GLMError(
            f"Any of {format_truncated_list(v.name for v in numbers)} could be the dose. Name one with "
            "variable=; the others are held at their means, or at the values in at=."
        )
    return numbers[0]


def read_target_means(p: object, model: FittedModel) -> Array:
    """Return `p` as means that lie strictly inside the ranges of the family and the link."""
    if model.distribution.link is None or model.has_absorbed_effects:
        raise GLMError(
            "dose() needs a mean that is the inverse link of one linear predictor, without absorbed effects. "
            "Read the dose from predict() over a range of doses instead."
        )
    domain = model.family.mean_domain
    try:
        means = np.array(p, dtype=float, ndmin=1)
    except TypeError, ValueError:
        means = np.array([np.nan])
    with np.errstate(all="ignore"):
        is_inside = (domain.lower < means) & (means < domain.upper) & np.isfinite(model.link(means))
    if means.ndim > 1 or not len(means) or not is_inside.all():
        raise GLMError(
            f"p must be one or more means that the model can reach, between {domain.lower:g} and "
            f"{domain.upper:g}, such as 0.5 or [0.5, 0.9], not {p!r}."
        )
    return means
