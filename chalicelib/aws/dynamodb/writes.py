"""Writes one transaction as one DynamoDB request, and maps its errors to a `WriteOutcome`."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from botocore.exceptions import ClientError

from chalicelib.aws import clients
from chalicelib.aws.dynamodb import schema
from chalicelib.aws.dynamodb.schema import VERSION
from chalicelib.aws.errors import was_retried
from chalicelib.ports.store import Delete, Put, VersionCheck, Write, WriteOutcome

log = logging.getLogger(__name__)

_ACTION_NAMES = {Put: "Put", Delete: "Delete", VersionCheck: "ConditionCheck"}

# The error codes of a single write end in "Exception". A transaction has a code for each action: "None" if it did not
# fail.
_CONFLICT_CODES = {"ConditionalCheckFailed", "TransactionConflict", "None"}


def write_transaction(transaction: Sequence[Write], table: str, shard_count: int) -> WriteOutcome:
    if not transaction:
        return WriteOutcome.COMMITTED
    try:
        clients.get_dynamodb().dispatch(*_build_request(transaction, table, shard_count))
    except clients.SDK_ERRORS as error:
        # PynamoDB's error omits the stored item and the retry count. Its cause, botocore's error, has both.
        cause = error.__cause__
        outcome = _classify_error(transaction, cause) if isinstance(cause, ClientError) else WriteOutcome.UNKNOWN
        if outcome is WriteOutcome.UNKNOWN:
            log.error("The outcome of the write of item %s is unknown: %s", transaction[0].key, error)
        return outcome
    return WriteOutcome.COMMITTED


def _build_request(transaction: Sequence[Write], table: str, shard_count: int) -> tuple[str, dict[str, Any]]:
    actions = [
        (_ACTION_NAMES[type(write)], {"TableName": table} | _build_action(write, shard_count)) for write in transaction
    ]
    match actions:
        case [("Put" | "Delete" as name, action)]:
            return f"{name}Item", action
        case _:
            # botocore adds a ClientRequestToken and reuses it in retries, so DynamoDB applies the transaction once.
            return "TransactWriteItems", {"TransactItems": [{name: action} for name, action in actions]}


def _build_action(write: Write, shard_count: int) -> dict[str, Any]:
    action: dict[str, Any] = {"ConditionExpression": f"attribute_not_exists({VERSION})"}
    if write.expected_version is not None:
        action = {
            "ConditionExpression": f"{VERSION} = :v",
            "ExpressionAttributeValues": {":v": {"S": write.expected_version}},
        }
    if isinstance(write, Put):
        return action | {
            "Item": schema.encode_put(write, shard_count),
            "ReturnValuesOnConditionCheckFailure": "ALL_OLD",
        }
    if isinstance(write, Delete):
        action["ConditionExpression"] += f" OR attribute_not_exists({VERSION})"
    return action | {"Key": schema.encode_key(write.key)}


def _classify_error(transaction: Sequence[Write], error: ClientError) -> WriteOutcome:
    response: Mapping[str, Any] = error.response
    reasons = response.get("CancellationReasons") or [{**response.get("Error", {}), "Item": response.get("Item")}]
    for write, reason in zip(transaction, reasons, strict=False):
        if isinstance(write, Put) and reason.get("Item") and reason["Item"][VERSION]["S"] == write.item.version:
            return WriteOutcome.COMMITTED
    if any(reason.get("Code", "").removesuffix("Exception") not in _CONFLICT_CODES for reason in reasons):
        return WriteOutcome.UNKNOWN
    # The first request may have committed and been overwritten before the retry, so a conflict does not prove that
    # nothing was written.
    return WriteOutcome.UNKNOWN if was_retried(error) else WriteOutcome.CONFLICT
