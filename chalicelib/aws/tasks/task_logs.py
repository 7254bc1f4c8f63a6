"""Reads a container's output from CloudWatch Logs."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from chalicelib.aws import clients
from chalicelib.ports.tasks import LOG_HEAD_BYTES, LOG_TAIL_BYTES


def read_head(group: str, stream: str, min_bytes: int) -> bytes:
    """Return at least the first `min_bytes` of `stream`, or the whole stream if it is shorter."""
    return b"".join(_read_pages(group, stream, min_bytes, from_head=True))


def read_head_and_tail(group: str, stream: str) -> bytes:
    """Return the whole of a short log, or the head and more than `LOG_TAIL_BYTES` from the end of a long log."""
    head = read_head(group, stream, LOG_HEAD_BYTES + LOG_TAIL_BYTES + 1)
    if len(head) <= LOG_HEAD_BYTES + LOG_TAIL_BYTES:
        return head
    return head + b"".join(reversed(list(_read_pages(group, stream, LOG_TAIL_BYTES, from_head=False))))


def _read_pages(group: str, stream: str, min_bytes: int, *, from_head: bool) -> Iterator[bytes]:
    page_cursor: dict[str, Any] = {}
    with suppress(clients.get_logs().exceptions.ResourceNotFoundException):  # The container has not started.
        while min_bytes > 0:
            response = clients.get_logs().get_log_events(
                logGroupName=group, logStreamName=stream, startFromHead=from_head, **page_cursor
            )
            page = "".join(f"{event['message']}\n" for event in response["events"]).encode(errors="replace")
            yield page
            min_bytes -= len(page)
            token = response["nextForwardToken"] if from_head else response["nextBackwardToken"]
            # Only a repeated token marks the end of the stream. An empty page does not.
            if token == page_cursor.get("nextToken"):
                return
            page_cursor = {"nextToken": token}
