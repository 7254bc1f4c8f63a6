"""Ends a multi-step attempt with its result, and decides whether the run may be retried."""

from datetime import timedelta

from chalicelib.domain.runs.attempts import AttemptResult
from chalicelib.domain.runs.reasons import Reason, ReasonCode
from chalicelib.domain.runs.retry_policy import RetryPolicy
from chalicelib.domain.runs.run import Run
from chalicelib.domain.runs.states import AttemptOutcome, RunState
from chalicelib.engine.steps.context import StepContext

_DEFERRED_MAIL_RETRY_POLICY = RetryPolicy(max_attempts=7, start_retry_duration=timedelta(seconds=30))
"""The retries span about 30 minutes. Greylisting usually lasts 5 to 15."""


def finish_attempt(context: StepContext, failure: Reason | None) -> Run:
    """Return the run after its current attempt, which succeeded if `failure` is None."""
    run, progress = context.run, context.progress
    if failure is None:
        return run.finish_attempt(AttemptResult(AttemptOutcome.SUCCEEDED, progress.notice), context.job, context.now)
    # A task whose launch was never confirmed is lost without `has_committed` having been set.
    is_unconfirmed_script = (
        progress.has_committed is None
        and failure.code is ReasonCode.LOST
        and context.job.definition.target.commits_changes
    )
    if progress.has_committed or is_unconfirmed_script:
        message = f"{failure.message.rstrip('.')}. Changes may have been committed, so the run is not retried."
        run = run.copy_with(progress=progress.copy_with(has_committed=True))
        return run.finish_attempt(AttemptResult.from_failure(failure.code, message), context.job, context.now)
    is_retryable = failure.code is ReasonCode.TIMEOUT or (progress.is_retryable and not run.stop_reason)
    result = AttemptResult.from_failure(failure.code, failure.message, is_retryable=is_retryable)
    finished_run = run.finish_attempt(result, context.job, context.now)
    if finished_run.state is RunState.FAILED and progress.has_deferred_recipients:
        return _retry_deferred_mail(context, result) or finished_run
    return finished_run


def _retry_deferred_mail(context: StepContext, result: AttemptResult) -> Run | None:
    """Return the run with a retry beyond `maxAttempts`, or None if that would make the job skip its next slot."""
    job = context.job.copy_with(definition=context.job.definition.copy_with(retry_policy=_DEFERRED_MAIL_RETRY_POLICY))
    run = context.run.finish_attempt(result, job, context.now)
    next_slot = context.job.build_slot_calculator(context.installation).get_next_slot(context.now)
    return None if next_slot and run.due_time >= next_slot else run
