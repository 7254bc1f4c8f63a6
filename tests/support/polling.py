"""Polls for a condition that another thread, task or process makes true."""

import asyncio
import time

_TIMEOUT_SECONDS = 60
_MIN_DELAY_SECONDS = 0.001
_MAX_DELAY_SECONDS = 0.2


def wait_until(condition, timeout_seconds=_TIMEOUT_SECONDS):
    """Poll `condition` and return its first truthy value. Fail after `timeout_seconds`."""
    start_time = time.monotonic()
    while not (value := condition()):
        time.sleep(_compute_delay_or_fail(start_time, timeout_seconds))
    return value


async def wait_until_async(condition, timeout_seconds=_TIMEOUT_SECONDS):
    """Poll `condition` as `wait_until` does, while the event loop runs its other tasks."""
    start_time = time.monotonic()
    while not (value := condition()):
        await asyncio.sleep(_compute_delay_or_fail(start_time, timeout_seconds))
    return value


def _compute_delay_or_fail(start_time, timeout_seconds):
    """Return a tenth of the time since `start_time`, so that a short wait ends promptly and a long wait leaves the CPU
    to the process under test.
    """
    elapsed_seconds = time.monotonic() - start_time
    assert elapsed_seconds < timeout_seconds, f"condition was not met within {timeout_seconds} s"
    return min(max(elapsed_seconds / 10, _MIN_DELAY_SECONDS), _MAX_DELAY_SECONDS)
