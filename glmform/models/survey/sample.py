"""The weights, strata and sampling units of a survey."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmform.arrays import Array
from glmform.data.sources import Source
from glmform.design import Values
from glmform.errors import DataError, format_truncated_list
from glmform.formula import Encoded, Encoding, Grouping, Rows
from glmform.models.groups import GroupIndex
from glmform.optimize import add_arrays


@dataclass(frozen=True)
class SamplingIndex:
    """The strata of some rows, and their primary sampling units; None where the design has none."""

    strata: GroupIndex | None
    units: GroupIndex | None

    @classmethod
    def from_rows(cls, encoding: Encoding, rows: Source[Rows]) -> SamplingIndex:
        strata, units = map(encoding.structure.get_argument, ("strata", "cluster"))
        if strata and units:
            units = Grouping(units.label, strata.variables + units.variables)
        return cls(
            *(GroupIndex.from_rows(grouping, rows) if grouping else None for grouping in (strata, units))
        )

    @property
    def stratum_count(self) -> int:
        return self.strata.level_count if self.strata else 1

    def build_stratum_labels(self, encoding: Encoding) -> pd.Index:
        return self.strata.build_labels(encoding) if self.strata else pd.Index(["the whole sample"])

    def compute_stratum_codes(self, values: Sequence[Values], size: int) -> Array:
        return self.strata.compute_codes(values) if self.strata else np.zeros(size, np.intp)

    def get_unit_strata(self) -> Array:
        """Return the stratum code of each cluster."""
        assert self.units is not None
        if self.strata is None:
            return np.zeros(self.units.level_count, np.intp)
        codes = np.arange(self.units.level_count)
        for position in reversed(range(len(self.strata.variable_keys), len(self.units.variable_keys))):
            pairs = self.units.combination_keys[position - 1].keys[codes]
            codes = pairs // len(self.units.variable_keys[position].keys)
        return codes


class Strata(NamedTuple):
    """Each stratum of the whole sample: its label, number of sampled units and sampling fraction."""

    labels: pd.Index
    unit_counts: Array
    sampling_fractions: Array


def summarize_sample(sample: Encoded) -> Strata:
    """Return the strata, given the design's columns on all rows, before `subset` and missing values."""
    encoding, rows = sample.encoding, sample.rows
    if sample.missing:
        columns = format_truncated_list(variable.label for variable in encoding.variables)
        raise DataError(
            f"The design's columns ({columns}) have missing values in {sample.missing:,} rows. Fill them "
            "in, or remove from the data the rows that were not sampled."
        )
    index = SamplingIndex.from_rows(encoding, rows)
    labels = index.build_stratum_labels(encoding)
    if index.units:
        unit_counts = np.bincount(index.get_unit_strata())
    else:
        unit_counts = rows.map_reduce(partial(_count_rows, index), operator.add)
    if encoding.structure.get_argument("fpc") is None:
        return Strata(labels, unit_counts, np.zeros(len(labels)))
    find_extremes = partial(_find_fpc_extremes, encoding, index)
    negative_minima, maxima = rows.map_reduce(find_extremes, lambda a, b: np.maximum(a, b))
    fractions = maxima if maxima.max() <= 1 else unit_counts / maxima
    for is_invalid, problem in [
        (-negative_minima != maxima, "varies within"),
        (~((fractions > 0) & (fractions <= 1)), "is less than the number of sampled units in"),
    ]:
        if is_invalid.any():
            raise DataError(
                f"fpc {problem} {format_strata(labels[is_invalid])}. It must be each stratum's number of "
                "units in the population, or its sampling fraction."
            )
    return Strata(labels, unit_counts, fractions)


def format_strata(labels: pd.Index) -> str:
    if labels.name is None:
        return "the sample"
    return f"{'strata' if len(labels) > 1 else 'stratum'} {format_truncated_list(labels)}"


class WeightScaling(NamedTuple):
    """The factor that gives the positive weights of `row_count` rows a mean of 1."""

    factor: float
    row_count: int


def apply_survey_weights(encoded: Encoded) -> tuple[Encoded, WeightScaling]:
    """Return the rows with the sampling weights, scaled to a mean of 1, as fractional frequencies.

    Frequencies multiply each row's log-likelihood, which makes it the pseudo-likelihood (Binder 1983).
    """

    def sum_weights(rows: Rows) -> list[float]:
        weights = get_design_values(encoded.encoding, "weights", rows.values)
        frequencies = np.ones(rows.size) if rows.frequencies is None else rows.frequencies
        return [float(frequencies @ weights), float(frequencies @ (weights > 0))]

    total, row_count = encoded.rows.map_reduce(sum_weights, add_arrays)
    scaling = WeightScaling(row_count / (total or 1.0), round(row_count))

    def scale_frequencies(rows: Rows) -> Rows:
        weights = get_design_values(encoded.encoding, "weights", rows.values) * scaling.factor
        return replace(rows, frequencies=weights if rows.frequencies is None else weights * rows.frequencies)

    return encoded._replace(rows=encoded.rows.map(scale_frequencies)), scaling


def get_design_values(encoding: Encoding, name: str, values: Sequence[Values]) -> Array:
    """Return the numbers of the design's "weights" or "fpc"."""
    grouping = encoding.structure.get_argument(name)
    assert grouping is not None
    columns, label = values[grouping.variables[0]], encoding.variables[grouping.variables[0]].label
    if not (isinstance(columns, tuple) and len(columns) == 1):
        raise DataError(f"The design's {name}, {label}, must be one column of numbers.")
    if not (columns[0].min(initial=0) >= 0 and np.isfinite(columns[0].max(initial=0))):
        raise DataError(f"The design's {name}, {label}, has negative or infinite values.")
    return columns[0].astype(float, copy=False)


def _count_rows(index: SamplingIndex, rows: Rows) -> Array:
    return np.bincount(
        index.compute_stratum_codes(rows.values, rows.size), rows.frequencies, index.stratum_count
    )


def _find_fpc_extremes(encoding: Encoding, index: SamplingIndex, rows: Rows) -> Array:
    """Return each stratum's largest value of -fpc, and of fpc."""
    codes, values = (
        index.compute_stratum_codes(rows.values, rows.size),
        get_design_values(encoding, "fpc", rows.values),
    )
    extremes = np.full((2, index.stratum_count), -np.inf)
    np.maximum.at(extremes[0], codes, -values)
    np.maximum.at(extremes[1], codes, values)
    return extremes
