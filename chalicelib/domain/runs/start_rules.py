"""Decides whether a due run may start, and what happens to it otherwise."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from chalicelib.domain.common.time_types import format_duration, format_instant
from chalicelib.domain.jobs.job import Job
from chalicelib.domain.runs.reasons import Reason, ReasonCode
from chalicelib.domain.runs.run import Run
from chalicelib.domain.runs.stale_runs import is_unvalidated
from chalicelib.domain.runs.states import RunState, Trigger
from chalicelib.domain.runs.task_pools import TaskPool
from chalicelib.domain.schedules.calendars import Calendar
from chalicelib.domain.schedules.slot_calculator import SlotCalculator

_BACKLOG_THRESHOLD = timedelta(seconds=10)
"""A run that is at least this late is part of a backlog."""

_MIN_SLOT_INTERVAL = timedelta(minutes=1)


@dataclass(frozen=True)
class DiscardRun:
    """The slot was removed from the schedule before it was due, so its run is deleted without a history entry."""


@dataclass(frozen=True)
class ReconcileSlots:
    """The run is missed or possibly missed.

    Reconcile the job's missed slots first, because a `MISSED` run may count its slot.
    """


@dataclass(frozen=True)
class DeferRun:
    reason: Reason
    scope: str | None = None
    """The id of the job, connection or task pool whose release notifies the run."""
    is_queued_slot: bool = False
    """Whether the run becomes the single slot that is queued for its job's lock."""
    replaced_runs: Sequence[Run] = ()
    preceding_runs: Sequence[Run] = ()
    """Earlier runs that hold no lock, and so must be marked to notify the deferred run."""
    pool: TaskPool | None = None
    """The task pool, if `scope` is one."""


DEFER_FOR_BACKLOG = DeferRun(ReasonCode.WAITING.create_reason("Waiting for the job's earlier slots, which run first."))


@dataclass(frozen=True)
class SkipRun:
    reason: Reason


@dataclass(frozen=True)
class AutoPauseJob:
    """The slot is skipped, and the job's schedule is paused."""

    reason: Reason


@dataclass(frozen=True)
class FailRun:
    reason: Reason


StartBlocker = DiscardRun | ReconcileSlots | DeferRun | SkipRun | AutoPauseJob | FailRun


def check_job_state(run: Run, job: Job, calculator: SlotCalculator) -> DiscardRun | SkipRun | None:
    """Return the blocker that the current state of `job` raises for `run`, if any.

    A retry survives a schedule change, but not a pause.
    """
    if run.is_scheduled and not run.attempts and run.scheduled_time > job.schedule_effective_time:
        # With an outdated jitter the run would not appear missed, although an outage may have counted its slot.
        has_stale_jitter = is_unvalidated(run) and (run.jitter_seconds or 0) != job.jitter_delay.total_seconds()
        return None if run.scheduled_time in calculator and not has_stale_jitter else DiscardRun()
    if job.is_deleted:
        return SkipRun(
            ReasonCode.DELETED.create_reason(f"{job.updated_by.name} deleted the job before this could start.")
        )
    if not run.is_scheduled:
        return None
    if job.pause and job.pause.is_automatic:
        return SkipRun(job.pause.reason)
    if job.pause:
        return SkipRun(ReasonCode.PAUSED.create_reason(f"{job.pause.by.name} paused the job before this could start."))
    if run.attempts:
        return None
    change_time = format_instant(job.schedule_effective_time.replace(microsecond=0))
    return SkipRun(
        ReasonCode.SCHEDULE_CHANGED.create_reason(
            f"The schedule was set again at {change_time}, before this could start."
        )
    )


def check_deadlines(run: Run, job: Job, now: datetime, queue_timeout: timedelta) -> SkipRun | FailRun | None:
    definition = job.definition
    is_window_closed = run.is_scheduled and definition.is_window_closed(now)
    failure = run.attempts[-1].reason if run.attempts else None
    is_deferred_mail = run.progress is not None and run.progress.has_deferred_recipients
    if failure and (
        is_window_closed or (len(run.attempts) >= definition.retry_policy.max_attempts and not is_deferred_mail)
    ):
        return FailRun(failure)  # The retry is no longer allowed, so the last attempt's failure is final.
    if run.is_abandoned(now, queue_timeout):
        return FailRun(
            ReasonCode.QUEUE_TIMEOUT.create_reason(f"No worker took the run within {format_duration(queue_timeout)}.")
        )
    if is_window_closed and run.trigger is Trigger.CATCH_UP:
        return SkipRun(ReasonCode.WINDOW_CLOSED.create_reason("No catch-up starts after `startNoLaterTime`."))
    return None


def check_calendars(calendars: Iterable[Calendar], slot: datetime, zone: str) -> SkipRun | None:
    for calendar in calendars:
        if exclusion_reason := calendar.spec.get_exclusion_reason(slot, zone):
            return SkipRun(
                ReasonCode.CALENDAR.create_reason(
                    f"The calendar {calendar.spec.name!r} skips this slot: {exclusion_reason}."
                )
            )
    return None


