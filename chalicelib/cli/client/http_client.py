"""The HTTP client with which commands call the REST API."""

import os
import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from email.message import Message
from functools import cache
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from typing import NamedTuple
from urllib import request
from urllib.parse import quote, urlencode

from chalicelib.cli.client import server_discovery
from chalicelib.cli.errors import CommandError, InvalidFieldsError, ServerUnreachableError
from chalicelib.cli.rendering.text import Document
from chalicelib.domain.common.number_literals import dump_json, parse_document
from chalicelib.ports.support.tls import disable_strict_x509

_REQUEST_TIMEOUT_SECONDS = 60
_CHUNK_BYTES = 1 << 20


class _BufferedResponse(NamedTuple):
    status: int
    headers: Message
    content: bytes


@cache
def _get_tls_context() -> ssl.SSLContext:
    return disable_strict_x509(ssl.create_default_context())


def build_path(*segments: str) -> str:
    if "" in segments:
        raise CommandError("A name or id is empty; give one.")
    return "".join("/" + quote(segment, safe="", errors="replace") for segment in segments)


@dataclass(frozen=True)
class CliClient:
    url: str
    token: str = field(repr=False)
    data_directory: str | None = None
    """The server's data directory, if the server was discovered through its registration file."""

    def rediscover_server(self) -> CliClient:
        """Return a client for the server's current address.

        A restarted server may listen on another port, and the process that now has the old port must not receive the
        token.
        """
        return create_client(self.data_directory)

    def get(self, path: str, query: Document | None = None) -> Document:
        return self.call("GET", path, query=query)

    def call(
        self,
        method: str,
        path: str,
        body: Document | None = None,
        *,
        query: Document | None = None,
        revision: int | None = None,
    ) -> Document:
        response = self._send_request(method, path, body, query, revision)
        document = {} if response.status == 204 else _parse_json_object(response)
        if document is None:
            raise self._build_wrong_server_error()
        return document

    def iter_pages(self, path: str, query: Document) -> Iterator[list[Document]]:
        """Yield the items of each page at `path`. An empty page is not necessarily the last."""
        page_token = None
        while True:
            page = self.get(path, query | {"pageToken": page_token})
            if "items" not in page:
                raise self._build_wrong_server_error()
            yield page["items"]
            if not (page_token := page.get("nextPageToken")):
                return

    def download_pages(self, path: str, query: Document) -> Iterator[bytes]:
        page_token = None
        while True:
            response = self._send_request("GET", path, None, query | {"pageToken": page_token}, None)
            yield response.content
            if not (page_token := response.headers["Next-Page-Token"]):
                return

    def stream_file(self, path: str, query: Document) -> Iterator[bytes]:
        """Yield the file at `path` in chunks.

        On AWS the API redirects to a presigned URL, which must not receive the bearer token.
        """
        with self._open_request(self._build_request("GET", path, None, query, None)) as http_response:
            presigned_url = http_response.headers["Location"] if http_response.status == 302 else None
            if presigned_url is None:
                if http_response.status >= 300:
                    raise CommandError(
                        self._describe_error(
                            _BufferedResponse(http_response.status, http_response.headers, http_response.read())
                        )
                    )
                yield from _read_chunks(http_response)
                return
        if not presigned_url.startswith(("https://", "https://" if self.url.startswith("https:") else "http://")):
            raise CommandError(f"{self.url} sends the download to an address that is not secure; check SLOTWISE_URL.")
        with self._open_request(request.Request(presigned_url)) as http_response:
            if http_response.status != 200:
                raise CommandError(f"The file's store answered {http_response.status}; try again.")
            yield from _read_chunks(http_response)

    def _send_request(
        self, method: str, path: str, body: Document | None, query: Document | None, revision: int | None
    ) -> _BufferedResponse:
        with self._open_request(self._build_request(method, path, body, query, revision)) as http_response:
            response = _BufferedResponse(http_response.status, http_response.headers, http_response.read())
        if response.status == 400 and (field_errors := _parse_field_errors(response)):
            raise InvalidFieldsError(field_errors)
        if response.status >= 300:
            raise (ServerUnreachableError if response.status in {502, 503, 504} else CommandError)(
                self._describe_error(response)
            )
        return response

    def _build_request(
        self, method: str, path: str, body: Document | None, query: Document | None, revision: int | None
    ) -> request.Request:
        parameters = {name: value for name, value in (query or {}).items() if value is not None}
        url = f"{self.url}/v1{path}?{urlencode(parameters, doseq=True, errors='replace')}".removesuffix("?")
        headers = {"Content-Type": "application/json"}
        if self.token:
            headers["Authorization"] = f"Bearer {self.token}"
        if revision is not None:
            headers["If-Match"] = f'"{revision}"'
        content = None if body is None else dump_json(body, ensure_ascii=False).encode(errors="backslashreplace")
        return request.Request(url, content, headers, method=method)

    @contextmanager
    def _open_request(self, http_request: request.Request) -> Iterator[HTTPResponse]:
        """Send `http_request` without following redirects.

        Use a proxy only for HTTPS, where TLS hides the token from it.
        """
        opener, is_https = request.OpenerDirector(), http_request.type == "https"
        handlers = (
            [request.ProxyHandler(), request.HTTPSHandler(context=_get_tls_context())]
            if is_https
            else [request.HTTPHandler()]
        )
        for handler in handlers:
            opener.add_handler(handler)
        is_api_request, host = http_request.full_url.startswith(f"{self.url}/v1/"), http_request.host
        try:
            with opener.open(http_request, timeout=_REQUEST_TIMEOUT_SECONDS) as http_response:
                yield http_response
        except (OSError, HTTPException, ValueError) as error:
            remedy = "Check that `slotwise serve` runs there, or set SLOTWISE_URL to where it does."
            address, remedy = (self.url, remedy) if is_api_request else (host, "Try again.")
            raise ServerUnreachableError(
                f"No answer from {address} ({getattr(error, 'reason', error)}). {remedy}"
            ) from error

    def _build_wrong_server_error(self) -> CommandError:
        return CommandError(f"{self.url} does not answer as Slotwise does; check SLOTWISE_URL.")

    def _describe_error(self, response: _BufferedResponse) -> str:
        if response.status < 400:
            return f"{self.url} redirects to {response.headers['Location']}; set SLOTWISE_URL to the API's own address."
        if response.status == 401 and not self.token:
            return f"{self.url} needs a token; set SLOTWISE_TOKEN. `slotwise admin-token` on its machine makes one."
        detail = (_parse_json_object(response) or {}).get("detail")
        if response.status == 413 and not isinstance(detail, str):
            return "The request is too large for AWS Lambda (6 MB once escaped) or for a proxy; split the file."
        if not isinstance(detail, str):
            return f"{self.url} answered {response.status}, and not as Slotwise does; check SLOTWISE_URL."
        if response.status == 401:
            return f"{detail} The command line takes a token from SLOTWISE_TOKEN."
        return _replace_routes_with_commands(detail)


