"""Builds the transaction that writes a changed job with its cursor, search entry, upcoming runs and alerts."""

from datetime import datetime, timedelta

from chalicelib.domain.alerts.health import DeadlineCheck, EventType
from chalicelib.domain.common import ids
from chalicelib.domain.common.time_types import MIN_TIMESTAMP
from chalicelib.domain.jobs.audit import create_audit_item
from chalicelib.domain.jobs.job import Job, NameTombstone
from chalicelib.domain.jobs.search_index import JobSummary, JobTombstone
from chalicelib.domain.resources.settings import InstallationSettings
from chalicelib.domain.runs.reasons import Reason
from chalicelib.domain.runs.run import CLAIM_LOOKAHEAD, Run
from chalicelib.domain.runs.stale_runs import is_unvalidated, renew_claim
from chalicelib.domain.schedules.cursor import Cursor
from chalicelib.domain.schedules.slot_calculator import SlotCalculator
from chalicelib.domain.security.users import Actor
from chalicelib.engine.alerts.deadline_checks import schedule_deadline_check
from chalicelib.engine.alerts.routing import AlertRouter
from chalicelib.engine.conflict_retries import ConcurrentUpdateError
from chalicelib.engine.runtime import Runtime
from chalicelib.engine.scheduling.slot_claims import claim_slots
from chalicelib.engine.unit_of_work import UnitOfWork
from chalicelib.ports.queue import QueueMessage
from chalicelib.ports.store import KeyRange
from chalicelib.store import keys
from chalicelib.store.record_mapping import copy_version_from
from chalicelib.store.repository import Repository


def build_job_update(
    runtime: Runtime, installation: InstallationSettings, previous_job: Job | None, job: Job
) -> UnitOfWork:
    job = job.copy_with(masked_since=job.masked_since or (runtime.clock.now() if previous_job else MIN_TIMESTAMP))
    unit = UnitOfWork().save(job.cache_secret_values())
    unit.merge(_build_search_index_unit(runtime.repository, previous_job, job))
    has_timing_changed = previous_job is None or _get_timing_key(previous_job) != _get_timing_key(job)
    if has_timing_changed:
        unit.merge(_reset_schedule(runtime, installation, previous_job, job))
    late_after, previous_late_after = (
        job.definition.alert.late_after,
        previous_job and previous_job.definition.alert.late_after,
    )
    if late_after and (has_timing_changed or late_after != previous_late_after):
        deadline_check = runtime.repository.get(keys.build_deadline_check_key(job.id)) or DeadlineCheck(job_id=job.id)
        unit.save(schedule_deadline_check(deadline_check, job, installation, job.update_time))
    if previous_job:
        unit.merge(AlertRouter(runtime, installation, job.update_time).announce_resolution(previous_job, job))
    return unit


def auto_pause_job(
    job: Job, reason: Reason, actor: Actor, now: datetime, router: AlertRouter
) -> tuple[Job, UnitOfWork]:
    """Return `job` paused for `reason`, and the audit item and alerts that must be written with it."""
    paused_job = job.mark_paused(reason, actor, now)
    item = create_audit_item(actor, f"{job.kind}.schedule", now, job=paused_job, change="switched-off", reason=reason)
    return paused_job, router.announce_event(EventType.SWITCHED_OFF, paused_job, reason).save(item)


def build_auto_pause_unit(
    runtime: Runtime, installation: InstallationSettings, job: Job, reason: Reason, actor: Actor, router: AlertRouter
) -> UnitOfWork:
    now = runtime.clock.now()
    paused_job, alert_unit = auto_pause_job(job.increment_revision(actor, now), reason, actor, now, router)
    return build_job_update(runtime, installation, job, paused_job).merge(alert_unit)


def get_schedule_effective_time(repository: Repository, installation: InstallationSettings, job: Job) -> datetime:
    """Return the time at which the new schedule of `job` takes effect.

    It is never before a slot of that schedule that has already started, even if this clock is behind. That start may
    still be rolled back, which would restore a claim of the old schedule behind the new cursor.
    """
    return _get_last_started_slot(job, job.build_slot_calculator(installation), _find_claimed_runs(repository, job))


def _get_last_started_slot(job: Job, calculator: SlotCalculator, claimed_runs: dict[datetime, Run]) -> datetime:
    return max(
        (slot for slot, run in claimed_runs.items() if run.is_on_attempt(1) and slot in calculator),
        default=job.schedule_effective_time,
    )


