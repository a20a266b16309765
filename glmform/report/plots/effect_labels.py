"""The axis labels, legend entries and caption of an effect plot."""

from collections.abc import Sequence

import numpy as np

from glmform.data.frames import Column
from glmform.errors import format_truncated_list
from glmform.formula.bound_expressions import collect_column_names
from glmform.inference.effects.column_summary import ColumnSummary
from glmform.inference.effects.ratios import get_ratio_kind
from glmform.links import Identity, Log
from glmform.models import Estimate
from glmform.models.response import get_response_label
from glmform.report.notes import format_grid_notes, format_interval_note, format_value, format_warning_notes
from glmform.report.plots.canvas import truncate_label
from glmform.report.plots.curves import Curve, Effect


def format_levels(variable: ColumnSummary, column: Column) -> list[str]:
    """Return the tick or legend label of each value in `column`."""
    return [truncate_label(format_value(value)) for value in variable.get_labels(column)]


def format_mean_label(estimate: Estimate) -> str:
    """Return what the model's mean is, such as "Mean claims" or "Probability of answer = yes"."""
    response, label = estimate.encoding.response, truncate_label(get_response_label(estimate.encoding))
    if estimate.distribution.outcomes is not None:
        return f"Probability of {label}"
    if response is not None and len(response.suffixes) == 2:
        return f"Proportion {truncate_label(response.suffixes[0])}".strip()
    if response is not None and response.levels is not None:
        return f"Probability of {label} = {truncate_label(' or '.join(response.levels[1:]))}"
    return f"Mean {label}"


def format_exposure_label(estimate: Estimate) -> str:
    """Return what the sum of weight times exp(offset) measures."""
    roles, response = {part.role for part in estimate.encoding.parts}, estimate.encoding.response
    if roles & {"offset", "offset()"} and isinstance(estimate.link, Log):
        return "Exposure"
    if response is not None and len(response.suffixes) == 2:
        return "Trials"
    return "Weight" if "weights" in roles or estimate.has_sampling_weights else "Rows"


def format_y_label(effect: Effect) -> str:
    """Return the plotted quantity, with its reference value or with the exposure that it is for."""
    estimate, grid, variable = effect.estimate, effect.grid, effect.variable
    is_mean = effect.scale == "response" or isinstance(estimate.distribution.link, Identity)
    quantity = format_mean_label(estimate) if is_mean else f"Linear predictor ({estimate.link.name})"
    if effect.reference is not None:
        if effect.scale == "ratio":
            quantity = f"{get_ratio_kind(estimate).capitalize()} ratio"
        else:
            quantity = f"Difference in {quantity[0].lower()}{quantity[1:]}"
        return f"{quantity}\nagainst {_format_setting(variable, effect.reference)}"
    shown = [variable.name, *([] if effect.by is None else [effect.by])]
    settings = [
        _format_setting(grid.variables[name], grid.get_values(name))
        for name in collect_column_names(grid.get_computed_offsets(shown))
        if name not in shown and len(grid.get_values(name)) == 1
    ]
    settings += ["the mean offset"] * grid.is_offset_averaged(shown)
    return quantity + f"\nat {', '.join(settings)}" * bool(settings)


def _format_setting(variable: ColumnSummary, column: Column) -> str:
    (value,) = variable.get_labels(column)
    text = f"{float(f'{value:.4g}'):,.10g}" if isinstance(value, float) else format_value(value)
    return f"{truncate_label(variable.name)} = {truncate_label(text)}"


def format_caption(effects: Sequence[Effect], curves: Sequence[Curve], level: float) -> list[str]:
    """Return the sentences that state the intervals and the values of the other variables."""
    estimate, grid, by = effects[0].estimate, effects[0].grid, effects[0].by
    by = by if all(effect.by == by for effect in effects) else None
    shown = [effects[0].variable.name] * (len(effects) == 1) + ([] if by is None else [by])
    notes = [format_interval_note(estimate, level)]
    notes += ["Outside their own panels, variables are set as follows."] * (len(effects) > 1)
    notes += format_grid_notes(grid, shown, includes_offsets=False)
    notes += [
        f"Only {format_truncated_list(format_levels(grid.variables[name], values))} of {name} are used."
        for name, values in grid.fixed_values.items()
        if len(values) > 1 and name not in shown
    ]
    if effects[0].reference is None:
        notes += ["Random effects are 0."] * bool(estimate.group_columns)
    if effects[0].scale != "response" and estimate.parameters.predictor_count > 1:
        notes += ["Only the main formula's predictor is shown."] * (estimate.distribution.outcomes is None)
    notes += ["Crude means are not adjusted for other variables."] * any(len(c.crude.x) for c in curves)
    notes += ["Gaps are not estimable."] * any(np.isnan(curve.estimate).any() for curve in curves)
    return notes + format_warning_notes(estimate, np.empty(0))
