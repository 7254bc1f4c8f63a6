import asyncio
import time

import pytest

from chalicelib.net.http import handshake_limiter
from chalicelib.net.http.handshake_limiter import HandshakeLimiter
from chalicelib.ports.http import HttpCallError, HttpTimeoutError
from tests.adapters.http_client.http_server import (
    OK_RESPONSE,
    ScriptedServer,
    build_barrier_handler,
    build_closing_handler,
)
from tests.support.polling import wait_until_async

HTTPS_URL = "https://site.test:PORT"
IMMEDIATE_LIMIT = handshake_limiter._IMMEDIATE_CONNECTS_PER_SECOND
NO_RESPONSE = b""

pytestmark = pytest.mark.usefixtures("blocked_handshakes")


@pytest.fixture
def server(tls_contexts):
    server = ScriptedServer([], tls=tls_contexts[1])
    server.dns_records["other.test"] = server.dns_records["site.test"]
    return server


@pytest.fixture
def run_with_timeout(run_steps, server, tls_contexts):
    """Run a scenario with a 3-second timeout, which expires before a queued call would stop waiting for a
    connection.
    """
    return lambda scenario: run_steps(server, asyncio.wait_for(scenario, 3), tls=tls_contexts[0])


async def send_requests(server, request_count):
    """Send `request_count` concurrent requests, and return the status or the exception type of each."""
    replies = await asyncio.gather(
        *(server.send_request(HTTPS_URL, timeout=60) for _ in range(request_count)), return_exceptions=True
    )
    return [getattr(reply, "status", type(reply)) for reply in replies]


async def start_request(server, url=HTTPS_URL, timeout=60):
    call = asyncio.create_task(server.send_request(url, timeout=timeout))
    await asyncio.sleep(0)
    return call


def test_calls_share_one_connection_while_event_loop_is_busy(run_with_timeout, server):
    assert run_with_timeout(send_requests(server, 20)) == [200] * 20
    assert len(server.connect_attempts) == 1


def test_first_calls_to_slow_host_connect_immediately_while_event_loop_is_busy(run_with_timeout, server, monkeypatch):
    monkeypatch.setattr(handshake_limiter, "_IMMEDIATE_CONNECTS_PER_SECOND", IMMEDIATE_LIMIT)
    server.responses = [build_barrier_handler(IMMEDIATE_LIMIT + 1)] * (IMMEDIATE_LIMIT + 1)
    assert run_with_timeout(send_requests(server, IMMEDIATE_LIMIT + 5)) == [200] * (IMMEDIATE_LIMIT + 5)
    assert len(server.connect_attempts) == IMMEDIATE_LIMIT + 1


def test_immediate_handshake_limit_resets_after_one_second(monkeypatch):
    monkeypatch.setattr(handshake_limiter, "_IMMEDIATE_CONNECTS_PER_SECOND", 2)
    allowed = map(HandshakeLimiter(4)._reserve_immediate_connect, [0, 0.5, 0.9, 1.1, 1.2])
    assert list(allowed) == [True, True, False, True, False]


def test_announced_burst_has_no_immediate_handshakes_in_first_second(monkeypatch):
    monkeypatch.setattr(handshake_limiter, "_IMMEDIATE_CONNECTS_PER_SECOND", 2)
    limiter, now = HandshakeLimiter(4), time.monotonic()
    limiter.expect_burst(60)
    assert [limiter._reserve_immediate_connect(now + seconds) for seconds in (60, 61, 120)] == [False, False, True]


@pytest.mark.parametrize(("is_idle", "handshake_count"), [(True, 4), (False, 1)])
def test_queued_calls_connect_in_batches_when_idle_and_singly_when_busy(
    run_with_timeout, server, monkeypatch, is_idle, handshake_count
):
    async def report_idleness(timeout):
        return idle_results.pop() if idle_results else await asyncio.Future()

    idle_results = [is_idle]
    monkeypatch.setattr(handshake_limiter, "wait_until_idle", report_idleness)
    monkeypatch.setattr(handshake_limiter, "_CONNECTS_PER_IDLE_PERIOD", 4)
    server.responses = [build_barrier_handler(1 + handshake_count)] * (1 + handshake_count)
    assert run_with_timeout(send_requests(server, 10)) == [200] * 10
    assert len(server.connect_attempts) == 1 + handshake_count


