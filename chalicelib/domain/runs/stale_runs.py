"""Predicates for stale claims.

A claim's write does not check its job, which may have changed any number of times since it was read.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime
from operator import attrgetter

from pydantic.alias_generators import to_camel

from chalicelib.domain.common.validation import get_field_names
from chalicelib.domain.jobs.audit import AuditItem
from chalicelib.domain.jobs.job import Job
from chalicelib.domain.runs.run import MISFIRE_THRESHOLD, Run
from chalicelib.domain.runs.states import RunState, Trigger
from chalicelib.domain.runs.step_progress import StepProgress
from chalicelib.domain.schedules.schedule import REPETITION_FIELDS, ScheduleTiming
from chalicelib.domain.schedules.slot_calculator import SlotCalculator, TimeZonePeriod

_TIMING_FIELDS = frozenset(get_field_names(ScheduleTiming))


def is_unvalidated(run: Run) -> bool:
    """Return True if `run` is a queued claim that no worker has validated against the current job revision.

    Resending its message does not validate it.
    """
    return run.state is RunState.QUEUED and run.trigger is Trigger.SCHEDULE and not run.postponed_to


def is_outdated(run: Run, revision: int) -> bool:
    return run.job_revision < revision and is_unvalidated(run)


def is_possibly_missed(run: Run, now: datetime) -> bool:
    """Return True if `run` is missed, or so late that a clock up to 90 seconds ahead may already have counted
    its slot.
    """
    return run.is_unobserved and now - run.planned_time > MISFIRE_THRESHOLD / 2


def can_roll_back_to_unobserved(run: Run) -> bool:
    """Return True if a frozen worker could still roll back the start of `run`, which would leave the run unobserved."""
    is_newly_started = run.is_on_attempt(1) and (run.lease is not None or run.progress == StepProgress())
    return is_newly_started and run.copy_with(state=RunState.QUEUED).is_unobserved


def renew_claim(stored_run: Run, new_run: Run) -> Run:
    """Return `new_run` as the replacement for `stored_run` if that is outdated, and otherwise `stored_run`.

    A writer that moves the cursor past a claim of an earlier revision must renew the claim, or it could be discarded.
    """
    if not is_outdated(stored_run, new_run.job_revision):
        return stored_run
    return new_run.copy_with(
        version=stored_run.version, last_resend_time=stored_run.last_resend_time, held_lock_ids=stored_run.held_lock_ids
    )


def is_claim_obsolete(
    run: Run, job: Job, audit_items: Iterable[AuditItem], zone_periods: Sequence[TimeZonePeriod]
) -> bool:
    """Return True if the schedule that claimed `run` ended before its slot, or a time zone change removed that slot."""
    later_items = (item for item in audit_items if run.job_revision < (item.revision or 0) <= job.revision)
    if not (resets := sorted(filter(_is_schedule_reset, later_items), key=attrgetter("revision"))):
        return False
    if resets[0].time < run.scheduled_time:
        return True
    if run.scheduled_time <= zone_periods[0].start_time:
        return False  # The time zone of that period is no longer stored.
    document = job.to_schedule_document()
    for item in reversed(resets):
        document |= item.before or {}
    timing = ScheduleTiming.model_validate({name: document.get(to_camel(name)) for name in REPETITION_FIELDS})
    return timing.has_schedule and run.scheduled_time not in SlotCalculator.from_unbounded_timing(timing, zone_periods)


def _is_schedule_reset(item: AuditItem) -> bool:
    """Return True if `item` changed the timing fields, or paused, resumed or deleted the job.

    A deletion's `before` holds the timing fields too. The end of an auto-pause may have no item, but its start has an
    earlier one.
    """
    has_timing_change = item.action.endswith((".schedule", ".delete")) and not _TIMING_FIELDS.isdisjoint(
        item.before or ()
    )
    return has_timing_change or item.change in {"paused", "switched-off", "resumed"}
