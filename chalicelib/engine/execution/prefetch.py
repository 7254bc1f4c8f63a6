"""Prefetches all records that a start depends on. They are read before the slot and verified after the start."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from chalicelib.access.run_authorization import AuthorizationResult, authorize_runs
from chalicelib.domain.alerts.health import JobHealth
from chalicelib.domain.common.model import Record
from chalicelib.domain.jobs.job import Job
from chalicelib.domain.jobs.placeholders import PLACEHOLDER_START_PATTERN
from chalicelib.domain.resources.connections import Connection
from chalicelib.domain.resources.settings import InstallationSettings
from chalicelib.domain.runs import start_rules
from chalicelib.domain.runs.run import SIMPLE_START_FIELDS, Run
from chalicelib.domain.runs.stale_runs import is_possibly_missed
from chalicelib.domain.runs.start_rules import ReconcileSlots, StartBlocker
from chalicelib.domain.runs.task_pools import TaskPool
from chalicelib.domain.schedules.calendars import Calendar
from chalicelib.engine.concurrency.backlog_ordering import find_blocked_run_ids
from chalicelib.engine.concurrency.connection_permits import get_connection_name
from chalicelib.engine.concurrency.job_locks import ConcurrencyController, ConcurrencyDecision
from chalicelib.engine.concurrency.task_permits import get_task_pool
from chalicelib.engine.execution.attempt_executor import prepare_attempt
from chalicelib.engine.execution.placeholder_values import build_placeholder_values, get_job_health
from chalicelib.engine.execution.secret_resolution import MissingSecretError, resolve_connection
from chalicelib.engine.job_calendars import load_job_calendars
from chalicelib.engine.runtime import Limits, Runtime
from chalicelib.engine.scheduling.schedule_state import find_schedule_blocker
from chalicelib.ports.store import VersionCheck
from chalicelib.ports.vault import VaultUnavailableError
from chalicelib.store import keys
from chalicelib.store.record_mapping import build_version_check
from chalicelib.store.write_templates import WriteTemplate
from chalicelib.targets.call_context import CallContext, PreparedCall

log = logging.getLogger(__name__)

_PRECHECK_WINDOW = timedelta(minutes=1)
"""The period after the due time for which blockers are checked in advance. It exceeds the duration of a burst."""

_BASE_RUN_BYTES = 8600


@dataclass(frozen=True, slots=True)
class StartCandidate:
    run: Run
    job: Job
    installation: InstallationSettings
    schedule_blocker: StartBlocker | None
    blocker: StartBlocker | None
    """Any blocker other than `schedule_blocker` that does not depend on the current time."""
    call_context: CallContext | None
    """The input for preparing the call. It is None for a multi-step target, or if the run is blocked."""
    concurrency: ConcurrencyDecision
    read_set: list[VersionCheck]
    target_size: int


def prefetch_candidates(
    runtime: Runtime, run_ids: Sequence[str], *, prepare_calls: bool = True
) -> list[StartCandidate]:
    """Return a candidate for each startable run in `run_ids`, oldest slot first.

    Runs in other states are omitted, which discards duplicate messages. With `prepare_calls` false no secret is read,
    and the candidates can be rejected or deferred but not started.
    """
    repository = runtime.repository
    # Runs are read before their jobs, so a claim that follows a job edit invalidates the run version read here.
    stored_runs = [run for run in repository.get_many(keys.build_run_key, run_ids).values() if run.is_startable]
    if not stored_runs:
        return []
    jobs = repository.get_many(keys.build_job_key, (run.job_id for run in stored_runs))
    installation = repository.get_installation()
    stored_runs.sort(key=lambda run: run.scheduled_time)
    run_job_pairs = [
        (run.adopt_job_revision(jobs[run.job_id]), run.apply_snapshot(jobs[run.job_id])) for run in stored_runs
    ]
    builder = _CandidateBuilder(runtime, installation, run_job_pairs, prepare_calls=prepare_calls)
    authorizations = authorize_runs(repository, run_job_pairs, installation)
    candidates = []
    for stored_run, (run, job), authorization in zip(stored_runs, run_job_pairs, authorizations, strict=True):
        try:
            candidates.append(builder.build_candidate(stored_run, run, job, authorization))
        except VaultUnavailableError as error:
            # This is better than failing the run's only attempt.
            log.warning("Run stays queued because the vault is unavailable: %s", error)
    return candidates


class _CandidateBuilder:
    """Reads the locks, calendars and backlogs of one batch together, and builds the batch's candidates from them."""

    def __init__(
        self,
        runtime: Runtime,
        installation: InstallationSettings,
        run_job_pairs: Sequence[tuple[Run, Job]],
        *,
        prepare_calls: bool,
    ) -> None:
        self._runtime, self._installation, self._prepare_calls = runtime, installation, prepare_calls
        now = runtime.clock.now()
        self._controller = ConcurrencyController(runtime.repository, runtime.limits, run_job_pairs, now)
        self._calendars = load_job_calendars(runtime.repository, (job for _, job in run_job_pairs))
        self._backlogged_ids = find_blocked_run_ids(
            runtime.repository, (run for run, job in run_job_pairs if start_rules.is_backlog_candidate(run, job, now))
        )
        self._settings_check = build_version_check(installation)
        self._shared_checks: dict[VersionCheck, VersionCheck] = {}

    def build_candidate(
        self, stored_run: Run, run: Run, job: Job, authorization: AuthorizationResult
    ) -> StartCandidate:
        """Return the candidate for `run`, which is `stored_run` with the current revision of `job`."""
        runtime, installation, target = self._runtime, self._installation, job.definition.target
        calendars = self._select_calendars(run, job)
        connection = authorization.resources.connections.get(get_connection_name(job))

        schedule_blocker = find_schedule_blocker(
            runtime.repository, stored_run, job, job.build_slot_calculator(installation)
        )
        blocker = self._find_blocker(run, job, calendars, authorization)
        # A blocked run must not take a lock or permit from the other runs of the batch.
        concurrency = (
            ConcurrencyDecision()
            if schedule_blocker or blocker
            else self._controller.decide_start(run, job, connection)
        )
        blocker = blocker or concurrency.blocker

        target_json, call_context, health = target.model_dump_json(), None, None
        if self._prepare_calls and not (target.has_steps or schedule_blocker or blocker):
            call_context, health = self._load_call_context(run, job, connection, target_json, authorization)

        pool, tracks_last_success = get_task_pool(runtime.limits, job), target.has_steps or health is not None
        return StartCandidate(
            run=_add_completion_fields(run, job, connection, pool, tracks_last_success=tracks_last_success),
            job=job,
            installation=installation,
            schedule_blocker=schedule_blocker,
            blocker=blocker,
            call_context=call_context,
            concurrency=concurrency,
            read_set=self._build_read_set([*authorization.read_set, *calendars, health]),
            target_size=len(target_json),
        )

    def _select_calendars(self, run: Run, job: Job) -> list[Calendar]:
        """Return the calendars that can skip `run`. They apply only to the first attempt of a slot."""
        return self._calendars.get_calendars(job) if run.is_scheduled and not run.attempts else []

    def _find_blocker(
        self, run: Run, job: Job, calendars: list[Calendar], authorization: AuthorizationResult
    ) -> StartBlocker | None:
        return (
            start_rules.check_calendars(calendars, run.scheduled_time, job.get_time_zone(self._installation))
            or authorization.blocker
            or (start_rules.DEFER_FOR_BACKLOG if run.id in self._backlogged_ids else None)
        )

    def _load_call_context(
        self, run: Run, job: Job, connection: Connection | None, target_json: str, authorization: AuthorizationResult
    ) -> tuple[CallContext, JobHealth | None]:
        """Return the input of the run's call, and the job's health if `target_json` has placeholders.

        Each success of such a job rewrites its health, so the placeholder values depend on that record's version.
        """
        runtime, installation = self._runtime, self._installation
        try:
            connections = {connection.spec.name: resolve_connection(runtime, connection)} if connection else {}
            setup_failure = None
        except MissingSecretError as error:
            # If the secret was only replaced, the `read_set` check rolls back the start.
            connections, setup_failure = {}, error.reason
        health = get_job_health(runtime, job) if PLACEHOLDER_START_PATTERN.search(target_json) else None
        call_context = CallContext(
            run,
            job,
            installation,
            authorization.is_admin,
            connections,
            build_placeholder_values(runtime, run, job, health, installation) if health else None,
            runtime.clock,
            runtime.http_client,
            runtime.aws_client,
            setup_failure,
        )
        return call_context, health

    def _build_read_set(self, records: Iterable[Record | None]) -> list[VersionCheck]:
        """Return the version checks of the settings and `records`. Equal checks share one object, to save memory."""
        checks = map(build_version_check, filter(None, records))
        return [self._settings_check, *(self._shared_checks.setdefault(check, check) for check in checks)]


