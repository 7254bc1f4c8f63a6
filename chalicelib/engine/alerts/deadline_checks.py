"""Raises an alert when a job has not succeeded within `alert.lateAfter` of a slot."""

from collections.abc import Sequence
from datetime import datetime
from itertools import islice

from chalicelib.domain.alerts.health import DeadlineCheck, EventType
from chalicelib.domain.common import ids
from chalicelib.domain.common.time_types import ONE_MICROSECOND, format_duration, format_instant
from chalicelib.domain.jobs.audit import create_audit_item
from chalicelib.domain.jobs.job import Job
from chalicelib.domain.resources.settings import InstallationSettings
from chalicelib.domain.runs.reasons import ReasonCode
from chalicelib.domain.runs.start_rules import check_calendars
from chalicelib.domain.security.users import SYSTEM_ACTOR
from chalicelib.engine.alerts.routing import AlertRouter
from chalicelib.engine.execution.placeholder_values import get_job_health
from chalicelib.engine.job_calendars import load_job_calendars
from chalicelib.engine.runtime import Runtime
from chalicelib.engine.unit_of_work import UnitOfWork, commit_units
from chalicelib.ports.store import KeyRange
from chalicelib.store import keys
from chalicelib.store.repository import Repository

_MAX_EXAMINED_RUNS = 200


def schedule_deadline_check(
    check: DeadlineCheck, job: Job, installation: InstallationSettings, after_time: datetime
) -> DeadlineCheck:
    late_after = job.definition.alert.late_after
    slot = job.build_slot_calculator(installation).get_next_slot(after_time) if late_after else None
    return check.copy_with(slot=slot, due_time=slot + late_after if slot and late_after else None)


def migrate_deadline_checks(runtime: Runtime, job_ids: Sequence[str]) -> None:
    """Reschedule the deadline checks of `job_ids` whose next slot became earlier through a time zone change."""
    checks = runtime.repository.get_many(keys.build_deadline_check_key, job_ids)
    jobs = runtime.repository.get_many(keys.build_job_key, checks)
    installation = runtime.repository.get_installation()
    units = []
    for job_id, check in checks.items():
        rescheduled = schedule_deadline_check(
            check, jobs[job_id], installation, installation.zone_periods[-1].start_time
        )
        if check.slot and rescheduled.slot and rescheduled.slot < check.slot:
            units.append(UnitOfWork().save(rescheduled))
    commit_units(runtime, units)


def check_deadlines(runtime: Runtime, job_ids: Sequence[str]) -> list[str]:
    now = runtime.clock.now()
    checks = [
        check
        for check in runtime.repository.get_many(keys.build_deadline_check_key, job_ids).values()
        if check.due_time and check.due_time <= now
    ]
    jobs = runtime.repository.get_many(keys.build_job_key, (check.job_id for check in checks))
    installation = runtime.repository.get_installation()
    router = AlertRouter(runtime, installation, now)
    commit_units(
        runtime, [_check_deadline(runtime, check, jobs[check.job_id], installation, router, now) for check in checks]
    )
    return list(jobs)


def _check_deadline(
    runtime: Runtime,
    check: DeadlineCheck,
    job: Job,
    installation: InstallationSettings,
    router: AlertRouter,
    now: datetime,
) -> UnitOfWork:
    late_after = job.definition.alert.late_after
    if check.slot is None or late_after is None:
        return UnitOfWork().save(check.copy_with(slot=None, due_time=None))
    # After an outage only the latest overdue slot matters, and after a time zone change there may be none.
    overdue_slots = job.build_slot_calculator(installation).get_latest_slots(
        check.slot - ONE_MICROSECOND, now - late_after, 1
    )
    unit = UnitOfWork().save(schedule_deadline_check(check, job, installation, now - late_after))
    health = get_job_health(runtime, job)
    if (
        not overdue_slots
        or health.alert_sent
        or _is_slot_resolved(runtime.repository, job, installation, overdue_slots[0])
    ):
        return unit
    reason = ReasonCode.LATE.create_reason(
        f"It has not succeeded within {format_duration(late_after)} of {format_instant(overdue_slots[0])}."
    )
    unit.save(create_audit_item(SYSTEM_ACTOR, "job.late", now, job=job, reason=reason))
    health = health.copy_with(failure_count=max(health.failure_count, 1), alert_sent=True)
    return unit.merge(router.announce_event(EventType.LATE, job, reason, health))


def _is_slot_resolved(repository: Repository, job: Job, installation: InstallationSettings, slot: datetime) -> bool:
    """Return whether a run for `slot` or a later slot succeeded, or a calendar or a user cancelled `slot`."""
    calendars = load_job_calendars(repository, [job]).get_calendars(job)
    # After an outage, an excluded slot has no run of its own.
    if check_calendars(calendars, slot, job.get_time_zone(installation)):
        return True
    runs = islice(
        repository.query_collection(
            keys.get_run_collection(job.id), KeyRange(ids.format_timestamp(slot), keys.MAX_KEY_SUFFIX, page_size=8)
        ),
        _MAX_EXAMINED_RUNS,
    )
    return any(
        (run.is_production_success and run.scheduled_time >= slot)
        or (
            run.scheduled_time == slot and run.reason and run.reason.code in {ReasonCode.CALENDAR, ReasonCode.CANCELLED}
        )
        for run in runs
    )
