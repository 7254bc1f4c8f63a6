"""Decides how many messages a local worker receives from the queue, and how far in advance."""

from datetime import datetime, timedelta

from chalicelib.local.sqlite.queue import VISIBILITY_TIMEOUT, MessageBatch, SqliteQueue

BATCH_SIZE = 125

BATCH_INTERVAL = 0.05
"""Before a burst is due, each process receives one batch in this many seconds, so that the processes share the burst
evenly.
"""

MAX_READ_AHEAD = timedelta(seconds=30)
"""The time added to the queue's lead, for a burst that is too large to be read within the lead."""

_BURST_THRESHOLD_COUNT = 10_000
_READS_PER_SECOND = 4000
"""Slightly less than the rate of two processes that each receive one batch per `BATCH_INTERVAL`."""

_BURST_CHECK_INTERVAL = timedelta(seconds=1)

_MIN_MEMORY_BYTES, _MAX_MEMORY_BYTES = 50_000_000, 600_000_000
_MEMORY_FRACTION = 1 / 16
_READ_AHEAD_FRACTION = 0.9
"""The remaining memory is reserved for messages that become due while the burst waits."""

_STARTED_BYTES_PER_SECOND = 18_000_000
"""The memory of 2,000 simple runs, which a slow machine can start in one second."""


class PrefetchPolicy:
    """Limits prefetching by memory. In each method, `held_bytes` is the memory of the runs that the worker holds."""

    def __init__(self, queue: SqliteQueue, memory_bytes: int, now: datetime) -> None:
        self._queue = queue
        self._max_bytes = min(max(memory_bytes * _MEMORY_FRACTION, _MIN_MEMORY_BYTES), _MAX_MEMORY_BYTES)
        self._burst_time, self._last_check_time = now, now - _BURST_CHECK_INTERVAL

    def get_wait_seconds(self, now: datetime, held_bytes: int) -> float:
        if held_bytes >= self._max_bytes:
            return BATCH_INTERVAL
        if abs(now - self._last_check_time) >= _BURST_CHECK_INTERVAL:
            self._last_check_time = now
            self._burst_time = (
                self._queue.find_burst_time(now, MAX_READ_AHEAD, _BURST_THRESHOLD_COUNT, _READS_PER_SECOND)
                or self._burst_time
            )
        return 0 if self._can_read_ahead(now, held_bytes) else self._queue.get_seconds_until_visible(now)

    def receive(self, now: datetime, held_bytes: int) -> MessageBatch:
        """Receive a batch. Its visibility timeout grows with the runs that may start first: those held, and those still
        to be read.
        """
        visibility_timeout = VISIBILITY_TIMEOUT + held_bytes / _STARTED_BYTES_PER_SECOND
        batch = self._queue.receive(now, BATCH_SIZE, visibility_timeout)
        if batch.ids or not self._can_read_ahead(now, held_bytes):
            return batch
        return self._queue.receive_ahead(
            self._burst_time, BATCH_SIZE, visibility_timeout + (self._burst_time - now).total_seconds()
        )

    def _can_read_ahead(self, now: datetime, held_bytes: int) -> bool:
        is_near = now < self._burst_time <= now + MAX_READ_AHEAD
        return (
            is_near
            and held_bytes < self._max_bytes * _READ_AHEAD_FRACTION
            and self._queue.has_messages_at(self._burst_time)
        )
