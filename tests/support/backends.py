"""Drivers through which a scenario runs requests, ticks and workers on the SQLite and AWS backends."""

import asyncio
import json
import uuid
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from functools import cache
from types import SimpleNamespace
from unittest.mock import patch

import app as handlers
from chalicelib.api.gateway_emulator import GatewayEmulator
from chalicelib.aws.dynamodb.store import DynamoStore
from chalicelib.domain.runs.run import CLAIM_LOOKAHEAD
from chalicelib.engine.execution.worker import Worker
from chalicelib.engine.scheduling.tick import execute_tick
from chalicelib.local.sqlite.store import SqliteStore
from chalicelib.ports.queue import LEAD_SECONDS, QueueUnavailableError
from chalicelib.wiring import lambdas
from chalicelib.wiring.aws_backend import StackConfig, create_aws_runtime
from chalicelib.wiring.local_backend import open_local_backend
from chalicelib.wiring.server import tick_loop
from infra.template import load_overlay
from tests.infra.iam_policies import IamRecorder
from tests.infra.resolved_template import ResolvedTemplate
from tests.support.aws_mock import open_aws_mock
from tests.support.ecs_simulator import simulate_ecs

GATEWAY = GatewayEmulator(handlers.app)

SENDER_ADDRESS = "jobs@example.com"
"""The only sender address that SES accepts in scenarios."""

_RESOURCE_NAMES = {
    "Table": "slotwise",
    "WorkQueue": "slotwise",
    "DataQueue": "slotwise-data",
    "Bucket": "slotwise-files",
    "ExecutionRole": "Execution",
}


@cache
def get_test_stack():
    """Return the deployed stack that scenarios on moto represent."""
    return ResolvedTemplate(load_overlay(), names=_RESOURCE_NAMES, MailFrom=SENDER_ADDRESS)


class SqliteBackendDriver:
    """Runs the SQLite adapters with the timing of AWS, so that a scenario has the same timeline on both backends."""

    name = "sqlite"
    tick_interval = timedelta(minutes=1)

    def __init__(self, backend):
        self.runtime, self._database, self._queue = backend
        self.store = SqliteStore(backend.database)
        self.send_messages = backend.queue.send

    def run_tick(self, runtime):
        execute_tick(runtime, timedelta(seconds=50))

    def get_next_message_time(self):
        with self._database.open_reader(QueueUnavailableError) as connection:
            [(visible_time,)] = connection.execute("SELECT min(visible) FROM messages")
        return visible_time and datetime.fromtimestamp(visible_time + 1e-6, UTC)

    def run_worker(self, runtime):
        batch = self._queue.receive(runtime.clock.now(), 500)
        retry_ids = self.deliver_messages(runtime, batch.ids)
        self._queue.acknowledge(
            batch._replace(ids=[message_id for message_id in batch.ids if message_id not in retry_ids])
        )

    def deliver_messages(self, runtime, message_ids):
        async def process_messages():
            async with Worker.open(runtime) as worker:
                return await worker.process_messages(message_ids)

        return asyncio.run(process_messages())


class ServeBackendDriver(SqliteBackendDriver):
    """Runs the SQLite adapters with the tick of `slotwise serve`."""

    tick_interval = timedelta(seconds=tick_loop._TICK_INTERVAL)

    def run_tick(self, runtime):
        execute_tick(runtime, tick_loop._TICK_BUDGET, tick_loop._CLAIM_LOOKAHEAD, claim_locally=True)


