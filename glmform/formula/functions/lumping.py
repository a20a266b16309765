"""`lump`: pooling the rare levels of a factor, and any new ones."""

import operator
from collections import Counter
from typing import Any

import numpy as np

from glmform.arrays import Array
from glmform.data.frames.columns import CategoricalColumn
from glmform.errors import DataError
from glmform.formula.evaluation.expressions import (
    Expression,
    FunctionCall,
    register_kernel,
)
from glmform.formula.evaluation.levels import (
    find_levels,
    format_level,
    recode_column,
)
from glmform.formula.evaluation.passes import FitCoroutine, gather_coroutines, request_aggregate
from glmform.formula.functions.arguments import Arguments
from glmform.formula.functions.factors import build_factor_call, request_levels


def bind_lump(call: Arguments) -> FitCoroutine[Expression]:
    """`lump`: pool the levels with fewer than `min_count` rows, counted by their frequencies."""
    if "min_count" not in call.settings:
        raise call.build_argument_error("min_count", "given, as in lump(g, 20)")
    min_count, other_level = call.get_integer("min_count", 1, 1, 2**53), call.get_text("other_level", "Other")
    x = build_factor_call(call.inputs[0])
    coroutines: list[FitCoroutine[Any]] = [
        request_levels(x, keep_unused=False),
        request_aggregate(_count_levels, operator.add, x, use_frequencies=True),
    ]
    levels, counts = yield from gather_coroutines(coroutines)
    frequent = tuple(level for level in levels if counts[level] >= min_count and level != other_level)
    if len(frequent) == len(levels):  # The model has no pooled level for a new one to join.
        return x
    if not frequent:
        raise DataError(
            f"No level other than {other_level!r} has min_count = {min_count:,} rows. "
            f"The largest has {max(counts.values()):,.0f}."
        )
    return FunctionCall(lump_levels, (x,), {"levels": frequent, "other_level": other_level})


def _count_levels(x: CategoricalColumn, frequencies: Array | None = None) -> Counter[str]:
    totals: Array = np.bincount(x.codes.astype(np.intp) + 1, frequencies, len(x.levels) + 1)[1:]
    counts: Counter[str] = Counter()
    for level, total in zip(x.levels, totals.tolist(), strict=True):
        counts[format_level(level)] += total
    return counts


@register_kernel(saved_name="lump")
def lump_levels(x: CategoricalColumn, levels: tuple[str, ...], other_level: str) -> CategoricalColumn:
    """Recode every value outside `levels` as `other_level`, which comes last."""
    indices = [index if index >= 0 else len(levels) for index in find_levels(x.levels, levels)]
    codes = recode_column(x, indices, len(levels) + 1)
    return CategoricalColumn(codes, (*levels, other_level), "category", name=x.name)
