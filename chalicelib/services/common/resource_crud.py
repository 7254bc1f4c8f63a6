"""Audited CRUD by name for the resources that administrators manage: connections, environments, calendars and
webhooks.
"""

from collections.abc import Callable
from dataclasses import dataclass

from chalicelib.access import dependency_graph
from chalicelib.domain.alerts.deliveries import Webhook
from chalicelib.domain.common.errors import ConflictError, NotFoundError
from chalicelib.domain.common.json_documents import Document, get_changed_fields
from chalicelib.domain.common.model import Model
from chalicelib.domain.common.names import normalize_unicode
from chalicelib.domain.common.validation import create_field_error, patch_model
from chalicelib.domain.jobs.audit import create_audit_item, create_edit_audit_item
from chalicelib.domain.resources.connections import Connection
from chalicelib.domain.resources.environments import Environment
from chalicelib.domain.schedules.calendars import Calendar
from chalicelib.domain.security.credential_matching import restore_credentials
from chalicelib.domain.security.permissions import Permission
from chalicelib.engine.unit_of_work import UnitOfWork
from chalicelib.services.common.pagination import PageQuery, RawPage, find_collection_page
from chalicelib.services.common.request_context import RequestContext, run_transaction
from chalicelib.services.common.revisions import check_if_match
from chalicelib.services.jobs.credentials import reject_masks
from chalicelib.store.keys import RecordCollection


@dataclass(frozen=True)
class ResourceCrud[R: (Connection, Environment, Webhook, Calendar)]:
    kind: str
    collection: RecordCollection[R]
    is_public: bool = False

    def _is_visible(self, context: RequestContext, record: R) -> bool:
        return self.is_public or context.user.can_use_resource(record.id)

    def find(self, context: RequestContext, name: str) -> R:
        record = context.repository.get(self.collection.build_name_key(normalize_unicode(name)))
        if record is None or not self._is_visible(context, record):
            raise NotFoundError(
                f"There is no {self.kind} {name[:128]!r}; GET /v1/{self.kind}s lists those that you may use."
            )
        return record

    def find_for_update(self, context: RequestContext, name: str) -> R:
        record = self.find(context, name)
        context.require_admin()
        check_if_match(context, self.kind, record.revision)
        return record

    def find_page(self, context: RequestContext, query: PageQuery) -> RawPage[R]:
        return find_collection_page(context, query, self.collection, lambda record: self._is_visible(context, record))

    def create(self, context: RequestContext, record: R) -> R:
        return run_transaction(context.runtime, lambda: (self.build_creation(context, record), record))

    def update(self, context: RequestContext, name: str, body: Document, build_view: Callable[[R], Model]) -> R:
        """Apply the merge patch `body` to a record that has no secret in the vault.

        A mask in `url` keeps the stored credential.
        """

        def build_unit() -> tuple[UnitOfWork, R]:
            old = self.find_for_update(context, name)
            patch, unmatched_fields = restore_credentials(
                get_changed_fields(body, build_view(old).to_document()), old.spec.to_document()
            )
            reject_masks(unmatched_fields)
            return self.build_update(context, old, old.copy_with(spec=patch_model(old.spec, patch)))

        return run_transaction(context.runtime, build_unit)

    def build_creation(self, context: RequestContext, record: R) -> UnitOfWork:
        name = record.spec.name
        if context.repository.get(self.collection.build_name_key(name)):
            raise ConflictError(f"The name {name!r} is taken by another {self.kind}; choose a different one.")
        audit_item = create_audit_item(
            context.user.actor, f"{self.kind}.create", record.update_time, subject=name, after=record.spec.to_document()
        )
        return UnitOfWork().save(record, audit_item)

    def build_update(
        self, context: RequestContext, old: R, new: R, audit_fields: Document | None = None
    ) -> tuple[UnitOfWork, R]:
        """Return the unit of work that replaces `old` with `new`, and the revised record.

        `audit_fields` adds changes outside the spec to the audit item.
        """
        if new.spec.name != old.spec.name:
            raise create_field_error("name", new.spec.name, f"never changes; create another {self.kind} instead")
        if new == old:
            return UnitOfWork(), old
        now = context.runtime.clock.now()
        before, after = old.spec.to_document(), new.spec.to_document() | (audit_fields or {})
        audit_item = create_edit_audit_item(
            context.user.actor, f"{self.kind}.update", now, old.spec.name, before, after
        )
        new = new.copy_with(update_time=now, revision=old.revision + 1)
        return UnitOfWork().save(new, audit_item), new

    def build_deletion(self, context: RequestContext, record: R) -> UnitOfWork:
        now, name = context.runtime.clock.now(), record.spec.name
        audit_item = create_audit_item(
            context.user.actor, f"{self.kind}.delete", now, subject=name, before=record.spec.to_document()
        )
        return UnitOfWork().delete(record).save(audit_item)


def check_resource_unused(context: RequestContext, resource: Connection | Environment, permission: Permission) -> None:
    name = resource.spec.name
    for job in dependency_graph.find_possible_dependents(context.repository, resource.id):
        if any(
            (required.permission, required.resource_name) == (permission, name)
            for required in job.definition.get_required_permissions()
        ):
            raise ConflictError(
                f"The job {job.name!r} uses the {permission.scope} {name!r}; change or delete that job first."
            )
