"""A minimal HTTP server that records the calls of each system under test. Job number N posts to `/N`."""

import asyncio
import os
import re
import ssl
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Connection
from unittest.mock import patch

import trustme

from bench.harness.statistics import CallArrival
from bench.harness.subprocesses import spawn_child, wait_until_readable

BODY = '{"report":"daily"}'
"""The default request body of every system under test."""

HANG_SUFFIX, FAIL_SUFFIX = "?hang", "?fail"
"""A call whose URL ends with `HANG_SUFFIX` gets no response, and one that ends with `FAIL_SUFFIX` gets a 500."""

_ERROR_RESPONSE = b"HTTP/1.1 500 Internal Server Error\r\nContent-Length: 0\r\n\r\n"
_HANG_MARKER, _FAIL_MARKER = f"{HANG_SUFFIX} ".encode(), f"{FAIL_SUFFIX} ".encode()
_JOB_NUMBER_PATTERN = re.compile(rb"/(\d+)")
_OK_RESPONSE = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
_CONTENT_LENGTH_PATTERN = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)
_POLL_INTERVAL_SECONDS = 0.25
_IDLE_TIMEOUT_SECONDS = 60


class HttpSink:
    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe
        self.origins: list[str] = pipe.recv()
        self.url = self.origins[0]

    def wait_for_calls(self, expected_count: int, slot: float) -> None:
        """Sleep until `slot`, then wait until `expected_count` calls have arrived or none has arrived for a minute."""
        time.sleep(max(slot - time.time(), 0))
        received_count, last_progress_time = 0, time.monotonic()
        while received_count < expected_count and time.monotonic() - last_progress_time < _IDLE_TIMEOUT_SECONDS:
            time.sleep(_POLL_INTERVAL_SECONDS)
            self._pipe.send("count")
            if (count := self._pipe.recv()) > received_count:
                received_count, last_progress_time = count, time.monotonic()

    def abort_hanging_calls(self) -> None:
        """Abort the connections of calls that got no response, so that the benchmark need not wait for their
        timeouts.
        """
        self._pipe.send("hang up")

    def get_arrivals(self) -> list[CallArrival]:
        self._pipe.send("calls")
        return [
            CallArrival(
                int(_JOB_NUMBER_PATTERN.search(head)[1]), arrival_time, b"\r\nwebhook-signature: v1," in head.lower()
            )
            for arrival_time, head in self._pipe.recv()
        ]


@contextmanager
def start_sink(*, host_count: int = 1, https: bool = False, port: int = 0) -> Iterator[HttpSink]:
    """Yield a sink that listens on `host_count` addresses from 127.0.0.1.

    With `https`, processes started in this context trust its certificate.
    """
    addresses, certificate = [f"127.0.0.{index + 1}" for index in range(host_count)], None
    with ExitStack() as exit_stack:
        if https:
            authority = trustme.CA()
            certificate = exit_stack.enter_context(
                authority.issue_cert(*addresses).private_key_and_cert_chain_pem.tempfile()
            )
            ca_file = exit_stack.enter_context(authority.cert_pem.tempfile())
            exit_stack.enter_context(patch.dict(os.environ, SSL_CERT_FILE=ca_file))
        yield HttpSink(exit_stack.enter_context(spawn_child(_serve_sink, addresses, port, certificate)))


class RecordingProtocol(asyncio.Protocol):
    def __init__(self, calls: list[tuple[float, bytes]], hanging_transports: list[asyncio.Transport]) -> None:
        self._calls, self._hanging_transports = calls, hanging_transports
        self._buffer = b""

    def connection_made(self, transport: asyncio.Transport) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        self._buffer += data
        while (head_end := self._buffer.find(b"\r\n\r\n")) >= 0:
            head = self._buffer[:head_end]
            length_match = _CONTENT_LENGTH_PATTERN.search(head)
            request_size = head_end + 4 + (int(length_match[1]) if length_match else 0)
            if len(self._buffer) < request_size:
                return
            self._calls.append((time.time(), head))
            self._buffer = self._buffer[request_size:]
            if _HANG_MARKER in head:
                self._hanging_transports.append(self._transport)
            else:
                self._transport.write(_ERROR_RESPONSE if _FAIL_MARKER in head else _OK_RESPONSE)


async def _serve_sink(pipe: Connection, addresses: list[str], port: int, certificate: str | None) -> None:
    calls: list[tuple[float, bytes]] = []
    hanging_transports: list[asyncio.Transport] = []
    loop, origins, tls_context = asyncio.get_running_loop(), [], None
    if certificate:
        tls_context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls_context.load_cert_chain(certificate)
    for address in addresses:
        # A connection that overflows the backlog is retried only after a second.
        server = await loop.create_server(
            lambda: RecordingProtocol(calls, hanging_transports), address, port, backlog=65535, ssl=tls_context
        )
        origins.append(f"{'https' if tls_context else 'http'}://{address}:{server.sockets[0].getsockname()[1]}")
    pipe.send(origins)
    while True:
        await wait_until_readable(pipe)
        match pipe.recv():
            case "count":
                pipe.send(len(calls))
            case "calls":
                pipe.send(calls)
            case "hang up":
                while hanging_transports:
                    hanging_transports.pop().abort()
