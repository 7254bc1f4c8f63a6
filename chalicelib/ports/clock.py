"""The port for wall-clock time, and its system implementation."""

import asyncio
from datetime import UTC, datetime
from typing import Protocol

_MAX_SLEEP_SECONDS = 1


class Clock(Protocol):
    def now(self) -> datetime: ...

    async def sleep_until(self, instant: datetime) -> None: ...


class SystemClock:
    def now(self) -> datetime:
        return datetime.now(UTC)

    async def sleep_until(self, instant: datetime) -> None:
        # Timers use the monotonic clock and may round down, and the wall clock may be adjusted, so read it again after
        # each sleep.
        while (remaining_seconds := (instant - self.now()).total_seconds()) > 0:
            await asyncio.sleep(min(max(remaining_seconds, 0.001), _MAX_SLEEP_SECONDS))
