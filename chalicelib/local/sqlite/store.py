"""The store on SQLite. A batch of any size is one commit and a few statements."""

import heapq
import logging
import threading
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from sqlite3 import Connection

from chalicelib.local.sqlite import batch_statements
from chalicelib.local.sqlite.database import SqliteDatabase
from chalicelib.local.sqlite.range_queries import SqliteIndex, build_search_source
from chalicelib.ports.store import (
    MAX_TRANSACTION_ITEMS,
    Delete,
    IndexEntry,
    IndexKey,
    Item,
    Key,
    KeyRange,
    Put,
    SearchFilter,
    StoreUnavailableError,
    VersionCheck,
    Write,
    WriteOutcome,
)

log = logging.getLogger(__name__)

_PRIMARY_INDEX = SqliteIndex("partition", sort_columns=("sort",), extra_columns=("version", "format", "body"))
_SECONDARY_INDEX = SqliteIndex("lane", sort_columns=("position", "partition", "sort"))

# Bodies contain no control characters, so a newline can separate the fields, which avoids JSON escaping. CROSS JOIN
# fixes SQLite's join order: the keys are the outer loop and the index is the inner loop.
_READ_SQL = """
    WITH wanted (number, partition, sort) AS ({rows})
    SELECT group_concat(number || x'0a' || version || x'0a' || format || x'0a' || body, x'0a')
    FROM wanted CROSS JOIN items USING (partition, sort)
"""
_VERSIONS_SQL = """
    WITH wanted (number, partition, sort) AS ({rows})
    SELECT json_group_array(json_array(number, version)) FROM wanted CROSS JOIN items USING (partition, sort)
"""
_UPSERT_SQL = """
    INSERT INTO items (partition, sort, version, format, lane, position, expires, gist, body) {rows}
    ON CONFLICT (partition, sort) DO UPDATE SET
        version = excluded.version, format = excluded.format, lane = excluded.lane,
        position = excluded.position, expires = excluded.expires, gist = excluded.gist, body = excluded.body
"""
_DELETE_SQL = """
    DELETE FROM items WHERE rowid IN (
        WITH wanted (partition, sort) AS ({rows})
        SELECT items.rowid FROM wanted CROSS JOIN items USING (partition, sort)
    )
"""
_PURGE_SQL = "DELETE FROM items WHERE rowid IN (SELECT rowid FROM items WHERE expires < ? ORDER BY expires LIMIT ?)"

MAX_PURGE_COUNT = 2000
"""Purging this many items holds the write lock for some tens of milliseconds."""

_SCAN_SQL = "SELECT partition, sort, version, format, body, lane, position, expires, gist FROM items"


@dataclass(slots=True)
class _WriteRequest:
    transactions: Sequence[Sequence[Write]]
    outcomes: list[WriteOutcome] | None = None


class SqliteStore:
    def __init__(self, database: SqliteDatabase) -> None:
        self._database = database
        self._requests: deque[_WriteRequest] = deque()
        self._commit_lock = threading.Lock()

    def read(self, keys: Sequence[Key]) -> list[Item | None]:
        with self._database.open_reader(StoreUnavailableError) as connection:
            results = batch_statements.execute_batch(connection, _READ_SQL, _enumerate_keys(keys))
        items: list[Item | None] = [None] * len(keys)
        for text in results:
            fields = iter(text.split("\n"))
            for key_index, version, item_format, body in zip(fields, fields, fields, fields, strict=True):
                index = int(key_index)
                items[index] = Item(keys[index], version, int(item_format), body)
        return items

    def read_versions(self, keys: Sequence[Key]) -> list[str | None]:
        with self._database.open_reader(StoreUnavailableError) as connection:
            return list(map(_read_versions(connection, keys).get, keys))

    def write(self, transactions: Sequence[Sequence[Write]]) -> list[WriteOutcome]:
        """Apply `transactions` with group commit: threads that arrive during a commit share the next commit and its
        fsync.
        """
        if not any(transactions):
            return [WriteOutcome.COMMITTED] * len(transactions)
        self._requests.append(own_request := _WriteRequest(transactions))
        with self._commit_lock:
            if own_request.outcomes is None:
                requests = [self._requests.popleft() for _ in range(len(self._requests))]
                for request in requests:
                    request.outcomes = [WriteOutcome.UNKNOWN] * len(request.transactions)
                outcomes = iter(self._commit_transactions([*request.transactions for request in requests]))
                for request in requests:
                    request.outcomes = [next(outcomes) for _ in request.transactions]
        return own_request.outcomes or []

    def _commit_transactions(self, transactions: Sequence[Sequence[Write]]) -> list[WriteOutcome]:
        keys = [write.key for transaction in transactions for write in transaction]
        try:
            with self._database.open_transaction(StoreUnavailableError) as connection:
                buffer = _WriteBuffer(_read_versions(connection, keys))
                outcomes = [buffer.apply_transaction(transaction) for transaction in transactions]
                buffer.flush(connection)
        except StoreUnavailableError as error:
            log.error("SQLite write transaction failed: %s", error)
            return [WriteOutcome.UNKNOWN] * len(transactions)
        return outcomes

    def query(self, partitions: Sequence[str], key_range: KeyRange) -> list[Iterator[Item]]:
        def build_items(partition: str, rows: Iterator[batch_statements.ResultRow]) -> Iterator[Item]:
            return (Item(Key(partition, sort_key), *columns) for sort_key, *columns in rows)

        return list(
            map(
                build_items,
                partitions,
                _PRIMARY_INDEX.scan_partitions(self._database, partitions, key_range),
                strict=True,
            )
        )

    def find_search_texts(self, partitions: Sequence[str], search_filter: SearchFilter) -> list[str]:
        source, patterns = build_search_source(search_filter)
        statement = f"SELECT group_concat(gist, x'0a') FROM {source} partition = ?"
        with self._database.open_reader(StoreUnavailableError) as connection:
            joined_texts = [
                connection.execute(statement, [*patterns, partition]).fetchall()[0][0] for partition in partitions
            ]
        return [*lines.split("\n") for lines in joined_texts if lines is not None]

    def query_index(self, partitions: Sequence[str], key_range: KeyRange) -> Iterator[IndexEntry]:
        scans = _SECONDARY_INDEX.scan_partitions(self._database, list(dict.fromkeys(partitions)), key_range)
        rows = heapq.merge(*scans, reverse=key_range.descending)
        return (IndexEntry(index_sort_key, Key(partition, sort_key)) for index_sort_key, partition, sort_key in rows)

    def purge_expired(self, now: int) -> None:
        with self._database.open_transaction(StoreUnavailableError) as connection:
            connection.execute(_PURGE_SQL, (now, MAX_PURGE_COUNT))


