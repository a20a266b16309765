"""Conversion of a frame to formatted columns, in each of R's three table styles."""

import math
from collections.abc import Callable, Hashable, Sequence
from numbers import Real

import numpy as np
import pandas as pd

from glmform.tables import numbers
from glmform.tables.layout import Column, escape_control_characters

DIGITS = 4
ANOVA_DIGITS = 5


def build_label_columns(index: pd.Index, *, named: bool) -> list[Column]:
    """Format the row labels: one column for each level of the index."""
    levels = [index.get_level_values(level) for level in range(index.nlevels)]
    return [
        Column(
            _format_label(level.name) if named and level.name is not None else "",
            _format_labels(level),
            "label",
        )
        for level in levels
    ]


def build_plain_columns(frame: pd.DataFrame, p_columns: Sequence[str], missing: str) -> list[Column]:
    """Format each column separately, as R prints a data frame."""
    return [
        _build_p_column(name, _to_floats(series), DIGITS, missing)
        if name in p_columns
        else _build_plain_column(name, series, missing)
        for name, series in frame.items()
    ]


def build_anova_columns(frame: pd.DataFrame, p_columns: Sequence[str], missing: str) -> list[Column]:
    """Format an analysis of deviance as R does, where a column's name determines its format."""
    return _build_test_columns(frame, p_columns, missing, ANOVA_DIGITS, _format_anova_cells)


def build_coefficient_columns(
    frame: pd.DataFrame, p_columns: Sequence[str] | None, missing: str
) -> list[Column]:
    """Format coefficients as R does: estimate and standard error, then the statistic, then the p-value."""
    return _build_test_columns(frame, p_columns or (), missing, DIGITS, _format_coefficient_cells)


STYLES = {
    "plain": build_plain_columns,
    "anova": build_anova_columns,
    "coefficients": build_coefficient_columns,
}

# Takes the names and values of the numeric columns and the text for NaN, and returns their cells.
type _Formatter = Callable[[list[str], list[list[float]], str], list[list[str]]]


def _build_test_columns(
    frame: pd.DataFrame, p_columns: Sequence[str], missing: str, digits: int, formatter: _Formatter
) -> list[Column]:
    """Format numeric columns with `formatter`, and add stars after the last column of p-values."""
    columns: dict[int, Column] = {}
    names: dict[int, str] = {}
    numeric_columns, p_values = [], []
    for index, (name, series) in enumerate(frame.items()):
        if series.dtype.kind not in "iuf" and name not in p_columns:
            columns[index] = _build_plain_column(name, series, missing)
        elif name in p_columns or (not p_columns and str(name).startswith("Pr(")):
            p_values = _to_floats(series)
            columns[index] = _build_p_column(name, p_values, digits, missing)
        else:
            names[index] = _format_label(name)
            numeric_columns.append(_to_floats(series))
    formatted = formatter(list(names.values()), numeric_columns, missing)
    for (index, name), cells in zip(names.items(), formatted, strict=True):
        columns[index] = Column(name, cells)
    return [columns[index] for index in sorted(columns)] + _build_star_columns(p_values)


def _format_anova_cells(
    names: list[str], numeric_columns: list[list[float]], missing: str
) -> list[list[str]]:
    return [
        _format_anova_column(name, values, missing)
        for name, values in zip(names, numeric_columns, strict=True)
    ]


def _format_anova_column(name: str, values: list[float], missing: str) -> list[str]:
    if name.endswith("Df"):
        return numbers.format_counts(values if name == "Den.Df" else np.round(values, 3).tolist(), missing)
    if name[1:] == " value" or name in ("F", "Cp", "Chisq"):
        return numbers.format_statistics(values, ANOVA_DIGITS, missing)
    return numbers.format_numbers(numbers.round_to_largest(values, ANOVA_DIGITS), ANOVA_DIGITS, missing)


def _format_coefficient_cells(
    names: list[str], numeric_columns: list[list[float]], missing: str
) -> list[list[str]]:
    """The last of three or more columns is the statistic; those before it share their decimals."""
    estimates, statistics = (
        (numeric_columns[:-1], numeric_columns[-1:]) if len(names) > 2 else (numeric_columns, [])
    )
    cells = iter(numbers.format_estimates([x for values in estimates for x in values], DIGITS, missing))
    columns = [[next(cells) for _ in values] for values in estimates]
    return columns + [numbers.format_statistics(values, DIGITS, missing) for values in statistics]


def _build_p_column(name: Hashable, values: list[float], digits: int, missing: str) -> Column:
    return Column(_format_label(name), numbers.format_p_values(values, digits - 1, missing))


def _build_star_columns(p_values: list[float]) -> list[Column]:
    if not any(p < 0.1 for p in p_values):
        return []
    return [Column("", [numbers.format_stars(p) for p in p_values], "stars")]


def _build_plain_column(name: Hashable, series: pd.Series, missing: str) -> Column:
    if series.dtype.kind == "f":
        return Column(_format_label(name), numbers.format_numbers(_to_floats(series), DIGITS, missing))
    values, missing_mask = series.tolist(), pd.isna(series.array).tolist()
    cells = [
        missing if is_missing else _format_label(value)
        for value, is_missing in zip(values, missing_mask, strict=True)
    ]
    if series.dtype == object:
        # Floats among strings, as in a column of estimates with "reference", still share their decimals.
        floats = [float(value) if isinstance(value, float | np.floating) else math.nan for value in values]
        numbers.format_selected_cells(cells, floats, lambda value: not math.isnan(value), DIGITS)
    has_numbers = any(
        isinstance(value, Real)
        for value, is_missing in zip(values, missing_mask, strict=True)
        if not is_missing
    )
    return Column(_format_label(name), cells, "number" if has_numbers else "text")


def _format_labels(level: pd.Index) -> list[str]:
    return [_format_label(label) for label in level.tolist()]


def _to_floats(series: pd.Series) -> list[float]:
    values: list[float] = series.to_numpy(dtype=float, na_value=np.nan).tolist()
    return values


def _format_label(value: object) -> str:
    """Format a label, or a cell that is not in a numeric column."""
    if isinstance(value, str):
        return escape_control_characters(value)
    if isinstance(value, bool | np.bool_):
        return "TRUE" if value else "FALSE"
    if isinstance(value, float | np.floating):
        return numbers.format_number(float(value))
    if isinstance(value, tuple):
        return " ".join(map(_format_label, value)).strip()
    return escape_control_characters(str(value))
