"""Completes and reports the auto-pauses that a job update causes."""

from chalicelib.domain.jobs.job import Job
from chalicelib.domain.runs.reasons import ReasonCode
from chalicelib.domain.security.permissions import Permission
from chalicelib.services.common.request_context import RequestContext
from chalicelib.services.jobs.dependents import auto_pause_dependent
from chalicelib.services.jobs.edit import JobUpdate
from chalicelib.services.jobs.views import AutoPauseView


def complete_auto_pauses(update: JobUpdate, *, is_dry_run: bool = False) -> list[AutoPauseView]:
    """Pause the dependents that the committed `update` affects, and return its auto-pauses, the job's own first.

    With `is_dry_run`, `update` need not be committed, and no dependent is paused.
    """
    context, reason = update.context, update.auto_pause_reason
    views = [build_auto_pause_view(context, update.job, reason.code)] if reason else []
    for dependent in update.list_affected_dependents():
        if not is_dry_run:
            auto_pause_dependent(context, dependent.id)
        views.append(build_auto_pause_view(context, dependent, ReasonCode.DEPENDENCY_WIDENED))
    return views


def build_auto_pause_view(context: RequestContext, job: Job, code: ReasonCode) -> AutoPauseView:
    """Return the view of an auto-pause of `job`, without its name and author if the caller may not view `job`."""
    if context.user.has_permission(Permission.VIEW, job.folder):
        return AutoPauseView(job=job.name, author=job.author.name, code=code)
    return AutoPauseView(job=None, author=None, code=code)
