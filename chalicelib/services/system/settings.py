"""Reads and updates the installation's settings."""

import logging
from datetime import timedelta
from typing import Annotated

from chalicelib.access import dependency_graph
from chalicelib.domain.common import ids
from chalicelib.domain.common.json_documents import Document
from chalicelib.domain.common.validation import patch_model
from chalicelib.domain.jobs.audit import create_edit_audit_item
from chalicelib.domain.resources.environments import Environment, EnvironmentSpec
from chalicelib.domain.resources.settings import InstallationSettings, Settings, TimeZoneMigration
from chalicelib.domain.security.permissions import Permission, RequiredPermission
from chalicelib.domain.security.redaction import MASK
from chalicelib.engine.runtime import Runtime
from chalicelib.engine.scheduling.time_zone_migration import migrate_time_zone
from chalicelib.engine.unit_of_work import UnitOfWork
from chalicelib.ports.errors import UnavailableError
from chalicelib.services.common.request_context import RequestContext, run_transaction
from chalicelib.services.common.revisions import RevisionedView, check_if_match
from chalicelib.store import keys
from chalicelib.store.record_mapping import copy_version_from

log = logging.getLogger(__name__)

_TIME_ZONE_MIGRATION_TIMEOUT = timedelta(seconds=1)
"""Long enough to migrate a small installation's jobs before the response. Later ticks finish a large installation's."""


class SettingsView(RevisionedView, Settings):
    @classmethod
    def from_installation(cls, installation: InstallationSettings) -> SettingsView:
        return cls.from_model(installation.settings, revision=installation.revision)


def get_settings(context: RequestContext) -> SettingsView:
    settings = SettingsView.from_installation(context.repository.get_installation())
    if settings.mail_connection:
        required = RequiredPermission(Permission.CONNECT, settings.mail_connection)
        if not dependency_graph.load_resources(context.repository, [required]).is_allowed(context.user, required):
            return settings.copy_with(mail_connection=MASK)
    return settings


def update_settings(context: RequestContext, body: Annotated[Document, Settings]) -> SettingsView:
    context.require_admin()
    runtime = context.runtime

    def build_unit() -> tuple[UnitOfWork, InstallationSettings]:
        installation, now = runtime.repository.get_installation(), runtime.clock.now()
        check_if_match(context, "settings document", installation.revision)
        old, new = installation.settings, patch_model(installation.settings, body)
        if new == old:
            return UnitOfWork(), installation
        if new.mail_connection and new.mail_connection != old.mail_connection:
            resources = dependency_graph.load_resources(
                runtime.repository, [RequiredPermission(Permission.CONNECT, new.mail_connection)]
            )
            resources.require_connection(new.mail_connection, "smtp", field="mailConnection")
        audit_item = create_edit_audit_item(
            context.user.actor, "settings.update", now, "settings", old.to_document(), new.to_document()
        )
        revised = installation.apply_settings(new, now)
        unit = UnitOfWork().save(revised, audit_item)
        if new.time_zone != old.time_zone:
            unit.save(copy_version_from(runtime.repository.get(keys.ZONE_CHANGE), TimeZoneMigration(due_time=now)))
        return unit, revised

    settings = SettingsView.from_installation(run_transaction(runtime, build_unit))
    try:
        migrate_time_zone(runtime, deadline=runtime.clock.now() + _TIME_ZONE_MIGRATION_TIMEOUT)
    except UnavailableError as error:
        log.warning("Time zone migration was interrupted; later ticks will complete it: %s", error)
    return settings


def register_server_url(runtime: Runtime, url: str) -> None:
    """Store `url` as the API's address for callbacks and links.

    In a new local installation, also create the `local` environment.
    """

    def build_unit() -> tuple[UnitOfWork, None]:
        installation = runtime.repository.get_installation()
        unit = (
            UnitOfWork()
            if installation.listen_url == url
            else UnitOfWork().save(installation.copy_with(listen_url=url))
        )
        if runtime.capabilities.runs_local_tasks and installation.version is None:
            unit.save(
                Environment(id=ids.generate_id(), spec=EnvironmentSpec(name="local"), update_time=runtime.clock.now())
            )
        return unit, None

    run_transaction(runtime, build_unit)
