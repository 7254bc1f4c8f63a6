"""Reconciles a connection, environment, calendar or grant with its manifest entry."""

from collections.abc import Callable
from typing import Any, NamedTuple

from chalicelib.domain.common.json_documents import Document, diff_documents
from chalicelib.domain.common.model import Model
from chalicelib.domain.manifests.managed_resources import ManagedResource, ResourceKind
from chalicelib.domain.manifests.variables import STORED_VALUE_SENTINEL, create_masked_value_error
from chalicelib.domain.resources.connections import Connection
from chalicelib.domain.resources.environments import Environment
from chalicelib.domain.security.permissions import Permission
from chalicelib.domain.security.redaction import MASK
from chalicelib.engine.unit_of_work import UnitOfWork
from chalicelib.services.common.request_context import IdempotentReplay, RequestContext, run_transaction
from chalicelib.services.common.resource_crud import ResourceCrud
from chalicelib.services.common.secrets import is_secret_unchanged
from chalicelib.services.identity import grants
from chalicelib.services.manifests.entries import ManifestEntry
from chalicelib.services.manifests.preconditions import (
    check_planned_action,
    check_planned_fingerprint,
    compute_fingerprint,
    require_planned_revision,
)
from chalicelib.services.manifests.steps import ApplyOptions, PlanStep
from chalicelib.services.resources import connections, environments
from chalicelib.services.schedules import calendars


class ResourceServices(NamedTuple):
    crud: ResourceCrud[Any]
    create: Callable[[RequestContext, Any], Model]
    update: Callable[[RequestContext, str, Document], Model]
    delete: Callable[[RequestContext, str], None]


RESOURCE_SERVICES: dict[ResourceKind, ResourceServices] = {
    "connection": ResourceServices(
        connections.CONNECTIONS,
        connections.create_connection,
        connections.update_connection,
        connections.delete_connection,
    ),
    "environment": ResourceServices(
        environments.ENVIRONMENTS,
        environments.create_environment,
        environments.update_environment,
        environments.delete_environment,
    ),
    "calendar": ResourceServices(
        calendars.CALENDARS, calendars.create_calendar, calendars.update_calendar, calendars.delete_calendar
    ),
}


def reconcile_resource(context: RequestContext, options: ApplyOptions, entry: ManifestEntry) -> PlanStep | None:
    assert entry.model
    kind, name, services = entry.kind, entry.name, RESOURCE_SERVICES[entry.kind]
    record_key = services.crud.collection.build_name_key(name)
    stored, spec = context.repository.get(record_key), entry.model.to_document()
    entry_secrets = {"secret": spec.pop("secret", None)} | {
        f"secrets.{key}": value for key, value in spec.pop("secrets", {}).items()
    }
    masked_fields = [field for field, value in entry_secrets.items() if value == STORED_VALUE_SENTINEL]
    if stored is None or entry_secrets.keys() - masked_fields - {
        field for field, value in entry_secrets.items() if value is None
    }:
        context.require_admin()  # Before any comparison, or other users could test guesses of a secret.
    secret_ids = _get_secret_ids(stored and services.crud.find(context, name))
    if missing_fields := [field for field in masked_fields if field not in secret_ids]:
        raise create_masked_value_error(kind, name, missing_fields, "none is stored")
    if stored is None:
        check_planned_action(entry.planned_step, "create")
        services.create(context, entry.model)
        _record_ownership(context, options, entry, context.repository.get_required(record_key).id)
        return PlanStep(kind=kind, name=name, action="create")

    fields = list(diff_documents(stored.spec.to_document(), spec)[0])
    has_new_address = isinstance(stored, Connection) and {"url", "roleArn"}.intersection(fields)
    if has_new_address and masked_fields:
        raise create_masked_value_error(kind, name, masked_fields, "the address changes")
    submitted_secrets = {
        field: entry_secrets.get(field) for field in entry_secrets | secret_ids if field not in masked_fields
    }
    changed_secrets = {
        field: value
        for field, value in submitted_secrets.items()
        if not is_secret_unchanged(context, secret_ids.get(field), value)
    }
    if not (fields or changed_secrets):
        return None
    conditional_context = require_planned_revision(context, entry.planned_step, "change", stored.revision)
    check_planned_fingerprint(entry.planned_step, fingerprint := compute_fingerprint(stored.id))
    if kind == "environment":
        spec["secrets"] = {field.removeprefix("secrets."): value for field, value in changed_secrets.items()}
    services.update(conditional_context, name, spec | submitted_secrets if kind == "connection" else spec)
    notes = [
        f"The stored `{field}` is removed; '{MASK}' would keep it."
        for field in changed_secrets
        if not changed_secrets[field]
    ]
    return PlanStep(
        kind=kind,
        name=name,
        action="change",
        fields=[*fields, *changed_secrets],
        notes=notes,
        revision=stored.revision,
        fingerprint=fingerprint,
    )


def reconcile_grant(context: RequestContext, options: ApplyOptions, entry: ManifestEntry) -> PlanStep | None:
    assert isinstance(entry.model, grants.GrantRequest)
    required, caller = entry.model.to_permission(), context.user
    # Users can view, and therefore export, their own grants even if they could not create them.
    is_own_grant = caller.name == entry.model.user and not (
        caller.is_admin
        or (required.scope == "folder" and caller.has_permission(Permission.MANAGE, required.resource_name))
    )
    if is_own_grant and any(
        (grant.permission, grant.resource_name) == (required.permission, required.resource_name)
        for grant in caller.grants
    ):
        return None
    if isinstance(grant := grants.create_grant(context, entry.model), IdempotentReplay):
        return None
    _record_ownership(context, options, entry, grant.id)
    return PlanStep(kind="grant", name=entry.name, action="create")


def _get_secret_ids(stored: Model | None) -> dict[str, str]:
    if isinstance(stored, Environment):
        return {f"secrets.{key}": secret_id for key, secret_id in stored.secret_ids.items()}
    return {"secret": stored.secret_id} if isinstance(stored, Connection) and stored.secret_id else {}


def _record_ownership(context: RequestContext, options: ApplyOptions, entry: ManifestEntry, resource_id: str) -> None:
    """Record that the manifest created `resource_id`.

    A crash before this write leaves the resource unowned, so it is never pruned.
    """
    if options.file_id:
        managed = ManagedResource(file_id=options.file_id, kind=entry.kind, name=entry.name, id=resource_id)
        run_transaction(context.runtime, lambda: (UnitOfWork().save(managed), None))
