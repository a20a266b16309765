"""Tables of average marginal effects, contrasts of coefficients, predicted totals and effective doses."""

from collections.abc import Mapping, Sequence

import numpy as np

from glmform.errors import GLMError
from glmform.inference.combinations import EstimateWithError
from glmform.inference.effects.arguments import Names
from glmform.inference.effects.doses import DoseVariable, read_target_means
from glmform.inference.effects.expressions import linearize_expressions
from glmform.inference.effects.grid import ReferenceGrid
from glmform.inference.effects.population import PopulationRequest
from glmform.inference.effects.standardization import (
    Change,
    compute_marginal_effects,
    compute_totals,
    read_changes,
)
from glmform.models import FittedModel
from glmform.models.estimate import validate_level
from glmform.models.response import get_response_label
from glmform.report.estimates import EstimateTable, build_estimate_columns, build_frame
from glmform.report.notes import (
    format_grid_notes,
    format_interval_note,
    format_population_notes,
    format_value,
    format_warning_notes,
)
from glmform.tables import Table


def build_marginal_effects(
    model: FittedModel, grid: ReferenceGrid, variables: object, request: PopulationRequest, level: float
) -> Table:
    """Return the table of `Fit.marginal_effects`. `grid` has the values in `at`."""
    validate_level(level)
    effects = compute_marginal_effects(model, grid, read_changes(grid, variables), request)
    terms, contrasts = [], []
    for effect in effects:
        names = _format_contrasts(effect.change)
        terms += [effect.change.variable.name] * len(effect.contrasts)
        contrasts += [names[index] for index in effect.contrasts.tolist()]
    labels = [
        (name, [value for effect in effects for value in effect.labels[name]]) for name in effects[0].labels
    ]
    estimates = EstimateWithError(*np.hstack([np.broadcast_arrays(*effect.estimates) for effect in effects]))
    columns = build_estimate_columns(estimates, level, with_tests=True)
    notes = format_population_notes(model, grid, request)
    if ((estimates.se == 0) & (np.array(contrasts) == "dY/dX")).any():
        notes.append(
            "A variable that enters only by steps has a slope of zero. State a change, as in {'x': [a, b]}."
        )
    notes += [
        format_interval_note(model, level, df=estimates.df),
        *format_warning_notes(model, estimates.value),
    ]
    frame = build_frame(model, [("term", terms), ("contrast", contrasts), *labels], columns)
    return EstimateTable(
        model, frame, f"Average marginal effects on {get_response_label(model.encoding)}", notes
    )


def _format_contrasts(change: Change) -> list[str]:
    if change.values is None:
        return ["dY/dX" if change.increment is None else f"{change.increment:+g}"]
    first, *others = map(format_value, change.variable.get_labels(change.values))
    return [f"{other} - {f'({first})' if first.startswith('-') else first}" for other in others]


def build_contrast_table(
    model: FittedModel, text: str | Sequence[str] | Mapping[str, str], level: float
) -> Table:
    """Return the table of `Fit.estimate_contrast`."""
    validate_level(level)
    texts = list(
        text.values() if isinstance(text, Mapping) else text if isinstance(text, list | tuple) else [text]
    )
    if not texts or not all(isinstance(one, str) for one in texts):
        raise GLMError(
            f"text must be an expression such as 'a - b', or a list or dict of them, not {text!r:.100}."
        )
    estimates = linearize_expressions(model, list(map(str, texts))).evaluate(model)
    labels = [("contrast", list(text if isinstance(text, Mapping) else texts))]
    notes = [
        format_interval_note(model, level, df=estimates.df),
        *format_warning_notes(model, estimates.value),
    ]
    if model.has_capability("covariance"):
        notes.insert(0, "Standard errors are by the delta method, and p tests that the expression is 0.")
    frame = build_frame(model, labels, build_estimate_columns(estimates, level, with_tests=True))
    return EstimateTable(model, frame, "Functions of the coefficients", notes)


@np.errstate(all="ignore")
def build_total_table(model: FittedModel, request: PopulationRequest, level: float) -> Table:
    """Return the table of `Fit.predict_total`."""
    validate_level(level)
    if request.newdata is None:
        raise GLMError("predict_total() needs newdata, the rows whose responses are to be summed.")
    labels, totals, process_variances = compute_totals(model, request)
    prediction = totals._replace(se=np.sqrt(totals.se**2 + process_variances))
    domain = model.family.mean_domain
    minimum = 0 if domain.lower >= 0 else -np.inf
    columns = build_estimate_columns(totals, level) | {
        "process_se": np.sqrt(process_variances),
        "prediction_se": prediction.se,
    }
    columns |= zip(("prediction_lower", "prediction_upper"), prediction.compute_interval(level), strict=True)
    for name in ("lower", "prediction_lower"):
        columns[name] = np.maximum(columns[name], minimum)
    weights = request.weights if isinstance(request.weights, str) else "the given weights"
    notes = [
        "Each row counts once."
        if request.weights is None
        else f"Each row's mean is multiplied by {weights}.",
        "se is the error of estimating the expected total, and process_se the standard deviation of the "
        "total of independent responses about it. prediction_se combines the two.",
        *["Each row keeps its estimated group effects, which have no covariance."]
        * bool(model.group_columns),
        format_interval_note(model, level, df=totals.df),
        *format_warning_notes(model, totals.value),
    ]
    frame = build_frame(model, list(labels.items()), columns)
    return EstimateTable(model, frame, f"Predicted totals of {get_response_label(model.encoding)}", notes)


def build_dose_table(
    model: FittedModel, grid: ReferenceGrid, p: object, variable: str | None, by: Names | None, level: float
) -> Table:
    """Return the table of `Fit.dose`. `grid` has the values in `at`."""
    means, dose = read_target_means(p, model), DoseVariable.from_name(grid, variable)
    column, groups = dose.column, grid.resolve_names(by, "by")
    if column.name in (*grid.fixed_values, *groups):
        raise GLMError(f"{column.name} is the dose, so it cannot be in by or at.")
    if by is None:
        others = [name for name, other in grid.variables.items() if other.in_terms and name != column.name]
        groups = [name for name in others if len(grid.get_values(name)) > 1]
    estimates = dose.estimate_effective_dose(model, means, groups)
    cells, size = grid.build_cartesian_product(groups)
    indices = np.repeat(np.arange(size), len(means))
    labels = [(name, grid.variables[name].get_labels(values[indices])) for name, values in cells.items()]
    columns = {"mean": np.tile(means, size)} | build_estimate_columns(estimates, level)
    notes = [
        *format_grid_notes(grid, [column.name, *groups]),
        format_interval_note(model, level, df=estimates.df),
    ]
    doses = estimates.value
    if dose.is_transformed:
        doses, *limits = (
            dose.invert_transformation(columns[name]) for name in ("estimate", "lower", "upper")
        )
        columns |= {"dose": doses, "dose_lower": np.minimum(*limits), "dose_upper": np.maximum(*limits)}
        notes.append(f"The columns dose, dose_lower and dose_upper are in the units of {column.name}.")
    if ((doses < column.minimum) | (doses > column.maximum)).any():
        extent = " to ".join(map(format_value, (column.minimum, column.maximum)))
        notes.append(f"Some doses are extrapolations: in the data, {column.name} runs from {extent}.")
    title = f"{dose.label} at which {get_response_label(model.encoding)} has each mean"
    return EstimateTable(
        model, build_frame(model, labels, columns), title, notes + format_warning_notes(model, doses)
    )
