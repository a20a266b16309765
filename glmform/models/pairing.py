"""Pair two separately fitted models, after verifying that they share their rows and response."""

import math
import operator

import numpy as np

from glmform.arrays import Array
from glmform.data.sources import MemorySource, Source
from glmform.design import Values
from glmform.errors import GLMError
from glmform.formula import Encoding, Rows
from glmform.formula.model_frame import build_model_frame
from glmform.formula.rows import to_rows
from glmform.models.estimate import Estimate
from glmform.models.model import Model
from glmform.models.pairs import ModelPair
from glmform.optimize import Block

SAME_ROWS_HINT = "A test compares models of the same rows."


def pair_models(smaller: Model, smaller_estimate: Estimate, larger: Model) -> ModelPair:
    """Return the pair. Raise a `GLMError` if the rows, response, weights or frequencies differ."""
    first_count, second_count = (model.response_summary.totals.rows for model in (smaller, larger))
    if first_count != second_count:
        raise GLMError(
            f"they were fitted to {first_count:,} and {second_count:,} rows. {SAME_ROWS_HINT} If a variable "
            "has missing values, exclude those rows from both, with subset='!is.na(x)' or data.dropna()."
        )
    in_memory = smaller.rows.in_memory and larger.rows.in_memory
    rows = (
        _zip_rows(smaller.rows, larger.rows) if in_memory else _reencode_rows(smaller.encoding, larger.rows)
    )
    pair = ModelPair(larger, rows, smaller.encoding, larger.encoding, _match_variables(smaller, larger, rows))
    if differences := pair.build_blocks().map_reduce(_find_differences, operator.or_):
        raise GLMError(f"they differ in their {' and '.join(sorted(differences))}. {SAME_ROWS_HINT}")
    if not in_memory:
        own_checksum = _compute_checksum(smaller_estimate, smaller.positive_weight_blocks)
        checksum = _compute_checksum(smaller_estimate, pair.build_blocks().map(operator.itemgetter(0)))
        if not math.isclose(checksum, own_checksum, rel_tol=1e-9, abs_tol=1e-12):
            raise GLMError(f"they were fitted to different data. {SAME_ROWS_HINT}")
    return pair


def _zip_rows(smaller: Source[Rows], larger: Source[Rows]) -> Source[tuple[Rows, Rows]]:
    partitions = (source.collect_results(lambda rows: rows) for source in (smaller, larger))
    return MemorySource(list(map(_pair_partitions, *partitions, strict=True)), larger.threads)


def _reencode_rows(smaller: Encoding, larger: Source[Rows]) -> Source[tuple[Rows, Rows]]:
    """Encode the smaller model from the larger one's data, because two lazy sources cannot be zipped."""
    parts, variables = list(smaller.parts), [*smaller.variables, *filter(None, [smaller.response])]
    return larger.select_columns(smaller.columns).map(
        lambda rows: _pair_partitions(
            to_rows(parts, variables, 1, build_model_frame(parts, {}, 1, False, rows.frame)), rows
        )
    )


def _pair_partitions(smaller: Rows, larger: Rows) -> tuple[Rows, Rows]:
    if smaller.size != larger.size:
        raise GLMError(f"they were fitted to different rows. {SAME_ROWS_HINT}")
    return smaller, larger


def _compute_checksum(estimate: Estimate, blocks: Source[Block]) -> float:
    """Return a sum over the rows that depends on the response, on the predictors and on their alignment."""

    @np.errstate(all="ignore")
    def sum_block(block: Block) -> float:
        eta = estimate.compute_predictors(block, block.matrix.materialize_block(), is_fitted=True)
        terms = np.nan_to_num(np.arcsinh(eta) - np.arcsinh(block.y, dtype=float), posinf=0, neginf=0)
        terms = np.square(terms).sum(axis=0)
        return float(terms.sum() if block.total_weight is None else terms @ block.total_weight)

    return blocks.map_reduce(sum_block, operator.add)


def _match_variables(smaller: Model, larger: Model, rows: Source[tuple[Rows, Rows]]) -> dict[int, int]:
    """Return the indices of the variables that have the same label, coding and values in both models."""
    indices = {variable: index for index, variable in enumerate(larger.encoding.variables)}
    candidates = [(k, indices[v]) for k, v in enumerate(smaller.encoding.variables) if v in indices]
    matches = rows.map_reduce(
        lambda pair: {(a, b) for a, b in candidates if _are_equal(pair[0].values[a], pair[1].values[b])},
        operator.and_,
    )
    return dict(matches)


def _are_equal(first: Values, second: Values) -> bool:
    if not (isinstance(first, np.ndarray) and isinstance(second, np.ndarray)):
        return all(map(np.array_equal, first, second, strict=False))
    return np.array_equal(first, second)


def _find_differences(blocks: tuple[Block, Block]) -> set[str]:
    smaller, larger = blocks
    if smaller.size != larger.size:
        return {"weights"}
    columns = {
        "response": (smaller.y, larger.y),
        "weights": (smaller.weights, larger.weights),
        "frequencies": (smaller.frequencies, larger.frequencies),
    }
    return {name for name, (first, second) in columns.items() if not _are_close(first, second)}


def _are_close(first: Array | None, second: Array | None) -> bool:
    left, right = (1.0 if column is None else column for column in (first, second))
    return bool(np.all(left == right) or np.allclose(left, right, rtol=1e-12, atol=0))
