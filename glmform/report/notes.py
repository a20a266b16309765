"""The notes that tables of effects share: how they were computed, and what limits their use."""

from collections.abc import Collection

import numpy as np

from glmform.arrays import Array
from glmform.errors import format_truncated_list
from glmform.formula.bound_expressions import collect_column_names
from glmform.formula.evaluation.levels import format_level
from glmform.inference.effects.grid import ReferenceGrid
from glmform.inference.effects.population import PopulationRequest
from glmform.models import FittedModel
from glmform.tables.numbers import format_number

BOUNDARY_NOTE = "The fit lies on the edge of the mean's range, where Wald errors and tests do not hold."


def get_missing_text(model: FittedModel) -> str:
    """Return what prints for NaN: "nonEst", unless estimable quantities can lack a standard error."""
    return "NA" if model.on_boundary or model.group_columns else "nonEst"


def format_interval_note(
    model: FittedModel, level: float, kind: str = "Wald", df: Array | float | None = None
) -> str:
    """Return a sentence such as "95% Wald intervals, from t on 12 degrees of freedom."."""
    if not model.has_capability("covariance"):
        return "The fit has no covariance, so there are no standard errors or intervals."
    if model.on_boundary and kind == "Wald":
        return "There are no Wald intervals."
    distinct = np.unique(model.df_test if df is None else df)
    distinct, distribution = distinct[np.isfinite(distinct)], ""
    if len(distinct):
        ends = dict.fromkeys(f"{value:,.1f}".removesuffix(".0") for value in distinct[[0, -1]])
        distribution = f", from t on {' to '.join(ends)} degrees of freedom"
    robust = f", with a robust covariance ({model.robust})" if model.robust else ""
    return f"{100 * level:g}% {kind} intervals{distribution}{robust}."


def format_warning_notes(model: FittedModel, values: Array) -> list[str]:
    """Return what is wrong with the fit, as far as it affects a table of these `values`."""
    notes = []
    if np.isnan(values).any():
        notes.append(
            f"{get_missing_text(model)}: not estimable. It depends on an empty cell, an aliased column or an "
            "infinite coefficient, or on a value at which a term is undefined or the mean is out of range."
        )
    return notes + [BOUNDARY_NOTE] * model.on_boundary + ["The fit did not converge."] * (not model.converged)


def format_grid_notes(
    grid: ReferenceGrid, shown: Collection[str], includes_offsets: bool = True
) -> list[str]:
    """Return how the variables that are not `shown` in a table, and the offset, were treated."""
    others = [name for name, variable in grid.variables.items() if name not in shown and variable.in_terms]
    averaged = [name for name in others if len(grid.get_values(name)) > 1]
    fixed = [format_setting(grid, name) for name in others if name not in averaged]
    notes = [
        f"Averaged with equal weights over the levels of {format_truncated_list(averaged, most=12)}."
    ] * bool(averaged)
    notes += [f"{n.names[-1]} is nested in {format_truncated_list(n.names[:-1])}." for n in grid.nestings]
    notes += [f"Held at {format_truncated_list(fixed, most=12)}."] * bool(fixed)
    if not includes_offsets:
        return notes
    if offsets := grid.get_computed_offsets(shown):
        settings = [format_setting(grid, name) for name in collect_column_names(offsets) if name not in shown]
        where = f" at {format_truncated_list(settings)}; choose other values with at=" if settings else ""
        notes.append(f"Includes {format_truncated_list(part.label for part in offsets)}{where}.")
    if grid.is_offset_averaged(shown):
        notes.append(f"Includes the offset argument at its mean, {format_number(grid.mean_offset, 4)}.")
    return notes


def format_population_notes(model: FittedModel, grid: ReferenceGrid, request: PopulationRequest) -> list[str]:
    """Return which rows were averaged over, how they were weighted, and which of their values were set."""
    encoding, is_fitted = model.encoding, request.newdata is None
    roles = {part.role for part in encoding.parts}
    weights = ["their frequencies"] * (is_fitted and "frequencies" in roles)
    if request.weights is not None:
        weights.append(request.weights if isinstance(request.weights, str) else "the given weights")
    elif is_fitted and model.has_sampling_weights:
        weights.append("the design's weights")
    has_prior_weights = "weights" in roles or (
        encoding.response is not None and len(encoding.response.suffixes) > 1
    )
    ignores_weights = (
        is_fitted and has_prior_weights and request.weights is None and not model.has_sampling_weights
    )
    weighting = f"weighted by {' times '.join(weights)}" if weights else "with equal weights"
    notes = [
        f"Averaged over the {'fitted rows' if is_fitted else 'rows of newdata'}, {weighting}."
        + " Prior weights and numbers of trials do not count, unless given in weights=." * ignores_weights
    ]
    if fixed := [
        format_setting(grid, name) for name, values in grid.fixed_values.items() if len(values) == 1
    ]:
        notes.append(f"Every row is set to {format_truncated_list(fixed, most=12)}.")
    if roles & {"offset", "offset()"}:
        notes.append(
            "Each row keeps its own offset, which changes only with a column that it is computed from."
        )
    if model.has_absorbed_effects:
        notes.append(
            "Each row keeps its absorbed effects. What depends on their covariance has no standard error."
        )
    elif model.group_columns:
        notes.append("The means are integrated over the random effects.")
    return notes


def format_setting(grid: ReferenceGrid, name: str) -> str:
    """Return a variable's values in the grid, as in "age = 40 and 60"."""
    labels = grid.variables[name].get_labels(grid.get_values(name))
    return f"{name} = {' and '.join(map(format_value, labels[:5]))}{' and more' * (len(labels) > 5)}"


def format_value(value: object) -> str:
    """Return a level's name, or a number to six digits."""
    return format_number(value, 6) if isinstance(value, float) else format_level(value)
