"""Auto-pauses the scheduled jobs that run a job whose scope another user has expanded."""

import logging

from chalicelib.access import dependency_graph
from chalicelib.access.run_authorization import create_dependency_expansion_reason
from chalicelib.domain.common.errors import ConflictError
from chalicelib.domain.jobs.job import Job, JobState, ScopeExpansion
from chalicelib.domain.runs.reasons import ReasonCode
from chalicelib.engine.alerts.routing import AlertRouter
from chalicelib.engine.runtime import Runtime
from chalicelib.engine.scheduling.job_updates import build_auto_pause_unit
from chalicelib.engine.unit_of_work import UnitOfWork
from chalicelib.ports.errors import UnavailableError
from chalicelib.services.common.request_context import RequestContext, run_transaction
from chalicelib.store import keys

log = logging.getLogger(__name__)


def list_affected_dependents(context: RequestContext, job: Job) -> list[Job]:
    """Return the jobs of other authors that would be auto-paused if the caller expanded the scope of `job`."""
    dependents = dependency_graph.find_dependents(context.repository, job)
    return [
        dependent
        for dependent in dependents
        if dependent.author.id != context.user.id and _can_auto_pause(context.runtime, dependent)
    ]


def auto_pause_dependent(context: RequestContext, job_id: str) -> None:
    """Auto-pause the dependent `job_id` after the edit has committed, since a job can have any number of dependents.

    If this call fails or never happens, the dependent's next slot or edit pauses it.
    """
    try:
        apply_pending_auto_pause(context.runtime, job_id)
    except (ConflictError, UnavailableError) as error:
        log.warning("Switch-off deferred to the job's next slot: %s", error, extra={"job": job_id})


def apply_pending_auto_pause(runtime: Runtime, job_id: str) -> None:
    def build_unit() -> tuple[UnitOfWork, None]:
        job, installation = (
            runtime.repository.get_required(keys.build_job_key(job_id)),
            runtime.repository.get_installation(),
        )
        if (expansion := find_pending_expansion(runtime, job)) is None:
            return UnitOfWork(), None
        alerts = AlertRouter(runtime, installation, runtime.clock.now())
        return build_auto_pause_unit(
            runtime, installation, job, create_dependency_expansion_reason(expansion), expansion.by, alerts
        ), None

    run_transaction(runtime, build_unit)


def find_pending_expansion(runtime: Runtime, job: Job) -> ScopeExpansion | None:
    expansion = dependency_graph.load_graph(runtime.repository, job).find_unapproved_expansion(
        job.author.id, job.approved_revisions
    )
    return expansion if expansion and _can_auto_pause(runtime, job) else None


def _can_auto_pause(runtime: Runtime, job: Job) -> bool:
    state = job.get_state(
        runtime.repository.get_required(keys.build_cursor_key(job.id)),
        runtime.repository.get_installation(),
        runtime.clock.now(),
    )
    return state is not JobState.DONE and job.can_auto_pause(ReasonCode.DEPENDENCY_WIDENED)
