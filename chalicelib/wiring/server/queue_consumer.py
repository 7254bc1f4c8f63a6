"""The loop that passes a queue's messages to a worker in `slotwise serve`, as Lambda's queue poller does on AWS."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

from chalicelib.engine.execution.background_dispatcher import MAX_MESSAGE_WAIT
from chalicelib.engine.execution.batch_pacing import WaitUntilIdle, sleep_briefly
from chalicelib.engine.execution.prefetch import PrefetchedBatch
from chalicelib.engine.execution.worker import Worker
from chalicelib.engine.runtime import Runtime
from chalicelib.ports.errors import UnavailableError
from chalicelib.ports.queue import QueueConsumer, ReceivedBatch
from chalicelib.wiring.server.event_wait import wait_for_event

log = logging.getLogger(__name__)

_RETRY_DELAY_SECONDS = 1


class PrefetchRate(NamedTuple):
    """Prefetch one batch at a time, and at most one of `batch_size` ids per `interval_seconds` before they are due."""

    batch_size: int
    interval_seconds: float


@dataclass(frozen=True, kw_only=True)
class ConsumerOptions:
    grace_seconds: float
    """The time that attempts have to finish after the loop is stopped."""
    max_pending_batches: float = math.inf
    """The limit on batches that are received but not yet started. At the limit, messages go to other workers."""
    prefetch_rate: PrefetchRate | None = None
    """If None, the pending batches are prefetched concurrently."""
    max_read_ahead: timedelta = timedelta()
    """The time by which the consumer may receive a message before it is visible."""
    wait_until_idle: WaitUntilIdle = sleep_briefly


async def consume_queue[B: ReceivedBatch](
    runtime: Runtime, consumer: QueueConsumer[B], options: ConsumerOptions, stop: asyncio.Event
) -> None:
    """Process the messages of `consumer` until `stop` is set."""
    pending_tasks: set[asyncio.Task[None]] = set()
    async with (
        Worker.open(
            runtime,
            grace_seconds=options.grace_seconds,
            max_wait=MAX_MESSAGE_WAIT + options.max_read_ahead,
            wait_until_idle=options.wait_until_idle,
        ) as worker,
        consumer.open(),
        asyncio.TaskGroup() as tasks,
    ):
        tasks.create_task(stop.wait()).add_done_callback(lambda _: worker.stop())
        while not stop.is_set():
            receive_time = time.monotonic()
            if len(pending_tasks) >= options.max_pending_batches:
                await asyncio.wait(pending_tasks, return_when=asyncio.FIRST_COMPLETED)
            elif messages := await _receive_batch(consumer, worker.memory_bytes, stop):
                prefetch = asyncio.create_task(worker.prefetch_batch(messages.ids))
                pending_tasks.add(task := tasks.create_task(_process_batch(worker, consumer, messages, prefetch)))
                task.add_done_callback(pending_tasks.discard)
                if rate := options.prefetch_rate:
                    batch = await prefetch
                    if len(messages.ids) == rate.batch_size and batch.is_due_after(runtime.clock.now()):
                        await wait_for_event(stop, receive_time + rate.interval_seconds - time.monotonic())


async def _receive_batch[B: ReceivedBatch](
    consumer: QueueConsumer[B], held_bytes: int, stop: asyncio.Event
) -> B | None:
    try:
        return await consumer.receive(held_bytes)
    except UnavailableError as error:
        log.warning("Queue is unavailable; the worker will retry: %s", error)
        await wait_for_event(stop, _RETRY_DELAY_SECONDS)
        return None


async def _process_batch[B: ReceivedBatch](
    worker: Worker, consumer: QueueConsumer[B], messages: B, prefetch: Awaitable[PrefetchedBatch]
) -> None:
    try:
        unfinished_ids = await worker.process_batch(await prefetch)
        await consumer.acknowledge(messages, unfinished_ids)
    except UnavailableError as error:
        log.warning("Messages were not acknowledged and will be redelivered: %s", error)
    except Exception:
        log.exception("Message batch failed with an unexpected exception")
