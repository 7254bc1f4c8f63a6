"""Tests a memory-limited `serve` with requests and responses that are too large, too deep, too slow or unbounded."""

import gzip
import re
import resource
import socket
import threading
import time
import zlib
from contextlib import ExitStack, suppress
from http.client import HTTPResponse
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import chain, repeat
from pathlib import Path

import psutil
import pytest

from tests.support.server_processes import TIMEOUT_SECONDS, ServerProcessGroup, wait_for_ended_runs

MB = 1 << 20
HEADROOM_BYTES = 512 * MB
"""The memory allowed beyond the initial size of `serve`.

Most is for thread stacks, which are reserved but never touched.
"""
MAX_GROWTH_BYTES = 100 * MB


def read_memory_bytes(process, field_name):
    return int(re.search(rf"{field_name}:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024


@pytest.fixture(scope="module")
def memory_limited_server(tmp_path_factory):
    with ServerProcessGroup(tmp_path_factory.mktemp("capped")) as servers:
        [server] = servers.start("all")
        processes = [server.process, *psutil.Process(server.process.pid).children()]
        for process in processes:
            limit_bytes = read_memory_bytes(process, "VmData") + HEADROOM_BYTES
            resource.prlimit(process.pid, resource.RLIMIT_DATA, (limit_bytes, limit_bytes))
        yield server, {process: read_memory_bytes(process, "VmRSS") for process in processes}


@pytest.fixture
def admin(memory_limited_server):
    server, initial_sizes = memory_limited_server
    yield server.admin
    assert server.admin.get("/me")
    assert sum(read_memory_bytes(process, "VmHWM") - size for process, size in initial_sizes.items()) < MAX_GROWTH_BYTES


def open_connection(admin):
    host, port = admin.address.split(":")
    return socket.create_connection((host, int(port)), TIMEOUT_SECONDS)


def build_request_head(admin, *headers):
    lines = ["POST /v1/jobs HTTP/1.1", "Host: slotwise", f"Authorization: Bearer {admin.token}", *headers, "", ""]
    return "\r\n".join(lines).encode()


def send_raw_request(admin, parts):
    """Send `parts` until all are sent or the server responds or disconnects, and return the response status."""
    with open_connection(admin) as connection:

        def send_parts():
            with suppress(OSError):
                for part in parts:
                    connection.sendall(part)

        (sender := threading.Thread(target=send_parts)).start()
        with HTTPResponse(connection) as response:
            response.begin()
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
        sender.join()
        return response.status


def post_raw_body(admin, body, *headers):
    return send_raw_request(admin, [build_request_head(admin, f"Content-Length: {len(body)}", *headers), body])


def test_gigabyte_body_is_rejected(admin):
    assert (
        send_raw_request(
            admin, chain([build_request_head(admin, f"Content-Length: {1024 * MB}")], repeat(bytes(MB), 1024))
        )
        == 413
    )
    chunk = b"100000\r\n" + bytes(MB) + b"\r\n"
    assert (
        send_raw_request(admin, chain([build_request_head(admin, "Transfer-Encoding: chunked")], repeat(chunk, 1024)))
        == 413
    )


def test_gzip_bomb_is_rejected(admin):
    assert post_raw_body(admin, gzip.compress(bytes(200 * MB), 9), "Content-Encoding: gzip") == 413


@pytest.mark.parametrize("part", [b"a" * 4096, b"X-More: a\r\n" * 400], ids=["one header", "many headers"])
def test_unbounded_headers_are_rejected(admin, part):
    assert send_raw_request(admin, chain([b"GET /v1/health HTTP/1.1\r\nX-First: "], repeat(part, 250_000))) == 400


@pytest.mark.parametrize(("opening", "closing"), [(b"[", b"]"), (b'{"a":', b"}")])
@pytest.mark.parametrize("depth", [40, 900, 40_000])
def test_deeply_nested_body_is_rejected(admin, opening, closing, depth):
    nested = opening * depth + b"0" + closing * depth
    assert post_raw_body(admin, b'{"name":"deep","httpTarget":{"url":"http://127.0.0.1/","body":%b}}' % nested) == 400


def test_slow_requests_do_not_block_other_clients(admin):
    request = build_request_head(admin, "Content-Length: 2") + b"{}"
    with ExitStack() as stack:
        stalled = [(stack.enter_context(open_connection(admin)), split_index) for split_index in [0, 30, -1] * 100]
        for connection, split_index in stalled:
            connection.sendall(request[:split_index])
        assert admin.get("/jobs")
        for connection, split_index in stalled:
            connection.sendall(request[split_index:])
        assert {connection.recv(12) for connection, _ in stalled} == {b"HTTP/1.1 400"}


def _generate_gzip_bomb():
    compressor = zlib.compressobj(wbits=31)
    return (compressor.compress(bytes(MB)) + compressor.flush(zlib.Z_SYNC_FLUSH) for _ in range(4096))


OK_STATUS_LINE = b"HTTP/1.1 200 OK\r\n"
ENDLESS_RESPONSES = {
    "body": lambda: chain([OK_STATUS_LINE + b"\r\n"], repeat(b"a" * MB, 4096)),
    "chunks": lambda: chain(
        [OK_STATUS_LINE + b"Transfer-Encoding: chunked\r\n\r\n"], repeat(b"1\r\na\r\n" * 9999, 99_999)
    ),
    "gzip": lambda: chain([OK_STATUS_LINE + b"Content-Encoding: gzip\r\n\r\n"], _generate_gzip_bomb()),
    "drip": lambda: chain([OK_STATUS_LINE + b"\r\n"], (time.sleep(0.1) or b"a" for _ in range(10 * TIMEOUT_SECONDS))),
    "headers": lambda: chain([OK_STATUS_LINE], repeat(b"X-More: a\r\n" * 9999, 99_999)),
    "line": lambda: chain([OK_STATUS_LINE + b"X-First: "], repeat(b"a" * MB, 4096)),
}


class EndlessResponseHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        with suppress(OSError):
            for part in ENDLESS_RESPONSES[self.path[1:]]():
                self.wfile.write(part)


def test_unbounded_responses_are_truncated(admin):
    with ThreadingHTTPServer(("127.0.0.1", 0), EndlessResponseHandler) as target:
        threading.Thread(target=target.serve_forever, args=[0.05]).start()
        try:
            for name in ENDLESS_RESPONSES:
                url = f"http://127.0.0.1:{target.server_port}/{name}"
                admin.create_job(name=name, httpTarget={"url": url}, responseTimeOut=3 if name == "drip" else 30)
                for _ in range(3):
                    admin.post(f"/jobs/{name}/run")
            runs = wait_for_ended_runs(admin, 3 * len(ENDLESS_RESPONSES))
        finally:
            target.shutdown()
    assert {(run["job"], run["reason"] and run["reason"]["code"]) for run in runs} == {
        (name, "network-error" if name in {"headers", "line"} else None) for name in ENDLESS_RESPONSES
    }
