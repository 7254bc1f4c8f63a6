"""Applies the entries that jobs and grants need but a manifest does not own: settings, users and datasource names.

A field that such an entry omits keeps its value, and `--prune` never deletes these resources.
"""

from collections.abc import Callable

from chalicelib.domain.common import ids
from chalicelib.domain.common.errors import ConflictError
from chalicelib.domain.common.json_documents import Document, get_changed_fields
from chalicelib.domain.data.datasources import Datasource
from chalicelib.domain.jobs.audit import create_audit_item
from chalicelib.domain.security.permissions import Permission
from chalicelib.domain.security.users import Profile
from chalicelib.engine.unit_of_work import UnitOfWork
from chalicelib.services.common.request_context import RequestContext, run_transaction
from chalicelib.services.common.revisions import RevisionedView
from chalicelib.services.identity.folders import build_folder_creation
from chalicelib.services.identity.users import UserView, create_user, get_user_by_name, update_user
from chalicelib.services.manifests.entries import DatasourceEntry, ManifestEntry
from chalicelib.services.manifests.preconditions import (
    check_planned_action,
    check_planned_fingerprint,
    compute_fingerprint,
    require_planned_revision,
)
from chalicelib.services.manifests.steps import ApplyOptions, PlanStep
from chalicelib.services.system.settings import get_settings, update_settings
from chalicelib.store import keys


def reconcile_settings(context: RequestContext, options: ApplyOptions, entry: ManifestEntry) -> PlanStep | None:
    return _patch_specified_fields(context, entry, "settings", get_settings(context), update_settings)


def reconcile_user(context: RequestContext, options: ApplyOptions, entry: ManifestEntry) -> PlanStep | None:
    assert isinstance(entry.model, Profile)
    assert entry.body
    if not context.user.is_admin and entry.name != context.user.name:
        # The manager of a folder exports the bare names of its grantees, and may not learn which other names exist.
        if entry.body.keys() == {"name"}:
            return None
        context.require_admin()
    if (user := get_user_by_name(context.repository, entry.name)) is None:
        check_planned_action(entry.planned_step, "create")
        create_user(context, entry.model)
        notes = ["The user is an administrator."] if entry.model.admin else []
        return PlanStep(kind="user", name=entry.name, action="create", notes=notes)
    return _patch_specified_fields(
        context,
        entry,
        user.id,
        UserView.from_user(user),
        lambda context, patch: update_user(context, entry.name, patch),
    )


def reserve_datasource(context: RequestContext, options: ApplyOptions, entry: ManifestEntry) -> PlanStep | None:
    """Create a datasource without data, which jobs can name as a source and one job can later publish to."""
    assert isinstance(entry.model, DatasourceEntry)
    name, folder = entry.name, entry.model.folder

    def build_unit() -> tuple[UnitOfWork, PlanStep | None]:
        stored = context.repository.get(keys.DATASOURCES.build_name_key(name))
        if stored and context.user.has_permission(Permission.VIEW, stored.folder):
            return UnitOfWork(), None
        context.require_permission(Permission.EDIT, folder)
        if stored:
            raise ConflictError(f"The name {name!r} is taken by another datasource; choose a different one.")
        audit_item = create_audit_item(
            context.user.actor, "datasource.reserve", context.runtime.clock.now(), subject=name, folder=folder
        )
        unit = build_folder_creation(context.repository, folder).save(
            Datasource(id=ids.generate_id(), name=name, folder=folder), audit_item
        )
        notes = ["It has no data, so a job that reads it fails until a job has published it."]
        return unit, PlanStep(kind="datasource", name=name, action="create", notes=notes)

    return run_transaction(context.runtime, build_unit)


def _patch_specified_fields(
    context: RequestContext,
    entry: ManifestEntry,
    resource_id: str,
    stored: RevisionedView,
    update: Callable[[RequestContext, Document], object],
) -> PlanStep | None:
    assert entry.model
    assert entry.body is not None
    specified_fields = {name: value for name, value in entry.model.to_document().items() if name in entry.body}
    if not (patch := get_changed_fields(specified_fields, stored.to_document())):
        return None
    conditional_context = require_planned_revision(context, entry.planned_step, "change", stored.revision)
    check_planned_fingerprint(entry.planned_step, fingerprint := compute_fingerprint(resource_id))
    update(conditional_context, patch)
    return PlanStep(
        kind=entry.kind,
        name=entry.name,
        action="change",
        fields=list(patch),
        revision=stored.revision,
        fingerprint=fingerprint,
    )
