"""A map-reduce over the evaluated partitions that counts rows and collects each factor's levels."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from glmform.data.frames import CategoricalColumn
from glmform.errors import DataError, GLMWarning, format_truncated_list
from glmform.formula.approximate_matches import (
    ApproximateMatch,
    build_approximate_match_warning,
    find_approximate_matches,
)
from glmform.formula.bound_expressions import BoundExpression
from glmform.formula.evaluation.levels import LevelSet
from glmform.formula.evaluation.values import Matrix, Value
from glmform.formula.missing_values import format_exclusion_reasons
from glmform.formula.model_frame import ModelFrame
from glmform.formula.variables import ColumnType

type VariableSchema = LevelSet | tuple[str, ...]
"""A factor's levels, or the suffixes of a numeric value's columns."""


@dataclass(slots=True)
class FrameSummary:
    """Row counts and schemas of one or more partitions. The counts are as in `ModelFrame`.

    A partition with no usable row does not contribute to `schemas` and `types`.
    """

    total_count: int
    used_count: int
    missing_count: int
    observation_count: int
    missing_by_label: dict[str, int]
    excluded_by_label: dict[str, int]
    schemas: list[VariableSchema]
    types: dict[str, ColumnType]
    approximate_matches: set[ApproximateMatch]

    @classmethod
    def from_model_frame(
        cls, columns: Sequence[str], literals: Mapping[str, set[str]], rows: ModelFrame
    ) -> Self:
        """Summarize one partition. `literals` is the result of `collect_string_literals`."""
        return cls(
            len(rows.frame),
            rows.size,
            rows.missing_count,
            rows.observation_count,
            rows.missing_by_label,
            rows.excluded_by_label,
            list(map(_get_schema, rows.values)),
            {name: ColumnType.from_column(rows.frame.get_column(name)) for name in columns},
            find_approximate_matches(literals, rows.frame),
        )

    def merge(self, later: FrameSummary) -> FrameSummary:
        """Return the summary of these partitions followed by those of `later`."""
        nonempty = self if self.used_count else later
        schemas, types = nonempty.schemas, nonempty.types
        if self.used_count and later.used_count:
            types = {name: _merge_types(name, earlier, later.types[name]) for name, earlier in types.items()}
            schemas = list(map(_merge_schemas, schemas, later.schemas, strict=False))
        return FrameSummary(
            self.total_count + later.total_count,
            self.used_count + later.used_count,
            self.missing_count + later.missing_count,
            self.observation_count + later.observation_count,
            Counter(self.missing_by_label) + Counter(later.missing_by_label),
            Counter(self.excluded_by_label) + Counter(later.excluded_by_label),
            schemas,
            types,
            self.approximate_matches | later.approximate_matches,
        )

    def validate_row_count(self, parts: Sequence[BoundExpression]) -> None:
        """Raise a `DataError` that names the cause if no row is usable."""
        if not self.used_count:
            raise DataError(f"There are no usable rows: {self._explain_empty_result(parts)}")

    def _explain_empty_result(self, parts: Sequence[BoundExpression]) -> str:
        if not self.total_count:
            return "the data is empty."
        if self.missing_count:
            counts = Counter(self.missing_by_label).most_common()
            variables = format_truncated_list([f"{label} in {count:,}" for label, count in counts if count])
            return (
                f"each of the {self.missing_count:,} has a missing value ({variables}). "
                "Impute the missing values, or remove those variables from the model."
            )
        if any(part.role == "frequencies" for part in parts):
            return "each has a frequency of zero, or is outside subset."
        matches = self.approximate_matches
        hint = f" {build_approximate_match_warning(matches)}".replace("\n", " ") if matches else ""
        return f"subset keeps none of the {self.total_count:,}.{hint}"

    def collect_warnings(self, parts: Sequence[BoundExpression]) -> list[GLMWarning]:
        """Return the warnings for approximate matches and for rows that a function such as `cut` excluded."""
        matches = self.approximate_matches
        warnings = [build_approximate_match_warning(matches)] if matches else []
        for part in parts if self.excluded_by_label else ():
            if row_count := self.excluded_by_label.get(part.label):
                warnings.append(_build_exclusion_warning(part, row_count))
        return warnings


def _build_exclusion_warning(part: BoundExpression, row_count: int) -> GLMWarning:
    reasons = format_exclusion_reasons(part.expression)
    rows = (
        "1 row was left out because its value is"
        if row_count == 1
        else f"{row_count:,} rows were left out because their values are"
    )
    # A saved model keeps its warnings, so they must not quote the text of `subset`.
    label = "subset" if part.role == "subset" else part.label
    return GLMWarning(f"In {label}, {rows} {reasons}. If that is intended, exclude them with subset.")


def _get_schema(value: Value) -> VariableSchema:
    if isinstance(value, CategoricalColumn):
        return LevelSet.from_column(value)
    return value.suffixes if isinstance(value, Matrix) else ("",)


def _merge_schemas(earlier: VariableSchema, later: VariableSchema) -> VariableSchema:
    if isinstance(earlier, LevelSet) and isinstance(later, LevelSet):
        return earlier.merge(later)
    if earlier != later:
        raise DataError("A variable has different types or columns in different parts of the data.")
    return earlier


def _merge_types(name: str, earlier: ColumnType, later: ColumnType) -> ColumnType:
    if earlier.kind == later.kind:
        return earlier._replace(levels=tuple(dict.fromkeys(earlier.levels + later.levels)))
    if "number" in (earlier.kind, later.kind):  # A column with only missing values is read as numeric.
        return later if earlier.kind == "number" else earlier
    raise DataError(f"{name} is {earlier.kind} in one part of the data and {later.kind} in another.")
