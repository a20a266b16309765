"""Rating factors: a model's factors with their levels, and its numeric columns at chosen values."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from glmform.arrays import Array
from glmform.data.frames import Column
from glmform.data.sources import Source
from glmform.design import Factor, Term
from glmform.errors import GLMError, format_suggestion, format_truncated_list
from glmform.formula import Encoding
from glmform.formula.evaluation.levels import find_levels, format_level
from glmform.formula.evaluation.values import to_categorical, to_float64
from glmform.inference.effects.arguments import flatten_values
from glmform.inference.effects.column_summary import ColumnSummary
from glmform.inference.effects.source_rows import SourceRows

MAX_LISTED_VALUE_COUNT = 100
MAX_GRID_STEP_COUNT = 20
MIN_LOG_GRID_RATIO = 100
_ROUND_MANTISSAS = (1, 2, 5)


@dataclass(frozen=True)
class RatingFactor:
    """One dimension of a rating table: the factor `variable` of the model, or else the data's column `name`.

    Attributes:
        column: for a column, its value at each level.
        is_numeric: whether the levels are increasing numbers, perhaps followed by a missing value. A row
            then counts towards the nearest.
        base: the level whose relativity is 1; None to take that with the most exposure.
    """

    name: str
    levels: Sequence[Hashable]
    base: int | None
    variable: int | None = None
    column: Column | None = None
    is_numeric: bool = False

    @property
    def labels(self) -> list[str]:
        return ["NA" if level is None else format_level(level) for level in self.levels]

    def compute_codes(self, rows: SourceRows) -> Array:
        """Return each row's level, or -1."""
        if self.column is None:
            return np.asarray(rows.values[self.variable or 0])
        if not self.is_numeric:
            values = to_categorical(rows.columns[self.name], integer_labels=True)
            return values.map_levels(find_levels(values.levels, self.levels), -1, np.intp)
        x, points = to_float64(rows.columns[self.name]), to_float64(self.column)
        midpoints = np.nan_to_num(points[:-1] / 2 + points[1:] / 2, nan=np.inf)
        return np.searchsorted(midpoints, x)  # NaN sorts last.


def build_rating_factors(
    encoding: Encoding,
    terms: Sequence[Term],
    columns: Mapping[str, ColumnSummary],
    rows: Source[SourceRows],
    at: Mapping[str, object],
    base: Mapping[str, object],
) -> tuple[list[RatingFactor], dict[int, list[int]]]:
    """Return the rating factors, and for each variable in `terms` the indices of those that determine it."""
    members = [member for term in terms for member in term]
    variables = {member.variable: encoding.variables[member.variable] for member in members}
    names = list(dict.fromkeys(name for v in variables.values() if v.levels is None for name in v.columns))
    numeric_names = [name for name in names if columns[name].levels is None]
    validate_names("at", at, numeric_names, "numeric column")
    distinct = _find_distinct_values(rows, numeric_names)
    references = {m.variable: m.omitted or 0 for m in members if isinstance(m, Factor) and m.omitted}
    factors: dict[str | int, RatingFactor] = {}
    keys: dict[int, Sequence[str | int]] = {}
    for index, variable in variables.items():
        if variable.levels is not None and not set(variable.columns) <= set(names) - set(numeric_names):
            factors[index] = RatingFactor(variable.label, variable.levels, references.get(index, 0), index)
            keys[index] = [index]
            continue
        keys[index] = variable.columns
        for name in (name for name in variable.columns if name not in factors):
            summary = columns[name]
            factors[name] = (
                _build_numeric_factor(summary, distinct[name], at.get(name), base.get(name))
                if summary.levels is None
                else RatingFactor(name, summary.levels, 0, None, summary.reference)
            )
    positions = {key: position for position, key in enumerate(factors)}
    return list(factors.values()), {index: [positions[key] for key in own] for index, own in keys.items()}


