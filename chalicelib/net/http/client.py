"""The HTTP client on aiohttp."""

import asyncio
import os
import ssl
import threading
import zlib
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache, partial
from typing import NamedTuple

import aiohttp
from aiohttp import hdrs
from aiohttp.http import HttpProcessingError
from multidict import CIMultiDict

from chalicelib.domain.security.network_policy import NetworkPolicy
from chalicelib.domain.targets.http_headers import HTTP_TOKEN_PATTERN
from chalicelib.net.http.connection_pool import ConnectionPool
from chalicelib.net.http.connector import encode_request_head
from chalicelib.net.http.resolver import FilteringResolver, ResolveHost, SocketFactory, create_socket, resolve_host
from chalicelib.net.http.tls_context import get_default_tls_context
from chalicelib.net.http.urls import UrlOrigin, split_url
from chalicelib.ports.http import (
    MAX_RESPONSE_BYTES,
    HttpCallError,
    HttpDestination,
    HttpRequest,
    HttpResponse,
    HttpTimeoutError,
    SendRequest,
    SignRequest,
)

_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
_BODYLESS_METHODS = frozenset({hdrs.METH_GET, hdrs.METH_HEAD, hdrs.METH_OPTIONS})
_RESPONSE_HEADERS = hdrs.RETRY_AFTER, hdrs.LOCATION, hdrs.CONTENT_TYPE


class _EncodedRequest(NamedTuple):
    head: bytes
    sign_request: SignRequest
    body: bytes

    def sign_and_serialize(self) -> bytes:
        lines = [f"{name}: {value}\r\n" for name, value in self.sign_request().items()]
        return b"%b%b\r\n%b" % (self.head, "".join(lines).encode(), self.body)


class _ThreadLocalPools(threading.local):
    """The connection pools of one thread, which belong to that thread's event loop."""

    def __init__(self) -> None:
        # An address is checked only when a connection is opened, so network policies must not share a pool.
        self.by_key: dict[tuple[NetworkPolicy, str], ConnectionPool] = {}


