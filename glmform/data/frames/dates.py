"""Dates and times, as days since 1970 with an optional time zone."""

import datetime
import re
from dataclasses import dataclass
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from glmform.arrays import Array
from glmform.errors import DataError

ONE_DAY = np.timedelta64(1, "D")
_EPOCH = np.datetime64(0, "D")
_MAX_DAYS = 2_932_897  # 10000-01-01, where Python's datetime ends
_FIXED_OFFSET = re.compile(r"(?:UTC)?([-+]\d\d:\d\d(?::\d\d)?)")


@dataclass(slots=True, eq=False)
class DateColumn:
    """Days since 1970, with NaN for missing. With a `time_zone`, the days count UTC instants."""

    days: Array
    time_zone: str | None = None

    def __len__(self) -> int:
        return len(self.days)

    def __getitem__(self, rows: Array | slice) -> DateColumn:
        return DateColumn(self.days[rows], self.time_zone)

    @classmethod
    def from_datetime64(cls, values: Array, time_zone: str | None = None) -> DateColumn:
        """Convert a numpy array of any resolution, which is in UTC if there is a `time_zone`."""
        return cls((values - _EPOCH) / ONE_DAY, time_zone)

    @classmethod
    def from_timestamps(cls, timestamps: pd.DatetimeIndex) -> DateColumn:
        """Convert pandas timestamps, keeping their time zone."""
        if timestamps.tz is None:
            return cls.from_datetime64(timestamps.to_numpy())
        return cls.from_datetime64(timestamps.tz_convert(None).to_numpy(), get_time_zone_name(timestamps.tz))

    def to_timestamps(self, unit: str = "us") -> pd.DatetimeIndex:
        """Return the values in their own time zone, rounded to the numpy time `unit`."""
        days = np.where(np.abs(self.days) < _MAX_DAYS, self.days, np.nan)
        ticks = np.round(days * (ONE_DAY / np.timedelta64(1, unit)))  # type: ignore[call-overload]
        timestamps = pd.DatetimeIndex(ticks.astype(f"datetime64[{unit}]"))
        if self.time_zone is None:
            return timestamps
        return timestamps.tz_localize("UTC").tz_convert(resolve_time_zone(self.time_zone))

    def to_local_time(self) -> DateColumn:
        """Return the wall-clock times, without a time zone."""
        if self.time_zone is None:
            return self
        return DateColumn.from_timestamps(self.to_timestamps().tz_localize(None))

    def to_time_zone(self, time_zone: str | None) -> DateColumn:
        """Return the same instants in `time_zone`. Values without a zone are wall-clock times there.

        A wall-clock time that occurs twice is the first occurrence, and one that is skipped moves forward.
        """
        if self.time_zone is not None or time_zone is None:
            return DateColumn(self.days, time_zone)
        timestamps = self.to_timestamps().tz_localize(
            resolve_time_zone(time_zone), ambiguous=np.ones(len(self), bool), nonexistent="shift_forward"
        )
        return DateColumn.from_datetime64(timestamps.tz_convert(None).to_numpy(), time_zone)


def get_time_zone_name(time_zone: datetime.tzinfo) -> str:
    """Return the IANA name or the fixed offset of a zoneinfo, pytz or dateutil time zone."""
    if not isinstance(time_zone, ZoneInfo) and (offset := time_zone.utcoffset(None)) is not None:
        return str(datetime.timezone(offset))
    dateutil_file = re.fullmatch(r"tzfile\('(?:.*zoneinfo[^/]*/)?(.*)'\)", str(time_zone))
    return dateutil_file[1] if dateutil_file else str(time_zone)


def resolve_time_zone(name: str) -> datetime.tzinfo:
    """Return the time zone with an IANA name, such as Europe/Berlin, or an offset, such as +01:00."""
    try:
        if offset := _FIXED_OFFSET.fullmatch(name):
            return datetime.datetime.strptime(offset[1], "%z").tzinfo or datetime.UTC
        return datetime.UTC if name == "UTC" else ZoneInfo(name)
    except KeyError, OSError, ValueError:
        raise DataError(
            f"The time zone {name!r} is unknown. Convert the column to an IANA time zone, "
            "as with .dt.tz_convert('Europe/Berlin')."
        ) from None
