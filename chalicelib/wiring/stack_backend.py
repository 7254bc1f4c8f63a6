"""Attaches to a deployed stack from outside Lambda."""

import asyncio
import os
from collections.abc import Callable, Generator

from chalicelib.aws.dynamodb.store import scan_table
from chalicelib.aws.sqs_consumer import SqsConsumer
from chalicelib.aws.stack_discovery import read_worker_variables
from chalicelib.engine.runtime import Runtime
from chalicelib.ports.store import Put
from chalicelib.wiring.aws_backend import StackConfig, create_aws_runtime
from chalicelib.wiring.server.queue_consumer import ConsumerOptions, consume_queue

_CONSUMER_OPTIONS = ConsumerOptions(
    grace_seconds=20,  # With the last poll, this is within the 30 s that service managers commonly wait after SIGTERM.
    max_pending_batches=4,
)


class StackBackend:
    has_snapshot_scan = False

    def __init__(self, runtime: Runtime, config: StackConfig) -> None:
        self.runtime = runtime
        self._config = config

    def scan_items(self) -> Generator[Put]:
        return scan_table(self._config.table)

    def register_api(self, url: str, notify_worker: Callable[[], object]) -> None:
        """Do nothing. The stack keeps its own URL for links and callbacks, and SQS's long poll wakes the worker."""

    def wake_worker(self) -> None:
        pass

    async def run_orchestrator(self, stop: asyncio.Event) -> None:
        """Run only a worker, because the stack keeps its own tick."""
        await self.run_extra_worker(stop)

    async def run_extra_worker(self, stop: asyncio.Event) -> None:
        await consume_queue(self.runtime, SqsConsumer(self._config.queue_url), _CONSUMER_OPTIONS, stop)

    def close(self) -> None:
        pass


def open_stack_backend(stack_name: str) -> StackBackend:
    """Return the backend of the stack `stack_name`.

    This copies the environment variables of the stack's worker into this process, so that both use the same shards and
    limits.
    """
    os.environ.update(read_worker_variables(stack_name))
    config = StackConfig()
    return StackBackend(create_aws_runtime(config), config)
