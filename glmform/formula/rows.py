"""One frame's usable rows, as the numeric columns and level codes of a design matrix."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from glmform.arrays import Array
from glmform.data.frames import Frame
from glmform.data.frames.columns import get_code_dtype
from glmform.design import BasisColumns, Values
from glmform.errors import DataError, GLMError, format_suggestion, format_truncated_list
from glmform.formula.bound_expressions import BoundExpression
from glmform.formula.evaluation.expressions import CHUNK_ROWS
from glmform.formula.evaluation.levels import find_levels, format_level, get_observed_mask, recode_column
from glmform.formula.evaluation.values import (
    BasisMatrix,
    Matrix,
    Value,
    to_categorical,
    to_float64,
    to_numeric,
)
from glmform.formula.model_frame import ModelFrame, map_columns
from glmform.formula.variables import Variable


@dataclass(slots=True, eq=False)
class Rows:
    """The rows of `frame` that are `kept`, which is None where all are.

    `values` has an entry for each of the formula's variables. `offset` is the sum of all offsets.
    """

    values: list[Values]
    response: Values | None
    weights: Array | None
    frequencies: Array | None
    offset: Array | None
    size: int
    frame: Frame
    kept: Array | None

    @property
    def index(self) -> pd.Index:
        """The labels of these rows."""
        return self.frame.index if self.kept is None else self.frame.index[self.kept]


def to_rows(
    parts: Sequence[BoundExpression], variables: Sequence[Variable], threads: int, model: ModelFrame
) -> Rows:
    """Recode the factors to the model's levels. `variables` describes the variables, then the response."""
    if threads > 1 and model.size > CHUNK_ROWS:
        values = map_columns(
            lambda pair: convert_values(*pair), list(zip(variables, model.values, strict=False)), threads
        )
    else:
        values = list(map(convert_values, variables, model.values, strict=False))
    response = values.pop() if values and parts[len(values) - 1].role == "response" else None
    response = tuple(response) if isinstance(response, BasisColumns) else response
    rows = Rows(values, response, None, None, None, model.size, model.frame, model.kept)
    for part, value in zip(parts[len(variables) :], model.values[len(variables) :], strict=True):
        if part.role == "weights":
            rows.weights = _convert_weights(part, value, model)
        elif part.role == "frequencies":
            rows.frequencies = _convert_frequencies(part, value, model)
        elif part.role != "subset":
            rows.offset = (
                _convert_numbers(part, value)
                if rows.offset is None
                else rows.offset + _convert_numbers(part, value)
            )
    return rows


def convert_values(variable: Variable, value: Value, allow_unseen: bool = False) -> Values:
    """Return level codes or numeric columns. With `allow_unseen`, an unseen level has the code -1."""
    if variable.levels is not None:
        return (
            _recode_levels(variable.label, variable.levels, value, allow_unseen)
            if len(value)
            else np.empty(0, get_code_dtype(len(variable.levels)))
        )
    if isinstance(value, np.ndarray) and len(variable.suffixes) == 1:
        return (value,)
    if not len(value):
        return (np.empty(0),) * len(variable.suffixes)
    columns: Values
    if isinstance(value, Matrix):
        columns = value.basis_columns if isinstance(value, BasisMatrix) else value.columns
    else:
        columns = (to_numeric(value),)
    if len(columns) != len(variable.suffixes):
        raise DataError(
            f"{variable.label} has {len(columns)} columns here, but {len(variable.suffixes)} in the fit."
        )
    return columns


def _recode_levels(label: str, levels: tuple[str, ...], value: Value, allow_unseen: bool) -> Array:
    column = to_categorical(value, integer_labels=True)
    indices = find_levels(column.levels, levels)
    if -1 in indices and not allow_unseen:
        matches = zip(column.levels, indices, get_observed_mask(column), strict=True)
        if unseen := [
            format_level(level) for level, index, is_observed in matches if is_observed and index < 0
        ]:
            raise DataError(
                f"{label} has the level{'s' * (len(unseen) > 1)} {format_truncated_list(map(repr, unseen))}, "
                f"which the fit did not see. "
                f"Its levels are {format_truncated_list(map(repr, levels[:5]), len(levels))}."
                + format_suggestion(unseen[0], levels[:1000])
            )
    return recode_column(column, indices, len(levels))


def _convert_numbers(part: BoundExpression, value: Value) -> Array:
    try:
        return to_float64(value) if len(value) else np.empty(0)
    except GLMError as error:
        raise DataError(f"In {part.label}: {error}") from None


def _convert_weights(part: BoundExpression, value: Value, model: ModelFrame) -> Array:
    weights = _convert_numbers(part, value)
    if weights.min(initial=0) < 0:
        raise DataError(
            f"{part.label} is negative in {model.format_row_labels(weights < 0)}. It must be zero or more."
        )
    return weights


def _convert_frequencies(part: BoundExpression, value: Value, model: ModelFrame) -> Array:
    given = _convert_weights(part, value, model)
    counts = np.rint(given)
    if (is_fractional := np.abs(given - counts) > 1e-9 * counts).any():
        raise DataError(
            f"{part.label} is not a whole number in {model.format_row_labels(is_fractional)}. "
            "A frequency counts identical rows; use weights for precisions."
        )
    return counts
