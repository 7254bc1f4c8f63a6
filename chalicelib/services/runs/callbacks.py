"""Accepts the callback in which the target of an `async` job reports on its attempt."""

import hmac
from typing import Literal

from pydantic import Field

from chalicelib.domain.common import ids
from chalicelib.domain.common.errors import ConflictError, UnauthenticatedError
from chalicelib.domain.common.model import Model
from chalicelib.domain.jobs.job import Job
from chalicelib.domain.runs.attempts import AttemptResult
from chalicelib.domain.runs.reasons import ReasonCode
from chalicelib.domain.runs.retry_policy import MAX_ATTEMPT_COUNT
from chalicelib.domain.runs.run import Run
from chalicelib.domain.runs.states import AttemptOutcome, RunState
from chalicelib.domain.security.redaction import build_output_excerpt, get_encoded_forms
from chalicelib.engine.execution.secret_resolution import list_call_secrets
from chalicelib.engine.run_transitions import build_transition_units
from chalicelib.engine.runtime import Runtime
from chalicelib.engine.unit_of_work import UnitOfWork
from chalicelib.services.common.request_context import run_transaction
from chalicelib.store import keys
from chalicelib.store.repository import Repository

_WITHHELD_MESSAGE = (
    "[The message is withheld: a secret was changed during the attempt, so the old one cannot be masked.]"
)


class CallbackReport(Model):
    outcome: Literal["succeeded", "failed", "working"] = Field(description="`working` restarts `asyncTimeOut`.")
    message: str | None = Field(default=None, max_length=65536)


class CallbackResponse(Model):
    state: RunState


def handle_callback(runtime: Runtime, bearer: str | None, run_id: str, body: CallbackReport) -> CallbackResponse:
    def build_unit() -> tuple[UnitOfWork, Run]:
        run, job, attempt_number = _authenticate_attempt(runtime.repository, run_id, bearer or "")
        now = runtime.clock.now()
        if not run.is_on_attempt(attempt_number):
            outcome = run.attempts[attempt_number - 1].outcome
            if outcome != body.outcome:
                raise ConflictError(f"The attempt has already ended as {outcome}, so the report was not recorded.")
            return UnitOfWork(), run
        output = _build_redacted_output(body, bearer or "", list_call_secrets(runtime, run, job))
        updated_run = run.finish_attempt(_build_attempt_result(body)._replace(output=output), job, now)
        return build_transition_units(runtime, [updated_run], now)[0], updated_run

    return CallbackResponse(state=run_transaction(runtime, build_unit).state)


def _authenticate_attempt(repository: Repository, run_id: str, token: str) -> tuple[Run, Job, int]:
    """Return the run, job and attempt number that `token` authenticates.

    The token is verified before the run is read, so only its holder can learn that the run is unreadable.
    """
    job = repository.get(keys.build_job_key(run_id.partition("-")[0])) if ids.is_run_id(run_id) else None
    if job and (attempt_number := _find_attempt_number(job, run_id, token)):
        run = repository.get(keys.build_run_key(run_id))
        if run and attempt_number <= len(run.attempts):
            return run, job, attempt_number
    raise UnauthenticatedError("Send the call's `Slotwise-Callback-Token` as `Authorization: Bearer <token>`.")


def _find_attempt_number(job: Job, run_id: str, token: str) -> int | None:
    token_bytes = token.encode(errors="replace")
    attempt_numbers = range(1, MAX_ATTEMPT_COUNT + 1)
    return next(
        (
            number
            for number in attempt_numbers
            if hmac.compare_digest(job.compute_callback_token(run_id, number).encode(), token_bytes)
        ),
        None,
    )


def _build_redacted_output(report: CallbackReport, token: str, secrets: list[str] | None) -> str | None:
    if secrets is None:
        return _WITHHELD_MESSAGE if report.message else None
    return build_output_excerpt(
        (report.message or "").encode(), get_encoded_forms([token, *secrets]), is_success=report.outcome != "failed"
    )


def _build_attempt_result(report: CallbackReport) -> AttemptResult:
    if report.outcome == "failed":
        return AttemptResult.from_failure(
            ReasonCode.REPORTED_FAILURE, "The target reported that it failed.", is_retryable=True
        )
    return AttemptResult(AttemptOutcome.SUCCEEDED if report.outcome == "succeeded" else None)
