"""Erases a deleted job's definition at an administrator's request."""

from chalicelib.domain.common.errors import ConflictError
from chalicelib.engine.recovery.job_erasure import build_erasure, find_open_runs
from chalicelib.engine.unit_of_work import UnitOfWork
from chalicelib.services.common.request_context import RequestContext, run_transaction
from chalicelib.services.jobs.lookup import check_revision, find_job


def erase_job(context: RequestContext, name: str) -> None:
    def build_unit() -> tuple[UnitOfWork, None]:
        job = find_job(context, name)
        context.require_admin()
        check_revision(context, job)
        if not job.is_deleted:
            raise ConflictError(f"The job {job.name!r} is not deleted; delete it first, or give a deleted job's id.")
        if job.is_erased:
            return UnitOfWork(), None
        if run_id := find_open_runs(context.repository).get(job.id):
            raise ConflictError(
                f"The run {run_id} of the job {job.name!r} has not ended; cancel it or wait, then repeat."
            )
        return build_erasure(context.runtime, job, context.user.actor), None

    run_transaction(context.runtime, build_unit)