def validate_names(argument: str, given: Mapping[str, object], known: Sequence[str], kind: str) -> None:
    """Raise a `GLMError` unless each key of `given` is `known`."""
    if unknown := [name for name in given if name not in known]:
        raise GLMError(
            f"{argument} names {unknown[0]!r}, which is not a {kind} of the rating table."
            f"{format_suggestion(unknown[0], known)} "
            f"Those are: {format_truncated_list(known, most=12) or 'none'}."
        )


def find_base_level(name: str, levels: Sequence[Hashable], given: object) -> int:
    """Return the index of the level that `base` gives for the rating factor `name`."""
    values = flatten_values(given, name, "base")
    if len(values) > 1 or (index := find_levels(values, levels)[0]) < 0:
        labels = list(map(format_level, levels))
        raise GLMError(
            f"base must give one level of {name}, not {given!r}.{format_suggestion(given, labels[:1000])} "
            f"Its levels are {format_truncated_list(map(repr, labels))}."
        )
    return index


def select_base(factor: RatingFactor, given: object) -> RatingFactor:
    """Return `factor` with the base level that the user gave. A number's is set when it is built."""
    if given is None or factor.is_numeric:
        return factor
    return replace(factor, base=find_base_level(factor.name, factor.levels, given))


def _find_distinct_values(rows: Source[SourceRows], names: Sequence[str]) -> dict[str, Array]:
    """Return each column's smallest distinct values, enough to tell whether to list them, and any NaN."""

    def truncate_values(values: Array) -> Array:
        distinct = np.sort(pd.unique(values))
        return np.append(distinct[:-1][: MAX_LISTED_VALUE_COUNT + 1], distinct[-1:])

    if not names:
        return {}
    return rows.map_reduce(
        lambda block: {name: truncate_values(to_float64(block.columns[name])) for name in names},
        lambda a, b: {name: truncate_values(np.append(a[name], b[name])) for name in names},
    )


def _build_numeric_factor(summary: ColumnSummary, distinct: Array, at: object, base: object) -> RatingFactor:
    def convert_values(given: object, argument: str) -> Array:
        return to_float64(summary.build_column(flatten_values(given, summary.name, argument)))

    points = distinct[np.isfinite(distinct)]
    base_index = 0 if len(points) == 2 and at is None else None
    if at is not None:
        points = np.unique(convert_values(at, "at"))
    elif len(points) > MAX_LISTED_VALUE_COUNT:
        points = build_round_values(summary.minimum, summary.maximum, summary.type.kind == "number")
    if base is not None:
        if len(value := convert_values(base, "base")) > 1:
            raise GLMError(f"base must give one value of {summary.name}, not {base!r}.")
        points = np.union1d(points, value)
        base_index = int(points.searchsorted(value[0]))
    column = summary.type.cast_column(np.append(points, distinct[np.isnan(distinct)]), summary.name)
    values = to_categorical(column, integer_labels=True)
    levels = [None if code < 0 else values.levels[code] for code in values.codes.tolist()]
    return RatingFactor(summary.name, levels, base_index, None, column, is_numeric=True)


def build_round_values(minimum: float, maximum: float, allows_log_scale: bool) -> Array:
    """Return round numbers within a range: 1, 2, 5, 10 and so on if it spans orders of magnitude."""
    is_logarithmic = allows_log_scale and 0 < MIN_LOG_GRID_RATIO * minimum < maximum
    smallest = minimum if is_logarithmic else (maximum - minimum) / MAX_GRID_STEP_COUNT
    exponents = range(
        math.floor(math.log10(smallest)), math.ceil(math.log10(max(maximum, 10 * smallest))) + 1
    )
    series = [(m, e) for e in exponents for m in _ROUND_MANTISSAS if float(f"{m}e{e}") >= smallest]
    if not is_logarithmic:
        mantissa, exponent = series[0]
        step = float(f"{mantissa}e{exponent}")
        series = [
            (k * mantissa, exponent) for k in range(math.ceil(minimum / step), int(maximum // step) + 2)
        ]
    values = np.array([float(f"{m}e{e}") for m, e in series])
    return values[values <= maximum]
