"""Calendars, which define the dates and times at which slots are skipped."""

import re
from datetime import date, datetime, timedelta
from functools import lru_cache
from typing import Annotated, Literal, get_args

from pydantic import Field
lazy import holidays  # The import is slow, and most installations never need it.

from chalicelib.domain.common.model import Model, Record, validate_on_input
from chalicelib.domain.common.names import Description, NewName
from chalicelib.domain.common.time_types import Instant
from chalicelib.domain.schedules import time_zones
from chalicelib.domain.schedules.schedule import ZoneName

MAX_SKIPPED_SLOT_COUNT = 5000
"""The limit of the search for a slot that is not skipped. It covers a long weekend of an every-minute schedule."""

Weekday = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]


def _validate_date(text: str) -> str:
    try:
        if re.fullmatch(r"([0-9]{4}-)?[0-9]{2}-[0-9]{2}", text):
            date.fromisoformat(f"2000-{text}"[-10:])
            return text
    except ValueError:
        pass
    raise ValueError("is not a date; write '2030-12-24', or '12-24' for every year")


def _validate_time_of_day(text: str) -> str:
    if not re.fullmatch(r"([01][0-9]|2[0-3]):[0-5][0-9]|24:00", text):
        raise ValueError("is not a time of day; write it as '05:30', or put a window that comes once in `periods`")
    return text


def _validate_region(text: str) -> str:
    try:
        _get_holidays(text.upper(), 2030)
    except NotImplementedError:
        raise ValueError("is not known; use a country's ISO code such as 'DE', or 'DE-BY' for a part of it") from None
    return text.upper()


@lru_cache(maxsize=256)
def _get_holidays(region: str, year: int) -> dict[date, str]:
    country, _, subdivision = region.partition("-")
    # `holidays` resolves a code against all its attributes, which include constants such as `MON` and `MAY`.
    if not re.fullmatch("[A-Z]{2,3}(-.+)?", region) or not callable(getattr(holidays, country, None)):
        raise NotImplementedError
    return dict(holidays.country_holidays(country, subdiv=subdivision or None, years=year, language="en_US"))


class Window(Model):
    """A recurring time range on each of `days`, from `from` (inclusive) to `to` (exclusive).

    It may extend past midnight.
    """

    days: list[Weekday] = Field(default=list(get_args(Weekday)), min_length=1, max_length=7)
    from_: Annotated[str, validate_on_input(_validate_time_of_day)] = Field(default="00:00", alias="from")
    to: Annotated[str, validate_on_input(_validate_time_of_day)] = "24:00"

    def is_active_at(self, local_time: datetime) -> bool:
        time = f"{local_time:%H:%M}"
        if self.from_ < self.to:
            return self._is_start_day(local_time) and self.from_ <= time < self.to
        return (
            self._is_start_day(local_time)
            if time >= self.from_
            else time < self.to and self._is_start_day(local_time - timedelta(1))
        )

    def _is_start_day(self, day: datetime) -> bool:
        return get_args(Weekday)[day.weekday()] in self.days


class Period(Model):
    """A single time range from `from` (inclusive) to `to` (exclusive)."""

    from_: Instant = Field(alias="from")
    to: Instant


def _validate_period_order(period: Period) -> Period:
    if period.to <= period.from_:
        raise ValueError("ends before it begins; swap `from` and `to`")
    return period


class CalendarSpec(Model):
    name: NewName
    description: Description = ""
    time_zone: ZoneName | None = Field(default=None, description="Null reads it in the zone of each job.")
    dates: list[Annotated[str, validate_on_input(_validate_date)]] = Field(default=[], max_length=5000)
    windows: list[Window] = Field(default=[], max_length=100)
    periods: list[Annotated[Period, validate_on_input(_validate_period_order)]] = Field(default=[], max_length=500)
    holidays: list[Annotated[str, Field(max_length=32), validate_on_input(_validate_region)]] = Field(
        default=[], max_length=50, description="The public holidays of countries (`DE`) or their parts (`US-CA`)."
    )

    def get_exclusion_reason(self, slot: datetime, job_zone: str) -> str | None:
        """Return a description of why the calendar excludes `slot`, or None if it does not."""
        local_time = slot.astimezone(time_zones.load_zone(self.time_zone or job_zone))
        day = local_time.date().isoformat()
        if day in self.dates or day[5:] in self.dates:
            return day
        if window := next((window for window in self.windows if window.is_active_at(local_time)), None):
            return f"{window.from_} to {window.to}"
        if any(period.from_ <= slot < period.to for period in self.periods):
            return "a closed period"
        return next(
            (
                name
                for region in self.holidays
                if (name := _get_holidays(region, local_time.year).get(local_time.date()))
            ),
            None,
        )


class Calendar(Record):
    id: str
    spec: CalendarSpec
    update_time: datetime
    revision: int = 1
