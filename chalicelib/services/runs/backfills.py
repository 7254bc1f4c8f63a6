"""Runs a job for the slots of a past time range."""

from datetime import datetime
from itertools import islice

from pydantic import Field

from chalicelib.access import dependency_graph
from chalicelib.domain.common import ids
from chalicelib.domain.common.errors import ConflictError, NotFoundError
from chalicelib.domain.common.model import Model
from chalicelib.domain.common.time_types import ONE_MICROSECOND, Instant, format_instant
from chalicelib.domain.common.validation import create_field_error
from chalicelib.domain.jobs.audit import create_audit_item
from chalicelib.domain.jobs.job import Job
from chalicelib.domain.resources.settings import InstallationSettings
from chalicelib.domain.runs.reasons import Reason, ReasonCode
from chalicelib.domain.runs.start_rules import check_calendars
from chalicelib.domain.runs.states import RunState
from chalicelib.domain.schedules import backfills
from chalicelib.domain.schedules.backfills import Backfill, BackfillState
from chalicelib.domain.schedules.slot_calculator import SlotCalculator
from chalicelib.domain.security.permissions import Permission
from chalicelib.engine.job_calendars import load_job_calendars
from chalicelib.engine.scheduling.backfills import advance_backfill
from chalicelib.engine.steps.task_completion import get_version_slot
from chalicelib.engine.unit_of_work import UnitOfWork
from chalicelib.ports.queue import QueueMessage
from chalicelib.ports.store import KeyRange
from chalicelib.services.common.pagination import Page, PageQuery, find_page
from chalicelib.services.common.request_context import IdempotentReplay, RequestContext, run_transaction
from chalicelib.services.jobs import validation
from chalicelib.services.jobs.lookup import check_action, find_job
from chalicelib.store import keys
from chalicelib.store.record_mapping import build_version_check

_MAX_SLOT_COUNT = 50_000
"""The limit on the slots in the range, before any are excluded: about one month of a schedule that fires every minute.
"""


class BackfillRequest(Model):
    from_: Instant = Field(alias="from")
    to: Instant = Field(description="Included, like `from`.")
    dry_run: bool = Field(default=False, description="Only say which slots would run.")
    max_runs: int = Field(default=100, ge=1, le=2000, description="More slots than this are refused.")
    concurrency: int = Field(default=1, ge=1, le=20, description="A one-at-a-time job runs one at a time.")
    include_succeeded: bool = False


class BackfillView(Model):
    id: str | None = Field(description="Null in a dry run.")
    job: str
    run_as: str
    state: BackfillState | None
    reason: Reason | None
    slots: list[Instant]
    running: list[str]
    ended: dict[RunState, int]
    create_time: datetime
    warnings: list[str] = Field(default=[], description="Only in the response that starts it, or of a dry run.")

    @classmethod
    def from_backfill(cls, backfill: Backfill, job: Job) -> BackfillView:
        shared_fields = {name: value for name, value in backfill if name in cls.model_fields}
        return cls(
            **shared_fields | {"slots": backfill.slot_times, "run_as": backfill.run_as.name},
            job=job.name,
            running=backfill.open_run_ids,
        )


def start_backfill(
    context: RequestContext, name: str, body: BackfillRequest
) -> BackfillView | IdempotentReplay[BackfillView]:
    def build_unit() -> tuple[UnitOfWork, BackfillView | IdempotentReplay[BackfillView]]:
        job = find_job(context, name, Permission.RUN)
        installation, now = context.repository.get_installation(), context.runtime.clock.now()
        check_action(context, job, "run", installation, now)
        backfill = Backfill(
            id=backfills.BACKFILL_ID_PREFIX + ids.generate_run_id(job.id, now),
            job_id=job.id,
            job_revision=job.revision,
            approved_revisions=validation.check_runnable(context, job, context.user) or None,
            run_as=context.user.actor,
            slots=[int(slot.timestamp()) for slot in _select_slots(context, job, installation, body, now)],
            concurrency=1 if job.definition.only_one_instance else body.concurrency,
            create_time=now,
            next_check_time=now,
        )
        view = BackfillView.from_backfill(backfill, job).copy_with(
            warnings=_list_publish_warnings(context, job, backfill.slot_times)
        )
        if body.dry_run:
            return UnitOfWork(), IdempotentReplay(view.copy_with(id=None, state=None))
        after = body.to_document() | {"runs": len(backfill.slots)}
        audit_item = create_audit_item(
            context.user.actor, "backfill.start", now, job=job, subject=backfill.id, after=after
        )
        return UnitOfWork([build_version_check(job)], [QueueMessage(backfill.id, now)]).save(backfill, audit_item), view

    return run_transaction(context.runtime, build_unit)


def get_backfill(context: RequestContext, backfill_id: str) -> BackfillView:
    return BackfillView.from_backfill(*_find_backfill(context, backfill_id, Permission.VIEW))


def list_backfills(context: RequestContext, name: str, query: PageQuery) -> Page[BackfillView]:
    job, now = find_job(context, name), context.runtime.clock.now()
    page = find_page(
        context,
        query,
        lambda key_range: context.repository.query_merged([keys.get_backfill_collection(job.id)], key_range),
        lambda batch: (backfill.expire_time is None or now < backfill.expire_time for backfill in batch),
        KeyRange("", keys.MAX_KEY_SUFFIX, descending=True),
    )
    return page.render_items(lambda backfill: BackfillView.from_backfill(backfill, job))


