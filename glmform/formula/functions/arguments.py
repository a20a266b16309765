"""A call's arguments: matched to parameters by R's rules, and validated."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from glmform.data.frames import DateColumn
from glmform.errors import FormulaError, format_suggestion
from glmform.formula.evaluation.expressions import Expression
from glmform.formula.evaluation.levels import format_level
from glmform.formula.syntax.nodes import Call, Node

REST = "..."


def match_arguments(call: Call, parameters: tuple[str, ...]) -> list[tuple[str, str, Node]]:
    """Return (parameter, keyword, node) for each argument, matching by name or prefix, then by position."""
    named = [_match_keyword(call, keyword, parameters) if keyword else "" for keyword in call.keywords]
    for parameter in named:
        if parameter not in ("", REST) and named.count(parameter) > 1:
            raise FormulaError(f"{call.function}() was given {parameter} twice.")
    unmatched = [parameter for parameter in parameters if parameter == REST or parameter not in named]
    matches = []
    for parameter, keyword, node in zip(named, call.keywords, call.arguments, strict=True):
        if not parameter:
            if not unmatched:
                raise FormulaError(
                    f"{call.function}() has too many arguments. It takes {', '.join(parameters)}."
                )
            parameter = REST if unmatched[0] == REST else unmatched.pop(0)
        matches.append((parameter, keyword, node))
    return matches


def _match_keyword(call: Call, keyword: str, parameters: tuple[str, ...]) -> str:
    prefix = _normalize_name(keyword)
    exact = [parameter for parameter in parameters if _normalize_name(parameter) == prefix]
    candidates = exact or [
        parameter for parameter in parameters if _normalize_name(parameter).startswith(prefix)
    ]
    if len(candidates) == 1:
        return candidates[0]
    if parameters == (REST,):
        return REST
    raise FormulaError(
        f"{call.function}() has no argument {keyword!r}. It takes {', '.join(parameters)}."
        + format_suggestion(keyword, parameters)
    )


def _normalize_name(name: str) -> str:
    return name.lower().replace("_", ".")


@dataclass(slots=True)
class Arguments:
    """The bound arguments of a call.

    `inputs` may vary by row, and `names` are their keywords or column names. Each setting is a tuple of
    constants, since every R value is a vector. With `can_sort`, the rows are in memory and have no
    frequencies. `sources` has the text of the settings that are computed from a collection in `context`.
    """

    function: str
    inputs: list[Expression]
    names: list[str]
    settings: dict[str, Any]
    can_sort: bool
    sources: dict[str, str]

    def get_scalar(self, name: str, default: object = None) -> Any:
        """Return a setting that has one value. A date is in days since 1970."""
        values = self.settings.get(name, (default,))
        if name in self.settings and (len(values) != 1 or values[0] is None):
            raise self.build_argument_error(name, "one value")
        return _convert_date_to_days(values[0])

    def get_flag(self, name: str, default: bool = False) -> bool:
        """Return a setting that is TRUE or FALSE."""
        value = self.get_scalar(name, default)
        if value not in (0, 1):
            raise self.build_argument_error(name, "TRUE or FALSE")
        return bool(value)

    def get_integer(self, name: str, default: int, minimum: int, maximum: int) -> int:
        """Return a setting that is an integer from `minimum` to `maximum`."""
        value = self.get_scalar(name, default)
        if not isinstance(value, int | float) or not minimum <= value <= maximum or value % 1:
            raise self.build_argument_error(name, f"an integer from {minimum} to {maximum:,}")
        return int(value)

    def get_text(self, name: str, default: str) -> str:
        """Return a setting that is one string."""
        value = self.get_scalar(name, default)
        if not isinstance(value, str):
            raise self.build_argument_error(name, "text in quotes")
        return value

    def get_numbers(self, name: str) -> tuple[float, ...]:
        """Return a setting that is a vector of numbers or dates, or an empty tuple if it was not given."""
        values = tuple(map(_convert_date_to_days, self.settings.get(name, ())))
        if not all(isinstance(value, int | float) for value in values):
            raise self.build_argument_error(name, "numbers")
        return tuple(map(float, values))

    def build_argument_error(self, name: str, expected: str) -> FormulaError:
        """Build the error for a setting that is not as `expected`."""
        values = ["NA" if value is None else format_level(value) for value in self.settings.get(name, ())[:8]]
        actual = f", not {', '.join(values)}" if values else ""
        return FormulaError(f"In {self.function}(), {name} must be {expected}{actual}.")


def _convert_date_to_days(value: Any) -> Any:
    if isinstance(value, pd.Timestamp):
        return DateColumn.from_timestamps(pd.DatetimeIndex([value])).days.item()
    return value
