"""Creates, lists and revokes grants, and reports the caller's own permissions."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import batched
from typing import Annotated

from chalicelib.access import dependency_graph
from chalicelib.access.os_users import can_read_store
from chalicelib.domain.common import ids
from chalicelib.domain.common.errors import ConflictError, FieldViolation, NotFoundError, ValidationError
from chalicelib.domain.common.model import Model, parse_enum_by_value
from chalicelib.domain.common.names import ROOT_FOLDER, Name, NewFolder
from chalicelib.domain.common.validation import create_field_error
from chalicelib.domain.jobs.audit import AuditItem, create_audit_item
from chalicelib.domain.resources.environments import Environment
from chalicelib.domain.resources.resource_set import Resource
from chalicelib.domain.security.permissions import Grant, Permission, RequiredPermission
from chalicelib.domain.security.users import User
from chalicelib.engine.alerts.routing import has_mail_sender
from chalicelib.engine.unit_of_work import UnitOfWork
from chalicelib.ports.store import KeyRange
from chalicelib.services.common.pagination import Page, PageQuery, find_page
from chalicelib.services.common.request_context import IdempotentReplay, RequestContext, run_transaction
from chalicelib.services.identity.folders import build_folder_creation
from chalicelib.services.identity.users import UserView, get_user_by_name
from chalicelib.store import keys

_MAX_USER_BYTES = 256 * 1024
"""The size limit of a user record: about 2,000 grants, and well within a DynamoDB item."""


class GrantRequest(Model):
    user: Name
    right: Annotated[Permission, parse_enum_by_value(Permission)]
    folder: NewFolder | None = None
    connection: Name | None = None
    environment: Name | None = None

    def to_permission(self) -> RequiredPermission:
        resource_names = {
            scope: resource_name
            for scope in ("folder", "connection", "environment")
            if (resource_name := getattr(self, scope)) is not None
        }
        if resource_names.keys() != {self.right.scope}:
            hint = ' (the root folder is "")' if self.right.scope == "folder" else ""
            raise ValidationError(
                FieldViolation(self.right.scope, f"is required for {self.right}, and no other of the three{hint}")
            )
        return RequiredPermission(self.right, resource_names[self.right.scope])


class GrantView(GrantRequest):
    id: str

    @classmethod
    def from_grant(cls, user: User, grant: Grant) -> GrantView:
        return cls.model_validate(
            {"id": grant.id, "user": user.name, "right": grant.permission, grant.permission.scope: grant.resource_name}
        )


class GrantQuery(PageQuery):
    user: Name | None = None


class CurrentUserView(UserView):
    grants: list[GrantView]
    root_right: Permission | None
    time_zone: str
    has_mail_sender: bool


def get_current_user(context: RequestContext) -> CurrentUserView:
    user, installation = context.user, context.repository.get_installation()
    return CurrentUserView.from_model(
        UserView.from_user(user),
        grants=[GrantView.from_grant(user, grant) for grant in user.grants],
        root_right=user.get_folder_permission(ROOT_FOLDER),
        time_zone=installation.settings.time_zone,
        has_mail_sender=has_mail_sender(context.runtime, installation),
    )


def create_grant(context: RequestContext, body: GrantRequest) -> GrantView | IdempotentReplay[GrantView]:
    required = body.to_permission()
    _require_grant_permission(context, required.permission, required.resource_name)

    def build_unit() -> tuple[UnitOfWork, GrantView | IdempotentReplay[GrantView]]:
        if (user := get_user_by_name(context.repository, body.user)) is None:
            raise create_field_error("user", body.user, "is not a user; ask an administrator to create them")
        resource_id = _resolve_resource_id(context, required)
        for grant in user.grants:
            if (grant.permission, grant.resource_name, grant.resource_id) == (
                required.permission,
                required.resource_name,
                resource_id,
            ):
                return UnitOfWork(), IdempotentReplay(GrantView.from_grant(user, grant))
        grant = Grant(
            id=f"{user.id}-{ids.generate_id()}",
            permission=required.permission,
            resource_name=required.resource_name,
            resource_id=resource_id,
        )
        updated_user = user.copy_with(grants=[*user.grants, grant])
        if len(updated_user.model_dump_json().encode()) > _MAX_USER_BYTES:
            raise ConflictError(f"{user.name} holds too many grants; replace some with one on a folder above them.")
        unit = UnitOfWork() if resource_id else build_folder_creation(context.repository, required.resource_name)
        return unit.save(updated_user, _build_audit_item(context, "create", user, grant)), GrantView.from_grant(
            user, grant
        )

    return run_transaction(context.runtime, build_unit)


def get_grant(context: RequestContext, grant_id: str) -> GrantView:
    return GrantView.from_grant(*_find_grant(context, grant_id))


def list_granted_folders(context: RequestContext, name: str, permission: object) -> list[str]:
    """Return the folders on which the user `name` is granted exactly `permission`.

    Only grants that the caller may view count.
    """
    user = get_user_by_name(context.repository, name)
    return (
        [
            grant.resource_name
            for grant in user.grants
            if grant.permission == permission and _can_view_grant(context, user, grant)
        ]
        if user
        else []
    )


def delete_grant(context: RequestContext, grant_id: str) -> None:
    def build_unit() -> tuple[UnitOfWork, None]:
        user, grant = _find_grant(context, grant_id)
        _require_grant_permission(context, grant.permission, grant.resource_name)
        updated_user = user.copy_with(grants=[other_grant for other_grant in user.grants if other_grant.id != grant.id])
        return UnitOfWork().save(updated_user, _build_audit_item(context, "delete", user, grant)), None

    run_transaction(context.runtime, build_unit)


def revoke_resource_grants(context: RequestContext, deleted_resource: Resource) -> None:
    """Delete every grant on `deleted_resource`.

    These grants no longer allow anything, but would appear to apply to a new resource of the same name.
    """
    for entries in batched(context.repository.query_collection(keys.USER_NAMES), 100):
        for user in context.repository.get_many(keys.build_user_key, (entry.user_id for entry in entries)).values():
            for grant in user.grants:
                if grant.resource_id == deleted_resource.id:
                    with suppress(NotFoundError):
                        delete_grant(context, grant.id)


def list_grants(context: RequestContext, query: GrantQuery) -> Page[GrantView]:
    def read_range(key_range: KeyRange) -> Iterator[tuple[str, tuple[User, Grant]]]:
        names = context.repository.query_merged(
            [keys.USER_NAMES], key_range._replace(low=key_range.low.rpartition("\n")[0])
        )
        for batch in batched((entry for entry in names if query.user in {None, entry[1].name}), 100):
            users = context.repository.get_many(keys.build_user_key, (entry.user_id for _, entry in batch))
            for user_sort_key, entry in batch:
                grants = users[entry.user_id].grants if entry.user_id in users else []
                grants_by_key = {f"{user_sort_key}\n{grant.id}": grant for grant in grants}
                yield from (
                    (sort_key, (users[entry.user_id], grants_by_key[sort_key]))
                    for sort_key in sorted(grants_by_key)
                    if sort_key >= key_range.low
                )

    page = find_page(
        context, query, read_range, lambda batch: (_can_view_grant(context, *user_grant) for user_grant in batch)
    )
    return page.render_items(lambda user_grant: GrantView.from_grant(*user_grant))


def _find_grant(context: RequestContext, grant_id: str) -> tuple[User, Grant]:
    user_id = grant_id.partition("-")[0]
    if ids.is_id(user_id) and (user := context.repository.get(keys.build_user_key(user_id))):
        for grant in user.grants:
            if grant.id == grant_id and _can_view_grant(context, user, grant):
                return user, grant
    raise NotFoundError("There is no such grant; GET /v1/grants lists those that you may view.")


def _can_view_grant(context: RequestContext, user: User, grant: Grant) -> bool:
    caller = context.user
    return (
        caller.is_admin
        or caller.id == user.id
        or (grant.permission.scope == "folder" and caller.has_permission(Permission.MANAGE, grant.resource_name))
    )


def _require_grant_permission(context: RequestContext, permission: Permission, resource_name: str) -> None:
    if permission.scope == "folder":
        context.require_permission(Permission.MANAGE, resource_name)
    else:
        context.require_admin()


def _resolve_resource_id(context: RequestContext, required: RequiredPermission) -> str | None:
    if required.permission.scope == "folder":
        return None
    resource = dependency_graph.load_resources(context.repository, [required]).find_resource(required)
    if resource is None:
        raise create_field_error(required.permission.scope, required.resource_name, "does not exist; create it first")
    is_store_exposed = context.runtime.capabilities.exposes_store_to_tasks
    if is_store_exposed and isinstance(resource, Environment) and can_read_store(resource.spec):
        message = "runs as root or as Slotwise's own OS user, and so could read the store; give it another `osUser`"
        raise create_field_error("environment", required.resource_name, message)
    return resource.id


def _build_audit_item(context: RequestContext, action: str, user: User, grant: Grant) -> AuditItem:
    audit_values = {"after" if action == "create" else "before": GrantView.from_grant(user, grant).to_document()}
    audit_item = create_audit_item(
        context.user.actor, f"grant.{action}", context.runtime.clock.now(), subject=user.name
    )
    return audit_item.copy_with(
        folder=grant.resource_name if grant.permission.scope == "folder" else None, **audit_values
    )
