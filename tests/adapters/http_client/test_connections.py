import asyncio
import gc
import socket
import struct
import weakref
from contextlib import suppress
from pathlib import Path

import pytest

from chalicelib.ports.http import HttpCallError, HttpResponse
from tests.adapters.http_client.http_server import (
    LOOPBACK,
    OK_RESPONSE,
    ScriptedServer,
    build_barrier_handler,
    build_closing_handler,
    build_response,
)
from tests.support.polling import wait_until_async

UNSOLICITED_RESPONSE = build_response(status=408)


async def reset_connection(writer):
    writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    writer.transport.abort()


@pytest.mark.parametrize("method", ["GET", "PUT", "DELETE", "POST"])
@pytest.mark.parametrize("drop_connection", [build_closing_handler(b""), reset_connection], ids=["closed", "reset"])
def test_request_on_dropped_connection_is_not_resent(run_steps, method, drop_connection):
    server = ScriptedServer([OK_RESPONSE, drop_connection])
    with pytest.raises(HttpCallError, match="may have received"):
        run_steps(server, server.send_request(), server.send_request(method=method))
    assert len(server.requests) == 2
    assert server.connect_attempts == [LOOPBACK]


def test_expired_idle_connection_is_not_reused(run_steps, monkeypatch):
    monkeypatch.setattr("chalicelib.net.http.connection_pool._IDLE_TIMEOUTS", {"http": 0.01})
    server = ScriptedServer([])
    run_steps(server, server.send_request(), asyncio.sleep(0.03), server.send_request())
    assert server.connect_attempts == [LOOPBACK, LOOPBACK]


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("loop_iterations", [0, 5], ids=["unseen by the loop", "seen"])
@pytest.mark.parametrize(
    "unsolicited_data",
    [UNSOLICITED_RESPONSE, UNSOLICITED_RESPONSE[:12], b"HTTP/1.1 408 X\r\nX: \0"],
    ids=["whole", "begun", "broken"],
)
def test_unsolicited_data_is_not_used_as_next_response(
    run_steps, tls_contexts, scheme, loop_iterations, unsolicited_data
):
    async def record_writer(writer):
        writers.append(writer)
        writer.write(OK_RESPONSE)

    async def run_scenario():
        await server.send_request(url)
        writers[0].write(unsolicited_data)
        for _ in range(loop_iterations):
            await asyncio.sleep(0)
        return await server.send_request(url)

    writers, server, url = [], ScriptedServer([record_writer], tls=tls_contexts[1]), f"{scheme}://site.test:PORT"
    assert run_steps(server, run_scenario(), tls=tls_contexts[0] if scheme == "https" else None) == HttpResponse(
        200, b"ok"
    )
    assert list(map(len, server.connections)) == [1, 1]


@pytest.fixture
def non_reading_server(tls_contexts):
    """A server that responds to the first request of each connection without reading the request body."""

    async def reject_request(reader, writer):
        server.connections.append(await reader.readuntil(b"\r\n\r\n"))
        writer.transport.pause_reading()
        writer.write(build_response(status=413))
        with suppress(asyncio.CancelledError):
            await asyncio.Future()
        writer.transport.abort()

    server = ScriptedServer([], tls=tls_contexts[1])
    server.handle_connection = reject_request
    return server


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_error_response_is_received_when_server_does_not_read_body(run_steps, tls_contexts, non_reading_server, scheme):
    calls = [
        non_reading_server.send_request(f"{scheme}://site.test:PORT", body=body, timeout=3)
        for body in (b"x" * 20_000_000, b"")
    ]
    assert run_steps(non_reading_server, *calls, tls=tls_contexts[0] if scheme == "https" else None) == HttpResponse(
        413
    )
    assert len(non_reading_server.connections) == 2


def test_socket_closes_when_request_body_is_never_read(run_steps, non_reading_server, monkeypatch):
    def create_recorded_socket(destination):
        descriptors.append((client_socket := socket.socket()).fileno())
        return client_socket

    descriptors = []
    monkeypatch.setattr("tests.adapters.http_client.http_server.create_socket", create_recorded_socket)
    monkeypatch.setattr("chalicelib.net.http.connector._LINGER_TIMEOUT", 0.01)
    wait_for_close = wait_until_async(lambda: not Path(f"/dev/fd/{descriptors[0]}").exists())
    run_steps(non_reading_server, non_reading_server.send_request(body=b"x" * 20_000_000), wait_for_close)


def test_closed_client_releases_event_loop():
    async def run_invocation():
        server = ScriptedServer([])
        with suppress(HttpCallError):
            await server.send_request("http://missing.test")
        await server.client.close()
        return server, weakref.ref(asyncio.get_running_loop())

    _server, loop_reference = asyncio.run(run_invocation())
    gc.collect()
    assert loop_reference() is None


def test_plain_http_calls_do_not_queue_for_connections(run_steps):
    async def send_burst():
        return await asyncio.gather(*(server.send_request() for _ in range(120)))

    server = ScriptedServer([build_barrier_handler(120)] * 120)
    assert set(run_steps(server, send_burst())) == {HttpResponse(200, b"ok")}


def test_slow_https_host_gets_one_connection_per_call(run_steps, tls_contexts):
    async def send_burst():
        return await asyncio.gather(*(server.send_request("https://site.test:PORT") for _ in range(20)))

    server = ScriptedServer([build_barrier_handler(20)] * 20, tls=tls_contexts[1])
    assert set(run_steps(server, send_burst(), tls=tls_contexts[0])) == {HttpResponse(200, b"ok")}


def test_closed_client_is_reusable_on_another_event_loop(run_steps):
    server = ScriptedServer([])
    assert (
        run_steps(server, server.send_request()) == run_steps(server, server.send_request()) == HttpResponse(200, b"ok")
    )


def test_https_verifies_host_name(run_steps, tls_contexts):
    server_context, client_context = tls_contexts
    server = ScriptedServer([], tls=client_context)
    assert run_steps(server, server.send_request("https://site.test:PORT"), tls=server_context).status == 200
    with pytest.raises(HttpCallError, match=r"certificate .* mismatch"):
        run_steps(server, server.send_request(f"https://{LOOPBACK}:PORT"), tls=server_context)


def test_unknown_certificate_authority_is_not_trusted(run_steps, tls_contexts):
    server = ScriptedServer([])
    with pytest.raises(HttpCallError, match=r"certificate of site\.test was not accepted"):
        run_steps(server, server.send_request("https://site.test:PORT"), tls=tls_contexts[0])
