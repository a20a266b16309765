"""Resolving the arguments of `plot_effects` into panels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from glmform.arrays import Array
from glmform.data.frames import Column
from glmform.errors import GLMError, validate_choice
from glmform.formula.evaluation.expressions import ColumnReference, Expression, FunctionCall
from glmform.inference.effects.arguments import Names, flatten_values
from glmform.inference.effects.column_summary import ColumnSummary
from glmform.inference.effects.grid import ReferenceGrid
from glmform.inference.effects.source_rows import get_term_variable_indices
from glmform.links import Identity
from glmform.models import Estimate
from glmform.models.estimate import validate_level
from glmform.report.plots.canvas import COLORS
from glmform.report.plots.curves import Effect, Scale, get_outcome_labels
from glmform.report.plots.positions import is_discrete

MAX_PANEL_COUNT = 36
MAX_CURVE_COUNT = 20
_LOGARITHMS = ("log", "log2", "log10", "log1p", "log_to_base")


@dataclass(frozen=True)
class EffectOptions:
    """The arguments of `Fit.plot_effects`, other than `axes`."""

    variables: Names | None
    by: str | None
    at: Mapping[str, object] | None
    level: float
    observed: bool
    type: Literal["response", "link"]
    reference: object
    log_x: bool | Names | None
    share_y: bool
    exposure: bool

    def __post_init__(self) -> None:
        validate_level(self.level)
        validate_choice("type", self.type, ("response", "link"))
        for name in ("observed", "share_y", "exposure"):
            validate_choice(name, getattr(self, name), (True, False))


def build_effects(estimate: Estimate, grid: ReferenceGrid, options: EffectOptions) -> list[Effect]:
    """Return an `Effect` for each panel."""
    grid, by_names = grid.fix_values(options.at), grid.resolve_names(options.by, "by")
    if len(by_names) > 1:
        raise GLMError(f"by takes one variable, not {len(by_names)}. Fix the others with at=.")
    by, scale = by_names[0] if by_names else None, _choose_scale(estimate, options)
    names = [name for name in _resolve_variables(grid, options) if name != by]
    _validate_counts(grid, names, by, len(get_outcome_labels(estimate, scale) or [None]))
    references: Mapping[str, Column] = {}
    if scale in ("ratio", "difference"):
        references = _resolve_references(grid, names, options.reference)
    else:
        grid = _restrict_to_estimable(grid, estimate, by)
    log_names = _resolve_log_axes(grid, names, options.log_x)
    return [
        Effect(
            estimate,
            grid,
            grid.variables[name],
            by or _find_smooth_factor(estimate, grid, name, scale),
            scale,
            name in log_names,
            references.get(name),
        )
        for name in names
    ]


def _find_smooth_factor(estimate: Estimate, grid: ReferenceGrid, name: str, scale: Scale) -> str | None:
    """Return the `by` factor of a smooth of the column `name`, if each of its levels can have a curve."""
    variables, limit = estimate.encoding.variables, 4 if get_outcome_labels(estimate, scale) else len(COLORS)
    for term in (smooth.term for smooth in estimate.encoding.smooths if smooth.level and smooth.margins):
        columns = () if term.by is None else variables[term.by].columns
        is_match = name in variables[term.variable].columns and len(columns) == 1 and columns[0] != name
        if is_match and 2 <= len(grid.get_values(columns[0])) <= limit:
            return columns[0]
    return None


def _choose_scale(estimate: Estimate, options: EffectOptions) -> Scale:
    """Without an intercept, as in a conditional logit or under absorbed effects, only changes are defined."""
    has_intercept = estimate.distribution.has_means and not estimate.has_absorbed_effects
    if options.reference is None and has_intercept:
        return options.type
    if options.type == "response" and estimate.link.ratio_name is not None:
        return "ratio"
    if options.type == "link" or options.reference is None or isinstance(estimate.link, Identity):
        return "difference"
    raise GLMError(
        f"reference= draws a ratio, which the {estimate.link.name} link does not give. "
        "Pass type='link' for the difference in the linear predictor."
    )


def _resolve_variables(grid: ReferenceGrid, options: EffectOptions) -> list[str]:
    if options.variables is not None:
        return grid.resolve_names(options.variables, "variables")
    if isinstance(options.reference, Mapping):
        return grid.resolve_names(list(options.reference), "reference")
    return [name for name, variable in grid.variables.items() if variable.in_terms]


def _validate_counts(grid: ReferenceGrid, names: Sequence[str], by: str | None, outcome_count: int) -> None:
    if not names:
        raise GLMError("plot_effects() needs a variable on the right side of the model, other than by.")
    if len(names) > MAX_PANEL_COUNT:
        raise GLMError(
            f"The plot would have {len(names):,} panels, and the limit is {MAX_PANEL_COUNT}. Pass variables."
        )
    if outcome_count > MAX_CURVE_COUNT:
        raise GLMError(
            f"The plot would have a curve for each of {outcome_count:,} categories, and the limit is "
            f"{MAX_CURVE_COUNT}. Use emmeans()."
        )
    limit = len(COLORS) if outcome_count == 1 else 4  # With categories, the line style shows `by`.
    if by is not None and not 2 <= len(grid.get_values(by)) <= limit:
        raise GLMError(
            f"by takes 2 to {limit} values, and {by} has {len(grid.get_values(by)):,}. "
            f"Choose its values with at={{{by!r}: [...]}}."
        )


def _resolve_references(grid: ReferenceGrid, names: Sequence[str], reference: object) -> dict[str, Column]:
    """Return each panel's reference value: by default a factor's first level, or a number's mean."""
    columns = {name: grid.variables[name].reference[np.zeros(1, np.intp)] for name in names}
    if reference is None:
        return columns
    if not isinstance(reference, Mapping):
        if len(names) > 1:
            example = {names[0]: reference}
            raise GLMError(f"With {len(names)} variables, reference must be a dict, such as {example!r}.")
        reference = {names[0]: reference}
    for name, value in reference.items():
        variable, values = (
            grid.get_valued_variable(name, "reference"),
            flatten_values(value, name, "reference"),
        )
        if variable.name not in names:
            raise GLMError(f"reference names {name!r}, which has no panel. Add it to variables.")
        if len(values) != 1:
            raise GLMError(f"reference takes one value for {name}, not {len(values)}.")
        columns[variable.name] = variable.build_column(values)
    return columns


