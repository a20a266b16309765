"""Bind the variables, response, offsets and row arguments of a model to evaluable expressions."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from glmform.data.frames import Frame
from glmform.data.frames.convert import to_column
from glmform.data.frames.frame import is_scalar
from glmform.data.sources import Source
from glmform.errors import FormulaError
from glmform.formula.algebra.terms import Formula
from glmform.formula.binding import Binder, Namespace
from glmform.formula.evaluation.expressions import (
    ColumnReference,
    Constant,
    Expression,
    get_referenced_columns,
)
from glmform.formula.evaluation.passes import FitCoroutine, fit_transforms, gather_coroutines
from glmform.formula.evaluation.text import format_missing_column_hint
from glmform.formula.structure import ModelStructure, ParsedModel
from glmform.formula.syntax.deparse import deparse_node
from glmform.formula.syntax.nodes import Name, Node
from glmform.formula.syntax.parser import parse_expression

ROW_ARGUMENTS = ("weights", "frequencies", "offset", "subset")


class BoundExpression(NamedTuple):
    """An expression under its label.

    Its `role` is "variable", "group" for a variable that only defines groups, "removed" for one that only
    restricts the rows, "response", "offset()" for an offset in the formula, or one of the `ROW_ARGUMENTS`.
    The variables come first, in the formula's order.
    """

    role: str
    label: str
    expression: Expression

    @property
    def is_array(self) -> bool:
        """Whether the values came as an argument, so that other rows have none."""
        return isinstance(self.expression, ColumnReference) and self.expression.name == f"{self.role}="


@dataclass(frozen=True)
class _BindingPlan:
    """Each entry's role, label and node. `plain` has the bound form of the entries that are bare names."""

    entries: tuple[tuple[str, str, Node], ...]
    plain: tuple[BoundExpression | None, ...]


@lru_cache(maxsize=256)
def _plan_binding(formula: Formula, structure: ModelStructure) -> _BindingPlan:
    in_terms = {index for term in formula.terms for index in term} | structure.subformula_variables
    roles = dict.fromkeys(structure.group_variables, "group") | dict.fromkeys(in_terms, "variable")
    entries = [
        (roles.get(index, "removed"), deparse_node(node), node)
        for index, node in enumerate(formula.variables)
    ]
    if formula.response is not None:
        entries.append(("response", deparse_node(formula.response), formula.response))
    entries += [("offset()", f"offset({deparse_node(node)})", node) for node in formula.offsets]
    plain = [
        BoundExpression(role, label, ColumnReference(v.name)) if isinstance(v, Name) else None
        for role, label, v in entries
    ]
    return _BindingPlan(tuple(entries), tuple(plain))


def bind_model(
    model: ParsedModel, arguments: Mapping[str, object], names: Namespace, frames: Source[Frame]
) -> list[BoundExpression]:
    """Bind the formula and the row arguments, and fit their stateful transforms to the data."""
    plan, binder = _plan_binding(model.formula, model.structure), Binder(model.formula.text, names)
    other_binders = {index: Binder(text, names) for index, text in model.source_texts}
    parts: list[Any] = list(plan.plain)
    coroutines = {
        index: _bind_entry(other_binders.get(index, binder), *entry)
        for index, entry in enumerate(plan.entries)
        if parts[index] is None or parts[index].expression.name not in names.columns
    }
    frequencies = None
    for role, given in arguments.items():
        if given is None:
            continue
        if role == "frequencies":  # Bound first, because the other transforms weight the rows by it.
            parts.append(fit_transforms(bind_argument(role, given, names), frames, names.extra))
            frequencies, names.has_frequencies = parts[-1].expression, True
        else:
            coroutines[len(parts)] = bind_argument(role, given, names)
            parts.append(None)
    if coroutines:
        bound = fit_transforms(gather_coroutines(list(coroutines.values())), frames, names.extra, frequencies)
        for index, part in zip(coroutines, bound, strict=True):
            parts[index] = part
    return parts


def _bind_entry(binder: Binder, role: str, label: str, node: Node) -> FitCoroutine[BoundExpression]:
    expression = yield from binder.bind(node)
    if isinstance(expression, Constant) and (role != "offset()" or len(expression.value) != 1):
        raise FormulaError(f"{label} is a constant, but the model needs a value for each row.")
    return BoundExpression(role, label, expression)


def bind_argument(role: str, given: object, names: Namespace) -> FitCoroutine[BoundExpression]:
    """Bind a column's name, an expression, one value for all rows, or an array."""
    if not isinstance(given, str):
        expression = (
            Constant(to_column([given], role)) if is_scalar(given) else names.add_column(f"{role}=", given)
        )
        return BoundExpression(role, role, expression)
    label = f"{role}={given!r}"
    if given in names.columns:
        return BoundExpression(role, label, ColumnReference(given))
    try:
        node = parse_expression(given)
    except FormulaError as error:
        hint = format_missing_column_hint(given, list(names.columns))
        raise FormulaError(f"{label} is neither a column nor an expression.{hint} {error}") from None
    bound = yield from Binder(given, names).bind(node)
    if isinstance(bound, Constant) and len(bound.value) != 1:
        raise FormulaError(f"{label} must have a value for each row, not {len(bound.value)} values.")
    return BoundExpression(role, label, bound)


def collect_column_names(parts: Collection[BoundExpression]) -> tuple[str, ...]:
    """Return the columns that `parts` read, in order of first use."""
    return tuple(dict.fromkeys([name for part in parts for name in get_referenced_columns(part.expression)]))
