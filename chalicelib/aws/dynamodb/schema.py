"""The DynamoDB table definition, in the format that CreateTable and CloudFormation share, and the encoding of items."""

from typing import Any
from zlib import crc32

from chalicelib.ports.store import IndexEntry, Item, Key, Put

# Attribute names count towards an item's size, and each started kilobyte costs a write unit.
PARTITION_KEY = "p"
SORT_KEY = "s"
VERSION = "v"
FORMAT = "f"
BODY = "b"
INDEX_SHARD = "l"
INDEX_SORT_KEY = "o"
EXPIRE_TIME = "x"
SEARCH_TEXT = "g"

INDEX_NAME = "marks"

TABLE_DEFINITION: dict[str, Any] = {
    "BillingMode": "PAY_PER_REQUEST",
    "AttributeDefinitions": [
        {"AttributeName": name, "AttributeType": "S"} for name in (PARTITION_KEY, SORT_KEY, INDEX_SHARD, INDEX_SORT_KEY)
    ],
    "KeySchema": [{"AttributeName": PARTITION_KEY, "KeyType": "HASH"}, {"AttributeName": SORT_KEY, "KeyType": "RANGE"}],
    "GlobalSecondaryIndexes": [
        {
            "IndexName": INDEX_NAME,
            "KeySchema": [
                {"AttributeName": INDEX_SHARD, "KeyType": "HASH"},
                {"AttributeName": INDEX_SORT_KEY, "KeyType": "RANGE"},
            ],
            "Projection": {"ProjectionType": "KEYS_ONLY"},
        }
    ],
}

TIME_TO_LIVE: dict[str, Any] = {"AttributeName": EXPIRE_TIME, "Enabled": True}
"""The `TimeToLiveSpecification`, which is a table property in CloudFormation and a separate call in the API."""

Attributes = dict[str, Any]

_SORT_KEY_PREFIX = "#"
"""The prefix of all table and index sort keys, because DynamoDB rejects an empty key, even as a range bound."""


def encode_sort_key(sort_key: str) -> Attributes:
    return {"S": _SORT_KEY_PREFIX + sort_key}


def encode_key(key: Key) -> Attributes:
    return {PARTITION_KEY: {"S": key.partition}, SORT_KEY: encode_sort_key(key.sort)}


def encode_put(put: Put, shard_count: int) -> Attributes:
    key, version, item_format, body = put.item
    attributes = encode_key(key) | {VERSION: {"S": version}, FORMAT: {"N": str(item_format)}, BODY: {"S": body}}
    if put.index_key:
        shard_index = crc32(f"{key.partition}\n{key.sort}".encode()) % shard_count
        sort_key = "" if put.has_volatile_index_key else put.index_key.sort_key
        attributes |= {
            INDEX_SHARD: {"S": build_shard_key(put.index_key.partition, shard_index)},
            INDEX_SORT_KEY: encode_sort_key(sort_key),
        }
    if put.expire_time is not None:
        attributes[EXPIRE_TIME] = {"N": str(put.expire_time)}
    if put.search_text is not None:
        attributes[SEARCH_TEXT] = {"S": put.search_text}
    return attributes


def build_shard_key(index_partition: str, shard_index: int) -> str:
    return f"{index_partition}#{shard_index}"


def decode_key(attributes: Attributes) -> Key:
    return Key(attributes[PARTITION_KEY]["S"], attributes[SORT_KEY]["S"].removeprefix(_SORT_KEY_PREFIX))


def decode_item(attributes: Attributes) -> Item:
    return Item(decode_key(attributes), attributes[VERSION]["S"], int(attributes[FORMAT]["N"]), attributes[BODY]["S"])


def decode_index_entry(attributes: Attributes) -> IndexEntry:
    return IndexEntry(attributes[INDEX_SORT_KEY]["S"].removeprefix(_SORT_KEY_PREFIX), decode_key(attributes))
