"""The event processing behind the Lambda handlers."""

import asyncio
from datetime import timedelta
from functools import cache
from typing import Any

from chalicelib.aws.sqs import SqsBatch
from chalicelib.engine.execution.worker import Worker
from chalicelib.engine.runtime import Runtime
from chalicelib.engine.scheduling.tick import execute_tick
from chalicelib.wiring.aws_backend import StackConfig, create_aws_runtime
from chalicelib.wiring.json_logging import configure_json_logging

_TICK_MARGIN = timedelta(seconds=10)


@cache
def get_runtime() -> Runtime:
    configure_json_logging()
    return create_aws_runtime(StackConfig())


def run_tick(runtime: Runtime, context: Any) -> None:
    execute_tick(runtime, time_budget=_get_remaining_time(context) - _TICK_MARGIN)


def process_sqs_event(runtime: Runtime, event: dict[str, Any], context: Any) -> dict[str, Any]:
    """Process the messages in `event`, and return those that SQS must redeliver as a partial batch response."""
    bodies = {record["messageId"]: record["body"] for record in event["Records"]}
    batch = SqsBatch(bodies)

    async def run_worker() -> set[str]:
        async with Worker.open(runtime, deadline=runtime.clock.now() + _get_remaining_time(context)) as worker:
            return await worker.process_messages(batch.ids)

    completed_ids = batch.list_completed_messages(asyncio.run(run_worker()))
    return {
        "batchItemFailures": [
            {"itemIdentifier": message_id} for message_id in bodies if message_id not in completed_ids
        ]
    }


def _get_remaining_time(context: Any) -> timedelta:
    return timedelta(milliseconds=context.get_remaining_time_in_millis())
