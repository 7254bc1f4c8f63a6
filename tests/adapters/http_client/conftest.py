import asyncio
import ssl

import pytest
import trustme
import uvloop

from chalicelib.net.http import handshake_limiter
from tests.adapters.http_client.http_server import run_server


@pytest.fixture(params=[asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def run_steps(request):
    def run_with_server(server, *steps, tls=None):
        """Await `steps` in order while `server` is listening, and return the result of the last step."""

        async def await_steps():
            async with run_server(server, tls):
                return [await step for step in steps][-1]

        return request.param(await_steps())

    return run_with_server


@pytest.fixture(scope="session")
def tls_contexts():
    authority = trustme.CA()
    server_context, client_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.issue_cert("site.test", "other.test").configure_cert(server_context)
    authority.configure_trust(client_context)
    return server_context, client_context


@pytest.fixture
def blocked_handshakes(monkeypatch):
    """Prevent queued calls from connecting, as in a burst that has used its immediate handshakes and keeps the event
    loop busy.
    """

    async def wait_forever(timeout):
        await asyncio.Future()

    monkeypatch.setattr(handshake_limiter, "_IMMEDIATE_CONNECTS_PER_SECOND", 0)
    monkeypatch.setattr(handshake_limiter, "wait_until_idle", wait_forever)
