"""The HTTP server for the API in `slotwise serve`."""

import asyncio
import base64
import socket
import string
from collections.abc import AsyncIterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any, Protocol
from urllib.parse import quote

from aiohttp import HttpVersion11, web

from chalicelib.domain.common.errors import FieldViolation, RequestError, ValidationError
from chalicelib.domain.common.json_documents import create_size_error

_THREAD_COUNT = 16
_BODY_TIMEOUT = 30
_MAX_LINE_BYTES = 16 * 1024
_MALFORMED_REQUEST = FieldViolation(
    "request", "is not valid HTTP, or its URL or headers are too long; keep the URL under 16 KiB"
)


class ApiHandler(Protocol):
    def __call__(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes | RequestError
    ) -> dict[str, Any]:
        """Handle a request, and return the response in the format of a Lambda proxy integration."""

    def get_max_body_bytes(self, path: str) -> int: ...


@asynccontextmanager
async def serve_http(handler: ApiHandler, listener: socket.socket) -> AsyncIterator[None]:
    async def handle_request(request: web.BaseRequest) -> web.StreamResponse:
        body = await _read_body(request, handler.get_max_body_bytes(request.path)) if request.body_exists else b""
        target = quote(request.raw_path, safe=string.punctuation, errors="surrogateescape")
        loop = asyncio.get_running_loop()
        lambda_response = await loop.run_in_executor(executor, handler, request.method, target, request.headers, body)
        if file := lambda_response["headers"].pop("X-Sendfile", None):
            return web.FileResponse(file, headers=lambda_response["headers"])
        return _build_response(lambda_response, is_rejected=isinstance(body, RequestError))

    class Connection(web.RequestHandler):
        def handle_error(self, request: web.BaseRequest, status: int = 500, *args: Any, **kwargs: Any) -> Any:
            """Return a problem document for a malformed request. aiohttp would respond in plain text and log the line,
            which may contain a token.
            """
            if status != 400:
                return super().handle_error(request, status, *args, **kwargs)
            return _build_response(
                handler(request.method, "/", {}, ValidationError(_MALFORMED_REQUEST)), is_rejected=True
            )

    class Server(web.Server):
        def __call__(self) -> web.RequestHandler:
            options: dict[str, Any] = {"access_log": None, "max_line_size": _MAX_LINE_BYTES}
            return Connection(self, loop=asyncio.get_running_loop(), **options)

    with ThreadPoolExecutor(_THREAD_COUNT, "api") as executor:
        runner = web.ServerRunner(Server(handle_request), shutdown_timeout=5)
        await runner.setup()
        try:
            await web.SockSite(runner, listener, backlog=1024).start()
            yield
        finally:
            await runner.cleanup()


def _build_response(lambda_response: dict[str, Any], *, is_rejected: bool) -> web.Response:
    content = (
        base64.b64decode(lambda_response["body"])
        if lambda_response.get("isBase64Encoded")
        else lambda_response["body"].encode()
    )
    response = web.Response(body=content, status=lambda_response["statusCode"], headers=lambda_response["headers"])
    if is_rejected:  # Otherwise the client's next request would be read as the rest of this body.
        response.force_close()
    return response


async def _read_body(request: web.BaseRequest, max_bytes: int) -> bytes | RequestError:
    if (request.content_length or 0) > max_bytes:
        return create_size_error(max_bytes)
    try:
        if request.version >= HttpVersion11 and request.headers.get("Expect", "").lower() == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            request.writer.output_size = 0
        async with asyncio.timeout(_BODY_TIMEOUT):
            await request.content.readexactly(max_bytes + 1)
    except asyncio.IncompleteReadError as end_of_body:
        return end_of_body.partial
    except TimeoutError, ConnectionError, web.RequestPayloadError:
        return ValidationError(
            FieldViolation("body", "did not arrive whole, or not as its headers describe it; send it again")
        )
    return create_size_error(max_bytes)
