"""Functions of dates: `as.Date`, `year`, `month` and `weekdays`. Each uses a column's own time zone."""

from typing import Literal

import numpy as np
import pandas as pd

from glmform.data.frames import CategoricalColumn, DateColumn
from glmform.errors import DataError, format_truncated_list
from glmform.formula.evaluation.contrasts import Contrast
from glmform.formula.evaluation.dates import find_invalid_dates, parse_dates, to_local_dates
from glmform.formula.evaluation.expressions import Expression, FunctionCall, register_kernel
from glmform.formula.evaluation.levels import format_level
from glmform.formula.evaluation.values import Value, is_text_or_factor, to_categorical, to_float64
from glmform.formula.functions.arguments import Arguments

# English names, so that coefficient names and saved models do not depend on the locale.
_MONTHS = (
    "January", "February", "March", "April", "May", "June", "July", "August", "September", "October",
    "November", "December",
)  # fmt: skip
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_EPOCH_WEEKDAY = _WEEKDAYS.index("Thursday")

type DateField = Literal["year", "month", "weekday"]


def bind_as_date(call: Arguments) -> Expression:
    """`as.Date`. A second argument without a % is the origin, as in R's method for numbers."""
    settings: dict[str, object] = {"origin": None}
    if "format" in call.settings and "%" in format_level(call.get_scalar("format")):
        settings["date_format"] = call.get_text("format", "")
    elif "format" in call.settings and "origin" in call.settings:
        raise call.build_argument_error("format", "a pattern such as '%d/%m/%Y'")
    elif "format" in call.settings:
        call.settings["origin"] = call.settings["format"]
    if "origin" in call.settings:
        call.get_scalar("origin")
        settings["origin"] = parse_dates(call.settings["origin"], name="origin").days.item()
    return FunctionCall(convert_to_date, (call.inputs[0],), settings)


@register_kernel(saved_name="as_date")
def convert_to_date(value: Value, origin: float | None = 0.0, date_format: str | None = None) -> DateColumn:
    """Return calendar dates. Numbers count days from `origin`, which version 1 files leave at 1970-01-01."""
    if date_format is not None and not isinstance(value, DateColumn):
        value = _parse_formatted_dates(to_categorical(value, integer_labels=True), date_format)
    elif origin is not None and not (isinstance(value, DateColumn) or is_text_or_factor(value)):
        value = DateColumn(to_float64(value) + origin)
    return DateColumn(np.floor(to_local_dates(value).days))


def _parse_formatted_dates(column: CategoricalColumn, date_format: str) -> DateColumn:
    texts = list(map(format_level, column.levels))
    try:
        timestamps = pd.to_datetime(texts, format=date_format, errors="coerce").tz_localize(None)
    except ValueError as error:
        raise DataError(f"The format {date_format!r} cannot be applied: {error}") from None
    if invalid := find_invalid_dates(texts, timestamps):
        raise DataError(f"The format {date_format!r} does not match {format_truncated_list(invalid)}.")
    return DateColumn(column.map_levels(DateColumn.from_timestamps(timestamps).days, np.nan, float))


def bind_year(call: Arguments) -> Expression:
    """`year`"""
    return FunctionCall(extract_date_field, (call.inputs[0],), {"field": "year", "names": None})


def bind_month(call: Arguments) -> Expression:
    """`month`: a number from 1, or with `label`, an ordered factor as in lubridate."""
    names = tuple(name[:3] for name in _MONTHS) if call.get_flag("abbr", True) else _MONTHS
    labels = names if call.get_flag("label") else None
    contrast = Contrast("poly") if labels else None
    return FunctionCall(extract_date_field, (call.inputs[0],), {"field": "month", "names": labels}, contrast)


def bind_weekdays(call: Arguments) -> Expression:
    """`weekdays`: text, so that its levels are in dictionary order, as in R."""
    labels = tuple(name[:3] for name in _WEEKDAYS) if call.get_flag("abbreviate") else _WEEKDAYS
    return FunctionCall(extract_date_field, (call.inputs[0],), {"field": "weekday", "names": labels})


@register_kernel(saved_name="date_field")
def extract_date_field(value: Value, field: DateField, names: tuple[str, ...] | None) -> Value:
    """Return a calendar field as a number, or as its entry of `names`. Months and weekdays count from 1."""
    days = np.floor(to_local_dates(value).days)
    missing = ~(np.abs(days) < 2**53)
    day_numbers = np.where(missing, 0, days).astype(np.int64)
    if field == "weekday":
        numbers = (day_numbers + _EPOCH_WEEKDAY) % 7 + 1
    else:
        years, months = np.divmod(
            day_numbers.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64), 12
        )
        numbers = {"year": years + 1970, "month": months + 1}[field]
    if names is None:
        return np.where(missing, np.nan, numbers)
    codes = np.where(missing, -1, numbers - 1).astype(np.int8)
    return CategoricalColumn(codes, names, "text" if field == "weekday" else "category", field == "month")
