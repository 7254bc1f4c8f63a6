"""Converts between a time zone's local times and instants across UTC offset transitions.

Both are whole seconds since the start of year 1, because integers, unlike datetimes, cannot overflow.
"""

from bisect import bisect_left
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

DAY_SECONDS = 86_400

_ORIGIN = datetime.min.replace(tzinfo=UTC)
_SECOND = timedelta(seconds=1)


def to_seconds(instant: datetime) -> int:
    return (instant - _ORIGIN) // _SECOND


def to_datetime(seconds: int) -> datetime:
    return _ORIGIN + seconds * _SECOND


MAX_INSTANT = to_seconds(datetime.max.replace(tzinfo=UTC))


class OffsetTransition(NamedTuple):
    """The instant at which a time zone's UTC offset changes, with the offsets before and after it."""

    instant: int
    old_offset: int
    new_offset: int

    def get_instants(self, local_time: int) -> list[int]:
        """Return the instants of `local_time`: none if the transition skips it, and two if the transition
        repeats it.
        """
        old_instant, new_instant = local_time - self.old_offset, local_time - self.new_offset
        return ([old_instant] if old_instant < self.instant else []) + (
            [new_instant] if new_instant >= self.instant else []
        )

    def get_first_instant(self, local_time: int) -> int:
        """Return the first instant at which the local time is `local_time` or later."""
        old_instant = local_time - self.old_offset
        return old_instant if old_instant < self.instant else max(self.instant, local_time - self.new_offset)


@lru_cache(maxsize=4096)
def get_day_offset(day: int, zone: ZoneInfo) -> int | OffsetTransition:
    """Return the UTC offset of the local `day`, or the transition that affects it.

    No zone has two transitions that close.
    """
    start, end = day * DAY_SECONDS - 1, (day + 1) * DAY_SECONDS
    # For both skipped and repeated local times, fold 0 gives the old offset and fold 1 the new offset.
    old_offset, new_offset = _get_utc_offset(start, zone, fold=0), _get_utc_offset(end, zone, fold=1)
    if old_offset == new_offset:
        return old_offset
    local_times = range(start, end + abs(new_offset - old_offset) + 1)
    transition_end = local_times[
        bisect_left(local_times, True, key=lambda local_time: _get_utc_offset(local_time, zone, fold=0) == new_offset)
    ]
    return OffsetTransition(transition_end - max(old_offset, new_offset), old_offset, new_offset)


def _get_utc_offset(local_time: int, zone: ZoneInfo, *, fold: int) -> int:
    local_datetime = to_datetime(min(max(local_time, 0), MAX_INSTANT)).replace(tzinfo=zone, fold=fold)
    return (local_datetime.utcoffset() or timedelta()) // _SECOND
