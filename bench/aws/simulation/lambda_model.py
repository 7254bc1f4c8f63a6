"""A model of SQS, and of the Lambda functions that SQS and the tick schedule invoke."""

import asyncio
import heapq
import itertools
import json
import random
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Any

from bench.aws import pricing
from bench.aws.pricing import GB_SECONDS, LAMBDA_REQUESTS, LOG_BYTES, SQS_REQUESTS
from bench.aws.simulation import quotas
from bench.aws.simulation.latency_model import SimulatedNetwork
from bench.aws.simulation.virtual_clock import SimulatedProcess, VirtualClock, current_process
from chalicelib.aws.sqs import parse_message_ids
from chalicelib.engine.execution.worker import Worker
from chalicelib.engine.messages import DispatchShard, parse_message_id
from chalicelib.engine.runtime import Runtime
from chalicelib.engine.scheduling.tick import execute_tick

_POLL_INTERVAL_SECONDS = 0.02
_TICK_BUDGET = timedelta(seconds=50)
_SHARD_DELAY_SECONDS = 3
"""The delay of a sample's shard messages. It represents the full tick's queries and messages for up to 128 shards."""


class SimulatedLambda:
    def __init__(self, clock: VirtualClock, network: SimulatedNetwork, sample: int) -> None:
        self.peak_concurrency = self.running_count = 0
        self._clock, self._network, self._sample = clock, network, sample
        self._delayed_messages: list[tuple[float, int, str]] = []
        self._visible_messages: list[str] = []
        self._rng = random.Random(0)
        self._sequence_numbers = itertools.count()
        self._warm_counts = dict.fromkeys(quotas.MEMORY_MEGABYTES, 0)

    @property
    def is_busy(self) -> bool:
        return bool(self.running_count or self._delayed_messages or self._visible_messages)

    def send_message_batch(self, **request: Any) -> dict[str, Any]:
        self._network.simulate_request(
            {SQS_REQUESTS: pricing.count_sqs_requests([entry["MessageBody"] for entry in request["Entries"]])}
        )
        for entry in request["Entries"]:
            visible_time = self._clock.get_elapsed_seconds() + entry["DelaySeconds"]
            if self._sample > 1 and isinstance(parse_message_id(json.loads(entry["MessageBody"])[0]), DispatchShard):
                visible_time += _SHARD_DELAY_SECONDS
            heapq.heappush(self._delayed_messages, (visible_time, next(self._sequence_numbers), entry["MessageBody"]))
        return {}

    async def invoke_tick(self, runtime: Runtime) -> None:
        async with self._simulate_invocation("Tick"):
            await asyncio.to_thread(execute_tick, runtime, _TICK_BUDGET)

    async def poll_queue(self, runtime: Runtime) -> None:
        """Invoke workers with full batches.

        Add pollers only while messages are visible, and reset their count when the queue is idle.
        """
        poller_count = quotas.INITIAL_POLLERS
        async with asyncio.TaskGroup() as invocations:
            while True:
                while self._has_visible_message() and self.running_count + 1 <= poller_count / self._sample:
                    bodies = [self._receive_message() for _ in range(quotas.BATCH_SIZE) if self._visible_messages]
                    self.running_count += 1
                    invocations.create_task(self._invoke_worker(runtime, bodies))
                self.peak_concurrency = max(self.peak_concurrency, self.running_count)
                if self._has_visible_message():
                    poller_count = min(
                        poller_count + quotas.POLLERS_ADDED_PER_SECOND * _POLL_INTERVAL_SECONDS,
                        quotas.ACCOUNT_CONCURRENCY,
                    )
                elif not self.running_count:
                    poller_count = quotas.INITIAL_POLLERS
                await asyncio.sleep(_POLL_INTERVAL_SECONDS)

    def _has_visible_message(self) -> bool:
        while self._delayed_messages and self._delayed_messages[0][0] <= self._clock.time():
            self._visible_messages.append(heapq.heappop(self._delayed_messages)[2])
        return bool(self._visible_messages)

    def _receive_message(self) -> str:
        """Remove and return a random visible message, because a standard queue does not guarantee order."""
        return self._visible_messages.pop(self._rng.randrange(len(self._visible_messages)))

    async def _invoke_worker(self, runtime: Runtime, bodies: list[str]) -> None:
        self._network.usage[SQS_REQUESTS] += 2  # The poller makes one receive request and one delete request.
        async with self._simulate_invocation("Worker"), Worker.open(runtime) as worker:
            if unprocessed_ids := await worker.process_messages(
                [message_id for body in bodies for message_id in parse_message_ids(body)]
            ):
                raise RuntimeError(f"a worker returned {len(unprocessed_ids)} unprocessed ids")
        self.running_count -= 1

    @asynccontextmanager
    async def _simulate_invocation(self, function_name: str) -> AsyncIterator[None]:
        start_time, memory_megabytes = self._clock.time(), quotas.MEMORY_MEGABYTES[function_name]
        current_process.set(SimulatedProcess(memory_megabytes / quotas.MEGABYTES_PER_CORE))
        if self._warm_counts[function_name]:
            self._warm_counts[function_name] -= 1
        else:
            await asyncio.sleep(quotas.COLD_START_SECONDS)
        yield
        self._warm_counts[function_name] += 1
        gb_seconds = (self._clock.time() - start_time) * memory_megabytes / 1024
        self._network.usage.update({LAMBDA_REQUESTS: 1, GB_SECONDS: gb_seconds})
        self._network.usage[LOG_BYTES] += quotas.LOG_BYTES_PER_INVOCATION
