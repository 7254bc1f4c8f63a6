"""The validations of a job that need the store: its references, its alerts and its author's permissions."""

from collections.abc import Collection
from datetime import datetime

from chalicelib.access import dependency_graph, recipient_policy
from chalicelib.domain.common import ids
from chalicelib.domain.common.errors import ConflictError, FieldViolation, ForbiddenError, ValidationError
from chalicelib.domain.common.time_types import format_duration, format_instant
from chalicelib.domain.common.validation import create_field_error
from chalicelib.domain.jobs.definition import MAX_DEFINITION_BYTES, Alert, Definition
from chalicelib.domain.jobs.job import Job
from chalicelib.domain.resources.resource_set import ResourceSet
from chalicelib.domain.resources.settings import InstallationSettings
from chalicelib.domain.schedules.calendars import Calendar
from chalicelib.domain.security.credentials import get_secret_values
from chalicelib.domain.security.permissions import RequiredPermission
from chalicelib.domain.security.redaction import DROPPED, redact_secrets
from chalicelib.domain.security.users import User
from chalicelib.domain.targets.aws import AwsTarget
from chalicelib.domain.targets.email import EmailTarget
from chalicelib.domain.targets.fields import WORKER_ENGINE
from chalicelib.engine.alerts.routing import has_mail_sender
from chalicelib.services.common.request_context import RequestContext
from chalicelib.store import keys
from chalicelib.store.repository import Repository
from chalicelib.targets.aws import build_aws_call

_MAX_FAULT_COUNT = 20
_NO_ALERT = Alert.model_construct()


def validate_definition(
    context: RequestContext, installation: InstallationSettings, previous: Definition | None, definition: Definition
) -> None:
    """Validate `definition`.

    Most checks cover only what differs from `previous`, so that an existing violation does not block an unrelated edit.
    """
    if len(definition.model_dump_json().encode()) > MAX_DEFINITION_BYTES:
        raise ValidationError(
            FieldViolation("body", f"makes the job larger than {MAX_DEFINITION_BYTES // 1024} KiB; shorten its target")
        )
    if previous is None or previous.name != definition.name:
        _check_name_available(context.repository, definition.name)

    resources = dependency_graph.load_resources(
        context.repository, permissions := definition.get_required_permissions()
    )
    _require_permissions(
        context, resources, permissions - (previous.get_required_permissions() if previous else frozenset())
    )
    if previous is None or previous.target != definition.target:
        _check_target(context, definition, resources)
        _check_target_parts(context, installation, definition)
        previous_recipients = previous.get_requirements().recipients if previous else frozenset()
        check_recipients(
            context,
            installation,
            definition.target_field,
            definition.get_requirements().recipients - previous_recipients,
        )
    if definition.scheduled_engine and definition.scheduled_engine != WORKER_ENGINE:
        resources.require_environment(definition.scheduled_engine, field="scheduledEngine")
    find_calendars(context.repository, definition.skip_calendars)
    if (old_alert := previous.alert if previous else _NO_ALERT) != definition.alert:
        _check_alert(context, installation, old_alert, definition.alert, resources)

    max_timeout = context.runtime.limits.max_attempt_duration
    if (
        (timeout := definition.response_time_out)
        and timeout > max_timeout
        and definition.target.is_bound_to_worker(definition.target_context)
    ):
        remedy = "`async`" if definition.target.supports_callback else "work in an environment"
        message = f"is more than a worker can wait; use at most {format_duration(max_timeout)!r}, or {remedy}"
        raise create_field_error("responseTimeOut", format_duration(timeout), message)
    if definition.async_ and not installation.url:
        raise create_field_error("async", True, "needs an address to call back; have an administrator set `publicUrl`")


def _require_permissions(
    context: RequestContext, resources: ResourceSet, permissions: frozenset[RequiredPermission]
) -> None:
    for required in sorted(permissions):
        if not resources.is_allowed(context.user, required):
            raise context.create_forbidden_error(required)


def _check_target(context: RequestContext, definition: Definition, resources: ResourceSet) -> None:
    try:
        definition.target.validate_target(resources, definition.target_field)
    except ValidationError:
        # The error may describe a connection that the caller is not allowed to view.
        _require_permissions(context, resources, definition.get_requirements().permissions)
        raise


def _check_target_parts(context: RequestContext, installation: InstallationSettings, definition: Definition) -> None:
    for part in definition.target.iterate_leaf_targets():
        if isinstance(part, EmailTarget) and not (part.connection or has_mail_sender(context.runtime, installation)):
            message = "cannot be mailed, as the installation has no sender; set its `connection`, or `mailConnection`"
            raise ValidationError(FieldViolation(definition.target_field, message))
        if isinstance(part, AwsTarget) and (
            violation := context.runtime.aws_client.find_violation(build_aws_call(part))
        ):
            message = redact_secrets(violation[1], get_secret_values(part.get_credentials()))
            raise ValidationError(FieldViolation(f"awsTarget.{violation[0]}", message))


