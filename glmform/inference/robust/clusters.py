"""Assign rows to clusters, with codes that are consistent across the partitions of the data."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import accumulate, combinations, pairwise
from typing import NamedTuple

import numpy as np

from glmform.arrays import Array
from glmform.data.frames import CategoricalColumn, Column
from glmform.data.sources import MemorySource, Source
from glmform.design import DesignLayout
from glmform.errors import DataError, format_truncated_list
from glmform.formula import Rows
from glmform.formula.binding import Namespace
from glmform.formula.bound_expressions import BoundExpression, bind_argument, collect_column_names
from glmform.formula.evaluation.expressions import Scope
from glmform.formula.evaluation.passes import fit_transforms
from glmform.formula.evaluation.values import factorize_numbers
from glmform.formula.model_frame import evaluate_expression
from glmform.inference.robust.specification import ClusterVariable, Sandwich
from glmform.models import Block, Model
from glmform.models.blocks import RowRange, split_row_ranges
from glmform.models.call import Call, iter_argument_names
from glmform.models.groups import GroupIndex, KeyIndex, find_distinct

MAX_REPORTED_ROWS = 5


class ClusteredBlock(NamedTuple):
    """Rows of positive weight, with each row's index into `Clustering.labels`."""

    block: Block
    codes: Array
    group_codes: Sequence[Array] = ()
    """The rows' levels of each absorbed factor."""


class Clustering(NamedTuple):
    """A partition of the rows into clusters: one dimension, or the intersection of `dimension_count`."""

    blocks: Source[ClusteredBlock]
    labels: Array
    dimension_count: int


class _BoundVariable(NamedTuple):
    """A cluster variable's expression, with the arrays that it reads from outside the data."""

    expression: BoundExpression
    external_columns: dict[str, Column]


class _LocalCodes(NamedTuple):
    """One variable in one partition: row i has the label `labels[codes[i]]`."""

    codes: Array
    labels: Array
    is_observed: Array
    missing_rows: list[object]


class _LabelledPartition(NamedTuple):
    """Rows of positive weight, with the local codes of each cluster variable."""

    blocks: Sequence[Block]
    variables: list[_LocalCodes]
    group_codes: list[Array]


def build_clusterings(
    call: Call, model: Model, sandwich: Sandwich, groups: Sequence[GroupIndex] = ()
) -> list[Clustering]:
    """Return the clustering of each dimension, and then of each intersection of two or more dimensions."""
    variables = [_bind_variable(call, variable) for variable in sandwich.variables]
    columns = collect_column_names([variable.expression for variable in variables])
    rows = model.rows.select_columns(columns)
    partitions = rows.map(partial(_label_rows, model.layout, variables, groups)).persist_partitions()
    labels = [
        _collect_labels(partitions, index, variable.label)
        for index, variable in enumerate(sandwich.variables)
    ]
    bounds = accumulate(map(len, sandwich.dimensions), initial=0)
    index_ranges = [range(start, stop) for start, stop in pairwise(bounds)]
    return [
        _combine_variables(partitions, labels, [index for indices in subset for index in indices], size)
        for size in range(1, len(index_ranges) + 1)
        for subset in combinations(index_ranges, size)
    ]


def _bind_variable(call: Call, variable: ClusterVariable) -> _BoundVariable:
    frames = call.data.frames.select_columns(iter_argument_names(variable.definition, call.data.names))
    is_single_frame = isinstance(frames, MemorySource) and len(frames.partitions) == 1
    frame = frames.collect_results(lambda only: only)[0] if is_single_frame else None
    namespace = Namespace(call.data.names, call.context or {}, frame)
    binding = bind_argument("cluster", variable.definition, namespace)
    return _BoundVariable(fit_transforms(binding, frames, namespace.extra), namespace.extra)


def _label_rows(
    layout: DesignLayout, variables: Sequence[_BoundVariable], groups: Sequence[GroupIndex], rows: Rows
) -> _LabelledPartition:
    def select_rows(row_range: RowRange) -> tuple[Block, Array]:
        block = row_range.build_block(layout)
        weights = block.total_weight
        return block.drop_zero_weight_rows(), np.ones(
            block.size, dtype=bool
        ) if weights is None else weights > 0

    blocks, masks = zip(
        *split_row_ranges(MemorySource([rows]), layout).collect_results(select_rows), strict=True
    )
    is_counted = np.concatenate(masks)
    selection = slice(None) if is_counted.all() else is_counted

    def select_codes(codes: Array, labels: Array) -> _LocalCodes:
        missing = np.flatnonzero((codes < 0) & is_counted)
        is_observed = np.zeros(len(labels) + 1, dtype=bool)
        is_observed[codes[selection]] = True
        missing_rows = rows.index[missing].tolist() if len(missing) else []
        return _LocalCodes(codes[selection], labels, is_observed[:-1], missing_rows)

    local_codes = [select_codes(*_factorize_variable(variable, rows)) for variable in variables]
    return _LabelledPartition(
        blocks, local_codes, [group.compute_codes(rows.values)[selection] for group in groups]
    )


