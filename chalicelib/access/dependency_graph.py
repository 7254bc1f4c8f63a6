"""Resolves a job's transitive dependencies and the permissions that they require."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from itertools import batched

from chalicelib.domain.jobs.job import Job, ScopeExpansion
from chalicelib.domain.resources.resource_set import ResourceSet
from chalicelib.domain.security.permissions import Permission, RequiredPermission
from chalicelib.store import keys
from chalicelib.store.repository import Repository


@dataclass(frozen=True, slots=True)
class DependencyGraph:
    """A root job and all jobs that it runs, directly or transitively."""

    root: Job
    descendants: dict[str, Job]

    def list_required_permissions(self) -> list[RequiredPermission]:
        """Return all required permissions, the basic ones first. A descendant's are never basic for the root."""
        permissions = [
            RequiredPermission(Permission.RUN, self.root.folder, is_basic=True),
            *sorted(self.root.definition.get_requirements().permissions),
        ]
        for job in self.descendants.values():
            permissions.append(RequiredPermission(Permission.RUN, job.folder))
            permissions += [
                permission._replace(is_basic=False)
                for permission in sorted(job.definition.get_requirements().permissions)
            ]
        return sorted(permissions, key=lambda permission: not permission.is_basic)

    def get_revisions(self) -> dict[str, int]:
        return {job.id: job.revision for job in self.descendants.values()}

    def get_recipients(self) -> set[str]:
        return {*job.definition.get_requirements().recipients for job in (self.root, *self.descendants.values())}

    def get_subgraph(self, job_id: str) -> DependencyGraph:
        return DependencyGraph(
            self.descendants[job_id], _collect_descendants(self.descendants[job_id], self.descendants)
        )

    def find_unapproved_expansion(self, user_id: str, approved_revisions: Mapping[str, int]) -> ScopeExpansion | None:
        """Return a scope expansion that a user other than `user_id` made to a descendant after `approved_revisions`."""
        for job in self.descendants.values():
            expansion = job.find_unapproved_expansion(user_id, approved_revisions.get(job.id, 0))
            if expansion and self._has_path_before(job, expansion):
                return expansion
        return None

    def find_missing_content(self) -> str | None:
        """Return a description of the content that an empty descendant lacks, or None if no descendant is empty."""
        return next(
            filter(None, (job.definition.get_requirements().missing_work for job in self.descendants.values())), None
        )

    def has_cycle(self) -> bool:
        try:
            TopologicalSorter({job.id: job.member_ids.values() for job in self.descendants.values()}).prepare()
        except CycleError:
            return True
        return False

    def _has_path_before(self, job: Job, expansion: ScopeExpansion) -> bool:
        """Return whether any path from the root to `job` predates `expansion`.

        Adding a job to a parent approves the job's state at that time, but only for the paths through that edge. The
        author of the edge is irrelevant here: an edge added by another user is itself a scope expansion.
        """

        def is_older_edge(parent: Job, child_id: str) -> bool:
            return parent.linked_revisions.get(child_id, {}).get(job.id, 0) < expansion.revision

        return job.id in _collect_descendants(self.root, self.descendants, is_older_edge)


def load_graphs(repository: Repository, roots: Iterable[Job]) -> list[DependencyGraph]:
    roots = list(roots)
    jobs_by_id: dict[str, Job] = {}
    frontier = roots
    while missing_ids := {*job.member_ids.values() for job in frontier} - jobs_by_id.keys():
        loaded_jobs = repository.get_many(keys.build_job_key, missing_ids)
        jobs_by_id |= loaded_jobs
        frontier = list(loaded_jobs.values())
    return [DependencyGraph(root, _collect_descendants(root, jobs_by_id) if jobs_by_id else {}) for root in roots]


def load_graph(repository: Repository, root: Job) -> DependencyGraph:
    return load_graphs(repository, [root])[0]


def _collect_descendants(
    root: Job, jobs_by_id: Mapping[str, Job], should_traverse: Callable[[Job, str], bool] = lambda *_: True
) -> dict[str, Job]:
    descendants: dict[str, Job] = {}
    stack = [root]
    while stack:
        parent = stack.pop()
        for job_id in sorted(parent.member_ids.values()):
            if job_id not in descendants and (job := jobs_by_id.get(job_id)) and should_traverse(parent, job_id):
                descendants[job_id] = job
                stack.append(job)
    return descendants


def find_dependents(repository: Repository, job: Job) -> Iterator[Job]:
    """Yield the jobs that run `job`, directly or transitively."""
    visited_ids, pending_ids = {job.id}, [job.id]
    while pending_ids:
        for dependent in find_possible_dependents(repository, child_id := pending_ids.pop()):
            if dependent.id not in visited_ids and child_id in dependent.member_ids.values():
                visited_ids.add(dependent.id)
                pending_ids.append(dependent.id)
                yield dependent


def find_possible_dependents(repository: Repository, resource_id: str) -> Iterator[Job]:
    """Yield the undeleted jobs that use the connection, environment or job `resource_id`.

    The result may include jobs that no longer use the resource.
    """
    for dependencies in batched(repository.query_collection(keys.get_dependent_collection(resource_id)), 100):
        yield from (
            job
            for job in repository.get_many(
                keys.build_job_key, (dependency.job_id for dependency in dependencies)
            ).values()
            if not job.is_deleted
        )


def load_resources(repository: Repository, permissions: Iterable[RequiredPermission]) -> ResourceSet:
    permissions = list(permissions)
    return ResourceSet(
        connections=repository.get_many(
            keys.CONNECTIONS.build_name_key,
            (permission.resource_name for permission in permissions if permission.permission is Permission.CONNECT),
        ),
        environments=repository.get_many(
            keys.ENVIRONMENTS.build_name_key,
            (permission.resource_name for permission in permissions if permission.permission is Permission.USE),
        ),
        datasources=repository.get_many(
            keys.DATASOURCES.build_name_key,
            (permission.resource_name for permission in permissions if permission.is_datasource),
        ),
    )