def decide_overlap(
    run: Run,
    job: Job,
    holders: Sequence[Run],
    queued_run: Run | None,
    now: datetime,
    queue_timeout: timedelta,
    poll_interval: timedelta,
) -> SkipRun | DeferRun | None:
    """Apply the job's overlap policy to `run`, and return None if it may start.

    `holders` are the other runs that the job's lock lists, and `queued_run` is another slot that waits for the lock.
    """
    active_holders = [holder for holder in holders if holder.is_active(now)]
    is_slot = run.is_scheduled and not run.attempts
    policy = job.definition.on_overlap if is_slot else "skip"
    queued_run = queued_run if queued_run and queued_run.state is RunState.QUEUED else None
    is_newest = queued_run is None or queued_run.scheduled_time < run.scheduled_time
    # A slot that already waits, and a catch-up, keep their precedence over a newer slot.
    preceding_run = queued_run if policy == "replace" or (policy == "queue" and (is_newest or not run.reason)) else None
    if policy == "queue" and run.trigger is Trigger.CATCH_UP and not is_newest:
        preceding_run = None
    competing_runs = filter(
        None, [*active_holders, preceding_run, *(holder for holder in holders if holder.is_scheduled)]
    )
    if policy == "replace" and any(competitor.scheduled_time > run.scheduled_time for competitor in competing_runs):
        return SkipRun(ReasonCode.REPLACED.create_reason("A later run replaced it before it could start."))
    if run.backfill and any(holder.backfill for holder in holders):
        preceding_run = queued_run  # A waiting slot runs between two backfill runs.
    if not active_holders and (not preceding_run or policy == "replace"):
        return None

    blocking_run = active_holders[0] if active_holders else preceding_run or run
    deferral = DeferRun(
        ReasonCode.WAITING.create_reason(f"The job runs one at a time; waiting for run {blocking_run.id}."), job.id
    )
    # The tick is about to check such holders, and they should not cause a skipped slot before it does.
    stale_flags = (
        holder.is_abandoned(now, queue_timeout) or _is_poll_overdue(holder, run, now, poll_interval)
        for holder in active_holders
    )
    if run.parent or run.backfill or all(stale_flags):
        return deferral
    if policy == "replace":
        return DeferRun(deferral.reason, job.id, is_queued_slot=True, replaced_runs=active_holders)
    previous_slot = queued_run if is_newest else None
    blockers = active_holders or [blocking_run]
    if (policy == "queue" and not preceding_run) or (
        is_slot and all(_is_transient_overlap(blocker, run, previous_slot, policy, now) for blocker in blockers)
    ):
        return DeferRun(deferral.reason, job.id, is_queued_slot=is_newest)
    queue_note = f", with run {preceding_run.id} already queued" if preceding_run else ""
    return SkipRun(
        ReasonCode.STILL_RUNNING.create_reason(
            f"The job runs one at a time, and run {blocking_run.id} was not over{queue_note}."
        )
    )


def _is_transient_overlap(blocker: Run, slot: Run, previous_slot: Run | None, policy: str, now: datetime) -> bool:
    """Return whether `slot` overlaps `blocker` only because one of them is off schedule, and so is not skipped.

    `previous_slot` is an older slot that already waits. Each case has a bound, so that slots cannot accumulate
    behind a job that always outlasts its period.
    """
    start_time = blocker.start_time
    if slot.trigger is Trigger.CATCH_UP and (start_time is None or start_time > slot.planned_time):
        return True
    if blocker.trigger is Trigger.CATCH_UP or blocker.backfill or blocker.rerun_of or blocker.development:
        if previous_slot is None or previous_slot.trigger is Trigger.CATCH_UP:
            return True
        # A blocker that spans two slots shows that the first of them would have overlapped the second too.
        return previous_slot.planned_time <= start_time if start_time else now - slot.planned_time >= _BACKLOG_THRESHOLD
    if policy == "skip" and blocker.is_scheduled and start_time and blocker.planned_time < slot.planned_time:
        # Started on time, the blocker would have ended by the slot unless it runs longer than their interval.
        return (
            start_time - blocker.planned_time >= _BACKLOG_THRESHOLD
            and now - start_time < slot.planned_time - blocker.planned_time
        )
    return False


def _is_poll_overdue(holder: Run, run: Run, now: datetime, poll_interval: timedelta) -> bool:
    """Return True if `run` is late and the task or cells of `holder` were last polled before its slot.

    After such an outage, `holder` may have ended unobserved.
    """
    next_poll_time = holder.next_check_time or now
    return (
        holder.is_running_steps
        and next_poll_time < now
        and next_poll_time - poll_interval < run.planned_time <= now - _BACKLOG_THRESHOLD
    )


def is_backlog_candidate(run: Run, job: Job, now: datetime) -> bool:
    """Return True if `run` may belong to a backlog that must start sequentially. A job lock enforces that by itself."""
    if run.attempts or not run.is_scheduled:
        return False
    if run.trigger is Trigger.CATCH_UP:
        return True
    return not job.definition.only_one_instance and now - run.planned_time >= _BACKLOG_THRESHOLD


def can_overtake_backlog(run: Run, job: Job, now: datetime) -> bool:
    """Return whether `run` is a delayed slot that could take its job's free lock ahead of an older slot."""
    definition = job.definition
    is_ordered = bool(definition.only_one_instance) and definition.on_overlap != "replace"
    is_delayed = run.reason is not None or now - run.planned_time >= _BACKLOG_THRESHOLD
    return is_ordered and is_delayed and run.trigger is Trigger.SCHEDULE and not run.attempts


def is_backlog_predecessor(earlier_run: Run, run: Run) -> bool:
    """Return True if `earlier_run` is a slot that is still queued, or that started only after `run` was due."""
    if not earlier_run.is_scheduled:
        return False
    if earlier_run.state is RunState.RUNNING:
        return earlier_run.attempts[0].start_time >= run.planned_time
    return earlier_run.state is RunState.QUEUED


def can_delay_next_slot(run: Run) -> bool:
    """Return True if `run` started so late that the job's next slot may be waiting for it."""
    start_time = run.start_time or run.end_time
    return start_time is not None and start_time - run.planned_time >= _MIN_SLOT_INTERVAL and run.is_scheduled
