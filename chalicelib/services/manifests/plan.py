"""Validates a whole manifest and computes the steps that applying it would take, without writing anything."""

from collections import Counter
from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter

from pydantic import Field

from chalicelib.domain.common.errors import RequestError
from chalicelib.domain.common.model import Model
from chalicelib.domain.jobs.job import Job
from chalicelib.domain.targets.requirements import TargetRequirements
from chalicelib.services.common.request_context import RequestContext
from chalicelib.services.common.staged_session import StagedSession
from chalicelib.services.jobs.create import NewJob
from chalicelib.services.manifests.entries import DatasourceEntry, ManifestEntry, ParsedManifest
from chalicelib.services.manifests.jobs import is_done
from chalicelib.services.manifests.prune import find_prunable_entries
from chalicelib.services.manifests.reconcile import (
    ManifestDryRun,
    find_pending_entries,
    prefetch_entry_records,
    reconcile_entry,
)
from chalicelib.services.manifests.steps import ApplyOptions, ManifestProblem, PlanStep

_MAX_PROBLEM_COUNT = 100
_MAX_NAMES_IN_NOTE = 10


class PlanRequest(ApplyOptions):
    text: str = Field(description="The file as it is: YAML or JSON.")
    prune: bool = Field(default=False, description="Also delete what this file created and no longer lists.")


class ManifestPlan(Model):
    file_id: str | None = Field(description="Send it with the steps.")
    problems: list[ManifestProblem] = Field(description="The first hundred, by line. With any, there are no steps.")
    missing_variables: list[str] = Field(description="Plan again with these in `variables`.")
    steps: list[PlanStep] = Field(description="In the order in which they must be applied.")
    unchanged: int
    notes: list[str]


def plan_manifest(context: RequestContext, body: PlanRequest) -> ManifestPlan:
    manifest = ParsedManifest.from_text(context, body, body.text)
    options = body.copy_with(file_id=manifest.id or body.file_id)
    if body.prune and not options.file_id:
        manifest.problems.append(
            ManifestProblem(line=1, field="id", message="is required in order to prune; add `id: NAME`")
        )
    steps, notes = ([], []) if manifest.problems else _simulate_apply(context, options, manifest)
    return ManifestPlan(
        file_id=options.file_id,
        problems=sorted(manifest.problems, key=lambda problem: problem.line or 0)[:_MAX_PROBLEM_COUNT],
        missing_variables=sorted({problem.variable for problem in manifest.problems if problem.variable}),
        steps=[] if manifest.problems else steps,
        unchanged=0 if manifest.problems else len(manifest.entries) - sum(step.line is not None for step in steps),
        notes=notes,
    )


def _simulate_apply(
    context: RequestContext, options: PlanRequest, manifest: ParsedManifest
) -> tuple[list[PlanStep], list[str]]:
    staged = StagedSession(context, include_history=False)
    entries = list(manifest.entries.values())
    if options.prune and options.file_id:
        entries += find_prunable_entries(staged.context, options.file_id, manifest.entries)
    pending, stored_jobs = find_pending_entries(staged.context, options, entries)
    prefetch_entry_records(staged, pending, stored_jobs)
    jobs = [entry.model for entry in pending if isinstance(entry.model, NewJob)]
    requirements_by_job = {job.name: job.get_requirements() for job in jobs}
    dry_run = ManifestDryRun(
        {member.name for requirements in requirements_by_job.values() for member in requirements.member_jobs}
        | {job.name for job in jobs if job.external_id or requirements_by_job[job.name].output_folders}
    )
    pending = _sort_by_dependency(pending, requirements_by_job)
    steps: list[PlanStep] = []
    reserved_names = {entry.name for entry in entries if entry.kind == "datasource"}
    # An entry that needs another to release something, such as a datasource name, succeeds in a later iteration.
    while True:
        rejected = []
        for entry in pending:
            try:
                if step := reconcile_entry(staged.context, options, entry, stored_jobs, dry_run):
                    steps.append(step.copy_with(line=entry.line, body=entry.body))
            except RequestError as error:
                rejected.append((entry, error))
        is_stalled = len(rejected) in {0, len(pending)}
        pending = [entry for entry, _ in rejected]
        if is_stalled:
            reservations = _build_reservations(pending, requirements_by_job, reserved_names)
            if not reservations:
                break
            reserved_names.update(entry.name for entry in reservations)
            pending = reservations + pending
    for entry, rejection in rejected:
        if entry.kind != "datasource" or entry.line:  # An implicit reservation's publisher reports the error.
            manifest.add_error(entry, rejection)
    notes = [] if options.create_only else _build_ignored_pause_notes(context, entries, stored_jobs)
    return steps, notes + (_build_ownership_notes(options, stored_jobs) if options.prune else [])


