import asyncio
import socket
import threading

import pytest

from chalicelib.domain.security.network_policy import NetworkPolicy
from chalicelib.net.http.resolver import resolve_host
from chalicelib.ports.http import BlockedAddressError, HttpCallError, HttpTimeoutError
from tests.adapters.http_client.http_server import ALLOW_PRIVATE, LOOPBACK, ScriptedServer


@pytest.mark.parametrize(
    ("host", "policy", "allow_loopback"),
    [
        ("169.254.169.254", ALLOW_PRIVATE, True),
        ("[::ffff:169.254.169.254]", ALLOW_PRIVATE, True),
        ("[fe80::1%25eth0]", ALLOW_PRIVATE, True),
        ("inside.test", NetworkPolicy(), True),
        ("10.0.0.1", NetworkPolicy(), True),
        ("site.test", ALLOW_PRIVATE, False),
        (LOOPBACK, ALLOW_PRIVATE, False),
    ],
)
def test_forbidden_address_opens_no_socket(run_steps, host, policy, allow_loopback):
    server = ScriptedServer([], loopback=allow_loopback)
    server.dns_records["inside.test"] = ["10.0.0.1", "fd00:ec2::254"]
    with pytest.raises(BlockedAddressError):
        run_steps(server, server.send_request(f"http://{host}:PORT", policy=policy))
    assert server.connect_attempts == []


def test_client_connects_only_to_allowed_addresses_of_host(run_steps):
    server = ScriptedServer([])
    server.dns_records["site.test"] = ["169.254.169.254", "8.8.8.8", "10.0.0.1", LOOPBACK]
    assert run_steps(server, server.send_request(policy=NetworkPolicy(allowed_networks=("127.0.0.0/8",)))).status == 200
    assert server.connect_attempts == ["8.8.8.8", LOOPBACK]


def test_unreachable_allowed_address_is_connection_error_not_policy_error(run_steps):
    server = ScriptedServer([])
    server.dns_records["site.test"] = ["8.8.8.8", "10.0.0.1"]
    with pytest.raises(HttpCallError, match="Could not connect"):
        run_steps(server, server.send_request(policy=NetworkPolicy()))


def test_pooled_connection_is_not_shared_between_policies(run_steps):
    server = ScriptedServer([])
    with pytest.raises(BlockedAddressError):
        run_steps(server, server.send_request(), server.send_request(policy=NetworkPolicy()))
    assert len(server.requests) == 1


def test_hanging_dns_lookups_do_not_block_other_hosts(run_steps, monkeypatch):
    test_finished = threading.Event()

    def resolve_address(host, *_, **__):
        if host.startswith("slow"):
            test_finished.wait()
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", (LOOPBACK, 0))]

    async def send_slow_requests():
        calls = [server.send_request(f"http://slow{index}.test:PORT", timeout=0.05) for index in range(50)]
        assert {type(error) for error in await asyncio.gather(*calls, return_exceptions=True)} == {HttpTimeoutError}

    monkeypatch.setattr(socket, "getaddrinfo", resolve_address)
    server = ScriptedServer([], resolver=resolve_host)
    try:
        assert run_steps(server, send_slow_requests(), server.send_request()).status == 200
    finally:
        test_finished.set()


def test_invalid_host_name_is_reported(run_steps, monkeypatch):
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *_, **__: host.encode("idna"))
    server = ScriptedServer([], resolver=resolve_host)
    with pytest.raises(HttpCallError, match="Not a valid name"):
        run_steps(server, server.send_request("http://a..test/"))
