"""The pool of open connections for one network policy and URL scheme."""

import asyncio
import math
import ssl
from collections import Counter
from contextlib import suppress

from chalicelib.net.http.connector import HttpConnector
from chalicelib.net.http.handshake_limiter import HandshakeLimiter
from chalicelib.net.http.resolver import FilteringResolver
from chalicelib.net.http.tls_context import get_default_tls_context
from chalicelib.net.http.urls import UrlOrigin

# A request that races with a server's idle close fails, because it must not be resent. Application servers keep idle
# connections for at least 2 s, and TLS servers for at least 5 s.
_IDLE_TIMEOUTS = {"http": 1.0, "https": 4.0}

_PRECONNECT_SECONDS = {"http": 0.5, "https": 3.0}
"""How early to open connections. It is below the idle timeout, so that they are still usable when the calls start."""

_MIN_BURST_CALL_COUNT = 100
"""With fewer calls, on-demand handshakes are fast enough, and no host is contacted before the slot."""

_PRECONNECT_COUNT = 150
"""Approximately the number of connections that a burst uses.

Hosts share them in proportion to their calls, with at least one each.
"""

_MAX_PRECONNECT_HOSTS = 500
_MAX_CONCURRENT_HOSTS = 16


class ConnectionPool:
    def __init__(self, scheme: str, resolver: FilteringResolver, tls: ssl.SSLContext | None) -> None:
        self.connector = HttpConnector(
            resolver=resolver,
            socket_factory=resolver.open_socket,
            ssl=(tls or get_default_tls_context()) if scheme == "https" else True,
            limit=0,
            keepalive_timeout=_IDLE_TIMEOUTS[scheme],
        )
        self.limiter = HandshakeLimiter(_IDLE_TIMEOUTS[scheme]) if scheme == "https" else None
        self._preconnect_seconds = _PRECONNECT_SECONDS[scheme]
        self._expected_calls: dict[int, Counter[UrlOrigin]] = {}
        self._preconnect_tasks: set[asyncio.Task[None]] = set()
        self._pending_connects: Counter[UrlOrigin] = Counter()

    def expect_call(self, origin: UrlOrigin, due_time: float) -> None:
        """Register a call to `origin` at `due_time`, which is on the event loop's clock."""
        if (second := round(due_time)) not in self._expected_calls:
            self._expected_calls[second] = Counter()
            self._preconnect_tasks.add(task := asyncio.create_task(self._preconnect_hosts(second, due_time)))
            task.add_done_callback(self._preconnect_tasks.discard)
        self._expected_calls[second][origin] += 1

    async def close(self) -> None:
        for task in self._preconnect_tasks:
            task.cancel()
        await asyncio.gather(*self._preconnect_tasks, return_exceptions=True)
        if self.limiter:
            await self.limiter.close()
        await self.connector.close()

    async def _preconnect_hosts(self, second: int, due_time: float) -> None:
        loop = asyncio.get_running_loop()
        await asyncio.sleep(due_time - self._preconnect_seconds - loop.time())
        call_counts = self._expected_calls.pop(second)
        if (total_count := call_counts.total()) < _MIN_BURST_CALL_COUNT:
            return
        if self.limiter:
            self.limiter.expect_burst(due_time - loop.time())
        hosts, connections_per_call = (
            iter(call_counts.most_common(_MAX_PRECONNECT_HOSTS)),
            min(_PRECONNECT_COUNT / total_count, 1),
        )

        async def connect_remaining_hosts() -> None:
            while (lead_seconds := due_time - loop.time()) > 0 and (host := next(hosts, None)):
                origin, call_count = host
                with suppress(Exception):  # The calls will encounter the same error and report it.
                    await self._ensure_connections(origin, math.ceil(call_count * connections_per_call), lead_seconds)

        await asyncio.gather(*(connect_remaining_hosts() for _ in range(_MAX_CONCURRENT_HOSTS)), return_exceptions=True)

    async def _ensure_connections(self, origin: UrlOrigin, target_count: int, lead_seconds: float) -> None:
        """Open connections until `origin` has `target_count`, including pending ones.

        A burst that is announced late arrives in parts, and each part requests its own connections.
        """
        missing_count = max(
            target_count - self.connector.count_idle_connections(origin, lead_seconds) - self._pending_connects[origin],
            0,
        )
        connect_counts = Counter({origin: missing_count})
        self._pending_connects += connect_counts
        try:
            async with asyncio.timeout(self._preconnect_seconds):
                await asyncio.gather(
                    *(self._open_connection(origin) for _ in range(missing_count)), return_exceptions=True
                )
        finally:
            self._pending_connects -= connect_counts

    async def _open_connection(self, origin: UrlOrigin) -> None:
        await self.connector.add_idle_connection(origin)
        # Count the connection only once it is open, or calls would wait for a connect that hangs.
        if self.limiter:
            self.limiter.get_host(origin.host).add_connection()
