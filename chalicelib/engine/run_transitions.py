"""Builds the writes and messages that accompany a run's state transition."""

from collections.abc import Callable, Sequence
from datetime import datetime

from chalicelib.domain.alerts.health import EventType, JobHealth
from chalicelib.domain.common import ids
from chalicelib.domain.jobs.audit import create_audit_item
from chalicelib.domain.runs.run import CLAIM_LOOKAHEAD, Run
from chalicelib.domain.runs.states import RunState
from chalicelib.domain.security.users import SYSTEM_ACTOR
from chalicelib.engine.alerts.routing import AlertRouter, is_auto_paused
from chalicelib.engine.concurrency.backlog_ordering import build_successor_messages
from chalicelib.engine.conflict_retries import CONFLICT, Conflict, retry_on_conflict
from chalicelib.engine.runtime import Runtime
from chalicelib.engine.unit_of_work import UnitOfWork, commit_units
from chalicelib.ports.queue import QueueMessage
from chalicelib.ports.store import WriteOutcome
from chalicelib.store import keys
from chalicelib.store.repository import Repository


def build_transition_units(runtime: Runtime, runs: Sequence[Run], now: datetime) -> list[UnitOfWork]:
    """Return one unit of work for each of `runs`. Every state transition except a start is written through here."""
    ended_runs = [run for run in runs if run.has_ended and run.expire_time is None]
    units = (
        dict(zip((run.id for run in ended_runs), _build_ending_units(runtime, ended_runs, now), strict=True))
        if ended_runs
        else {}
    )
    return [_add_notifications(units.get(run.id) or UnitOfWork().save(run), run, now) for run in runs]


def update_runs_with_retry(runtime: Runtime, runs: Sequence[Run], update: Callable[[Run], Run | None]) -> list[Run]:
    """Store `update(run)` for each of `runs`, and retry on the latest state after a conflict.

    If `update` returns None, the run is not written. Return the runs whose update was not confirmed.
    """

    def write_updates() -> Conflict | None:
        nonlocal runs
        updates = [(run, updated_run) for run in runs if (updated_run := update(run))]
        outcomes = commit_units(
            runtime, build_transition_units(runtime, [updated_run for _, updated_run in updates], runtime.clock.now())
        )
        runs = [
            run for (run, _), outcome in zip(updates, outcomes, strict=True) if outcome is not WriteOutcome.COMMITTED
        ]
        if not runs or WriteOutcome.UNKNOWN in outcomes:
            return None
        runs = list(runtime.repository.get_many(keys.build_run_key, (run.id for run in runs)).values())
        return CONFLICT

    retry_on_conflict(write_updates)
    return list(runs)


def _build_ending_units(runtime: Runtime, runs: Sequence[Run], now: datetime) -> list[UnitOfWork]:
    installation = runtime.repository.get_installation()
    router = AlertRouter(runtime, installation, now)
    healths = runtime.repository.get_many(keys.build_health_key, (run.job_id for run in runs))
    expire_time = now + installation.history_retention
    successor_messages = build_successor_messages(runtime.repository, runs, now)
    units = []
    for run in runs:
        unit = UnitOfWork(messages=successor_messages.get(run.id, []), ended_runs=[run]).save(
            run.copy_with(expire_time=expire_time)
        )
        health = healths.get(run.job_id)
        if health or run.tracks_last_success or run.state is not RunState.SUCCEEDED:
            unit.merge(_build_health_unit(runtime.repository, router, health or JobHealth(job_id=run.job_id), run, now))
        units.append(unit)
    return units


def _build_health_unit(
    repository: Repository, router: AlertRouter, health: JobHealth, run: Run, now: datetime
) -> UnitOfWork:
    """Return the health update and alerts for `run`.

    Of two concurrent failures only one commits, so one alert is sent.
    """
    if not health.is_changed_by(run):
        return UnitOfWork()
    job = repository.get_required(keys.build_job_key(run.job_id))
    if job.is_deleted:
        return UnitOfWork()  # The deletion resolved the job's alerts, and no recovery could follow a new alert.
    updated_health, event = health.record_run(run, job.definition.alert)
    if event is EventType.RECOVERED and is_auto_paused(job):
        event = None  # The recovery is announced when the auto-pause ends.
    unit = router.announce_event(event, job, run, updated_health) if event else UnitOfWork().save(updated_health)
    if updated_health.is_failing != health.is_failing:
        action = "job.broke" if updated_health.is_failing else "job.recovered"
        unit.save(create_audit_item(SYSTEM_ACTOR, action, now, job=job, subject=run.id, reason=run.reason))
    return unit


def _add_notifications(unit: UnitOfWork, run: Run, now: datetime) -> UnitOfWork:
    """Add to `unit` the messages and releases for everything that waits for the new state of `run`."""
    if run.state is RunState.RETRYING and run.due_time - now <= CLAIM_LOOKAHEAD:
        unit.messages.append(QueueMessage(run.id, run.due_time))
    if run.is_stopping and run.is_poll_due(now):
        unit.messages.append(QueueMessage(ids.build_advance_message_id(run.id), now))
    if run.has_ended and (owner_message_id := ids.build_advance_message_id(run.parent) if run.parent else run.backfill):
        unit.messages.append(QueueMessage(owner_message_id, now))
    if run.held_lock_ids and run.state not in {RunState.QUEUED, RunState.RUNNING}:
        unit.released_scopes += run.held_lock_ids
    return unit
