"""From a formula and a source of frames to an encoding and a source of encoded rows."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import pandas as pd

from glmform.arrays import Array
from glmform.data.frames import CategoricalColumn, Frame
from glmform.data.sources import MemorySource, Source
from glmform.errors import FormulaError, GLMError, GLMWarning, format_suggestion, validate_choice
from glmform.formula.algebra.terms import Formula, iter_names
from glmform.formula.approximate_matches import collect_string_literals
from glmform.formula.binding import Namespace
from glmform.formula.bound_expressions import BoundExpression, bind_argument, bind_model, collect_column_names
from glmform.formula.coding import plan_terms
from glmform.formula.encoding import Encoding
from glmform.formula.evaluation.contrasts import Contrast, as_contrast
from glmform.formula.evaluation.expressions import (
    ColumnReference,
    Expression,
    FunctionCall,
    Scope,
    get_referenced_columns,
)
from glmform.formula.evaluation.levels import LevelSet, format_level, with_levels
from glmform.formula.evaluation.logic import select_branch
from glmform.formula.evaluation.passes import fit_transforms
from glmform.formula.evaluation.text import (
    build_numeric_text_error,
    collect_similar_label_warnings,
    looks_like_numbers,
)
from glmform.formula.evaluation.values import to_numeric
from glmform.formula.frame_summary import FrameSummary, VariableSchema
from glmform.formula.model_frame import build_model_frame, evaluate_expression
from glmform.formula.rows import Rows, to_rows
from glmform.formula.smooths.fitting import fit_smooths, mark_ordered_factors, select_bound_smooths
from glmform.formula.structure import ParsedModel
from glmform.formula.syntax.parser import parse_expression
from glmform.formula.variables import Variable

_TREATMENT = Contrast()
_MAX_LEVELS_SORTED_UNCHECKED = 5_000
_MAX_LEVELS_RECODED_PER_PASS = 2_000


class Encoded(NamedTuple):
    """`used` counts the kept rows, and `missing` those dropped for missing values. `warnings` are pending."""

    encoding: Encoding
    rows: Source[Rows]
    used: int
    missing: int
    warnings: tuple[GLMWarning, ...]


def encode_formula(
    model: Formula | ParsedModel,
    frames: Source[Frame],
    *,
    weights: Any = None,
    frequencies: Any = None,
    offset: Any = None,
    subset: Any = None,
    na_action: str = "omit",
    contrasts: Mapping[str, Any] | None = None,
    context: Mapping[str, Any] | None = None,
    names: Sequence[str] | None = None,
) -> Encoded:
    """Fit the stateful transforms, evaluate the variables, determine the levels and encode the rows.

    `names` are the data's columns; giving them saves a pass over a source that is not in memory.
    """
    validate_choice("na_action", na_action, ("omit", "raise"))
    model = ParsedModel(model) if isinstance(model, Formula) else model
    formula, namespace = model.formula, _build_namespace(frames, names, context)
    arguments = {"weights": weights, "frequencies": frequencies, "offset": offset, "subset": subset}
    parts = bind_model(model, arguments, namespace, frames)
    smooths = select_bound_smooths(formula, model.structure, parts)
    evaluated = frames.map(
        partial(build_model_frame, parts, namespace.extra, frames.threads, na_action == "raise")
    )
    columns = [name for name in collect_column_names(parts) if name not in namespace.extra]
    evaluated = evaluated.persist_partitions(now=True)
    summary = evaluated.map_reduce(
        partial(FrameSummary.from_model_frame, columns, collect_string_literals(parts)), FrameSummary.merge
    )
    summary.validate_row_count(parts)
    described = _describe_variables(model, parts, summary, contrasts, namespace.columns)
    warnings = summary.collect_warnings(parts)
    for part, variable in zip(parts, described, strict=False):
        if variable.levels and part.role != "removed":
            warnings += collect_similar_label_warnings(variable.label, variable.levels)
    recode = partial(to_rows, parts, described, frames.threads)
    is_cheap = sum(len(variable.levels or ()) for variable in described) <= _MAX_LEVELS_RECODED_PER_PASS
    rows = evaluated.view(recode) if is_cheap else evaluated.map(recode)
    structure = model.structure
    if structure.smooths:
        structure = replace(structure, smooths=mark_ordered_factors(smooths, evaluated))
        parts, described, rows = fit_smooths(smooths, parts, described, rows)
    variables = tuple(described[: len(formula.variables)])
    response = None if formula.response is None else described[-1]
    if contrasts and (penalized := structure.penalized_terms) is not None:
        named = (_find_factor_indices(str(name), list(variables), namespace.columns) for name in contrasts)
        structure = replace(structure, penalized_terms=penalized.add_contrast_variables(chain(*named)))
    encoding = Encoding.from_variables(formula, tuple(parts), variables, response, summary.types, structure)
    return Encoded(encoding, rows, summary.used_count, summary.missing_count, tuple(warnings))


def evaluate_column(
    given: Any, rows: Rows, context: Mapping[str, Any] | None = None, name: str = "cluster"
) -> Array | pd.Categorical:
    """Evaluate another column on the kept rows, as numbers or a Categorical. It may have missing values."""
    frames = MemorySource([rows.frame])
    namespace = _build_namespace(frames, None, context)
    part = fit_transforms(bind_argument(name, given, namespace), frames, namespace.extra)
    value = evaluate_expression(part, Scope(rows.frame, namespace.extra))
    value = value if rows.kept is None else value[rows.kept]
    if not isinstance(value, CategoricalColumn):
        return to_numeric(value)
    named = with_levels(value, list(dict.fromkeys(map(format_level, value.levels))))
    return pd.Categorical.from_codes(named.codes, pd.Index(list(named.levels)))


def _build_namespace(frames: Source[Frame], names: Sequence[str] | None, context: Any) -> Namespace:
    if context is not None and not isinstance(context, Mapping):
        raise GLMError(f"context must be a dict of names and their values, not {type(context).__name__}.")
    frame = frames.partitions[0] if isinstance(frames, MemorySource) and len(frames.partitions) == 1 else None
    if names is None:
        names = frames.map_reduce(_get_names, _keep_first) if frame is None else frame.names
    return Namespace(dict.fromkeys(names), {} if context is None else context, frame)


def _get_names(frame: Frame) -> tuple[str, ...]:
    return frame.names


def _keep_first(earlier: Any, later: Any) -> Any:
    return earlier


def _describe_variables(
    model: ParsedModel,
    parts: list[BoundExpression],
    summary: FrameSummary,
    contrasts: Any,
    columns: Collection[str],
) -> list[Variable]:
    """Describe the variables, followed by the response."""
    formula, count = model.formula, len(model.formula.variables)
    schemas = summary.schemas[: count + (formula.response is not None)]
    described = [
        _describe_variable(part, schema, summary) for part, schema in zip(parts, schemas, strict=False)
    ]
    if contrasts is not None:
        described[:count] = _apply_contrasts(described[:count], contrasts, columns)
    if any(len(variable.levels or ()) > _MAX_LEVELS_SORTED_UNCHECKED for variable in described):
        # This rejects too many columns before the slow sort.
        plan_terms(formula, described[:count], model.structure.penalized_terms)
    for k, schema in enumerate(schemas):
        if isinstance(schema, LevelSet) and described[k].levels is not None:
            described[k] = described[k]._replace(levels=schema.get_names())
    return described


def _describe_variable(part: BoundExpression, schema: VariableSchema, summary: FrameSummary) -> Variable:
    """Describe a variable, with its levels unsorted."""
    columns = get_referenced_columns(part.expression)
    if not isinstance(schema, LevelSet):
        return Variable(part.label, columns, None, schema)
    if part.role == "response" and schema.kind == "logical":
        return Variable(part.label, columns)
    levels = tuple(schema.get_used_levels())
    if isinstance(part.expression, FunctionCall) and not _returns_text_column(part.expression, summary):
        return Variable(part.label, columns, levels, (), part.expression.contrast or _TREATMENT)
    if (
        schema.kind == "text"
        and part.role not in ("removed", "group")
        and looks_like_numbers(levels, summary.observation_count)
    ):
        raise build_numeric_text_error(part.label, levels, may_be_factor=part.role == "variable")
    return Variable(part.label, columns, levels, ())


def _returns_text_column(expression: Expression, summary: FrameSummary) -> bool:
    """Whether the values can be those of a text column, as in `ifelse(is.na(x), 0, x)`."""
    if isinstance(expression, FunctionCall):
        branches = expression.inputs[1:] if expression.function is select_branch else ()
        return any(_returns_text_column(branch, summary) for branch in branches)
    return isinstance(expression, ColumnReference) and summary.types.get(expression.name, ("",))[0] == "text"


def _apply_contrasts(variables: list[Variable], contrasts: Any, columns: Collection[str]) -> list[Variable]:
    if not isinstance(contrasts, Mapping):
        raise GLMError("contrasts must be a dict from a factor's name to its coding, such as {'g': 'sum'}.")
    for name, given in contrasts.items():
        contrast = as_contrast(given, name)
        for index in _find_factor_indices(str(name), variables, columns):
            variables[index] = variables[index]._replace(contrast=contrast)
    return variables


def _find_factor_indices(name: str, variables: list[Variable], columns: Collection[str]) -> list[int]:
    """The factor with this label, or else those made from the column of this name."""
    factors = {k: variable for k, variable in enumerate(variables) if variable.levels is not None}
    compact_name = "".join(name.split())
    found = [k for k, factor in factors.items() if factor.label == name]
    found = found or [k for k, factor in factors.items() if "".join(factor.label.split()) == compact_name]
    found = found or [k for k, factor in factors.items() if factor.columns == (name,)]
    if not found and any(variable.label == name for variable in variables):
        raise GLMError(f"contrasts names {name}, which is numeric. Write factor({name}) to make it a factor.")
    if found or _is_unused_column(name, variables, columns):
        return found
    hint = format_suggestion(name, [factor.label for factor in factors.values()])
    raise GLMError(f"contrasts names {name!r}, which is not a factor in the formula.{hint}")


def _is_unused_column(name: str, variables: list[Variable], columns: Collection[str]) -> bool:
    """Whether the name is of data that no factor uses, as after an update that dropped the factor."""
    try:
        read = {name} if name in columns else set(iter_names(parse_expression(name))) & set(columns)
    except FormulaError:
        return False
    return bool(read) and not any(read == set(variable.columns) for variable in variables if variable.levels)
