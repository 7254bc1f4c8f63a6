"""Verifies before every attempt that the run's user still has the required permissions and approved the job's scope."""

from collections.abc import Sequence
from typing import NamedTuple

from chalicelib.access import dependency_graph, recipient_policy
from chalicelib.access.dependency_graph import DependencyGraph
from chalicelib.domain.common.model import Record
from chalicelib.domain.jobs.job import Job, ScopeExpansion
from chalicelib.domain.resources.resource_set import ResourceSet
from chalicelib.domain.resources.settings import InstallationSettings
from chalicelib.domain.runs.reasons import Reason, ReasonCode
from chalicelib.domain.runs.run import Run
from chalicelib.domain.runs.start_rules import AutoPauseJob, FailRun, SkipRun
from chalicelib.domain.security.permissions import RequiredPermission
from chalicelib.domain.security.users import User
from chalicelib.store import keys
from chalicelib.store.repository import Repository


class AuthorizationResult(NamedTuple):
    blocker: SkipRun | AutoPauseJob | FailRun | None
    is_admin: bool
    graph: DependencyGraph
    resources: ResourceSet
    """The resources of all runs in the batch."""
    read_set: list[Record]
    """Every record that the result depends on."""


def authorize_runs(
    repository: Repository, attempts: Sequence[tuple[Run, Job]], installation: InstallationSettings
) -> list[AuthorizationResult]:
    users = repository.get_many(keys.build_user_key, (run.run_as.id for run, _ in attempts))
    graphs = dependency_graph.load_graphs(repository, (job for _, job in attempts))
    permission_lists = [graph.list_required_permissions() for graph in graphs]
    resources = dependency_graph.load_resources(repository, (*permission_list for permission_list in permission_lists))
    results = []
    for (run, _), graph, permissions in zip(attempts, graphs, permission_lists, strict=True):
        user = users.get(run.run_as.id)
        blocker = _find_blocker(run, graph, permissions, user, resources)
        if (
            user
            and not blocker
            and (
                address := recipient_policy.find_disallowed_address(
                    repository, installation, user, graph.get_recipients()
                )
            )
        ):
            blocker = FailRun(
                ReasonCode.MISSING_RIGHT.create_reason(
                    f"{user.name} may not mail {address}, which {recipient_policy.VIOLATION_MESSAGE}."
                )
            )
        read_set = [graph.root, *graph.descendants.values(), *map(resources.find_resource, permissions), user]
        results.append(
            AuthorizationResult(blocker, bool(user and user.is_admin), graph, resources, list(filter(None, read_set)))
        )
    return results


def _find_blocker(
    run: Run, graph: DependencyGraph, permissions: list[RequiredPermission], user: User | None, resources: ResourceSet
) -> SkipRun | AutoPauseJob | FailRun | None:
    # A manual run or a retry may run as a user other than the current author, so its denial must not pause the job.
    blocker_type = AutoPauseJob if run.is_scheduled and not run.attempts else SkipRun
    user_name = run.run_as.name
    if user is None or not user.profile.active:
        return blocker_type(
            ReasonCode.AUTHOR_GONE.create_reason(
                f"{user_name}, whose rights it uses, is {'deactivated' if user else 'deleted'}."
            )
        )
    missing_permission = next(
        (permission for permission in permissions if not resources.is_allowed(user, permission)), None
    )
    if missing_permission and missing_permission.is_basic:
        return blocker_type(
            ReasonCode.RIGHT_LOST.create_reason(
                f"{user_name}, whose rights it uses, no longer holds {missing_permission}."
            )
        )
    if expansion := graph.root.find_unapproved_expansion(user.id, run.job_revision):
        return SkipRun(
            ReasonCode.WIDENED.create_reason(f"{expansion.by.name} widened the job after {user_name} chose to run it.")
        )
    if expansion := graph.find_unapproved_expansion(user.id, run.approved_revisions or {}):
        return blocker_type(create_dependency_expansion_reason(expansion))
    if missing_permission:
        return FailRun(
            ReasonCode.MISSING_RIGHT.create_reason(
                f"{user_name}, whose rights it uses, does not hold {missing_permission}."
            )
        )
    return _find_graph_error(graph) if graph.descendants else None


def _find_graph_error(graph: DependencyGraph) -> FailRun | None:
    """Return a failure if `graph` has a deleted job, a cycle or an empty job.

    Validation rejects these on save, but a descendant can be emptied later, and concurrent saves do not see each other.
    """
    if any(job.is_deleted for job in graph.descendants.values()):
        return FailRun(
            ReasonCode.DELETED.create_reason("A job that this one runs was deleted; remove it from this job.")
        )
    if graph.has_cycle():
        return FailRun(
            ReasonCode.CYCLE.create_reason("Concurrent edits made a job run itself; remove it from the cycle.")
        )
    if missing_content := graph.find_missing_content():
        return FailRun(
            ReasonCode.START_FAILED.create_reason(
                f"A job that this one runs has nothing to do; give it {missing_content}."
            )
        )
    return None


def create_dependency_expansion_reason(expansion: ScopeExpansion) -> Reason:
    """Return the reason for `expansion`. It omits the job's name, which the reader may not be permitted to see."""
    return ReasonCode.DEPENDENCY_WIDENED.create_reason(f"{expansion.by.name} widened a job that this one runs.")
