"""Finds and deletes the resources that a manifest created and no longer lists."""

from collections.abc import Container, Iterator

from chalicelib.domain.common.errors import ConflictError, NotFoundError
from chalicelib.domain.manifests.managed_resources import ManagedResource, ResourceKind
from chalicelib.domain.security.permissions import Permission
from chalicelib.engine.unit_of_work import UnitOfWork
from chalicelib.services.common.request_context import RequestContext, run_transaction
from chalicelib.services.identity.grants import delete_grant, get_grant
from chalicelib.services.jobs.lifecycle import delete_job
from chalicelib.services.manifests.entries import ENTRY_MODELS, ManifestEntry
from chalicelib.services.manifests.jobs import find_stored_jobs
from chalicelib.services.manifests.preconditions import (
    check_planned_fingerprint,
    compute_fingerprint,
    require_planned_revision,
)
from chalicelib.services.manifests.resources import RESOURCE_SERVICES
from chalicelib.services.manifests.steps import PlanStep
from chalicelib.store import keys


def find_prunable_entries(
    context: RequestContext, file_id: str, entry_keys: Container[tuple[ResourceKind, str]]
) -> Iterator[ManifestEntry]:
    names = [
        summary.name
        for _, summary in context.repository.query_merged(keys.JOB_SEARCH_INDEX)
        if ("job", summary.name) not in entry_keys
    ]
    yield from (
        ManifestEntry("job", job.name, None)
        for job in find_stored_jobs(context, names).values()
        if job.file_id == file_id
    )
    for managed in sorted(
        _list_managed_resources(context, file_id), key=lambda managed: -list(ENTRY_MODELS).index(managed.kind)
    ):
        if (managed.kind, managed.name) not in entry_keys and _is_still_present(context, managed):
            yield ManifestEntry(managed.kind, managed.name, None)


def prune_entry(context: RequestContext, file_id: str | None, entry: ManifestEntry) -> PlanStep | None:
    """Delete the resource of `entry`, and return the step.

    Return None if it is already deleted, so that the request is idempotent.
    """
    revision = None
    if entry.kind == "job":
        if (job := find_stored_jobs(context, [entry.name]).get(entry.name)) is None:
            return None
        context.require_permission(Permission.EDIT, job.folder)
        if file_id is None or job.file_id != file_id:
            raise ConflictError("This file did not create it, and so does not prune it; plan again.")
        revision = job.revision
        check_planned_fingerprint(entry.planned_step, fingerprint := compute_fingerprint(job.id))
        delete_job(require_planned_revision(context, entry.planned_step, "delete", job.revision), job.id)
    else:
        candidates = (
            managed
            for managed in _list_managed_resources(context, file_id)
            if (managed.kind, managed.name) == (entry.kind, entry.name)
        )
        if (managed := next((managed for managed in candidates if _is_still_present(context, managed)), None)) is None:
            return None
        check_planned_fingerprint(entry.planned_step, fingerprint := compute_fingerprint(managed.id))
        if managed.kind == "grant":
            delete_grant(context, managed.id)
        else:
            services = RESOURCE_SERVICES[managed.kind]
            revision = services.crud.find(context, managed.name).revision
            services.delete(require_planned_revision(context, entry.planned_step, "delete", revision), managed.name)
        run_transaction(context.runtime, lambda: (UnitOfWork().delete(managed), None))
    return PlanStep(kind=entry.kind, name=entry.name, action="delete", revision=revision, fingerprint=fingerprint)


def _list_managed_resources(context: RequestContext, file_id: str | None) -> list[ManagedResource]:
    return list(context.repository.query_collection(keys.get_managed_collection(file_id))) if file_id else []


def _is_still_present(context: RequestContext, managed: ManagedResource) -> bool:
    try:
        resource = (
            get_grant(context, managed.id)
            if managed.kind == "grant"
            else RESOURCE_SERVICES[managed.kind].crud.find(context, managed.name)
        )
    except NotFoundError:
        return False
    return bool(resource.id == managed.id)
