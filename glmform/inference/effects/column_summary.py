"""The levels, means and ranges of the data's columns on the fitted rows."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from glmform.arrays import Array
from glmform.data.frames import CategoricalColumn, Column
from glmform.data.frames.convert import to_column
from glmform.data.frames.integers import MAX_FLOAT_INTEGER
from glmform.errors import GLMError, format_suggestion, format_truncated_list
from glmform.formula import ColumnType, Encoding
from glmform.formula.evaluation.expressions import ColumnReference, FunctionCall, iter_subexpressions
from glmform.formula.evaluation.levels import LevelSet, find_levels, format_level
from glmform.formula.evaluation.values import to_categorical, to_float64, to_numeric
from glmform.formula.functions.factors import convert_to_factor
from glmform.inference.effects.source_rows import (
    SourceRows,
    evaluate_numeric,
    get_offset_expressions,
    group_variables_by_column,
    open_source_rows,
)
from glmform.models import Model

MAX_BIN_COUNT = 10_000


@dataclass(frozen=True)
class ColumnSummary:
    """A column of the data. It has `levels` if it is a factor, or a number that the formula makes one of.

    Frequencies count in `mean` and `counts`; prior weights do not. Dates are in days since 1970.
    """

    name: str
    type: ColumnType
    in_terms: bool
    """False for a column that only an offset reads."""
    reference: Column
    """A value for each level; for a number its mean, or both its values if it has only two."""
    levels: tuple[Hashable, ...] | None = None
    counts: tuple[float, ...] = ()
    mean: float = math.nan
    minimum: float = math.nan
    maximum: float = math.nan

    @property
    def is_indicator(self) -> bool:
        """Whether it is a number that is always 0 or 1."""
        return self.levels is None and len(self.reference) == 2 and (self.minimum, self.maximum) == (0, 1)

    def build_column(self, values: Sequence[Hashable]) -> Column:
        """Convert the levels, numbers or dates that the user gave to a column of this type."""
        if self.levels is not None:
            indices = find_levels(values, self.levels)
            if -1 not in indices:
                return self.reference[np.array(indices, dtype=np.intp)]
            if isinstance(self.reference, CategoricalColumn) or any(isinstance(v, str) for v in values):
                value, names = values[indices.index(-1)], [format_level(level) for level in self.levels]
                raise GLMError(
                    f"{value!r} is not a level of {self.name} in the fitted rows. Its levels are "
                    f"{format_truncated_list(map(repr, names))}.{format_suggestion(value, names[:1000])}"
                )
        column = self.type.cast_new_data(to_column(list(values), self.name), self.name)
        if not np.isfinite(to_float64(column)).all():
            raise GLMError(f"The values of {self.name} must be finite, not {format_truncated_list(values)}.")
        return column

    def get_labels(self, column: Column) -> list[Hashable]:
        """Return the values of `column` as a table shows them."""
        if self.levels is None:
            values = _get_exact_values(column)
            return [float(v) if isinstance(v, int) and abs(v) <= MAX_FLOAT_INTEGER else v for v in values]
        labels = dict(zip(_get_exact_values(self.reference), self.levels, strict=True))
        return [labels.get(value, value) for value in _get_exact_values(column)]

    def find_level_indices(self, column: Column) -> Array:
        """Return the index of each value of `column` among the levels, or -1."""
        indices = {value: index for index, value in enumerate(_get_exact_values(self.reference))}
        return np.array([indices.get(value, -1) for value in _get_exact_values(column)])


def _get_exact_values(column: Column) -> list[Hashable]:
    """Return Python objects, in which integers keep every digit and times their zone. None is missing."""
    categorical = to_categorical(column, integer_labels=True)
    return [None if code < 0 else categorical.levels[code] for code in categorical.codes.tolist()]


class _Accumulator(Protocol):
    """A column's statistics on some rows."""

    def merge(self, other: Self) -> Self: ...
    def build_summary(self, name: str, in_terms: bool) -> ColumnSummary: ...


class _NumericStatistics(NamedTuple):
    """The statistics of a number. `distinct` holds at most three values."""

    type: ColumnType
    total_weight: float
    weighted_sum: float
    minimum: float
    maximum: float
    distinct: frozenset[float]

    @classmethod
    def from_rows(cls, name: str, rows: SourceRows) -> _NumericStatistics:
        x, weights = to_float64(rows.columns[name]), rows.weights
        if not (is_finite := np.isfinite(x)).all():
            x, weights = x[is_finite], weights[is_finite]
        minimum, maximum = float(x.min(initial=np.inf)), float(x.max(initial=-np.inf))
        distinct = (minimum, maximum, float(x[((x > minimum) & (x < maximum)).argmax()])) if len(x) else ()
        column_type = ColumnType.from_column(rows.columns[name])
        return cls(column_type, weights.sum(), float(weights @ x), minimum, maximum, frozenset(distinct))

    def merge(self, other: _NumericStatistics) -> _NumericStatistics:
        return _NumericStatistics(
            self.type,
            self.total_weight + other.total_weight,
            self.weighted_sum + other.weighted_sum,
            min(self.minimum, other.minimum),
            max(self.maximum, other.maximum),
            frozenset(sorted(self.distinct | other.distinct)[:3]),
        )

    def build_summary(self, name: str, in_terms: bool) -> ColumnSummary:
        mean = float(self.weighted_sum / self.total_weight) if self.total_weight else math.nan
        if abs(mean) < (1e-7 if self.type.is_float32 else 1e-12) * min(-self.minimum, self.maximum):
            mean = 0.0  # The mean of a centred column is rounding error, which labels would show.
        values = np.array(sorted(self.distinct) if len(self.distinct) == 2 else [mean])
        reference = self.type.cast_column(values, name)
        return ColumnSummary(name, self.type, in_terms, reference, None, (), mean, self.minimum, self.maximum)


