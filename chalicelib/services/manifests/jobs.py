"""Reconciles one job with its manifest entry."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from chalicelib.domain.common.errors import ConflictError, ForbiddenError, NotFoundError
from chalicelib.domain.common.json_documents import diff_documents
from chalicelib.domain.jobs.definition import Definition
from chalicelib.domain.jobs.job import Job, JobState
from chalicelib.domain.manifests.variables import VARIABLE_REFERENCE_PATTERN, create_masked_value_error
from chalicelib.domain.runs.reasons import ReasonCode
from chalicelib.domain.security.permissions import Permission
from chalicelib.domain.security.redaction import DROPPED, MASK
from chalicelib.engine.unit_of_work import UnitOfWork
from chalicelib.services.common.request_context import RequestContext, run_transaction
from chalicelib.services.jobs.auto_pauses import build_auto_pause_view, complete_auto_pauses
from chalicelib.services.jobs.create import NewJob, build_validated_job, store_new_job
from chalicelib.services.jobs.edit import JobUpdate, commit_job_update
from chalicelib.services.jobs.lookup import find_job
from chalicelib.services.jobs.update import apply_definition, check_fields_editable
from chalicelib.services.jobs.views import AutoPauseView
from chalicelib.services.manifests.preconditions import (
    check_planned_fingerprint,
    compute_fingerprint,
    require_planned_revision,
)
from chalicelib.services.manifests.steps import ApplyOptions, PlanStep
from chalicelib.store import keys


class AutoPauseConflictError(ConflictError):
    def __init__(self) -> None:
        super().__init__("This would switch off someone else's schedule; look at the plan, then take it over.")


def find_stored_jobs(context: RequestContext, names: Iterable[str]) -> dict[str, Job]:
    """Return the jobs with `names`, by name.

    A job that the caller may not view is omitted, so its entry gets the usual name conflict of a create.
    """
    summaries = context.repository.get_many(keys.build_job_summary_key, names).values()
    jobs = context.repository.get_many(keys.build_job_key, (summary.id for summary in summaries)).values()
    return {job.name: job for job in jobs if context.user.has_permission(Permission.VIEW, job.folder)}


def is_up_to_date(context: RequestContext, stored_job: Job, desired: NewJob) -> bool:
    if _has_plaintext_credentials(desired) and not context.user.has_permission(Permission.EDIT, stored_job.folder):
        return False  # Otherwise a viewer could test guesses of a credential.
    old, (new, _) = stored_job.definition, _restore_credentials(_build_definition(desired, stored_job), stored_job)
    # Comparing JSON text decides nearly every job, and is several times cheaper than comparing documents.
    if old.model_dump_json() == new.model_dump_json():
        return True
    changed_fields = diff_documents(old.to_document(), new.to_document())[0].keys()
    # The default of `runMissedJob` may differ from the stored one, and a job that is DONE has no slot left to miss.
    return not changed_fields or (changed_fields == {"runMissedJob"} and is_done(context, stored_job))


def is_done(context: RequestContext, job: Job) -> bool:
    cursor, installation = (
        context.repository.get_required(keys.build_cursor_key(job.id)),
        context.repository.get_installation(),
    )
    return job.get_state(cursor, installation, context.runtime.clock.now()) is JobState.DONE


def create_manifest_job(
    context: RequestContext, options: ApplyOptions, desired: NewJob, *, check_only: bool
) -> PlanStep:
    if masked_fields := desired.target.get_masked_fields():
        raise create_masked_value_error("job", desired.name, masked_fields, "the job is new")
    if check_only:
        context.require_permission(Permission.EDIT, desired.folder)
        build_validated_job(context, context.repository.get_installation(), desired, options.file_id)
    elif (job := store_new_job(context, desired, options.file_id).job).name != desired.name:
        raise ConflictError(
            f"Its externalId made the job that is now named {job.name!r}; use that name, or another id."
        )
    return PlanStep(kind="job", name=desired.name, action="create", notes=_build_literal_reference_notes(desired))


def update_manifest_job(
    context: RequestContext, options: ApplyOptions, desired: NewJob, planned_step: PlanStep | None, *, is_dry_run: bool
) -> PlanStep:
    """Update the stored job to `desired`, and return the step.

    Without `takeOver`, an auto-pause is an error unless `is_dry_run`, which reports the affected jobs instead.
    """
    takeovers: list[AutoPauseView] = []
    stored_job = find_job(context, desired.name)
    conditional_context = require_planned_revision(context, planned_step, "change", stored_job.revision)
    fingerprint = None

    def build_update() -> tuple[JobUpdate, UnitOfWork]:
        nonlocal fingerprint
        update = _prepare_update(conditional_context, desired)
        unit, dependents = update.build_unit_of_work(), update.list_affected_dependents()
        if not (options.take_over or is_dry_run) and (update.auto_pause_reason or dependents):
            raise AutoPauseConflictError
        if fingerprint is None:  # Later calls run after this step's own takeovers, which shorten `dependents`.
            fingerprint = compute_fingerprint(update.previous_job.id, dependents)
            check_planned_fingerprint(planned_step, fingerprint)
        if not (options.take_over and update.auto_pause_reason):
            return update, unit
        own_takeover = build_auto_pause_view(context, update.previous_job, update.auto_pause_reason.code)
        takeovers[:] = [own_takeover, *(takeover for takeover in takeovers if takeover != own_takeover)]
        update = _prepare_update(conditional_context, desired)
        update.assign_author()
        return update, update.build_unit_of_work()

    if options.take_over:
        # Transfer the dependents first: once the job's scope is expanded, their auto-pause is pending.
        for dependent in run_transaction(
            context.runtime, lambda: (UnitOfWork(), build_update()[0])
        ).list_affected_dependents():
            with suppress(NotFoundError, ForbiddenError):
                _transfer_authorship(replace(context, if_match=dependent.revision if planned_step else None), dependent)
                takeovers.append(build_auto_pause_view(context, dependent, ReasonCode.DEPENDENCY_WIDENED))
    update = commit_job_update(context, build_update)
    auto_pauses = complete_auto_pauses(update)
    fields = list(diff_documents(update.previous_job.definition.to_document(), update.job.definition.to_document())[0])
    notes = _build_notes(options, update, takeovers) + _build_literal_reference_notes(desired)
    return PlanStep(
        kind="job",
        name=desired.name,
        action="change",
        fields=fields,
        switches_off=auto_pauses,
        takes_over=takeovers,
        notes=notes,
        revision=stored_job.revision,
        fingerprint=fingerprint,
    )


def _prepare_update(context: RequestContext, desired: NewJob) -> JobUpdate:
    update = JobUpdate(
        context, desired.name, "update", Permission.EDIT if _has_plaintext_credentials(desired) else Permission.RUN
    )
    definition = _build_definition(desired, update.previous_job)
    restored, unmatched_fields = _restore_credentials(definition, update.previous_job)
    if unmatched_fields:
        raise create_masked_value_error("job", desired.name, unmatched_fields, "none is stored")
    check_fields_editable(
        update, diff_documents(update.previous_job.definition.to_document(), restored.to_document())[1]
    )
    apply_definition(update, definition)  # The masks distinguish retained credentials from new ones.
    if update.dropped_fields:
        raise create_masked_value_error(
            "job", desired.name, update.dropped_fields, "someone else typed it, and you widen the job"
        )
    return update


def _transfer_authorship(context: RequestContext, job: Job) -> None:
    def build_update() -> tuple[JobUpdate, UnitOfWork]:
        update = JobUpdate(context, job.id, "update", Permission.RUN)
        update.assign_author()
        return update, update.build_unit_of_work()

    commit_job_update(context, build_update)


def _build_definition(desired: NewJob, stored_job: Job) -> Definition:
    """Return `desired` as a definition. An omitted `externalId` keeps the value of `stored_job`."""
    changes = {"external_id": desired.external_id or stored_job.definition.external_id}
    fields = {name: value for name, value in vars(desired).items() if name != "paused"}
    return stored_job.definition.copy_with(**fields | changes)


def _restore_credentials(definition: Definition, stored_job: Job) -> tuple[Definition, list[str]]:
    """Return `definition` with the stored value for each mask, and the fields of the masks that have none."""
    target, unmatched_fields = definition.target.restore_credentials(stored_job.definition.target)
    return definition.replace_target(target), unmatched_fields


def _has_plaintext_credentials(desired: Definition) -> bool:
    return any(credential.value not in {MASK, DROPPED} for credential in desired.target.get_credentials())


def _build_notes(options: ApplyOptions, update: JobUpdate, takeovers: list[AutoPauseView]) -> list[str]:
    previous_job, notes = update.previous_job, []
    if update.job.author.id != previous_job.author.id and not any(
        takeover.job == previous_job.name for takeover in takeovers
    ):
        notes.append(f"Its schedule changes, so you become its author in place of {previous_job.author.name}.")
    if previous_job.pause:
        notes.append("It stays paused.")
    if previous_job.file_id not in {None, options.file_id}:
        notes.append(f"The file {previous_job.file_id!r} created it, and may change it back.")
    return notes


def _build_literal_reference_notes(desired: NewJob) -> list[str]:
    target = desired.http_target and desired.http_target.mask_credentials()
    if target and any(map(VARIABLE_REFERENCE_PATTERN.search, [target.url, *target.headers.values()])):
        return ["Its URL or a header has `${...}`, which is sent as it is; only credentials take variables."]
    return []
