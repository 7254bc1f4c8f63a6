"""Lists the scheduled jobs that a user authors, and transfers them to an administrator."""

from collections.abc import Sequence
from datetime import timedelta
from functools import partial
from itertools import batched, compress

from pydantic import Field

from chalicelib.domain.common.errors import ConflictError, RequestError
from chalicelib.domain.common.model import Model
from chalicelib.domain.jobs.job import JobState
from chalicelib.domain.jobs.search_index import JobSummary, build_author_term
from chalicelib.domain.runs.reasons import ReasonCode
from chalicelib.domain.security.permissions import Permission
from chalicelib.domain.security.users import User
from chalicelib.engine.alerts.routing import has_mail_sender
from chalicelib.engine.unit_of_work import UnitOfWork
from chalicelib.services.common.pagination import Page, PageQuery
from chalicelib.services.common.request_context import RequestContext
from chalicelib.services.common.staged_session import StagedSession
from chalicelib.services.identity.users import find_user
from chalicelib.services.jobs import validation
from chalicelib.services.jobs.alert_recipients import check_new_author_address
from chalicelib.services.jobs.edit import JobUpdate, commit_job_update
from chalicelib.services.jobs.search import find_job_page, query_job_summaries
from chalicelib.services.jobs.views import JobView
from chalicelib.store import keys
from chalicelib.store.repository import FULL_RANGE

_TRANSFER_TIMEOUT = timedelta(seconds=20)
"""API Gateway ends a request after 29 s."""

_BATCH_SIZE = 100


class SkippedJob(Model):
    job: str
    why: str


class OwnershipTransferResult(Model):
    taken: list[str]
    left: list[SkippedJob]
    complete: bool = Field(description="False if time ran out: call again for the rest.")


def list_schedules(context: RequestContext, name: str, query: PageQuery) -> Page[JobView]:
    user = find_user(context, name)
    return find_job_page(context, query, partial(_get_ownership_flags, context, user), [build_author_term(user.name)])


def transfer_ownership(context: RequestContext, name: str) -> OwnershipTransferResult:
    context.require_admin()
    user = find_user(context, name)
    if user.id != context.user.id and has_mail_sender(context.runtime, context.repository.get_installation()):
        check_new_author_address(context, user.id)  # One error is clearer than the same error for every job.
    deadline = context.runtime.clock.now() + _TRANSFER_TIMEOUT
    transferred: list[str] = []
    skipped_jobs: list[SkippedJob] = []
    authored = (
        query_job_summaries(context, FULL_RANGE, [build_author_term(user.name)]) if user.id != context.user.id else ()
    )
    for summaries in batched((summary for _, summary in authored), _BATCH_SIZE):
        if context.runtime.clock.now() > deadline:
            return OwnershipTransferResult(taken=transferred, left=skipped_jobs, complete=False)
        batch_names, remaining = _transfer_batch(context, user, summaries)
        transferred += batch_names
        for summary in remaining:
            if context.runtime.clock.now() > deadline:
                return OwnershipTransferResult(taken=transferred, left=skipped_jobs, complete=False)
            try:
                transferred.append(_transfer_job(context, user, summary))
            except RequestError as error:
                skipped_jobs.append(SkippedJob(job=summary.name, why=str(error)))
    return OwnershipTransferResult(taken=transferred, left=skipped_jobs, complete=True)


def _transfer_batch(
    context: RequestContext, user: User, summaries: Sequence[JobSummary]
) -> tuple[list[str], list[JobSummary]]:
    """Transfer jobs in one batch. Return the names of the transferred jobs, and the summaries of those that remain."""
    staged = StagedSession(context, include_history=True)
    summaries = list(compress(summaries, _get_ownership_flags(staged.context, user, summaries)))
    staged.prefetch_records(keys.build_job_summary_key(summary.name) for summary in summaries)
    jobs = staged.context.repository.get_many(keys.build_job_key, (summary.id for summary in summaries))
    # A job that runs other jobs approves their revisions, so it must not read staged revisions that may never be
    # stored.
    independent = (summary for summary in summaries if not jobs[summary.id].member_ids)
    transferred = staged.commit_actions(
        {summary.id: partial(_transfer_job, user=user, summary=summary) for summary in independent}
    )
    return list(transferred.values()), [summary for summary in summaries if summary.id not in transferred]


def _get_ownership_flags(context: RequestContext, user: User, summaries: Sequence[JobSummary]) -> list[bool]:
    """Return, for each of `summaries`, whether it is a scheduled job of `user` that the caller may view.

    A `DONE` job is excluded: it runs again only on behalf of the user who resumes it.
    """
    repository, now = context.repository, context.runtime.clock.now()
    authored = (summary for summary in summaries if summary.has_schedule and summary.author.id == user.id)
    jobs = repository.get_many(
        keys.build_job_key,
        (summary.id for summary in authored if context.user.has_permission(Permission.VIEW, summary.folder)),
    )
    cursors, installation = repository.get_many(keys.build_cursor_key, jobs), repository.get_installation()
    active_ids = {
        job.id for job in jobs.values() if job.get_state(cursors[job.id], installation, now) is not JobState.DONE
    }
    return [summary.id in active_ids for summary in summaries]


def _transfer_job(context: RequestContext, user: User, summary: JobSummary) -> str:
    def build_update() -> tuple[JobUpdate, UnitOfWork]:
        update = JobUpdate(context, summary.id, "update", Permission.RUN)
        if update.job.author.id != user.id:
            raise ConflictError(f"{update.job.author.name} has just taken it over.")
        update.assign_author()
        # Resume a job that was paused only because its author was removed or lost a permission. A scope expansion still
        # needs review.
        is_orphaned = update.job.pause and update.job.pause.reason.code in {
            ReasonCode.AUTHOR_GONE,
            ReasonCode.RIGHT_LOST,
        }
        if is_orphaned and not validation.find_no_slot_violation(update.job, update.installation, update.now):
            update.resume_job()
        return update, update.build_unit_of_work()

    return commit_job_update(context, build_update).job.name
