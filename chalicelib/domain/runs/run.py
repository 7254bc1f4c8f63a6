"""The run record, its sub-states and its state transitions.

A sub-state is not stored. Each is a predicate on `state` and a few other fields, and docs/design.md has their table.
"""

from datetime import datetime, timedelta
from typing import Self

from pydantic import Field

from chalicelib.domain.common import ids
from chalicelib.domain.common.model import Model, Record
from chalicelib.domain.jobs.job import Job
from chalicelib.domain.runs.attempts import Attempt, AttemptResult
from chalicelib.domain.runs.concurrency import ConnectionPermit
from chalicelib.domain.runs.reasons import Reason, ReasonCode
from chalicelib.domain.runs.states import OPEN_STATES, STARTABLE_STATES, AttemptOutcome, RunState, Trigger
from chalicelib.domain.runs.step_progress import DefinitionSnapshot, StepProgress
from chalicelib.domain.runs.task_pools import TaskPool
from chalicelib.domain.security.users import Actor

CLAIM_LOOKAHEAD = timedelta(seconds=120)
"""How far ahead slots are claimed and retries are sent.

It spans two ticks on AWS, which fire anywhere in their minute.
"""

RESEND_TIMEOUT = timedelta(seconds=30)
"""How long after its due time a message is considered lost."""

MISFIRE_THRESHOLD = timedelta(minutes=3)
"""A slot that no tick or worker observed within this time is missed."""

SIMPLE_START_FIELDS = {"state", "attempts", "lease"}


class MissedSlots(Model):
    count: int
    first: datetime
    last: datetime