def find_calendars(repository: Repository, names: list[str]) -> list[Calendar]:
    calendars = repository.get_many(keys.CALENDARS.build_name_key, names)
    if unknown_name := next((name for name in names if name not in calendars), None):
        raise create_field_error("skipCalendars", unknown_name, "is not a calendar; GET /v1/calendars lists them")
    return list(calendars.values())


def _check_name_available(repository: Repository, name: str) -> None:
    if repository.get(keys.build_job_summary_key(name)) or (
        ids.is_id(name) and repository.get(keys.build_job_key(name))
    ):
        raise ConflictError(f"The name {name!r} is taken by another job; choose a different one.")


def _check_alert(
    context: RequestContext, installation: InstallationSettings, previous: Alert, alert: Alert, resources: ResourceSet
) -> None:
    if alert.connection:
        resources.require_connection(alert.connection, "smtp", field="alert.connection")
    elif alert.emails and not has_mail_sender(context.runtime, installation):
        message = "cannot be mailed, as the installation has no sender; set `alert.connection`, or `mailConnection`"
        raise create_field_error("alert.emails", alert.emails[0], message)
    check_recipients(context, installation, "alert.emails", set(alert.emails or ()) - set(previous.emails or ()))


def check_recipients(
    context: RequestContext, installation: InstallationSettings, field: str, addresses: Collection[str]
) -> None:
    if address := recipient_policy.find_disallowed_address(context.repository, installation, context.user, addresses):
        raise create_field_error(
            field, address, f"{recipient_policy.VIOLATION_MESSAGE}; use one that is, or ask an administrator"
        )


def check_target_not_empty(job: Job) -> None:
    if missing_content := job.definition.get_requirements().missing_work:
        raise ValidationError(
            FieldViolation(
                job.definition.target_field,
                f"has nothing to do, so it cannot run or have a schedule; give it {missing_content}",
            )
        )


def check_credentials_present(job: Job) -> None:
    """Raise `Invalid` if `job` contains a dropped credential, since each of its slots would fail."""
    if fields := job.get_dropped_fields():
        message = f"is {DROPPED}, so every run would fail; replace it with the credential's value, or remove it"
        raise ValidationError(*(FieldViolation(field, message) for field in fields[:_MAX_FAULT_COUNT]))


def check_runnable(context: RequestContext, job: Job, user: User, *, allow_empty: bool = False) -> dict[str, int]:
    """Check that `user` has every permission that `job` needs and, unless `allow_empty`, that no target is empty.

    Return the revisions of the job's descendants, by job id.
    """
    if not allow_empty:
        check_target_not_empty(job)
    graph = dependency_graph.load_graph(context.repository, job)
    resources = dependency_graph.load_resources(context.repository, permissions := graph.list_required_permissions())
    if missing_permission := next(
        (required for required in permissions if not resources.is_allowed(user, required)), None
    ):
        raise ForbiddenError(
            f"The job would run with the rights of {user.name}, who does not hold {missing_permission}."
        )
    if not allow_empty and (missing_content := graph.find_missing_content()):
        raise ValidationError(
            FieldViolation(
                job.definition.target_field, f"runs a job that has nothing to do; give that one {missing_content}"
            )
        )
    recipients = graph.get_recipients()
    if recipients and (
        address := recipient_policy.find_disallowed_address(
            context.repository, context.repository.get_installation(), user, recipients
        )
    ):
        raise ForbiddenError(
            f"The job would mail {address} with the rights of {user.name}, but it {recipient_policy.VIOLATION_MESSAGE}."
        )
    return graph.get_revisions()


def find_no_slot_violation(job: Job, installation: InstallationSettings, now: datetime) -> FieldViolation | None:
    definition = job.definition
    if not definition.has_schedule or job.mark_resumed(now).build_slot_calculator(installation).get_next_slot(now):
        return None
    if definition.run_at and definition.run_at <= now:
        return create_field_error(
            "runAt", format_instant(definition.run_at), "is past; send a time in the future"
        ).violations[0]
    if definition.run_at and definition.start_no_earlier_time and definition.run_at < definition.start_no_earlier_time:
        field, bound = "startNoEarlierTime", definition.start_no_earlier_time
    else:
        field, bound = "startNoLaterTime", definition.start_no_later_time or now
    return create_field_error(
        field, format_instant(bound), "leaves no slot in the future; send another time, or null"
    ).violations[0]