def _add_completion_fields(
    run: Run, job: Job, connection: Connection | None, pool: TaskPool | None, *, tracks_last_success: bool
) -> Run:
    """Return `run` with `held_lock_ids`, `secret_fingerprints` and `tracks_last_success` set.

    Completing an ordinary run then requires no read of its job or connection.
    """
    permit_scopes = [connection.id] if connection and connection.spec.max_concurrency else []
    if pool:
        permit_scopes.append(pool.value)
    held_lock_ids = [job.id, *permit_scopes] if job.definition.only_one_instance else permit_scopes
    if job.definition.async_ or run.secret_fingerprints:
        run = run.copy_with(
            secret_fingerprints=job.compute_secret_fingerprints([connection] if connection else []) or None
        )
    return (
        run.copy_with(held_lock_ids=held_lock_ids or None, tracks_last_success=tracks_last_success or None)
        if held_lock_ids or tracks_last_success
        else run
    )


def find_start_blocker(limits: Limits, candidate: StartCandidate, now: datetime) -> StartBlocker | None:
    if is_possibly_missed(candidate.run, now):
        # This takes precedence over other blockers, because a `MISSED` run may already count the slot.
        return ReconcileSlots()
    lateness_blocker = start_rules.check_deadlines(candidate.run, candidate.job, now, limits.queue_timeout)
    return candidate.schedule_blocker or lateness_blocker or candidate.blocker


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class PreparedRun:
    candidate: StartCandidate
    due_time: datetime
    unblocked_until: datetime | None
    """A time for which `find_start_blocker` returned None, or None if it found a blocker.

    Time-based blockers never clear, so `can_start` skips that check up to this time.
    """
    write_template: WriteTemplate[Run] | None
    call: PreparedCall | None
    size_bytes: int
    """The approximate memory that this prepared run uses."""

    @classmethod
    def from_candidate(cls, limits: Limits, candidate: StartCandidate) -> PreparedRun:
        run, precheck_time = candidate.run, candidate.run.due_time + _PRECHECK_WINDOW
        call = prepare_attempt(candidate.call_context) if candidate.call_context else None
        return cls(
            candidate,
            run.due_time,
            unblocked_until=None if find_start_blocker(limits, candidate, precheck_time) else precheck_time,
            write_template=WriteTemplate.from_record(run, SIMPLE_START_FIELDS)
            if run.has_simple_start(candidate.job)
            else None,
            call=call,
            size_bytes=_BASE_RUN_BYTES + candidate.target_size + (call.size_bytes if call else 0),
        )

    @property
    def id(self) -> str:
        return self.candidate.run.id

    def can_start(self, limits: Limits, now: datetime) -> bool:
        is_prechecked = self.unblocked_until is not None and now <= self.unblocked_until
        return self.due_time <= now and (is_prechecked or not find_start_blocker(limits, self.candidate, now))


class PrefetchedBatch(NamedTuple):
    runs_by_time: dict[datetime, list[PreparedRun]]
    job_ids: list[str]
    unread_ids: list[str]

    @property
    def size_bytes(self) -> int:
        run_bytes = sum(
            prepared_run.size_bytes for prepared_runs in self.runs_by_time.values() for prepared_run in prepared_runs
        )
        return run_bytes + len(self.job_ids) * _BASE_RUN_BYTES

    def is_due_after(self, now: datetime) -> bool:
        return min(self.runs_by_time, default=now) > now
