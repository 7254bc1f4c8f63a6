"""Mocks AWS with moto. Requests are serialised and recorded, and tests can inject failures."""

import json
import threading
import time
from collections import defaultdict, deque
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import patch
from urllib.parse import urlsplit

from botocore.exceptions import ReadTimeoutError
from moto import mock_aws
from moto.core import DEFAULT_ACCOUNT_ID
from moto.core.botocore_stubber import BotocoreStubber
from moto.core.utils import method_names_from_class
from moto.dynamodb.models import dynamodb_backends
from moto.dynamodb.responses import DynamoHandler

from chalicelib.aws import clients
from chalicelib.aws.dynamodb import schema

_get_cached_method_names = cache(method_names_from_class)  # moto inspects a service's whole class for each request.
_original_dispatch = DynamoHandler._dispatch


class RecordedAwsRequest(NamedTuple):
    service: str
    operation: str
    parameters: dict


@dataclass
class AwsMock:
    table: str
    queue_url: str = ""
    requests: list[RecordedAwsRequest] = field(default_factory=list)
    """Every request made after set-up, including retries."""
    listeners: list = field(default_factory=list)
    """Callbacks for each request that is signed with the process's own credentials rather than an assumed role's."""
    _faults: dict = field(default_factory=lambda: defaultdict(deque))

    def list_requests(self, operation):
        return [request.parameters for request in self.requests if request.operation == operation]

    def intercept_requests(self, operation, fault, request_count=1):
        """Handle the next `request_count` requests with `fault(parameters, forward)`; `forward()` passes a request to
        moto.
        """
        self._faults[operation].extend([fault] * request_count)

    def reject_requests(self, operation, code, request_count=1, **details):
        self.intercept_requests(operation, lambda *_: build_error_response(code, **details), request_count)

    def drop_response(self, operation, after_forward=lambda: None):
        def forward_and_time_out(_, forward):
            forward()
            after_forward()
            raise ReadTimeoutError(endpoint_url="moto")

        self.intercept_requests(operation, forward_and_time_out)


def build_json_response(body, status=200):
    return status, {}, json.dumps(body)


def build_error_response(code, **details):
    return build_json_response({"__type": code, "message": code, **details}, status=400)


@contextmanager
def open_aws_mock():
    aws = AwsMock("slotwise")
    request_lock = threading.RLock()  # moto's conditional writes are not atomic.
    original_process_request = BotocoreStubber.process_request

    def process_request(stubber, raw_request):
        request = _parse_request(raw_request)
        with request_lock:
            aws.requests.append(request)
            if "Credential=ASIA" not in str(raw_request.headers.get("Authorization")):
                for listener in aws.listeners:
                    listener(request)
            if faults := aws._faults[request.operation]:
                return faults.popleft()(request.parameters, lambda: original_process_request(stubber, raw_request))
            return original_process_request(stubber, raw_request)

    with (
        mock_aws(),
        patch.object(BotocoreStubber, "process_request", process_request),
        patch("moto.core.responses.method_names_from_class", _get_cached_method_names),
        patch.object(DynamoHandler, "_dispatch", _dispatch_skipping_empty_shards),
        patch("botocore.endpoint.time", SimpleNamespace(**vars(time) | {"sleep": lambda _: None})),
        patch("chalicelib.aws.backoff.sleep", lambda _: None),
    ):
        dynamodb = clients.get_dynamodb().client
        dynamodb.create_table(TableName=aws.table, **schema.TABLE_DEFINITION)
        dynamodb.update_time_to_live(TableName=aws.table, TimeToLiveSpecification=schema.TIME_TO_LIVE)
        aws.queue_url = clients.get_sqs().create_queue(QueueName="slotwise")["QueueUrl"]
        aws.requests.clear()
        yield aws


def _dispatch_skipping_empty_shards(handler, request, *arguments):
    """Answer queries of empty index shards without moto.

    Such queries, made by ticks, are half of a scenario's requests.
    """
    if request.headers["X-Amz-Target"].endswith(".Query"):
        query = json.loads(request.data)
        table = dynamodb_backends[DEFAULT_ACCOUNT_ID]["us-east-1"].tables.get(query["TableName"])
        if table and query.get("IndexName") == schema.INDEX_NAME:
            shard = query["ExpressionAttributeValues"][":scope"]["S"]
            item_shards = (
                item.attrs.get(schema.INDEX_SHARD) for items in table.items.values() for item in items.values()
            )
            if all(item_shard.value != shard for item_shard in item_shards if item_shard is not None):
                return build_json_response({"Items": [], "Count": 0, "ScannedCount": 0})
    return _original_dispatch(handler, request, *arguments)


def _parse_request(raw_request):
    """Parse `raw_request`. Only the JSON protocol (DynamoDB, SQS, SSM) names the operation in a header."""
    url = urlsplit(raw_request.url)
    service = url.hostname.split(".")[0]
    if target := raw_request.headers.get("X-Amz-Target"):
        target = target.decode() if isinstance(target, bytes) else target
        return RecordedAwsRequest(service, target.rpartition(".")[2], json.loads(raw_request.body))
    return RecordedAwsRequest(service, f"{raw_request.method} {url.path}", {"body": raw_request.body})
