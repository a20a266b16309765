"""Applying a `Predictor` to the fitted rows, to a frame, or to each partition of a lazy table."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from glmform.arrays import Array
from glmform.data.frames import Frame, as_frame
from glmform.data.sources import MemorySource, Source
from glmform.data.sources.table import LazyTable
from glmform.design import DesignLayout, plan_layout
from glmform.errors import GLMError, GLMWarning, SeparationWarning, emit_warning, format_truncated_list
from glmform.formula import Rows
from glmform.formula.binding import Namespace
from glmform.formula.bound_expressions import BoundExpression, bind_argument, collect_column_names
from glmform.formula.unseen import append_unseen_levels, mask_unseen_levels, replace_unseen_rows
from glmform.inference.prediction.means import Predictor, RowStatus
from glmform.inference.prediction.weights import compute_new_sizes
from glmform.models import GLM, Estimate
from glmform.models.absorbed import AbsorbedEstimate
from glmform.models.blocks import split_row_ranges

type UnseenAction = Literal["raise", "nan", "zero"]


def predict_fitted_rows(predictor: Predictor, model: GLM) -> Array:
    """Return the predictions for the rows used in the fit."""
    rows = (
        model.add_group_effects(predictor.estimate).rows if predictor.includes_group_effects else model.rows
    )
    values = _predict_rows(predictor, rows, model.layout, is_fitted=True)
    if (is_outside := values[:, -1] == RowStatus.OUTSIDE_DOMAIN).any():  # Only rows of zero weight can be.
        _warn_outside_domain(predictor.estimate, model.collect_row_labels()[is_outside])
    return values[:, :-1]


@dataclass(frozen=True)
class NewRowPredictor:
    """A `Predictor` with the arguments of `predict` that describe new rows."""

    predictor: Predictor
    offset: object
    weights: object
    unseen: UnseenAction

    def __post_init__(self) -> None:
        if self.unseen == "zero" and self.predictor.estimate.encoding.structure.penalized_terms is None:
            raise GLMError(
                "unseen='zero' needs a fit with penalty=, which shrinks a level without rows to zero. "
                "Use unseen='nan'."
            )

    def predict_frame(self, frame: Frame, threads: int = 1, progress: bool | None = None) -> Array:
        """Return the predictions for each row of `frame`: NaN where it has a missing value."""
        predictor, estimate = self.predictor, self.predictor.estimate
        column_count = (1 if predictor.labels is None else len(predictor.labels)) * (
            4 if predictor.interval else 1
        )
        is_unseen = np.zeros(len(frame), dtype=bool)
        if self.unseen == "nan" and len(frame):
            frame, is_unseen = replace_unseen_rows(estimate.encoding, frame)
            if is_unseen.all():
                return np.full((len(frame), column_count), np.nan)
        rows = self._encode_rows(frame, threads)
        terms = estimate.encoding.terms
        if self.unseen == "zero":
            terms, rows = mask_unseen_levels(estimate.encoding, rows)
        layout = plan_layout(terms, rows.size)
        values = _predict_rows(predictor, MemorySource([rows], threads, progress), layout, is_fitted=False)
        if rows.kept is not None:
            kept_values, values = values, np.full((len(frame), column_count + 1), np.nan)
            values[rows.kept] = kept_values
        values[is_unseen] = np.nan
        for status, warn in _WARNINGS.items():
            if (has_status := values[:, -1] == status).any():
                warn(estimate, frame.index[has_status])
        return values[:, :-1]

    def predict_lazily(self, table: LazyTable, labels: list[str]) -> Any:
        """Return a lazy table of the predictions. Errors that need no rows are raised now."""
        predictor, estimate = self.predictor, self.predictor.estimate
        roles = ("variable", "offset()", "offset") + ("response", "weights") * predictor.needs_sizes
        parts = [part for part in estimate.encoding.parts if part.role in roles]
        for role, argument in (("offset", self.offset), ("weights", self.weights)):
            if argument is not None:
                parts.append(_bind_row_wise_argument(role, argument, table))
        self.predict_frame(as_frame(dict.fromkeys(table.names, np.empty(0))))
        columns = [*collect_column_names(parts), *estimate.group_columns * predictor.includes_group_effects]
        return table.map_lazily(self.predict_frame, list(dict.fromkeys(columns)), labels)

    def _encode_rows(self, frame: Frame, threads: int) -> Rows:
        estimate = self.predictor.estimate
        encoding = (
            append_unseen_levels(estimate.encoding, frame) if self.unseen == "zero" else estimate.encoding
        )
        rows = encoding.encode_new_rows(frame, offset=self.offset, threads=threads)
        if self.predictor.needs_sizes:
            rows.weights = compute_new_sizes(estimate.encoding, rows, self.weights)
        if self.unseen == "nan" and isinstance(estimate, AbsorbedEstimate):
            estimate = estimate.allow_unseen_levels()
        return estimate.add_group_effects(rows, frame) if self.predictor.includes_group_effects else rows


def _predict_rows(
    predictor: Predictor, rows: Source[Rows], layout: DesignLayout, *, is_fitted: bool
) -> Array:
    row_ranges = split_row_ranges(rows, layout)
    return np.concatenate(
        row_ranges.collect_results(
            lambda rows: predictor.predict_block(rows.build_block(layout), rows, is_fitted)
        )
    )


def _format_subject(labels: pd.Index) -> str:
    return f"The prediction for row{'s' * (len(labels) > 1)} {format_truncated_list(labels[:5], len(labels))}"


def _warn_not_estimable(estimate: Estimate, labels: pd.Index) -> None:
    if estimate.has_separation:
        reason = "depends on coefficients with no finite estimate. It is a limit, or NaN."
        emit_warning(SeparationWarning(f"{_format_subject(labels)} {reason}"))
    else:
        reason = "is NaN: it depends on aliased columns, which the data cannot estimate."
        emit_warning(GLMWarning(f"{_format_subject(labels)} {reason}"))


def _warn_outside_domain(estimate: Estimate, labels: pd.Index) -> None:
    lower, upper = estimate.eta_range
    emit_warning(
        GLMWarning(
            f"{_format_subject(labels)} is NaN: the linear predictor is outside [{lower:g}, {upper:g}], the "
            f"range in which the {estimate.link.name} link gives a valid mean for the {estimate.family.name} "
            "family. Use type='link' to see it, or refit with a link that keeps the mean in range."
        )
    )


_WARNINGS: dict[RowStatus, Callable[[Estimate, pd.Index], None]] = {
    RowStatus.NOT_ESTIMABLE: _warn_not_estimable,
    RowStatus.OUTSIDE_DOMAIN: _warn_outside_domain,
}


def _bind_row_wise_argument(role: str, argument: object, table: LazyTable) -> BoundExpression:
    """Bind an argument that each partition can evaluate without the others."""
    try:
        next(bind_argument(role, argument, Namespace(table.names, {}, None)))
    except StopIteration as bound:
        return bound.value
    raise GLMError(
        f"{role}={argument!r} depends on all the rows of a lazy table. "
        "Store it as a column, and pass that column's name."
    )
