"""The schedule fields of a job."""

from datetime import datetime, timedelta
from typing import Annotated, Any, Literal

from pydantic import Field

from chalicelib.domain.common.model import Model, validate_on_input
from chalicelib.domain.common.names import Name
from chalicelib.domain.common.time_types import Duration, Instant, format_instant, limit_duration, validate_time_range
from chalicelib.domain.common.validation import create_field_error, get_field_names
from chalicelib.domain.schedules import time_zones
from chalicelib.domain.schedules.cron.parsing import parse_cron
from chalicelib.domain.schedules.recurrence import NO_RECURRENCE, CronRecurrence, OneTimeRecurrence, Recurrence


def _validate_expression(text: str) -> str:
    if text := text.strip():
        try:
            parse_cron(text)
        except ValueError as error:
            has_value = str(error).startswith(repr(text))  # The message already quotes `text`.
            raise ValueError(str(error) if has_value else f"is not a schedule: {error}") from None
    return text


def _validate_time_zone(name: str) -> str:
    time_zones.load_zone(name)
    return name


def _round_up_to_second(instant: datetime) -> datetime:
    """Round `instant` up to a whole second, because a run must never start early."""
    return validate_time_range(instant + timedelta(microseconds=-instant.microsecond % 1_000_000))


Expression = Annotated[str, Field(max_length=256), validate_on_input(_validate_expression)]
ZoneName = Annotated[str, Field(max_length=64), validate_on_input(_validate_time_zone)]

MAX_CATCH_UP_COUNT = 50
"""A job's catch-up runs are created in one transaction, which limits their number."""

RECURRENCE_FIELDS = ("schedule", "runAt")
"""The API names of the fields that each select a recurrence. At most one of them is set."""

REPETITION_FIELDS = ("schedule", "time_zone")
"""The attributes that define a repeating recurrence, as opposed to a single slot or the bounds of the slots."""


class ScheduleTiming(Model):
    """The fields that decide when runs are due."""

    schedule: Expression = Field(default="", description="Five-field cron. Empty: runs only on request.")
    one_time_launch: bool = Field(default=False, description="Run at the first match only.")
    run_at: Annotated[Instant, validate_on_input(_round_up_to_second)] | None = Field(
        default=None, description="Instead of `schedule`: one instant."
    )
    time_zone: ZoneName | None = Field(default=None, description="IANA name. Null follows the installation's.")
    start_no_earlier_time: Instant | None = None
    start_no_later_time: Instant | None = None
    jitter: Annotated[Duration, limit_duration("0s", "1d")] = Field(
        default=timedelta(), description="Start up to this long after the slot, by the same amount each time."
    )

    @property
    def has_schedule(self) -> bool:
        return bool(self.schedule or self.run_at)

    def build_recurrence(self) -> Recurrence:
        if self.schedule:
            return CronRecurrence(parse_cron(self.schedule))
        if self.run_at:
            return OneTimeRecurrence(self.run_at)
        return NO_RECURRENCE

    def get_repetition_fields(self) -> dict[str, Any]:
        """Return the values of `REPETITION_FIELDS`, by attribute name."""
        return {name: getattr(self, name) for name in REPETITION_FIELDS}

    def get_timing_values(self) -> tuple[object, ...]:
        return tuple(getattr(self, name) for name in ScheduleTiming.model_fields)

    def get_jitter_delay(self, seed: str) -> timedelta:
        return timedelta(seconds=int(seed, 16) % int(self.jitter.total_seconds())) if self.jitter else self.jitter

    def is_window_closed(self, now: datetime) -> bool:
        return self.start_no_later_time is not None and now > self.start_no_later_time

    def validate_timing(self) -> None:
        if self.schedule and self.run_at:
            raise create_field_error(
                "runAt", format_instant(self.run_at), "cannot go with `schedule`; send null for one of them"
            )
        if self.one_time_launch and not self.has_schedule:
            raise create_field_error("oneTimeLaunch", True, "needs a `schedule` to match; send one, or use `runAt`")
        if self.start_no_earlier_time and self.is_window_closed(self.start_no_earlier_time):
            window_start = format_instant(self.start_no_earlier_time)
            raise create_field_error("startNoEarlierTime", window_start, "is after `startNoLaterTime`; swap them")

    def describe_schedule(self) -> str:
        recurrence = self.build_recurrence()
        summary = recurrence.describe_schedule()
        return f"{summary} (the first match only)" if self.one_time_launch and recurrence.is_repeating else summary


class Schedule(ScheduleTiming):
    """The schedule fields of a job. A user who changes any of them becomes the job's author."""

    run_missed_job: bool | None = Field(default=None, description="After an outage, run the latest missed slots.")
    time_run_missed_job: Duration | None = Field(default=None, description="How old a missed slot may be.")
    max_missed_runs: int = Field(default=1, ge=1, le=MAX_CATCH_UP_COUNT)
    only_one_instance: bool | None = Field(default=None, description="One run at a time, retries included.")
    on_overlap: Literal["skip", "queue", "replace"] = Field(default="skip", description="With `onlyOneInstance`.")
    skip_calendars: list[Name] = Field(default=[], max_length=10)
    scheduled_engine: Name | None = Field(default=None, description="Flows: for scheduled and group runs.")


SCHEDULE_FIELDS = frozenset(get_field_names(Schedule))
