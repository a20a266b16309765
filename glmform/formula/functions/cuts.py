"""`cut`: binning numbers into intervals."""

import math
from itertools import pairwise

import numpy as np
import pandas as pd

from glmform.arrays import Array
from glmform.data.frames.columns import CategoricalColumn, get_code_dtype
from glmform.formula.evaluation.comparisons import is_single_precision, round_to_float32
from glmform.formula.evaluation.contrasts import Contrast
from glmform.formula.evaluation.dates import to_local_dates
from glmform.formula.evaluation.expressions import Expression, FunctionCall, register_kernel
from glmform.formula.evaluation.levels import format_level, with_levels
from glmform.formula.evaluation.passes import FitCoroutine
from glmform.formula.evaluation.values import Value, to_float64
from glmform.formula.functions.arguments import Arguments
from glmform.formula.functions.statistics import request_finite_moments

MAX_INTERVAL_COUNT = 10_000


def bind_cut(call: Arguments) -> FitCoroutine[Expression]:
    """`cut`"""
    breaks = yield from _fit_breaks(call)
    right, include_lowest = call.get_flag("right", True), call.get_flag("include.lowest")
    ordered = call.get_flag("ordered_result")
    labels = _build_labels(call, breaks, right, include_lowest)
    settings = {
        "breaks": tuple(breaks),
        "labels": labels,
        "right": right,
        "include_lowest": include_lowest,
        "ordered": ordered,
    }
    if any(isinstance(value, pd.Timestamp) and value.tz is None for value in call.settings["breaks"]):
        settings["local_time"] = True
    return FunctionCall(assign_intervals, (call.inputs[0],), settings, Contrast("poly") if ordered else None)


def _fit_breaks(call: Arguments) -> FitCoroutine[list[float]]:
    breaks = sorted(call.get_numbers("breaks"))
    if len(breaks) == 1:
        interval_count = call.get_integer("breaks", 2, 2, MAX_INTERVAL_COUNT)
        moments = yield from request_finite_moments(call.inputs[0])
        breaks = _build_equal_breaks(moments.minimum, moments.maximum, interval_count)
    if not 1 < len(breaks) <= MAX_INTERVAL_COUNT + 1 or len(set(breaks)) < len(breaks):
        raise call.build_argument_error("breaks", "a number of intervals, or numbers that all differ")
    return breaks


def _build_labels(
    call: Arguments, breaks: list[float], right: bool, include_lowest: bool
) -> tuple[str, ...] | None:
    """Return the intervals' labels, or None where `labels = FALSE` asks for their numbers."""
    labels = call.settings.get("labels")
    if labels is None:
        return _format_intervals(breaks, right, include_lowest, call.get_integer("dig.lab", 3, 1, 22))
    if len(labels) == 1 and labels[0] is False:
        return None
    if len(labels) != len(breaks) - 1:
        raise call.build_argument_error("labels", f"one name for each of the {len(breaks) - 1} intervals")
    return tuple(map(format_level, labels))


def _build_equal_breaks(low: float, high: float, interval_count: int) -> list[float]:
    """Return equal intervals, with the outer ends moved out by a thousandth of the range."""
    margin = (high - low or abs(low) or 1) / 1000
    if low == high:
        return np.linspace(low - margin, high + margin, interval_count + 1).tolist()
    return [low - margin, *np.linspace(low, high, interval_count + 1)[1:-1].tolist(), high + margin]


def _format_intervals(breaks: list[float], right: bool, include_lowest: bool, digits: int) -> tuple[str, ...]:
    for precision in range(digits, max(digits, 12) + 1):
        ends = [f"{end + 0.0:.{precision}g}".replace("inf", "Inf") for end in breaks]
        if len(set(ends)) == len(ends):
            break
    else:
        return tuple(f"Range_{k}" for k in range(1, len(breaks)))
    if breaks[0] == -math.inf and breaks[-1] == math.inf:
        ends[-1] = " Inf"  # R pads it to the width of -Inf
    names = [f"({a},{b}]" if right else f"[{a},{b})" for a, b in pairwise(ends)]
    if include_lowest:
        outer = 0 if right else -1
        names[outer] = f"[{names[outer][1:-1]}]"
    return tuple(names)


@register_kernel(saved_name="intervals", saved_parameters={"include_lowest": "closed"})
def assign_intervals(
    value: Value,
    breaks: tuple[float, ...],
    labels: tuple[str, ...] | None,
    right: bool,
    include_lowest: bool,
    ordered: bool,
    local_time: bool = False,
) -> Value:
    """Return each value's interval. With `local_time`, the breaks are wall-clock times."""
    x, edges, interval_count = (
        to_float64(to_local_dates(value) if local_time else value),
        np.array(breaks),
        len(breaks) - 1,
    )
    if is_single_precision(value, breaks):
        x, edges = round_to_float32(x), round_to_float32(edges)
    codes: Array = (np.searchsorted(edges, x, "left" if right else "right") - 1).astype(
        get_code_dtype(interval_count + 1)
    )
    codes[codes == interval_count] = -1
    if include_lowest:
        codes[x == edges[0 if right else -1]] = 0 if right else interval_count - 1
    if labels is None:
        return np.where(codes < 0, np.nan, codes + 1.0)
    return with_levels(CategoricalColumn(codes, labels, "category", ordered), list(dict.fromkeys(labels)))
