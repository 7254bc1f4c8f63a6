"""The queue as a SQLite table with one row for each id. Messages may be lost, so commits skip the fsync."""

import json
import math
import secrets
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from chalicelib.local.sqlite.database import SqliteDatabase
from chalicelib.ports.queue import LEAD_SECONDS, QueueMessage, QueueUnavailableError

VISIBILITY_TIMEOUT = 12

_SEND_SQL = "INSERT OR REPLACE INTO messages (id, visible) SELECT key, value FROM json_each(?)"
_NEXT_VISIBLE_SQL = "SELECT min(visible) FROM messages"
_HAS_MIN_COUNT_SQL = "SELECT 1 FROM messages LIMIT 1 OFFSET ? - 1"
_FIND_BURST_SQL = """
    SELECT min(visible) FROM (
        SELECT visible FROM messages WHERE visible > :now AND visible <= :now + :within
        GROUP BY visible HAVING count(*) > :few + (visible - :now) * :rate
    ) AS crowd WHERE (SELECT receipt FROM messages WHERE visible = crowd.visible) IS NULL
"""
_HAS_VISIBLE_SQL = "SELECT 1 FROM messages WHERE visible BETWEEN ? AND ? LIMIT 1"
_SELECT_EARLIEST_SQL = """
    SELECT json_group_array(json_array(visible, id))
    FROM (SELECT visible, id FROM messages WHERE visible BETWEEN ? AND ? ORDER BY visible LIMIT ?)
"""
_HIDE_SQL = "UPDATE messages SET visible = ?, receipt = ? WHERE id IN (SELECT value FROM json_each(?))"
_RECLAIM_SQL = """
    UPDATE messages SET visible = min(visible, CAST(receipt AS REAL)), receipt = NULL
    WHERE visible > ? AND receipt IS NOT NULL
"""
_ACKNOWLEDGE_SQL = "DELETE FROM messages WHERE (id, receipt) IN (SELECT key, value FROM json_each(?))"


class MessageBatch(NamedTuple):
    ids: list[str]
    receipt: str
    """A unique token that begins with the timestamp for which the messages were received."""


class SqliteQueue:
    def __init__(self, database: SqliteDatabase, lead_seconds: float = LEAD_SECONDS) -> None:
        self._lead_seconds = lead_seconds
        self._database = database
        self.on_visible_message: Callable[[], object] = lambda: None
        """Called when this process sends a message that is visible immediately, so that the consumer need not wait for
        its next poll.
        """

    def send(self, messages: Sequence[QueueMessage], now: datetime) -> None:
        if not messages:
            return
        visible_times = json.dumps(
            {message.id: message.due_time.timestamp() - self._lead_seconds for message in messages}
        )
        with self._database.open_transaction(QueueUnavailableError, durable=False) as connection:
            connection.execute(_SEND_SQL, (visible_times,))
        if any((message.due_time - now).total_seconds() <= self._lead_seconds for message in messages):
            self.on_visible_message()

    def get_seconds_until_visible(self, now: datetime) -> float:
        with self._database.open_reader(QueueUnavailableError) as connection:
            [(visible_time,)] = connection.execute(_NEXT_VISIBLE_SQL)
        return math.inf if visible_time is None else float(visible_time - now.timestamp())

    def has_at_least(self, message_count: int) -> bool:
        with self._database.open_reader(QueueUnavailableError) as connection:
            return bool(connection.execute(_HAS_MIN_COUNT_SQL, (message_count,)).fetchall())

    def find_burst_time(
        self, now: datetime, window: timedelta, threshold_count: int, reads_per_second: float
    ) -> datetime | None:
        """Return the first time in `window` at which a burst of messages becomes visible, or None.

        A burst has so many messages that reading `reads_per_second` until then would leave more than `threshold_count`.
        """
        if not self.has_at_least(threshold_count):
            return None
        parameters = {
            "now": now.timestamp(),
            "within": window.total_seconds(),
            "few": threshold_count,
            "rate": reads_per_second,
        }
        with self._database.open_reader(QueueUnavailableError) as connection:
            [(visible_time,)] = connection.execute(_FIND_BURST_SQL, parameters)
        return None if visible_time is None else datetime.fromtimestamp(visible_time, UTC)

    def has_messages_at(self, visible_time: datetime) -> bool:
        return self._has_messages_between(visible_time.timestamp(), visible_time.timestamp())

    def receive(self, now: datetime, limit: int, visibility_timeout: float = VISIBILITY_TIMEOUT) -> MessageBatch:
        """Receive the earliest visible ids.

        They become visible again after `visibility_timeout` seconds unless they are acknowledged.
        """
        return self._receive_between(-math.inf, now.timestamp(), limit, visibility_timeout)

    def receive_ahead(self, visible_time: datetime, limit: int, visibility_timeout: float) -> MessageBatch:
        """Receive only ids that become visible exactly at `visible_time`, from which `visibility_timeout` counts."""
        return self._receive_between(visible_time.timestamp(), visible_time.timestamp(), limit, visibility_timeout)

    def reclaim_messages(self, now: datetime) -> None:
        """Release the messages that are hidden for longer than `VISIBILITY_TIMEOUT`, in case their consumer has
        crashed.
        """
        with self._database.open_transaction(QueueUnavailableError, durable=False) as connection:
            connection.execute(_RECLAIM_SQL, (now.timestamp() + VISIBILITY_TIMEOUT,))

    def acknowledge(self, *batches: MessageBatch) -> None:
        """Delete the messages of `batches`.

        An id that was since sent or received again has a different receipt and is kept.
        """
        if receipts := {message_id: batch.receipt for batch in batches for message_id in batch.ids}:
            with self._database.open_transaction(QueueUnavailableError, durable=False) as connection:
                connection.execute(_ACKNOWLEDGE_SQL, (json.dumps(receipts),))

    def _has_messages_between(self, start_time: float, end_time: float) -> bool:
        with self._database.open_reader(QueueUnavailableError) as connection:
            return bool(connection.execute(_HAS_VISIBLE_SQL, (start_time, end_time)).fetchall())

    def _receive_between(
        self, start_time: float, end_time: float, limit: int, visibility_timeout: float
    ) -> MessageBatch:
        if limit <= 0 or not self._has_messages_between(start_time, end_time):
            return MessageBatch([], "")
        receipt = f"{end_time} {secrets.token_hex(8)}"
        with self._database.open_transaction(QueueUnavailableError, durable=False) as connection:
            [(rows,)] = connection.execute(_SELECT_EARLIEST_SQL, (start_time, end_time, limit))
            ids = [message_id for _, message_id in sorted(json.loads(rows))]
            connection.execute(_HIDE_SQL, (end_time + visibility_timeout, receipt, json.dumps(ids)))
        return MessageBatch(ids, receipt)
