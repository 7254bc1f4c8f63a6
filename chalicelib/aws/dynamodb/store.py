"""The store on DynamoDB. A batch is a set of parallel requests."""

import heapq
from collections.abc import Generator, Iterator, Sequence
from itertools import batched, chain, islice
from operator import attrgetter
from typing import Any

from chalicelib.aws import backoff, clients
from chalicelib.aws.dynamodb import schema, writes
from chalicelib.aws.dynamodb.schema import (
    EXPIRE_TIME,
    INDEX_NAME,
    INDEX_SHARD,
    INDEX_SORT_KEY,
    PARTITION_KEY,
    SEARCH_TEXT,
    SORT_KEY,
    Attributes,
)
from chalicelib.ports.store import (
    IndexEntry,
    IndexKey,
    Item,
    Key,
    KeyRange,
    Put,
    SearchFilter,
    Store,
    StoreUnavailableError,
    Write,
    WriteOutcome,
)

_MAX_READ_KEYS = 100  # BatchGetItem's limit.
_MAX_PAGE_SIZE = 1000
_PAGE_GROWTH_FACTOR = 4


class DynamoStore(Store):
    """A store with a sharded index.

    `shard_count` may be increased at any time, because readers query every shard. Decreasing it hides index entries.
    """

    def __init__(self, table: str, shard_count: int = 8) -> None:
        if shard_count < 1:
            raise ValueError(f"shards: {shard_count} is too few; use 1 or more")
        self._table = table
        self._shard_count = shard_count

    def read(self, keys: Sequence[Key]) -> list[Item | None]:
        batches = list(batched(dict.fromkeys(keys), _MAX_READ_KEYS))  # DynamoDB rejects a batch with duplicate keys.
        items_by_key = {item.key: item for item in chain(*clients.map_in_parallel(self._read_batch, batches))}
        return [items_by_key.get(key) for key in keys]

    def write(self, transactions: Sequence[Sequence[Write]]) -> list[WriteOutcome]:
        return clients.map_in_parallel(
            lambda transaction: writes.write_transaction(transaction, self._table, self._shard_count), transactions
        )

    def query(self, partitions: Sequence[str], key_range: KeyRange) -> list[Iterator[Item]]:
        ranges = self._query_ranges(PARTITION_KEY, partitions, SORT_KEY, key_range, ConsistentRead=True)
        return [map(schema.decode_item, rows) for rows in ranges]

    def find_search_texts(self, partitions: Sequence[str], search_filter: SearchFilter) -> list[str]:
        def read_partition(partition: str) -> list[str]:
            request = self._build_query(f"{PARTITION_KEY} = :scope", {":scope": {"S": partition}}, search_filter)
            request |= {"ConsistentRead": True, "ProjectionExpression": SEARCH_TEXT}
            return [
                row[SEARCH_TEXT]["S"]
                for row in self._paginate_query(request, None, self._send_request("Query", **request))
                if row
            ]

        return list(chain(*clients.map_in_parallel(read_partition, partitions)))

    def query_index(self, partitions: Sequence[str], key_range: KeyRange) -> Iterator[IndexEntry]:
        shard_indexes = range(self._shard_count) if key_range.shard is None else [key_range.shard]
        shard_keys = [
            schema.build_shard_key(partition, shard_index)
            for partition in dict.fromkeys(partitions)
            for shard_index in shard_indexes
        ]
        entries = [
            map(schema.decode_index_entry, rows)
            for rows in self._query_ranges(INDEX_SHARD, shard_keys, INDEX_SORT_KEY, key_range, IndexName=INDEX_NAME)
        ]
        return iter(heapq.merge(*entries, key=attrgetter("sort_key"), reverse=key_range.descending))

    def purge_expired(self, now: int) -> None:
        """Do nothing, because the table's time to live deletes expired items."""

    def _read_batch(self, keys: Sequence[Key]) -> list[Item]:
        items: list[Item] = []
        pending_keys = [schema.encode_key(key) for key in keys]
        # A response holds at most 1 MB per partition, so large items can need dozens of requests. Each resolves at
        # least one key.
        for _ in backoff.iterate_attempts(len(keys) + 1):
            response = self._send_request(
                "BatchGetItem", RequestItems={self._table: {"Keys": pending_keys, "ConsistentRead": True}}
            )
            items += map(schema.decode_item, response["Responses"].get(self._table, ()))
            pending_keys = response.get("UnprocessedKeys", {}).get(self._table, {}).get("Keys")
            if not pending_keys:
                return items
        raise StoreUnavailableError(f"DynamoDB keeps leaving keys of {self._table} unread; it is being throttled")

    def _query_ranges(
        self,
        partition_attribute: str,
        partitions: Sequence[str],
        sort_attribute: str,
        key_range: KeyRange,
        **options: str | bool,
    ) -> list[Iterator[Attributes]]:
        if key_range.low > key_range.high:  # DynamoDB rejects an inverted range.
            return [iter(()) for _ in partitions]
        bounds = {":low": schema.encode_sort_key(key_range.low), ":high": schema.encode_sort_key(key_range.high)}

        def start_query(partition: str) -> Iterator[Attributes]:
            condition = f"{partition_attribute} = :scope AND {sort_attribute} BETWEEN :low AND :high"
            request = self._build_query(condition, {":scope": {"S": partition}, **bounds}, key_range.search_filter)
            request |= {"ScanIndexForward": not key_range.descending, **options}
            limit = max(1, min(key_range.page_size, _MAX_PAGE_SIZE))
            # `Limit` counts examined items, not matches, so a filtered query continues with full 1 MB pages.
            rows = self._paginate_query(
                request, None if key_range.search_filter else limit, self._send_request("Query", **request, Limit=limit)
            )
            # Fetch the first match here, in parallel, because it may be many pages away.
            return chain(list(islice(rows, 1)), rows)

        return clients.map_in_parallel(start_query, partitions)

    def _build_query(self, condition: str, values: Attributes, search_filter: SearchFilter) -> dict[str, Any]:
        groups = [
            {f":c{group_index}_{term_index}": {"S": term} for term_index, term in enumerate(group)}
            for group_index, group in enumerate(search_filter)
        ]
        filters = (" OR ".join(f"contains({SEARCH_TEXT}, {name})" for name in group) for group in groups)
        return {
            "TableName": self._table,
            "KeyConditionExpression": condition,
            "ExpressionAttributeValues": values | {name: term for group in groups for name, term in group.items()},
            **(
                {"FilterExpression": " AND ".join(f"({expression})" for expression in filters)} if search_filter else {}
            ),
        }

    def _paginate_query(self, request: dict[str, Any], limit: int | None, page: dict[str, Any]) -> Iterator[Attributes]:
        yield from page["Items"]
        while last_key := page.get("LastEvaluatedKey"):
            limit = limit and min(limit * _PAGE_GROWTH_FACTOR, _MAX_PAGE_SIZE)
            page = self._send_request(
                "Query", **request, **({"Limit": limit} if limit else {}), ExclusiveStartKey=last_key
            )
            yield from page["Items"]

    def _send_request(self, operation: str, **request: Any) -> dict[str, Any]:
        try:
            return clients.get_dynamodb().dispatch(operation, request)
        except clients.SDK_ERRORS as error:
            raise StoreUnavailableError(f"cannot read the DynamoDB table {self._table}: {error}") from error


def scan_table(table: str) -> Generator[Put]:
    pages = clients.get_dynamodb().client.get_paginator("scan").paginate(TableName=table, ConsistentRead=True)
    try:
        for page in pages:
            yield from map(_decode_put, page["Items"])
    except clients.SDK_ERRORS as error:
        raise StoreUnavailableError(f"cannot read the DynamoDB table {table}: {error}") from error


def _decode_put(row: Attributes) -> Put:
    index_key = (
        IndexKey(row[INDEX_SHARD]["S"].rpartition("#")[0], schema.decode_index_entry(row).sort_key)
        if INDEX_SHARD in row
        else None
    )
    expire_time = int(row[EXPIRE_TIME]["N"]) if EXPIRE_TIME in row else None
    return Put(
        schema.decode_item(row), None, index_key, expire_time, row[SEARCH_TEXT]["S"] if SEARCH_TEXT in row else None
    )
