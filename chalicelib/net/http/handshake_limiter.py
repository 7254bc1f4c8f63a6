"""Limits the rate of new TLS connections.

A handshake costs as much CPU time as 10 to 30 calls. Connecting for every call that finds its host's connections busy
would slow a busy event loop, which in turn keeps more connections busy. Such a call instead waits for a free
connection, and opens a new one when the loop is idle, which shows that the target is the bottleneck.
"""

import asyncio
import time
from collections import deque
from dataclasses import dataclass, field

_IMMEDIATE_CONNECTS_PER_SECOND = 16
"""This allowance ensures that a few calls to a slow host never wait, however busy the event loop is."""

_CONNECTS_PER_IDLE_PERIOD = 16
_BUSY_CONNECT_INTERVAL = 0.1
_MAX_WAIT_SECONDS = 5

_MAX_TIMEOUT_FRACTION = 1 / 6
"""The wait counts against the call's timeout, most of which must remain for the target."""

_SAMPLE_INTERVAL = 0.005
_IDLE_SAMPLE_COUNT = 3


async def wait_until_idle(timeout_seconds: float = 0.5) -> bool:
    """Wait until the event loop has been idle for 15 ms, and return whether that happened within `timeout_seconds`."""
    idle_count, deadline = 0, time.monotonic() + timeout_seconds
    while idle_count < _IDLE_SAMPLE_COUNT and (start_time := time.monotonic()) < deadline:
        cpu_time = time.thread_time()
        await asyncio.sleep(_SAMPLE_INTERVAL)
        # If the loop wakes late, its CPU time was low only because other threads or processes were using the core.
        is_on_time = time.monotonic() - start_time < _SAMPLE_INTERVAL * 1.5
        idle_count = idle_count + 1 if is_on_time and time.thread_time() - cpu_time < _SAMPLE_INTERVAL / 2 else 0
    return idle_count == _IDLE_SAMPLE_COUNT


@dataclass(slots=True, eq=False)
class HostConnections:
    """An estimate of one host's connections in aiohttp's pool. An inaccurate estimate costs only a handshake."""

    idle_timeout: float
    busy_count: int = 0
    idle_deadlines: deque[float] = field(default_factory=deque)
    waiters: deque[asyncio.Future[None]] = field(default_factory=deque)

    def try_acquire(self) -> bool:
        """Reserve an idle connection or the host's first connection. Return False if all its connections are busy."""
        if self.has_idle_connection():
            self.idle_deadlines.popleft()
        elif self.busy_count:
            return False
        self.busy_count += 1
        return True

    def release(self) -> None:
        self.busy_count -= 1
        self.add_connection()

    def add_connection(self) -> None:
        if not self.admit_next_waiter():
            self.idle_deadlines.append(time.monotonic() + self.idle_timeout)

    def has_idle_connection(self) -> bool:
        while self.idle_deadlines and self.idle_deadlines[0] < time.monotonic():
            self.idle_deadlines.popleft()
        return bool(self.idle_deadlines)

    def admit_next_waiter(self) -> bool:
        while self.waiters:
            if self.admit_waiter(self.waiters.popleft()):
                return True
        return False

    def admit_waiter(self, waiter: asyncio.Future[None]) -> bool:
        if waiter.done():
            return False
        self.busy_count += 1
        waiter.set_result(None)
        return True


class HandshakeLimiter:
    def __init__(self, idle_timeout: float) -> None:
        self._idle_timeout = idle_timeout
        self._hosts: dict[str, HostConnections] = {}
        self._next_eviction_time = 0.0
        self._immediate_connect_times: deque[float] = deque()
        self._waiting_hosts: dict[HostConnections, None] = {}
        self._admission_task: asyncio.Task[None] | None = None

    def get_host(self, name: str) -> HostConnections:
        """Return the state of the host `name`.

        Use it before the next `await`, because a host without connections may be evicted.
        """
        if (host := self._hosts.get(name)) is None:
            self._evict_unused_hosts()
            host = self._hosts[name] = HostConnections(self._idle_timeout)
        return host

    async def wait_for_connection(self, host: HostConnections, timeout_seconds: float) -> float:
        """Wait for a connection to `host` after `try_acquire` has failed, and return the wait in seconds."""
        start_time = time.monotonic()
        if self._reserve_immediate_connect(start_time):
            host.busy_count += 1
            return 0
        loop = asyncio.get_running_loop()
        host.waiters.append(waiter := loop.create_future())
        self._waiting_hosts.setdefault(host)
        if self._admission_task is None or self._admission_task.done():
            self._admission_task = asyncio.create_task(self._admit_waiters())
        timer = loop.call_later(
            min(timeout_seconds * _MAX_TIMEOUT_FRACTION, _MAX_WAIT_SECONDS), host.admit_waiter, waiter
        )
        try:
            await waiter
        except asyncio.CancelledError:
            # The task was cancelled after admission but before it resumed.
            if not waiter.cancelled():
                host.release()
            raise
        finally:
            timer.cancel()
        return time.monotonic() - start_time

    def expect_burst(self, lead_seconds: float) -> None:
        """Suspend immediate connects until a burst starts in `lead_seconds`, because its connections are opened in
        advance.

        They would go to calls that overlap by chance, and their handshakes would delay all calls.
        """
        self._immediate_connect_times = deque([time.monotonic() + lead_seconds] * _IMMEDIATE_CONNECTS_PER_SECOND)

    async def close(self) -> None:
        if self._admission_task and self._admission_task.cancel():
            await asyncio.wait([self._admission_task])

    def _evict_unused_hosts(self) -> None:
        if (now := time.monotonic()) >= self._next_eviction_time:
            self._next_eviction_time = now + self._idle_timeout
            self._hosts = {
                name: host for name, host in self._hosts.items() if host.busy_count or host.has_idle_connection()
            }

    def _reserve_immediate_connect(self, now: float) -> bool:
        while self._immediate_connect_times and self._immediate_connect_times[0] < now - 1:
            self._immediate_connect_times.popleft()
        if is_allowed := len(self._immediate_connect_times) < _IMMEDIATE_CONNECTS_PER_SECOND:
            self._immediate_connect_times.append(now)
        return is_allowed

    async def _admit_waiters(self) -> None:
        """Let waiters open new connections, in round-robin order of hosts, so that an unresponsive host does not block
        the others.
        """
        while self._waiting_hosts:
            connect_count = _CONNECTS_PER_IDLE_PERIOD if await wait_until_idle(_BUSY_CONNECT_INTERVAL) else 1
            while self._waiting_hosts and connect_count:
                del self._waiting_hosts[host := next(iter(self._waiting_hosts))]
                connect_count -= host.admit_next_waiter()
                if host.waiters:
                    self._waiting_hosts[host] = None
