"""Starts, reruns and cancels runs on request."""

from datetime import datetime
from typing import Any

from pydantic import Field

from chalicelib.domain.common import ids
from chalicelib.domain.common.errors import ConflictError
from chalicelib.domain.common.model import Model
from chalicelib.domain.common.names import ExternalId
from chalicelib.domain.common.validation import create_field_error
from chalicelib.domain.jobs.audit import create_audit_item
from chalicelib.domain.jobs.job import IdempotencyRecord, Job, JobState
from chalicelib.domain.runs.concurrency import Lock
from chalicelib.domain.runs.reasons import ReasonCode
from chalicelib.domain.runs.run import Run
from chalicelib.domain.runs.states import RunState, Trigger
from chalicelib.domain.security.permissions import Permission
from chalicelib.engine.run_transitions import build_transition_units
from chalicelib.engine.unit_of_work import UnitOfWork
from chalicelib.ports.queue import QueueMessage
from chalicelib.services.common.request_context import (
    IdempotentReplay,
    RequestContext,
    run_idempotent_transaction,
    run_transaction,
)
from chalicelib.services.jobs import validation
from chalicelib.services.jobs.lookup import check_action, check_revision, find_job, find_readable_jobs
from chalicelib.services.runs.queries import RunView, build_views, find_run, read_run
from chalicelib.store import keys
from chalicelib.store.record_mapping import build_version_check, copy_version_from

RunResponse = RunView | IdempotentReplay[RunView]


class _IdempotentRequest(Model):
    external_id: ExternalId | None = Field(default=None, description="Sending it again answers with the same run.")


class RunRequest(_IdempotentRequest):
    development: bool = Field(default=False, description="Flows: read a sample, and publish nothing.")


class RerunRequest(_IdempotentRequest):
    from_failed_step: bool = Field(default=False, description="Groups: keep the cells that succeeded.")


def run_job(context: RequestContext, name: str, body: RunRequest) -> RunResponse:
    def build_unit() -> tuple[UnitOfWork, RunResponse]:
        job = find_job(context, name, Permission.RUN)
        if body.development and not job.definition.target.supports_development_runs:
            raise create_field_error("development", True, "is for flows; leave it out")
        return _build_manual_run(context, job, body, None, development=body.development or None)

    return run_idempotent_transaction(context.runtime, build_unit)


def repeat_run(context: RequestContext, run_id: str, body: RerunRequest) -> RunResponse:
    def build_unit() -> tuple[UnitOfWork, RunResponse]:
        original, job = find_run(context, run_id, Permission.RUN)
        if not original.has_ended:
            raise ConflictError(f"The run is still {original.state}; wait for it or cancel it, then run it again.")
        if original.is_inline:
            raise ConflictError(
                f"This cell exists only in its group; run {original.parent} again from its failed step."
            )
        if body.from_failed_step and (
            not job.definition.target.supports_rerun_from_failed_step or original.state is RunState.SUCCEEDED
        ):
            raise create_field_error("fromFailedStep", True, "is for a group's run that did not succeed; leave it out")
        progress = original.progress.reset_for_retry() if body.from_failed_step and original.progress else None
        unit, response = _build_manual_run(
            context, job, body, original, development=original.development, progress=progress
        )
        if body.from_failed_step and not isinstance(response, IdempotentReplay):
            # The write is conditional on the version of `original`, so only one of two concurrent requests commits.
            unit.save(original.copy_with(resumed_by=response.id))
        return unit, response

    return run_idempotent_transaction(context.runtime, build_unit)


def cancel_run(context: RequestContext, run_id: str) -> RunView:
    def build_unit() -> tuple[UnitOfWork, Run]:
        run, job = find_run(context, run_id, Permission.RUN)
        if run.has_ended:
            raise ConflictError(f"The run is over ({run.state}), so there is nothing to cancel; you can run it again.")
        now, actor = context.runtime.clock.now(), context.user.actor
        cancelled = run.request_cancellation(ReasonCode.CANCELLED.create_reason(f"{actor.name} cancelled it."), now)
        if cancelled is None:
            return UnitOfWork(), run
        unit = build_transition_units(context.runtime, [cancelled], now)[0]
        return unit.save(create_audit_item(actor, "run.cancel", now, job=job, subject=run.id)), cancelled

    run = run_transaction(context.runtime, build_unit)
    return build_views(context, [run], find_readable_jobs(context.repository, {run.job_id}))[0]


def _build_manual_run(
    context: RequestContext, job: Job, body: _IdempotentRequest, original: Run | None, **run_fields: Any
) -> tuple[UnitOfWork, RunResponse]:
    repository, actor, now = context.repository, context.user.actor, context.runtime.clock.now()
    scope = f"{job.id}/{actor.id}/{original.id if original else ''}"
    idempotency_record = (
        repository.get(keys.build_idempotency_key(scope, body.external_id)) if body.external_id else None
    )
    if idempotency_record and (existing_run := read_run(context, idempotency_record.result)):
        return UnitOfWork(), IdempotentReplay(build_views(context, [existing_run], {job.id: job})[0])

    if original and original.resumed_by and isinstance(body, RerunRequest) and body.from_failed_step:
        raise ConflictError(
            f"Run {original.id} was already resumed as run {original.resumed_by}, and resuming it again would repeat "
            "that run's cells; resume that run if it failed, or leave out `fromFailedStep` to run every step again."
        )
    installation = repository.get_installation()
    if original is None:
        check_action(context, job, "run", installation, now)
    elif job.is_deleted:
        JobState.DELETED.validate_action("run", job.name)
    check_revision(context, job)
    run = Run(
        id=ids.generate_run_id(job.id, now),
        job=job.name,
        job_revision=job.revision,
        trigger=Trigger.MANUAL,
        run_as=actor,
        scheduled_time=original.scheduled_time if original else now,
        postponed_to=now if original else None,
        rerun_of=original and original.id,
        approved_revisions=validation.check_runnable(
            context, job, context.user, allow_empty=bool(run_fields.get("development"))
        )
        or None,
        held_lock_ids=[job.id] if job.definition.only_one_instance else None,
        **run_fields,
    )
    audit_item = create_audit_item(actor, "run.rerun" if original else "run.request", now, job=job, subject=run.id)
    unit = UnitOfWork([build_version_check(job)], [QueueMessage(run.id, now)]).save(run, audit_item)
    if job.definition.only_one_instance:
        unit.save(_get_available_lock(context, job, now).copy_with(run_ids=[run.id]))
    if body.external_id:
        new_record = IdempotencyRecord(
            scope=scope, external_id=body.external_id, result=run.id, expire_time=now + installation.history_retention
        )
        unit.save(copy_version_from(idempotency_record, new_record))
    return unit, RunView.from_run(run)


def _get_available_lock(context: RequestContext, job: Job, now: datetime) -> Lock:
    lock = context.repository.get(keys.build_lock_key(job.id)) or Lock(job_id=job.id)
    for holder in context.repository.get_many(keys.build_run_key, lock.run_ids, strict=False).values():
        if holder.is_active(now):
            status_text = "is still stopping" if holder.has_ended else f"is {holder.state}; wait for it, or cancel it"
            raise ConflictError(f"The job runs one at a time, and run {holder.id} {status_text}.")
    return lock
