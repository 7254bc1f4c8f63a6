"""Builds the API representation of a job."""

from collections.abc import Sequence
from datetime import datetime
from itertools import islice
from typing import Annotated, NamedTuple

from pydantic import Field

from chalicelib.domain.common.model import Model, parse_enum_by_value
from chalicelib.domain.jobs.definition import Definition
from chalicelib.domain.jobs.job import Job, JobState
from chalicelib.domain.resources.settings import InstallationSettings
from chalicelib.domain.runs.reasons import Reason, ReasonCode
from chalicelib.domain.runs.run import Run
from chalicelib.domain.runs.states import RunState
from chalicelib.domain.security.run_visibility import get_visible_reason
from chalicelib.domain.security.users import User
from chalicelib.engine.alerts.routing import has_mail_sender, list_alert_addresses
from chalicelib.engine.execution.output_redaction import OutputMasks
from chalicelib.engine.job_calendars import JobCalendars, load_job_calendars
from chalicelib.engine.runtime import Runtime
from chalicelib.ports.store import KeyRange
from chalicelib.services.common.revisions import RevisionedView
from chalicelib.store import keys

_RECENT_RUN_COUNT = 10
_CLAIMED_AHEAD_COUNT = 3
"""The number of runs that may be claimed before their scheduled time."""


class PauseReason(Reason):
    by: str
    time: datetime


class LastAttempt(Model):
    run_id: str
    state: RunState
    start_time: datetime | None
    end_time: datetime | None
    reason: Reason | None


class RecentRun(Model):
    run_id: str
    state: RunState
    scheduled_time: datetime


class JobView(RevisionedView, Definition):
    id: str
    kind: str
    state: JobState
    pause_reason: PauseReason | None
    author: str
    create_time: datetime
    update_time: datetime
    updated_by: str
    next_run_time: datetime | None
    schedule_description: str
    last_attempt: LastAttempt | None
    recent_runs: list[RecentRun] = Field(description=f"Up to {_RECENT_RUN_COUNT}, newest first.")
    failing: bool


class AutoPauseView(Model):
    job: str | None = Field(description="Null for a job that the caller may not view.")
    author: str | None
    code: Annotated[ReasonCode, parse_enum_by_value(ReasonCode)]


class UpdatedJobView(JobView):
    switches_off: list[AutoPauseView]
    dropped_credentials: list[str] = Field(
        description="The fields of the credentials that someone else typed. Runs fail until they are set again."
    )
    dropped_headers: list[str] = Field(description="The names of the headers among `droppedCredentials`.")


class _JobStatus(NamedTuple):
    state: JobState
    recent_runs: list[Run]
    is_failing: bool


def load_job_view(runtime: Runtime, job: Job) -> JobView:
    return load_job_views(runtime, [job])[0]


def load_job_views(runtime: Runtime, jobs: Sequence[Job]) -> list[JobView]:
    repository, now = runtime.repository, runtime.clock.now()
    installation = repository.get_installation()
    cursors = repository.get_many(keys.build_cursor_key, (job.id for job in jobs))
    health_records = repository.get_many(keys.build_health_key, (job.id for job in jobs))
    authors = repository.get_many(keys.build_user_key, (job.author.id for job in jobs))
    calendars = load_job_calendars(repository, jobs)
    newest_first = KeyRange(
        "", keys.MAX_KEY_SUFFIX, descending=True, page_size=_RECENT_RUN_COUNT + _CLAIMED_AHEAD_COUNT
    )
    histories = repository.query_collections([keys.get_run_collection(job.id) for job in jobs], newest_first)
    views = []
    for job, history in zip(jobs, histories, strict=True):
        latest_runs = islice((run for run in history if not run.is_upcoming(now)), _RECENT_RUN_COUNT)
        status = _JobStatus(
            state=job.get_state(cursors[job.id], installation, now),
            recent_runs=[run for run in latest_runs if run.is_in_history(now, installation.history_retention)],
            is_failing=job.id in health_records and health_records[job.id].is_failing,
        )
        views.append(_build_view(runtime, job, authors.get(job.author.id), installation, calendars, status))
    return views


def build_new_job_view(runtime: Runtime, job: Job, author: User, installation: InstallationSettings) -> JobView:
    """Return the view of a newly created `job`, which has no history to read."""
    calendars = load_job_calendars(runtime.repository, [job])
    status = _JobStatus(JobState.PAUSED if job.pause else JobState.ENABLED, recent_runs=[], is_failing=False)
    return _build_view(runtime, job, author, installation, calendars, status)


def _build_view(
    runtime: Runtime,
    job: Job,
    author: User | None,
    installation: InstallationSettings,
    calendars: JobCalendars,
    status: _JobStatus,
) -> JobView:
    state, recent_runs, is_failing = status
    return JobView.from_model(
        _build_public_definition(runtime, job, author, installation),
        id=job.id,
        kind=job.kind,
        state=state,
        pause_reason=_build_pause_reason(job),
        author=job.author.name,
        revision=job.revision,
        create_time=job.create_time,
        update_time=job.update_time,
        updated_by=job.updated_by.name,
        next_run_time=_get_next_start_time(job, installation, calendars, runtime.clock.now())
        if state is JobState.ENABLED
        else None,
        schedule_description=job.definition.describe_schedule(),
        last_attempt=_build_last_attempt(runtime, job, recent_runs[0]) if recent_runs else None,
        recent_runs=[
            RecentRun(run_id=run.id, state=run.state, scheduled_time=run.scheduled_time) for run in recent_runs
        ],
        failing=is_failing,
    )


def _build_public_definition(
    runtime: Runtime, job: Job, author: User | None, installation: InstallationSettings
) -> Definition:
    emails = list_alert_addresses(job, author, has_default_sender=has_mail_sender(runtime, installation))
    return job.definition.mask_credentials().copy_with(alert=job.definition.alert.copy_with(emails=emails))


def _get_next_start_time(
    job: Job, installation: InstallationSettings, calendars: JobCalendars, now: datetime
) -> datetime | None:
    exclusions = calendars.get_exclusions(job, installation)
    delay = job.definition.get_jitter_delay(job.jitter_seed)
    slot = exclusions.find_included_slot(job.build_slot_calculator(installation), now - delay)
    return slot + delay if slot else None


def _build_pause_reason(job: Job) -> PauseReason | None:
    return PauseReason(**dict(job.pause.reason), by=job.pause.by.name, time=job.pause.time) if job.pause else None


def _build_last_attempt(runtime: Runtime, job: Job, run: Run) -> LastAttempt:
    run = OutputMasks(runtime.repository, is_admin=False).mask_run_reason(job, run)
    reason = get_visible_reason(None, run, run.reason)
    return LastAttempt(run_id=run.id, state=run.state, start_time=run.start_time, end_time=run.end_time, reason=reason)
