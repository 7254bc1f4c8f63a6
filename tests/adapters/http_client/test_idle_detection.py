import asyncio
from itertools import cycle
from types import SimpleNamespace

import pytest

from chalicelib.net.http import handshake_limiter

IDLE_SAMPLE, BUSY_SAMPLE, CPU_STARVED_SAMPLE = (0.005, 0), (0.005, 0.004), (0.02, 0)


@pytest.mark.parametrize(
    ("samples", "is_idle"),
    [
        ([IDLE_SAMPLE], True),
        ([BUSY_SAMPLE], False),
        ([CPU_STARVED_SAMPLE], False),
        ([IDLE_SAMPLE, IDLE_SAMPLE, BUSY_SAMPLE], False),
    ],
    ids=["idle", "busy", "cpu-starved", "intermittent"],
)
def test_idle_detection_requires_consecutive_idle_samples(samples, is_idle, monkeypatch):
    async def advance_clock(seconds):
        elapsed_seconds, cpu_seconds = next(sample_iterator)
        clock.now += elapsed_seconds
        clock.cpu_seconds += cpu_seconds

    sample_iterator = cycle(samples)
    clock = SimpleNamespace(now=0, cpu_seconds=0, monotonic=lambda: clock.now, thread_time=lambda: clock.cpu_seconds)
    monkeypatch.setattr(handshake_limiter, "time", clock)
    monkeypatch.setattr(handshake_limiter, "asyncio", SimpleNamespace(sleep=advance_clock))
    assert asyncio.run(handshake_limiter.wait_until_idle()) is is_idle
