"""The entry point of the data Lambda, which accesses the bucket and the work queue but never the table."""

import logging
import os
import shutil
import tempfile
import threading
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from chalicelib.aws.s3 import S3BlobStore
from chalicelib.aws.ses import SesMailer
from chalicelib.aws.sqs import SqsQueue, parse_message_ids
from chalicelib.aws.tasks.lambda_runner import LambdaTaskRunner
from chalicelib.aws.tasks.task_files import TaskFiles
from chalicelib.domain.data.task_specs import DataTaskResult, DataTaskSpec
from chalicelib.ports.errors import UnavailableError
from chalicelib.ports.queue import QueueMessage
from chalicelib.wiring.config import DataConfig
from chalicelib.wiring.data_task_runner import run_data_task
from chalicelib.wiring.json_logging import configure_json_logging

log = logging.getLogger(__name__)

_TEMP_PREFIX = "slotwise-order-"


def handle(event: dict[str, Any], context: Any, *, owns_process: bool = True) -> dict[str, Any]:
    """Run the data tasks in `event`, and return the messages that SQS must redeliver as a partial batch response.

    With `owns_process`, as in Lambda, this also configures logging, deletes the temporary directories of earlier
    invocations, and exits the process if a task does not stop.
    """
    if owns_process:
        configure_json_logging()
        # /tmp persists after a crashed invocation. In Lambda, no concurrent invocation shares it.
        for stale_directory in Path(tempfile.gettempdir()).glob(f"{_TEMP_PREFIX}*"):
            shutil.rmtree(stale_directory, ignore_errors=True)
    config, failed_ids = DataConfig(), []
    for record in event["Records"]:
        try:
            for task_id in parse_message_ids(record["body"]):
                _run_task(config, task_id, context.get_remaining_time_in_millis() / 1000, owns_process=owns_process)
        except (ValueError, UnavailableError) as error:
            log.error("Cannot process a data queue message: %s", error)
            failed_ids.append(record["messageId"])
    return {"batchItemFailures": [{"itemIdentifier": message_id} for message_id in failed_ids]}


def _run_task(config: DataConfig, task_id: str, remaining_seconds: float, *, owns_process: bool) -> None:
    blobs = S3BlobStore(config.bucket)
    runner = LambdaTaskRunner(TaskFiles(blobs, task_id), remaining_seconds)

    def run_in_temp_directory(spec: DataTaskSpec) -> DataTaskResult:
        mailer = SesMailer() if config.mail_from else None
        with tempfile.TemporaryDirectory(prefix=_TEMP_PREFIX) as directory:
            return run_data_task(
                spec, blobs, Path(directory), stop=runner.stop, write_log=runner.write_log, mailer=mailer
            )

    def notify_worker() -> None:
        now = datetime.now(UTC)
        SqsQueue(config.queue_url).send([QueueMessage(task_id, now)], now)

    existing_threads = set(threading.enumerate())
    try:
        runner.run_task(run_in_temp_directory, notify_worker)
    finally:
        if runner.stop.is_set() and owns_process:
            _exit_if_threads_remain(set(threading.enumerate()) - existing_threads)


def _exit_if_threads_remain(threads: set[threading.Thread]) -> None:
    """Exit the process if any of `threads` is still running, because it would resume in the next invocation and could
    commit.
    """
    for thread in threads:
        thread.join(1)
        if thread.is_alive():
            log.error("A data task did not stop; terminating the Lambda process")
            os._exit(1)
