"""Manages environments, which define where scripts run."""

from datetime import datetime
from typing import Annotated

from pydantic import Field

from chalicelib.access.os_users import can_read_store
from chalicelib.domain.common import ids
from chalicelib.domain.common.errors import FieldViolation, ValidationError
from chalicelib.domain.common.json_documents import Document, get_changed_fields
from chalicelib.domain.common.model import Model, validate_on_input
from chalicelib.domain.common.validation import create_field_error, patch_model, validate_document
from chalicelib.domain.resources.environments import Environment, EnvironmentSpec, validate_task_size
from chalicelib.domain.security.permissions import Permission
from chalicelib.domain.security.redaction import MASK
from chalicelib.domain.targets.fields import WORKER_ENGINE, VariableName, reject_nul
from chalicelib.engine.unit_of_work import UnitOfWork
from chalicelib.services.common.pagination import Page, PageQuery
from chalicelib.services.common.request_context import RequestContext, run_transaction
from chalicelib.services.common.resource_crud import ResourceCrud, check_resource_unused
from chalicelib.services.common.revisions import RevisionedView
from chalicelib.services.common.secrets import SecretValue, commit_with_secrets, delete_secrets, is_secret_unchanged
from chalicelib.services.identity.grants import revoke_resource_grants
from chalicelib.store import keys

ENVIRONMENTS = ResourceCrud("environment", keys.ENVIRONMENTS)

_MAX_SECRET_COUNT = 30


class SecretsInput(Model):
    secrets: dict[VariableName, Annotated[SecretValue, validate_on_input(reject_nul)] | None] = Field(
        default={}, max_length=_MAX_SECRET_COUNT, description="Write-only. Its processes get them as variables."
    )


class NewEnvironment(SecretsInput, EnvironmentSpec):
    pass


class EnvironmentView(RevisionedView, EnvironmentSpec):
    secret_names: list[str]
    update_time: datetime

    @classmethod
    def from_environment(cls, environment: Environment) -> EnvironmentView:
        names = sorted(environment.secret_ids)
        return cls.from_model(
            environment.spec, secret_names=names, update_time=environment.update_time, revision=environment.revision
        )


def get_environment(context: RequestContext, name: str) -> EnvironmentView:
    return EnvironmentView.from_environment(ENVIRONMENTS.find(context, name))


def list_environments(context: RequestContext, query: PageQuery) -> Page[EnvironmentView]:
    return ENVIRONMENTS.find_page(context, query).render_items(EnvironmentView.from_environment)


def create_environment(context: RequestContext, body: NewEnvironment) -> EnvironmentView:
    context.require_admin()
    spec = EnvironmentSpec.from_model(body)
    _validate_spec(context, spec)

    def build_unit(secret_ids: dict[str, str]) -> tuple[UnitOfWork, Environment]:
        environment = Environment(
            id=ids.generate_id(), spec=spec, secret_ids=secret_ids, update_time=context.runtime.clock.now()
        )
        return ENVIRONMENTS.build_creation(context, environment), environment

    return EnvironmentView.from_environment(commit_with_secrets(context, body.secrets, build_unit))


def update_environment(
    context: RequestContext, name: str, body: Annotated[Document, NewEnvironment]
) -> EnvironmentView:
    stored_ids = ENVIRONMENTS.find_for_update(context, name).secret_ids
    secrets_patch = body.get("secrets", {})
    submitted_secrets = validate_document(
        SecretsInput, {"secrets": dict.fromkeys(stored_ids) if secrets_patch is None else secrets_patch}
    ).secrets
    changed_secrets = {
        key: value
        for key, value in submitted_secrets.items()
        if not is_secret_unchanged(context, stored_ids.get(key), value)
    }

    def build_unit(secret_ids: dict[str, str]) -> tuple[UnitOfWork, tuple[Environment, Environment]]:
        old = ENVIRONMENTS.find_for_update(context, name)
        patch = get_changed_fields(body, EnvironmentView.from_environment(old).to_document())
        spec = patch_model(old.spec, {field: value for field, value in patch.items() if field != "secrets"})
        _validate_spec(context, spec)
        is_store_exposed = context.runtime.capabilities.exposes_store_to_tasks
        if is_store_exposed and can_read_store(spec) and not can_read_store(old.spec):
            message = "would let those who may use it read the store; create another environment"
            raise create_field_error("osUser", spec.os_user, message)
        merged_ids = {
            key: secret_id for key, secret_id in old.secret_ids.items() if key not in changed_secrets
        } | secret_ids
        if len(merged_ids) > _MAX_SECRET_COUNT:
            raise ValidationError(
                FieldViolation("secrets", f"would be more than {_MAX_SECRET_COUNT}; send null for some")
            )
        audit_fields = {f"secrets.{key}": MASK if value else "removed" for key, value in changed_secrets.items()}
        unit, new = ENVIRONMENTS.build_update(
            context, old, old.copy_with(spec=spec, secret_ids=merged_ids), audit_fields
        )
        return unit, (old, new)

    old, new = commit_with_secrets(context, changed_secrets, build_unit)
    delete_secrets(context, set(old.secret_ids.values()) - set(new.secret_ids.values()))
    return EnvironmentView.from_environment(new)


def delete_environment(context: RequestContext, name: str) -> None:
    def build_unit() -> tuple[UnitOfWork, Environment]:
        environment = ENVIRONMENTS.find_for_update(context, name)
        check_resource_unused(context, environment, Permission.USE)
        return ENVIRONMENTS.build_deletion(context, environment), environment

    deleted = run_transaction(context.runtime, build_unit)
    delete_secrets(context, deleted.secret_ids.values())
    revoke_resource_grants(context, deleted)


def _validate_spec(context: RequestContext, spec: EnvironmentSpec) -> None:
    if spec.name == WORKER_ENGINE:
        raise create_field_error("name", spec.name, "names the engine that needs no environment; choose another")
    validate_task_size(spec.cpu, spec.memory)
    runs_local_tasks = context.runtime.capabilities.runs_local_tasks
    if not (runs_local_tasks or spec.image):
        raise ValidationError(FieldViolation("image", "is required on AWS; name one such as 'python:3.15'"))
    if runs_local_tasks and spec.image:
        message = "cannot be used on one machine, where scripts run on the host; remove it, and set `osUser`"
        raise create_field_error("image", spec.image, message)
    if runs_local_tasks and spec.role_arn:
        message = "cannot be used on one machine, where no role is assumed; remove it, and set keys as `secrets`"
        raise create_field_error("roleArn", spec.role_arn, message)