def cancel_backfill(context: RequestContext, backfill_id: str) -> BackfillView:
    def build_unit() -> tuple[UnitOfWork, None]:
        backfill, job = _find_backfill(context, backfill_id, Permission.RUN)
        if backfill.state is not BackfillState.RUNNING:
            raise ConflictError(f"The backfill is over ({backfill.state}), so there is nothing to cancel.")
        actor, now = context.user.actor, context.runtime.clock.now()
        cancelled = backfill.copy_with(
            reason=ReasonCode.CANCELLED.create_reason(f"{actor.name} cancelled the backfill."), next_check_time=now
        )
        audit_item = create_audit_item(actor, "backfill.cancel", now, job=job, subject=backfill.id)
        return UnitOfWork(messages=[QueueMessage(backfill.id, now)]).save(cancelled, audit_item), None

    run_transaction(context.runtime, build_unit)
    advance_backfill(
        context.runtime, backfill_id
    )  # Advance before responding, so that no queued run of the backfill starts after the response.
    return get_backfill(context, backfill_id)


def _find_backfill(context: RequestContext, backfill_id: str, permission: Permission) -> tuple[Backfill, Job]:
    is_well_formed = backfill_id.startswith(backfills.BACKFILL_ID_PREFIX) and ids.is_run_id(
        backfill_id.removeprefix(backfills.BACKFILL_ID_PREFIX)
    )
    if is_well_formed and (backfill := context.repository.get(keys.build_backfill_key(backfill_id))):
        job = context.repository.get_required(keys.build_job_key(backfill.job_id))
        if context.user.has_permission(Permission.VIEW, job.folder):
            context.require_permission(permission, job.folder)
            return backfill, job
    raise NotFoundError("There is no such backfill; GET /v1/jobs/{name}/backfills lists a job's.")


def _list_publish_warnings(context: RequestContext, job: Job, slots: list[datetime]) -> list[str]:
    """Return a warning for each output, of `job` or a job that it runs, whose data is newer than some of `slots`."""
    jobs = [job, *dependency_graph.load_graph(context.repository, job).descendants.values()]
    names = sorted({*publisher.definition.get_requirements().output_folders for publisher in jobs})
    warnings = []
    for name, datasource in context.repository.get_many(keys.DATASOURCES.build_name_key, names).items():
        if datasource.current and context.user.has_permission(Permission.VIEW, datasource.folder):
            current_slot = get_version_slot(context.repository, datasource.current)
            if older_count := sum(slot < current_slot for slot in slots):
                warnings.append(
                    f"The datasource {name!r} has the data of the slot {format_instant(current_slot)}. Older slots "
                    f"({older_count:,} of {len(slots):,}) will run, but will not replace it."
                )
    return warnings


def _select_slots(
    context: RequestContext, job: Job, installation: InstallationSettings, body: BackfillRequest, now: datetime
) -> list[datetime]:
    definition, formatted_to = job.definition, format_instant(body.to)
    if not definition.build_recurrence().is_repeating:
        raise ConflictError("The job has no cron schedule, so it has no slots to fill; set one, or just run it.")
    if body.to < body.from_:
        raise create_field_error("to", formatted_to, "is before `from`; swap them")
    # Future slots are left to the schedule.
    calculator = SlotCalculator.from_unbounded_timing(definition, installation.zone_periods)
    slots = list(islice(calculator.iterate_slots(body.from_ - ONE_MICROSECOND, min(body.to, now)), _MAX_SLOT_COUNT + 1))
    if len(slots) > _MAX_SLOT_COUNT:
        raise create_field_error(
            "to", formatted_to, f"makes a range of more than {_MAX_SLOT_COUNT:,} slots; fill it in parts"
        )

    covered_slots = (
        _find_covered_slots(context, job, slots[0], include_succeeded=not body.include_succeeded) if slots else set()
    )
    calendars = load_job_calendars(context.repository, [job]).get_calendars(job)
    selected_slots = [
        slot
        for slot in slots
        if slot not in covered_slots and not check_calendars(calendars, slot, job.get_time_zone(installation))
    ]
    if len(selected_slots) > body.max_runs:
        raise create_field_error(
            "maxRuns",
            body.max_runs,
            f"is less than the {len(selected_slots):,} slots to run; raise it, or narrow the range",
        )
    return selected_slots


def _find_covered_slots(
    context: RequestContext, job: Job, first_slot: datetime, *, include_succeeded: bool
) -> set[datetime]:
    """Return the slots that have an open run or are pending in another backfill, which would otherwise run twice.

    With `include_succeeded`, also return the slots that have succeeded.
    """
    # Backfills are read first, so a slot that one of them starts concurrently appears among the runs.
    active_backfills = (
        backfill
        for backfill in context.repository.query_collection(keys.get_backfill_collection(job.id))
        if not backfill.reason
    )
    pending_slots = {*backfill.slot_times[backfill.started_count :] for backfill in active_backfills}
    history = context.repository.query_collection(
        keys.get_run_collection(job.id), KeyRange(ids.format_timestamp(first_slot), keys.MAX_KEY_SUFFIX, page_size=1000)
    )
    return pending_slots | {
        run.scheduled_time for run in history if not run.has_ended or (include_succeeded and run.is_production_success)
    }
