"""The rows on which a fit is evaluated: new ones in the fit's encoding, or the fitted ones."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple, TypedDict, cast

import numpy as np

from glmform.arrays import Array
from glmform.data.frames import CategoricalColumn, Frame
from glmform.data.frames.frame import is_scalar
from glmform.data.sources import Source
from glmform.data.sources.opening import Data, open_data
from glmform.design import DesignLayout, Values
from glmform.errors import DataError, GLMError, validate_choice
from glmform.formula import Encoded, Encoding, Rows
from glmform.formula.unseen import replace_unseen_rows
from glmform.inference.effects.arguments import Names
from glmform.inference.effects.population import GroupingArguments, resolve_by_names
from glmform.inference.prediction.means import restrict_to_domain
from glmform.inference.prediction.weights import evaluate_weights
from glmform.models import GLM, Block, Estimate, Model, Settings
from glmform.models.absorbed import AbsorbedEstimate
from glmform.models.blocks import RowRange, split_row_ranges
from glmform.models.call import Call
from glmform.models.glm import build_unvalidated_model
from glmform.models.multi_predictor.estimate import MultiPredictorEstimate
from glmform.models.response import validate_response_range
from glmform.models.survey.sample import apply_survey_weights


class RowOptions(TypedDict, total=False):
    """The keyword arguments that describe new rows."""

    offset: object
    weights: object
    frequencies: object
    unseen: Literal["raise", "omit"]


@dataclass(slots=True, eq=False)
class EvaluationRows(Rows):
    """Rows whose `offset` includes any group effects, with their values of `by`."""

    fixed_offset: Array | None
    groups: tuple[CategoricalColumn, ...]


class PredictedBlock(NamedTuple):
    """A block with its K by n predictors, which are NaN where the fit has no valid mean."""

    block: Block
    eta: Array
    fixed_offset: Array
    groups: tuple[CategoricalColumn, ...]

    def select_rows(self, mask: Array) -> PredictedBlock:
        if mask.all():
            return self
        indices = np.flatnonzero(mask)
        groups = tuple(column[indices] for column in self.groups)
        return PredictedBlock(
            self.block.take(indices), self.eta[:, indices], self.fixed_offset[indices], groups
        )


@dataclass(frozen=True)
class EvaluationSample:
    """An estimate with the rows to evaluate it on. `model.rows` holds `EvaluationRows`."""

    estimate: Estimate
    model: Model
    by: list[str]
    is_fitted: bool
    omits_unseen: bool = False
    missing_count: int = 0
    unseen_count: int = 0

    def map_blocks[T](self, function: Callable[[PredictedBlock], T], min_rows: int = 0) -> Source[T]:
        """Apply `function` to each block's rows of positive weight."""
        apply = partial(_apply_to_block, function, self.estimate, self.model.layout, self.is_fitted)
        return split_row_ranges(self.model.rows, self.model.layout, min_rows).map(apply)

    def validate_omitted_count(self, omitted_count: float, used_count: float) -> None:
        """Raise a `DataError` if rows have no valid mean and may not be omitted, or if no row has one."""
        if not omitted_count or (self.omits_unseen and used_count):
            return
        estimate, is_fitted = self.estimate, self.is_fitted
        rows = self.model.format_row_labels(
            lambda block: np.isnan(compute_valid_predictors(estimate, block, is_fitted)).any(axis=0)
        )
        raise NoUsableRowsError(
            f"The fit predicts no valid mean for {rows} of the new data: it depends on a missing group or on "
            f"aliased or separated columns, or lies outside {estimate.family.mean_domain}. Remove such rows"
            + (", or pass unseen='omit'." if used_count else ".")
        )


class NoUsableRowsError(DataError):
    """The fit cannot predict the rows that it was to be evaluated on."""


@np.errstate(all="ignore")
def _apply_to_block[T](
    function: Callable[[PredictedBlock], T],
    estimate: Estimate,
    layout: DesignLayout,
    is_fitted: bool,
    row_range: RowRange,
) -> T:
    rows, block = cast(EvaluationRows, row_range.rows), row_range.build_block(layout)
    offset, weights = row_range.slice_column(rows.fixed_offset), block.total_weight
    predicted = PredictedBlock(
        block,
        compute_valid_predictors(estimate, block, is_fitted),
        np.zeros(block.size) if offset is None else offset.astype(float, copy=False),
        tuple(column[row_range.start : row_range.stop] for column in rows.groups),
    )
    return function(predicted if weights is None else predicted.select_rows(weights > 0))


def compute_valid_predictors(estimate: Estimate, block: Block, is_fitted: bool) -> Array:
    """Return the K by n predictors, with NaN where the fit has no valid mean."""
    matrix = block.matrix.materialize_block()
    eta = estimate.compute_predictors(block, matrix, is_fitted=is_fitted)
    return restrict_to_domain(estimate, eta, matrix)[0]


def open_sample(
    estimate: Estimate,
    call: Call | None,
    get_model: Callable[[], GLM],
    newdata: object,
    options: RowOptions,
    by: Names | None = None,
) -> EvaluationSample:
    """Return `newdata`, or the fitted rows if that is None. `call` is None for a loaded model."""
    for name in options.keys() - RowOptions.__optional_keys__:
        raise TypeError(f"Unexpected keyword argument {name!r}.")
    validate_choice("unseen", options.get("unseen", "raise"), ("raise", "omit"))
    by_names, context = resolve_by_names(by), call.context if call else None
    if newdata is not None:
        data = open_data(newdata, call.threads if call else None, call.progress if call else None)
        return _open_new_rows(estimate, data, options, by_names, context)
    if given := [name for name, value in options.items() if value is not None and name != "unseen"]:
        raise GLMError(f"{given[0]} describes the rows of newdata, which was not given.")
    model = get_model()
    grouping = GroupingArguments.from_data(cast(Call, call).data, context, by_names)
    rows = model.rows.select_columns(grouping.column_names).map(
        partial(_add_groups, estimate, grouping, False)
    )
    return EvaluationSample(estimate, GLM.from_model(model).with_rows(rows), by_names, is_fitted=True)


