"""Counts the billed units of each request that reaches moto."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from moto.core import DEFAULT_ACCOUNT_ID
from moto.core.botocore_stubber import BotocoreStubber
from moto.dynamodb.models import dynamodb_backends

from bench.aws import pricing
from bench.aws.pricing import LAMBDA_REQUESTS, READ_UNITS, SQS_REQUESTS, WRITE_UNITS, DynamoItem
from chalicelib.aws.dynamodb.schema import PARTITION_KEY, SORT_KEY

MotoResponse = tuple[int, Any, str | bytes]

_FREE_OPERATIONS = {"CreateTable", "UpdateTimeToLive", "CreateQueue", "GetParameter", "PutParameter", "DeleteParameter"}
"""The operations that are not billed: resource setup, and SSM at its standard throughput."""


class UsageMeter:
    def __init__(self) -> None:
        self._usage: Counter[str] = Counter()
        self._unpriced_operations: set[str] = set()

    def pop_usage(self) -> Counter[str]:
        """Return the billed units and the request counts by operation since the previous call, and reset them."""
        if self._unpriced_operations:
            raise ValueError(f"the meter has no rule for {', '.join(sorted(self._unpriced_operations))}; add one")
        usage, self._usage = self._usage, Counter()
        return usage

    def bill_request(
        self, operation: str, request: dict[str, Any], forward_request: Callable[[], MotoResponse]
    ) -> MotoResponse:
        self._usage[operation] += 1
        match operation:
            case "PutItem" | "DeleteItem":
                return self._bill_write(
                    [(operation.removesuffix("Item"), request)], forward_request, transactional=False
                )
            case "TransactWriteItems":
                actions = [action for transact_item in request["TransactItems"] for action in transact_item.items()]
                return self._bill_write(actions, forward_request, transactional=True)
            case "BatchGetItem":
                for table, table_request in request["RequestItems"].items():
                    for key in table_request["Keys"]:
                        self._bill_read([_get_stored_item(table, key)], table_request)
            case "Query":
                response = forward_request()
                self._bill_read(json.loads(response[2]).get("Items", []), request)
                return response
            case "SendMessageBatch":
                self._bill_messages([entry["MessageBody"] for entry in request["Entries"]])
            case _ if operation not in _FREE_OPERATIONS:
                # Do not raise here: the product would treat the error as an AWS failure and continue.
                self._unpriced_operations.add(operation)
        return forward_request()

    def _bill_write(
        self, actions: list[tuple[str, Any]], forward_request: Callable[[], MotoResponse], *, transactional: bool
    ) -> MotoResponse:
        old_items = [
            _get_stored_item(action["TableName"], action.get("Item") or action["Key"]) for _, action in actions
        ]
        response = forward_request()
        for (kind, action), old_item in zip(actions, old_items, strict=True):
            new_item = old_item if kind == "ConditionCheck" else action.get("Item", {})
            units = pricing.count_write_units(
                old_item, new_item, applied=response[0] == 200, transactional=transactional
            )
            self._usage[WRITE_UNITS] += units
            if kind == "Update":
                self._unpriced_operations.add(kind)
        return response

    def _bill_read(self, items: list[DynamoItem], request: dict[str, Any]) -> None:
        self._usage[READ_UNITS] += pricing.count_read_units(items, consistent=request.get("ConsistentRead", False))

    def _bill_messages(self, bodies: list[str]) -> None:
        # Moto has no Lambda poller. Assume the worst case of one receive, one invocation and one delete for each
        # message.
        self._usage[SQS_REQUESTS] += pricing.count_sqs_requests(bodies) + 2 * len(bodies)
        self._usage[LAMBDA_REQUESTS] += len(bodies)


@contextmanager
def meter_usage() -> Iterator[UsageMeter]:
    """Yield a meter of all requests to moto. Enter this context before the AWS mock's.

    The meter then runs inside the mock's lock and fault injection, and sees what AWS would: one request at a time,
    including those whose response is lost, and excluding those that are throttled.
    """
    meter, original_process_request = UsageMeter(), BotocoreStubber.process_request

    def process_request(stubber: BotocoreStubber, raw_request: Any) -> MotoResponse:
        target = raw_request.headers.get("X-Amz-Target", b"")
        operation = (target.decode() if isinstance(target, bytes) else target).rpartition(".")[2]
        return meter.bill_request(
            operation or raw_request.url,
            json.loads(raw_request.body) if target else {},
            lambda: original_process_request(stubber, raw_request),
        )

    with patch.object(BotocoreStubber, "process_request", process_request):
        yield meter


def _get_stored_item(table: str, attributes: DynamoItem) -> DynamoItem:
    key = {name: attributes[name] for name in (PARTITION_KEY, SORT_KEY)}
    item = dynamodb_backends[DEFAULT_ACCOUNT_ID]["us-east-1"].get_item(table, key)
    return item.to_json()["Attributes"] if item else {}
