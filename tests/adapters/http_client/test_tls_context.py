import ssl
from unittest.mock import Mock

import pytest
from aiohttp.connector import _SSL_CONTEXT_VERIFIED

from chalicelib.net.http import tls_context
from chalicelib.net.http.client import AiohttpClient
from chalicelib.ports.http import HttpRequest
from tests.adapters.http_client.http_server import ALLOW_PRIVATE, ScriptedServer


@pytest.fixture
def create_context(monkeypatch):
    """A spy on `ssl.create_default_context`, in a process that has no cached context."""
    monkeypatch.setattr(ssl, "create_default_context", spy := Mock(wraps=ssl.create_default_context))
    tls_context._create_tls_context.cache_clear()
    return spy


def test_strict_x509_is_disabled_without_changing_aiohttp_global_context():
    context = tls_context.get_default_tls_context()
    assert (context.verify_mode, context.check_hostname) == (ssl.CERT_REQUIRED, True)
    assert ssl.VERIFY_X509_STRICT not in context.verify_flags
    assert ssl.VERIFY_X509_STRICT in _SSL_CONTEXT_VERIFIED.verify_flags


def test_plain_http_call_creates_no_context(create_context, run_steps):
    server = ScriptedServer([])
    assert run_steps(server, server.send_request()).status == 200
    create_context.assert_not_called()


def test_context_is_created_once_when_https_requests_are_prepared(create_context):
    request = HttpRequest("GET", "https://site.test", {}, b"", 1, ALLOW_PRIVATE, dict)
    for _ in range(2):
        AiohttpClient(loopback=True).prepare_request(request)
    create_context.assert_called_once()
