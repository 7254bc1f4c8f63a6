"""Stores the results of finished attempts."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from chalicelib.domain.jobs.job import Job
from chalicelib.domain.runs.attempts import AttemptResult
from chalicelib.domain.runs.run import Run
from chalicelib.engine.run_transitions import update_runs_with_retry
from chalicelib.engine.runtime import Runtime


class AttemptCompletion(NamedTuple):
    run: Run
    """The run as the worker last read it, during the completed attempt."""
    job: Job
    result: AttemptResult
    end_time: datetime
    size_bytes: int


def write_completions(runtime: Runtime, completions: Sequence[AttemptCompletion]) -> list[AttemptCompletion]:
    """Write the result of each of `completions` to its run, and return those that must be retried."""
    # A run occurs twice in a batch only if its earlier attempt was closed in the meantime, so the later attempt is
    # used.
    completions_by_id = {
        completion.run.id: completion
        for completion in sorted(completions, key=lambda completion: len(completion.run.attempts))
    }

    def apply_result(run: Run) -> Run | None:
        started_run, job, result, end_time, _ = completions_by_id[run.id]
        if run.is_on_attempt(len(started_run.attempts)):
            return run.finish_attempt(result, job, end_time)
        if run.is_awaiting_lease_release and len(run.attempts) == len(started_run.attempts):
            return run.release_lease(result)
        return None  # The target has already called back, or the attempt was marked as lost.

    return [
        completions_by_id[run.id]
        for run in update_runs_with_retry(
            runtime, [completion.run for completion in completions_by_id.values()], apply_result
        )
    ]
