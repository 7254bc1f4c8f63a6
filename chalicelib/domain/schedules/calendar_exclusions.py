"""The time ranges that a job's calendars exclude, computed per day instead of per slot."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, time, timedelta
from functools import cache
from itertools import pairwise

from chalicelib.domain.common.time_types import ONE_MICROSECOND
from chalicelib.domain.schedules import time_zones
from chalicelib.domain.schedules.calendars import MAX_SKIPPED_SLOT_COUNT, CalendarSpec
from chalicelib.domain.schedules.slot_calculator import SlotCalculator

_DAY = timedelta(days=1)
_MINUTE = timedelta(minutes=1)

TimeRange = tuple[datetime, datetime]
"""A time range that excludes its start and includes its end."""


class CalendarExclusions:
    """Caches the exclusions of each day, so jobs with the same calendars and time zone should share one instance."""

    def __init__(self, calendars: Sequence[CalendarSpec], zone: str) -> None:
        self._calendars, self._zone = calendars, zone
        self._get_boundaries = cache(self._find_boundaries)

    def __contains__(self, slot: datetime) -> bool:
        return any(calendar.get_exclusion_reason(slot, self._zone) for calendar in self._calendars)

    def find_included_slot(self, calculator: SlotCalculator, after: datetime) -> datetime | None:
        """Return the first slot after `after` that no calendar excludes.

        Each excluded range of a day costs one iteration.
        """
        for _ in range(MAX_SKIPPED_SLOT_COUNT):
            if (slot := calculator.get_next_slot(after)) is None or slot not in self:
                return slot
            midnight = datetime.combine(slot, time(), slot.tzinfo)
            after = next(
                (boundary for boundary in self._get_boundaries(midnight) if boundary >= slot),
                midnight + _DAY - ONE_MICROSECOND,
            )
        return None

    def partition_range(self, after: datetime, through: datetime) -> tuple[list[TimeRange], list[TimeRange]]:
        """Split (`after`, `through`] into the included ranges and the excluded ranges."""
        if not self._calendars or after >= through:
            return [(after, through)], []
        midnight = datetime.combine(after, time(), after.tzinfo)
        days = (midnight + index * _DAY for index in range((through - midnight).days + 1))
        boundaries = [boundary for day in days for boundary in self._get_boundaries(day) if after <= boundary < through]
        ranges = [time_range for time_range in pairwise([after, *boundaries, through]) if time_range[0] < time_range[1]]
        return (ranges[1::2], ranges[::2]) if ranges[0][1] in self else (ranges[::2], ranges[1::2])

    def _find_boundaries(self, day: datetime) -> list[datetime]:
        """Return the last instant before each start or end of an exclusion, after the start of the UTC `day` through
        its end.
        """
        candidates = {
            candidate
            for calendar in self._calendars
            for candidate in _iterate_candidate_boundaries(calendar, self._zone, day)
            if day < candidate < day + _DAY
        }
        states = [(candidate, candidate in self) for candidate in (day, *sorted(candidates), day + _DAY)]
        return [
            candidate - ONE_MICROSECOND
            for (_, was_excluded), (candidate, is_excluded) in pairwise(states)
            if was_excluded != is_excluded
        ]


def _iterate_candidate_boundaries(calendar: CalendarSpec, job_zone: str, day: datetime) -> Iterator[datetime]:
    """Yield a superset of the instants of the UTC `day` at which an exclusion of `calendar` starts or ends."""
    zone = time_zones.load_zone(calendar.time_zone or job_zone)
    offset = day.astimezone(zone).utcoffset() or timedelta()
    utc_times: Iterable[timedelta]
    if offset == (day + _DAY).astimezone(zone).utcoffset():
        local_times = [
            "00:00",
            *(local_time for window in calendar.windows for local_time in (window.from_, window.to)),
        ]
        utc_times = (
            timedelta(hours=int(local_time[:2]), minutes=int(local_time[3:])) - offset for local_time in local_times
        )
    else:  # An offset transition can move the local time into or out of a window.
        utc_times = (minute * _MINUTE for minute in range(_DAY // _MINUTE))
    yield from (day + utc_time % _DAY for utc_time in utc_times)
    yield from (candidate for period in calendar.periods for candidate in (period.from_, period.to))
