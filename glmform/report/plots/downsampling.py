"""Reducing any number of rows to few enough to draw: a random sample, and bins."""

import math
import zlib
from dataclasses import dataclass
from functools import partial

import numpy as np

from glmform.arrays import Array
from glmform.data.sources import Source
from glmform.formula import Rows
from glmform.models import Block, FittedModel, Model
from glmform.models.blocks import RowRange, split_row_ranges

SAMPLE_SIZE = 5000
_MAX_BIN_COUNT = 25
_MIN_BINNED_ROW_COUNT = 30


@dataclass(slots=True, eq=False)
class ConditionalRows(Rows):
    """Fitted rows whose `offset` includes any group effects, and whose `kept` holds indices, not a mask."""

    fixed_offset: Array | None
    """The offset without the group effects."""


def split_conditional_rows(model: Model, estimate: FittedModel) -> Source[RowRange]:
    """Return the model's row ranges, over `ConditionalRows`."""
    return split_row_ranges(model.rows.map(partial(_build_conditional_rows, estimate)), model.layout)


def _build_conditional_rows(estimate: FittedModel, rows: Rows) -> Rows:
    offset = estimate.add_group_effects(rows).offset if estimate.group_columns else rows.offset
    kept = None if rows.kept is None else np.flatnonzero(rows.kept)
    columns = rows.values, rows.response, rows.weights, rows.frequencies
    return ConditionalRows(*columns, offset, rows.size, rows.frame, kept, rows.offset)


def get_frame_indices(row_range: RowRange) -> Array | slice:
    """Return the indices in their frame of a range of `ConditionalRows`."""
    kept, indices = row_range.rows.kept, slice(row_range.start, row_range.stop)
    return indices if kept is None else kept[indices]


def count_copies(block: Block, estimate: FittedModel) -> Array:
    """Return each row's number of observations. A survey's frequencies are weights, and do not count."""
    if block.frequencies is None:
        return np.ones(block.size, np.int64)
    return (block.frequencies > 0 if estimate.has_sampling_weights else block.frequencies).astype(np.int64)


def draw_sample_indices(block: Block, estimate: FittedModel) -> Array:
    """Return the block's part of a sample of about `SAMPLE_SIZE` of the fit's observations.

    An index occurs once for each of the row's copies that is drawn, and never if its weight is zero.
    """
    counts, observation_count = count_copies(block, estimate), estimate.nobs
    if block.weights is not None:
        counts *= block.weights > 0
    if observation_count > SAMPLE_SIZE:
        # A block has no index within the table, so its contents seed its draws.
        rng = np.random.default_rng(zlib.crc32(block.y.tobytes()))
        counts = rng.binomial(counts, SAMPLE_SIZE / observation_count)
    return np.repeat(np.arange(block.size), counts)


def compute_bin_edges(sample: Array) -> Array:
    """Return the inner edges of bins of about equal size. Equal values share a bin."""
    values = sample[np.isfinite(sample)]
    bin_count, distinct = min(round(math.sqrt(len(values)) / 1.5), _MAX_BIN_COUNT), np.unique(values)
    if len(distinct) <= max(bin_count, 1):
        return (distinct[:-1] + distinct[1:]) / 2
    return np.unique(np.quantile(values, np.arange(1, bin_count) / bin_count))


def sum_by_bin(bins: Array, bin_count: int, columns: list[Array]) -> Array:
    """Return each column's sum within each bin. Rows whose bin is -1 are omitted."""
    shifted = bins + 1
    return np.array([np.bincount(shifted, column, bin_count + 1)[1:] for column in columns])


def is_mostly_extreme(y: Array) -> bool:
    """Return whether most responses equal the minimum or maximum, so that only binned residuals inform."""
    return len(y) >= _MIN_BINNED_ROW_COUNT and bool(np.mean((y == y.min()) | (y == y.max())) > 0.5)