def test_unresponsive_host_does_not_use_all_handshakes(run_with_timeout, server, monkeypatch):
    async def run_scenario():
        unanswered_calls = [await start_request(server) for _ in range(10)]
        other_calls = [await start_request(server, "https://other.test:PORT") for _ in range(2)]
        idle_results.put_nowait(True)
        await wait_until_async(lambda: len(server.requests) == 4)
        for call in unanswered_calls + other_calls:
            call.cancel()

    idle_results = asyncio.Queue()
    monkeypatch.setattr(handshake_limiter, "wait_until_idle", lambda timeout: idle_results.get())
    monkeypatch.setattr(handshake_limiter, "_CONNECTS_PER_IDLE_PERIOD", 2)
    server.responses = [NO_RESPONSE] * 4
    run_with_timeout(run_scenario())
    assert sum("other.test" in request for request in server.requests) == 2


@pytest.mark.parametrize(
    ("first_response", "outcome"),
    [
        (build_closing_handler(b""), HttpCallError),
        (OK_RESPONSE.replace(b"OK\r\n", b"OK\r\nConnection: close\r\n"), 200),
    ],
    ids=["dropped", "closed"],
)
def test_closed_connection_lets_next_call_connect(run_with_timeout, server, first_response, outcome):
    server.responses = [first_response]
    assert run_with_timeout(send_requests(server, 3)) == [outcome, 200, 200]
    assert len(server.connect_attempts) == 2


@pytest.mark.parametrize("step_direction", [1, -1], ids=["as it is admitted", "while it waits"])
def test_cancelled_waiter_passes_permit_to_next_waiter(run_steps, step_direction):
    async def run_scenario():
        limiter = HandshakeLimiter(4)
        host = limiter.get_host("site.test")
        host.try_acquire()
        cancelled, next_waiter = (asyncio.create_task(limiter.wait_for_connection(host, 60)) for _ in range(2))
        await asyncio.sleep(0)
        for step in [host.release, cancelled.cancel][::step_direction]:
            step()
        await asyncio.wait_for(next_waiter, 3)
        return cancelled.cancelled(), host.busy_count

    assert run_steps(ScriptedServer([]), run_scenario()) == (True, 1)


@pytest.mark.parametrize(("timeout", "max_wait_seconds"), [(1.8, 5), (60, 0.01)], ids=["short timeout", "long timeout"])
def test_call_connects_after_maximum_wait(run_with_timeout, server, monkeypatch, timeout, max_wait_seconds):
    async def run_scenario():
        unanswered_call = await start_request(server)
        await wait_until_async(lambda: server.requests)
        reply = await server.send_request(HTTPS_URL, timeout=timeout)
        unanswered_call.cancel()
        return reply

    monkeypatch.setattr(handshake_limiter, "_MAX_WAIT_SECONDS", max_wait_seconds)
    server.responses = [NO_RESPONSE]
    assert run_with_timeout(run_scenario()).status == 200


def test_connection_wait_counts_toward_timeout_and_is_reported(run_with_timeout, server, monkeypatch):
    async def wait_with_extra_delay(self, host, timeout):
        return await original_wait(self, host, timeout) + 60

    async def run_scenario():
        unanswered_call = await start_request(server)
        try:
            await server.send_request(HTTPS_URL, timeout=60.05)
        finally:
            unanswered_call.cancel()

    original_wait = HandshakeLimiter.wait_for_connection
    monkeypatch.setattr(HandshakeLimiter, "wait_for_connection", wait_with_extra_delay)
    monkeypatch.setattr(handshake_limiter, "_MAX_WAIT_SECONDS", 0)
    server.responses = [NO_RESPONSE] * 2
    with pytest.raises(HttpTimeoutError, match=r"within 60\.05s, of which the call waited 6\d\.\ds for a connection"):
        run_with_timeout(run_scenario())


def test_close_cancels_limiter_task(run_with_timeout, server):
    async def run_scenario():
        await send_requests(server, 2)
        await server.client.close()
        return [task.get_coro().__name__ for task in asyncio.all_tasks()]

    assert "_admit_waiters" not in run_with_timeout(run_scenario())


def test_host_without_connections_is_evicted():
    limiter = HandshakeLimiter(idle_timeout=-1)
    (busy_host := limiter.get_host("busy.test")).try_acquire()
    (released_host := limiter.get_host("done.test")).try_acquire()
    released_host.release()
    limiter.get_host("new.test")
    assert limiter.get_host("busy.test") is busy_host
    assert limiter.get_host("done.test") is not released_host