class _WriteBuffer:
    """The accumulated changes of a batch, in which each transaction sees the earlier ones."""

    def __init__(self, versions: dict[Key, str]) -> None:
        self._versions = versions
        self._changes: dict[Key, Put | Delete] = {}

    def apply_transaction(self, transaction: Sequence[Write]) -> WriteOutcome:
        # SQLite has no such limits, but without this check a violation would fail only on AWS.
        if len(transaction) > 1 and (
            len(transaction) > MAX_TRANSACTION_ITEMS or len({write.key for write in transaction}) < len(transaction)
        ):
            log.error(
                "Transaction of item %s repeats a key or has over %d writes", transaction[0].key, MAX_TRANSACTION_ITEMS
            )
            return WriteOutcome.UNKNOWN
        if not all(map(self._is_condition_met, transaction)):
            return WriteOutcome.COMMITTED if any(map(self._is_already_applied, transaction)) else WriteOutcome.CONFLICT
        for write in transaction:
            if isinstance(write, Put):
                self._versions[write.key] = write.item.version
            elif isinstance(write, Delete):
                self._versions.pop(write.key, None)
            if not isinstance(write, VersionCheck):
                self._changes[write.key] = write
        return WriteOutcome.COMMITTED

    def flush(self, connection: Connection) -> None:
        changes = self._changes.values()
        batch_statements.execute_batch(
            connection, _UPSERT_SQL, [_build_row(change) for change in changes if isinstance(change, Put)]
        )
        batch_statements.execute_batch(
            connection, _DELETE_SQL, [change.key for change in changes if isinstance(change, Delete)]
        )

    def _is_condition_met(self, write: Write) -> bool:
        stored_version = self._versions.get(write.key)
        return stored_version == write.expected_version or (stored_version is None and isinstance(write, Delete))

    def _is_already_applied(self, write: Write) -> bool:
        return isinstance(write, Put) and self._versions.get(write.key) == write.item.version


def _read_versions(connection: Connection, keys: Sequence[Key]) -> dict[Key, str]:
    return {
        keys[key_index]: version
        for key_index, version in batch_statements.select_rows(connection, _VERSIONS_SQL, _enumerate_keys(keys))
    }


def _enumerate_keys(keys: Sequence[Key]) -> list[batch_statements.ParameterRow]:
    return [(key_index, partition, sort_key) for key_index, (partition, sort_key) in enumerate(keys)]


def _build_row(put: Put) -> batch_statements.ParameterRow:
    (partition, sort_key), version, item_format, body = put.item
    index_partition, index_sort_key = put.index_key or (None, None)
    return (
        partition,
        sort_key,
        version,
        item_format,
        index_partition,
        index_sort_key,
        put.expire_time,
        put.search_text,
        body,
    )


def scan_file(database: SqliteDatabase) -> Generator[Put]:
    """Yield all items from one snapshot, which does not block writers in WAL mode.

    Until the scan ends, other reads of `database` on this thread also see that snapshot.
    """
    with database.open_reader(StoreUnavailableError) as connection:
        for (
            partition,
            sort_key,
            version,
            item_format,
            body,
            index_partition,
            index_sort_key,
            expire_time,
            search_text,
        ) in connection.execute(_SCAN_SQL):
            item = Item(Key(partition, sort_key), version, item_format, body)
            yield Put(
                item,
                None,
                None if index_partition is None else IndexKey(index_partition, index_sort_key),
                expire_time,
                search_text,
            )
