"""Creates, reads, updates and deletes users."""

import secrets
from datetime import datetime
from typing import Annotated

from chalicelib.access.former_addresses import build_former_addresses
from chalicelib.domain.alerts.former_addresses import FormerAddressMigration
from chalicelib.domain.common import ids
from chalicelib.domain.common.errors import ConflictError, NotFoundError
from chalicelib.domain.common.json_documents import Document, get_changed_fields
from chalicelib.domain.common.names import normalize_unicode
from chalicelib.domain.common.validation import create_field_error, patch_model
from chalicelib.domain.jobs.audit import create_audit_item, create_edit_audit_item
from chalicelib.domain.security.users import SYSTEM_ACTOR, Actor, Administrators, Profile, User, UserName
from chalicelib.engine.unit_of_work import UnitOfWork
from chalicelib.ports.clock import Clock
from chalicelib.services.common.pagination import Page, PageQuery, find_collection_page
from chalicelib.services.common.request_context import RequestContext, run_transaction
from chalicelib.services.common.revisions import RevisionedView, check_if_match
from chalicelib.store import keys
from chalicelib.store.repository import Repository


class UserView(RevisionedView, Profile):
    id: str
    create_time: datetime

    @classmethod
    def from_user(cls, user: User) -> UserView:
        return cls.from_model(user.profile, id=user.id, create_time=user.create_time, revision=user.revision)


def get_user_by_name(repository: Repository, name: str) -> User | None:
    entry = repository.get(keys.USER_NAMES.build_name_key(normalize_unicode(name)))
    return repository.get(keys.build_user_key(entry.user_id)) if entry else None


def find_user(context: RequestContext, name: str) -> User:
    """Return the user `name`. Administrators can find any user; other callers can find only themselves."""
    user = get_user_by_name(context.repository, name)
    if user is None or not (context.user.is_admin or user.id == context.user.id):
        raise NotFoundError(f"There is no user {name[:128]!r} that you may view.")
    return user


def get_user(context: RequestContext, name: str) -> UserView:
    return UserView.from_user(find_user(context, name))


def list_users(context: RequestContext, query: PageQuery) -> Page[UserView]:
    def build_views(entries: list[UserName]) -> list[UserView]:
        return [
            UserView.from_user(user)
            for user in context.repository.get_many(keys.build_user_key, (entry.user_id for entry in entries)).values()
        ]

    caller = context.user
    return find_collection_page(
        context, query, keys.USER_NAMES, lambda entry: caller.is_admin or entry.user_id == caller.id
    ).render_batch(build_views)


def create_user(context: RequestContext, body: Profile) -> UserView:
    context.require_admin()
    return UserView.from_user(
        run_transaction(
            context.runtime,
            lambda: build_user_creation(context.repository, context.runtime.clock, context.user.actor, body),
        )
    )


def update_user(context: RequestContext, name: str, body: Annotated[Document, Profile]) -> UserView:
    def build_unit() -> tuple[UnitOfWork, User]:
        user = find_user(context, name)
        check_if_match(context, "user", user.revision)
        profile = patch_model(user.profile, get_changed_fields(body, UserView.from_user(user).to_document()))
        if profile.name != user.name:
            raise create_field_error("name", profile.name, "would falsify the audit log; create another user instead")
        return build_user_update(context.repository, context.runtime.clock, context.user.actor, user, profile)

    context.require_admin()
    return UserView.from_user(run_transaction(context.runtime, build_unit))


def delete_user(context: RequestContext, name: str) -> None:
    def build_unit() -> tuple[UnitOfWork, None]:
        user, now = find_user(context, name), context.runtime.clock.now()
        check_if_match(context, "user", user.revision)
        unit = _build_admin_list_update(context.repository, user, is_active_admin=False)
        unit.save(
            create_audit_item(
                context.user.actor, "user.delete", now, subject=user.name, before=user.profile.to_document()
            )
        )
        unit.save(*build_former_addresses(context.repository, user, None))
        return unit.delete(user, context.repository.get_required(keys.USER_NAMES.build_name_key(user.name))), None

    context.require_admin()
    run_transaction(context.runtime, build_unit)


def build_user_creation(
    repository: Repository, clock: Clock, actor: Actor, profile: Profile
) -> tuple[UnitOfWork, User]:
    if profile.name.casefold() == SYSTEM_ACTOR.name or repository.get(keys.USER_NAMES.build_name_key(profile.name)):
        raise ConflictError(f"The name {profile.name!r} is taken; choose a different one.")
    now = clock.now()
    user = User(id=ids.generate_id(), profile=profile, create_time=now, page_key=secrets.token_hex(16))
    audit_item = create_audit_item(actor, "user.create", now, subject=user.name, after=profile.to_document())
    unit = _build_admin_list_update(repository, user, is_active_admin=profile.admin and profile.active)
    if repository.get(keys.ADMINISTRATORS) is None:  # A new installation has no audit items to migrate.
        unit.save(FormerAddressMigration(is_complete=True))
    return unit.save(user, UserName(name=user.name, user_id=user.id), audit_item), user


def build_user_update(
    repository: Repository, clock: Clock, actor: Actor, user: User, profile: Profile
) -> tuple[UnitOfWork, User]:
    if profile == user.profile:
        return UnitOfWork(), user
    audit_item = create_edit_audit_item(
        actor, "user.update", clock.now(), user.name, user.profile.to_document(), profile.to_document()
    )
    updated_user = user.copy_with(profile=profile, revision=user.revision + 1)
    unit = _build_admin_list_update(repository, user, is_active_admin=profile.admin and profile.active)
    return unit.save(updated_user, audit_item, *build_former_addresses(repository, user, profile.email)), updated_user


def _build_admin_list_update(repository: Repository, user: User, *, is_active_admin: bool) -> UnitOfWork:
    administrators = repository.get(keys.ADMINISTRATORS) or Administrators()
    if is_active_admin == (user.id in administrators.ids):
        return UnitOfWork()
    if administrators.ids == [user.id]:
        raise ConflictError(f"{user.name} is the last active administrator; make someone else one first.")
    other_ids = [user_id for user_id in administrators.ids if user_id != user.id]
    return UnitOfWork().save(administrators.copy_with(ids=[*other_ids, user.id] if is_active_admin else other_ids))
