"""Tests the consumer loop of `serve` with a fake consumer, and the acknowledgements of the SQLite consumer."""

import asyncio
from contextlib import nullcontext
from datetime import timedelta

import pytest

from chalicelib.local.sqlite.queue import MessageBatch, SqliteQueue
from chalicelib.ports.clock import SystemClock
from chalicelib.ports.queue import QueueMessage, QueueUnavailableError
from chalicelib.wiring.server.queue_consumer import ConsumerOptions, consume_queue
from chalicelib.wiring.server.sqlite_consumer import SqliteConsumer


class FakeConsumer:
    """Returns ten batches without suspending, so that only the loop's limit lets acknowledgements catch up."""

    open = nullcontext

    def __init__(self, acknowledge_error):
        self.stop = asyncio.Event()
        self.pending_counts, self.acknowledged_count = [], 0
        self._acknowledge_error = acknowledge_error

    async def receive(self, held_bytes):
        self.pending_counts.append(len(self.pending_counts) + 1 - self.acknowledged_count)
        if len(self.pending_counts) == 10:
            self.stop.set()
        return MessageBatch([], "receipt")

    async def acknowledge(self, batch, unfinished_ids):
        self.acknowledged_count += 1
        if self._acknowledge_error:
            raise self._acknowledge_error


@pytest.mark.parametrize("acknowledge_error", [None, QueueUnavailableError("throttled"), RuntimeError("bug")])
def test_loop_limits_pending_batches_and_survives_failed_batches(sqlite_harness, acknowledge_error):
    consumer, options = FakeConsumer(acknowledge_error), ConsumerOptions(grace_seconds=1, max_pending_batches=4)
    asyncio.run(consume_queue(sqlite_harness.runtime, consumer, options, consumer.stop))
    assert (max(consumer.pending_counts), consumer.acknowledged_count) == (4, 10)


def test_sqlite_consumer_deletes_only_completed_messages_on_exit(database):
    async def complete_one_message():
        consumer = SqliteConsumer(queue, clock, memory_bytes=1024**3)
        async with consumer.open():
            await consumer.acknowledge(await consumer.receive(held_bytes=0), unfinished_ids={"unfinished"})

    queue, clock = SqliteQueue(database), SystemClock()
    queue.send([QueueMessage(message_id, clock.now()) for message_id in ("completed", "unfinished")], clock.now())
    asyncio.run(complete_one_message())
    assert queue.receive(clock.now() + timedelta(hours=1), limit=10).ids == ["unfinished"]