class Run(Record):
    id: str
    job: str
    job_revision: int
    trigger: Trigger
    run_as: Actor
    scheduled_time: datetime
    state: RunState = RunState.QUEUED
    attempts: list[Attempt] = Field(default_factory=list)
    end_time: datetime | None = None
    reason: Reason | None = None
    rerun_of: str | None = None
    resumed_by: str | None = None
    """The id of the run that continued this one from its failed step. A run is resumed at most once."""
    missed: MissedSlots | None = None
    """The slots of an outage that this run represents. If a calendar excludes them, the run is `SKIPPED`."""
    approved_revisions: dict[str, int] | None = Field(default=None, alias="approved")
    """The revision that `run_as` approved of each member job, by job id."""
    parent: str | None = None
    backfill: str | None = None
    development: bool | None = None
    jitter_seconds: int | None = Field(default=None, alias="delay")
    """The delay that the job's `jitter` adds to `scheduled_time`."""
    snapshot: DefinitionSnapshot | None = Field(default=None, alias="pin")
    progress: StepProgress | None = None
    stop_reason: Reason | None = Field(default=None, alias="stopping")
    """Why the run's task or cells are being stopped. The run stays `RUNNING` until they have stopped."""
    log_task_ids: list[str] | None = Field(default=None, alias="logs")
    """The ids of the tasks that produced a log."""
    held_lock_ids: list[str] | None = Field(default=None, alias="holds")
    """The ids of the jobs, connections and task pools whose waiters are notified when the run releases them."""
    awaited_pool: TaskPool | None = None
    """The pool for whose permit the run is waiting."""
    tracks_last_success: bool | None = Field(default=None, alias="remembers")
    """Whether the job's health record must store this run's success, so that it outlasts the history's retention."""
    secret_fingerprints: list[str] | None = Field(default=None, alias="given")
    """A fingerprint of each secret that an `async` call sent, by which the callback detects that one was replaced."""
    postponed_to: datetime | None = None
    last_resend_time: datetime | None = Field(default=None, alias="resent")
    """When the run was last resent as overdue, or observed running during an outage.

    It can then be late, but not missed.
    """
    lease: datetime | None = None
    """When the worker's lease on the current attempt expires."""
    next_check_time: datetime | None = Field(default=None, alias="wake")
    """When the tick must next check the run, to send a retry or time out a callback. None means on every tick."""
    expire_time: datetime | None = None

    @classmethod
    def from_slot(cls, job: Job, slot: datetime) -> Run:
        delay = job.jitter_delay
        return cls(
            id=ids.build_slot_run_id(job.id, slot),
            job=job.name,
            job_revision=job.revision,
            trigger=Trigger.SCHEDULE,
            run_as=job.author,
            scheduled_time=slot,
            jitter_seconds=int(delay.total_seconds()) or None,
            next_check_time=slot + delay + RESEND_TIMEOUT if delay else None,
        )

    @property
    def job_id(self) -> str:
        return self.id[:16]

    @property
    def history_sort_key(self) -> str:
        """The run's sort key in its job's history: the slot, or the time of the request."""
        return self.id[17:]

    @property
    def is_scheduled(self) -> bool:
        return self.trigger is Trigger.SCHEDULE or self.trigger is Trigger.CATCH_UP

    @property
    def is_inline(self) -> bool:
        """Whether the run is a cell whose target is defined in its group.

        It runs as the group's job, with its own definition.
        """
        return ids.is_cell_id(self.id)

    @property
    def planned_time(self) -> datetime:
        return (
            self.scheduled_time + timedelta(seconds=self.jitter_seconds) if self.jitter_seconds else self.scheduled_time
        )

    @property
    def due_time(self) -> datetime:
        """The earliest start of the next attempt, and the start of the queue timeout."""
        return self.postponed_to or self.planned_time

    @property
    def start_time(self) -> datetime | None:
        return self.attempts[0].start_time if self.attempts else None

    @property
    def is_startable(self) -> bool:
        """Whether the run is waiting for its first attempt or for a retry."""
        return self.state in STARTABLE_STATES

    @property
    def has_ended(self) -> bool:
        return self.state not in OPEN_STATES

    @property
    def is_unobserved(self) -> bool:
        """Whether the run of a slot is `QUEUED` and has been neither resent nor postponed since its claim."""
        return self.state is RunState.QUEUED and self.is_scheduled and not (self.last_resend_time or self.postponed_to)

    @property
    def is_production_success(self) -> bool:
        return self.state is RunState.SUCCEEDED and not self.development

    @property
    def is_watermark(self) -> bool:
        """Whether the run's success advances the job's `lastSuccess`."""
        return self.is_production_success and not (self.rerun_of or self.backfill)

    @property
    def is_calling(self) -> bool:
        """Whether a worker has leased the run to make its HTTP or AWS call."""
        return self.state is RunState.RUNNING and self.progress is None and self.lease is not None

    @property
    def is_awaiting_callback(self) -> bool:
        """Whether an `async` target has accepted the call. `next_check_time` is then the callback's timeout."""
        return self.state is RunState.RUNNING and self.progress is None and self.lease is None

    @property
    def is_running_steps(self) -> bool:
        """Whether the attempt executes tasks or cells, which any worker may advance."""
        return self.state is RunState.RUNNING and self.progress is not None

    @property
    def is_stopping(self) -> bool:
        """Whether the run's task or cells are being stopped."""
        return self.stop_reason is not None

    @property
    def is_awaiting_lease_release(self) -> bool:
        """Whether the run was cancelled during a call, and its worker has not yet reported that it has stopped."""
        return self.state is RunState.CANCELLED and self.lease is not None

    @property
    def is_deferred(self) -> bool:
        """Whether a worker made the run wait for a lock, a permit or an earlier slot."""
        return self.is_startable and self.reason is not None and self.reason.code is ReasonCode.WAITING

    @property
    def is_waiting_for_capacity(self) -> bool:
        return bool(self.awaited_pool or (self.is_running_steps and self.progress and self.progress.wait_start_time))

    def is_launch_leased(self, now: datetime) -> bool:
        """Return True if a worker is launching the step's task, or the retry of a rejected launch is not due."""
        return self.progress is not None and self.progress.task is not None and self._is_leased(now)

    def _is_leased(self, now: datetime) -> bool:
        return self.lease is not None and self.lease > now

    def is_poll_due(self, now: datetime) -> bool:
        """Return True if the run's task or cells must be polled."""
        return self.is_running_steps and self.next_check_time is not None and self.next_check_time <= now

    def is_poll_scheduled(self, now: datetime) -> bool:
        """Return True if the run's task or cells will be polled at a time after `now`."""
        return self.is_running_steps and self.next_check_time is not None and self.next_check_time > now

    def is_resend_due(self, now: datetime) -> bool:
        """Return True if the tick must send the run's message, which is presumed lost or belongs to a near retry."""
        return self.is_startable and now >= (
            self.next_check_time or (self.last_resend_time or self.due_time) + RESEND_TIMEOUT
        )

    def is_missed(self, now: datetime) -> bool:
        """Return True if the run is unobserved for longer than `MISFIRE_THRESHOLD`.

        Read `now` after the run. With a time from before a process freeze, a slot that was counted as missed and then
        claimed again would appear merely late.
        """
        return self.is_unobserved and now - self.planned_time > MISFIRE_THRESHOLD

    def is_in_history(self, now: datetime, retention: timedelta) -> bool:
        if self.end_time and self.expire_time:
            return now < min(self.expire_time, self.end_time + retention)
        return not self.is_upcoming(now)

    def is_upcoming(self, now: datetime) -> bool:
        return self.is_unobserved and self.scheduled_time > now

    def is_active(self, now: datetime) -> bool:
        """Return True if the run is open or leased.

        A cancelled run holds its job's lock until its worker releases the lease.
        """
        return not self.has_ended or self._is_leased(now)

    def is_abandoned(self, now: datetime, queue_timeout: timedelta) -> bool:
        """Return True if the run is open but its lease, callback timeout or `queue_timeout` has expired."""
        if self.state is RunState.RUNNING:
            return not self.is_running_steps and now > (self.lease or self.next_check_time or now)
        if not self.is_startable or self.awaited_pool:
            return False
        # A deferred run's timeout counts only the time during which a tick has been resending it: see `record_resend`.
        return ((self.last_resend_time or now) if self.is_deferred else now) - self.due_time > queue_timeout

    def is_on_attempt(self, attempt_number: int) -> bool:
        return self.state is RunState.RUNNING and len(self.attempts) == attempt_number

    def is_attempt_active(self, attempt: int, now: datetime) -> bool:
        return len(self.attempts) == attempt and not self.is_startable and self.is_active(now)

    def has_permit(self, permit: ConnectionPermit, now: datetime) -> bool:
        """Return whether the attempt that `permit` names, and its step if it names one, is in progress."""
        is_on_step = permit.step is None or (self.progress is not None and self.progress.step == permit.step)
        return is_on_step and self.is_attempt_active(permit.attempt, now)

    def adopt_job_revision(self, job: Job) -> Self:
        """Return the run with the current revision and author of `job`.

        A slot runs the job as it is at its first start.
        """
        if not self.is_scheduled or self.attempts or (self.job_revision == job.revision and not job.approved_revisions):
            return self
        return self.copy_with(
            job=job.name,
            job_revision=job.revision,
            run_as=job.author,
            approved_revisions=job.approved_revisions or None,
        )

    def apply_snapshot(self, job: Job) -> Job:
        return (
            job.copy_with(definition=self.snapshot.definition, member_ids=self.snapshot.member_ids)
            if self.snapshot
            else job
        )

    def has_simple_start(self, job: Job) -> bool:
        """Return True if starting the run changes only `SIMPLE_START_FIELDS`, to the same values as for any other such
        run.
        """
        is_unmodified = not (self.attempts or self.reason or self.next_check_time) and self.job_revision == job.revision
        return is_unmodified and not job.definition.target.has_steps

    def start_attempt(self, job: Job, now: datetime, lease: datetime) -> Self:
        attempts = [*self.attempts, Attempt.from_start_time(now)]
        started_fields = {"state": RunState.RUNNING, "job_revision": job.revision, "attempts": attempts}
        cleared_fields = {"reason": None, "awaited_pool": None}
        target = job.definition.target
        if not target.has_steps:
            return self.copy_with(
                **started_fields,
                **cleared_fields,
                lease=lease,
                next_check_time=self.next_check_time and min(self.next_check_time, lease),
            )
        progress = self.progress.reset_for_retry() if self.progress else StepProgress()
        snapshot = (
            DefinitionSnapshot(definition=job.definition, member_ids=job.member_ids)
            if target.needs_snapshot
            else self.snapshot
        )
        return self.copy_with(
            **started_fields, **cleared_fields, progress=progress, snapshot=snapshot, next_check_time=lease
        )

    def finish_attempt(self, result: AttemptResult, job: Job, now: datetime) -> Self:
        last_attempt = self.attempts[-1].apply_result(result, now)
        attempts = [*self.attempts[:-1], last_attempt]
        if result.outcome is None:
            return self.copy_with(attempts=attempts, lease=None, next_check_time=now + job.definition.async_time_out)
        run = self._clear_step_state() if self.progress else self
        if retry_time := self._get_retry_time(result, job, now):
            check_time = (
                retry_time + RESEND_TIMEOUT if retry_time - now <= CLAIM_LOOKAHEAD else retry_time - CLAIM_LOOKAHEAD
            )
            retry_fields = {
                "postponed_to": retry_time,
                "next_check_time": check_time,
                "lease": None,
                "last_resend_time": None,
            }
            return run.copy_with(state=RunState.RETRYING, attempts=attempts, reason=result.reason, **retry_fields)
        state = RunState.SUCCEEDED if result.outcome is AttemptOutcome.SUCCEEDED else RunState.FAILED
        end_fields = {"end_time": last_attempt.end_time, "lease": None, "next_check_time": None}
        return run.copy_with(state=state, attempts=attempts, reason=result.reason, **end_fields)

    def _clear_step_state(self) -> Self:
        return self.copy_with(
            snapshot=self.snapshot if self.is_inline else None, stop_reason=None, lease=None, awaited_pool=None
        )

    def _get_retry_time(self, result: AttemptResult, job: Job, now: datetime) -> datetime | None:
        if not result.is_retryable:
            return None
        definition = job.definition
        # The retry time is never in the past. The queue timeout counts from it, and would fail a retry whose previous
        # attempt's end was observed late.
        end_time, earliest_time = self.attempts[-1].end_time or now, max(result.retry_time or now, now)
        retry_time = definition.retry_policy.get_retry_time(
            len(self.attempts), end_time, seed=self.id, not_before=earliest_time
        )
        return None if retry_time and self.is_scheduled and definition.is_window_closed(retry_time) else retry_time

    def record_progress(self, progress: StepProgress) -> Self:
        """Return the run with `progress` and without the lease on its task's launch."""
        return self.copy_with(progress=progress, lease=None)

    def lease_launch(self, progress: StepProgress, expire_time: datetime) -> Self:
        """Return the run with `progress`, whose task no other worker may launch before `expire_time`."""
        return self.copy_with(progress=progress, lease=expire_time, next_check_time=expire_time)

    def schedule_poll(self, poll_time: datetime) -> Self:
        return self.copy_with(next_check_time=poll_time)

    def renew_lease(self, expire_time: datetime) -> Self:
        return self.copy_with(lease=expire_time)

    def release_lease(self, result: AttemptResult) -> Self:
        """Record that the worker of a cancelled run has stopped. Keep the target's response if it arrived first."""
        last_attempt = self.attempts[-1].copy_with(status=result.status, output=result.output)
        return self.copy_with(attempts=[*self.attempts[:-1], last_attempt], lease=None)

    def add_held_lock(self, scope: str) -> Self | None:
        lock_ids = self.held_lock_ids or []
        return None if scope in lock_ids else self.copy_with(held_lock_ids=[*lock_ids, scope])

    def mark_postponed(self, now: datetime, reason: Reason | None = None, awaited_pool: TaskPool | None = None) -> Self:
        check_time = self.next_check_time and now + RESEND_TIMEOUT
        return self.copy_with(
            postponed_to=now, last_resend_time=now, reason=reason, awaited_pool=awaited_pool, next_check_time=check_time
        )

    def to_catch_up(self, now: datetime) -> Self:
        return self.mark_postponed(now).copy_with(trigger=Trigger.CATCH_UP)

    def record_resend(self, now: datetime) -> Self:
        """Record a resend. An outage of the tick restarts the queue timeout of a deferred run."""
        if self.is_deferred and now - (self.last_resend_time or now) > MISFIRE_THRESHOLD:
            return self.mark_postponed(now, self.reason, self.awaited_pool)
        return self.copy_with(
            last_resend_time=now, next_check_time=self.next_check_time and max(now, self.due_time) + RESEND_TIMEOUT
        )

    def mark_skipped(self, reason: Reason, now: datetime) -> Self:
        """Return the run as `SKIPPED`, or as `CANCELLED` if it has made an attempt and only its retries are dropped."""
        return self._mark_ended(RunState.CANCELLED if self.attempts else RunState.SKIPPED, reason, now)

    def mark_failed(self, reason: Reason, now: datetime) -> Self:
        return self._mark_ended(RunState.FAILED, reason, now)

    def request_cancellation(self, reason: Reason, now: datetime) -> Self | None:
        """Return the run as cancelled or stopping, or None if it has ended or is already stopping."""
        if self.has_ended or self.is_stopping:
            return None
        if self.is_running_steps:
            return self.request_stop(reason).schedule_poll(now)
        return self.mark_cancelled(reason, now)

    def request_stop(self, reason: Reason) -> Self:
        """Return the run as stopping. It stays `RUNNING` until its task or cells have stopped."""
        return self.copy_with(stop_reason=reason)

    def mark_cancelled(self, reason: Reason, now: datetime) -> Self:
        run = (self._clear_step_state() if self.progress else self)._mark_ended(RunState.CANCELLED, reason, now)
        if self.state is not RunState.RUNNING:
            return run
        last_attempt = self.attempts[-1].apply_result(AttemptResult(AttemptOutcome.CANCELLED), now)
        return run.copy_with(attempts=[*self.attempts[:-1], last_attempt], end_time=last_attempt.end_time)

    def record_missed_slots(self, missed: MissedSlots, reason: Reason, now: datetime) -> Self:
        state = RunState.SKIPPED if reason.code is ReasonCode.CALENDAR else RunState.MISSED
        return self._mark_ended(state, reason, now).copy_with(missed=missed)

    def _mark_ended(self, state: RunState, reason: Reason, now: datetime) -> Self:
        return self.copy_with(state=state, reason=reason, end_time=now, next_check_time=None, awaited_pool=None)
