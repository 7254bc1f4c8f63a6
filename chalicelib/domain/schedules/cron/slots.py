"""Computes the slots of a cron expression, one day at a time."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from zoneinfo import ZoneInfo

from chalicelib.domain.schedules.cron.days import DayRule
from chalicelib.domain.schedules.cron.offset_transitions import (
    DAY_SECONDS,
    MAX_INSTANT,
    OffsetTransition,
    get_day_offset,
    to_datetime,
    to_seconds,
)

# An origin instant, and a day's slots as ascending seconds from it. All days without a transition share one sequence.
_DaySlots = tuple[int, Sequence[int]]


@dataclass(frozen=True, slots=True)
class Cron:
    """A result of `parse_cron`. All fields derive from `text`, so only `text` is compared and hashed."""

    text: str
    times: Sequence[int] = field(compare=False, repr=False)  # Seconds from midnight, ascending.
    days: DayRule = field(compare=False, repr=False)
    is_fixed_time: bool = field(compare=False, repr=False)  # Neither the minute nor the hour starts with `*`.

    def get_next_slot(self, after: datetime, zone: ZoneInfo) -> datetime | None:
        """Return the first slot later than `after`, or None if there is none before `MAX_INSTANT`."""
        return _get_next_slot(self, to_seconds(after), zone)

    def count_slots(self, after: datetime, through: datetime, zone: ZoneInfo) -> int:
        """Return the number of slots in (`after`, `through`]."""
        return sum(
            len(seconds) for _, seconds in _iterate_day_slots(self, to_seconds(after), to_seconds(through), zone)
        )

    def get_slots_by_day(self, after: datetime, through: datetime, zone: ZoneInfo) -> Iterator[_DaySlots]:
        """Return the slots in (`after`, `through`], grouped by day, in seconds since the start of year 1."""
        return _iterate_day_slots(self, to_seconds(after), to_seconds(through), zone)

    def get_latest_slots(self, after: datetime, through: datetime, zone: ZoneInfo, limit: int) -> list[datetime]:
        """Return the last `limit` slots in (`after`, `through`], oldest first."""
        slots: list[datetime] = []
        for origin, seconds in _iterate_day_slots(self, to_seconds(after), to_seconds(through), zone, reverse=True):
            for second in reversed(seconds):
                if len(slots) >= limit:
                    return slots[::-1]
                slots.append(to_datetime(origin + second))
        return slots[::-1]


@lru_cache(maxsize=4096)
def _get_next_slot(cron: Cron, after: int, zone: ZoneInfo) -> datetime | None:
    for origin, seconds in _iterate_day_slots(cron, after, MAX_INSTANT, zone):
        return to_datetime(origin + seconds[0])
    return None


def _iterate_day_slots(
    cron: Cron, after: int, through: int, zone: ZoneInfo, *, reverse: bool = False
) -> Iterator[_DaySlots]:
    """Yield the slots in (`after`, `through`] for each day that has any."""
    # Every UTC offset is less than one day.
    for day in cron.days.iterate_days(after // DAY_SECONDS - 1, through // DAY_SECONDS + 1, reverse=reverse):
        origin, seconds = _get_day_slots(cron, day, zone)
        if seconds_in_range := seconds[bisect_right(seconds, after - origin) : bisect_right(seconds, through - origin)]:
            yield origin, seconds_in_range


def _get_day_slots(cron: Cron, day: int, zone: ZoneInfo) -> _DaySlots:
    """Return the slots of the matching local `day`. All are earlier than the slots of the next matching day."""
    offset = get_day_offset(day, zone)
    if isinstance(offset, OffsetTransition):
        return 0, _get_transition_slots(cron, day, offset)
    return day * DAY_SECONDS - offset, cron.times


@lru_cache(maxsize=256)  # Up to 60 KB each.
def _get_transition_slots(cron: Cron, day: int, transition: OffsetTransition) -> tuple[int, ...]:
    # A transition at midnight can move a slot onto or among the next day's slots: Nuuk's skipped 23:30 runs at 00:00.
    # If the next day matches too, the slot belongs to that day, so that no slot is counted twice or out of order.
    local_times = [
        source_day * DAY_SECONDS + time for source_day in cron.days.iterate_days(day - 1, day) for time in cron.times
    ]
    if cron.is_fixed_time:
        instants = {transition.get_first_instant(local_time) for local_time in local_times}
    else:
        instants = {*transition.get_instants(local_time) for local_time in local_times}
    start = transition.get_first_instant(day * DAY_SECONDS)
    end = transition.get_first_instant((day + 1) * DAY_SECONDS) if cron.days.is_match(day + 1) else MAX_INSTANT + 1
    return tuple(sorted(instant for instant in instants if start <= instant < end))
