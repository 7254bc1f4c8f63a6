"""Polls the API until a run, backfill or delivery reaches a given state."""

import time
from collections.abc import Callable
from typing import Annotated

from typer import Option

from chalicelib.cli.client.http_client import CliClient
from chalicelib.cli.errors import ServerUnreachableError
from chalicelib.cli.rendering.terminal import print_note, show_progress
from chalicelib.cli.rendering.text import Document

Wait = Annotated[bool, Option("--wait", "-w", help="Wait for the outcome, and exit with 1 unless it is a success.")]

_RECONNECT_TIMEOUT_SECONDS = 300
"""How long polling waits for an unreachable server to respond again."""


def get_with_retry(client: CliClient, path: str, query: Document | None = None) -> Document:
    """GET `path`, retrying while the server is unreachable, because the polled work survives a server restart."""
    deadline = None
    while True:
        try:
            return client.rediscover_server().get(path, query)
        except ServerUnreachableError as error:
            if deadline is None:
                print_note(
                    f"The server is unreachable; "
                    f"waiting up to {_RECONNECT_TIMEOUT_SECONDS // 60} minutes for it. {error}"
                )
                deadline = time.monotonic() + _RECONNECT_TIMEOUT_SECONDS
            if time.monotonic() > deadline:
                raise
            time.sleep(0.5)


def _format_state(resource: Document) -> str:
    return f"{resource['state']}" + (f", attempt {len(resource['attempts'])}" if resource["attempts"] else "")


def poll_until(
    client: CliClient,
    path: str,
    is_finished: Callable[[Document], bool],
    format_progress: Callable[[Document], str] = _format_state,
) -> Document:
    start_time, interval_seconds = time.monotonic(), 0.05
    with show_progress() as update_progress:
        while not is_finished(resource := get_with_retry(client, path)):
            update_progress(
                f"{format_progress(resource)}, {time.monotonic() - start_time:.0f} s. Ctrl-C ends only the waiting."
            )
            time.sleep(interval_seconds := min(interval_seconds * 1.5, 2))
    return resource
