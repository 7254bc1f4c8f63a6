"""Consumes the SQLite queue, within the limits of the prefetch policy."""

import asyncio
from collections.abc import AsyncIterator, Set
from contextlib import asynccontextmanager, suppress
from functools import partial

from chalicelib.local.sqlite.queue import MessageBatch, SqliteQueue
from chalicelib.net.http.handshake_limiter import wait_until_idle
from chalicelib.ports.clock import Clock
from chalicelib.ports.errors import UnavailableError
from chalicelib.wiring.server.event_wait import wait_for_event
from chalicelib.wiring.server.prefetch_policy import BATCH_INTERVAL, BATCH_SIZE, MAX_READ_AHEAD, PrefetchPolicy
from chalicelib.wiring.server.queue_consumer import ConsumerOptions, PrefetchRate

SQLITE_CONSUMER_OPTIONS = ConsumerOptions(
    grace_seconds=25,  # Service managers and container hosts commonly wait 30 s or more after SIGTERM.
    prefetch_rate=PrefetchRate(BATCH_SIZE, BATCH_INTERVAL),
    max_read_ahead=MAX_READ_AHEAD,
    wait_until_idle=wait_until_idle,
)

_POLL_INTERVAL = 0.2
"""The interval for detecting messages from other processes.

Messages from this process wake the consumer immediately.
"""

_ACKNOWLEDGE_INTERVAL = 1
"""Acknowledgements are grouped, because a write for each batch would delay the starts of a burst."""


class SqliteConsumer:
    def __init__(
        self, queue: SqliteQueue, clock: Clock, memory_bytes: int, poll_interval: float = _POLL_INTERVAL
    ) -> None:
        self._queue = queue
        self._clock = clock
        self._policy = PrefetchPolicy(queue, memory_bytes, clock.now())
        self._poll_interval = poll_interval
        self._wakeup = asyncio.Event()
        self._completed_batches: list[MessageBatch] = []

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        with suppress(UnavailableError):  # If this fails, the tick resends the messages.
            await asyncio.to_thread(self._queue.reclaim_messages, self._clock.now())
        self._queue.on_visible_message = partial(asyncio.get_running_loop().call_soon_threadsafe, self._wakeup.set)
        closed = asyncio.Event()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._flush_periodically(closed))
            try:
                yield
            finally:
                self._queue.on_visible_message = lambda: None
                closed.set()
        await self._flush_acknowledgements()

    async def receive(self, held_bytes: int) -> MessageBatch | None:
        self._wakeup.clear()
        if (wait_seconds := self._policy.get_wait_seconds(self._clock.now(), held_bytes)) > 0:
            await wait_for_event(self._wakeup, min(wait_seconds, self._poll_interval))
            return None
        return await asyncio.to_thread(self._policy.receive, self._clock.now(), held_bytes)

    async def acknowledge(self, batch: MessageBatch, unfinished_ids: Set[str]) -> None:
        completed_ids = [message_id for message_id in batch.ids if message_id not in unfinished_ids]
        self._completed_batches.append(batch._replace(ids=completed_ids))

    async def _flush_periodically(self, closed: asyncio.Event) -> None:
        while not closed.is_set():
            await self._flush_acknowledgements()
            await wait_for_event(closed, _ACKNOWLEDGE_INTERVAL)

    async def _flush_acknowledgements(self) -> None:
        """Delete the completed messages. If that fails, they become visible to all consumers in a few seconds."""
        batches, self._completed_batches = self._completed_batches, []
        if batches:
            with suppress(UnavailableError):
                await asyncio.to_thread(self._queue.acknowledge, *batches)
