"""Applies backpressure between the start batches of a burst."""

import asyncio
from collections.abc import Awaitable, Callable, Collection

WaitUntilIdle = Callable[[], Awaitable[object]]
"""Returns when the calls in progress can be assumed to be waiting for slow targets."""

_COMPLETION_RATIO = 0.85


async def sleep_briefly() -> None:
    await asyncio.sleep(0.05)


def create_pacing_future(
    calls: Collection[asyncio.Task[None]], wait_until_idle: WaitUntilIdle
) -> asyncio.Future[object]:
    """Return a future that is done when the next start batch may be sent.

    That is when most of `calls` have released their connections, or when `wait_until_idle` returns.
    """
    future = asyncio.ensure_future(wait_until_idle())
    remaining_count = int(len(calls) * _COMPLETION_RATIO)

    def count_completion(_: object) -> None:
        nonlocal remaining_count
        if (remaining_count := remaining_count - 1) == 0:
            future.cancel()

    for call in calls:
        call.add_done_callback(count_completion)
    return future
