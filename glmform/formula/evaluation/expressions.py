"""Bound expressions: names are resolved, and the state of each transform is fitted and stored.

Each row's value depends on that row alone, so a partition or a new row is encoded as in the fit.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

import numpy as np

from glmform.arrays import Array
from glmform.data.frames import Column, Frame
from glmform.formula.evaluation.contrasts import Contrast
from glmform.formula.evaluation.values import Value
from glmform.threads import map_in_order

CHUNK_ROWS = 32_768


@dataclass(frozen=True)
class Kernel:
    """A row-wise function of columns and constant settings, with the keys that a saved model uses for it.

    `saved_parameters` maps each parameter to its saved key, where the two differ, or to None if it is not
    saved. A `threaded` kernel also takes `threads`.
    """

    function: Callable[..., Value]
    saved_name: str
    saved_parameters: Mapping[str, str | None]
    threaded: bool

    def serialize_settings[T](self, settings: Mapping[str, T]) -> dict[str, T]:
        """Return `settings` under their saved keys."""
        keys = {name: self.saved_parameters.get(name, name) for name in settings}
        return {key: settings[name] for name, key in keys.items() if key is not None}

    def deserialize_settings[T](self, settings: Mapping[str, T]) -> dict[str, T]:
        """Return saved `settings` under the function's parameter names."""
        parameters = {key: name for name, key in self.saved_parameters.items()}
        return {parameters.get(key, key): value for key, value in settings.items()}


KERNELS: dict[str, Kernel] = {}
"""Every built-in function that a `FunctionCall` may hold, by its saved name."""

KERNELS_BY_FUNCTION: dict[Callable[..., Value], Kernel] = {}


def register_kernel[F: Callable[..., Value]](
    *, saved_name: str, saved_parameters: Mapping[str, str | None] | None = None, threaded: bool = False
) -> Callable[[F], F]:
    """Register a `Kernel`. Its saved name and keys are node of the file format, and must never change."""

    def register_function(function: F) -> F:
        kernel = Kernel(function, saved_name, saved_parameters or {}, threaded)
        KERNELS[saved_name] = KERNELS_BY_FUNCTION[function] = kernel
        return function

    return register_function


@dataclass(slots=True)
class Scope:
    """The rows that an expression is evaluated on. Columns in `extra` take precedence over the frame's."""

    frame: Frame
    extra: Mapping[str, Column]
    threads: int = 1

    def get_column(self, name: str) -> Column:
        return self.extra[name] if name in self.extra else self.frame.get_column(name)


@dataclass(slots=True, eq=False)
class ColumnReference:
    """A reference to a column by name."""

    name: str

    def evaluate(self, scope: Scope) -> Value:
        return scope.get_column(self.name)


@dataclass(slots=True, eq=False)
class Constant:
    """A scalar or vector constant."""

    value: Value

    def evaluate(self, scope: Scope | None) -> Value:
        return self.value


@dataclass(slots=True, eq=False)
class FunctionCall:
    """A call of a kernel or a user's function. `contrast` is the coding requested for a factor result.

    `source` is the text of its `table`, if that came from `context`, which a saved model does not hold.
    """

    function: Callable[..., Any]
    inputs: tuple[Expression, ...]
    settings: dict[str, Any] = field(default_factory=dict)
    contrast: Contrast | None = None
    source: str = ""

    def evaluate(self, scope: Scope) -> Value:
        return self.apply_function([operand.evaluate(scope) for operand in self.inputs], scope.threads)

    def apply_function(self, values: list[Value], threads: int = 1) -> Value:
        # NaN and infinity are validated later, on the rows that the model uses.
        with np.errstate(all="ignore"):
            if isinstance(self.function, FunctionType) and KERNELS_BY_FUNCTION[self.function].threaded:
                return self.function(*values, threads=threads, **self.settings)
            return self.function(*values, **self.settings)


type Expression = ColumnReference | Constant | FunctionCall


def fill_by_chunks(
    fill_chunk: Callable[[slice, Array], None], column_count: int, row_count: int, threads: int
) -> Array:
    """Return `column_count` columns, filled in chunks of rows so that temporaries stay in the CPU cache."""
    columns = np.empty((column_count, row_count))

    def process_chunk(start: int) -> None:
        rows = slice(start, start + CHUNK_ROWS)
        with np.errstate(all="ignore"):
            fill_chunk(rows, columns[:, rows])

    list(
        map_in_order(process_chunk, range(0, row_count, CHUNK_ROWS), threads if row_count > CHUNK_ROWS else 1)
    )
    return columns


def iter_subexpressions(expression: Expression) -> Iterator[Expression]:
    """Yield `expression` and its subexpressions in preorder."""
    stack = [expression]
    while stack:
        yield (node := stack.pop())
        if isinstance(node, FunctionCall):
            stack.extend(reversed(node.inputs))


def get_referenced_columns(expression: Expression) -> tuple[str, ...]:
    """Return the names of the columns that `expression` reads, in order of first use."""
    if isinstance(expression, ColumnReference):
        return (expression.name,)
    return tuple(
        dict.fromkeys(
            node.name for node in iter_subexpressions(expression) if isinstance(node, ColumnReference)
        )
    )
