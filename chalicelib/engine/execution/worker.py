"""The worker, which processes queue messages and starts each run at its due time."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import datetime, timedelta
from functools import partial
from itertools import batched
from typing import Any

from chalicelib.engine.concurrency.call_capacity import CallCapacity
from chalicelib.engine.conflict_retries import MAX_CONFLICT_RETRIES
from chalicelib.engine.execution.attempt_executor import AttemptExecutor
from chalicelib.engine.execution.background_dispatcher import MAX_MESSAGE_WAIT, BackgroundDispatcher
from chalicelib.engine.execution.batch_pacing import WaitUntilIdle, create_pacing_future, sleep_briefly
from chalicelib.engine.execution.blocked_runs import revalidate_runs
from chalicelib.engine.execution.prefetch import PrefetchedBatch, PreparedRun, StartCandidate, prefetch_candidates
from chalicelib.engine.execution.run_start import start_runs
from chalicelib.engine.messages import AdvanceRun, ClaimSlots, StartRun, parse_message_id
from chalicelib.engine.recovery.corrupt_runs import run_with_repair
from chalicelib.engine.runtime import Runtime
from chalicelib.engine.scheduling.slot_claims import claim_slots
from chalicelib.engine.unit_of_work import run_with_bisection, send_messages
from chalicelib.ports.errors import UnavailableError
from chalicelib.ports.queue import QueueMessage

log = logging.getLogger(__name__)


_START_BATCH_SIZE = 125
"""The number of runs that start in one write.

