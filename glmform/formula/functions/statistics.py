"""Aggregates of a column: `mean`, `sd`, `var`, `min`, `max`, `range`, `median`, `quantile` and `scale`."""

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from glmform.arrays import Array
from glmform.data.frames import DateColumn
from glmform.data.frames.integers import build_numeric_column, has_large_integers
from glmform.errors import DataError
from glmform.formula.evaluation.expressions import Constant, Expression, FunctionCall, register_kernel
from glmform.formula.evaluation.passes import FitCoroutine, gather_coroutines, request_aggregate
from glmform.formula.evaluation.quantiles import compute_quantiles
from glmform.formula.evaluation.values import Matrix, Value, build_matrix, to_exact_numbers, to_float64
from glmform.formula.functions.arguments import Arguments


class Moments(NamedTuple):
    """A mergeable summary of a column. `sum_of_squares` is about the mean, and dates are in days."""

    size: int
    skipped_count: int
    mean: float
    sum_of_squares: float
    minimum: float
    maximum: float
    is_date: bool = False
    time_zone: str | None = None

    @classmethod
    def from_column(cls, value: Value, finite_only: bool = True, frequencies: Array | None = None) -> Moments:
        """Summarize the values that are not missing, by the corrected two-pass algorithm."""
        x = to_float64(value)
        is_usable = np.isfinite(x) if finite_only else ~np.isnan(x)
        x = x if is_usable.all() else x[is_usable]
        if not len(x):
            return cls(0, len(value), 0.0, 0.0, math.inf, -math.inf)
        frequencies = None if frequencies is None else frequencies[is_usable]
        count = len(x) if frequencies is None else int(frequencies.sum())
        mean = _sum_weighted(x, frequencies) / count
        deviations = x - mean
        mean += _sum_weighted(deviations, frequencies) / count if math.isfinite(mean) else 0.0
        sum_of_squares = _sum_weighted(np.square(deviations, out=deviations), frequencies)
        extrema = float(x.min()), float(x.max())
        if has_large_integers(value):
            lowest, highest = (to_exact_numbers(value[is_usable][x == extremum]) for extremum in extrema)
            extrema = lowest.min(), highest.max()
        date_type = (True, value.time_zone) if isinstance(value, DateColumn) else (False, None)
        return cls(count, len(value) - len(x), mean, sum_of_squares, *extrema, *date_type)

    def merge(self, other: Moments) -> Moments:
        """Combine two summaries, by the update of Chan, Golub and LeVeque (1983)."""
        count = self.size + other.size
        fraction, difference = other.size / max(count, 1), other.mean - self.mean
        return Moments(
            count,
            self.skipped_count + other.skipped_count,
            self.mean + difference * fraction if math.isfinite(difference) else self.mean + other.mean,
            self.sum_of_squares + other.sum_of_squares + difference * difference * fraction * self.size,
            min(self.minimum, other.minimum),
            max(self.maximum, other.maximum),
            self.is_date or other.is_date,
            self.time_zone or other.time_zone,
        )

    def compute_variance(self, center: float, ddof: int = 1) -> float:
        """Return the sum of squared deviations from `center`, divided by `size - ddof`."""
        total = self.sum_of_squares + self.size * (self.mean - center) * (self.mean - center)
        return total / (self.size - ddof) if self.size > ddof else math.nan

    def build_constant(self, values: Sequence[float]) -> Constant:
        """Return location statistics of the column as a constant of its type."""
        if self.is_date:
            return Constant(DateColumn(np.array(values, float), self.time_zone))
        return Constant(build_numeric_column(values))


def _sum_weighted(x: Array, frequencies: Array | None) -> float:
    return float((x if frequencies is None else x * frequencies).sum())


def request_finite_moments(x: Expression) -> FitCoroutine[Moments]:
    """Summarize the finite values of `x`, of which there must be at least one."""
    moments = yield from request_aggregate(Moments.from_column, Moments.merge, x, use_frequencies=True)
    if not moments.size:
        raise DataError("There are no usable rows: every value is missing or infinite.")
    return moments


