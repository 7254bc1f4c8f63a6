"""Consumes the SQS work queue, for a worker that runs outside Lambda."""

import asyncio
from collections.abc import Set
from contextlib import nullcontext

import boto3
from botocore.config import Config

from chalicelib.aws import clients
from chalicelib.aws.sqs import SqsBatch
from chalicelib.ports.queue import QueueUnavailableError

_LONG_POLL_SECONDS = 5
"""Shutdown waits for the current poll. The SQS maximum of 20 s would use up the grace period for running attempts."""

_VISIBILITY_TIMEOUT = 60
"""A message is held only until its runs have started.

The queue's default timeout is for Lambda, which holds messages longer.
"""


class SqsConsumer:
    def __init__(self, url: str) -> None:
        self._url = url
        config = Config(connect_timeout=3, read_timeout=_LONG_POLL_SECONDS + 5, retries={"mode": "standard"})
        self._client = boto3.Session().client("sqs", config=config)

    def open(self) -> nullcontext[None]:
        return nullcontext()

    async def receive(self, held_bytes: int) -> SqsBatch | None:
        bodies = await asyncio.to_thread(self._receive_bodies)
        return SqsBatch(bodies) if bodies else None

    async def acknowledge(self, batch: SqsBatch, unfinished_ids: Set[str]) -> None:
        if receipt_handles := batch.list_completed_messages(unfinished_ids):
            await asyncio.to_thread(self._delete_messages, receipt_handles)

    def _receive_bodies(self) -> dict[str, str]:
        try:
            response = self._client.receive_message(
                QueueUrl=self._url,
                MaxNumberOfMessages=10,
                WaitTimeSeconds=_LONG_POLL_SECONDS,
                VisibilityTimeout=_VISIBILITY_TIMEOUT,
            )
        except clients.SDK_ERRORS as error:
            raise QueueUnavailableError(f"cannot receive from {self._url}: {error}") from error
        return {message["ReceiptHandle"]: message["Body"] for message in response.get("Messages", [])}

    def _delete_messages(self, receipt_handles: list[str]) -> None:
        try:
            response = self._client.delete_message_batch(
                QueueUrl=self._url,
                Entries=[{"Id": str(index), "ReceiptHandle": handle} for index, handle in enumerate(receipt_handles)],
            )
        except clients.SDK_ERRORS as error:
            raise QueueUnavailableError(f"cannot delete from {self._url}: {error}") from error
        if failed_entries := response.get("Failed"):
            raise QueueUnavailableError(f"cannot delete from {self._url}: {failed_entries[0]['Code']}")
