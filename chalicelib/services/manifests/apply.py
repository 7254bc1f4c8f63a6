"""Applies a batch of a plan's steps.

Each step is authorized again and checked against its plan, so a stale or repeated step is safe.
"""

from collections.abc import Iterator
from functools import partial
from itertools import groupby

from pydantic import Field

from chalicelib.domain.common.errors import FieldViolation, RequestError, ValidationError
from chalicelib.domain.common.model import Model
from chalicelib.services.common.request_context import RequestContext
from chalicelib.services.common.staged_session import StagedSession
from chalicelib.services.jobs.create import NewJob
from chalicelib.services.manifests.entries import ManifestEntry, parse_entry
from chalicelib.services.manifests.reconcile import find_pending_entries, prefetch_entry_records, reconcile_entry
from chalicelib.services.manifests.steps import ApplyOptions, ManifestProblem, PlanStep, build_problems

MAX_STEP_COUNT = 250
"""Each change makes several sequential reads, and on DynamoDB all of them must fit in a request's 29 s."""


class ApplyRequest(ApplyOptions):
    steps: list[PlanStep] = Field(max_length=MAX_STEP_COUNT, description="The next of the plan's steps, as they came.")


class ApplyResult(Model):
    steps: list[PlanStep] = Field(description="What was done. A step that had nothing left to do is not listed.")
    problems: list[ManifestProblem] = Field(description="With any, stop and plan again.")


def apply_steps(context: RequestContext, body: ApplyRequest) -> ApplyResult:
    entries, applied_steps, problems = list[ManifestEntry](), list[PlanStep](), list[ManifestProblem]()
    for step in body.steps:
        try:
            entries.append(_parse_step(context, body, step))
        except RequestError as error:
            problems += build_problems(error, step.kind, step.name, step.line)
    if problems:
        return ApplyResult(steps=[], problems=problems)

    for is_batchable, group in groupby(entries, _is_batchable):
        for entry in _apply_batch(context, body, list(group), applied_steps) if is_batchable else group:
            try:
                applied_steps += _apply_entry(context, body, entry)
            except RequestError as error:
                return ApplyResult(
                    steps=applied_steps, problems=list(build_problems(error, entry.kind, entry.name, entry.line))
                )
    return ApplyResult(steps=applied_steps, problems=[])


def _parse_step(context: RequestContext, options: ApplyOptions, step: PlanStep) -> ManifestEntry:
    if step.action != "create" and step.fingerprint is None:
        raise ValidationError(
            FieldViolation("fingerprint", f"is required to {step.action}; send the step back as the plan gave it")
        )
    if step.action == "delete":
        return ManifestEntry(step.kind, step.name, None, planned_step=step)
    return parse_entry(context, options, step.kind, step.body, step.line)._replace(planned_step=step)


def _is_batchable(entry: ManifestEntry) -> bool:
    """Return True if `entry` is a job that neither runs another job nor reads a datasource.

    DynamoDB writes a batch in no defined order, so any other job must wait until its dependencies are stored.
    """
    if not isinstance(entry.model, NewJob):
        return False
    requirements = entry.model.get_requirements()
    return not (requirements.member_jobs or any(required.is_datasource for required in requirements.permissions))


def _apply_entry(context: RequestContext, options: ApplyOptions, entry: ManifestEntry) -> Iterator[PlanStep]:
    pending, stored_jobs = find_pending_entries(context, options, [entry])
    if pending and (step := reconcile_entry(context, options, entry, stored_jobs)):
        yield step


def _apply_batch(
    context: RequestContext, options: ApplyOptions, entries: list[ManifestEntry], applied_steps: list[PlanStep]
) -> list[ManifestEntry]:
    """Apply `entries` in one batch, and append their steps to `applied_steps`.

    Return the entries that remain to be applied.
    """
    staged = StagedSession(context, include_history=True)
    pending, stored_jobs = find_pending_entries(staged.context, options, entries)
    prefetch_entry_records(staged, pending, stored_jobs)
    committed_steps = staged.commit_actions(
        {
            entry.name: partial(reconcile_entry, options=options, entry=entry, stored_jobs=stored_jobs)
            for entry in pending
        }
    )
    applied_steps += committed_steps.values()
    return [entry for entry in pending if entry.name not in committed_steps]
