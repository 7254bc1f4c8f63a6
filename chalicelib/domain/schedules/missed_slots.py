"""Counts the slots that were missed during an outage, and selects those that run as catch-ups."""

from collections.abc import Collection, Iterator
from datetime import datetime
from itertools import chain, islice, takewhile
from typing import NamedTuple

from chalicelib.domain.common.time_types import ONE_MICROSECOND, format_duration, format_instant
from chalicelib.domain.runs.reasons import Reason, ReasonCode
from chalicelib.domain.runs.run import MissedSlots
from chalicelib.domain.schedules.calendar_exclusions import CalendarExclusions, TimeRange
from chalicelib.domain.schedules.schedule import Schedule
from chalicelib.domain.schedules.slot_calculator import SlotCalculator


class CatchUpPlan(NamedTuple):
    catch_ups: list[datetime]
    missed: MissedSlots | None
    excluded: MissedSlots | None
    """The missed slots that a calendar excludes."""

    @property
    def slot_range(self) -> tuple[datetime, datetime] | None:
        bounds = [
            bound for summary in (self.missed, self.excluded) if summary for bound in (summary.first, summary.last)
        ]
        slots = bounds + self.catch_ups
        return (min(slots), max(slots)) if slots else None


class MissedSlotSet(NamedTuple):
    """The `explicit_slots`, followed by the slots in `ranges` except for `claimed_slots`.

    Only the first and last slots are enumerated, so a long outage does not cause a long loop.
    """

    calculator: SlotCalculator
    explicit_slots: list[datetime]
    ranges: list[TimeRange]
    claimed_slots: set[datetime]

    def count_slots(self) -> int:
        return (
            len(self.explicit_slots)
            + sum(self.calculator.count_slots(*time_range) for time_range in self.ranges)
            - len(self.claimed_slots)
        )

    def get_latest_slots(self, limit: int) -> Iterator[datetime]:
        """Return the last `limit` slots, newest first."""
        tails = (
            self.calculator.get_latest_slots(*time_range, limit + len(self.claimed_slots))
            for time_range in reversed(self.ranges)
        )
        slots = (slot for tail in tails for slot in reversed(tail) if slot not in self.claimed_slots)
        return islice(chain(slots, reversed(self.explicit_slots)), limit)

    def summarize_slots(self, *, omitted_count: int = 0) -> MissedSlots | None:
        if not (count := self.count_slots() - omitted_count):
            return None
        slots = (
            slot
            for time_range in self.ranges
            for slot in self.calculator.iterate_slots(*time_range)
            if slot not in self.claimed_slots
        )
        *_, last = self.get_latest_slots(omitted_count + 1)
        return MissedSlots(count=count, first=next(chain(self.explicit_slots, slots)), last=last)


def find_missed_slots(
    calculator: SlotCalculator,
    exclusions: CalendarExclusions,
    unclaimed_range: TimeRange,
    *,
    unobserved_slots: Collection[datetime],
    claimed_slots: Collection[datetime],
) -> tuple[MissedSlotSet, MissedSlotSet]:
    """Return the missed slots that the calendars include, and those that they exclude.

    The missed slots are `unobserved_slots` and the slots in `unclaimed_range`, except for `claimed_slots`.
    """
    after, through = unclaimed_range
    explicit = sorted(slot for slot in unobserved_slots if slot <= after)
    claimed = {slot for slot in claimed_slots if after < slot <= through and slot in calculator}
    first = calculator.get_next_slot(after)
    included_ranges, excluded_ranges = exclusions.partition_range(
        first - ONE_MICROSECOND if first else through, through
    )
    excluded_slots = {slot for slot in (*explicit, *claimed) if slot in exclusions}
    return (
        MissedSlotSet(
            calculator,
            [slot for slot in explicit if slot not in excluded_slots],
            included_ranges,
            claimed - excluded_slots,
        ),
        MissedSlotSet(
            calculator, [slot for slot in explicit if slot in excluded_slots], excluded_ranges, claimed & excluded_slots
        ),
    )


def plan_catch_ups(schedule: Schedule, included: MissedSlotSet, excluded: MissedSlotSet, now: datetime) -> CatchUpPlan:
    catch_ups = sorted(
        takewhile(lambda slot: _can_catch_up(schedule, slot, now), included.get_latest_slots(schedule.max_missed_runs))
    )
    return CatchUpPlan(catch_ups, included.summarize_slots(omitted_count=len(catch_ups)), excluded.summarize_slots())


def _can_catch_up(schedule: Schedule, slot: datetime, now: datetime) -> bool:
    is_recent = schedule.time_run_missed_job is None or now - slot <= schedule.time_run_missed_job
    return bool(schedule.run_missed_job) and is_recent and not schedule.is_window_closed(now)


def create_missed_reason(schedule: Schedule, missed: MissedSlots, now: datetime) -> Reason:
    if not schedule.run_missed_job:
        cause = "`runMissedJob` is off"
    elif schedule.is_window_closed(now):
        cause = "`startNoLaterTime` has passed"
    elif schedule.time_run_missed_job is not None and not _can_catch_up(schedule, missed.last, now):
        cause = f"`timeRunMissedJob` is {format_duration(schedule.time_run_missed_job)}"
    else:
        cause = f"`maxMissedRuns` is {schedule.max_missed_runs}"
    message = f"The scheduler was not running in time for {_describe_slots(missed)}. Not caught up, since {cause}."
    return ReasonCode.MISSED.create_reason(message)


def create_excluded_reason(excluded: MissedSlots) -> Reason:
    return ReasonCode.CALENDAR.create_reason(
        f"`skipCalendars` skips {_describe_slots(excluded)}, when the scheduler was not running."
    )


def _describe_slots(slots: MissedSlots) -> str:
    first, last = format_instant(slots.first), format_instant(slots.last)
    return f"the slot at {first}" if slots.count == 1 else f"{slots.count:,} slots from {first} to {last}"
