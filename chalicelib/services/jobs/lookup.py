"""Looks up a job for a user, and checks the user's permission and the request's preconditions."""

from datetime import datetime

from chalicelib.domain.common import ids
from chalicelib.domain.common.errors import NotFoundError
from chalicelib.domain.common.names import normalize_unicode
from chalicelib.domain.jobs.job import Job, JobAction
from chalicelib.domain.resources.settings import InstallationSettings
from chalicelib.domain.security.permissions import Permission
from chalicelib.services.common.request_context import RequestContext
from chalicelib.services.common.revisions import check_if_match
from chalicelib.store import keys
from chalicelib.store.repository import CorruptRecordError, Repository, UnsupportedFormatError


def find_job(context: RequestContext, name: str, permission: Permission = Permission.VIEW) -> Job:
    """Return the job whose id is `name`, else the live job of that name, else the last one deleted under it.

    Require `permission` on its folder.
    """
    job = _resolve_job(context.repository, normalize_unicode(name))
    if job is None or not context.user.has_permission(Permission.VIEW, job.folder):
        raise NotFoundError(f"There is no job {name[:128]!r}; GET /v1/jobs lists those that you may view.")
    context.require_permission(permission, job.folder)
    return job


def _resolve_job(repository: Repository, name: str) -> Job | None:
    if ids.is_id(name) and (job := repository.get(keys.build_job_key(name))):
        return job
    if summary := repository.get(keys.build_job_summary_key(name)):
        return repository.get_required(keys.build_job_key(summary.id))
    tombstone = repository.get(keys.build_name_tombstone_key(name))
    return repository.get_required(keys.build_job_key(tombstone.job_id)) if tombstone else None


def check_revision(context: RequestContext, job: Job) -> None:
    check_if_match(context, "job", job.revision, job.updated_by.name)


def check_action(
    context: RequestContext, job: Job, action: JobAction, installation: InstallationSettings, now: datetime
) -> None:
    check_revision(context, job)
    job.get_state(context.repository.get_required(keys.build_cursor_key(job.id)), installation, now).validate_action(
        action, job.name
    )


def find_readable_jobs(repository: Repository, job_ids: set[str]) -> dict[str, Job]:
    """Return the jobs of `job_ids` by id, without those whose record cannot be read."""
    try:
        return repository.get_many(keys.build_job_key, job_ids)
    except CorruptRecordError, UnsupportedFormatError:
        return {job_id: job for job_id in job_ids if (job := repository.get_if_readable(keys.build_job_key(job_id))[1])}


def filter_viewable_job_ids(context: RequestContext, job_ids: set[str]) -> set[str]:
    if context.user.is_admin:
        return job_ids
    jobs = context.repository.get_many(keys.build_job_key, job_ids).values()
    return {job.id for job in jobs if context.user.has_permission(Permission.VIEW, job.folder)}
