"""Uses aiohttp below its `ClientSession`. No other module depends on aiohttp's undocumented internals.

A session follows redirects, stores cookies and resends a request when its connection drops. A call must do none of
that, and even with those features disabled, a session takes half of a call's time.
"""

import asyncio
import select
import time
from functools import lru_cache, partial
from http import HTTPStatus
from typing import Any

import aiohttp
from aiohttp import hdrs
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError, RawResponseMessage
from aiohttp.http_writer import _serialize_headers
from multidict import CIMultiDict

from chalicelib.net.http.urls import UrlOrigin

# aiohttp's default of 8 KiB would turn a 200 with a long cookie or security policy into a failure.
_MAX_HEADER_BYTES = 64 * 1024
_MAX_CACHED_ORIGINS = 1024
_NO_TIMEOUT = aiohttp.ClientTimeout()
_INTERIM_STATUSES = frozenset(range(HTTPStatus.CONTINUE, HTTPStatus.OK)) - {HTTPStatus.SWITCHING_PROTOCOLS}

_MAX_UNREAD_RESPONSES = 100
"""uvloop reads up to 8 MB before the caller resumes.

Parsed as 1xx responses, that takes 170 MB and blocks the loop for seconds.
"""

_LINGER_TIMEOUT = 30
"""The seconds that a server has, after responding, to read the rest of the request. asyncio and uvloop use the same TLS
shutdown timeout.
"""


def encode_request_head(method: str, path: str, headers: CIMultiDict[str]) -> bytes:
    """Return the request line and `headers`, without the final blank line.

    Raise `ValueError` for a control character.
    """
    return _serialize_headers(f"{method} {path} HTTP/1.1", headers).removesuffix(b"\r\n")


class _ResponseProtocol(ResponseHandler):
    _body: aiohttp.StreamReader | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._poller = select.poll()
        self._poller.register(transport.get_extra_info("socket"), select.POLLIN | select.POLLOUT)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        self._body = self._payload
        if len(self._buffer) > _MAX_UNREAD_RESPONSES:
            self.abort()
            self.set_exception(HttpProcessingError())

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        # After a malformed chunk or a local close, aiohttp would leave the call waiting until its timeout.
        if self._body:
            self._body.feed_eof()

    def is_connected(self) -> bool:
        """Return whether this idle connection is reusable.

        Unsolicited data, such as a 408, would be read as the next response.
        """
        if self.should_close or not super().is_connected():
            return False
        try:
            if self._parser and self._parser.feed_eof():  # `feed_eof` returns a partially received head.
                return False
        except HttpProcessingError:
            return False
        # A busy loop may not have read the latest data yet. A socket that is not writable means that the last request
        # was not read.
        return [events for _, events in self._poller.poll(0)] == [select.POLLOUT]


class HttpConnector(aiohttp.TCPConnector):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._factory = partial(_ResponseProtocol, loop=self._loop)  # type: ignore[assignment]
        # These requests are never sent. They only tell the connector where to connect.
        self._get_origin_request = lru_cache(_MAX_CACHED_ORIGINS)(
            partial(aiohttp.ClientRequest, hdrs.METH_GET, loop=self._loop)
        )

    async def acquire_connection(self, origin: UrlOrigin) -> Connection:
        """Return an idle connection to `origin`, or open a new one."""
        return await self.connect(self._get_origin_request(origin.url), [], _NO_TIMEOUT)

    async def add_idle_connection(self, origin: UrlOrigin) -> None:
        """Open a new connection to `origin` and add it to the pool.

        Acquiring and releasing an idle connection instead would reset its idle timer but not the server's.
        """
        request = self._get_origin_request(origin.url)
        self._release(request.connection_key, await self._create_connection(request, [], _NO_TIMEOUT))

    def count_idle_connections(self, origin: UrlOrigin, lead_seconds: float) -> int:
        """Return the number of idle connections to `origin` that will still be usable after `lead_seconds`."""
        assert self._keepalive_timeout is not None
        min_release_time = time.monotonic() + lead_seconds - self._keepalive_timeout
        idle_connections = self._conns.get(self._get_origin_request(origin.url).connection_key, ())
        return sum(
            protocol.is_connected() and release_time > min_release_time for protocol, release_time in idle_connections
        )

    async def send_request(
        self, connection: Connection, request: bytes
    ) -> tuple[RawResponseMessage, aiohttp.StreamReader]:
        """Send `request` and return the final response's head and body stream.

        Releasing `connection` before the body ends closes it.
        """
        protocol = connection.protocol
        assert protocol is not None
        try:
            protocol.set_response_params(
                skip_payload=request.startswith(b"HEAD "),
                read_until_eof=True,
                auto_decompress=False,  # For an unsupported encoding, aiohttp would also discard the status.
                max_field_size=_MAX_HEADER_BYTES,
            )
            if protocol.transport is None or protocol.transport.is_closing():
                raise aiohttp.ClientConnectionResetError
            # Do not wait for the write, because a server may respond without reading the whole request.
            protocol.transport.write(request)
            while True:
                head, content = await protocol.read()
                if head.code not in _INTERIM_STATUSES:
                    break
        except BaseException:
            protocol.force_close()
            protocol.abort()  # A normal close would continue sending after the attempt has ended.
            raise
        if head.code < HTTPStatus.OK:
            protocol.force_close()
        if protocol.transport and protocol.transport.get_write_buffer_size():
            protocol.force_close()
            self._loop.call_later(_LINGER_TIMEOUT, _abort_if_sending, protocol.transport)
        return head, content


def _abort_if_sending(transport: asyncio.Transport) -> None:
    if transport.get_write_buffer_size():
        transport.abort()
