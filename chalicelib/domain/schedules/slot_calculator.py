"""Calculates a job's slots as a pure function of its schedule and the installation's time zone periods."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import lru_cache
from itertools import pairwise
from zoneinfo import ZoneInfo

from pydantic import Field

from chalicelib.domain.common.model import Model
from chalicelib.domain.common.time_types import MAX_TIMESTAMP, MIN_TIMESTAMP, ONE_MICROSECOND
from chalicelib.domain.schedules import time_zones
from chalicelib.domain.schedules.recurrence import NO_RECURRENCE, DaySlots, Recurrence
from chalicelib.domain.schedules.schedule import ScheduleTiming


class TimeZonePeriod(Model):
    """Slots after `start_time` are calculated in `zone`, until the next period starts."""

    start_time: datetime = Field(alias="since")
    zone: str


@lru_cache(maxsize=1024)
def _get_fixed_zone_periods(zone: str) -> tuple[TimeZonePeriod]:
    return (TimeZonePeriod(start_time=MIN_TIMESTAMP, zone=zone),)


@dataclass(frozen=True, slots=True)
class SlotCalculator:
    """Calculates the slots of `recurrence` in (`after`, `through`], each in the time zone of its period."""

    zone_periods: Sequence[TimeZonePeriod]
    recurrence: Recurrence = NO_RECURRENCE
    after: datetime = MIN_TIMESTAMP
    through: datetime = MAX_TIMESTAMP

    @classmethod
    def from_timing(
        cls, timing: ScheduleTiming, effective_time: datetime, zone_periods: Sequence[TimeZonePeriod]
    ) -> SlotCalculator:
        calculator = cls(
            zone_periods=_get_fixed_zone_periods(timing.time_zone) if timing.time_zone else zone_periods,
            recurrence=timing.build_recurrence(),
            after=max(effective_time, (timing.start_no_earlier_time or MIN_TIMESTAMP) - ONE_MICROSECOND),
            through=timing.start_no_later_time or MAX_TIMESTAMP,
        )
        if timing.one_time_launch and (first := calculator.get_next_slot(effective_time)):
            return replace(calculator, through=first)
        return calculator

    @classmethod
    def from_unbounded_timing(cls, timing: ScheduleTiming, zone_periods: Sequence[TimeZonePeriod]) -> SlotCalculator:
        """Return a calculator for every slot of a repeating recurrence, ignoring when it was set and its start window.

        For a recurrence that does not repeat, the calculator has no slots.
        """
        return cls.from_timing(ScheduleTiming(**timing.get_repetition_fields()), MIN_TIMESTAMP, zone_periods)

    def __contains__(self, instant: datetime) -> bool:
        return self.get_next_slot(instant - ONE_MICROSECOND) == instant

    def get_next_slot(self, after: datetime) -> datetime | None:
        for start, end, zone in self._split_by_zone(after, MAX_TIMESTAMP):
            if (slot := self.recurrence.get_next_slot(start, zone)) and slot <= end:
                return slot
        return None

    def iterate_slots(self, after: datetime, through: datetime = MAX_TIMESTAMP) -> Iterator[datetime]:
        while (slot := self.get_next_slot(after)) and slot <= through:
            yield (after := slot)

    def count_slots(self, after: datetime, through: datetime) -> int:
        return sum(self.recurrence.count_slots(*segment) for segment in self._split_by_zone(after, through))

    def get_slots_by_day(self, after: datetime, through: datetime) -> list[DaySlots]:
        return [*self.recurrence.get_slots_by_day(*segment) for segment in self._split_by_zone(after, through)]

    def get_latest_slots(self, after: datetime, through: datetime, limit: int) -> list[datetime]:
        """Return the last `limit` slots in (`after`, `through`], oldest first."""
        segments = self._split_by_zone(after, through)
        return [*self.recurrence.get_latest_slots(*segment, limit) for segment in segments][-limit:]

    def _split_by_zone(self, after: datetime, through: datetime) -> Iterator[tuple[datetime, datetime, ZoneInfo]]:
        after, through = max(after, self.after), min(through, self.through)
        if not self.recurrence.uses_time_zone:
            if after < through:
                yield after, through, time_zones.load_zone("UTC")
            return
        boundaries = [MIN_TIMESTAMP, *(period.start_time for period in self.zone_periods[1:]), MAX_TIMESTAMP]
        for period, (period_start, period_end) in zip(self.zone_periods, pairwise(boundaries), strict=True):
            start, end = max(after, period_start), min(through, period_end)
            if start < end:
                yield start, end, time_zones.load_zone(period.zone)
