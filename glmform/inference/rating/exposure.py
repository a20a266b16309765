"""The fitted rows weighted by their exposure, and its totals in the cells of a rating table."""

import math
import operator
from collections.abc import Callable, Sequence

import numpy as np

from glmform.arrays import Array
from glmform.data.sources import Source
from glmform.errors import GLMError
from glmform.formula import Rows
from glmform.inference.effects.population import PopulationRequest
from glmform.inference.effects.source_rows import SourceRows, attach_source_columns, get_context_columns
from glmform.models import Estimate, Model
from glmform.models.call import Call
from glmform.models.survey.model import SurveyModel

BLOCK_ROWS = 131_072

type CodeFunction = Callable[[SourceRows], Array]
"""Gives each row's level, or -1 if it has none."""


def open_exposure_rows(model: Model, estimate: Estimate, call: Call, exposure: object) -> Source[SourceRows]:
    """Return the rows with `exposure` as their weight; by default exp(offset) times the prior weight."""
    rows = _open_weighted_rows(model, estimate, call, exposure)
    if not isinstance(model, SurveyModel):
        return rows
    # The fit scales sampling weights to a mean of 1, but a total needs their size.
    factor = model.scaling.factor
    return rows.view(lambda block: block._replace(weights=block.weights / factor))


def _open_weighted_rows(model: Model, estimate: Estimate, call: Call, exposure: object) -> Source[SourceRows]:
    if exposure is not None:
        try:
            request = PopulationRequest(call, lambda: model, weights=exposure, keeps_sampling_weights=True)
            return request.open_rows(estimate, {}).rows
        except GLMError as error:
            raise GLMError(
                f"exposure must be a column, an expression or an array of weights. {error}"
            ) from None
    encoding = estimate.encoding
    context_columns = get_context_columns(encoding, call.context)

    def weight_rows(rows: Rows) -> list[SourceRows]:
        source = attach_source_columns(rows, encoding, context_columns)
        weights = source.weights if rows.weights is None else source.weights * rows.weights
        if isinstance(rows.response, tuple) and len(rows.response) == 2:
            weights = weights * np.add(*rows.response, dtype=float)
        if rows.offset is not None:
            weights = weights * np.exp(rows.offset, dtype=float)
        return list(source._replace(weights=weights).split_blocks(BLOCK_ROWS))

    return model.rows.flat_map(weight_rows)


def sum_exposures(
    rows: Source[SourceRows], factors: Sequence[tuple[CodeFunction, int]], tables: Sequence[tuple[int, ...]]
) -> list[Array]:
    """Return the exposure in each cell of each table, from one pass.

    Each of `factors` has its number of levels. A table crosses some of them by index, the last fastest.
    """

    def sum_block(block: SourceRows) -> list[Array]:
        codes, totals = [compute_codes(block) for compute_codes, _ in factors], []
        for table in tables:
            cells, is_known = np.zeros(block.size, np.intp), np.ones(block.size, dtype=bool)
            for index in table:
                cells = cells * factors[index][1] + codes[index]
                is_known &= codes[index] >= 0
            cell_count = math.prod(factors[index][1] for index in table)
            totals.append(np.bincount((cells + 1) * is_known, block.weights, cell_count + 1)[1:])
        return totals

    return rows.map_reduce(
        sum_block, lambda earlier, later: list(map(operator.add, earlier, later, strict=True))
    )