def _find_claimed_runs(repository: Repository, job: Job) -> dict[datetime, Run]:
    later_runs = repository.query_collection(
        keys.get_run_collection(job.id),
        KeyRange(ids.format_timestamp(job.schedule_effective_time), keys.MAX_KEY_SUFFIX),
    )
    return {
        run.scheduled_time: run
        for run in later_runs
        if run.is_scheduled and run.scheduled_time > job.schedule_effective_time
    }


def _get_timing_key(job: Job) -> object:
    return job.schedule_effective_time, job.is_deleted, job.pause is None, job.definition.get_timing_values()


def _build_search_index_unit(repository: Repository, previous_job: Job | None, job: Job) -> UnitOfWork:
    summary = JobSummary.from_job(job)
    if previous_job is None:
        return UnitOfWork().save(summary)
    if summary == JobSummary.from_job(previous_job) and not job.is_deleted:
        return UnitOfWork()
    stored_summary = repository.get(keys.build_job_summary_key(previous_job.name))
    if stored_summary is None or stored_summary.id != job.id:
        raise ConcurrentUpdateError
    if job.is_deleted:
        name_tombstone = copy_version_from(
            repository.get(keys.build_name_tombstone_key(job.name)), NameTombstone(name=job.name, job_id=job.id)
        )
        tombstone = JobTombstone(id=job.id, folder=job.folder, delete_time=job.update_time)
        return UnitOfWork().delete(stored_summary).save(name_tombstone, tombstone)
    return (
        UnitOfWork().save(copy_version_from(stored_summary, summary))
        if job.name == previous_job.name
        else UnitOfWork().delete(stored_summary).save(summary)
    )


def _reset_schedule(
    runtime: Runtime, installation: InstallationSettings, previous_job: Job | None, job: Job
) -> UnitOfWork:
    """Reset the cursor, discard the runs that were claimed in advance, and claim the slots that cannot wait for
    a tick.
    """
    cursor = (
        _get_reconciled_cursor(runtime, installation, previous_job, job.schedule_effective_time)
        if previous_job
        else Cursor(job_id=job.id, after=job.schedule_effective_time)
    )
    calculator = job.build_slot_calculator(installation)
    # An edit must cover every slot that may already be claimed. A new job leaves as many as possible to the tick's
    # batches.
    slots = list(
        calculator.iterate_slots(
            job.schedule_effective_time,
            job.schedule_effective_time + (CLAIM_LOOKAHEAD if previous_job else runtime.limits.new_job_lookahead),
        )
    )
    claimed_runs = _find_claimed_runs(runtime.repository, job) if previous_job else {}
    if _get_last_started_slot(job, calculator, claimed_runs) > job.schedule_effective_time:
        raise ConcurrentUpdateError  # A run started after `get_schedule_effective_time` read the runs.

    unit = UnitOfWork().save(cursor.move_to(slots[-1] if slots else job.schedule_effective_time, calculator))
    for slot in slots:
        stored_run = claimed_runs.get(slot)
        # Otherwise a worker whose clock is ahead has already observed the run.
        if stored_run is None or stored_run.is_unobserved:
            run = copy_version_from(claimed_runs.pop(slot, None), Run.from_slot(job, slot))
            unit.save(run).messages.append(QueueMessage(run.id, run.due_time))
    for slot, run in claimed_runs.items():
        if run.is_unobserved:
            unit.delete(run)
        elif is_unvalidated(run) and slot in calculator:
            unit.save(renew_claim(run, Run.from_slot(job, slot)))
    return unit


def _get_reconciled_cursor(runtime: Runtime, installation: InstallationSettings, job: Job, now: datetime) -> Cursor:
    """Return the cursor of `job` if every due slot of the old schedule is accounted for.

    Otherwise claim those slots and raise `ConcurrentUpdateError`, so that the caller retries.
    """
    cursor = runtime.repository.get_required(keys.build_cursor_key(job.id))
    slot = cursor.apply_zone_changes(job.build_slot_calculator(installation)).next_slot
    if slot and slot <= now:
        claim_slots(runtime, [job.id], lookahead=max(now - runtime.clock.now(), timedelta()))
        raise ConcurrentUpdateError
    return cursor