The next batch is written while this batch's calls are in progress, and then reuses their connections.
"""

_BURST_THRESHOLD = _START_BATCH_SIZE // 2
"""A start batch with more calls than this is treated as part of a burst."""

_COMPLETION_MARGIN = timedelta(seconds=10)

_CAPACITY_POLL_SECONDS = 0.05


class Worker:
    def __init__(
        self, runtime: Runtime, deadline: datetime | None, max_wait: timedelta, wait_until_idle: WaitUntilIdle
    ) -> None:
        self._runtime = runtime
        self._deadline = deadline
        self._max_wait = max_wait
        self._wait_until_idle = wait_until_idle
        self._prefetched_bytes = 0
        # The loop's default executor is not used, because slow DNS lookups and mail servers may exhaust it.
        self._thread_pool = ThreadPoolExecutor(4, "store")
        # Without this limit, starts and lease renewals would wait for a thread behind every claim.
        self._claim_semaphore = asyncio.Semaphore(2)
        self._start_lock = asyncio.Lock()
        self._due_batch_count = 0
        self._dispatcher = BackgroundDispatcher(runtime)
        self._executor = AttemptExecutor(
            runtime, self._run_in_thread, is_starting_runs=lambda: self._due_batch_count > 0
        )
        self._capacity = CallCapacity(runtime.limits.max_concurrent_calls, self._executor.active_jobs)
        self._deferred_starts: asyncio.Task[None] | None = None
        self._pacing_future: asyncio.Future[object] | None = None
        self._wait_timeouts: set[asyncio.Timeout] = set()
        self._is_stopping = False

    @classmethod
    @asynccontextmanager
    async def open(
        cls,
        runtime: Runtime,
        *,
        deadline: datetime | None = None,
        grace_seconds: float | None = None,
        max_wait: timedelta = MAX_MESSAGE_WAIT,
        wait_until_idle: WaitUntilIdle = sleep_briefly,
    ) -> AsyncIterator[Worker]:
        """Yield a worker. On exit, wait at most `grace_seconds` for the work that it has started."""
        worker = cls(runtime, deadline, max_wait, wait_until_idle)
        async with AsyncExitStack() as exit_stack:
            exit_stack.enter_context(worker._thread_pool)
            exit_stack.push_async_callback(runtime.http_client.close)
            exit_stack.push_async_callback(worker._drain_work, grace_seconds)
            exit_stack.push_async_callback(worker._wait_for_deferred_starts)
            exit_stack.callback(worker.stop)
            yield worker

    @property
    def memory_bytes(self) -> int:
        """The approximate memory of the runs that wait to start, or whose result has not been written yet."""
        return self._prefetched_bytes + self._executor.buffered_bytes

    def stop(self) -> None:
        """Stop starting runs, and interrupt the waits for due times."""
        self._is_stopping = True
        while self._wait_timeouts:
            self._wait_timeouts.pop().reschedule(0)

    async def process_messages(self, message_ids: Sequence[str]) -> set[str]:
        return await self.process_batch(await self.prefetch_batch(message_ids))

    async def prefetch_batch(self, message_ids: Sequence[str]) -> PrefetchedBatch:
        """Dispatch the background messages in `message_ids`, and prefetch the runs. Ignore ids of unknown format."""
        run_ids, job_ids = [], []
        for message in map(parse_message_id, message_ids):
            if isinstance(message, StartRun):
                run_ids.append(message.run_id)
            elif isinstance(message, ClaimSlots):
                job_ids.append(message.job_id)
            elif message:
                self._dispatcher.dispatch_message(message)
        try:
            runs_by_time = await self._run_in_thread(self._prepare_runs, run_ids) if run_ids else {}
        except UnavailableError as error:
            log.warning("Run starts are deferred because the store is unavailable: %s", error)
            return PrefetchedBatch({}, job_ids, run_ids)
        for due_time, prepared_runs in runs_by_time.items():
            if (lead_seconds := (due_time - self._runtime.clock.now()).total_seconds()) > 0:
                calls = [prepared_run.call for prepared_run in prepared_runs if prepared_run.call]
                self._runtime.http_client.preconnect(
                    [call.destination for call in calls if call.destination], lead_seconds
                )
        return PrefetchedBatch(runs_by_time, job_ids, [])

    async def process_batch(self, batch: PrefetchedBatch) -> set[str]:
        """Start or otherwise handle each run and job in `batch`. Return the ids whose messages must be redelivered."""
        self._prefetched_bytes += (size_bytes := batch.size_bytes)
        try:
            retry_ids, _ = await asyncio.gather(
                self._start_runs_when_due(batch.runs_by_time), self._claim_slots(batch.job_ids)
            )
        finally:
            self._prefetched_bytes -= size_bytes
        return retry_ids.union(batch.unread_ids)

    async def _claim_slots(self, job_ids: list[str]) -> None:
        """Claim the slots of `job_ids`. The cursors of skipped jobs remain in the index for the next tick."""
        if not job_ids:
            return
        async with self._claim_semaphore:
            if not self._is_stopping:
                with suppress(UnavailableError):
                    await self._run_in_thread(
                        run_with_repair, self._runtime, partial(claim_slots, self._runtime), job_ids
                    )

    async def _start_runs_when_due(self, runs_by_time: dict[datetime, list[PreparedRun]]) -> set[str]:
        retry_ids: set[str] = set()
        for due_time, prepared_runs in sorted(runs_by_time.items()):
            await self._wait_unless_stopped(due_time)
            for start_batch in batched(prepared_runs, _START_BATCH_SIZE):
                retry_ids.update(await self._start_or_reject_runs(start_batch))
        return retry_ids

    async def _wait_unless_stopped(self, due_time: datetime) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(0 if self._is_stopping else None) as timeout:
                self._wait_timeouts.add(timeout)
                try:
                    await self._runtime.clock.sleep_until(due_time)
                finally:
                    self._wait_timeouts.discard(timeout)

    def _prepare_runs(self, run_ids: list[str]) -> dict[datetime, list[PreparedRun]]:
        candidates = run_with_repair(self._runtime, partial(prefetch_candidates, self._runtime), run_ids)
        now = self._runtime.clock.now()
        runs_by_time, early_messages = defaultdict(list), []
        for candidate in candidates:
            if candidate.run.due_time - now > self._max_wait:
                early_messages.append(QueueMessage(candidate.run.id, candidate.run.due_time))
            else:
                runs_by_time[max(candidate.run.due_time, now)].append(
                    PreparedRun.from_candidate(self._runtime.limits, candidate)
                )
        send_messages(self._runtime.queue, self._runtime.clock, early_messages)
        return runs_by_time

    async def _start_or_reject_runs(self, start_batch: Sequence[PreparedRun]) -> list[str]:
        self._due_batch_count += 1
        try:
            retry_ids = await self._start_batch(start_batch)
            for _ in range(MAX_CONFLICT_RETRIES):
                if not retry_ids or self._is_stopping:
                    break
                results = await self._run_in_thread(
                    run_with_bisection, lambda batch: [revalidate_runs(self._runtime, batch)], retry_ids
                )
                retry_ids = [*result.retry_ids for result in results]
                startable_runs = [
                    PreparedRun.from_candidate(self._runtime.limits, candidate)
                    for result in results
                    for candidate in result.startable
                ]
                retry_ids += await self._start_batch(startable_runs)
        except UnavailableError as error:
            log.warning("Run starts are deferred because the store is unavailable: %s", error)
            return [prepared_run.id for prepared_run in start_batch]
        finally:
            self._due_batch_count -= 1
        return retry_ids

    async def _start_batch(self, start_batch: Sequence[PreparedRun]) -> list[str]:
        if not start_batch:
            return []
        async with self._start_lock:
            await self._executor.flush_overdue_results()
            start_batch = self._admit_runs(start_batch)
            # Runs that this worker cannot complete are requeued immediately, instead of after the visibility timeout.
            if requeued_messages := {
                prepared_run: QueueMessage(prepared_run.id, prepared_run.due_time)
                for prepared_run in start_batch
                if not self._has_time_for(prepared_run.candidate)
            }:
                await self._run_in_thread(
                    send_messages, self._runtime.queue, self._runtime.clock, list(requeued_messages.values())
                )
            runs, retry_ids = await self._run_in_thread(
                start_runs,
                self._runtime,
                [prepared_run for prepared_run in start_batch if prepared_run not in requeued_messages],
            )
            if self._pacing_future:
                await asyncio.wait([self._pacing_future])
            if due_times := [prepared_run.due_time for prepared_run, run in runs.items() if len(run.attempts) == 1]:
                now = self._runtime.clock.now()
                self._runtime.metrics.record_starts(
                    [max(0.0, (now - due_time).total_seconds()) for due_time in due_times]
                )
            calls = []
            for prepared_run, run in runs.items():
                if prepared_run.call:
                    calls.append(
                        self._executor.start_attempt(
                            run, prepared_run.candidate.job, prepared_run.call, prepared_run.size_bytes
                        )
                    )
                else:
                    self._dispatcher.dispatch_message(AdvanceRun(run.id))
            self._pacing_future = (
                create_pacing_future(calls, self._wait_until_idle) if len(calls) > _BURST_THRESHOLD else None
            )
        return retry_ids

    async def _drain_work(self, grace_seconds: float | None) -> None:
        """Wait for attempts and background tasks concurrently, so that shutdown takes `grace_seconds` in total."""
        close_coroutines = self._executor.close(grace_seconds), self._dispatcher.close(grace_seconds)
        for error in filter(None, await asyncio.gather(*close_coroutines, return_exceptions=True)):
            raise error

    def _admit_runs(self, start_batch: Sequence[PreparedRun]) -> Sequence[PreparedRun]:
        admitted_runs = self._capacity.admit_runs(start_batch)
        if self._capacity.has_deferred_runs and (self._deferred_starts is None or self._deferred_starts.done()):
            self._deferred_starts = asyncio.create_task(self._start_deferred_runs())
        return admitted_runs

    async def _start_deferred_runs(self) -> None:
        """Start deferred runs as calls end. A stopping worker returns them to the queue for another worker."""
        while self._capacity.has_deferred_runs:
            if self._is_stopping:
                now = self._runtime.clock.now()
                messages = [QueueMessage(run_id, now) for run_id in self._capacity.pop_deferred_runs()]
                await self._run_in_thread(send_messages, self._runtime.queue, self._runtime.clock, messages)
            elif run_ids := self._capacity.pop_startable_runs():
                await self.process_messages(run_ids)
            else:
                await asyncio.sleep(_CAPACITY_POLL_SECONDS)

    async def _wait_for_deferred_starts(self) -> None:
        if self._deferred_starts:
            await self._deferred_starts

    def _has_time_for(self, candidate: StartCandidate) -> bool:
        if self._is_stopping or self._deadline is None:
            return not self._is_stopping
        definition = candidate.job.definition
        max_call_duration = timedelta() if definition.target.has_steps else definition.response_time_out or timedelta()
        return self._runtime.clock.now() + max_call_duration + _COMPLETION_MARGIN <= self._deadline

    async def _run_in_thread[T](self, function: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread_pool, function, *arguments)