def _split_partition(partition: _LabelledPartition, codes: Array) -> list[ClusteredBlock]:
    bounds = pairwise(accumulate((block.size for block in partition.blocks), initial=0))
    return [
        ClusteredBlock(block, codes[start:stop], [column[start:stop] for column in partition.group_codes])
        for block, (start, stop) in zip(partition.blocks, bounds, strict=True)
    ]


def _factorize_variable(variable: _BoundVariable, rows: Rows) -> tuple[Array, Array]:
    """Return the codes of the fitted rows, and their labels. Integers are never converted to floats."""
    value = evaluate_expression(variable.expression, Scope(rows.frame, variable.external_columns))
    value = value if rows.kept is None else value[rows.kept]
    if isinstance(value, CategoricalColumn):
        return value.codes, np.array(list(map(str, value.levels)), dtype=str)
    return factorize_numbers(value)


def _collect_labels(partitions: Source[_LabelledPartition], index: int, name: str) -> Array:
    """Return the sorted labels of variable `index`. Raise a `DataError` if it has missing values."""

    def summarize_partition(partition: _LabelledPartition) -> tuple[Array, int, list[object]]:
        _, labels, is_observed, missing_rows = partition.variables[index]
        return labels[is_observed], len(missing_rows), missing_rows[:MAX_REPORTED_ROWS]

    labels, counts, missing_rows = zip(
        *partitions.collect_results(summarize_partition, ordered=False), strict=True
    )
    if missing_count := sum(counts):
        listed = format_truncated_list([row for rows in missing_rows for row in rows], missing_count)
        raise DataError(
            f"The cluster variable {name} is missing in row{'s' * (missing_count > 1)} {listed}. "
            "Fill in the values, or fit the model without those rows."
        )
    return _merge_labels(labels)


def _merge_labels(label_arrays: Iterable[Array]) -> Array:
    """Return the sorted union. Empty arrays are skipped, because their dtype is arbitrary."""
    labels = np.concatenate([labels for labels in label_arrays if len(labels)])
    return find_distinct(labels) if labels.dtype.kind == "i" else np.unique(labels)


def _combine_variables(
    partitions: Source[_LabelledPartition],
    labels: Sequence[Array],
    indices: Sequence[int],
    dimension_count: int,
) -> Clustering:
    """Return the clustering by the observed combinations of the variables in `indices`."""
    # Each further variable is paired with the codes so far, which are then renumbered to avoid overflow.
    observed_pairs: list[Array] = []

    def compute_codes(pair_tables: Sequence[Array], partition: _LabelledPartition) -> Array:
        codes = _compute_global_codes(partition, indices[0], labels)
        for position, index in enumerate(indices[1 : len(pair_tables) + 2]):
            codes = codes * len(labels[index]) + _compute_global_codes(partition, index, labels)
            if position < len(pair_tables):
                codes = KeyIndex(pair_tables[position]).find_indices(codes).astype(np.intp)
        return codes

    for _ in indices[1:]:
        pair_codes = partitions.map(partial(compute_codes, tuple(observed_pairs)))
        observed_pairs.append(_merge_labels(pair_codes.collect_results(find_distinct, ordered=False)))
    clustered = partitions.flat_map(
        lambda partition: _split_partition(partition, compute_codes(observed_pairs, partition))
    )
    combined_labels = labels[indices[0]]
    for index, pairs in zip(indices[1:], observed_pairs, strict=True):
        first, second = np.divmod(pairs, len(labels[index]))
        combined_labels = np.rec.fromarrays([combined_labels[first], labels[index][second]])
    return Clustering(clustered, combined_labels, dimension_count)


def _compute_global_codes(partition: _LabelledPartition, index: int, labels: Sequence[Array]) -> Array:
    codes, local_labels, _, _ = partition.variables[index]
    return KeyIndex(labels[index]).find_indices(local_labels).astype(np.intp).take(codes)
