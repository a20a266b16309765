"""The rows that predictions are averaged over, with their weights and subgroups."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from glmform.arrays import Array
from glmform.data.frames import CategoricalColumn, Column, Frame, as_frame
from glmform.data.frames.frame import is_scalar
from glmform.data.sources import Source
from glmform.data.sources.opening import Data, open_data
from glmform.design import DesignLayout, plan_layout
from glmform.errors import DataError, GLMError, format_truncated_list
from glmform.formula import Rows
from glmform.formula.binding import Namespace
from glmform.formula.bound_expressions import BoundExpression, bind_argument
from glmform.formula.evaluation.expressions import Scope
from glmform.formula.evaluation.passes import fit_transforms
from glmform.formula.evaluation.values import to_categorical, to_float64
from glmform.formula.model_frame import evaluate_expression
from glmform.inference.effects.arguments import Names, validate_not_mapping
from glmform.inference.effects.source_rows import (
    SourceRows,
    attach_source_columns,
    get_context_columns,
    get_source_column_names,
)
from glmform.models import FittedModel, Model
from glmform.models.call import Call, iter_argument_names
from glmform.models.survey.sample import get_design_values

_NOMINAL_ROW_COUNT = 1_000_000
"""The size for which the design of new data is laid out, since counting its rows would take a pass."""


class Population(NamedTuple):
    """Blocks of weighted rows. If `is_conditional`, their offsets include the estimated group effects."""

    rows: Source[SourceRows]
    layout: DesignLayout
    by: list[str]
    is_new: bool
    is_conditional: bool


@dataclass(frozen=True)
class PopulationRequest:
    """The user's choice of rows: `newdata`, or by default those of `get_model()`, the fitted ones.

    `weights` replace a survey's sampling weights, unless `keeps_sampling_weights`.
    """

    call: Call | None
    get_model: Callable[[], Model]
    by: Names | None = None
    weights: object = None
    newdata: object = None
    offset: object = None
    keeps_sampling_weights: bool = False

    def open_rows(
        self, estimate: FittedModel, fixed: Mapping[str, Column], is_conditional: bool = False
    ) -> Population:
        """Return the rows. New data need not have the columns in `fixed`, which the caller will replace."""
        by = resolve_by_names(self.by)
        is_conditional = bool(estimate.group_columns) and (is_conditional or estimate.has_absorbed_effects)
        if self.newdata is None:
            return self._open_fitted_rows(estimate, by, is_conditional)
        return self._open_new_rows(estimate, by, fixed, is_conditional)

    def _open_fitted_rows(self, estimate: FittedModel, by: list[str], is_conditional: bool) -> Population:
        model, call = self.get_model(), self.call
        assert call is not None
        arguments = GroupingArguments.from_data(call.data, call.context, by, self.weights)
        context_columns = get_context_columns(estimate.encoding, call.context)
        layout = plan_layout(estimate.encoding.terms, model.response_summary.totals.rows)
        block_size = layout.block_rows
        replaces_weights = self.weights is not None and not self.keeps_sampling_weights

        def convert_rows(rows: Rows) -> list[SourceRows]:
            rows = estimate.add_group_effects(rows) if is_conditional else rows
            source = attach_source_columns(rows, estimate.encoding, context_columns)
            if replaces_weights and estimate.has_sampling_weights:
                sampling_weights = get_design_values(estimate.encoding, "weights", rows.values)
                source = source._replace(
                    weights=source.weights / np.where(sampling_weights, sampling_weights, 1)
                )
            return list(arguments.apply_to_rows(source, rows.frame, rows.kept).split_blocks(block_size))

        blocks = model.rows.select_columns(arguments.column_names).flat_map(convert_rows)
        return Population(blocks, layout, by, False, is_conditional)

    def _open_new_rows(
        self, estimate: FittedModel, by: list[str], fixed: Mapping[str, Column], is_conditional: bool
    ) -> Population:
        call, encoding, offset = self.call, estimate.encoding, self.offset
        threads, progress, context = (
            (call.threads, call.progress, call.context) if call else (None, None, None)
        )
        data = open_data(self.newdata, threads, progress)
        arguments = GroupingArguments.from_data(data, context, by, self.weights)
        if not (
            data.frames.in_memory or offset is None or (isinstance(offset, str) and offset in data.names)
        ):
            raise GLMError("For data that is read in parts, offset must be the name of a column.")
        layout = plan_layout(encoding.terms, _NOMINAL_ROW_COUNT)

        def convert_frame(frame: Frame) -> list[SourceRows]:
            constants = {name: column[np.zeros(len(frame), np.intp)] for name, column in fixed.items()}
            source = _encode_frame(estimate, offset, frame.with_columns(constants), is_conditional)
            return list(arguments.apply_to_rows(source, frame, None).split_blocks(layout.block_rows))

        names = [*get_source_column_names(encoding), *arguments.column_names, *estimate.group_columns]
        frames = data.frames.select_columns([*names, *iter_argument_names(offset, data.names)])
        return Population(frames.flat_map(convert_frame), layout, by, True, is_conditional)


def resolve_by_names(by: Names | None) -> list[str]:
    """Return the column names or expressions in `by` as a list."""
    validate_not_mapping(by, "by")
    names = [] if by is None else list(by) if not is_scalar(by) else [cast(str, by)]
    if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise GLMError(f"by takes distinct column names or expressions, not {by!r:.100}.")
    return names


def _encode_frame(estimate: FittedModel, offset: object, frame: Frame, is_conditional: bool) -> SourceRows:
    encoding = estimate.encoding
    rows = encoding.encode_new_rows(frame, offset=offset)
    if rows.kept is not None:
        raise DataError(
            f"newdata has a missing value in {_format_rows(frame, np.flatnonzero(~rows.kept))}, which would "
            "silently be left out of the result. Fill in the values or drop those rows."
        )
    rows = estimate.add_group_effects(rows, frame) if is_conditional else rows
    types, names = (
        encoding.column_types,
        [name for name in get_source_column_names(encoding) if name in frame],
    )
    columns = {
        name: types[name].cast_new_data(frame.get_column(name), name)
        if name in types
        else frame.get_column(name)
        for name in names
    }
    return SourceRows(rows.values, columns, rows.offset, np.ones(rows.size))


class GroupingArguments(NamedTuple):
    """`by` and `weights`, bound to the data. `extra` has the values that were given as arrays."""

    by: list[BoundExpression]
    weights: BoundExpression | None
    extra: Mapping[str, Column]
    column_names: list[str]

    @classmethod
    def from_data(
        cls, data: Data, context: Mapping[str, object] | None, by: Sequence[str], weights: object = None
    ) -> GroupingArguments:
        column_names = [name for given in (*by, weights) for name in iter_argument_names(given, data.names)]
        frame = data.frames.collect_results(as_frame)[0] if data.frames.in_memory else None
        namespace, frames = (
            Namespace(data.names, context or {}, frame),
            data.frames.select_columns(column_names),
        )

        def bind_expression(role: str, given: object) -> BoundExpression:
            return fit_transforms(bind_argument(role, given, namespace), frames, namespace.extra)

        bound_weights = None if weights is None else bind_expression("weights", weights)
        return cls([bind_expression("by", name) for name in by], bound_weights, namespace.extra, column_names)

    def evaluate_groups(self, frame: Frame, kept: Array | None) -> tuple[CategoricalColumn, ...]:
        """Return each of `by` on the rows of `frame` in the mask `kept`."""
        scope, selection = Scope(frame, self.extra), slice(None) if kept is None else kept
        groups = tuple(
            to_categorical(evaluate_expression(part, scope)[selection], integer_labels=True)
            for part in self.by
        )
        for part, column in zip(self.by, groups, strict=True):
            _validate_rows(frame, kept, column.codes < 0, f"{part.label} is missing")
        return groups

    def apply_to_rows(self, rows: SourceRows, frame: Frame, kept: Array | None) -> SourceRows:
        """Add the subgroups and multiply in the weights. `rows` are those of `frame` in the mask `kept`."""
        rows = rows._replace(groups=self.evaluate_groups(frame, kept))
        if self.weights is None:
            return rows
        values = evaluate_expression(self.weights, Scope(frame, self.extra))
        weights = to_float64(values if kept is None else values[kept])
        problem = f"{self.weights.label} is missing, infinite or negative"
        _validate_rows(frame, kept, ~(np.isfinite(weights) & (weights >= 0)), problem)
        return rows._replace(weights=rows.weights * weights)


def _validate_rows(frame: Frame, kept: Array | None, is_invalid: Array, problem: str) -> None:
    if is_invalid.any():
        indices = np.flatnonzero(is_invalid) if kept is None else np.flatnonzero(kept)[is_invalid]
        raise DataError(f"{problem} in {_format_rows(frame, indices)}. Correct or drop those rows.")


def _format_rows(frame: Frame, indices: Array) -> str:
    return f"row{'s' * (len(indices) > 1)} {format_truncated_list(frame.index[indices[:5]], len(indices))}"
