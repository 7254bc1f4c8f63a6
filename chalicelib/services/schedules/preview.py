"""Describes a schedule and lists its next start times, without changing any job."""

from datetime import datetime
from itertools import islice

from pydantic import Field

from chalicelib.domain.common import ids
from chalicelib.domain.common.errors import FieldViolation, NotFoundError, ValidationError
from chalicelib.domain.common.model import Model
from chalicelib.domain.common.names import Name
from chalicelib.domain.common.time_types import Duration, Instant
from chalicelib.domain.runs.start_rules import check_calendars
from chalicelib.domain.schedules.calendars import MAX_SKIPPED_SLOT_COUNT
from chalicelib.domain.schedules.schedule import ScheduleTiming
from chalicelib.domain.schedules.slot_calculator import SlotCalculator
from chalicelib.services.common.request_context import RequestContext
from chalicelib.services.jobs.lookup import find_job
from chalicelib.services.jobs.validation import find_calendars


class PreviewRequest(ScheduleTiming):
    after: Instant | None = Field(default=None, description="Now by default.")
    count: int = Field(default=6, ge=1, le=1000)
    skip_calendars: list[Name] = Field(default=[], max_length=10)
    name: Name | None = Field(default=None, description="Of the job, present or to come, whose `jitter` this is.")


class SkippedSlot(Model):
    time: datetime
    why: str


class SchedulePreview(Model):
    description: str
    time_zone: str
    next: list[datetime] = Field(description="When runs start: with the delay, and without skipped slots.")
    delay: Duration | None = Field(description="What `jitter` comes to. Null without a `name` to derive it from.")
    skipped: list[SkippedSlot]


def preview_schedule(context: RequestContext, body: PreviewRequest) -> SchedulePreview:
    body.validate_timing()
    if not body.has_schedule:
        raise ValidationError(FieldViolation("schedule", "is required; send a cron expression such as '30 6 * * 1-5'"))
    zone = body.time_zone or context.repository.get_installation().settings.time_zone
    after_time = body.after or context.runtime.clock.now()
    slots = SlotCalculator.from_timing(body.copy_with(time_zone=zone), after_time, ()).iterate_slots(after_time)
    calendars = find_calendars(context.repository, body.skip_calendars)
    delay = body.get_jitter_delay(_get_jitter_seed(context, body.name)) if body.name else None
    start_times: list[datetime] = []
    skipped_slots: list[SkippedSlot] = []
    for slot in islice(slots, body.count + MAX_SKIPPED_SLOT_COUNT):
        if len(start_times) == body.count:
            break
        if (skip := check_calendars(calendars, slot, zone)) is None:
            start_times.append(slot + delay if delay else slot)
        elif len(skipped_slots) < body.count:
            skipped_slots.append(SkippedSlot(time=slot, why=skip.reason.message))
    return SchedulePreview(
        description=body.describe_schedule(), time_zone=zone, next=start_times, delay=delay, skipped=skipped_slots
    )


def _get_jitter_seed(context: RequestContext, name: str) -> str:
    try:
        job = find_job(context, name)
    except NotFoundError:
        return ids.compute_digest(name)
    return ids.compute_digest(name) if job.is_deleted else job.jitter_seed