def normalize_url(url: str) -> str:
    return url.rstrip("/").removesuffix("/v1")


def create_client(data_directory: str | None = None) -> CliClient:
    url, token, configured_directory = (
        os.environ.get(f"SLOTWISE_{name}", "").strip() for name in ("URL", "TOKEN", "DATA")
    )
    if not re.fullmatch(r"[!-~]*", token):
        raise CommandError("SLOTWISE_TOKEN holds a space or a character that no token has; set it to the token alone.")
    registrations = server_discovery.list_running_servers()
    if url:
        if not re.fullmatch(r"https?://[^/?#@\s]+(/[^?#\s]*)?", url):
            raise CommandError("SLOTWISE_URL is not a plain address; write it as 'https://host' or 'http://host:8700'.")
        url = normalize_url(url)
        return CliClient(
            url, token or next((registration.token for registration in registrations if registration.url == url), "")
        )
    for registration in registrations:
        if data_directory in {None, registration.data} and (
            not configured_directory
            or registration.data == str(server_discovery.resolve_data_directory(Path(configured_directory)))
        ):
            return CliClient(registration.url, token or registration.token, registration.data)
    raise ServerUnreachableError(
        f"You are running no Slotwise server "
        f"{f'on {configured_directory} (SLOTWISE_DATA)' if configured_directory else 'on this machine'}. "
        "Start one with `slotwise serve`, or set SLOTWISE_URL and SLOTWISE_TOKEN to use another."
    )


def _read_chunks(http_response: HTTPResponse) -> Iterator[bytes]:
    while chunk := http_response.read(_CHUNK_BYTES):
        yield chunk
    if http_response.length:  # A read with a size does not raise if the connection closes early.
        raise CommandError(f"The download was interrupted with {http_response.length:,} bytes left; try again.")


def _parse_field_errors(response: _BufferedResponse) -> list[tuple[str, str]]:
    try:
        return [
            (str(error["field"]), _replace_routes_with_commands(error["message"]))
            for error in (_parse_json_object(response) or {})["errors"]
        ]
    except KeyError, TypeError:  # The response is not the API's; it may come from a proxy.
        return []


def _replace_routes_with_commands(message: str) -> str:
    return re.sub(r"GET /v1/(\w+) lists", r"`slotwise \1 list` shows", message)


def _parse_json_object(response: _BufferedResponse) -> Document | None:
    try:
        document = parse_document(response.content)
    except ValueError:
        return None
    return document if isinstance(document, dict) else None
