"""The scripted HTTP server and the client that the HTTP client tests share."""

import asyncio
import errno
import re
import socket
from contextlib import asynccontextmanager, suppress

from chalicelib.domain.security.network_policy import NetworkPolicy
from chalicelib.net.http.client import AiohttpClient
from chalicelib.net.http.resolver import create_socket
from chalicelib.ports.http import HttpDestination, HttpRequest

LOOPBACK = "127.0.0.1"
ALLOW_PRIVATE = NetworkPolicy(allows_private=True)
OK_RESPONSE = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


class ScriptedServer:
    """A loopback HTTP server, and a client that uses fake DNS records and can open sockets only to that server."""

    def __init__(self, responses, **options):
        self.responses = list(responses)
        self.dns_records = {"site.test": [LOOPBACK]}
        self.dns_available = asyncio.Event()
        self.dns_available.set()
        self.port = None
        self.resolved_hosts = []
        self.connect_attempts = []
        self.requests = []
        self.connections = []
        """The request heads received on each connection."""
        self.client = AiohttpClient(
            **{"loopback": True, "resolver": self.resolve_host, "opener": self.open_socket} | options
        )

    async def resolve_host(self, host):
        self.resolved_hosts.append(host)
        await self.dns_available.wait()
        if host not in self.dns_records:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return self.dns_records[host]

    def open_socket(self, destination):
        self.connect_attempts.append(destination[4][0])
        if destination[4] != (LOOPBACK, self.port):
            raise ConnectionRefusedError(errno.ECONNREFUSED, "Not this test's server")
        return create_socket(destination)

    async def handle_connection(self, reader, writer):
        self.connections.append(request_heads := [])
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            while not writer.is_closing():
                head = await reader.readuntil(b"\r\n\r\n")
                request_heads.append(head)
                length = re.search(rb"Content-Length: (\d+)", head)
                self.requests.append((head + await reader.readexactly(int(length[1]) if length else 0)).decode())
                response = self.responses.pop(0) if self.responses else OK_RESPONSE
                if callable(response):
                    await response(writer)
                else:
                    writer.write(response)
        writer.transport.abort()

    async def send_request(
        self,
        url="http://site.test:PORT",
        *,
        method="POST",
        headers=(),
        body=b"",
        timeout=20,
        policy=ALLOW_PRIVATE,
        sign=dict,
    ):
        url = url.replace("PORT", str(self.port))
        return await self.client.prepare_request(HttpRequest(method, url, dict(headers), body, timeout, policy, sign))()

    def announce_calls(self, url, call_count, seconds, policy=ALLOW_PRIVATE):
        self.client.preconnect([HttpDestination(url.replace("PORT", str(self.port)), policy)] * call_count, seconds)


@asynccontextmanager
async def run_server(server, tls=None):
    listener = await asyncio.start_server(server.handle_connection, LOOPBACK, 0, ssl=tls, backlog=512)
    server.port = listener.sockets[0].getsockname()[1]
    try:
        yield
    finally:
        await server.client.close()
        listener.close()


def build_response(*headers, status=200, body=b""):
    return "\r\n".join([f"HTTP/1.1 {status} X", f"Content-Length: {len(body)}", *headers, "", ""]).encode() + body


def build_closing_handler(data):
    async def send_response(writer):
        writer.write(data)
        writer.close()

    return send_response


def build_barrier_handler(call_count):
    """Return a handler that responds only when `call_count` requests are in progress at the same time."""
    barrier = asyncio.Barrier(call_count)

    async def send_response(writer):
        async with asyncio.timeout(3):
            await barrier.wait()
        writer.write(OK_RESPONSE)

    return send_response
