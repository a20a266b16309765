"""Removal of the columns and context entries that a model never reads, before its call is pickled."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from glmform.data.frames.matrices import parse_matrix_column_name
from glmform.errors import FormulaError
from glmform.formula import Formula
from glmform.formula.bound_expressions import ROW_ARGUMENTS
from glmform.formula.syntax import nodes
from glmform.formula.syntax.parser import parse_expression
from glmform.models.call import Call


def drop_unused_columns(call: Call, formula: Formula, extra_columns: Iterable[str]) -> Call:
    """Return `call` with only the data and context that its model reads, plus `extra_columns`."""
    used = _collect_referenced_names(call, formula) | set(extra_columns)
    used |= {name for name in call.data.names if parse_matrix_column_name(name)[0] in used}
    context = call.context and {name: value for name, value in call.context.items() if name in used}
    return replace(call, data=call.data.drop_other_columns(used), context=context)


def _collect_referenced_names(call: Call, formula: Formula) -> set[str]:
    """Read the names from the syntax trees, since the encoding has replaced `mean(z)` by its value."""
    arguments = [*(getattr(call, name) for name in ROW_ARGUMENTS), *(call.contrasts or ())]
    expressions = [argument for argument in arguments if isinstance(argument, str)]
    trees = [formula.response, *formula.variables, *formula.offsets]
    for expression in expressions:
        with suppress(FormulaError):  # A column name need not be a valid expression.
            trees.append(parse_expression(expression))
    return {*expressions, *_iter_identifiers(trees)}


def _iter_identifiers(trees: Iterable[nodes.Node | None]) -> Iterator[str]:
    """Yield the names of variables and of functions."""
    stack = list(trees)
    while stack:
        match stack.pop():
            case nodes.Name(name) | nodes.Call("Q", (nodes.Text(name),)):
                yield name
            case nodes.Call(function, arguments):
                yield function
                stack += arguments
