"""Decides which stored credentials an edit keeps."""

from typing import NamedTuple

from pydantic import ValidationError as PydanticValidationError

from chalicelib.domain.common.errors import FieldViolation, ValidationError
from chalicelib.domain.common.validation import create_field_error
from chalicelib.domain.jobs.definition import Definition
from chalicelib.domain.jobs.job import Job
from chalicelib.domain.security.redaction import DROPPED, MASK, UNMATCHED_MASK_MESSAGE
from chalicelib.ports.store import KeyRange
from chalicelib.services.common.request_context import RequestContext
from chalicelib.store import keys

_MAX_VIOLATION_COUNT = 20


class ResolvedDefinition(NamedTuple):
    definition: Definition
    expanded_fields: list[str]
    dropped_fields: list[str]


def resolve_masks(context: RequestContext, stored_job: Job, definition: Definition) -> ResolvedDefinition:
    """Replace each mask in `definition` with the corresponding credential of `stored_job`.

    A user who expands a job's scope chooses where its credentials are sent. If another user owns the credentials, the
    masks become `DROPPED`.
    """
    target, unmatched_fields = definition.target.restore_credentials(stored_job.definition.target)
    reject_masks(unmatched_fields)
    expanded_fields = sorted(definition.replace_target(target).get_scope_expansions(stored_job.definition))
    masked_fields, dropped_fields = definition.target.get_masked_fields(), []
    if masked_fields and expanded_fields and _get_credential_owner_id(context, stored_job) != context.user.id:
        dropped_fields = masked_fields
        target = definition.target.replace_credentials(
            lambda credential: DROPPED if credential.value == MASK else credential.value
        )
    if masked_fields:
        try:
            type(target).model_validate(target.model_dump())
        except PydanticValidationError as error:  # The stored job would be unreadable.
            field = ".".join([definition.target_field, *map(str, error.errors()[0]["loc"])])
            raise ValidationError(
                FieldViolation(field, "is too long once its masks are replaced; shorten it")
            ) from None
    return ResolvedDefinition(definition.replace_target(target), expanded_fields, dropped_fields)


def reject_masks(fields: list[str]) -> None:
    """Raise a validation error for the masks in `fields`, if there are any."""
    if fields:
        raise ValidationError(
            *(
                create_field_error(field, MASK, UNMATCHED_MASK_MESSAGE).violations[0]
                for field in fields[:_MAX_VIOLATION_COUNT]
            )
        )


def _get_credential_owner_id(context: RequestContext, job: Job) -> str | None:
    """Return the id of the user who last expanded the scope of `job`, or else of its creator. Return None if that
    cannot be read.

    That user owns all its credentials: setting one is a scope expansion, and an expansion drops the credentials of
    other users.
    """
    if job.scope_expansions:
        return job.scope_expansions[-1].by.id
    audit_items = context.repository.query_if_readable(
        [keys.get_audit_collection(job.id)], KeyRange("", keys.MAX_KEY_SUFFIX, page_size=4)
    )
    return next((item.actor.id for _, item in audit_items if item and item.action == f"{job.kind}.create"), None)
