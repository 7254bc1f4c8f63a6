import asyncio

import pytest

from chalicelib.domain.security.network_policy import NetworkPolicy
from chalicelib.net.http import connection_pool
from tests.adapters.http_client.http_server import (
    ALLOW_PRIVATE,
    LOOPBACK,
    ScriptedServer,
    build_barrier_handler,
)
from tests.support.polling import wait_until_async

HTTP_URL, HTTPS_URL = "http://site.test:PORT/job", "https://site.test:PORT/job"
BURST_SIZE, PRECONNECT_COUNT = 8, 4
LEAD_SECONDS = 10


@pytest.fixture(autouse=True)
def preconnect_limits(monkeypatch):
    monkeypatch.setattr(connection_pool, "_MIN_BURST_CALL_COUNT", BURST_SIZE)
    monkeypatch.setattr(connection_pool, "_PRECONNECT_COUNT", PRECONNECT_COUNT)
    monkeypatch.setattr(connection_pool, "_PRECONNECT_SECONDS", {"http": 2 * LEAD_SECONDS, "https": 2 * LEAD_SECONDS})
    monkeypatch.setattr(connection_pool, "_IDLE_TIMEOUTS", {"http": 3 * LEAD_SECONDS, "https": 3 * LEAD_SECONDS})


async def announce_bursts(server, *bursts, seconds=LEAD_SECONDS, policy=ALLOW_PRIVATE):
    """Announce each (URL, call count) in `bursts`, and return when all pre-connect tasks have finished."""
    existing_tasks = asyncio.all_tasks()
    for url, call_count in bursts:
        server.announce_calls(url, call_count, seconds, policy)
    await asyncio.gather(*asyncio.all_tasks() - existing_tasks)


@pytest.mark.usefixtures("blocked_handshakes")
@pytest.mark.parametrize("url", [HTTP_URL, HTTPS_URL, "HTTPS://Site.test:PORT/a?b"])
def test_preconnect_opens_connections_without_sending_requests(run_steps, tls_contexts, url):
    async def run_scenario():
        await announce_bursts(server, (url, BURST_SIZE))
        await wait_until_async(lambda: len(server.connections) == PRECONNECT_COUNT)
        assert server.requests == []
        await asyncio.gather(*(server.send_request(url) for _ in range(PRECONNECT_COUNT)))

    server = ScriptedServer([build_barrier_handler(PRECONNECT_COUNT)] * PRECONNECT_COUNT, tls=tls_contexts[1])
    run_steps(server, run_scenario(), tls=None if url == HTTP_URL else tls_contexts[0])
    assert [len(requests) for requests in server.connections] == [1] * PRECONNECT_COUNT


@pytest.mark.usefixtures("blocked_handshakes")
def test_failed_preconnect_is_not_counted_as_connection(run_steps, tls_contexts):
    async def run_scenario():
        await announce_bursts(server, ("https://other.test:PORT", BURST_SIZE))
        server.dns_records["other.test"] = [LOOPBACK]
        await asyncio.gather(*(server.send_request("https://other.test:PORT") for _ in range(BURST_SIZE)))

    server = ScriptedServer([], tls=tls_contexts[1])
    run_steps(server, run_scenario(), tls=tls_contexts[0])
    assert [len(requests) for requests in server.connections] == [BURST_SIZE]


@pytest.mark.parametrize(
    ("call_count", "seconds"), [(BURST_SIZE - 1, LEAD_SECONDS), (BURST_SIZE, 0)], ids=["few", "late"]
)
def test_small_or_overdue_burst_is_not_preconnected(run_steps, call_count, seconds):
    server = ScriptedServer([])
    run_steps(server, announce_bursts(server, (HTTP_URL, call_count), seconds=seconds))
    assert server.connect_attempts == []


