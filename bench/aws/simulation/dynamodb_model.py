"""A model of the DynamoDB operations that the store adapter uses.

A request that exceeds a limit is delayed, whereas DynamoDB throttles it and the client retries.
"""

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from functools import partial
from typing import Any

from botocore.exceptions import ClientError
from pynamodb.exceptions import PutError

from bench.aws import pricing
from bench.aws.pricing import READ_UNITS, WRITE_UNITS, DynamoItem
from bench.aws.simulation import quotas
from bench.aws.simulation.latency_model import SimulatedNetwork
from bench.aws.simulation.virtual_clock import VirtualRateLimiter
from chalicelib.aws.dynamodb.schema import INDEX_SHARD, INDEX_SORT_KEY, PARTITION_KEY, SORT_KEY, VERSION
from chalicelib.store.keys import MAX_KEY_SUFFIX

_INDEX_ATTRIBUTES = INDEX_SORT_KEY, PARTITION_KEY, SORT_KEY


def _get_primary_key(item: DynamoItem) -> tuple[str, str]:
    return item[PARTITION_KEY]["S"], item[SORT_KEY]["S"]


def _get_index_entry(item: DynamoItem) -> tuple[str, ...]:
    return tuple(item[name]["S"] for name in _INDEX_ATTRIBUTES)


def _get_index_key(item: DynamoItem) -> tuple[object, object]:
    return item.get(INDEX_SHARD), item.get(INDEX_SORT_KEY)


def _get_query_bounds(request: dict[str, Any]) -> list[str]:
    return [request["ExpressionAttributeValues"][name]["S"] for name in (":scope", ":low", ":high")]