def _open_new_rows(
    estimate: Estimate,
    data: Data,
    options: RowOptions,
    by_names: list[str],
    context: Mapping[str, object] | None,
) -> EvaluationSample:
    grouping = GroupingArguments.from_data(data, context, by_names)
    omits_unseen, encoding = options.get("unseen") == "omit", estimate.encoding
    estimate = (
        estimate.allow_unseen_levels()
        if omits_unseen and isinstance(estimate, AbsorbedEstimate)
        else estimate
    )
    arguments = {name: value for name, value in options.items() if value is not None and name != "unseen"}
    _validate_arguments(encoding, data, arguments)
    names = [*encoding.columns, *estimate.group_columns, *grouping.column_names]
    frames = data.frames.select_columns([*names, *(v for v in arguments.values() if isinstance(v, str))])
    replaced = arguments.keys() - {"offset"}
    required = replace(encoding, parts=tuple(part for part in encoding.parts if part.role not in replaced))

    def encode_frame(frame: Frame) -> tuple[Rows, int]:
        rows = _encode_frame(required, arguments, omits_unseen, threads, frame)
        if estimate.has_sampling_weights:
            rows.values = _encode_sampling_weights(encoding, rows)
        return _add_groups(estimate, grouping, True, rows), len(frame)

    threads = frames.threads
    partitions = frames.map(encode_frame).persist_partitions(now=True)
    used_count, seen_count, row_count = partitions.map_reduce(
        lambda pair: np.array([pair[0].size, len(pair[0].frame), pair[1]]), operator.add
    ).tolist()
    if not used_count:
        problem = "without an unseen level" if seen_count < row_count else "to evaluate"
        raise NoUsableRowsError(f"The new data has no complete row {problem}. Each needs the response too.")
    encoded = Encoded(encoding, partitions.map(operator.itemgetter(0)), used_count, 0, ())
    if estimate.has_sampling_weights:
        encoded, _ = apply_survey_weights(encoded)
    model = build_unvalidated_model(encoded, estimate.family, estimate.link, Settings())
    _validate_response(estimate, model)
    return EvaluationSample(
        estimate, model, by_names, False, omits_unseen, seen_count - used_count, row_count - seen_count
    )


def _validate_response(estimate: Estimate, model: Model) -> None:
    family, domain = estimate.family, estimate.family.response_domain
    if isinstance(estimate, MultiPredictorEstimate) and estimate.zero_model == "hurdle":
        domain = replace(domain, lower_closed=True)
    validate_response_range(
        model.response_summary.totals, model.encoding, family, model.format_row_labels, domain
    )


def _validate_arguments(encoding: Encoding, data: Data, arguments: dict[str, object]) -> None:
    if not data.frames.in_memory and any(
        value not in data.names if isinstance(value, str) else not is_scalar(value)
        for value in arguments.values()
    ):
        raise GLMError("For partitioned data, pass offset, weights and frequencies by column name.")
    for part in encoding.parts:
        if part.role in ("weights", "frequencies") and part.is_array and part.role not in arguments:
            raise GLMError(
                f"The fit's {part.role} were given as an array, so those of new rows are unknown. "
                f"Pass {part.role}=, such as {part.role}=1."
            )


def _encode_frame(
    encoding: Encoding, arguments: dict[str, object], omits_unseen: bool, threads: int, frame: Frame
) -> Rows:
    if omits_unseen and len(frame) and (is_unseen := replace_unseen_rows(encoding, frame)[1]).any():
        indices = np.flatnonzero(~is_unseen)
        arguments = {name: select_argument_rows(v, name, frame, indices) for name, v in arguments.items()}
        frame = frame.select_rows(indices)
    rows = encoding.encode_new_rows(frame, response=True, offset=arguments.get("offset"), threads=threads)
    for role in arguments.keys() - {"offset"}:
        values = evaluate_weights(arguments[role], rows, role)
        if np.isnan(values).any() or (role == "frequencies" and (values % 1).any()):
            raise DataError(
                f"The new rows' {role} must have no missing values, and frequencies must be integers."
            )
        setattr(rows, role, values)
    return rows


def select_argument_rows(argument: object, name: str, frame: Frame, indices: Array) -> object:
    """Return the entries of an argument that has a value for each row of `frame`. A scalar is unchanged."""
    return argument if is_scalar(argument) else frame.align_values(argument, name)[indices]


def _encode_sampling_weights(encoding: Encoding, rows: Rows) -> list[Values]:
    grouping = encoding.structure.get_argument("weights")
    values, is_missing = encoding.encode_variables(rows.frame, grouping.variables if grouping else (), rows)
    if is_missing.any():
        raise DataError("The new rows' sampling weights have missing values. Fill them in, or drop the rows.")
    return values


def _add_groups(estimate: Estimate, grouping: GroupingArguments, is_new: bool, rows: Rows) -> Rows:
    """Add the group effects to the offset, and evaluate `by`."""
    offset = rows.offset
    if estimate.group_columns:
        offset = estimate.add_group_effects(rows, rows.frame if is_new else None).offset
    columns = rows.values, rows.response, rows.weights, rows.frequencies, offset
    groups = grouping.evaluate_groups(rows.frame, rows.kept)
    return EvaluationRows(*columns, rows.size, rows.frame, rows.kept, rows.offset, groups)
