"""Maintains a job's dependency edges: the jobs that it runs, and the reverse edges from its dependencies."""

from chalicelib.access import dependency_graph
from chalicelib.domain.common.errors import ConflictError, FieldViolation, ValidationError
from chalicelib.domain.common.validation import create_field_error
from chalicelib.domain.jobs.job import Job, ReverseDependency
from chalicelib.domain.security.permissions import Permission
from chalicelib.ports.store import WriteOutcome
from chalicelib.services.common.request_context import RequestContext, create_unconfirmed_error
from chalicelib.store import keys
from chalicelib.store.record_mapping import build_put
from chalicelib.store.repository import Repository

_MAX_DESCENDANT_COUNT = 3000
"""A job stores the revision of each descendant, and must fit in one DynamoDB item."""


def link_members(context: RequestContext, job: Job) -> Job:
    """Return `job` with the ids of the jobs that it runs, and the revisions of the newly added ones. Reject a cycle."""
    repository, references, field = (
        context.repository,
        job.definition.get_requirements().member_jobs,
        job.definition.target_field,
    )
    members = {
        reference.name: job.member_ids[reference.name] for reference in references if reference.name in job.member_ids
    }
    summaries = repository.get_many(
        keys.build_job_summary_key,
        (reference.name for reference in references if reference.name not in members or reference.kinds),
    )
    for name, kinds in sorted(references):
        summary = summaries.get(name)
        if (
            name not in members
            and name != job.name
            and not (summary and context.user.has_permission(Permission.VIEW, summary.folder))
        ):
            raise create_field_error(field, name, "is not a job; GET /v1/jobs lists those that you may view")
        if summary and kinds and summary.kind not in kinds:
            raise create_field_error(
                field, name, f"is of the kind {summary.kind!r}; this node runs a {' or '.join(kinds)}"
            )
        members.setdefault(name, summary.id if summary else job.id)

    linked = {job_id: revisions for job_id, revisions in job.linked_revisions.items() if job_id in members.values()}
    for graph in dependency_graph.load_graphs(
        repository, repository.get_many(keys.build_job_key, set(members.values()) - linked.keys()).values()
    ):
        linked[graph.root.id] = {graph.root.id: graph.root.revision} | graph.get_revisions()
    if job.id in members.values() or any(
        job.id in linked[member_id] for member_id in linked.keys() - job.linked_revisions.keys()
    ):
        raise ValidationError(FieldViolation(field, "would make the job run itself; remove it from the cycle"))
    if (
        linked.keys() - job.linked_revisions.keys()
        and (descendant_count := sum(map(len, linked.values()))) > _MAX_DESCENDANT_COUNT
    ):
        raise ValidationError(
            FieldViolation(
                field,
                f"runs {descendant_count:,} jobs, counting those that they run; use at most {_MAX_DESCENDANT_COUNT:,}",
            )
        )
    return job.copy_with(member_ids=members, linked_revisions=linked)


def write_reverse_dependencies(repository: Repository, previous_job: Job | None, job: Job) -> None:
    """Write a reverse edge for each dependency that `job` has and `previous_job` lacks.

    Call this before writing the job: the edges can exceed one transaction, and a surplus edge is harmless.
    """
    permissions, dependency_ids = job.definition.get_required_permissions(), set(job.member_ids.values())
    calendar_names = set(job.definition.skip_calendars)
    if previous_job:
        permissions -= previous_job.definition.get_required_permissions()
        dependency_ids -= set(previous_job.member_ids.values())
        calendar_names -= set(previous_job.definition.skip_calendars)
    resources = dependency_graph.load_resources(repository, permissions)
    dependency_ids |= {resource.id for required in permissions if (resource := resources.find_resource(required))}
    dependency_ids |= {
        calendar.id for calendar in repository.get_many(keys.CALENDARS.build_name_key, calendar_names).values()
    }
    if WriteOutcome.UNKNOWN in repository.write(
        [[build_put(ReverseDependency(dependency_id=dependency_id, job_id=job.id))] for dependency_id in dependency_ids]
    ):
        raise create_unconfirmed_error()


def check_no_dependents(repository: Repository, job: Job, action: str) -> None:
    if next(dependency_graph.find_dependents(repository, job), None):
        raise ConflictError(
            f"Cannot {action} the job {job.name!r} while another job runs it; take it out of that one first."
        )
