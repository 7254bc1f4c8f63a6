"""Creates a job."""

import secrets
from typing import NamedTuple

from pydantic import Field

from chalicelib.domain.common import ids
from chalicelib.domain.common.errors import ConflictError, ValidationError
from chalicelib.domain.common.json_documents import to_canonical_json
from chalicelib.domain.jobs.audit import create_audit_item
from chalicelib.domain.jobs.definition import Definition
from chalicelib.domain.jobs.job import IdempotencyRecord, Job
from chalicelib.domain.resources.settings import InstallationSettings
from chalicelib.domain.runs.reasons import ReasonCode
from chalicelib.domain.security.permissions import Permission
from chalicelib.domain.security.signing import SigningKey
from chalicelib.engine.scheduling.job_updates import build_job_update
from chalicelib.engine.unit_of_work import UnitOfWork
from chalicelib.services.common.request_context import IdempotentReplay, RequestContext, run_idempotent_transaction
from chalicelib.services.identity.folders import build_folder_creation
from chalicelib.services.jobs import dependencies, validation
from chalicelib.services.jobs.credentials import reject_masks
from chalicelib.services.jobs.lookup import find_job
from chalicelib.services.jobs.outputs import reserve_outputs
from chalicelib.services.jobs.views import JobView, build_new_job_view, load_job_view
from chalicelib.store import keys
from chalicelib.store.record_mapping import copy_version_from


class NewJob(Definition):
    paused: bool = Field(default=False, description="Arrive `PAUSED`.")


class JobCreationResult(NamedTuple):
    job: Job
    installation: InstallationSettings
    is_new: bool
    """False if an earlier request with the same `externalId` created the job."""


def create_job(context: RequestContext, body: NewJob) -> JobView | IdempotentReplay[JobView]:
    runtime = context.runtime
    job, installation, is_new = store_new_job(
        context, body.validate_and_fill_defaults(runtime.limits.max_attempt_duration)
    )
    return (
        build_new_job_view(runtime, job, context.user, installation)
        if is_new
        else IdempotentReplay(load_job_view(runtime, job))
    )


def store_new_job(context: RequestContext, body: NewJob, file_id: str | None = None) -> JobCreationResult:
    context.require_permission(Permission.EDIT, body.folder)
    return run_idempotent_transaction(context.runtime, lambda: _build_job_creation(context, body, file_id))


def _build_job_creation(
    context: RequestContext, body: NewJob, file_id: str | None
) -> tuple[UnitOfWork, JobCreationResult]:
    runtime, actor, installation = context.runtime, context.user.actor, context.repository.get_installation()
    idempotency_record = (
        runtime.repository.get(keys.build_idempotency_key(actor.id, body.external_id)) if body.external_id else None
    )
    if idempotency_record and not (existing_job := find_job(context, idempotency_record.result)).is_deleted:
        if idempotency_record.fingerprint != _compute_body_fingerprint(existing_job, body):
            raise ConflictError(
                f"The externalId {body.external_id!r} made the job {existing_job.name!r} from another body; "
                "send that body again, or use another externalId."
            )
        return UnitOfWork(), JobCreationResult(existing_job, installation, is_new=False)

    job = build_validated_job(context, installation, body, file_id)
    definition, now = job.definition, job.create_time
    document = definition.mask_credentials().to_document()
    audit_items = [
        create_audit_item(actor, f"{job.kind}.create", now, job=job, after=document | {"paused": body.paused})
    ]
    if definition.has_schedule:
        audit_items.append(
            create_audit_item(
                actor, f"{job.kind}.schedule", now, job=job, change="set", after=job.to_schedule_document()
            )
        )

    dependencies.write_reverse_dependencies(runtime.repository, None, job)
    unit = (
        build_job_update(runtime, installation, None, job)
        .merge(build_folder_creation(runtime.repository, job.folder))
        .save(*audit_items)
    )
    unit.merge(reserve_outputs(context, None, job))
    if body.external_id:
        new_record = IdempotencyRecord(
            scope=actor.id,
            external_id=body.external_id,
            result=job.id,
            fingerprint=_compute_body_fingerprint(job, body),
        )
        unit.save(copy_version_from(idempotency_record, new_record))
    return unit, JobCreationResult(job, installation, is_new=True)


def build_validated_job(
    context: RequestContext, installation: InstallationSettings, body: NewJob, file_id: str | None
) -> Job:
    """Validate `body` and return the job as it would be stored.

    Only a conflicting `externalId` or datasource name can still reject it.
    """
    actor, now = context.user.actor, context.runtime.clock.now()
    definition = Definition.from_model(body)
    reject_masks(definition.target.get_masked_fields())
    validation.validate_definition(context, installation, None, definition)
    job = Job(
        id=ids.generate_id(),
        definition=definition,
        author=actor,
        create_time=now,
        update_time=now,
        updated_by=actor,
        schedule_effective_time=now,
        signing_key=SigningKey.generate_key(),
        jitter_seed=ids.compute_digest(definition.name),
        callback_key=secrets.token_hex(32),
        file_id=file_id,
    )
    if not body.paused and (violation := validation.find_no_slot_violation(job, installation, now)):
        raise ValidationError(violation)
    if definition.has_schedule and not body.paused:
        validation.check_credentials_present(job)
    job = dependencies.link_members(context, job)
    if body.paused:
        job = job.mark_paused(ReasonCode.BY_USER.create_reason(f"{actor.name} created it paused."), actor, now)
    return (
        job.copy_with(approved_revisions=validation.check_runnable(context, job, context.user))
        if definition.has_schedule
        else job
    )


def _compute_body_fingerprint(job: Job, body: NewJob) -> str:
    """Return a keyed digest of `body`.

    Defaults are excluded, so a field added by a later release does not change the digest.
    """
    return ids.compute_digest(job.callback_key + to_canonical_json(body.model_dump(mode="json", exclude_defaults=True)))
