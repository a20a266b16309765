"""The arguments of `Fit.robust`: the type of sandwich, and the variables that define its clusters."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from numbers import Integral
from typing import Literal, NamedTuple

import pandas as pd

from glmform.data.frames.frame import is_scalar, snapshot_values
from glmform.errors import FormulaError, GLMError, validate_choice
from glmform.formula.algebra.terms import iter_names
from glmform.formula.syntax.deparse import deparse_node
from glmform.formula.syntax.nodes import Call, Name, Node, Number
from glmform.formula.syntax.parser import parse_expression
from glmform.models import FittedModel

type SandwichType = Literal["HC0", "HC1", "HC2", "HC3"]

LEVERAGE_POWERS: dict[SandwichType, float] = {"HC0": 0.0, "HC1": 0.0, "HC2": 0.5, "HC3": 1.0}
"""The power of 1 - h by which each type divides a score."""

MAX_CLUSTER_DIMENSIONS = 3
MAX_NAME_LIST_LENGTH = 9
"""A longer list of strings holds the cluster labels of the rows, not column names."""


class ClusterVariable(NamedTuple):
    """A label for messages, and a column name, an expression or an array with a value for each row."""

    label: str
    definition: object


class Sandwich(NamedTuple):
    """A request for a sandwich covariance.

    Attributes:
        type: the small-sample correction.
        dimensions: for each clustering dimension, the variables whose combinations are its clusters.
            It is empty for independent rows. With `is_serial` there is one, whose last variable is the time.
        lags: the largest lag of a Newey-West sandwich, or None for the default.
    """

    type: SandwichType
    dimensions: tuple[tuple[ClusterVariable, ...], ...]
    is_serial: bool = False
    lags: int | None = None

    @property
    def variables(self) -> list[ClusterVariable]:
        """The variables of all the dimensions, in order."""
        return [variable for dimension in self.dimensions for variable in dimension]

    @property
    def expressions(self) -> list[str]:
        """The cluster variables that are column names or expressions."""
        return [definition for _, definition in self.variables if isinstance(definition, str)]

    @property
    def columns(self) -> list[str]:
        """The columns and context entries that the expressions can refer to."""
        names, stack = self.expressions, []
        for text in self.expressions:
            with suppress(FormulaError):  # A column name need not be a valid expression.
                stack.append(parse_expression(text))
        names += [name for tree in stack for name in iter_names(tree)]
        while stack:
            if isinstance(node := stack.pop(), Call):
                names.append(node.function)
                stack += node.arguments
        return names

    def validate_reuse(self) -> None:
        """Raise a `GLMError` unless the clusters can be evaluated on other data."""
        if len(self.expressions) < len(self.variables):
            raise GLMError(
                "cluster was given as an array for the original rows, so update() cannot apply it to other "
                "data. Give cluster as a column name, or update the fit first and then call robust()."
            )


def parse_sandwich(
    estimate: FittedModel,
    type: SandwichType | None,
    cluster: object,
    column_names: Collection[str],
    time: object = None,
    lags: int | None = None,
) -> Sandwich:
    """Validate the arguments of `Fit.robust`. Arrays are copied; expressions are not yet evaluated."""
    estimate.require_capability("scores", "robust()")
    has_leverages = estimate.has_capability("plain_glm")
    if type is None and estimate.has_absorbed_effects:
        type = "HC1"
    elif type is None:
        type = "HC3" if cluster is None and time is None and has_leverages else "HC0"
    if str(type).lower().startswith(("nw", "newey", "hac", "dk", "driscoll")):
        raise GLMError(f"type={type!r} is not a sandwich type. For Newey-West errors, pass time= and lags=.")
    validate_choice("type", type, list(LEVERAGE_POWERS))
    if LEVERAGE_POWERS[type] and not has_leverages:
        raise GLMError(f"type={type!r} needs the leverages of a plain GLM. Use type='HC0' or 'HC1'.")
    dimensions = () if cluster is None else _parse_variables(cluster, column_names)
    if time is None and lags is None:
        return Sandwich(type, dimensions)
    _validate_serial_arguments(type, dimensions, time, lags)
    if isinstance(time, str):
        variable = ClusterVariable(time, time)
    else:
        variable = ClusterVariable(str(getattr(time, "name", None) or "time"), snapshot_values(time, "time"))
    return Sandwich(type, ((*sum(dimensions, ()), variable),), True, lags)


def _validate_serial_arguments(
    type: SandwichType, dimensions: Sequence[object], time: object, lags: object
) -> None:
    if time is None or (is_scalar(time) and not isinstance(time, str)):
        raise GLMError("Newey-West errors need time=, the column or array that orders the rows.")
    if lags is not None and (isinstance(lags, bool) or not isinstance(lags, Integral) or int(lags) < 0):
        raise GLMError(f"lags must be an integer of 0 or more, not {lags!r}.")
    if LEVERAGE_POWERS[type]:
        raise GLMError(f"type={type!r} is not defined with time=. Use type='HC0' or 'HC1'.")
    if len(dimensions) > 1:
        raise GLMError("With time=, cluster takes one dimension: the units of the panel.")


def _parse_variables(
    cluster: object, column_names: Collection[str]
) -> tuple[tuple[ClusterVariable, ...], ...]:
    dimensions: list[tuple[ClusterVariable, ...]] = []
    for entry in _list_entries(cluster):
        if isinstance(entry, str):
            for texts in _parse_dimensions(entry, column_names):
                dimensions.append(tuple(ClusterVariable(text, text) for text in texts))
        else:
            label = str(getattr(entry, "name", None) or "<values>")
            dimensions.append((ClusterVariable(label, snapshot_values(entry, "cluster")),))
    if not 1 <= len(dimensions) <= MAX_CLUSTER_DIMENSIONS:
        raise GLMError(f"cluster takes one, two or three dimensions, not {len(dimensions)}.")
    return tuple(dimensions)


def _list_entries(cluster: object) -> list[object]:
    """Return the strings and arrays that make up the `cluster` argument."""
    entries: list[object]
    if isinstance(cluster, pd.DataFrame):
        entries = [column for _, column in cluster.items()]
    elif isinstance(cluster, list | tuple) and not _is_label_list(cluster):
        entries = list(cluster)
    else:
        entries = [cluster]
    for entry in entries:
        if is_scalar(entry) and not isinstance(entry, str):
            raise GLMError(f"cluster takes column names, expressions or arrays, not {entry!r}.")
    return entries


def _is_label_list(entries: Sequence[object]) -> bool:
    """Return whether a list holds a cluster label for each row, rather than a few cluster variables."""
    if len(entries) <= 2 or not is_scalar(entries[0]):
        return False
    is_short_text = len(entries) <= MAX_NAME_LIST_LENGTH and all(isinstance(entry, str) for entry in entries)
    return not (is_short_text and len(set(entries)) == len(entries))


def _parse_dimensions(text: str, column_names: Collection[str]) -> list[tuple[str, ...]]:
    """Split text such as "~ firm + state^year" into dimensions at `+`, and those into variables."""
    body = text if text in column_names else text.strip().removeprefix("~").strip()
    if body in column_names:
        return [(body,)]
    try:
        tree = parse_expression(body)
    except FormulaError:
        return [(body,)]  # Binding reports the error, with the closest column name.
    return [
        tuple(
            node.name
            if isinstance(node, Name) and node.name in column_names
            else deparse_node(node, exact=True)
            for node in _split_operands(dimension, ("^", ":"))
        )
        for dimension in _split_operands(tree, ("+",))
    ]


def _split_operands(node: Node, operators: Collection[str]) -> list[Node]:
    """Return the operands of a chain of `operators`. With a numeric operand, as in x^2, it is arithmetic."""
    operands, stack = [], [node]
    while stack:
        match stack.pop():
            case Call(function, (left, right)) if function in operators and not isinstance(right, Number):
                stack += [right, left]
            case operand:
                operands.append(operand)
    return operands
