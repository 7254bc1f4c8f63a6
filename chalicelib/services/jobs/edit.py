"""One user's update of one job. Applies the rules of authorship and scope expansion for every route."""

from collections.abc import Callable
from itertools import islice
from typing import Any

from chalicelib.domain.common.errors import ConflictError, ValidationError
from chalicelib.domain.common.json_documents import diff_documents
from chalicelib.domain.jobs.audit import AuditChange as ScheduleChange
from chalicelib.domain.jobs.audit import create_audit_item
from chalicelib.domain.jobs.definition import Definition
from chalicelib.domain.jobs.job import Job, JobAction
from chalicelib.domain.runs.concurrency import Lock
from chalicelib.domain.runs.reasons import Reason, ReasonCode
from chalicelib.domain.schedules.schedule import SCHEDULE_FIELDS
from chalicelib.domain.security.permissions import Permission
from chalicelib.engine.alerts.routing import AlertRouter
from chalicelib.engine.conflict_retries import ConcurrentUpdateError
from chalicelib.engine.scheduling.job_updates import (
    auto_pause_job,
    build_job_update,
    get_schedule_effective_time,
)
from chalicelib.engine.unit_of_work import UnitOfWork
from chalicelib.ports.store import KeyRange
from chalicelib.services.common.request_context import RequestContext, run_transaction
from chalicelib.services.identity.folders import build_folder_creation
from chalicelib.services.jobs import dependencies, dependents, validation
from chalicelib.services.jobs.alert_recipients import check_author_change
from chalicelib.services.jobs.credentials import resolve_masks
from chalicelib.services.jobs.lookup import check_action, find_job
from chalicelib.services.jobs.outputs import reserve_outputs
from chalicelib.store import keys
from chalicelib.store.record_mapping import copy_version_from


