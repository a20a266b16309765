"""Average predictions, average marginal effects and predicted totals."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import NamedTuple

import numpy as np

from glmform.arrays import Array
from glmform.data.frames import CategoricalColumn, Column
from glmform.errors import GLMError
from glmform.inference.combinations import EstimateWithError, Linearization
from glmform.inference.effects.arguments import flatten_values
from glmform.inference.effects.averages import Averages, RowQuantity, compute_averages
from glmform.inference.effects.column_summary import ColumnSummary
from glmform.inference.effects.grid import ReferenceGrid
from glmform.inference.effects.labels import Labels, add_outcome_labels, cross_labels
from glmform.inference.effects.means import Means, compute_mean_columns
from glmform.inference.effects.population import PopulationRequest
from glmform.inference.effects.row_quantities import Mean, ResponseVariance, Slope
from glmform.inference.effects.scenarios import Scenarios
from glmform.inference.effects.source_rows import group_variables_by_column
from glmform.models import FittedModel


def compute_average_predictions(
    model: FittedModel, grid: ReferenceGrid, terms: list[str], request: PopulationRequest, level: float
) -> Means:
    """Average the mean with every row set to each combination of `terms` and of the grid's fixed values."""
    model = model.build_population_model()
    strata = [name for name, values in grid.fixed_values.items() if name not in terms and len(values) > 1]
    columns, count = grid.build_cartesian_product(list(dict.fromkeys([*terms, *grid.fixed_values])))
    population = request.open_rows(model, columns)
    averages = compute_averages(
        population, [Mean(model, population, Scenarios(model.encoding, count, columns), grid)]
    )
    labels = _build_labels(model, grid, {name: columns[name] for name in (*terms, *strata)}, averages)
    (response,), is_counterfactual = averages.quantities, bool(terms or strata)
    compared = terms or strata or population.by
    if not is_counterfactual and population.is_conditional:  # Subgroups do not share their absorbed effects.
        response = replace(response, absorbed_dependence="nonlinear")
    size = math.prod(len(grid.get_values(name)) for name in terms or strata)
    size = size if is_counterfactual else len(averages.group_weights)
    family_sizes = np.full(len(response.values) // size, size)
    return Means(
        model, labels, compared, family_sizes, response, compute_mean_columns(model, response, level)
    )


class Change(NamedTuple):
    """The change in a variable: between `values`, by `increment`, or else a slope."""

    variable: ColumnSummary
    values: Column | None = None
    increment: float | None = None

    @property
    def scenario_count(self) -> int:
        return len(self.values) if self.values is not None else 1 if self.increment is None else 2


def read_changes(grid: ReferenceGrid, variables: object) -> list[Change]:
    """Return the change for each variable that the argument `variables` names."""
    if isinstance(variables, Mapping):
        changes = [_read_change(grid, name, given) for name, given in variables.items()]
    else:
        in_terms = [name for name, variable in grid.variables.items() if variable.in_terms]
        names = in_terms if variables is None else grid.resolve_names(variables, "variables")
        changes = [_read_change(grid, name, None) for name in names]
    if variables is None:
        changes = [c for c in changes if c.values is None or c.variable.name not in grid.fixed_values]
    if not changes:
        raise GLMError("marginal_effects() needs a variable on the right side of the model.")
    for change in changes:
        if change.values is not None and (name := change.variable.name) in grid.fixed_values:
            raise GLMError(f"The effect of {name} compares its values, so at cannot also fix {name}.")
    return changes


def _read_change(grid: ReferenceGrid, name: str, given: object) -> Change:
    variable = grid.get_valued_variable(name, "variables")
    if given is None:
        is_discrete = variable.levels is not None or variable.is_indicator
        return Change(variable, variable.reference if is_discrete else None)
    if isinstance(given, Real) and not isinstance(given, bool):
        if isinstance(variable.reference, CategoricalColumn) or not (math.isfinite(given) and given):
            raise GLMError(
                f"variables gives {name} the increase {given!r}, which needs a numeric column and a finite "
                f"number other than 0. For a change between two values, write {{{name!r}: [a, b]}}."
            )
        return Change(variable, increment=float(given))
    if len(values := flatten_values(given, name, "variables")) != 2:
        raise GLMError(f"variables takes two values or one increase for {name}, not {given!r:.100}.")
    return Change(variable, variable.build_column(values))


class MarginalEffect(NamedTuple):
    """A variable's effects. Row i is its slope or its `contrasts[i]`-th contrast, where `labels` say."""

    change: Change
    contrasts: Array
    labels: Labels
    estimates: EstimateWithError


def compute_marginal_effects(
    model: FittedModel, grid: ReferenceGrid, changes: Sequence[Change], request: PopulationRequest
) -> list[MarginalEffect]:
    """Average the effect of each change, at each combination of the grid's fixed values."""
    model = model.build_population_model()
    columns, count = grid.build_cartesian_product(list(grid.fixed_values))
    population, readers = request.open_rows(model, columns), group_variables_by_column(model.encoding)

    def build_quantity(change: Change) -> RowQuantity:
        name, size = change.variable.name, change.scenario_count
        steps, settings = np.tile(np.arange(size), count), np.repeat(np.arange(count), size)
        scenarios = Scenarios(
            model.encoding, count * size, {k: column[settings] for k, column in columns.items()}
        )
        if change.values is not None:
            return Mean(
                model,
                population,
                replace(scenarios, columns={**scenarios.columns, name: change.values[steps]}),
                grid,
            )
        if change.increment is not None:
            return Mean(model, population, replace(scenarios, increments={name: steps * change.increment}))
        return Slope(model, population, scenarios, name, readers[name])

    averages = compute_averages(population, list(map(build_quantity, changes)))
    shown = {name: column for name, column in columns.items() if len(grid.get_values(name)) > 1}
    labels = _build_labels(model, grid, shown, averages)
    return [_build_effect(model, *pair, labels) for pair in zip(changes, averages.quantities, strict=True)]


def _build_effect(
    model: FittedModel, change: Change, averages: Linearization, labels: Labels
) -> MarginalEffect:
    size = change.scenario_count
    cell_count = len(averages.values) // size
    if change.values is None and change.increment is None:
        contrasts, cells = np.zeros(cell_count, np.intp), np.arange(cell_count)
        is_additive = averages.absorbed_dependence == "additive"
        effects = replace(averages, absorbed_dependence="none") if is_additive else averages
    else:
        contrasts, cells = np.divmod(np.arange((size - 1) * cell_count), cell_count)
        effects = averages.subtract_rows(cells * size + contrasts + 1, cells * size)
    estimates = effects.evaluate(model)
    # Where every row is separated, nothing says how its mean would change.
    is_unknown = ~np.isfinite(estimates.value) | (
        model.has_separation & (abs(effects.jacobian).sum(axis=1) == 0)
    )
    estimates = estimates._replace(value=np.where(is_unknown, np.nan, estimates.value))
    rows = {name: [values[cell] for cell in cells.tolist()] for name, values in labels.items()}
    return MarginalEffect(change, contrasts, rows, estimates)


class Totals(NamedTuple):
    """Sums of means, and the variance of the summed responses about them."""

    labels: Labels
    estimates: EstimateWithError
    process_variances: Array


def compute_totals(model: FittedModel, request: PopulationRequest) -> Totals:
    """Sum the means of new rows, as in England and Verrall (2002), "Stochastic claims reserving"."""
    population, scenarios = (
        request.open_rows(model, {}, is_conditional=True),
        Scenarios(model.encoding, 1, {}),
    )
    averages = compute_averages(
        population, [kind(model, population, scenarios) for kind in (Mean, ResponseVariance)]
    )
    means, variances = averages.quantities
    weights = np.resize(averages.group_weights, len(means.values))
    totals = means.apply_chain_rule(weights * means.values, weights).evaluate(model)
    return Totals(
        add_outcome_labels(averages.group_labels, model.distribution.outcomes),
        totals,
        weights * variances.values,
    )


def _build_labels(
    model: FittedModel, grid: ReferenceGrid, columns: Mapping[str, Column], averages: Averages
) -> Labels:
    """Return the labels of the scenarios' `columns`, then of the subgroups, then of the outcomes."""
    scenario_labels: dict[str, list[Hashable]] = {
        name: grid.variables[name].get_labels(column) for name, column in columns.items()
    }
    group_labels = {
        f"{name}_observed" if name in columns else name: values
        for name, values in averages.group_labels.items()
    }
    return add_outcome_labels(cross_labels(scenario_labels, group_labels), model.distribution.outcomes)