def test_distant_burst_is_deferred_and_cancelled_on_close(run_steps):
    async def run_scenario():
        existing_tasks = asyncio.all_tasks()
        server.announce_calls(HTTP_URL, BURST_SIZE, 6 * LEAD_SECONDS)
        await asyncio.sleep(0.02)
        async with asyncio.timeout(3):
            await server.client.close()
        return asyncio.all_tasks() - existing_tasks

    server = ScriptedServer([])
    assert run_steps(server, run_scenario()) == set()
    assert server.connect_attempts == []


def test_connections_are_divided_between_hosts_by_call_count(run_steps):
    server = ScriptedServer([])
    server.dns_records["other.test"] = ["8.8.8.8"]
    run_steps(
        server,
        announce_bursts(server, (HTTP_URL, 70), ("http://other.test", 29), ("http://8.8.4.4", 1), ("not a URL", 1)),
    )
    assert sorted(server.connect_attempts) == [LOOPBACK] * 3 + ["8.8.4.4"] + ["8.8.8.8"] * 2


@pytest.mark.parametrize("url", [HTTP_URL, HTTPS_URL, f"http://{LOOPBACK}:PORT", f"https://{LOOPBACK}:PORT"])
def test_forbidden_address_is_not_preconnected(run_steps, url):
    server = ScriptedServer([])
    run_steps(server, announce_bursts(server, (url, BURST_SIZE), policy=NetworkPolicy()))
    assert server.connect_attempts == []


def test_only_missing_connections_are_opened(run_steps):
    server = ScriptedServer([])
    run_steps(
        server,
        server.send_request(),
        announce_bursts(server, (HTTP_URL, BURST_SIZE)),
        announce_bursts(server, (HTTP_URL, BURST_SIZE)),
    )
    assert len(server.connect_attempts) == PRECONNECT_COUNT


def test_burst_announced_in_parts_is_preconnected_once(run_steps):
    async def run_scenario():
        server.dns_available.clear()
        first = asyncio.create_task(announce_bursts(server, (HTTP_URL, BURST_SIZE)))
        await wait_until_async(lambda: server.resolved_hosts)
        second = asyncio.create_task(announce_bursts(server, (HTTP_URL, BURST_SIZE)))
        await asyncio.sleep(0.01)
        server.dns_available.set()
        await asyncio.gather(first, second)

    server = ScriptedServer([])
    run_steps(server, run_scenario())
    assert len(server.connect_attempts) == PRECONNECT_COUNT


def test_connections_that_expire_before_slot_are_not_counted(run_steps):
    connection_pool._IDLE_TIMEOUTS["http"] = LEAD_SECONDS / 2
    server = ScriptedServer([])
    run_steps(
        server,
        server.send_request(),
        announce_bursts(server, (HTTP_URL, BURST_SIZE)),
        announce_bursts(server, (HTTP_URL, BURST_SIZE)),
    )
    assert len(server.connect_attempts) == 1 + 2 * PRECONNECT_COUNT


def test_hanging_preconnect_times_out(run_steps):
    connection_pool._PRECONNECT_SECONDS["http"] = 0.05
    server = ScriptedServer([])
    server.dns_available.clear()
    run_steps(server, asyncio.wait_for(announce_bursts(server, (HTTP_URL, BURST_SIZE), seconds=0.05), 3))
    assert server.connect_attempts == []


@pytest.mark.usefixtures("blocked_handshakes")
def test_call_does_not_wait_for_hanging_preconnect(run_steps, tls_contexts, monkeypatch):
    async def connect_forever(connector, origin):
        pending_origins.append(origin)
        await asyncio.Future()

    async def run_scenario():
        server.announce_calls(HTTPS_URL, BURST_SIZE, LEAD_SECONDS)
        await wait_until_async(lambda: pending_origins)
        async with asyncio.timeout(2):
            return await server.send_request(HTTPS_URL)

    monkeypatch.setattr(connection_pool.HttpConnector, "add_idle_connection", connect_forever)
    server, pending_origins = ScriptedServer([], tls=tls_contexts[1]), []
    assert run_steps(server, run_scenario(), tls=tls_contexts[0]).status == 200
