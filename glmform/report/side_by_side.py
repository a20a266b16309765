"""The table of `compare`: a column for each model, and a row for each coefficient and measure."""

import math
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from glmform.arrays import Array
from glmform.report.abbreviation import find_hidden_rows, format_hidden_notes, remove_hidden_rows
from glmform.tables import Table, console, html, numbers
from glmform.tables.layout import Column, Layout, escape_control_characters, escape_lines
from glmform.tables.styles import DIGITS

type Line = tuple[str, Sequence[str]]

STATISTICS = ("estimate", "se", "lower", "upper", "p")
RATIO_DECIMALS = 2
MAX_FIXED_RATIO = 1e6
MIN_TEXT_WIDTH = 12


class CoefficientRow(NamedTuple):
    """One coefficient. `values` is models by `STATISTICS`, and `is_present` marks the models that have it."""

    label: str
    term: str
    values: Array
    is_present: Array


class Measure(NamedTuple):
    """A value for each model. An "indicator" is Yes or No; a "parameter" or "fraction" is blank if NaN."""

    label: str
    values: Sequence[float]
    style: Literal["count", "indicator", "parameter", "fraction", "deviance", "likelihood"]


@dataclass(frozen=True)
class CellFormat:
    """`digits` is a number of decimals, and `star_levels` has the p-value for each star, descending."""

    exponentiate: bool
    digits: int | None
    star_levels: tuple[float, ...]

    @property
    def statistics(self) -> list[str]:
        """The `STATISTICS` that the frame holds."""
        return ["estimate", "se", *["lower", "upper"] * self.exponentiate, *["p"] * bool(self.star_levels)]

    def format_coefficient(self, row: CoefficientRow) -> list[list[str]]:
        """Return one line of ratios with their intervals, or a line of estimates and one of errors."""
        estimates, errors, lower, upper, p_values = row.values.T.tolist()
        stars = ["*" * sum(p < level for level in self.star_levels) for p in p_values]
        if self.exponentiate:
            cells, lines = list(map(self._format_ratio, estimates, lower, upper, strict=True)), []
        else:
            texts = self._format_estimates([*estimates, *errors])
            cells, error_cells = texts[: len(estimates)], texts[len(estimates) :]
            pairs = zip(error_cells, errors, strict=True)
            lines = [["" if math.isnan(se) else f"({cell})" for cell, se in pairs]]
        first = [
            cell + own if is_present else ""
            for cell, own, is_present in zip(cells, stars, row.is_present, strict=True)
        ]
        return [first, *filter(any, lines)]

    def _format_estimates(self, values: list[float]) -> list[str]:
        """A coefficient has its own units, so by default its cells share decimals across the models."""
        if self.digits is None:
            return [cell.strip() for cell in numbers.format_estimates(values, DIGITS)]
        return [_format_fixed(value, self.digits) for value in values]

    def _format_ratio(self, ratio: float, lower: float, upper: float) -> str:
        """By default add decimals until the limits differ from the ratio, and no value rounds to 0."""
        decimals = RATIO_DECIMALS if self.digits is None else self.digits
        if self.digits is None:
            distances = [
                distance
                for distance in (ratio, lower, ratio - lower, upper - ratio)
                if 0 < distance < math.inf
            ]
            decimals = min(max([decimals, *(-math.floor(math.log10(distance)) for distance in distances)]), 6)
        cells = [
            f"{value:.2e}"
            if MAX_FIXED_RATIO <= value < math.inf
            or (self.digits is None and 0 < value < 1 / MAX_FIXED_RATIO)
            else _format_fixed(value, decimals)
            for value in (ratio, lower, upper)
        ]
        return cells[0] if math.isnan(lower) and math.isnan(upper) else "{} ({}, {})".format(*cells)

    def format_measure(self, measure: Measure) -> list[str]:
        """Likelihoods are read by their differences, so they keep two decimals however large they are."""
        values = list(map(float, measure.values))
        match measure.style:
            case "count":
                return [numbers.format_counts([round(value, 2)], "")[0].strip() for value in values]
            case "indicator":
                return ["Yes" if value else "No" for value in values]
            case "parameter":
                return ["" if cell == "NA" else cell for cell in self._format_estimates(values)]
            case "fraction":
                return ["" if math.isnan(value) else _format_fixed(value, DIGITS - 1) for value in values]
            case "deviance" if any(0 < value < 10 for value in values):
                return [numbers.format_number(value, DIGITS) for value in values]
        return [_format_fixed(value, 2) for value in values]