class SimulatedTable:
    def __init__(self, network: SimulatedNetwork, scenario: quotas.ScaleScenario) -> None:
        self.items: dict[tuple[str, str], DynamoItem] = {}
        self.unsupported_operations: set[str] = set()
        self._sort_keys: defaultdict[str, list[str]] = defaultdict(list)
        self._index: defaultdict[str, list[tuple[str, ...]]] = defaultdict(list)
        self.last_creation_time = 0.0
        """The virtual time at which the latest run was created."""
        self._network = network
        self._write_limiter, self._index_write_limiter = (
            VirtualRateLimiter(scenario.write_capacity / scenario.sample_divisor) for _ in range(2)
        )
        self._read_limiter = VirtualRateLimiter(scenario.read_capacity / scenario.sample_divisor)
        self._shard_write_limiters = defaultdict(partial(VirtualRateLimiter, quotas.PARTITION_WRITES_PER_SECOND))
        # All jobs read the same settings and user items, so a sample gets a proportional share of those partitions'
        # capacity.
        self._shared_read_limiters = defaultdict(
            partial(VirtualRateLimiter, quotas.PARTITION_READS_PER_SECOND / scenario.sample_divisor)
        )

    def store_item(self, item: DynamoItem) -> None:
        if INDEX_SHARD in (old_item := self.items.get(_get_primary_key(item), {})):
            entries = self._index[old_item[INDEX_SHARD]["S"]]
            del entries[bisect_left(entries, _get_index_entry(old_item))]
        if INDEX_SHARD in item:
            insort(self._index[item[INDEX_SHARD]["S"]], _get_index_entry(item))
        if not old_item:
            insort(self._sort_keys[item[PARTITION_KEY]["S"]], item[SORT_KEY]["S"])
        self.items[_get_primary_key(item)] = item

    def dispatch(self, operation: str, request: dict[str, Any]) -> dict[str, Any]:
        match operation:
            case "PutItem":
                return self._put_items([request])
            case "TransactWriteItems" if all("Put" in action for action in request["TransactItems"]):
                return self._put_items([action["Put"] for action in request["TransactItems"]])
            case "BatchGetItem":
                [(name, table_request)] = request["RequestItems"].items()
                return {"Responses": {name: self._get_items([_get_primary_key(key) for key in table_request["Keys"]])}}
            case "Query":
                return self._query_index(request) if "IndexName" in request else self._query_partition(request)
        self.unsupported_operations.add(operation)  # The engine catches the error, so record it for a later report.
        raise NotImplementedError(operation)

    def _put_items(self, puts: list[dict[str, Any]]) -> dict[str, Any]:
        """Apply the conditional writes in `puts`. More than one is billed as a transaction."""
        pairs = [(self.items.get(_get_primary_key(put["Item"]), {}), put["Item"]) for put in puts]
        expected_versions = [put.get("ExpressionAttributeValues", {}).get(":v") for put in puts]
        is_committed = [old_item.get(VERSION) for old_item, _ in pairs] == expected_versions
        units = sum(pricing.count_write_units(*pair, applied=False, transactional=len(puts) > 1) for pair in pairs)
        # A throttled index also throttles writes to the table. Each index entry is far below 1 KB, so it costs one
        # unit.
        reindexed_pairs = [
            pair for pair in pairs if is_committed and _get_index_key(pair[0]) != _get_index_key(pair[1])
        ]
        shards = [item[INDEX_SHARD]["S"] for pair in reindexed_pairs for item in pair if INDEX_SHARD in item]
        loads = [(self._write_limiter, units), *((self._shard_write_limiters[shard], 1) for shard in shards)]
        loads += [(self._index_write_limiter, len(shards))] if shards else []
        response_time = self._network.simulate_request({WRITE_UNITS: units + len(shards)}, loads)
        if not is_committed:
            raise PutError from ClientError({"Error": {"Code": "ConditionalCheckFailedException"}}, "PutItem")
        for old_item, new_item in pairs:
            self.store_item(new_item)
            if not old_item and INDEX_SHARD in new_item:
                self.last_creation_time = max(self.last_creation_time, response_time)
        return {}

    def _get_items(self, keys: list[tuple[str, str]]) -> list[DynamoItem]:
        stored_items = [self.items.get(key, {}) for key in keys]
        units = [pricing.count_read_units([item], consistent=True) for item in stored_items]
        shared_loads = [
            (self._shared_read_limiters[partition], item_units)
            for (partition, _), item_units in zip(keys, units, strict=True)
            if not partition.startswith("job#")
        ]
        items = list(filter(None, stored_items))
        self._network.simulate_request(
            {READ_UNITS: sum(units)}, [(self._read_limiter, sum(units)), *shared_loads], len(items)
        )
        return items

    def _query_partition(self, request: dict[str, Any]) -> dict[str, Any]:
        """Return all matching items in one page. A simulated job has too few runs to need pagination."""
        partition, low, high = _get_query_bounds(request)
        sort_keys = self._sort_keys[partition][:: 1 if request["ScanIndexForward"] else -1]
        rows = [self.items[partition, sort_key] for sort_key in sort_keys if low <= sort_key <= high]
        units = pricing.count_read_units(rows, consistent=True)
        self._network.simulate_request({READ_UNITS: units}, [(self._read_limiter, units)], len(rows))
        return {"Items": rows}

    def _query_index(self, request: dict[str, Any]) -> dict[str, Any]:
        shard, low, high = _get_query_bounds(request)
        entries, start_key = self._index[shard], request.get("ExclusiveStartKey")
        start_index = bisect_right(entries, _get_index_entry(start_key) if start_key else (low,))
        page = entries[start_index : min(start_index + request["Limit"], bisect_right(entries, (high, MAX_KEY_SUFFIX)))]
        rows = [{name: {"S": text} for name, text in zip(_INDEX_ATTRIBUTES, entry, strict=True)} for entry in page]
        units = pricing.count_read_units([row | {INDEX_SHARD: {"S": shard}} for row in rows], consistent=False)
        self._network.simulate_request({READ_UNITS: units}, [(self._read_limiter, units)], len(rows))
        return {"Items": rows, "LastEvaluatedKey": rows[-1] if len(rows) == request["Limit"] else None}
