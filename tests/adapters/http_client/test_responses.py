import asyncio
import gzip
import traceback
import zlib

import pytest

from chalicelib.ports.http import MAX_RESPONSE_BYTES, HttpCallError, HttpResponse, HttpTimeoutError
from tests.adapters.http_client.http_server import OK_RESPONSE, ScriptedServer, build_closing_handler, build_response


def build_endless_handler(head, chunk):
    async def send_response(writer):
        writer.write(head)
        while not writer.is_closing():
            writer.write(chunk)
            await writer.drain()
            await asyncio.sleep(0)

    return send_response


@pytest.mark.parametrize(
    ("response", "expected_body"),
    [
        (build_endless_handler(b"HTTP/1.1 200 OK\r\n\r\n", b"x" * 5000), b"x" * MAX_RESPONSE_BYTES),
        (build_response(body=b"x" * (MAX_RESPONSE_BYTES + 1)), b"x" * MAX_RESPONSE_BYTES),
        (build_response("Content-Encoding: gzip", body=gzip.compress(b"x" * 10_000_000)), b"x" * MAX_RESPONSE_BYTES),
        (
            build_endless_handler(
                b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n" + gzip.compress(b"x"), b"\0" * 5000
            ),
            b"x",
        ),
        (build_response("Content-Encoding: deflate", body=zlib.compress(b"small")), b"small"),
        (build_response("Content-Encoding: gzip", body=b"not gzip"), b""),
        (build_response("Content-Encoding: br", body=b"unread"), b"unread"),
        (build_closing_handler(build_response(body=b"cut short")[:-6]), b"cut"),
        (b"HTTP/1.1 103 Early Hints\r\n\r\n" + OK_RESPONSE, b"ok"),
    ],
    ids=["endless", "long", "bomb", "endless-gzip", "deflate", "corrupt", "unknown-encoding", "cut", "hints"],
)
def test_unusual_body_keeps_status_and_does_not_affect_next_call(run_steps, response, expected_body):
    async def send_two_requests():
        return await server.send_request(), await server.send_request()

    server = ScriptedServer([response])
    assert run_steps(server, send_two_requests()) == (HttpResponse(200, expected_body), HttpResponse(200, b"ok"))


@pytest.mark.parametrize(
    ("method", "response", "expected"),
    [
        ("HEAD", b"HTTP/1.1 200 OK\r\nContent-Length: 50\r\n\r\n", HttpResponse(200)),
        ("POST", b"HTTP/1.1 204 No Content\r\n\r\n", HttpResponse(204)),
        ("POST", b"HTTP/1.1 100 Continue\r\n\r\n" + OK_RESPONSE, HttpResponse(200, b"ok")),
        (
            "POST",
            b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n",
            HttpResponse(200, b"ok"),
        ),
    ],
    ids=["head", "no-content", "continue", "chunked"],
)
def test_connection_is_reused_after_complete_response(run_steps, method, response, expected):
    async def send_two_requests():
        return await server.send_request(method=method), await server.send_request()

    server = ScriptedServer([response])
    assert run_steps(server, send_two_requests()) == (expected, HttpResponse(200, b"ok"))
    assert len(server.connections) == 1


@pytest.mark.parametrize(
    "response",
    [
        build_response("Connection: close"),
        b"HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n",
        OK_RESPONSE + OK_RESPONSE,
        OK_RESPONSE + OK_RESPONSE[:12],
    ],
    ids=["close", "old", "two-replies", "one-and-a-half"],
)
def test_connection_is_not_reused_after_close_or_extra_data(run_steps, response):
    server = ScriptedServer([response])
    assert run_steps(server, server.send_request(), server.send_request()) == HttpResponse(200, b"ok")
    assert len(server.connections) == 2


def test_late_response_is_not_used_for_next_call(run_steps):
    async def send_two_requests():
        with pytest.raises(HttpTimeoutError):
            await server.send_request(timeout=0.05)
        timed_out.set()
        return await server.send_request()

    async def send_late_response(writer):
        await timed_out.wait()
        writer.write(build_response(status=500))

    timed_out, server = asyncio.Event(), ScriptedServer([send_late_response])
    assert run_steps(server, send_two_requests()) == HttpResponse(200, b"ok")


@pytest.mark.parametrize("status", [99, 101])
def test_non_interim_status_below_200_ends_call_and_connection(run_steps, status):
    async def send_two_requests():
        return await server.send_request(timeout=3), await server.send_request()

    server = ScriptedServer([build_response(status=f"{status:03}")])
    assert run_steps(server, send_two_requests()) == (HttpResponse(status), HttpResponse(200, b"ok"))
    assert len(server.connections) == 2


def test_interim_response_count_is_limited(run_steps):
    server = ScriptedServer([build_endless_handler(b"", b"HTTP/1.1 102 Processing\r\n\r\n" * 1000)])
    with pytest.raises(HttpCallError, match="not valid HTTP"):
        run_steps(server, server.send_request(timeout=3))


@pytest.mark.parametrize("interruption", ["malformed chunk", "closed caller"])
def test_interrupted_body_returns_without_waiting(run_steps, interruption):
    async def send_response(writer):
        writer.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n")
        for _ in range(5):
            await asyncio.sleep(0)
        if interruption == "closed caller":
            await server.client.close()
        else:
            writer.write(b"zz\r\n")

    server = ScriptedServer([send_response])
    assert run_steps(server, asyncio.wait_for(server.send_request(), 3)) == HttpResponse(200, b"ok")


def test_stalled_body_keeps_status(run_steps):
    server = ScriptedServer([build_response(body=b"cut short")[:-6]])
    assert run_steps(server, server.send_request(timeout=0.5)) == HttpResponse(200, b"cut")


def test_unresponsive_server_times_out(run_steps):
    server = ScriptedServer([b""])
    with pytest.raises(HttpTimeoutError, match=r"site\.test did not answer within 0\.05s"):
        run_steps(server, server.send_request(timeout=0.05))


def test_cancelled_call_propagates_cancellation(run_steps):
    async def cancel_request():
        call = asyncio.create_task(server.send_request())
        await request_received.wait()
        call.cancel()
        await asyncio.wait([call])
        return call.cancelled()

    async def withhold_response(writer):
        request_received.set()

    request_received = asyncio.Event()
    server = ScriptedServer([withhold_response])
    assert run_steps(server, cancel_request())


@pytest.mark.parametrize(
    "response",
    [b"SSH-2.0-OpenSSH\r\n\r\n", b"HTTP/1.1 2000 OK\r\n\r\n", build_response("X: " + "y" * 99_999)],
    ids=range(3),
)
def test_malformed_response_error_omits_request_data(run_steps, response):
    server = ScriptedServer([response])
    call = server.send_request("http://site.test:PORT/?key=hunter2")
    with pytest.raises(HttpCallError, match="not valid HTTP") as error_info:
        run_steps(server, call)
    assert "hunter2" not in "".join(traceback.format_exception(error_info.value))


def test_chunked_response_is_read_completely_after_reading_pauses(run_steps):
    async def send_small_chunks(writer):
        writer.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n" + b"1\r\na\r\n" * 16_385)
        await asyncio.sleep(0.05)
        writer.write(b"1\r\nb\r\n1\r\nc\r\n0\r\n\r\n")

    server = ScriptedServer([send_small_chunks])
    assert run_steps(server, server.send_request(timeout=3)) == HttpResponse(200, b"a" * 16_385 + b"bc")
