"""Computes what AWS bills for a request, following the DynamoDB Developer Guide's pages on capacity units and global
indexes.
"""

import math
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from chalicelib.aws.dynamodb.schema import TABLE_DEFINITION

DynamoItem = Mapping[str, Mapping[str, Any]]
"""An item in DynamoDB's JSON format. An item that does not exist is an empty mapping."""

WRITE_UNITS = "write units"
READ_UNITS = "read units"
SQS_REQUESTS = "SQS requests"
LAMBDA_REQUESTS = "Lambda requests"
GB_SECONDS = "Lambda GB-seconds"
LOG_BYTES = "bytes of logs"

REQUEST_PRICES = {WRITE_UNITS: 0.625, READ_UNITS: 0.125, SQS_REQUESTS: 0.40, LAMBDA_REQUESTS: 0.20}
PRICES = REQUEST_PRICES | {GB_SECONDS: 13.3334, LOG_BYTES: 0.50 * 1e6 / 1024**3}
"""The on-demand prices in us-east-1, in dollars per million units."""

_KB = 1024


def compute_price_per_million(usage: Mapping[str, float]) -> float:
    return sum(price * usage.get(name, 0) for name, price in PRICES.items())


def get_item_size(item: DynamoItem) -> int:
    return sum(len(name.encode()) + _get_value_size(value) for name, value in item.items())


def count_write_units(
    old_item: DynamoItem, new_item: DynamoItem, *, applied: bool = True, transactional: bool = False
) -> int:
    """Return the write units for replacing `old_item` with `new_item`.

    A transaction doubles the table's units, but not those of the indexes, which are written afterwards.
    """
    if not applied:
        # Editions of the guide differ on whether the old or the new item is billed, so use the larger.
        return _count_units(max(get_item_size(old_item), get_item_size(new_item)), _KB) * (2 if transactional else 1)
    index_units = sum(
        _count_index_units(index, old_item, new_item) for index in TABLE_DEFINITION["GlobalSecondaryIndexes"]
    )
    return count_write_units(old_item, new_item, applied=False, transactional=transactional) + index_units


def count_read_units(items: Sequence[DynamoItem], *, consistent: bool) -> float:
    """Return the read units for one key or one query page. An empty result is billed like the smallest item."""
    return _count_units(sum(map(get_item_size, items)), 4 * _KB) * (1 if consistent else 0.5)


def count_sqs_requests(bodies: Sequence[str]) -> int:
    return _count_units(sum(len(body.encode()) for body in bodies), 64 * _KB)


def _count_index_units(index: Mapping[str, Any], old_item: DynamoItem, new_item: DynamoItem) -> int:
    """Return the write units for `index`: one write for an added or removed entry, two for a changed key, and none for
    an unchanged entry.
    """
    if index["Projection"]["ProjectionType"] != "KEYS_ONLY":
        raise ValueError(f"{index['IndexName']} projects more than keys; add the rule for changed attributes")
    key_names = {key["AttributeName"] for key in index["KeySchema"] + TABLE_DEFINITION["KeySchema"]}
    old_entry, new_entry = (
        {name: item[name] for name in key_names} if key_names <= item.keys() else {} for item in (old_item, new_item)
    )
    return (
        0
        if old_entry == new_entry
        else sum(_count_units(get_item_size(entry), _KB) for entry in (old_entry, new_entry) if entry)
    )


def _get_value_size(value: Mapping[str, Any]) -> int:
    match value:
        case {"S": text}:
            return len(text.encode())
        case {"N": number}:
            return 1 + math.ceil(len(Decimal(number).normalize().as_tuple().digits) / 2)
    raise ValueError(f"{value} is neither a string nor a number; add the rule for its size")


def _count_units(byte_count: int, unit_bytes: int) -> int:
    return max(math.ceil(byte_count / unit_bytes), 1)