class AiohttpClient:
    def __init__(
        self,
        *,
        loopback: bool,
        resolver: ResolveHost = resolve_host,
        opener: SocketFactory = create_socket,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self._allow_loopback = loopback
        self._resolver = resolver
        self._socket_factory = opener
        self._tls_context = tls
        self._pools = _ThreadLocalPools()

    def preconnect(self, destinations: Iterable[HttpDestination], lead_seconds: float) -> None:
        due_time = asyncio.get_running_loop().time() + lead_seconds
        for url, network_policy in destinations:
            with suppress(HttpCallError):
                origin, _ = split_url(url)
                self._get_pool(network_policy, origin.scheme).expect_call(origin, due_time)

    def prepare_request(self, request: HttpRequest) -> SendRequest:
        try:
            origin, path = split_url(request.url)
            message = _EncodedRequest(_build_request_head(request, origin, path), request.sign_request, request.body)
        except HttpCallError as error:
            return partial(_raise_call_error, str(error))
        if origin.scheme == "https" and self._tls_context is None:
            get_default_tls_context()  # Create it during the prefetch, so that a burst's first call does not wait.
        return partial(self._send_request, origin, request.network_policy, message, request.timeout_seconds)

    async def _send_request(
        self, origin: UrlOrigin, network_policy: NetworkPolicy, message: _EncodedRequest, timeout_seconds: float
    ) -> HttpResponse:
        pool = self._get_pool(network_policy, origin.scheme)
        host, wait_seconds = None, 0.0
        if pool.limiter:
            host = pool.limiter.get_host(origin.host)
            if not host.try_acquire():
                wait_seconds = await pool.limiter.wait_for_connection(host, timeout_seconds)
        connection = head = None
        body = bytearray()
        try:
            async with asyncio.timeout(timeout_seconds - wait_seconds):
                connection = await pool.connector.acquire_connection(origin)
                head, content = await pool.connector.send_request(connection, message.sign_and_serialize())
                await _read_body(body, content, head.headers.get(hdrs.CONTENT_ENCODING, ""))
        except HttpCallError:
            raise
        except Exception as error:
            # Once a status has been received it determines the outcome, even if reading the body fails.
            if head is None:
                # Do not chain the error: aiohttp's messages may quote a header or the response, which can contain
                # secrets.
                raise _translate_error(error, origin.url.raw_host, timeout_seconds, wait_seconds) from None
        finally:
            if connection:
                connection.release()
            if host:
                host.release()
        return HttpResponse(head.code, bytes(body), *map(head.headers.get, _RESPONSE_HEADERS))

    async def close(self) -> None:
        pools, self._pools.by_key = self._pools.by_key, {}
        for pool in pools.values():
            await pool.close()

    def _get_pool(self, network_policy: NetworkPolicy, scheme: str) -> ConnectionPool:
        if (pool := self._pools.by_key.get((network_policy, scheme))) is None:
            filtering_resolver = FilteringResolver(
                network_policy, self._resolver, self._socket_factory, loopback=self._allow_loopback
            )
            pool = self._pools.by_key[network_policy, scheme] = ConnectionPool(
                scheme, filtering_resolver, self._tls_context
            )
        return pool


async def _raise_call_error(message: str) -> HttpResponse:
    raise HttpCallError(message)


def _build_request_head(request: HttpRequest, origin: UrlOrigin, path: str) -> bytes:
    if not _are_valid_tokens(request.method, *request.headers):
        raise HttpCallError("The method or a header's name is not valid; use letters, digits and hyphens")
    headers = CIMultiDict({hdrs.HOST: origin.host, hdrs.USER_AGENT: "Slotwise", hdrs.ACCEPT: "*/*"})
    headers.update(request.headers)
    # With an incorrect length, the server would read the next request on the connection as this request's body.
    headers.popall(hdrs.TRANSFER_ENCODING, None)
    if request.body or request.method not in _BODYLESS_METHODS or hdrs.CONTENT_LENGTH in headers:
        headers[hdrs.CONTENT_LENGTH] = str(len(request.body))
    try:
        return encode_request_head(request.method, path, headers)
    except ValueError:
        message = f"The request to {origin.url.raw_host} cannot be sent; look for a control character in its headers"
        raise HttpCallError(message) from None


@lru_cache
def _are_valid_tokens(*names: str) -> bool:
    return all(map(HTTP_TOKEN_PATTERN.fullmatch, names))


async def _read_body(body: bytearray, content: aiohttp.StreamReader, encoding: str) -> None:
    decompressor = zlib.decompressobj(_GZIP_OR_ZLIB) if encoding.lower() in ("gzip", "deflate") else None
    received_bytes = 0
    # Limit both sizes, because compressed data can expand a thousandfold or produce no output at all.
    while (remaining_bytes := MAX_RESPONSE_BYTES - max(received_bytes, len(body))) and not content.at_eof():
        chunk = await content.read(remaining_bytes)
        received_bytes += len(chunk)
        body += decompressor.decompress(chunk, MAX_RESPONSE_BYTES - len(body)) if decompressor else chunk


def _translate_error(error: Exception, host: str | None, timeout_seconds: float, wait_seconds: float) -> HttpCallError:
    match error:
        case TimeoutError():
            wait_detail = (
                f", of which the call waited {wait_seconds:.1f}s for a connection" if round(wait_seconds, 1) else ""
            )
            return HttpTimeoutError(f"{host} did not answer within {round(timeout_seconds, 3):g}s{wait_detail}")
        case aiohttp.ClientConnectorDNSError():
            message = f"{host} was not found in DNS ({error.strerror}); check the host name"
        case aiohttp.ClientConnectorCertificateError(certificate_error=ssl.SSLCertVerificationError() as cause):
            message = f"The certificate of {host} was not accepted: {cause.verify_message}"
        case aiohttp.ClientSSLError():
            message = f"TLS with {host} failed; check that it serves https on this port"
        case aiohttp.ClientConnectorError():
            message = f"Could not connect to {host}: {os.strerror(error.errno) if error.errno else 'no connection'}"
        case aiohttp.ClientConnectionError():
            message = f"{host} dropped the connection without answering; it may have received the request"
        case HttpProcessingError():
            message = f"The reply of {host} is not valid HTTP; check the URL's scheme and port"
        case aiohttp.InvalidURL():
            message = "The URL's host is not valid; use a host name, or an address in its usual form"
        case _:
            message = f"The call to {host} failed ({type(error).__name__})"
    return HttpCallError(message)
