"""Waits for an asyncio event with a timeout."""

import asyncio
from contextlib import suppress


async def wait_for_event(event: asyncio.Event, timeout_seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout_seconds):
            await event.wait()
