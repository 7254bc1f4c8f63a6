"""Pauses, resumes and deletes a job."""

from typing import Annotated

from pydantic import Field

from chalicelib.domain.common.json_documents import Document
from chalicelib.domain.common.model import Model
from chalicelib.domain.runs.reasons import ReasonCode
from chalicelib.domain.schedules.schedule import Schedule
from chalicelib.domain.security.permissions import Permission
from chalicelib.engine.unit_of_work import UnitOfWork
from chalicelib.services.common.request_context import RequestContext
from chalicelib.services.jobs import dependencies
from chalicelib.services.jobs.edit import JobUpdate, commit_job_update
from chalicelib.services.jobs.update import apply_schedule
from chalicelib.services.jobs.views import JobView, load_job_view


class PauseRequest(Model):
    reason: str = Field(default="", max_length=500, description="Shown in `pauseReason`.")


def pause_job(context: RequestContext, name: str, body: PauseRequest) -> JobView:
    def build_update() -> tuple[JobUpdate, UnitOfWork]:
        update = JobUpdate(context, name, "pause", Permission.RUN)
        reason = ReasonCode.BY_USER.create_reason(
            f"{update.actor.name} paused it" + (f": {body.reason}" if body.reason else ".")
        )
        update.job = update.job.mark_paused(reason, update.actor, update.now)
        return update, update.build_unit_of_work("paused", reason)

    return load_job_view(context.runtime, commit_job_update(context, build_update).job)


def resume_job(context: RequestContext, name: str, body: Annotated[Document, Schedule]) -> JobView:
    def build_update() -> tuple[JobUpdate, UnitOfWork]:
        update = JobUpdate(context, name, "resume", Permission.RUN)
        apply_schedule(update, body)
        # Undoing a third party's manual pause keeps the author, who still intended the schedule to run.
        pause = update.previous_job.pause
        if not pause or pause.is_automatic or pause.by.id == update.previous_job.author.id:
            update.assign_author()
        update.resume_job()
        return update, update.build_unit_of_work("resumed")

    return load_job_view(context.runtime, commit_job_update(context, build_update).job)


def delete_job(context: RequestContext, name: str) -> JobView:
    def build_update() -> tuple[JobUpdate, UnitOfWork]:
        update = JobUpdate(context, name, "delete", Permission.EDIT)
        dependencies.check_no_dependents(context.repository, update.job, "delete")
        definition = update.job.definition
        update.add_audit_item("delete", before=definition.mask_credentials().to_document())
        target = definition.target.replace_credentials(lambda _: "")
        update.job = update.job.copy_with(
            is_deleted=True,
            pause=None,
            schedule_effective_time=update.now,
            definition=definition.replace_target(target),
        )
        return update, update.build_unit_of_work()

    return load_job_view(context.runtime, commit_job_update(context, build_update).job)
