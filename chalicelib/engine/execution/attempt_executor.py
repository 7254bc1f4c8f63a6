"""Executes one worker's attempts, renews their leases and writes their results."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from itertools import batched
from typing import Any

from chalicelib.domain.jobs.job import Job
from chalicelib.domain.runs.attempts import AttemptResult
from chalicelib.domain.runs.reasons import ReasonCode
from chalicelib.domain.runs.run import Run
from chalicelib.domain.runs.states import AttemptOutcome
from chalicelib.engine.execution.attempt_results import AttemptCompletion, write_completions
from chalicelib.engine.execution.lease_renewal import renew_leases
from chalicelib.engine.runtime import Runtime
from chalicelib.engine.unit_of_work import run_with_bisection
from chalicelib.ports.errors import UnavailableError
from chalicelib.targets.call_context import CallContext, PreparedCall
from chalicelib.targets.registry import prepare_call

log = logging.getLogger(__name__)

_CANCEL_POLL_INTERVAL = timedelta(seconds=1)
"""The interval at which a long attempt checks whether its run was cancelled."""

_MAX_RESULT_BUFFER_SECONDS = 0.15
"""While a burst is starting, results are buffered for this long so that they share a commit.

A crash turns buffered results into lost attempts. Results must be durable within 500 ms, and the remainder is for the
write.
"""

_RESULT_BATCH_SIZE = 500
_MAX_FLUSH_RETRIES = 60
"""The number of times, 0.5 s apart, that a stopping worker retries writing its last results."""

_LEASE_LOST_RESULT = AttemptResult.from_failure(
    ReasonCode.LOST, "The worker could not renew its lease, and stopped.", is_retryable=True
)
_SHUTDOWN_RESULT = AttemptResult.from_failure(
    ReasonCode.LOST, "The worker was shut down during the attempt.", is_retryable=True
)


@dataclass(slots=True, eq=False)
class _ActiveAttempt:
    run: Run
    size_bytes: int
    stop_result: AttemptResult | None = None


def prepare_attempt(context: CallContext) -> PreparedCall:
    try:
        return prepare_call(context)
    except Exception as error:
        return PreparedCall(partial(_raise_error, error))


async def _raise_error(error: Exception) -> AttemptResult:
    raise error


class AttemptExecutor:
    def __init__(
        self, runtime: Runtime, run_in_thread: Callable[..., Awaitable[Any]], is_starting_runs: Callable[[], bool]
    ) -> None:
        self._runtime = runtime
        self._run_in_thread = run_in_thread
        self._is_starting_runs = is_starting_runs
        self._attempt_tasks: dict[_ActiveAttempt, asyncio.Task[None]] = {}
        self._jobs: dict[_ActiveAttempt, Job] = {}
        self.active_jobs = self._jobs.values()
        """A live view with the job of each call in progress."""
        self._completions: list[AttemptCompletion] = []
        self._flush_deadline = 0.0
        """The event loop time at which the oldest result in `_completions` must be written."""
        self._flush_lock = asyncio.Lock()
        self.buffered_bytes = 0
        """The approximate memory of the results that have not been written yet."""
        self._loop = asyncio.get_running_loop()
        self._completion_event = asyncio.Event()
        self._is_closing = False
        self._result_writer = asyncio.create_task(self._write_results())
        self._poll_interval = min(_CANCEL_POLL_INTERVAL, runtime.limits.lease_duration / 6)
        self._lease_tasks = [
            asyncio.create_task(self._renew_active_leases()),
            asyncio.create_task(self._stop_expiring_attempts()),
        ]

    def start_attempt(self, run: Run, job: Job, call: PreparedCall, size_bytes: int) -> asyncio.Task[None]:
        attempt = _ActiveAttempt(run, size_bytes)
        self._jobs[attempt] = job
        task = self._attempt_tasks[attempt] = asyncio.create_task(self._execute_attempt(attempt, job, call))
        return task

    async def flush_overdue_results(self) -> None:
        """Return once no buffered result is past its deadline, so that starts cannot outpace the result writes."""
        if self._loop.time() >= self._flush_deadline:
            async with self._flush_lock:
                await self._flush_results()

    async def close(self, grace_seconds: float | None) -> None:
        """Wait up to `grace_seconds` for the active attempts, stop the remaining ones and write all results."""
        if self._attempt_tasks:
            await asyncio.wait(self._attempt_tasks.values(), timeout=grace_seconds)
        if unfinished_tasks := list(self._attempt_tasks.values()):
            for attempt in list(self._attempt_tasks):
                self._stop_attempt(attempt, _SHUTDOWN_RESULT)
            await asyncio.wait(unfinished_tasks)
        for lease_task in self._lease_tasks:
            lease_task.cancel()
        self._is_closing = True
        self._completion_event.set()
        await self._result_writer

    async def _execute_attempt(self, attempt: _ActiveAttempt, job: Job, call: PreparedCall) -> None:
        try:
            # If the process was suspended after the start, the lease may have expired and the attempt been marked as
            # lost.
            result = _LEASE_LOST_RESULT if self._is_lease_expiring(attempt) else await call.execute()
        except asyncio.CancelledError:
            if attempt.stop_result is None:
                raise
            result = attempt.stop_result
        except Exception:
            log.exception("Attempt raised an unexpected exception", extra={"run": attempt.run.id, "job": job.id})
            result = AttemptResult.from_failure(
                ReasonCode.INTERNAL_ERROR, "Slotwise failed during the attempt; its log has the details."
            )
        finally:
            del self._attempt_tasks[attempt], self._jobs[attempt]
        self._buffer_result(AttemptCompletion(attempt.run, job, result, self._runtime.clock.now(), attempt.size_bytes))

    def _buffer_result(self, completion: AttemptCompletion) -> None:
        if not self._completions:
            self._flush_deadline = self._loop.time() + _MAX_RESULT_BUFFER_SECONDS
        self._completions.append(completion)
        self.buffered_bytes += completion.size_bytes
        self._completion_event.set()

    def _is_lease_expiring(self, attempt: _ActiveAttempt) -> bool:
        """Return whether the lease of `attempt` expires before the next poll.

        A retry may start after the expiry, so the call must have stopped by then.
        """
        return attempt.run.lease is not None and self._runtime.clock.now() + self._poll_interval > attempt.run.lease

    def _stop_attempt(self, attempt: _ActiveAttempt, result: AttemptResult) -> None:
        if attempt.stop_result is None and (task := self._attempt_tasks.get(attempt)):
            attempt.stop_result = result
            task.cancel()

    async def _write_results(self) -> None:
        retries_left = _MAX_FLUSH_RETRIES
        while self._completions or not self._is_closing:
            if not self._completions:
                await self._completion_event.wait()
                self._completion_event.clear()
            elif self._is_starting_runs() and self._loop.time() < self._flush_deadline:
                await asyncio.sleep(0.02)
            else:
                async with self._flush_lock:
                    if await self._flush_results():
                        continue
                if self._is_closing and (retries_left := retries_left - 1) < 0:
                    log.error("Cannot store the results of %d attempts; they will be lost", len(self._completions))
                    return
                await asyncio.sleep(0.5)

    async def _flush_results(self) -> bool:
        """Write the buffered results, and keep those that fail. Return False if the store accepted none of them."""
        completions, self._completions = self._completions, []
        failure_count = 0
        for batch in map(list, batched(completions, _RESULT_BATCH_SIZE)):
            try:
                unwritten = await self._run_in_thread(
                    run_with_bisection, partial(write_completions, self._runtime), batch
                )
            except UnavailableError as error:
                log.warning("Attempt results stay buffered until the store is available: %s", error)
                unwritten = batch
            self.buffered_bytes -= sum(completion.size_bytes for completion in batch)
            failure_count += len(unwritten)
            for completion in unwritten:
                self._buffer_result(completion)
        return failure_count == 0 or failure_count < len(completions)

    async def _renew_active_leases(self) -> None:
        while True:
            await asyncio.sleep(self._poll_interval.total_seconds())
            cutoff_time = self._runtime.clock.now() - self._poll_interval
            if long_attempts := [
                attempt for attempt in self._attempt_tasks if attempt.run.attempts[-1].start_time <= cutoff_time
            ]:
                with suppress(UnavailableError):
                    stored_runs = await self._run_in_thread(
                        run_with_bisection,
                        partial(renew_leases, self._runtime),
                        [attempt.run for attempt in long_attempts],
                    )
                    self._apply_stored_runs(long_attempts, {run.id: run for run in stored_runs})

    async def _stop_expiring_attempts(self) -> None:
        """Stop attempts whose lease is expiring.

        This is a separate task, because renewals block when the store hangs.
        """
        while True:
            await asyncio.sleep(self._poll_interval.total_seconds())
            for attempt in filter(self._is_lease_expiring, self._attempt_tasks):
                self._stop_attempt(attempt, _LEASE_LOST_RESULT)

    def _apply_stored_runs(self, attempts: list[_ActiveAttempt], stored_runs: dict[str, Run]) -> None:
        for attempt in attempts:
            attempt_number, run = len(attempt.run.attempts), stored_runs.get(attempt.run.id, attempt.run)
            if run.is_on_attempt(attempt_number):
                attempt.run = run
            elif len(run.attempts) < attempt_number or run.attempts[attempt_number - 1].outcome in {
                AttemptOutcome.CANCELLED,
                AttemptOutcome.LOST,
            }:
                self._stop_attempt(attempt, AttemptResult(AttemptOutcome.CANCELLED))