class _LevelCounts(NamedTuple):
    """The counts of a column whose distinct values are levels."""

    type: ColumnType
    level_set: LevelSet
    counts: Counter[Hashable]

    @classmethod
    def from_rows(cls, name: str, rows: SourceRows) -> _LevelCounts:
        column = to_categorical(rows.columns[name], integer_labels=True)
        totals = np.bincount(column.codes.astype(np.intp) + 1, rows.weights, len(column.levels) + 1)[1:]
        counts = Counter(dict(zip(column.levels, totals.tolist(), strict=True)))
        return cls(ColumnType.from_column(rows.columns[name]), LevelSet.from_column(column), counts)

    def merge(self, other: _LevelCounts) -> _LevelCounts:
        return _LevelCounts(self.type, self.level_set.merge(other.level_set), self.counts + other.counts)

    def build_summary(self, name: str, in_terms: bool) -> ColumnSummary:
        by_name = {format_level(level): level for level, count in self.counts.items() if count}
        levels = tuple(by_name[label] for label in self.level_set.get_names() if label in by_name)
        reference = self.type.cast_column(to_column(list(levels), name), name)
        counts = tuple(self.counts[level] for level in levels)
        return ColumnSummary(name, self.type, in_terms, reference, levels, counts)


class _BinCounts(NamedTuple):
    """The counts of a number that only `cut(x)`, `x > 4` or the like reads, and one value from each bin."""

    type: ColumnType
    labels: tuple[str, ...]
    counts: Array
    examples: Array

    @classmethod
    def from_rows(cls, factors: Mapping[int, tuple[str, ...]], name: str, rows: SourceRows) -> _BinCounts:
        labels, column = tuple(map(":".join, itertools.product(*factors.values()))), rows.columns[name]
        shape = [len(levels) for levels in factors.values()]
        codes = np.ravel_multi_index([np.asarray(rows.values[index]) for index in factors], shape)
        examples = np.zeros(len(labels), to_numeric(column).dtype)
        examples[codes] = to_numeric(column)
        return cls(
            ColumnType.from_column(column), labels, np.bincount(codes, rows.weights, len(labels)), examples
        )

    def merge(self, other: _BinCounts) -> _BinCounts:
        examples = np.where(other.counts > 0, other.examples, self.examples)
        return _BinCounts(self.type, self.labels, self.counts + other.counts, examples)

    def build_summary(self, name: str, in_terms: bool) -> ColumnSummary:
        used = np.flatnonzero(self.counts)
        reference = self.type.cast_column(self.examples[used], name)
        levels, counts = tuple(self.labels[index] for index in used), tuple(self.counts[used].tolist())
        return ColumnSummary(name, self.type, in_terms, reference, levels, counts)


class _BlockSummary(NamedTuple):
    accumulators: list[Any]
    offset_sum: float
    total_weight: float

    def merge(self, other: _BlockSummary) -> _BlockSummary:
        if not (self.total_weight and other.total_weight):
            return self if self.total_weight else other  # An empty partition may not know its column types.
        merged = [a.merge(b) for a, b in zip(self.accumulators, other.accumulators, strict=True)]
        return _BlockSummary(
            merged, self.offset_sum + other.offset_sum, self.total_weight + other.total_weight
        )


def summarize_columns(
    model: Model, context: Mapping[str, object] | None = None
) -> tuple[dict[str, ColumnSummary], float]:
    """Return the summary of each source column and the mean of the `offset` argument, from one pass."""
    encoding = model.encoding
    readers = group_variables_by_column(encoding)
    factories = {name: _select_accumulator(encoding, name, indices) for name, indices in readers.items()}
    formula_offsets = [part for part in get_offset_expressions(encoding) if part.role == "offset()"]

    def summarize_block(rows: SourceRows) -> _BlockSummary:
        accumulators = [
            (_LevelCounts.from_rows if isinstance(rows.columns[name], CategoricalColumn) else build)(
                name, rows
            )
            for name, build in factories.items()
        ]
        offset = np.zeros(rows.size) if rows.offset is None else rows.offset
        for part in formula_offsets if rows.size else ():
            offset = offset - evaluate_numeric(part, rows.columns, rows.size)[0]
        return _BlockSummary(accumulators, float(rows.weights @ offset), float(rows.weights.sum()))

    total = open_source_rows(model, context).map_reduce(summarize_block, _BlockSummary.merge)
    summaries = {
        name: accumulator.build_summary(name, bool(readers[name]))
        for name, accumulator in zip(factories, total.accumulators, strict=True)
    }
    return summaries, total.offset_sum / total.total_weight


def _select_accumulator(
    encoding: Encoding, name: str, indices: list[int]
) -> Callable[[str, SourceRows], _Accumulator]:
    """Choose how to summarise a numeric column, from the variables at `indices`, which read it."""
    calls = [call for index in indices for call in iter_subexpressions(encoding.parts[index].expression)]
    inputs = [c.inputs[0] for c in calls if isinstance(c, FunctionCall) and c.function is convert_to_factor]
    if any(isinstance(operand, ColumnReference) and operand.name == name for operand in inputs):
        return _LevelCounts.from_rows
    variables = {index: encoding.variables[index] for index in indices}
    factors = {index: v.levels for index, v in variables.items() if v.levels and v.columns == (name,)}
    if 0 < len(factors) == len(indices) and math.prod(map(len, factors.values())) <= MAX_BIN_COUNT:
        return partial(_BinCounts.from_rows, factors)
    return _NumericStatistics.from_rows