def _request_moments(call: Arguments) -> FitCoroutine[Moments]:
    """Summarize all inputs together. Missing values are an error in R's functions, but not in numpy's."""
    summarize = partial(Moments.from_column, finite_only=False)
    requests = [request_aggregate(summarize, Moments.merge, x, use_frequencies=True) for x in call.inputs]
    moments = reduce(Moments.merge, (yield from gather_coroutines(requests)))
    if not call.get_flag("na.rm", call.function.startswith(("np.", "numpy."))) and moments.skipped_count:
        raise DataError(
            f"The result is missing, because {moments.skipped_count:,} of the values are missing or "
            f"undefined. Write {call.function}(..., na.rm = TRUE) to use the others."
        )
    if not moments.size:
        raise DataError("There are no usable rows: every value is missing.")
    return moments


def bind_mean(call: Arguments) -> FitCoroutine[Expression]:
    """`mean`"""
    if call.get_scalar("trim", 0) != 0:
        raise call.build_argument_error("trim", "0")
    moments = yield from _request_moments(call)
    return moments.build_constant([moments.mean])


def bind_variance(call: Arguments, ddof: int = 1, square_root: bool = False) -> FitCoroutine[Expression]:
    """`var`, and with `square_root`, `sd`."""
    moments = yield from _request_moments(call)
    variance = moments.compute_variance(moments.mean, call.get_integer("ddof", ddof, 0, 1))
    return Constant(np.array([math.sqrt(variance) if square_root else variance]))


def bind_extrema(call: Arguments, minimum: bool = False, maximum: bool = False) -> FitCoroutine[Expression]:
    """`min`, `max`, and with both, `range`."""
    moments = yield from _request_moments(call)
    return moments.build_constant([moments.minimum] * minimum + [moments.maximum] * maximum)


def bind_quantile(
    call: Arguments, default: tuple[float, ...] = (0, 0.25, 0.5, 0.75, 1)
) -> FitCoroutine[Expression]:
    """`quantile` and `median`"""
    probabilities = call.get_numbers("probs") or default
    if not all(0 <= probability <= 1 for probability in probabilities):
        raise call.build_argument_error("probs", "between 0 and 1")
    if call.get_scalar("type", 7) != 7:
        raise call.build_argument_error("type", "7, R's default")
    coroutines: list[FitCoroutine[Any]] = [
        _request_moments(call),
        compute_quantiles(call.inputs[0], probabilities, (-np.inf, np.inf), call.can_sort),
    ]
    moments, quantiles = yield from gather_coroutines(coroutines)
    return moments.build_constant(quantiles.tolist())


def bind_scale(call: Arguments, scaled: bool = True, ddof: int = 1) -> FitCoroutine[Expression]:
    """`scale`: center and scale each column, by its mean and standard deviation or by given numbers."""
    summaries = yield from request_aggregate(
        _summarize_columns, _merge_columns, call.inputs[0], use_frequencies=True
    )
    ddof = call.get_integer("ddof", ddof, 0, 1)
    center, scale = call.get_scalar("center", True), call.get_scalar("scale", scaled)
    for name, value in (("center", center), ("scale", scale)):
        if not isinstance(value, int | float):
            raise call.build_argument_error(name, "TRUE, FALSE or a number")
    centers = tuple(moments.mean if center is True else float(center) for moments in summaries)
    scales = (1.0 if scale is False else float(scale),) * len(summaries)
    if scale is True:
        pairs = list(zip(summaries, centers, strict=True))
        if any(moments.minimum == moments.maximum == c for moments, c in pairs):
            raise DataError("The values are all the same, so they cannot be scaled.")
        scales = tuple(math.sqrt(moments.compute_variance(c, ddof)) for moments, c in pairs)
    return FunctionCall(standardize_columns, (call.inputs[0],), {"centers": centers, "scales": scales})


def _summarize_columns(value: Value, frequencies: Array | None = None) -> list[Moments]:
    columns = value.columns if isinstance(value, Matrix) else (to_float64(value),)
    return [Moments.from_column(x, frequencies=frequencies) for x in columns]


def _merge_columns(earlier: list[Moments], later: list[Moments]) -> list[Moments]:
    return list(map(Moments.merge, earlier, later, strict=False))


@register_kernel(saved_name="standardise", saved_parameters={"centers": "centres", "scales": "units"})
def standardize_columns(value: Value, centers: tuple[float, ...], scales: tuple[float, ...]) -> Value:
    """Return `(x - center) / scale` for each column of `value`."""
    columns, suffixes = (value.columns, value.suffixes) if isinstance(value, Matrix) else ((value,), None)
    triples = zip(columns, centers, scales, strict=True)
    return build_matrix([(to_float64(x) - center) / scale for x, center, scale in triples], suffixes)
