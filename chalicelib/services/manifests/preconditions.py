"""Checks that a step still does what its plan showed.

In each check `planned_step` is the step that the client sent back. It is None during planning.
"""

from collections.abc import Iterable
from dataclasses import replace

from chalicelib.domain.common import ids
from chalicelib.domain.common.errors import PreconditionFailedError
from chalicelib.domain.common.json_documents import to_canonical_json
from chalicelib.domain.jobs.job import Job
from chalicelib.services.common.request_context import RequestContext
from chalicelib.services.manifests.steps import PlanStep, StepAction

_REMEDY = "this step was not applied. Review a new plan."


def compute_fingerprint(resource_id: str, dependents: Iterable[Job] = ()) -> str:
    """Return a digest that differs if the resource is recreated, or if one of `dependents` is added or edited."""
    return ids.compute_digest(to_canonical_json([resource_id, {job.id: job.revision for job in dependents}]))


def check_planned_action(planned_step: PlanStep | None, action: StepAction) -> None:
    """Raise `PreconditionFailedError` if `action`, which the entry now needs, differs from the planned action."""
    if planned_step and planned_step.action != action:
        event = "deleted or renamed" if action == "create" else "created"
        raise PreconditionFailedError(f"Someone {event} it after the plan was made, so {_REMEDY}")


def check_planned_fingerprint(planned_step: PlanStep | None, fingerprint: str) -> None:
    if planned_step and planned_step.fingerprint != fingerprint:
        raise PreconditionFailedError(
            f"It was recreated, or a job that runs it was edited, after the plan was made, so {_REMEDY}"
        )


def require_planned_revision(
    context: RequestContext, planned_step: PlanStep | None, action: StepAction, revision: int
) -> RequestContext:
    """Check `action` and the stored `revision` against `planned_step`, and return a context whose write is conditional
    on that revision.
    """
    if planned_step is None:
        return context
    check_planned_action(planned_step, action)
    if planned_step.revision != revision:
        raise PreconditionFailedError(
            f"Someone edited it after the plan was made: it is at revision {revision}, not {planned_step.revision}, "
            f"so {_REMEDY}"
        )
    return replace(context, if_match=revision)
