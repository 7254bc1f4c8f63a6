"""The port for outgoing HTTP requests."""

from collections.abc import Awaitable, Callable, Iterable
from typing import NamedTuple, Protocol

from chalicelib.domain.security.network_policy import NetworkPolicy

MAX_RESPONSE_BYTES = 64 * 1024


class HttpDestination(NamedTuple):
    url: str
    network_policy: NetworkPolicy


SignRequest = Callable[[], dict[str, str]]
"""Returns a request's final headers, which are not validated. The client calls it once a connection is available."""


class HttpRequest(NamedTuple):
    method: str
    url: str
    headers: dict[str, str]
    body: bytes
    timeout_seconds: float
    """The timeout of the whole call, from waiting for a connection to the end of the response."""
    network_policy: NetworkPolicy
    sign_request: SignRequest = dict


class HttpResponse(NamedTuple):
    status: int
    body: bytes = b""
    """The first `MAX_RESPONSE_BYTES` bytes of the body. The remainder is never read."""
    retry_after: str | None = None
    location: str | None = None
    content_type: str | None = None


class HttpCallError(Exception):
    """No HTTP status was received. The message is suitable for users and quotes only the host of the request."""


class HttpTimeoutError(HttpCallError):
    pass


class BlockedAddressError(HttpCallError):
    """The request's network policy blocks every address of the host, so no connection was attempted."""


SendRequest = Callable[[], Awaitable[HttpResponse]]
"""Sends a prepared request at most once, without following redirects or storing cookies."""


class HttpClient(Protocol):
    def preconnect(self, destinations: Iterable[HttpDestination], lead_seconds: float) -> None:
        """Hint that `destinations` may be called in `lead_seconds`. This may open connections but sends no request."""

    def prepare_request(self, request: HttpRequest) -> SendRequest:
        """Return a function that sends `request`, and that raises the error if `request` is invalid.

        Preparation has no side effects and may run on any thread.
        """

    async def close(self) -> None:
        """Close this thread's open connections. The next request, on any event loop, opens new ones."""
