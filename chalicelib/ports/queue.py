"""The ports that notify workers of due work.

The store is the source of truth: messages may be lost, delayed or duplicated.
"""

from collections.abc import Sequence, Set
from contextlib import AbstractAsyncContextManager
from datetime import datetime
from typing import NamedTuple, Protocol

from chalicelib.ports.errors import UnavailableError

LEAD_SECONDS = 2
"""The time by which a message precedes its due time, so that prefetching completes before the slot."""


class QueueUnavailableError(UnavailableError):
    """Some of the messages may not have been sent."""


class QueueMessage(NamedTuple):
    id: str
    due_time: datetime


class Queue(Protocol):
    def send(self, messages: Sequence[QueueMessage], now: datetime) -> None:
        """Deliver each message about `LEAD_SECONDS` before its `due_time`, or immediately if that time has passed.

        A message that is due in more than 15 minutes may arrive early.
        """


class ReceivedBatch(Protocol):
    """Messages that are hidden from other consumers until they are acknowledged or their visibility timeout expires."""

    @property
    def ids(self) -> Sequence[str]: ...


class QueueConsumer[B: ReceivedBatch](Protocol):
    def open(self) -> AbstractAsyncContextManager[None]:
        """Return the context in which the other methods may be called. Its exit flushes buffered acknowledgements."""

    async def receive(self, held_bytes: int) -> B | None:
        """Poll once, for a few seconds at most, and return the next batch or None.

        `held_bytes` is the memory of the runs that the worker holds. The consumer may use it to limit prefetching.
        """

    async def acknowledge(self, batch: B, unfinished_ids: Set[str]) -> None:
        """Delete the messages of `batch` that contain none of `unfinished_ids`, now or with a later batch."""
