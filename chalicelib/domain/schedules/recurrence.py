"""The rules that produce a schedule's slots. `ScheduleTiming.build_recurrence` selects the rule for a job."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import ClassVar, Protocol
from zoneinfo import ZoneInfo

from chalicelib.domain.common.time_types import format_instant
from chalicelib.domain.schedules.cron.description import describe_cron
from chalicelib.domain.schedules.cron.offset_transitions import to_seconds
from chalicelib.domain.schedules.cron.slots import Cron

type DaySlots = tuple[int, Sequence[int]]
"""An origin in seconds since the start of year 1, and one day's slots as ascending seconds from that origin."""


class Recurrence(Protocol):
    """Produces slots in one time zone. `SlotCalculator` applies the start window and time zone changes."""

    is_repeating: ClassVar[bool]
    """Whether there can be more than one slot."""
    uses_time_zone: ClassVar[bool]
    """Whether the slots depend on `zone`. If False, the methods receive UTC."""

    def get_next_slot(self, after: datetime, zone: ZoneInfo) -> datetime | None:
        """Return the first slot later than `after`, or None if there is none."""

    def count_slots(self, after: datetime, through: datetime, zone: ZoneInfo) -> int:
        """Return the number of slots in (`after`, `through`] without enumerating them, since an outage can be long."""

    def get_latest_slots(self, after: datetime, through: datetime, zone: ZoneInfo, limit: int) -> list[datetime]:
        """Return the last `limit` slots in (`after`, `through`], oldest first."""

    def get_slots_by_day(self, after: datetime, through: datetime, zone: ZoneInfo) -> Iterable[DaySlots]:
        """Return the slots in (`after`, `through`] for each day that has any."""

    def describe_schedule(self) -> str:
        """Return an English description for users, such as "Every hour"."""


@dataclass(frozen=True, slots=True)
class CronRecurrence:
    """Has a slot at each local time that `cron` matches."""

    is_repeating: ClassVar[bool] = True
    uses_time_zone: ClassVar[bool] = True

    cron: Cron

    def get_next_slot(self, after: datetime, zone: ZoneInfo) -> datetime | None:
        return self.cron.get_next_slot(after, zone)

    def count_slots(self, after: datetime, through: datetime, zone: ZoneInfo) -> int:
        return self.cron.count_slots(after, through, zone)

    def get_latest_slots(self, after: datetime, through: datetime, zone: ZoneInfo, limit: int) -> list[datetime]:
        return self.cron.get_latest_slots(after, through, zone, limit)

    def get_slots_by_day(self, after: datetime, through: datetime, zone: ZoneInfo) -> Iterable[DaySlots]:
        return self.cron.get_slots_by_day(after, through, zone)

    def describe_schedule(self) -> str:
        return describe_cron(self.cron)


@dataclass(frozen=True, slots=True)
class OneTimeRecurrence:
    """Has one slot, at `instant`."""

    is_repeating: ClassVar[bool] = False
    uses_time_zone: ClassVar[bool] = False

    instant: datetime

    def get_next_slot(self, after: datetime, zone: ZoneInfo) -> datetime | None:
        return self.instant if after < self.instant else None

    def count_slots(self, after: datetime, through: datetime, zone: ZoneInfo) -> int:
        return int(after < self.instant <= through)

    def get_latest_slots(self, after: datetime, through: datetime, zone: ZoneInfo, limit: int) -> list[datetime]:
        return [self.instant] if limit and self.count_slots(after, through, zone) else []

    def get_slots_by_day(self, after: datetime, through: datetime, zone: ZoneInfo) -> Iterable[DaySlots]:
        return [(to_seconds(self.instant), [0])] if self.count_slots(after, through, zone) else []

    def describe_schedule(self) -> str:
        return f"Once, at {format_instant(self.instant)}"


@dataclass(frozen=True, slots=True)
class NoRecurrence:
    """Has no slots. It applies to a job that is paused, is deleted or has no schedule."""

    is_repeating: ClassVar[bool] = False
    uses_time_zone: ClassVar[bool] = False

    def get_next_slot(self, after: datetime, zone: ZoneInfo) -> datetime | None:
        return None

    def count_slots(self, after: datetime, through: datetime, zone: ZoneInfo) -> int:
        return 0

    def get_latest_slots(self, after: datetime, through: datetime, zone: ZoneInfo, limit: int) -> list[datetime]:
        return []

    def get_slots_by_day(self, after: datetime, through: datetime, zone: ZoneInfo) -> Iterable[DaySlots]:
        return []

    def describe_schedule(self) -> str:
        return "Only on request"


NO_RECURRENCE = NoRecurrence()
