import asyncio
from datetime import UTC, datetime, timedelta

from chalicelib.ports import clock

SLOT = datetime(2030, 1, 1, tzinfo=UTC)


def test_sleep_until_follows_forward_clock_change_and_never_returns_early(monkeypatch):
    readings = [SLOT - timedelta(hours=1), SLOT - timedelta(microseconds=1), SLOT]
    monkeypatch.setattr(clock, "_MAX_SLEEP_SECONDS", 0.001)
    monkeypatch.setattr(clock.SystemClock, "now", lambda _: readings.pop(0))
    asyncio.run(asyncio.wait_for(clock.SystemClock().sleep_until(SLOT), 20))
    assert readings == []
