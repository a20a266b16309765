"""Evaluate a model's expressions on one frame, and select the usable rows.

As in R, functions see all rows. `subset` and missing values then drop rows, and the rest must be finite.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from glmform.arrays import Array
from glmform.data.frames import CategoricalColumn, Column, Frame
from glmform.errors import DataError, GLMError, format_truncated_list
from glmform.formula.bound_expressions import BoundExpression, collect_column_names
from glmform.formula.evaluation.expressions import CHUNK_ROWS, Constant, Scope
from glmform.formula.evaluation.frequencies import get_row_frequencies, select_rows
from glmform.formula.evaluation.values import (
    Matrix,
    Value,
    get_missing_mask,
    get_stored_columns,
    is_finite,
    to_numeric,
)
from glmform.formula.missing_values import EXCLUDED, classify_missing_values
from glmform.threads import map_in_order


@dataclass(slots=True)
class ModelFrame:
    """The parts' values on the `kept` rows. Factors still have this frame's own levels.

    Among the rows in `subset`, `missing_by_label` counts those where a part is missing, and
    `excluded_by_label` those where a function such as `cut` made it missing. `missing_count` (rows dropped
    for missing values) and `observation_count` (rows kept) weight each row by its frequency.
    """

    frame: Frame
    values: list[Value]
    kept: Array | None
    size: int
    missing_count: int
    missing_by_label: dict[str, int]
    excluded_by_label: dict[str, int]
    observation_count: int

    def format_row_labels(self, mask: Array) -> str:
        """Format the labels of the rows in `mask`, which has an entry for each kept row."""
        return format_row_labels(self.frame, mask, self.kept)


def format_row_labels(frame: Frame, mask: Array, within: Array | None = None) -> str:
    """Return text such as "rows 3, 5, 8, 9, 10 and 2 more". `mask` indexes the rows in `within`."""
    indices = np.flatnonzero(mask) if within is None else np.flatnonzero(within)[mask]
    return f"row{'s' * (len(indices) > 1)} {format_truncated_list(frame.index[indices[:5]], len(indices))}"


def build_model_frame(
    parts: Sequence[BoundExpression],
    extra: Mapping[str, Column],
    threads: int,
    raise_on_missing: bool,
    frame: Frame,
) -> ModelFrame:
    """Evaluate `parts` on `frame`. Rows with a frequency of zero are dropped before evaluation."""
    scope = Scope(frame, extra, threads if len(frame) > CHUNK_ROWS else 1)
    if scope.threads > 1:
        map_columns(scope.get_column, collect_column_names(parts), scope.threads)
    frequencies = next(
        (get_row_frequencies(p.expression, scope) for p in parts if p.role == "frequencies"), None
    )
    if frequencies is None or frequencies.all():
        return _select_usable_rows(parts, scope, raise_on_missing, frequencies)
    kept = frequencies > 0
    positive_scope = Scope(select_rows(scope, collect_column_names(parts), kept), {}, scope.threads)
    rows = _select_usable_rows(parts, positive_scope, raise_on_missing, frequencies[kept])
    if rows.kept is not None:
        kept[np.flatnonzero(kept)] = rows.kept
    rows.frame, rows.kept = frame, kept
    return rows


def _select_usable_rows(
    parts: Sequence[BoundExpression], scope: Scope, raise_on_missing: bool, frequencies: Array | None
) -> ModelFrame:
    frame = scope.frame
    values = [evaluate_expression(part, scope) for part in parts]
    finite_flags = map_columns(is_finite, values, scope.threads)
    rows = ModelFrame(frame, values, None, len(frame), 0, {}, {}, 0)
    if not all(finite_flags) or (parts and parts[-1].role == "subset"):
        nonfinite = [
            (part, value)
            for part, value, is_valid in zip(parts, values, finite_flags, strict=True)
            if not is_valid
        ]
        selected = (
            _get_subset_mask(parts[-1], values[-1])
            if parts[-1].role == "subset"
            else np.ones(len(frame), bool)
        )
        _drop_rows(rows, nonfinite, selected, scope, raise_on_missing)
        rows.missing_count = _count_rows(selected, frequencies, len(frame)) - _count_rows(
            rows.kept, frequencies, len(frame)
        )
    rows.observation_count = _count_rows(rows.kept, frequencies, len(frame))
    return rows


def _count_rows(mask: Array | None, frequencies: Array | None, size: int) -> int:
    """Sum the frequencies of the rows in `mask`, or of all rows if it is None."""
    if frequencies is None:
        return size if mask is None else int(np.count_nonzero(mask))
    return int((frequencies if mask is None else frequencies[mask]).sum())


def map_columns[T, R](function: Callable[[T], R], items: Sequence[T], threads: int) -> list[R]:
    """Apply `function` to each of `items`, in parallel if `threads` exceeds 1."""
    return list(map(function, items) if threads == 1 else map_in_order(function, items, threads))


def evaluate_expression(part: BoundExpression, scope: Scope) -> Value:
    """Return the value of `part` on every row of `scope`, broadcasting a constant."""
    try:
        value = part.expression.evaluate(scope)
    except GLMError as error:
        raise type(error)(f"In {part.label}: {error}") from error.__cause__
    return value[np.zeros(len(scope.frame), np.intp)] if isinstance(part.expression, Constant) else value


def _get_subset_mask(part: BoundExpression, value: Value) -> Array:
    """Return the rows where `subset` is true or missing. The latter are dropped later, as missing."""
    if isinstance(value, CategoricalColumn) and value.kind == "logical":
        return value.codes != 0
    if get_missing_mask(value).all():
        return get_missing_mask(value)
    raise DataError(
        f"{part.label} must be true or false for each row, as in subset='age > 18' or 'flag == 1'."
    )


def _drop_rows(
    rows: ModelFrame,
    nonfinite: list[tuple[BoundExpression, Value]],
    selected: Array,
    scope: Scope,
    raise_on_missing: bool,
) -> None:
    kept = selected.copy()
    for part, value in nonfinite:
        causes = classify_missing_values(part.expression, value, scope)
        is_missing = (causes > 0) & selected
        if raise_on_missing and is_missing.any():
            raise DataError(
                f"{part.label} is missing in {format_row_labels(rows.frame, is_missing)}. "
                "Fill in the values, or use na_action='omit' to leave such rows out."
            )
        kept &= ~is_missing
        rows.missing_by_label[part.label] = int(np.count_nonzero(is_missing))
        rows.excluded_by_label[part.label] = int(np.count_nonzero(is_missing & (causes == EXCLUDED)))
    for part, value in nonfinite:
        if part.role != "removed":
            _validate_finite(part, value, kept, rows.frame)
    rows.size = int(np.count_nonzero(kept))
    if rows.size < len(kept):
        rows.kept, rows.values = kept, map_columns(lambda value: value[kept], rows.values, scope.threads)


def _validate_finite(part: BoundExpression, value: Value, kept: Array, frame: Frame) -> None:
    columns: Sequence[Array] = ()
    if not isinstance(value, CategoricalColumn):
        columns = get_stored_columns(value) if isinstance(value, Matrix) else (to_numeric(value),)
    hint = "Correct the values, change the expression, or leave those rows out with subset."
    for column in columns:
        if (infinite := np.isinf(column) & kept).any():
            raise DataError(f"{part.label} is infinite in {format_row_labels(frame, infinite)}. {hint}")
    if (undefined := get_missing_mask(value) & kept).any():
        raise DataError(
            f"{part.label} is undefined (NaN) in {format_row_labels(frame, undefined)}, "
            f"where no value is missing: 0/0 and the logarithm of a negative number do this. {hint}"
        )