def _resolve_log_axes(grid: ReferenceGrid, names: Sequence[str], log_x: bool | Names | None) -> list[str]:
    """Return the names whose axes are logarithmic: by default those that terms read only in a logarithm."""
    numbers = [name for name in names if _is_continuous(grid.variables[name])]
    if log_x is None:
        expressions = [grid.encoding.parts[i].expression for i in get_term_variable_indices(grid.encoding)]
        return [
            name
            for name in numbers
            if grid.variables[name].in_terms
            and grid.variables[name].minimum > 0
            and not any(_is_read_outside_log(expression, name) for expression in expressions)
        ]
    selected = numbers * log_x if isinstance(log_x, bool) else grid.resolve_names(log_x, "log_x")
    for name in selected:
        if name not in numbers or grid.variables[name].minimum <= 0:
            raise GLMError(f"log_x needs a panel of a positive number, which {name} does not have.")
    return selected


def _is_continuous(variable: ColumnSummary) -> bool:
    return not is_discrete(variable) and variable.type.kind != "date"


def _is_read_outside_log(expression: Expression, name: str) -> bool:
    if not isinstance(expression, FunctionCall):
        return isinstance(expression, ColumnReference) and expression.name == name
    if expression.settings.get("operation") in _LOGARITHMS:
        return False
    return any(_is_read_outside_log(operand, name) for operand in expression.inputs)


def _restrict_to_estimable(grid: ReferenceGrid, estimate: Estimate, by: str | None) -> ReferenceGrid:
    """Return `grid` or, if an empty cell or a separated level makes every curve NaN, one of fewer levels."""
    by_names = [] if by is None else [by]

    def is_estimable(candidate: ReferenceGrid, names: list[str]) -> Array:
        return candidate.build_rows(*candidate.build_cartesian_product(names)).is_estimable(estimate)

    if is_estimable(grid, by_names).any():
        return grid
    factors = [v for v in grid.variables.values() if v.levels and v.name not in (*grid.fixed_values, by)]
    for factor in factors:
        mask = is_estimable(grid, [factor.name, *by_names]).reshape(-1, len(factor.reference)).any(axis=0)
        if mask.any():
            levels = factor.reference[np.flatnonzero(mask)]
            return replace(grid, fixed_values=grid.fixed_values | {factor.name: levels})
    nested = {name for nesting in grid.nestings for name in nesting.names}
    modes = {f.name: f.reference[np.argmax(f.counts, keepdims=True)] for f in factors if f.name not in nested}
    restricted = replace(grid, fixed_values=grid.fixed_values | modes)
    return restricted if is_estimable(restricted, by_names).any() else grid
