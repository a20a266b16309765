"""Coercion to dates. Text is read as ISO 8601, and a number is never a date."""

import datetime
import re
from collections.abc import Sequence
from itertools import compress
from numbers import Number

import numpy as np
import pandas as pd

from glmform.data.frames import CategoricalColumn, DateColumn
from glmform.errors import DataError, format_truncated_list
from glmform.formula.evaluation.levels import format_level
from glmform.formula.evaluation.values import Value, get_missing_mask, is_text_or_factor

_MISSING_DATE = re.compile(r"^$|(?<![A-Z])(?:NA)+(?![A-Z])")
_UTC_OFFSET = re.compile(r"(?<=\d[T ])([\d:.]+) ?(?:Z|[-+]\d\d(?::?\d\d)?)\s*$")


def to_dates(value: Value, time_zone: str | None = None, name: str = "the value") -> DateColumn:
    """Return dates or their text in `time_zone`, where times without a UTC offset are wall-clock times."""
    if isinstance(value, DateColumn):
        return value.to_time_zone(time_zone)
    if isinstance(value, CategoricalColumn) and is_text_or_factor(value):
        days = parse_dates(value.levels, time_zone, name).days
        return DateColumn(value.map_levels(days, np.nan, float), time_zone)
    if not get_missing_mask(value).all():
        raise build_numeric_date_error(name)
    return DateColumn(np.full(len(value), np.nan), time_zone)


def to_local_dates(value: Value) -> DateColumn:
    """Return dates or their text as wall-clock times, each in its own time zone."""
    if isinstance(value, CategoricalColumn) and is_text_or_factor(value):
        texts = (_UTC_OFFSET.sub(r"\1", text) for text in _format_dates(value.levels, value.name))
        return to_dates(CategoricalColumn(value.codes, tuple(texts), "text"), None, value.name or "the value")
    return value.to_local_time() if isinstance(value, DateColumn) else to_dates(value)


def parse_dates(items: Sequence[object], time_zone: str | None = None, name: str = "the value") -> DateColumn:
    """Parse text such as "2024-01-31", or date objects. Without a UTC offset, each is in `time_zone`."""
    texts = _format_dates(items, name)
    timestamps = pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce")
    if invalid := find_invalid_dates(texts, timestamps):
        raise DataError(
            f"Dates must be written as '2024-01-31', but {name} has {format_truncated_list(invalid)}. "
            "For another layout, use as.Date(x, format = '%d/%m/%Y')."
        )
    dates = DateColumn.from_timestamps(timestamps.tz_convert(None))
    has_offset = [_UTC_OFFSET.search(text) is not None for text in texts]
    return DateColumn(np.where(has_offset, dates.days, dates.to_time_zone(time_zone).days), time_zone)


def find_invalid_dates(texts: Sequence[str], timestamps: pd.DatetimeIndex) -> list[str]:
    """Return the quoted `texts` that were not parsed. Blank text, or text pasted from an NA, is missing."""
    return [repr(text) for text in compress(texts, timestamps.isna()) if not _MISSING_DATE.search(text)]


def _format_dates(items: Sequence[object], name: str) -> list[str]:
    if any(isinstance(item, Number) for item in items):
        raise build_numeric_date_error(name or "the value")
    starts = (item.start_time if isinstance(item, pd.Period) else item for item in items)
    return [item.isoformat() if isinstance(item, datetime.date) else format_level(item) for item in starts]


def build_numeric_date_error(name: str) -> DataError:
    """Build the error for numbers where dates are required."""
    return DataError(
        f"Dates are needed, but {name} is numeric. Write a date in quotes, as '2024-01-31'. For a count of "
        "days, use as.Date(x, origin = '1970-01-01'); Excel's origin is '1899-12-30'."
    )


def align_dates(values: Sequence[Value]) -> list[DateColumn]:
    """Coerce all `values` to dates in the first time zone among them."""
    zones = (value.time_zone for value in values if isinstance(value, DateColumn))
    time_zone = next(filter(None, zones), None)
    return [to_dates(value, time_zone, getattr(value, "name", "") or "an operand") for value in values]
