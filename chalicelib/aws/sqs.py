"""The queue in SQS. A message is a JSON list of ids that are due in the same second."""

import json
import logging
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from datetime import datetime
from itertools import batched
from typing import NamedTuple

from chalicelib.aws import backoff, clients
from chalicelib.ports.queue import LEAD_SECONDS, QueueMessage, QueueUnavailableError

log = logging.getLogger(__name__)

_MAX_IDS_PER_MESSAGE = 100
_MAX_ATTEMPTS = 3

# SQS's limits.
_MAX_BATCH_SIZE = 10
_MAX_DELAY_SECONDS = 900


class _OutgoingMessage(NamedTuple):
    body: str
    delay_seconds: int


class SqsQueue:
    def __init__(self, url: str) -> None:
        self._url = url

    def send(self, messages: Sequence[QueueMessage], now: datetime) -> None:
        batches = list(batched(_group_messages(messages, now), _MAX_BATCH_SIZE))
        if error_message := next(filter(None, clients.map_in_parallel(self._send_batch, batches)), None):
            raise QueueUnavailableError(f"cannot send to {self._url}: {error_message}")

    def _send_batch(self, messages: Sequence[_OutgoingMessage]) -> str | None:
        """Send `messages` and return an error message, or None.

        Raising would cancel the batches that have not started.
        """
        for _ in backoff.iterate_attempts(_MAX_ATTEMPTS):
            try:
                response = clients.get_sqs().send_message_batch(
                    QueueUrl=self._url,
                    Entries=[
                        {"Id": str(index), "MessageBody": body, "DelaySeconds": delay_seconds}
                        for index, (body, delay_seconds) in enumerate(messages)
                    ],
                )
            except clients.SDK_ERRORS as error:
                return str(error)
            if not (failed_entries := response.get("Failed")):
                return None
            messages = [messages[int(entry["Id"])] for entry in failed_entries]
        return f"SQS refused {len(failed_entries)} of a batch's messages with {failed_entries[0]['Code']}"


class SqsBatch:
    """The ids in received messages. `bodies` maps each message's id or receipt handle to its body."""

    def __init__(self, bodies: Mapping[str, str]) -> None:
        self._ids_by_message: dict[str, list[str]] = {}
        for message, body in bodies.items():
            try:
                self._ids_by_message[message] = parse_message_ids(body)
            except ValueError as error:
                log.error("Cannot parse an SQS message: %s", error)
        self.ids = [*ids for ids in self._ids_by_message.values()]

    def list_completed_messages(self, unfinished_ids: Set[str]) -> list[str]:
        """Return the keys of the well-formed messages that contain none of `unfinished_ids`.

        SQS redelivers the others, and eventually moves them to the dead-letter queue.
        """
        return [message for message, ids in self._ids_by_message.items() if unfinished_ids.isdisjoint(ids)]


def parse_message_ids(body: str) -> list[str]:
    try:
        ids = json.loads(body)
    except ValueError, RecursionError:
        ids = None
    if not isinstance(ids, list) or not all(isinstance(message_id, str) for message_id in ids):
        raise ValueError(f"{body[:80]!r} is not a JSON list of ids")
    return ids


def _group_messages(messages: Sequence[QueueMessage], now: datetime) -> Iterator[_OutgoingMessage]:
    ids_by_second: defaultdict[int, list[str]] = defaultdict(list)
    for message in messages:
        ids_by_second[math.floor(message.due_time.timestamp())].append(message.id)
    for second, ids in sorted(ids_by_second.items()):
        # Round down: a worker can wait for a slot, but cannot compensate for a late message.
        delay_seconds = min(max(math.floor(second - LEAD_SECONDS - now.timestamp()), 0), _MAX_DELAY_SECONDS)
        for batch in batched(ids, _MAX_IDS_PER_MESSAGE):
            yield _OutgoingMessage(json.dumps(batch, separators=(",", ":")), delay_seconds)
