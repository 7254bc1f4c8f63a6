"""Reconciles one manifest entry.

Planning runs this code in a staged session, so planning and applying follow the same rules.
"""

from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from chalicelib.domain.common.names import get_folder_ancestry
from chalicelib.domain.jobs.job import Job
from chalicelib.services.common.request_context import RequestContext
from chalicelib.services.common.staged_session import StagedSession
from chalicelib.services.jobs.create import NewJob
from chalicelib.services.manifests.entries import ManifestEntry
from chalicelib.services.manifests.jobs import create_manifest_job, find_stored_jobs, is_up_to_date, update_manifest_job
from chalicelib.services.manifests.preconditions import (
    check_planned_action,
)
from chalicelib.services.manifests.prerequisites import reconcile_settings, reconcile_user, reserve_datasource
from chalicelib.services.manifests.prune import prune_entry
from chalicelib.services.manifests.resources import reconcile_grant, reconcile_resource
from chalicelib.services.manifests.steps import ApplyOptions, PlanStep
from chalicelib.store import keys

_HANDLERS = {
    "grant": reconcile_grant,
    "user": reconcile_user,
    "settings": reconcile_settings,
    "datasource": reserve_datasource,
}


class ManifestDryRun(NamedTuple):
    dependency_names: Container[str]
    """The jobs on which another entry may depend.

    Only these are staged; staging the others would double the cost of a plan.
    """


def find_pending_entries(
    context: RequestContext, options: ApplyOptions, entries: Sequence[ManifestEntry]
) -> tuple[list[ManifestEntry], dict[str, Job]]:
    """Return `entries` without the jobs that need no change, and the stored jobs of `entries` by name."""
    stored_jobs = find_stored_jobs(context, (entry.name for entry in entries if entry.kind == "job"))

    def is_reconciled(entry: ManifestEntry) -> bool:
        if (job := stored_jobs.get(entry.name)) is None or not isinstance(entry.model, NewJob):
            return False
        # A planned create that conflicts with another job must be reported, even with `create_only`.
        is_planned_create = entry.planned_step is not None and entry.planned_step.action == "create"
        return (options.create_only and not is_planned_create) or is_up_to_date(context, job, entry.model)

    return [entry for entry in entries if not is_reconciled(entry)], stored_jobs


def prefetch_entry_records(
    staged: StagedSession, entries: Sequence[ManifestEntry], stored_jobs: Mapping[str, Job]
) -> None:
    jobs, user = [entry.model for entry in entries if isinstance(entry.model, NewJob)], staged.context.user
    stored_ids = [stored_jobs[entry.name].id for entry in entries if entry.kind == "job" and entry.name in stored_jobs]
    paths = {*get_folder_ancestry(folder)[1:] for folder in {job.folder for job in jobs}}
    idempotency_keys = (keys.build_idempotency_key(user.id, job.external_id) for job in jobs if job.external_id)
    staged.prefetch_records(
        [*map(keys.FOLDERS.build_name_key, paths), *map(keys.build_cursor_key, stored_ids), *idempotency_keys]
    )
    staged.context.repository.query_collections([keys.get_dependent_collection(job_id) for job_id in stored_ids])


def reconcile_entry(
    context: RequestContext,
    options: ApplyOptions,
    entry: ManifestEntry,
    stored_jobs: Mapping[str, Job],
    dry_run: ManifestDryRun | None = None,
) -> PlanStep | None:
    if entry.model is None:
        return prune_entry(context, options.file_id, entry)
    if not isinstance(entry.model, NewJob):
        return _HANDLERS.get(entry.kind, reconcile_resource)(context, options, entry)
    if entry.name in stored_jobs:
        return update_manifest_job(context, options, entry.model, entry.planned_step, is_dry_run=dry_run is not None)
    check_planned_action(entry.planned_step, "create")
    return create_manifest_job(
        context, options, entry.model, check_only=bool(dry_run and entry.name not in dry_run.dependency_names)
    )
