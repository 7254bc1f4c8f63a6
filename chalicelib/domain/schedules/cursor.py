"""The cursor that records up to which time a job's slots have been processed."""

from datetime import datetime
from typing import Self

from pydantic import Field

from chalicelib.domain.common.model import Record
from chalicelib.domain.common.time_types import MIN_TIMESTAMP
from chalicelib.domain.schedules.slot_calculator import SlotCalculator


class Cursor(Record):
    """Every slot up to `after` has a run or is counted in a `MISSED` run."""

    job_id: str
    after: datetime
    next_slot: datetime | None = Field(default=None, alias="next")
    zone_period_start: datetime = Field(default=MIN_TIMESTAMP, alias="era")
    """The time of the latest time zone change that `next_slot` accounts for."""
    missed_range: tuple[datetime, datetime] | None = Field(default=None, alias="missed")
    """The first and last slot of the latest outage, so that a stale claim cannot run a slot that was counted as missed.
    """

    def move_to(self, after: datetime, calculator: SlotCalculator) -> Self:
        after = (
            max(after, self.missed_range[1]) if self.missed_range else after
        )  # Missed slots have no run to block a claim.
        return self.copy_with(
            after=after,
            next_slot=calculator.get_next_slot(after),
            zone_period_start=calculator.zone_periods[-1].start_time,
        )

    def apply_zone_changes(self, calculator: SlotCalculator) -> Self:
        """Rewind the cursor to the first time zone change that it has not applied, because the slots after that change
        have moved.
        """
        change_time = next(
            (period.start_time for period in calculator.zone_periods if period.start_time > self.zone_period_start),
            None,
        )
        if change_time is None or self.is_exhausted(change_time):
            return self
        return self.move_to(min(self.after, change_time), calculator)

    def has_counted(self, slot: datetime) -> bool:
        return self.missed_range is not None and self.missed_range[0] <= slot <= self.missed_range[1]

    def is_exhausted(self, now: datetime) -> bool:
        return self.next_slot is None and self.after <= now