def _build_reservations(
    rejected: list[ManifestEntry], requirements_by_job: Mapping[str, TargetRequirements], reserved_names: set[str]
) -> list[ManifestEntry]:
    """Return an entry for each datasource that one `rejected` job reads and another, or the same job, publishes.

    A job can read only a datasource that exists, so no order would let the first job of such a cycle be created.
    """
    blocked = [requirements_by_job[entry.name] for entry in rejected if isinstance(entry.model, NewJob)]
    sources = {
        required.resource_name
        for requirements in blocked
        for required in requirements.permissions
        if required.is_datasource
    } - reserved_names
    folders = {
        name: folder
        for requirements in blocked
        for name, folder in requirements.output_folders.items()
        if name in sources
    }
    models = [DatasourceEntry(name=name, folder=folder) for name, folder in folders.items()]
    return [ManifestEntry("datasource", model.name, None, model.to_document(), model) for model in models]


def _sort_by_dependency(
    entries: list[ManifestEntry], requirements_by_job: Mapping[str, TargetRequirements]
) -> list[ManifestEntry]:
    """Return `entries` with each job after the jobs that it runs or reads from, and deletions last.

    The sort is stable.
    """
    publishers = {
        output: name for name, requirements in requirements_by_job.items() for output in requirements.output_folders
    }
    graph = {}
    for name, requirements in requirements_by_job.items():
        upstream_names = {
            publishers.get(required.resource_name, name)
            for required in requirements.permissions
            if required.is_datasource
        } - {name}
        if predecessors := upstream_names.union(
            member.name for member in requirements.member_jobs if member.name in requirements_by_job
        ):
            graph[name] = sorted(predecessors)
    try:
        ranks = {name: rank for rank, name in enumerate(TopologicalSorter(graph).static_order(), 1)}
    except CycleError:  # Existing flows may read each other's outputs, and the services reject a true cycle.
        ranks = {}
    last_rank = len(ranks) + 1
    return sorted(
        entries,
        key=lambda entry: last_rank if entry.model is None else ranks.get(entry.name, 0) * (entry.kind == "job"),
    )


def _build_ignored_pause_notes(
    context: RequestContext, entries: list[ManifestEntry], stored_jobs: Mapping[str, Job]
) -> list[str]:
    """Return a note that lists the enabled jobs whose entries have `paused: true`, which a user would otherwise assume
    to be paused.
    """
    names = [
        entry.name
        for entry in entries
        if isinstance(entry.model, NewJob)
        and entry.model.paused
        and (job := stored_jobs.get(entry.name))
        and not (job.pause or is_done(context, job))
    ]
    if not names:
        return []
    name_list = ", ".join(map(repr, names[:_MAX_NAMES_IN_NOTE])) + (", ..." if names[_MAX_NAMES_IN_NOTE:] else "")
    return [
        f"`paused: true` counts only when a job is created, so these stay enabled until you pause them: {name_list}."
    ]


def _build_ownership_notes(options: ApplyOptions, stored_jobs: Mapping[str, Job]) -> list[str]:
    counts = Counter(job.file_id for job in stored_jobs.values() if job.file_id not in {None, options.file_id})
    return [
        f"The file {file_id!r} created {count:,} of these jobs, and only it prunes them. If this is that file, "
        "give it that `id`."
        for file_id, count in counts.items()
    ]