class SideBySide(Table):
    """Models side by side, as `compare` returns them.

    The frame has a column for each model. Its rows are (coefficient, "estimate") and (coefficient, "se"),
    then measures of fit such as ("AIC", "fit"). `text_rows` print below those, and are not in the frame.
    """

    def __init__(
        self,
        names: Sequence[str],
        coefficients: Sequence[CoefficientRow],
        measures: Sequence[Measure],
        text_rows: Mapping[str, Sequence[str]],
        cell_format: CellFormat,
        heading: Sequence[str],
        notes: Sequence[str],
        abbreviate: bool,
    ) -> None:
        self._coefficients, self._measures, self._text_rows = coefficients, measures, text_rows
        self._cell_format, self._abbreviate = cell_format, abbreviate
        statistics = cell_format.statistics
        columns = [STATISTICS.index(name) for name in statistics]
        labels = [(row.label, statistic) for row in coefficients for statistic in statistics]
        index = pd.MultiIndex.from_tuples(
            labels + [(measure.label, "fit") for measure in measures], names=["term", "statistic"]
        )
        values = np.vstack([*(row.values.T[columns] for row in coefficients), *(m.values for m in measures)])
        super().__init__(pd.DataFrame(values, index, list(names)), heading=[*heading, ""], notes=notes)

    def _build_layout(self, abbreviate: bool = False) -> Layout:
        term_rows = defaultdict(list)
        for index, row in enumerate(self._coefficients if abbreviate else ()):
            term_rows[row.term].append(index)
        hidden = find_hidden_rows({term: np.array(rows) for term, rows in term_rows.items() if term})
        lines: list[Line] = []
        for index in remove_hidden_rows(np.arange(len(self._coefficients)), hidden.values()):
            row = self._coefficients[index]
            lines += zip((row.label, ""), self._cell_format.format_coefficient(row), strict=False)
        lines += [(measure.label, self._cell_format.format_measure(measure)) for measure in self._measures]
        lines += self._wrap_text_rows(lines)
        columns = [Column("", [escape_control_characters(label) for label, _ in lines], "label")]
        columns += [
            Column(escape_control_characters(name), [escape_control_characters(row[k]) for _, row in lines])
            for k, name in enumerate(self._frame.columns)
        ]
        notes = [*self._notes, *format_hidden_notes(hidden, "keep= or to_frame()")]
        return Layout("", escape_lines(self._heading), columns, notes=escape_lines(notes))

    def _wrap_text_rows(self, lines: Sequence[Line]) -> Iterator[Line]:
        """Yield the text rows, wrapped so that they do not push a model below the others in the console.

        A leading space separates each cell from the words of the previous one.
        """
        labels = [*self._text_rows, *(label for label, _ in lines)]
        available_width = console.WIDTH - 1 - max(map(console.measure_display_width, labels))
        width = max(available_width // len(self._frame.columns) - 2, MIN_TEXT_WIDTH)
        wrapper = textwrap.TextWrapper(width, break_long_words=False, break_on_hyphens=False)
        for label, texts in self._text_rows.items():
            for index, cells in enumerate(zip_longest(*map(wrapper.wrap, texts), fillvalue="")):
                yield "" if index else label, [cell and f" {cell}" for cell in cells]

    def __repr__(self) -> str:
        return console.to_text(self._build_layout(self._abbreviate))

    def _repr_html_(self) -> str:
        return html.to_html(self._build_layout(self._abbreviate))


def _format_fixed(value: float, decimals: int) -> str:
    return f"{value:z.{decimals}f}" if math.isfinite(value) else numbers.format_number(value)
