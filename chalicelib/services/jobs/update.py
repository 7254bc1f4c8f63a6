"""Updates a job or its schedule."""

from collections.abc import Callable
from typing import Annotated

from pydantic import Field

from chalicelib.domain.common.errors import FieldViolation, ValidationError
from chalicelib.domain.common.json_documents import Document, get_changed_fields
from chalicelib.domain.common.model import Model
from chalicelib.domain.common.validation import create_field_error, get_field_names, patch_model, validate_document
from chalicelib.domain.jobs.definition import Definition
from chalicelib.domain.schedules.schedule import RECURRENCE_FIELDS, SCHEDULE_FIELDS, Schedule, ScheduleTiming
from chalicelib.domain.security.permissions import Permission
from chalicelib.engine.unit_of_work import UnitOfWork
from chalicelib.services.common.request_context import RequestContext, run_transaction
from chalicelib.services.jobs.auto_pauses import complete_auto_pauses
from chalicelib.services.jobs.edit import JobUpdate, commit_job_update
from chalicelib.services.jobs.views import UpdatedJobView, load_job_view

_READ_ONLY_FIELD_ERRORS = {
    "id": "never changes",
    "kind": "never changes; create another job",
    "externalId": "never changes",
    "state": "is not set directly; use pause, resume or delete",
    "paused": "is for create only; use pause or resume",
    "author": "is not set directly; whoever sets the schedule becomes the author",
}
_IGNORED_FIELDS = (
    set(get_field_names(UpdatedJobView)) - set(get_field_names(Definition)) - _READ_ONLY_FIELD_ERRORS.keys()
)
"""Fields that the server computes. They are ignored, so that a job that was just read can be sent back as a patch."""

_HEADER_PREFIX = "httpTarget.headers."


class JobUpdateQuery(Model):
    dry_run: bool = Field(default=False, description="Change nothing, and say which schedules would switch off.")


def update_job(
    context: RequestContext, name: str, body: Annotated[Document, Definition], query: JobUpdateQuery
) -> UpdatedJobView:
    def apply_changes(update: JobUpdate) -> None:
        patch = get_changed_fields(body, load_job_view(context.runtime, update.previous_job).to_document())
        patch = {field: value for field, value in patch.items() if field not in _IGNORED_FIELDS}
        if patch.keys() & {"runAt", "oneTimeLaunch"} and "runMissedJob" in body:
            patch["runMissedJob"] = body["runMissedJob"]
        check_fields_editable(update, patch)
        apply_patch(update, patch)
        if update.job.definition.has_schedule and patch.keys() & RECURRENCE_FIELDS and update.is_schedule_reset:
            clear_auto_pause(update)

    return _execute_update(context, name, apply_changes, query)


def set_schedule(
    context: RequestContext, name: str, body: Annotated[Document, Schedule], query: JobUpdateQuery
) -> UpdatedJobView:
    def apply_changes(update: JobUpdate) -> None:
        apply_schedule(update, body)
        if not update.job.definition.has_schedule:
            raise ValidationError(
                FieldViolation("schedule", "is required, or `runAt`; to remove the schedule, use DELETE")
            )
        update.assign_author()
        clear_auto_pause(update)

    return _execute_update(context, name, apply_changes, query)


def remove_schedule(context: RequestContext, name: str, query: JobUpdateQuery) -> UpdatedJobView:
    def apply_changes(update: JobUpdate) -> None:
        apply_patch(update, dict.fromkeys(set(get_field_names(ScheduleTiming)) - {"timeZone"}))
        clear_auto_pause(update)

    return _execute_update(context, name, apply_changes, query)


def check_fields_editable(update: JobUpdate, fields: Document) -> None:
    for field in fields.keys() & _READ_ONLY_FIELD_ERRORS.keys():
        raise create_field_error(field, fields[field], _READ_ONLY_FIELD_ERRORS[field])
    if fields.keys() & set(get_field_names(Definition)) - SCHEDULE_FIELDS - {"alert"}:
        update.context.require_permission(Permission.EDIT, update.previous_job.folder)


def apply_schedule(update: JobUpdate, fields: Document) -> None:
    validate_document(
        Schedule, {name: value for name, value in fields.items() if value is not None or name not in SCHEDULE_FIELDS}
    )
    apply_patch(update, fields)


def apply_patch(update: JobUpdate, patch: Document) -> None:
    old = update.previous_job.definition
    cleared_fields: Document = {}
    if new_field := next(filter(patch.get, RECURRENCE_FIELDS), None):  # A new recurrence replaces one of another kind.
        cleared_fields = {field: None for field in RECURRENCE_FIELDS if field != new_field}
    if (patch.get("runAt") or patch.get("oneTimeLaunch")) and not (old.run_at or old.one_time_launch):
        cleared_fields["runMissedJob"] = None  # A job that becomes one-time takes that default, unless `patch` sets it.
    apply_definition(
        update,
        patch_model(old.mask_credentials(), cleared_fields | patch).validate_and_fill_defaults(
            update.context.runtime.limits.max_attempt_duration
        ),
    )


def apply_definition(update: JobUpdate, definition: Definition) -> None:
    if definition.target.kind != update.previous_job.kind:
        raise create_field_error("kind", definition.target.kind, _READ_ONLY_FIELD_ERRORS["kind"])
    update.replace_definition(definition)


def clear_auto_pause(update: JobUpdate) -> None:
    if update.job.pause and update.job.pause.is_automatic:
        update.resume_job()


def _execute_update(
    context: RequestContext, name: str, apply_changes: Callable[[JobUpdate], None], query: JobUpdateQuery
) -> UpdatedJobView:
    def build_update() -> tuple[JobUpdate, UnitOfWork]:
        update = JobUpdate(context, name, "update", Permission.RUN)
        apply_changes(update)
        return update, update.build_unit_of_work()

    if query.dry_run:
        update = run_transaction(context.runtime, lambda: (UnitOfWork(), build_update()[0]))
        # The caller sends this revision as `If-Match` to apply exactly the update that the dry run showed.
        job = update.job.copy_with(revision=update.previous_job.revision)
    else:
        update = commit_job_update(context, build_update)
        job = update.job
    auto_pauses = complete_auto_pauses(update, is_dry_run=query.dry_run)
    view = load_job_view(context.runtime, job)
    headers = [
        field.removeprefix(_HEADER_PREFIX) for field in update.dropped_fields if field.startswith(_HEADER_PREFIX)
    ]
    return UpdatedJobView.from_model(
        view, switches_off=auto_pauses, dropped_headers=headers, dropped_credentials=update.dropped_fields
    )