class AwsBackendDriver:
    """Invokes the Lambda handlers of `app.py`.

    Delayed messages are held here, because moto delays by the real clock.
    """

    name = "moto"
    tick_interval = timedelta(minutes=1)
    VISIBILITY_TIMEOUT = timedelta(seconds=960)

    def __init__(self, aws, ecs, role_checker):
        self.aws, self.ecs, self.role_checker = aws, ecs, role_checker
        config = StackConfig(table=aws.table, queue_url=aws.queue_url, secret_prefix="/slotwise/slotwise/", shards=2)
        self.runtime = create_aws_runtime(config)
        self.store = DynamoStore(aws.table, config.shards)
        self._messages = {}

    def send_messages(self, messages, now):
        sent_batch_count = len(self.aws.list_requests("SendMessageBatch"))
        self.runtime.queue.send(messages, now)
        for batch in self.aws.list_requests("SendMessageBatch")[sent_batch_count:]:
            for entry in batch["Entries"]:
                self._messages[str(uuid.uuid4())] = now + timedelta(seconds=entry["DelaySeconds"]), entry["MessageBody"]

    def run_tick(self, runtime):
        handlers.tick(build_scheduled_event(runtime.clock.now()), build_lambda_context(remaining_seconds=60))

    def get_next_message_time(self):
        return min((visible_time for visible_time, _ in self._messages.values()), default=None)

    def run_worker(self, runtime):
        now = runtime.clock.now()
        bodies = {
            message_id: body for message_id, (visible_time, body) in self._messages.items() if visible_time <= now
        }
        self._messages |= {message_id: (now + self.VISIBILITY_TIMEOUT, body) for message_id, body in bodies.items()}
        response = handlers.worker(build_sqs_event(bodies), build_lambda_context(remaining_seconds=900))
        for message_id in bodies.keys() - {failure["itemIdentifier"] for failure in response["batchItemFailures"]}:
            del self._messages[message_id]

    def deliver_messages(self, runtime, message_ids):
        response = handlers.worker(
            build_sqs_event({"only": json.dumps(message_ids)}), build_lambda_context(remaining_seconds=900)
        )
        return set(message_ids) if response["batchItemFailures"] else set()


@contextmanager
def open_backend_driver(name, directory):
    """Open the backend `name`: "sqlite", "serve" or "moto".

    On moto, exiting checks each handler's requests against its function's IAM role.
    """
    if name == "sqlite":
        backend = open_local_backend(directory / "data", LEAD_SECONDS, CLAIM_LOOKAHEAD)
        with closing(backend.database):
            yield SqliteBackendDriver(backend)
    elif name == "serve":
        backend = open_local_backend(directory / "data")
        with closing(backend.database):
            yield ServeBackendDriver(backend)
    else:
        with (
            open_aws_mock() as aws,
            simulate_ecs(aws, directory) as ecs,
            IamRecorder(get_test_stack()).patch_handlers(aws) as role_checker,
        ):
            yield AwsBackendDriver(aws, ecs, role_checker)
            denied_requests = role_checker.find_denied_actions()
            assert not denied_requests, "infra/template/roles.yaml does not allow what a handler asked of AWS"


def patch_handler_runtime(get_runtime):
    """Make `app.py` call `get_runtime()` instead of building a runtime from the environment."""
    return patch.object(lambdas, "get_runtime", get_runtime)


def build_lambda_context(remaining_seconds):
    return SimpleNamespace(
        aws_request_id=str(uuid.uuid4()), get_remaining_time_in_millis=lambda: remaining_seconds * 1000
    )


def build_scheduled_event(now):
    return {
        "version": "0",
        "id": str(uuid.uuid4()),
        "detail-type": "Scheduled Event",
        "source": "aws.events",
        "account": "123456789012",
        "time": now.strftime("%Y-%m-%dT%H:%M:00Z"),
        "region": "us-east-1",
        "resources": ["arn:aws:events:us-east-1:123456789012:rule/slotwise-tick"],
        "detail": {},
    }


def build_sqs_event(bodies):
    return {
        "Records": [
            {
                "messageId": message_id,
                "receiptHandle": f"receipt-{message_id}",
                "body": body,
                "attributes": {"ApproximateReceiveCount": "1"},
                "messageAttributes": {},
                "eventSource": "aws:sqs",
                "eventSourceARN": "arn:aws:sqs:us-east-1:123456789012:slotwise",
                "awsRegion": "us-east-1",
            }
            for message_id, body in bodies.items()
        ]
    }