class JobUpdate:
    def __init__(self, context: RequestContext, name: str, action: JobAction, permission: Permission) -> None:
        self.context = context
        self.actor = context.user.actor
        self.previous_job = find_job(context, name, permission)
        self.installation = context.repository.get_installation()
        self.now = context.runtime.clock.now()
        check_action(context, self.previous_job, action, self.installation, self.now)
        self.job = self.previous_job.increment_revision(self.actor, self.now)
        self.expanded_fields: list[str] = []
        self.dropped_fields: list[str] = []
        self.auto_pause_reason: Reason | None = None
        self.is_schedule_reset = False
        self._is_author_assigned = False
        self._unit = UnitOfWork()

    def add_audit_item(self, action: str, **details: Any) -> None:
        self._unit.save(create_audit_item(self.actor, f"{self.job.kind}.{action}", self.now, job=self.job, **details))

    def replace_definition(self, definition: Definition) -> None:
        """Replace the definition. A mask in `definition` stands for the stored credential."""
        old = self.previous_job.definition
        # Masks are resolved before validation, whose errors may quote a value.
        definition, self.expanded_fields, self.dropped_fields = resolve_masks(
            self.context, self.previous_job, definition
        )
        validation.validate_definition(self.context, self.installation, old, definition)
        if definition.name != old.name:
            dependencies.check_no_dependents(self.context.repository, self.previous_job, "rename")
        if definition.folder != old.folder:
            self.context.require_permission(Permission.EDIT, definition.folder)
            self._unit.merge(build_folder_creation(self.context.repository, definition.folder))
        if definition.only_one_instance and not old.only_one_instance:
            self._unit.save(self._build_open_runs_lock())

        self.job = dependencies.link_members(self.context, self.job.copy_with(definition=definition))
        if self.expanded_fields:
            self.job = self.job.record_scope_expansion(self.actor)
        if definition.get_timing_values() != old.get_timing_values():
            self.job, self.is_schedule_reset = self.job.copy_with(schedule_effective_time=self.now), True
        old_values, new_values = diff_documents(old.to_document(), self.job.definition.to_document())
        if fields := old_values.keys() - SCHEDULE_FIELDS:
            masked_documents = (
                old.mask_credentials().to_document(),
                self.job.definition.mask_credentials().to_document(),
            )
            before, after = (
                {name: document[name] for name in old_values if name in fields} for document in masked_documents
            )
            self.add_audit_item("update", before=before, after=after)
        if new_values.keys() & SCHEDULE_FIELDS:
            self.assign_author()

    def assign_author(self) -> None:
        """Make the user who performs this update the job's author."""
        self._is_author_assigned = True
        self.job = self.job.copy_with(author=self.actor)

    def resume_job(self) -> None:
        self.job, self.is_schedule_reset = self.job.mark_resumed(self.now), True

    def build_unit_of_work(
        self, schedule_change: ScheduleChange | None = None, reason: Reason | None = None
    ) -> UnitOfWork:
        """Validate the update and return its writes.

        `schedule_change` names the change for the audit log. If it is None, it is derived from the old and new
        schedule.
        """
        if self.is_schedule_reset:
            self.now = get_schedule_effective_time(self.context.repository, self.installation, self.job)
            self.job = self.job.copy_with(schedule_effective_time=self.now)
        job, previous_job = self.job, self.previous_job
        if self.is_schedule_reset and (
            violation := validation.find_no_slot_violation(job, self.installation, self.now)
        ):
            if schedule_change == "resumed":
                raise ConflictError(f"The job has no slot left to resume at. {violation.field}: {violation.message}.")
            raise ValidationError(violation)
        if job.definition.has_schedule:
            if self.is_schedule_reset:
                validation.check_credentials_present(job)
            self._enforce_authorship(is_resumed=schedule_change == "resumed")
            check_author_change(self.context, self.installation, previous_job, job)
        old_values, new_values = diff_documents(previous_job.to_schedule_document(), job.to_schedule_document())
        is_reapproved = (job.author, self.job.approved_revisions) != (
            previous_job.author,
            previous_job.approved_revisions,
        )
        if (
            schedule_change
            or old_values
            or is_reapproved
            or (previous_job.pause and not job.pause and not job.is_deleted)
        ):
            self.add_audit_item(
                "schedule",
                change=schedule_change or self._classify_schedule_change(),
                reason=reason,
                before=old_values,
                after=new_values,
            )
        if not self._unit.writes:
            self.job = previous_job
            return UnitOfWork()
        self._unit.merge(reserve_outputs(self.context, previous_job, self.job))
        return self._unit.merge(build_job_update(self.context.runtime, self.installation, previous_job, self.job))

    def list_affected_dependents(self) -> list[Job]:
        return dependents.list_affected_dependents(self.context, self.previous_job) if self.expanded_fields else []

    def _enforce_authorship(self, *, is_resumed: bool) -> None:
        job, context = self.job, self.context
        validation.check_target_not_empty(job)
        if self._is_author_assigned:
            self.job = job.copy_with(approved_revisions=validation.check_runnable(context, job, context.user))
        elif is_resumed:
            author = context.repository.get(keys.build_user_key(job.author.id))
            if author is None or not author.profile.active:
                raise ConflictError(f"Its author {job.author.name} is gone; set the schedule first, to make it yours.")
            validation.check_runnable(context, job, author)
        elif (
            job.author.id != self.actor.id
            and (reason := self._find_auto_pause_reason())
            and job.can_auto_pause(reason.code)
        ):
            alerts = AlertRouter(context.runtime, self.installation, self.now)
            self.job, alert_unit = auto_pause_job(job, reason, self.actor, self.now, alerts)
            self.auto_pause_reason = reason
            self._unit.merge(alert_unit)
        elif self.expanded_fields and job.author.id == self.actor.id:
            validation.check_runnable(context, job, context.user)

    def _find_auto_pause_reason(self) -> Reason | None:
        if self.expanded_fields not in ([], ["folder"]):
            field_list = ", ".join(f"`{field}`" for field in self.expanded_fields)
            return ReasonCode.WIDENED.create_reason(
                f"{self.actor.name} changed {field_list}, which {self.job.author.name} did not choose."
            )
        if self.job.folder != self.previous_job.folder:
            return ReasonCode.MOVED.create_reason(f"{self.actor.name} moved the job to another folder.")
        return None

    def _classify_schedule_change(self) -> ScheduleChange:
        had_schedule, has_schedule = self.previous_job.definition.has_schedule, self.job.definition.has_schedule
        return "changed" if had_schedule == has_schedule else "set" if has_schedule else "removed"

    def _build_open_runs_lock(self) -> Lock:
        """Return a job lock held by the started runs that are still active.

        Runs that started while the job allowed overlap hold no lock, but the next run must wait for them.
        """
        history = self.context.repository.query_collection(
            keys.get_run_collection(self.job.id), KeyRange("", keys.MAX_KEY_SUFFIX, descending=True)
        )
        recent_runs = islice(history, 200)
        lock = Lock(
            job_id=self.job.id, run_ids=[run.id for run in recent_runs if run.attempts and run.is_active(self.now)]
        )
        return copy_version_from(self.context.repository.get(keys.build_lock_key(self.job.id)), lock)


def commit_job_update(context: RequestContext, build_update: Callable[[], tuple[JobUpdate, UnitOfWork]]) -> JobUpdate:
    def build_unit() -> tuple[UnitOfWork, JobUpdate]:
        update, unit = build_update()
        if unit.writes:
            # Apply a pending auto-pause first, or this update could approve a scope expansion that the user has not
            # seen. The check follows `build_update`, so that it covers every revision that the update has read.
            if dependents.find_pending_expansion(context.runtime, update.previous_job):
                dependents.apply_pending_auto_pause(context.runtime, update.previous_job.id)
                raise ConcurrentUpdateError
            dependencies.write_reverse_dependencies(context.repository, update.previous_job, update.job)
        return unit, update

    return run_transaction(context.runtime, build_unit)
